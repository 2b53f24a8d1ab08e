"""Code that rewrites vLLM's files as text, as edits. Its whole function goes, so that must do nothing else."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from mlu_patcher.convert.backport import Backport, NoEdits
from mlu_patcher.convert.diffs import FileChanges
from mlu_patcher.convert.placement import Destination
from mlu_patcher.convert.plugins.entries import ConvertedSite, Drafter
from mlu_patcher.convert.plugins.order import Order
from mlu_patcher.convert.plugins.plugin import (
    Condition,
    Context,
    Module,
    UnconvertedSite,
    Unconvertible,
    Unit,
    names_in,
)
from mlu_patcher.convert.plugins.seen.sites import SeenSites
from mlu_patcher.convert.plugins.seen.trace import Placed
from mlu_patcher.convert.plugins.sites import Site
from mlu_patcher.convert.plugins.statements import called_name, is_logging
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.imports import origins_in
from mlu_patcher.writing.changes import Changes

_FOR_FILES = (
    "os.path.",
    "pathlib.",
    "importlib.",
    "inspect.",
    "fcntl.",
    "re.",
    "shutil.",
    "textwrap.",
    "contextlib.",
    "logging.",
)
_DOES_MORE = "the code that rewrites `vllm/{}` also does or depends on other things: give it a function of its own"


class Rewrites:
    def __init__(
        self,
        order: Order,
        drafter: Drafter,
        destination: Destination,
        seen: SeenSites | None,
        left: Mapping[ast.stmt, str],
    ) -> None:
        self._order, self._definitions, self._seen, self._taken_back = order, order.scanner.definitions, seen, left
        self._tree = destination.release.resolver.trees["vllm"]
        self._texts: dict[str, str] = {}
        self._sites: dict[str, dict[Site, list[ast.stmt]]] = defaultdict(dict)  # With the statements that go.
        self.converted: list[ConvertedSite] = []
        self.left: list[UnconvertedSite] = []
        self.going: list[tuple[Module, ast.stmt]] = []
        self.units: set[tuple[Path, int]] = set()  # The functions that are converted or listed, and 0 for a module.
        for module in (
            one for one in self._definitions.modules.values() if one.mentions["replace"] and not one.is_test
        ):
            for function in [None, *module.functions]:
                self._read(Unit(module, function))
        self._add_seen()
        backport = Backport(FileChanges(), destination, Changes(), is_one_change=False)
        for path, sites in self._sites.items():
            self._convert(path, sites, backport, drafter)

    def _convert(self, path: str, sites: dict[Site, list[ast.stmt]], backport: Backport, drafter: Drafter) -> None:
        """All rewrites of one file, or none."""
        try:
            for obstacle in filter(None, (self._taken_back.get(one.statement, one.obstacle) for one in sites)):
                raise Unconvertible(obstacle)
            if len({frozenset(site.context.conditions) for site in sites}) > 1:
                raise Unconvertible(f"other code rewrites `vllm/{path}` too, under other conditions")
            if not path.endswith(".py") or not self._tree.has_file(path) or not self._texts[path]:
                raise Unconvertible(f"it adds or removes `vllm/{path}`, or that is no Python")
            edited = backport.edits_for(path, self._texts[path])
            self.converted += [drafter.draft_edits(list(sites), one.patch) for one in edited]
            self.going += [(site.module, node) for site, nodes in sites.items() for node in nodes]
        except (Unconvertible, NoEdits) as reason:
            self.left += [UnconvertedSite(site.module.path, site.statement.lineno, str(reason)) for site in sites]

    def _read(self, unit: Unit) -> None:
        """A `replace` with literals, in code that names one of vLLM's files and writes."""
        body = (unit.function or unit.module.tree).body
        statements = [one for one in syntax.walk_scope(body) if isinstance(one, ast.stmt) and not hasattr(one, "body")]
        calls = [(one, call) for one in statements for call in _calls([one]) if called_name(call) == "replace"]
        paths = set(self._files_named(unit)) if any(len(call.args) > 1 for _, call in calls) else set()
        if len(paths) != 1 or not any("write" in word for word in self._definitions.mentions):
            return
        (path,), text = paths, self._texts.get(min(paths)) or self._tree.text(min(paths))
        site = Site(calls[0][0], Context(unit), "vllm", seen=Target("vllm", ()))
        self.units.add(_key(unit))
        try:
            for _, call in sorted(calls, key=lambda pair: (pair[1].end_lineno, pair[1].end_col_offset)):
                old, new, *count = (self._literal(one, unit) for one in call.args)
                if not isinstance(old, str) or not isinstance(new, str) or not all(type(one) is int for one in count):
                    raise Unconvertible(f"the text that it puts into `vllm/{path}` is computed")
                if old not in text:
                    reason = f"it has no effect: `vllm/{path}` does not have the text that it looks for"
                    return self.left.append(UnconvertedSite(unit.module.path, call.lineno, reason))
                text = text.replace(old, new, *count)  # type: ignore[arg-type]
            site = replace(site, context=Context(unit, conditions=self._conditions_of(unit, path)))
        except Unconvertible as reason:
            site = replace(site, obstacle=str(reason))
        kinds = () if unit.function else (ast.Assign, ast.AnnAssign, ast.Import, ast.ImportFrom, syntax.Defining)
        self._texts[path] = text
        self._sites[path][site] = [
            one for one in body if not isinstance(one, kinds) and not syntax.is_text_statement(one)
        ]

    def _literal(self, node: ast.expr, unit: Unit) -> object:
        if isinstance(node, ast.Name):
            bindings = unit.module.scopes[unit.function].bindings.get(node.id, []) if unit.function else []
            values = [getattr(unit.module.editor.parent(one), "value", None) for one in bindings]
            node = (values[0] if len(values) == 1 else None if values else unit.module.assigned.get(node.id)) or node
        return node.value if isinstance(node, ast.Constant) else None

    def _files_named(self, unit: Unit) -> Iterator[str]:
        """By a path, which may be in pieces, or by a module whose file is asked for."""
        body = (unit.function or unit.module.tree).body
        constants = [
            value for name, value in unit.module.assigned.items() if any(name in names_in(one) for one in body)
        ]
        context = self._order.scanner.context_at(body[-1], unit)
        for node in syntax.walk_scope([*body, *constants]):
            if isinstance(node, ast.Assign | ast.withitem | ast.Call | ast.BinOp | ast.Constant):
                pieces = sorted(filter(syntax.text_of, ast.walk(node)), key=lambda one: (one.lineno, one.col_offset))  # type: ignore[attr-defined]
                path = "/".join(syntax.text_of(one) or "" for one in pieces).rpartition("vllm/")[2].strip("/")
                yield from [path] * (
                    path.endswith(".py") and "vllm" in unit.module.editor.text and path in self._tree.paths
                )
            match node:
                case ast.Attribute(owner, "__file__") | ast.Call(
                    ast.Attribute(attr="getfile" | "getsourcefile" | "find_spec"), [owner]
                ):
                    name = context.full_name(owner) or context.text(owner) or ""
                case _:
                    continue
            if name.startswith("vllm.") and (symbol := self._order.scanner.lookup.symbol(name)):
                yield self._order.scanner.lookup.release.resolver.file_of(symbol.module) or ""

    def _conditions_of(self, unit: Unit, path: str) -> tuple[Condition, ...]:
        """A rewrite lasts, so it does not matter when it runs, but only whether."""
        function, edges = unit.function, self._order.edges_to(unit.module, unit.function)
        body = (function or unit.module.tree).body
        nodes = list(syntax.walk_scope(body))
        tested = {name for one in nodes if isinstance(one, ast.If | ast.IfExp) for name in names_in(one.test)}
        gives_a_value = any(isinstance(one, ast.Return) and one.value for one in nodes)
        if not self._only_rewrites(unit, set()) or (
            function and tested & {one.arg for one in syntax.parameters_of(function)}
        ):
            raise Unconvertible(_DOES_MORE.format(path))
        if gives_a_value and not all(isinstance(edge.node, ast.Expr) for edge in edges):
            raise Unconvertible(f"other code uses the result of its rewrite of `vllm/{path}`")
        if self._seen and self._seen.trace.has_run(unit):
            return self._seen.conditions.of(self._seen.way_to(Placed(body[0], unit)), is_literal=True)
        ways = self._order.ways_whenever(unit)
        if len(ways) != 1:
            raise Unconvertible(f"it rewrites `vllm/{path}` under several different conditions")
        return ways[0]

    def _only_rewrites(self, unit: Unit, known: set[ast.AST]) -> bool:
        """Whether it, and the plugin's functions that it calls, only handle files and write messages."""
        module, function = unit.module, unit.function
        nodes = [*ast.walk(function)] if function else list(syntax.walk_scope(module.tree.body))
        imported = dict(pair for node in [*module.top_level_import_statements, *nodes] for pair in origins_in(node, ""))
        for node in nodes:
            is_a_store = isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load)
            is_a_setting = isinstance(node, ast.If) and any(
                not isinstance(module.assigned[name], ast.Constant | ast.BinOp) and bool(function)
                for name in names_in(node.test) & module.assigned.keys()
            )
            is_a_store |= bool(function) and any(
                one.package in ("", module.file.top_package) for _, one in origins_in(node, "")
            )
            if is_a_store or is_a_setting or isinstance(node, ast.Global) or "environ" in vars(node).values():
                return False
        for call in (call for call in _calls(nodes) if not is_logging(call) and called_name(call) != "init_logger"):
            root, dot, rest = (syntax.dotted(call.func) or "").partition(".")
            own = self._definitions.in_module(module, root)
            name = (
                (root if root == imported[root].package else imported[root].full_name) + dot + rest
                if root in imported
                else ""
            )
            if own and own.node not in known:
                known.add(own.node)
                if not isinstance(own.node, ast.FunctionDef) or not self._only_rewrites(
                    Unit(own.module, own.node), known
                ):
                    return False
            elif not own and (root in ("setattr", "exec") or (name and not f"{name}.".startswith(_FOR_FILES))):
                return False
        return True

    def _add_seen(self) -> None:
        """The other files that a run has seen rewritten. The call of a function that only does that goes."""
        seen = self._seen
        for change in (one for one in seen.trace.run.changes if one.recipe is None) if seen else ():
            assert seen is not None
            path, stack = change.target.removeprefix("vllm/"), seen.stack_of(change)
            if stack and self.units.isdisjoint(_key(one.unit) for one in stack):
                self._texts[path], site = seen.trace.run.texts[path], self._site_among(stack, path, seen)
                self._sites[path][site] = [site.statement]

    def _site_among(self, stack: list[Placed], path: str, seen: SeenSites) -> Site:
        """The innermost call that is given none of its function's variables."""
        site = Site(stack[0].node, Context(stack[0].unit), "vllm", seen=Target("vllm", ()))
        for depth, (node, unit) in enumerate(stack[1:], 1):
            local = unit.module.scopes[unit.function].local_names if unit.function else set()
            arguments = [one for call in _calls([node]) for one in [*call.args, *(k.value for k in call.keywords)]]
            is_given = any(self._literal(one, unit) is None and names_in(one) & local for one in arguments)
            if isinstance(node, ast.Expr) and not is_given and self._only_rewrites(stack[depth - 1].unit, set()):
                try:
                    if seen.trace.varies(arguments, unit):
                        raise Unconvertible(f"the text that it puts into `vllm/{path}` may vary")
                    return replace(
                        site, statement=node, context=Context(unit, conditions=seen.conditions.of(stack[depth:]))
                    )
                except Unconvertible as reason:
                    return replace(site, obstacle=str(reason))
        return replace(site, obstacle=_DOES_MORE.format(path))


def _key(unit: Unit) -> tuple[Path, int]:
    return unit.module.path, unit.function.lineno if unit.function else 0


def _calls(nodes: list[ast.stmt] | list[ast.AST]) -> Iterator[ast.Call]:
    return iter(dict.fromkeys(one for one in syntax.walk_scope(nodes) if isinstance(one, ast.Call)))
