"""Statements that one side has moved, such as into another branch. The other side's changes must not stay behind."""

import ast
from collections import Counter
from collections.abc import Hashable, Iterable
from itertools import chain, pairwise

from mlu_patcher.merge import statements
from mlu_patcher.merge.planning import THE_SAME_ITEM, MergeConflict, MergePlan
from mlu_patcher.merge.statements import Side, Statement
from mlu_patcher.pycode.scopes import all_statements
from mlu_patcher.pycode.shapes import is_filler


class Moves:
    def __init__(self, base: Statement, ours: Statement, theirs: Statement) -> None:
        self._base, self._ours, self._theirs = base.side, ours.side, theirs.side
        self._roots = {root.side: root.node for root in (base, ours, theirs)}
        self._counts: dict[Side, Counter[Hashable]] = {}

    def likeness(self, was: Statement, other: Statement) -> float:
        """A statement that lives on elsewhere has not turned into the one that now stands in its place."""
        return 0 if self._has(other.side, was.key) else statements.likeness(was, other)

    def require_absent(self, nodes: Iterable[ast.stmt]) -> None:
        """For old statements that upstream has changed, and that the copy lacks in this place."""
        for node in chain.from_iterable(map(_statements_in, nodes)):
            if self._has(self._ours, self._base.key_of(node)):
                excerpt = Statement(self._base, node).excerpt
                raise MergeConflict(f"upstream has changed code at `{excerpt}`, which your copy has in another place")

    def require_same_surroundings(
        self, plan: MergePlan[Statement], old: list[Statement], mine: list[Statement], new: list[Statement]
    ) -> None:
        """A line that one side has added may belong with the one beside it, wherever the other has taken that."""
        matched = {one for sides in [*plan.revised, *plan.unchanged, *plan.removed] for one in sides}
        had = {one.key for one in old}
        for added, adjacent in _added_beside_old(mine, had, matched):
            if self._has_left(adjacent, new, self._theirs):
                raise MergeConflict(f"upstream has moved `{adjacent.excerpt}` away from your `{added.excerpt}`")
        for added, adjacent in _added_beside_old(new, had, matched):
            if self._has_left(adjacent, mine, self._ours):
                raise MergeConflict(
                    f"upstream has added `{added.excerpt}` beside `{adjacent.excerpt}`, which you moved"
                )

    def stays_dropped(self, statement: Statement) -> bool:
        """Whether the copy has dropped a statement that upstream has only moved. One more of it is a conflict."""
        before, own, after = self._counts_of(statement)
        if own == 0 < before < after:
            raise MergeConflict(f"upstream has added another `{statement.excerpt}`, which your copy does without")
        return own == 0 < after <= before

    def require_new(self, statement: Statement) -> None:
        """For one that is to be inserted. If the copy has added it in another place, it would run twice."""
        before, own, after = self._counts_of(statement)
        if before < after <= own:
            raise MergeConflict(f"you and upstream have both added `{statement.excerpt}`, in different places")

    def _counts_of(self, statement: Statement) -> list[int]:
        return [self._count(side)[statement.key] for side in (self._base, self._ours, self._theirs)]

    def _has_left(self, statement: Statement, block: list[Statement], side: Side) -> bool:
        if any(one.key == statement.key for one in block):
            return False
        return self._has(side, statement.key) or _is_wrapped_and_changed(statement, block)

    def _has(self, side: Side, key: Hashable) -> bool:
        """Whether a side has an old statement as often as it was there, in whatever places."""
        return 0 < self._count(self._base)[key] <= self._count(side)[key]

    def _count(self, side: Side) -> Counter[Hashable]:
        if side not in self._counts:
            self._counts[side] = Counter(map(side.key_of, _statements_in(self._roots[side])))
        return self._counts[side]


def _added_beside_old(
    block: list[Statement], had: set[Hashable], matched: set[Statement]
) -> Iterable[tuple[Statement, Statement]]:
    for first, second in pairwise(block):
        for added, adjacent in ((first, second), (second, first)):
            if adjacent.key in had and added.key not in had and added not in matched:
                yield added, adjacent


def _is_wrapped_and_changed(statement: Statement, block: list[Statement]) -> bool:
    """Whether nothing in the block is like it, but something further in is."""

    def is_like(other: Statement) -> bool:
        return statements.likeness(statement, other) >= THE_SAME_ITEM

    inner = (Statement(one.side, node) for one in block for node in _statements_in(one.node) if node is not one.node)
    return not any(map(is_like, block)) and any(map(is_like, inner))


def _statements_in(root: ast.stmt | ast.Module) -> Iterable[ast.stmt]:
    nodes = [node for node in all_statements(root) if not is_filler(node)]
    branches = set(map(statements.elif_of, nodes))
    return (node for node in nodes if node not in branches)
