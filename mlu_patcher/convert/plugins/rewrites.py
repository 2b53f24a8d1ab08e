"""Code that rewrites vLLM's files as text, as edits. Its whole function goes, so that must do nothing else."""

import ast
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from mlu_patcher.convert.backport import Backport, NoEdits
from mlu_patcher.convert.plugins import rewriting_code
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
from mlu_patcher.convert.plugins.rewriting_code import calls_in, literal_of, only_rewrites
from mlu_patcher.convert.plugins.seen.sites import SeenSites
from mlu_patcher.convert.plugins.seen.trace import Placed
from mlu_patcher.convert.plugins.sites import Site
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode import syntax

_DOES_MORE = "the code that rewrites `vllm/{}` also does or depends on other things: give it a function of its own"
_STAYING_AT_THE_TOP = ast.Assign | ast.AnnAssign | ast.Import | ast.ImportFrom | syntax.Defining


class Rewrites:
    def __init__(self, order: Order, seen: SeenSites | None) -> None:
        self._order, self._definitions, self._seen = order, order.scanner.definitions, seen
        self._tree = order.scanner.lookup.release.resolver.trees["vllm"]
        self._texts: dict[str, str] = {}
        self._sites: dict[str, dict[Site, list[ast.stmt]]] = defaultdict(dict)  # With the statements that go.
        self.left: list[UnconvertedSite] = []
        self.going: list[tuple[Module, ast.stmt]] = []
        self.units: set[tuple[Path, int]] = set()  # The functions that were read, by their lines. A module's is 0.
        for module in self._definitions.modules.values():
            for function in [None, *module.functions] if module.mentions["replace"] and not module.is_test else ():
                self._read(Unit(module, function))
        if seen:
            self._add_seen(seen)

    def convert(self, backport: Backport, drafter: Drafter, left: Mapping[ast.stmt, str]) -> list[ConvertedSite]:
        """All rewrites of one file, or none."""
        converted = []
        for path, sites in self._sites.items():
            try:
                for obstacle in filter(None, (left.get(one.statement, one.obstacle) for one in sites)):
                    raise Unconvertible(obstacle)
                if len({frozenset(site.context.conditions) for site in sites}) > 1:
                    raise Unconvertible(f"other code rewrites `vllm/{path}` too, under other conditions")
                if not (path.endswith(".py") and self._tree.has_file(path) and self._texts[path]):
                    raise Unconvertible(f"it adds or removes `vllm/{path}`, or that is no Python")
                edited = backport.edits_for(path, self._texts[path])
                converted += [drafter.draft_edits(list(sites), one.patch) for one in edited]
                self.going += [(site.module, node) for site, nodes in sites.items() for node in nodes]
            except (Unconvertible, NoEdits) as reason:
                self.left += [UnconvertedSite(site.module.path, site.statement.lineno, str(reason)) for site in sites]
        return converted

    def _read(self, unit: Unit) -> None:
        calls = rewriting_code.replacements_in(unit)
        if not calls or (path := rewriting_code.file_named_in(unit, self._order.scanner)) is None:
            return
        statements = (one for one in syntax.walk_scope(unit.body) if isinstance(one, ast.stmt))
        statement = max((one for one in statements if calls[0] in ast.walk(one)), key=lambda one: one.lineno)
        site = _site(Placed(statement, unit))
        try:
            text = rewriting_code.rewritten(self._texts.get(path) or self._tree.text(path), path, unit)
            if text is None:
                reason = f"it has no effect: `vllm/{path}` does not have the text that it looks for"
                self.left.append(UnconvertedSite(unit.module.path, statement.lineno, reason))
                self.units.add(_key(unit))
                return
            site = replace(site, context=Context(unit, conditions=self._conditions_of(unit, path)))
            self._texts[path] = text
        except Unconvertible as reason:
            if self._seen and self._seen.trace.has_run(unit):
                return  # The run has the text.
            site = replace(site, obstacle=str(reason))
        self.units.add(_key(unit))
        going = [one for one in unit.body if unit.function or not isinstance(one, _STAYING_AT_THE_TOP)]
        self._sites[path][site] = [one for one in going if not syntax.is_text_statement(one)]

    def _conditions_of(self, unit: Unit, path: str) -> tuple[Condition, ...]:
        """A rewrite lasts, so it does not matter when it runs, but only whether."""
        nodes = list(syntax.walk_scope(unit.body))
        if not only_rewrites(unit, self._definitions):
            raise Unconvertible(_DOES_MORE.format(path))
        is_used = any(not isinstance(edge.node, ast.Expr) for edge in self._order.edges_to(unit.module, unit.function))
        if is_used and any(isinstance(one, ast.Return) and one.value for one in nodes):
            raise Unconvertible(f"other code uses the result of its rewrite of `vllm/{path}`")
        if self._seen and self._seen.trace.has_run(unit):
            return self._seen.conditions.of(self._seen.way_to(Placed(unit.body[0], unit)), is_literal=True)
        ways = self._order.ways_whenever(unit)
        if len(ways) != 1:
            raise Unconvertible(f"it rewrites `vllm/{path}` under several different conditions")
        return ways[0]

    def _add_seen(self, seen: SeenSites) -> None:
        """The other files that a run has seen rewritten."""
        for change in (one for one in seen.trace.run.changes if one.recipe is None):
            path, stack = change.target.removeprefix("vllm/"), seen.stack_of(change)
            if stack and self.units.isdisjoint(_key(one.unit) for one in stack):
                try:
                    site = self._call_among(stack, path, seen)
                except Unconvertible as reason:
                    site = replace(_site(stack[0]), obstacle=str(reason))
                self._texts[path], self._sites[path][site] = seen.trace.run.texts[path], [site.statement]

    def _call_among(self, stack: list[Placed], path: str, seen: SeenSites) -> Site:
        """The innermost one that is given none of its function's variables. What it calls must only rewrite."""
        for depth, (node, unit) in enumerate(stack[1:], 1):
            local = unit.module.scopes[unit.function].local_names if unit.function else set()
            given = [one for call in calls_in([node]) for one in [*call.args, *(key.value for key in call.keywords)]]
            is_fixed = all(literal_of(one, unit) is not None or not names_in(one) & local for one in given)
            if isinstance(node, ast.Expr) and is_fixed and only_rewrites(stack[depth - 1].unit, self._definitions):
                if seen.trace.varies(given, unit):
                    raise Unconvertible(f"the text that it puts into `vllm/{path}` may vary")
                return replace(_site(stack[depth]), context=Context(unit, conditions=seen.conditions.of(stack[depth:])))
        raise Unconvertible(_DOES_MORE.format(path))


def _site(placed: Placed) -> Site:
    return Site(placed.node, Context(placed.unit), "vllm", seen=Target("vllm", ()))


def _key(unit: Unit) -> tuple[Path, int]:
    return unit.module.path, unit.function.lineno if unit.function else 0
