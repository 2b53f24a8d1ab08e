"""The statement behind each change that a run has seen. To remove it must take away that change and no other."""

import ast
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from mlu_patcher.analysis.names.symbols import shape_of
from mlu_patcher.convert.new import short_name
from mlu_patcher.convert.plugins.lifting import Lifted
from mlu_patcher.convert.plugins.order import NOT_IMPORTED, Order
from mlu_patcher.convert.plugins.plugin import Context, Module, Unconvertible, names_in, words_in
from mlu_patcher.convert.plugins.seen.conditions import SeenConditions
from mlu_patcher.convert.plugins.seen.trace import Placed, RunTrace
from mlu_patcher.convert.plugins.seen.values import GeneratedCode
from mlu_patcher.convert.plugins.sites import Site, is_yaml_literal
from mlu_patcher.convert.plugins.statements import heading_of
from mlu_patcher.convert.probing.probe import SeenChange
from mlu_patcher.manifest.names import Target, parse_target
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import snake_case
from mlu_patcher.pycode.imports import Origin

_NO_MEMBERS = ("__bases__", "__class__", "__code__", "__defaults__", "__kwdefaults__")


class SeenSites:
    def __init__(self, trace: RunTrace, order: Order) -> None:
        self.trace, self.conditions = trace, SeenConditions(trace, order)
        changes = [one for one in trace.run.changes if one.recipe is not None and not one.through]
        self.stacks = [self.stack_of(one) for one in changes]
        self.changes, self._lookup, self._definitions = changes, order.scanner.lookup, order.scanner.definitions
        # A plugin that does nothing as it starts is taken to be imported by other code.
        self.is_all_start = not any(not one.step for one in trace.run.changes)
        self.lifted: dict[Site, Lifted] = {}
        self._code: dict[object, GeneratedCode] = {}
        self._owners: dict[int, GeneratedCode] = {}
        named = [self._naming(change, stack) for change, stack in zip(changes, self.stacks, strict=True)]
        # What a helper does besides goes with the statement that has called it.
        self.statements = [
            next((one for one in reversed(stack) if one in named), None) or self._handing_over(change, stack)
            for change, stack in zip(changes, self.stacks, strict=True)
        ]

    @cached_property
    def positions(self) -> dict[ast.stmt, int]:
        """For each statement that has led to a change, the position of its first."""
        found: dict[ast.stmt, int] = {}
        for index, (stack, own) in enumerate(zip(self.stacks, self.statements, strict=True)):
            for placed in filter(None, [*stack, own]):
                found.setdefault(placed.node, index)
        return found

    def stack_of(self, change: SeenChange) -> list[Placed]:
        """Of several statements on a line, the one that has the target's name counts."""
        lines = (self.trace.all_at(line) for line in change.stack)
        ranked = (sorted(some, key=lambda one: _member(change) in _words(one)) for some in lines)
        return list(dict.fromkeys(some[-1] for some in ranked if some))

    def _value_name(self, change: SeenChange) -> str | None:
        """The plugin's own name for what was put there, or for the class that holds it."""
        kind, *details = self.trace.run.data["recipes"][change.recipe]
        while kind == "call":
            kind, *details = self.trace.run.data["recipes"][details[1][0]]
        is_own = kind == "named" and not f"{details[0]}.".startswith("vllm.")
        return (details[1].partition(".")[0] or syntax.last_name(details[0])) if is_own else None

    def _naming(self, change: SeenChange, stack: list[Placed]) -> Placed | None:
        """The innermost statement on the way that names the value, or else the target. Those further in are helpers."""
        running = [one for one in stack if not isinstance(one.node, ast.Import | ast.ImportFrom)]
        names = filter(None, [self._value_name(change), _member(change)])
        return next((one for name in names for one in running if name in _words(one)), None)

    def _handing_over(self, change: SeenChange, stack: list[Placed]) -> Placed | None:
        """The one statement that has put it into a queue, or the loop over a table that has it."""
        name = self._value_name(change) or _member(change)
        users = [one for one in self.trace.executed if name in _words(one) and heading_of(one.node)]
        row = self.trace.run.data["recipes"][change.recipe]
        modules = {row[1], *(one.module.name for one in stack)} if row[0] == "named" else None
        users = [one for one in users if not modules or one.module.name in modules or name in one.module.origins]
        users = [one for one in users if isinstance(one.node, ast.Expr | ast.Assign | ast.AnnAssign | syntax.Defining)]
        if len(users) != 1 or not isinstance(users[0].node, ast.Assign | ast.AnnAssign):
            return users[0] if len(users) == 1 else None
        table = "".join(syntax.bound_names([users[0].node]))
        module, uses = users[0].module, users[0].module.mentions[table]
        for placed in () if self.trace.varies([users[0].node], users[0].unit) else stack:
            parent, function = placed.module.editor.parent(placed.node), placed.unit.function
            is_its_alone = uses == 1 or (
                function and placed.module is module and words_in(ast.walk(function))[table] == uses
            )
            if is_its_alone and table in _words(placed) | (
                names_in(parent.iter) if isinstance(parent, ast.For) else set()
            ):
                return placed
        return None

    def sites(self, but_for: Collection[ast.stmt]) -> list[tuple[float, Site]]:
        """One for each change, with its position, except those of these statements. It may have an obstacle."""
        found = {}
        for index, (change, stack, placed) in enumerate(zip(self.changes, self.stacks, self.statements, strict=True)):
            at = placed or next(iter(stack), None)
            if at and at.node not in but_for:
                site = Site(at.node, Context(at.unit), change.target.replace(":", "."), seen=Target("vllm", ()))
                try:
                    site = _on_target(site, change)
                    found[index] = self._site(site, change, stack, placed)
                except Unconvertible as reason:
                    found[index] = replace(site, obstacle=str(reason))
        self._keep_what_stays_in_use(list(found.values()))
        # What keeps an original gets it from the runtime only once the patch on that is in.
        last = {change.target: index for index, change in enumerate(self.changes)}
        kept = [-1 if one.keeps == one.target else last.get(one.keeps, -1) for one in self.changes]
        return [(max(index, kept[index] + 0.5), site) for index, site in found.items()]

    def has_put_in(self, node: ast.stmt) -> bool:
        """Whether it defines a class whose members were put into vLLM, or whose methods have put something there."""
        holders = (one.module.methods.get(one.unit.function or one.node) for stack in self.stacks for one in stack)
        return isinstance(node, ast.ClassDef) and (node.name in map(self._value_name, self.changes) or node in holders)

    def idle_bases(self, converted: Sequence[Site]) -> Iterator[tuple[Module, ast.expr]]:
        """The `Patch[Target]` of each class that nothing applies any more, as `Mine.apply()` did."""
        for site in (site for site in converted if site.helpers):
            call = getattr(site.statement, "value", None)
            name, _, method = (syntax.dotted(call.func) or "" if isinstance(call, ast.Call) else "").partition(".")
            found = self._definitions.in_module(site.module, name) if method else None
            uses = (
                one.editor.text.count(f"{name}.{method}") for one in self._lookup.modules.values() if not one.is_test
            )
            bases = getattr(found.node, "bases", []) if found and sum(uses) == 1 else []
            if found and len(bases) == 1 and isinstance(bases[0], ast.Subscript):
                yield found.module, bases[0]

    def _site(self, site: Site, change: SeenChange, stack: list[Placed], placed: Placed | None) -> Site:
        if change.step and not self.is_all_start:
            raise Unconvertible(NOT_IMPORTED)
        if placed is None:
            raise Unconvertible(f"no one statement stands for the change of `{change.target}`")
        if change.replacement == "nothing":
            raise Unconvertible("it deletes a name or an entry: write an `action: call` patch")
        if other := self.trace.changes_elsewhere.get(placed.node):
            raise Unconvertible(f"it also changes `{other}`, which would be lost")
        depth = stack.index(placed) if placed in stack else None
        way, inner = (stack[depth:], stack[:depth]) if depth is not None else (self.way_to(placed), stack)
        context = replace(site.context, conditions=self.conditions.of(way, inner))
        self.conditions.require_nothing_else(inner if depth is not None else [])
        helpers = frozenset(one.module.name for one in inner)
        site = replace(site, context=context, part=_part(placed, change), helpers=helpers)
        return self._with_value(site, change, placed)

    def way_to(self, placed: Placed) -> list[Placed]:
        way = [placed]
        while (callers := self.trace.callers_of(way[-1].unit)) and callers[0] not in way:
            if len(callers) > 1:
                raise Unconvertible("it runs more than once, and the run does not show which time counts")
            way.append(callers[0])
        return way

    def _with_value(self, site: Site, change: SeenChange, placed: Placed) -> Site:
        assert change.recipe is not None and site.seen is not None
        kind, *details = self.trace.run.data["recipes"][change.recipe]
        symbol = self._lookup.release.target(site.seen).symbol
        row = change.recipe
        # A replacement takes on its target's kind.
        if kind == "call" and symbol and shape_of(symbol.definition).binding == details[0] and len(details[1]) == 1:
            row = details[1][0]
            kind, *details = self.trace.run.data["recipes"][row]
        if kind == "named" and site.seen.is_module:
            return replace(site, stand_in=details[0])
        if site.seen.is_module:
            raise Unconvertible("it supplies a whole module that is no file of the plugin")
        if kind == "named" and any(map(self.trace.is_varying, details[1].split(".")[1:])):
            raise Unconvertible(f"`{details[1]}` may be another, or absent, in another run")
        if kind == "named" and details[1]:
            root, value = details[1].partition(".")[0], ast.parse(details[1], mode="eval").body
            imports = {} if details[0] == site.module.name else {root: Origin(details[0], root)}
            return replace(site, value=value, context=replace(site.context, local_imports=imports))
        if kind == "literal" and is_yaml_literal(value := ast.parse(details[0], mode="eval").body):
            return replace(site, value=value)
        code = self._code_for(placed, details[3] if kind == "nested" else {})
        try:
            is_named = kind == "nested" and details[2].isidentifier()
            name = code.variable(details[2] if is_named else f"new_{snake_case(short_name(site.seen))}", row, site.seen)
        except Unconvertible as reason:
            code.lifted.obstacle = str(reason)  # It is half made.
            raise
        site = replace(site, value=ast.Name(name), context=replace(site.context, local_names=frozenset([name])))
        code.lifted.sites.append(site)
        self.lifted[site] = code.lifted
        return site

    def _code_for(self, placed: Placed, around: dict[str, int]) -> GeneratedCode:
        """Sites in one function share a module, since they may share its variables. A second call gets another."""
        function = placed.unit.function
        has_nested = function and any(isinstance(one, syntax.Defining) for one in syntax.walk_scope(function.body))
        key = placed.unit if has_nested else placed
        code = self._code.get(key)
        if code is None or (around and any(site.statement is placed.node for site in code.lifted.sites)):
            code = self._code[key] = GeneratedCode(self.trace, Lifted(), self._owners)
        return code

    def _keep_what_stays_in_use(self, sites: Sequence[Site]) -> None:
        """A nested definition leaves its function only if nothing else there uses it."""
        going: dict[Lifted, set[ast.stmt]] = defaultdict(set)
        for site in (site for site in sites if site in self.lifted):
            going[self.lifted[site]].add(site.statement)
        for lifted, statements in going.items():
            function = lifted.sites[0].context.unit.function
            nodes = [one for one in syntax.walk_scope(function.body) if isinstance(one, ast.stmt)] if function else []
            staying = [one for one in nodes if one not in statements | lifted.statements]
            parts = (
                part for one in staying for part in ([one] if isinstance(one, syntax.Defining) else heading_of(one))
            )
            used = {name for part in parts for name in names_in(part)}
            if not lifted.statements <= set(nodes) or used.intersection(syntax.bound_names(lifted.statements)):
                lifted.statements.clear()


def _member(change: SeenChange) -> str:
    """The last name or key in its target."""
    return change.target.replace(":", ".").replace("[", ".").rstrip('"]').rpartition(".")[2].lstrip('"')


def _words(placed: Placed) -> set[str]:
    """With the parts of dotted names in strings, and the name that it defines."""
    words = words_in(one for part in heading_of(placed.node) for one in ast.walk(part))
    return {getattr(placed.node, "name", ""), *(part for word in words for part in word.replace(":", ".").split("."))}


def _on_target(site: Site, change: SeenChange) -> Site:
    try:
        target = parse_target(change.target, may_be_module=True)
    except ValueError:
        raise Unconvertible(f"`{change.target}` is not a name that a manifest can hold") from None
    if change.is_in_place or (target.path and target.name in _NO_MEMBERS):
        raise Unconvertible(f"it changes `{change.target}` in place: write an `action: call` patch")
    site = replace(site, seen=target, change=change, owner=".".join([target.module, *target.path]))
    if target.key is not None:
        return replace(site, key=ast.Constant(str(target.key)))
    return replace(site, owner=site.owner.rpartition(".")[0], name=target.name) if target.path else site


def _part(placed: Placed, change: SeenChange) -> ast.expr | None:
    """What is to go of a definition. Any other statement goes whole, so it must do nothing else."""
    node = placed.node
    if isinstance(node, syntax.Defining):
        lines = {line for file, line in change.stack if file == placed.module.path}
        decorators = [one for one in node.decorator_list if one.lineno in lines] or node.decorator_list
        if len(parts := decorators or getattr(node, "bases", [])) == 1:
            return parts[0]
    elif isinstance(node, ast.Expr | ast.Assign) and not any(syntax.bound_names([node])):
        return None
    raise Unconvertible("it is part of a larger statement")
