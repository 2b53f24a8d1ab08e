"""A run shows one path. These are the conditions that it took for that path, where another run could differ."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import zip_longest

from mlu_patcher.analysis.import_effects import has_no_effect
from mlu_patcher.convert.plugins.branches import caught_by, under
from mlu_patcher.convert.plugins.order import Order
from mlu_patcher.convert.plugins.plugin import Condition, Failure, Unconvertible, Unit
from mlu_patcher.convert.plugins.scanner import Runs
from mlu_patcher.convert.plugins.seen.trace import Placed, RunTrace
from mlu_patcher.convert.plugins.statements import condition_after, heading_of, negation
from mlu_patcher.pycode import syntax

_EXITS = ast.Return | ast.Continue | ast.Break
_Block = tuple[ast.AST, list[ast.stmt], ast.stmt]


def where(placed: Placed) -> str:
    return placed.module.where(placed.node)


class SeenConditions:
    def __init__(self, trace: RunTrace, order: Order) -> None:
        self._trace, self._order = trace, order

    def of(
        self, stack: Sequence[Placed], inner: Sequence[Placed] = (), *, is_literal: bool = False
    ) -> tuple[Condition, ...]:
        """`stack` starts with the site, and `inner` is the rest of the way to the change. Raises Unconvertible."""
        own, outer = list[Condition](), list[Condition]()
        way, order = [*reversed(stack), *reversed(inner)], self._order
        caught = {Failure.CHECK} if way[0].unit in order.caught_outside else set()
        self._require_no_check(order.caught_outside.intersection(order.steps_to(way[0].unit)[:-1]))
        for placed, following in zip_longest(way, way[1:]):
            is_own = placed in inner or placed is stack[0]
            (own if is_own else outer).extend(self._on_the_way(placed, caught))
            caught |= _caught_in(_blocks_around(placed))
            if caught and following and not following.unit.function:  # Its import may run other modules first.
                edges = (one for one in order.scanner.events(placed.unit) if isinstance(one, Runs))
                first = {*(one.unit for one in edges if one.node is placed.node), *order.steps_to(following.unit)}
                self._require_no_check(first.difference(order.steps_to(placed.unit), (one.unit for one in way)))
            may_choose = following or not is_literal
            if may_choose and self._trace.chooses(placed, following and following.unit, is_helper=placed in inner):
                raise Unconvertible(f"what it patches, or with what, depends on {where(placed)}, which may vary")
        site, conditions = stack[0].unit, tuple(dict.fromkeys([*outer, *own]))
        has_parameters = not is_literal and site.function and syntax.parameters_of(site.function)
        for edge in self._order.edges_to(site.module, site.function) if outer or has_parameters else ():
            user = self._trace.all_at((edge.context.unit.module.path, edge.node.lineno))[-1:]
            is_called = isinstance(edge.node, ast.stmt)  # Else it is only handed on.
            shown = (self._trace.callers_of(site) if is_called else self._trace.executed) if site.function else stack
            if user and user[0] not in shown:
                raise Unconvertible(f"it also runs by way of {where(user[0])}, which the run has not shown")
        for placed in self._handed_over_by(stack[-1]):
            if not set(self._on_the_way(placed, set())) <= set(conditions):
                raise Unconvertible(f"it runs by way of {where(placed)}, under a condition that no guard can keep")
        return conditions

    def require_nothing_else(self, helpers: Sequence[Placed]) -> None:
        """These functions go with a site's call, so no other branch, error or call of theirs may matter."""
        units = list(dict.fromkeys(placed.unit for placed in helpers if placed.unit.function))
        on_the_way = {node for placed in helpers for *_, node in _blocks_around(placed)}
        for unit in units:
            for node in syntax.walk_scope(unit.body):
                if isinstance(node, ast.stmt) and self._does_something_else(Placed(node, unit), on_the_way):
                    raise Unconvertible(f"its helper also does {where(Placed(node, unit))}, which would be lost")
        for placed in self._trace.run_within(units):
            if placed.node not in on_the_way and self._trace.acts_unseen(placed):
                raise Unconvertible(f"its helper also does {where(placed)}, which would be lost")

    def _does_something_else(self, placed: Placed, on_the_way: set[ast.stmt]) -> bool:
        node = placed.node
        if isinstance(node, ast.If) and self._trace.varies([node.test], placed.unit):
            others = (block for block in (node.body, node.orelse) if on_the_way.isdisjoint(block))
            return not all(has_no_effect(one) or isinstance(one, _EXITS) for block in others for one in block)
        is_an_effect = isinstance(node, ast.Expr | ast.Assert) and node not in on_the_way and not has_no_effect(node)
        return is_an_effect and self._trace.chooses(placed, None, is_helper=True)

    def _handed_over_by(self, outermost: Placed) -> list[Placed]:
        """For a hook, which none of the plugin's lines calls: those that define or name it, and what leads to them."""
        found = [outermost]
        for placed in found:  # It grows as it goes.
            module, function = placed.unit[:2]
            names = {function.name, getattr(module.methods.get(function), "name", None)} if function else set()
            users = (one for one in self._trace.executed if names and one.module is module and _names(one, names))
            found += [one for one in self._trace.callers_of(placed.unit) or users if one not in found]
        return found[1:]

    def _on_the_way(self, placed: Placed, caught: set[Failure]) -> Iterator[Condition]:
        """Those in a statement's own function."""
        context = self._order.scanner.context_at(placed.node, placed.unit)
        yield from (one for one in context.conditions if one.imports and one.imports != "vllm")
        blocks = list(_blocks_around(placed))
        for depth, (parent, block, node) in enumerate(blocks):
            if isinstance(parent, ast.ExceptHandler):
                raise Unconvertible(f"it runs by way of {where(placed)}, only after an error")
            if isinstance(parent, ast.If):
                yield from self._test(parent.test if block is parent.body else negation(parent.test), parent, placed)
            elif isinstance(parent, ast.For | ast.While | ast.Match):
                self._require_fixed(heading_of(parent), parent, placed)
            for earlier in block[: block.index(node)]:
                yield from self._past(earlier, placed, caught | _caught_in(blocks[depth:]))

    def _past(self, node: ast.stmt, placed: Placed, caught: set[Failure]) -> Iterator[Condition]:
        inside = [one for one in syntax.nodes_in_scope([node]) if isinstance(one, ast.stmt)]
        ran = [one for one in inside if Placed(one, placed.unit) in self._trace.executed and not has_no_effect(one)]
        leaves = any(isinstance(one, _EXITS) for one in inside)
        if test := condition_after(node) if leaves or caught else None:
            yield from self._test(test, node, placed)
        elif leaves or (Failure.IMPORT in caught and isinstance(node, ast.Expr)):  # It may be there to see if it fails.
            self._require_fixed([part for one in ran for part in heading_of(one)], node, placed)
        if caught:
            self._require_no_check([one for one in ran if one is not node] if test else [node])

    def _require_no_check(self, code: Iterable[ast.AST | Unit]) -> None:
        for check in sorted(where(self._checks[one]) for one in code if one in self._checks):
            raise Unconvertible(f"it runs only if the check at {check} passes, which may vary, and its error is caught")

    @cached_property
    def _checks(self) -> dict[ast.AST | Unit, Placed]:
        """The checks that have passed and may fail in another run, by the statements and units that they would end."""
        scanner, found = self._order.scanner, dict[ast.AST | Unit, Placed]()
        waiting = [
            (one, one)
            for one in filter(self._trace.may_go_otherwise, self._trace.executed)
            if Failure.CHECK in scanner.failures.of([one.node], scanner.context_at(*one))
        ]
        for placed, check in waiting:  # It grows as it goes.
            for block in _blocks_around(placed):
                found.setdefault(block[2], check)
                if syntax.try_parts(block[0]) and _caught_in([block]):
                    break
            else:
                if placed.unit not in found:
                    found[placed.unit] = check
                    # A module that has been imported before would have failed again.
                    edges = [(one.node, one.context.unit) for one in self._order.edges_to(*placed.unit[:2])]
                    users = [Placed(node, Unit(*unit[:2])) for node, unit in edges if isinstance(node, ast.stmt)]
                    waiting += [(one, check) for one in [*self._trace.callers_of(placed.unit), *users]]
        return found

    def _test(self, test: ast.expr, node: ast.stmt, placed: Placed) -> Iterator[Condition]:
        if self._trace.varies([test], placed.unit):
            context = self._order.scanner.context_at(node, placed.unit)
            inner = under(test, replace(context, conditions=(), obstacle=""), self._order.scanner.state)
            if inner.obstacle:
                raise Unconvertible(f"it runs by way of {where(Placed(node, placed.unit))}, where {inner.obstacle}")
            yield from inner.conditions

    def _require_fixed(self, parts: list[ast.AST], node: ast.stmt, placed: Placed) -> None:
        if self._trace.varies(parts, placed.unit):
            raise Unconvertible(f"whether it runs depends on {where(Placed(node, placed.unit))}, which may vary")


def _names(placed: Placed, names: set[str | None]) -> bool:
    words = (getattr(one, "id", "") for one in syntax.walk_scope(heading_of(placed.node)))
    return not names.isdisjoint([getattr(placed.node, "name", ""), *words])


def _caught_in(blocks: Iterable[_Block]) -> set[Failure]:
    """A `with` may suppress any error."""
    caught: set[Failure] = set()
    for parent, block, _ in blocks:
        attempt = syntax.try_parts(parent)
        caught.update(
            Failure if isinstance(parent, ast.With) else caught_by(attempt) if attempt and block is attempt.body else ()
        )
    return caught


def _blocks_around(placed: Placed) -> Iterator[_Block]:
    """Innermost first, up to its function: each block with its owner, and the statement in it that leads on."""
    node: ast.AST = placed.node
    while node is not (placed.unit.function or placed.module.tree):
        parent = placed.module.editor.parent(node)
        block = next(one for _, one in ast.iter_fields(parent) if isinstance(one, list) and node in one)
        yield (
            parent,
            block if isinstance(node, ast.stmt) else [placed.node],
            node if isinstance(node, ast.stmt) else placed.node,
        )
        node = parent
