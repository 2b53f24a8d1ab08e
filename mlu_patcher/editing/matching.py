"""Making one edit: finding its places in the target, and putting the new code there."""

import ast
from collections.abc import Hashable, Iterator, Sequence

from mlu_patcher.editing.definitions import definitions_of
from mlu_patcher.editing.intended import is_as_intended
from mlu_patcher.editing.places import ends, expressions, headers, items, statements
from mlu_patcher.editing.places.base import NO_CHANGE, Change, Place, Search, Unfit
from mlu_patcher.editing.shapes import Shapes
from mlu_patcher.editing.sites import start_of_holder
from mlu_patcher.editing.text import Mark, Source, Splice
from mlu_patcher.manifest.patch import Edit

# A piece of code can be read in several ways: `a=1` is a statement and an argument. The first that matches counts.
_KINDS = (statements.find, expressions.find, headers.find, items.find)


def search_in(source: Source, path: Sequence[str]) -> Search:
    return Search(source, definitions_of(source.tree, path), Shapes())


def places_of(search: Search, find: str) -> list[Place]:
    """In source order. Of two matches that overlap, the first counts."""
    for find_kind in _KINDS:
        if found := sorted(find_kind(search, find), key=lambda place: place.start):
            return _apart(found)
    return []


def places_for(search: Search, edit: Edit) -> list[Place]:
    return [ends.end_of(search)] if edit.find is None else places_of(search, edit.find)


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


def _changed(source: Source, changes: list[Change], owner: Hashable = None) -> Source:
    # Two places in one statement or f-string give one splice.
    splices = list(dict.fromkeys(splice for change in changes for splice in change.splices))
    result = Source(source.spliced(splices))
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
