"""Applying a unified diff's hunks to a text. Unlike `patch`, this never guesses between two places."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from unidiff.patch import Hunk

_MOST_CONTEXT_DROPPED = 2  # Lines at each end, as `patch` allows.


class Misfit(Exception):
    def __init__(self, hunk: Hunk, number: int, reason: str) -> None:
        super().__init__(f"hunk {number} ({heading_of(hunk)}) {reason}")


class Applied(NamedTuple):
    text: str
    loosely: list[str]  # The headings of the hunks whose context did not all match.


def heading_of(hunk: Hunk) -> str:
    return f"@@ -{hunk.source_start},{hunk.source_length} +{hunk.target_start},{hunk.target_length} @@"


def apply_hunks(text: str, hunks: Sequence[Hunk]) -> Applied:
    lines = text.removesuffix("\n").split("\n") if text else []
    loosely, shift, done = [], 0, 0
    for number, hunk in enumerate(hunks, 1):
        expected = hunk.source_start - bool(hunk.source_length) + shift
        fit = _closest_fit(lines, hunk, expected, done)
        if fit is None:
            raise Misfit(hunk, number, _why_not(lines, hunk))
        start, dropped, old, new = fit
        if dropped:
            loosely.append(heading_of(hunk))
        lines[start : start + len(old)] = new
        shift += len(new) - len(old) + (0 if dropped else start - expected)
        done = start
    return Applied("".join(f"{line}\n" for line in lines), loosely)


def _closest_fit(
    lines: list[str], hunk: Hunk, expected: int, earliest: int
) -> tuple[int, int, list[str], list[str]] | None:
    """Where it starts, how much context had to go, and the lines before and after."""
    for dropped, old, new in _with_less_context(hunk):
        start = _position(lines, old, None if dropped else expected, earliest)
        if start is not None:
            return start, dropped, old, new
        if _occurrences(lines, new):  # With less context, a hunk that is there already might go in twice.
            break
    return None


def _sides(hunk: Hunk) -> tuple[list[str], list[str]]:
    old, new = ([line.value.removesuffix("\n") for line in side] for side in (hunk.source_lines(), hunk.target_lines()))
    return old, new


def _with_less_context(hunk: Hunk) -> Iterator[tuple[int, list[str], list[str]]]:
    """A fix from another release may have other lines around it. One line of context always stays."""
    old, new = _sides(hunk)
    kinds = [line.is_context for line in hunk if line.is_context or line.is_added or line.is_removed]
    leading, trailing = (side.index(False) if False in side else 0 for side in (kinds, kinds[::-1]))
    for dropped in range(_MOST_CONTEXT_DROPPED + 1):
        first, last = (max(min(dropped, context - 1), 0) for context in (leading, trailing))
        yield dropped, old[first : len(old) - last], new[first : len(new) - last]


def _position(lines: list[str], old: list[str], expected: int | None, earliest: int) -> int | None:
    """Where the diff says, or else the one other place that has these lines."""
    if expected is not None and 0 <= expected <= len(lines) and lines[expected : expected + len(old)] == old:
        return expected
    found = _occurrences(lines, old, earliest)
    return found[0] if len(found) == 1 else None


def _occurrences(lines: list[str], wanted: list[str], earliest: int = 0) -> list[int]:
    starts = (index for index in range(earliest, len(lines)) if wanted and lines[index] == wanted[0])
    return [index for index in starts if lines[index : index + len(wanted)] == wanted]


def _why_not(lines: list[str], hunk: Hunk) -> str:
    old, new = _sides(hunk)
    if len(found := _occurrences(lines, old)) > 1:
        return (
            f"fits on lines {found[0] + 1} and {found[1] + 1}, but not where it says: make the diff with more context"
        )
    if _occurrences(lines, new):
        return "is there already"
    absent = next((line for line in old if line not in lines), None)
    return (
        f"does not fit: there is no line `{absent.strip()}`"
        if absent
        else "does not fit: its lines are in another order"
    )
