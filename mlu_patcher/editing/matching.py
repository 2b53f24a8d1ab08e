"""Making one edit: finding its places in the target, and putting the new code there."""

import ast
from collections.abc import Sequence

from mlu_patcher.editing.definitions import definitions_of
from mlu_patcher.editing.places import ends, expressions, headers, items, statements
from mlu_patcher.editing.places.base import Place, Search
from mlu_patcher.editing.shapes import Shapes
from mlu_patcher.editing.text import Source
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


def edited(search: Search, path: Sequence[str], edit: Edit, places: list[Place]) -> Source:
    """The source with the edit made in these places. Raises Unfit, or what the parser raises."""
    source = search.source
    while unfolding := [splice for place in places for splice in place.unfolding(edit.operation)]:
        source = Source(source.spliced(set(unfolding)))
        places = places_for(search_in(source, path), edit)
    splices = [splice for place in places for splice in place.splices(edit.operation, edit.code, places)]
    return Source(source.spliced(dict.fromkeys(splices)))  # Two places in one statement or f-string give one splice.


def prepended(source: Source, path: Sequence[str], position: int, code: str) -> Source:
    """With code at the start of a function: the one at this position among the path's definitions."""

    def header() -> Place:
        clause = next(headers.clauses_of(source, definitions_of(source.tree, path)[position]))
        return headers.Header(source, clause.start, clause.header_end(source), clause)

    source = Source(source.spliced(header().unfolding("after")))
    return Source(source.spliced(header().splices("after", code, ())))


def _apart(places: list[Place]) -> list[Place]:
    kept: list[Place] = []
    for place in places:
        # Those in one f-string all have its span.
        if not kept or place.start >= kept[-1].end or isinstance(getattr(place, "f_string", None), ast.JoinedStr):
            kept.append(place)
    return kept
