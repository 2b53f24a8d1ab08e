"""Comments, blank lines and docstrings. They follow upstream's where the copy has them as upstream did."""

import ast
from collections.abc import Iterator

from mlu_patcher.merge.statements import Statement
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.text import Splice


def above(base: Statement, ours: Statement, theirs: Statement) -> Iterator[Splice]:
    if not all(one.has_its_lines for one in (base, ours, theirs)):
        return
    old, mine, new = map(_lines_above, (base, ours, theirs))
    if old != mine:  # The author's spacing and own comments stay, and upstream's comments are looked for among them.
        old, new = _without_outer_blanks(old), _without_outer_blanks(new)
    has_the_new = len(new) >= len(old) and _last_place(new, mine) is not None
    if not has_the_new:
        yield from _exchanged(old, new, ours)


def above_removed(base: Statement, ours: Statement) -> Iterator[Splice]:
    """For a statement that upstream has removed. The author's own comments stay."""
    old, mine = _lines_above(base), _lines_above(ours)
    upstreams = _without_outer_blanks(old)
    return _exchanged(mine if _without_outer_blanks(mine) == upstreams else upstreams, [], ours)


def beside(base: Statement, ours: Statement, theirs: Statement) -> Iterator[Splice]:
    """The comment at the end of a statement's last line."""
    if all(one.has_its_lines for one in (base, ours, theirs)):
        old, mine, new = (one.rest_of_line for one in (base, ours, theirs))
        if old.strip() == mine.strip() != new.strip():
            yield Splice(ours.end, ours.end + len(mine), new)


def docstring(base: Statement, ours: Statement, theirs: Statement) -> Iterator[Splice]:
    """Of a definition. One that the copy has left out stays out."""
    definitions = base, ours, theirs
    if all(isinstance(one.node, syntax.Defining) for one in definitions):
        old, mine, new = (ast.get_docstring(one.node) for one in definitions)
        if old and new and old == mine != new:
            own, upstreams = (Statement(one.side, one.node.body[0]) for one in (ours, theirs))
            yield Splice(own.start, own.end, upstreams.text_for(own, upstreams.start, upstreams.end))


def _exchanged(old: list[str], new: list[str], ours: Statement) -> Iterator[Splice]:
    """Among the lines above the copy's statement, if it has the old ones."""
    mine = _lines_above(ours)
    if (first := _last_place(old, mine)) is not None and old != new:
        line = syntax.first_line(ours.node) - 1 - len(mine) + first
        start, end = ours.source.line_starts[line], ours.source.line_starts[line + len(old)]
        yield Splice(start, end, "".join(f"{ours.indent}{text}\n" if text else "\n" for text in new))


def _lines_above(statement: Statement) -> list[str]:
    return [line.strip() for line in statement.lines_above()]


def _without_outer_blanks(lines: list[str]) -> list[str]:
    text = "\n".join(lines).strip("\n")
    return text.split("\n") if text else []


def _last_place(part: list[str], lines: list[str]) -> int | None:
    places = (first for first in range(len(lines) - len(part) + 1) if lines[first : first + len(part)] == part)
    return max(places, default=None)
