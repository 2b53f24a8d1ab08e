"""Making one edit: finding its places in the target, or else the nearest code, and putting the new code there."""

import ast
import re
import textwrap
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from mlu_patcher.edits.definitions import blocks_of, definitions_of
from mlu_patcher.edits.intended import is_as_intended
from mlu_patcher.edits.places import expressions, headers, items, statements
from mlu_patcher.edits.places.base import NO_CHANGE, Place, Search, TextChange, Unfit
from mlu_patcher.edits.places.statements import end_of
from mlu_patcher.edits.sites import start_of_holder
from mlu_patcher.manifest.patch import Edit
from mlu_patcher.pycode import snippets
from mlu_patcher.pycode.shapes import Shapes
from mlu_patcher.pycode.text import Mark, Source, Splice

# A piece of code can be read in several ways: `a=1` is a statement and an argument. The first that matches counts.
_KINDS = (statements.find, expressions.find, headers.find, items.find)
_WORD = re.compile(r"#[^\n]*|([A-Za-z0-9]+|[^\s_\"'])")
_MOST_WORDS = 600  # Comparing takes the square of this.
_MOST_COMPARED = 200
_ALIKE = 0.3


def search_in(source: Source, path: Sequence[str]) -> Search:
    return Search(source, definitions_of(source.tree, path), Shapes())


def places_of(search: Search, find: str) -> list[Place]:
    """In source order. Of two matches that overlap, the first counts."""
    for find_kind in _KINDS:
        if found := sorted(find_kind(search, find), key=lambda place: place.start):
            return _apart(found)
    return []


def places_for(search: Search, edit: Edit) -> list[Place]:
    return [end_of(search)] if edit.find is None else places_of(search, edit.find)


def edited(search: Search, path: Sequence[str], edit: Edit, places: list[Place], owner: Hashable = None) -> Source:
    """The source with the edit made in these places, marked for `owner`. Raises Unfit, or what the parser does."""
    source = search.source
    while unfolding := [splice for place in places for splice in place.unfolding(edit.operation)]:
        source = _unfolded(source, unfolding)
        places = places_for(search_in(source, path), edit)
    return _changed(source, [place.change(edit.operation, edit.code, places) for place in places], owner)


def prepended(source: Source, path: Sequence[str], position: int, code: str) -> Source:
    """With code at the start of a function: the one at this position among the path's definitions."""

    def header() -> Place:
        clause = next(headers.clauses_of(source, definitions_of(source.tree, path)[position]))
        return headers.Header(source, clause.start, clause.header_end(source), clause)

    source = _unfolded(source, header().unfolding("after"))
    return _changed(source, [header().change("after", code, ())])


def _unfolded(source: Source, splices: list[Splice]) -> Source:
    return _changed(source, [NO_CHANGE._replace(splices=tuple(splices))]) if splices else source


def _changed(source: Source, changes: list[TextChange], owner: Hashable = None) -> Source:
    # Two places in one statement or f-string give one splice.
    splices = list(dict.fromkeys(splice for change in changes for splice in change.splices))
    result = Source(source.spliced(splices, drops_inner=True))
    result.marks = [*(mark.after(splices) for mark in source.marks), *(_marks(source, splices, owner) if owner else ())]
    if not is_as_intended(source, result, changes):
        advice = "let `find` be the whole statement or header, and write all of it in the new code"
        raise Unfit("in this place the new code would be read as other code, or change the code beside it", advice)
    return result


def _marks(source: Source, splices: list[Splice], owner: Hashable) -> Iterator[Mark]:
    """In the new text. A deletion leaves nothing to mark but the start of the statement that it was in."""
    growth = 0
    for splice in sorted(splices):
        if splice.text:
            yield Mark(owner, splice.start + growth, splice.start + growth + len(splice.text))
        elif (start := start_of_holder(source, splice.start, splice.end)) is not None:
            yield Mark(owner, start, start + 1).after(splices)
        growth += splice.growth


def _apart(places: list[Place]) -> list[Place]:
    kept: list[Place] = []
    for place in places:
        # Those in one f-string all have its span.
        if not kept or place.start >= kept[-1].end or isinstance(getattr(place, "f_string", None), ast.JoinedStr):
            kept.append(place)
    return kept


class Nearest(NamedTuple):
    line: int
    text: str


def nearest(search: Search, find: str) -> Nearest | None:
    source, matcher = search.source, SequenceMatcher(None, b=_words(find), autojunk=False)

    def roughly(span: tuple[int, int]) -> float:
        matcher.set_seq1(_words(source.text[slice(*span)]))
        return matcher.quick_ratio()

    def closely(span: tuple[int, int]) -> float:
        matcher.set_seq1(_words(source.text[slice(*span)]))
        return matcher.ratio()

    spans = sorted(span for span in set(_candidates(search, find)) if span[1] - span[0] < 10 * len(find) + 200)
    best = max(sorted(spans, key=roughly, reverse=True)[:_MOST_COMPARED], key=closely, default=None)
    if best is None or closely(best) < _ALIKE:
        return None
    return Nearest(source.line_at(best[0]), textwrap.dedent(source.indent_at(best[0]) + source.text[slice(*best)]))


def _words(text: str) -> list[str]:
    """Split at underscores too, so that a renamed variable is still like its old self."""
    return list(filter(None, _WORD.findall(text)))[:_MOST_WORDS]


def _candidates(search: Search, find: str) -> Iterator[tuple[int, int]]:
    source, reading = search.source, snippets.reading(find, "statements")
    length = len(reading.tree.body) if reading else 1
    for node in statements.all_statements(search.roots):
        if isinstance(node, ast.stmt):
            yield source.statement_span(node)
            yield from ((clause.start, clause.header_end(source)) for clause in headers.clauses_of(source, node))
            yield from map(source.decorator_span, getattr(node, "decorator_list", ()))
        for block in blocks_of(node) if length > 1 else ():
            for index, first in enumerate(block):
                yield source.statement_span(first)[0], source.span(block[index : index + length][-1])[1]
    is_expression = expressions.expression_in(find) is not None
    for node in items.outside_f_strings(search.roots):
        if isinstance(node, ast.keyword) or (is_expression and isinstance(node, ast.expr)):
            yield source.span(node)
