"""Statements that one side has put under a new heading, or taken from beneath one, while the other changed them.

The same is done to the other two versions first. What is left of the change then merges statement by statement.
"""

import ast
from collections.abc import Iterator
from contextlib import suppress

from mlu_patcher.merge.planning import align
from mlu_patcher.merge.statements import Statement, likeness, plain_statements
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import shift
from mlu_patcher.pycode.text import Splice

Versions = tuple[Statement, Statement, Statement]  # A function as it was, in the copy, and as it is.
_Blocks = tuple[list[Statement], list[Statement], list[Statement]]
_HEADINGS = (ast.If, ast.With, ast.AsyncWith, ast.Try)
_MOST_HEADINGS = 8


def nested_alike(base: Statement, ours: Statement, theirs: Statement) -> Versions:
    versions = base, ours, theirs
    for _ in range(_MOST_HEADINGS):
        splices = next((found for blocks in _blocks(versions) for found in _renested(blocks)), None)
        if splices is None:
            break
        with suppress(*syntax.UNPARSABLE):
            old, mine, new = (_with(one, splice) for one, splice in zip(versions, splices, strict=True))
            versions = old, mine, new
    return versions


def _with(function: Statement, splice: Splice | None) -> Statement:
    return function.spliced([splice]) if splice else function


def _blocks(versions: Versions) -> Iterator[_Blocks]:
    """The blocks that all three have, outermost first."""
    for name in ("body", "orelse", "finalbody"):
        old, mine, new = (plain_statements(one.side, getattr(one.node, name, [])) for one in versions)
        if not (old and mine and new) or _keys(old) in (_keys(mine), _keys(new)):
            continue
        yield old, mine, new
        in_ours, in_theirs = align(old, mine, likeness), align(old, new, likeness)
        for index in sorted(in_ours.keys() & in_theirs.keys()):
            yield from _blocks((old[index], mine[in_ours[index]], new[in_theirs[index]]))


def _keys(block: list[Statement]) -> list[object]:
    return [one.key for one in block]


def _renested(blocks: _Blocks) -> Iterator[list[Splice | None]]:
    old, mine, new = blocks
    if not all(one.has_its_lines for block in blocks for one in block):
        return
    for heading, was, ours in _wrapped(old, new, mine):
        yield [_wrap(was, heading), _wrap(ours, heading), None]
    for heading, was, theirs in _wrapped(old, mine, new):
        # Beside an `else` of the copy's own, upstream's change would reach only one of two ways to do the job.
        if not getattr(heading.node, "orelse", None):
            yield [_wrap(was, heading), None, _wrap(theirs, heading)]
    in_ours = align(old, mine, likeness)
    for heading, _, _ in _wrapped(new, old, new):
        own = mine[in_ours[old.index(heading)]] if old.index(heading) in in_ours else None
        if own and own.key != heading.key and _outline(own) == _outline(heading):
            yield [_unwrap(heading), _unwrap(own), None]


def _wrapped(
    flat: list[Statement], nested: list[Statement], other: list[Statement]
) -> Iterator[tuple[Statement, list[Statement], list[Statement]]]:
    """Each heading that only `nested` has, with the statements of `flat` and of `other` that belong beneath it."""
    in_nested, in_other = align(flat, nested, likeness), align(flat, other, likeness)
    for position, heading in enumerate(nested):
        if position in in_nested.values() or not isinstance(heading.node, _HEADINGS):
            continue
        inside = sorted(align(flat, plain_statements(heading.side, heading.node.body), likeness))
        if not inside or in_nested.keys() & range(inside[0], inside[-1] + 1):
            continue
        if inside[0] in in_other and inside[-1] in in_other:
            first, last = in_other[inside[0]], in_other[inside[-1]]
            was, others = flat[inside[0] : inside[-1] + 1], other[first : last + 1]
            # Nothing tells whether a line that the other side has added at an edge belongs beneath the heading.
            has_plain_edges = {first - 1, last + 1} <= {-1, *in_other.values(), len(other)}
            if has_plain_edges and (other is flat or _keys(was) != _keys(others)):
                yield heading, was, others


def _outline(statement: Statement) -> list[object]:
    """All of it but its first block."""
    return [statement.side.key_of(value) for name, value in ast.iter_fields(statement.node) if name != "body"]


def _span(block: list[Statement]) -> tuple[int, int]:
    """Its lines, with the comments above the first."""
    source = block[0].source
    return source.start_of_line(block[0].start) - len("".join(block[0].lines_above())), source.end_of_line(
        block[-1].end
    )


def _wrap(block: list[Statement], heading: Statement) -> Splice:
    first, (start, end) = block[0], _span(block)
    top = heading.text_for(first, heading.start, heading.source.end_of_line(heading.heading_span[1]))
    body = shift(first.source.text[start:end].lstrip("\n"), first.indent, first.indent + first.side.step)
    end_of_body = heading.source.end_of_line(heading.source.span(heading.node.body[-1])[1])
    rest = heading.text_for(first, end_of_body, max(end_of_body, heading.source.end_of_line(heading.end)))
    return Splice(start, end, f"{first.indent}{top}\n{body}{rest}")


def _unwrap(heading: Statement) -> Splice:
    body = [Statement(heading.side, node) for node in heading.node.body]
    text = shift(heading.source.text[slice(*_span(body))], body[0].indent, heading.indent)
    return Splice(heading.source.start_of_line(heading.start), heading.source.end_of_line(heading.end), text)
