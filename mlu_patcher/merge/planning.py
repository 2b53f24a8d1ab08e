"""Which of upstream's changes to a list fall where in a copy of it. The items are statements, or lie between commas."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Generic, NamedTuple, Protocol, TypeVar

THE_SAME_ITEM = 0.5  # Two items that are less alike than this are a removal and an addition.
_MOST_PAIRS = 10_000  # Beyond this, the differing items of two lists are not compared one by one.
_MOST_CELLS = 250_000


class MergeConflict(Exception):
    """The merge needs a person. The message says why."""


class MergeItem(Protocol):
    @property
    def key(self) -> Hashable:
        """Equal for the same code, whatever its layout."""

    @property
    def excerpt(self) -> str: ...


Kind = TypeVar("Kind", bound=MergeItem)


@dataclass
class Insertion(Generic[Kind]):
    items: list[Kind]  # Upstream's.
    position: int  # In the copy's list.
    beside: list[Kind]  # What the copy has added in the same place.


@dataclass
class MergePlan(Generic[Kind]):
    revised: list[tuple[Kind, Kind, Kind]] = field(default_factory=list)  # As it was, in the copy, and as it is.
    unchanged: list[tuple[Kind, Kind, Kind]] = field(
        default_factory=list
    )  # Likewise, where upstream's code is the same.
    removed: list[tuple[Kind, Kind]] = field(default_factory=list)  # As it was, and in the copy.
    inserted: list[Insertion[Kind]] = field(default_factory=list)
    dropped_changes: list[Kind] = field(
        default_factory=list
    )  # Upstream's new code, for parts that the copy has dropped.
    absent: list[Kind] = field(default_factory=list)  # What upstream changed or removed, and the copy lacks here.


class _Hunk(NamedTuple):
    """Upstream's old items from `start` to `end` have given way to its new ones from `first` to `last`."""

    start: int
    end: int
    first: int
    last: int


class Planner(Generic[Kind]):
    def __init__(
        self,
        base: Sequence[Kind],
        ours: Sequence[Kind],
        theirs: Sequence[Kind],
        likeness: Callable[[Kind, Kind], float],
        *,
        removes_changed: bool = False,
    ) -> None:
        """With `removes_changed`, items have names: one goes with upstream's, and no other stands in for it."""
        self._removes_changed = removes_changed
        self._base, self._ours, self._theirs = base, ours, theirs
        self._in_ours, self._in_theirs = align(base, ours, likeness), align(base, theirs, likeness)
        self._plan: MergePlan[Kind] = MergePlan()

    def plan(self) -> MergePlan[Kind]:
        for index, position in self._in_theirs.items():
            if self._base[index].key != self._theirs[position].key:
                self._revise(index, self._theirs[position])
            elif index in self._in_ours:
                self._plan.unchanged.append(
                    (self._base[index], self._ours[self._in_ours[index]], self._theirs[position])
                )
        for hunk in self._hunks():
            self._exchange(hunk)
        return self._plan

    def _revise(self, index: int, new: Kind) -> None:
        if index in self._in_ours:
            self._plan.revised.append((self._base[index], self._ours[self._in_ours[index]], new))
        else:
            self._pass_over(index, index + 1, [new])

    def _hunks(self) -> Iterator[_Hunk]:
        start = first = 0
        for end, last in [*sorted(self._in_theirs.items()), (len(self._base), len(self._theirs))]:
            if (start, first) != (end, last):
                yield _Hunk(start, end, first, last)
            start, first = end + 1, last + 1

    def _exchange(self, hunk: _Hunk) -> None:
        old, new = range(hunk.start, hunk.end), list(self._theirs[hunk.first : hunk.last])
        kept = [index for index in old if index in self._in_ours]
        if old and not kept:
            self._pass_over(hunk.start, hunk.end, new)
            return
        if new and len(kept) < len(old):
            raise MergeConflict(
                f"upstream rewrote `{self._base[hunk.start].excerpt}`, of which your copy has only a part"
            )
        self._plan.absent += [self._base[index] for index in old if index not in kept]
        for index in kept:
            was, ours = self._base[index], self._ours[self._in_ours[index]]
            if was.key != ours.key and not self._removes_changed:
                raise MergeConflict(f"upstream {'rewrote' if new else 'removed'} `{was.excerpt}`, which you changed")
            self._plan.removed.append((was, ours))
        if new and kept:
            positions = [self._in_ours[index] for index in kept]
            between = [self._ours[n] for n in range(positions[0], positions[-1]) if n not in positions]
            self._plan.inserted.append(Insertion(new, positions[0], between))
        elif new:
            self._insert(hunk.start, new)

    def _insert(self, gap: int, new: list[Kind]) -> None:
        """Before the old item at `gap`."""
        first, last = self._own_span(gap, gap)
        own = list(self._ours[first:last])
        if own and (interleaved := _around(own, new, first)) is not None:
            self._plan.inserted += interleaved
            return
        new = [item for item in new if item.key not in {one.key for one in own}]
        if not new:
            return
        if gap == 0 or gap - 1 in self._in_ours:
            self._plan.inserted.append(Insertion(new, first, own))
        elif gap == len(self._base) or gap in self._in_ours:
            self._plan.inserted.append(Insertion(new, last, own))
        else:
            self._pass_over(gap, gap, new)

    def _pass_over(self, start: int, end: int, new: list[Kind]) -> None:
        """A change among old items that the copy lacks. It is dropped, unless the copy has its own code for those."""
        own = {item.key for item in self._ours[slice(*self._own_span(start, end))]}
        self._plan.absent += self._base[start:end]
        lacking = [item for item in new if item.key not in own]
        if lacking and own and not self._removes_changed:
            raise MergeConflict(f"upstream now has `{lacking[0].excerpt}` where your copy has code of its own")
        self._plan.dropped_changes += lacking

    def _own_span(self, start: int, end: int) -> tuple[int, int]:
        """The copy's items between the nearest old ones that it has kept, before `start` and from `end` on."""
        before = [position for index, position in self._in_ours.items() if index < start]
        after = [position for index, position in self._in_ours.items() if index >= end]
        return max(before, default=-1) + 1, min(after, default=len(self._ours))


def _around(own: list[Kind], new: list[Kind], position: int) -> list[Insertion[Kind]] | None:
    """For a copy that has a part of upstream's new items at `position` already: the rest, in upstream's order.

    None if it has others there.
    """
    runs: list[list[Kind]] = [[]]
    for item in new:
        if len(runs) <= len(own) and item.key == own[len(runs) - 1].key:
            runs.append([])
        else:
            runs[-1].append(item)
    if len(runs) <= len(own):
        return None
    return [Insertion(run, place, []) for place, run in enumerate(runs, position) if run]


def align(first: Sequence[Kind], second: Sequence[Kind], likeness: Callable[[Kind, Kind], float]) -> dict[int, int]:
    """For each item of the first that the second still has, perhaps changed, its position there."""
    numbers: dict[Hashable, int] = {}
    keys = [[numbers.setdefault(item.key, len(numbers)) for item in side] for side in (first, second)]
    aligned = _longest_common(*keys)
    start = other_start = 0
    for end, other_end in [*aligned.items(), (len(first), len(second))]:
        these, those = range(start, end), range(other_start, other_end)
        if len(these) * len(those) <= _MOST_PAIRS:
            scores = [(likeness(first[one], second[other]), one, other) for one in these for other in those]
            aligned.update(_best_pairs(scores))
        start, other_start = end + 1, other_end + 1
    return aligned


def _longest_common(first: list[int], second: list[int]) -> dict[int, int]:
    """difflib takes the longest run instead, and so can make one moved item look like the move of all others."""
    if len(first) * len(second) > _MOST_CELLS:
        runs = SequenceMatcher(None, first, second, autojunk=False).get_matching_blocks()
        return {one + offset: other + offset for one, other, size in runs for offset in range(size)}
    places: dict[int, int] = defaultdict(int)
    for bit, item in enumerate(reversed(second)):
        places[item] |= 1 << bit
    rows = [-1]  # The usual table, from both ends, with a row as one number: a bit is 0 where the length grows.
    for item in reversed(first):
        matched = rows[-1] & places[item]
        rows.append((rows[-1] + matched) | (rows[-1] - matched))

    def length_from(one: int, other: int) -> int:
        return (~rows[len(first) - one] & ((1 << len(second) - other) - 1)).bit_count()

    common: dict[int, int] = {}
    one = other = 0
    while length_from(one, other):
        if first[one] == second[other]:
            common[one] = other
            one, other = one + 1, other + 1
        elif length_from(one + 1, other) >= length_from(one, other + 1):
            one += 1
        else:
            other += 1
    return common


def _best_pairs(scores: list[tuple[float, int, int]]) -> dict[int, int]:
    """The most alike first, as long as they keep their order."""
    pairs: dict[int, int] = {}
    for score, one, other in sorted(scores, key=lambda entry: (-entry[0], entry[1:])):
        if score >= THE_SAME_ITEM and all((one - taken) * (other - partner) > 0 for taken, partner in pairs.items()):
            pairs[one] = other
    return pairs
