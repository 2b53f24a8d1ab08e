"""What all kinds of place have in common."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from mlu_patcher.editing.shapes import Shapes
from mlu_patcher.editing.text import Source, Splice
from mlu_patcher.manifest.patch import Operation


class Unfit(Exception):
    """The new code cannot go in this place."""

    def __init__(self, message: str, advice: str = "") -> None:
        super().__init__(message)
        self.advice = advice


class Search(NamedTuple):
    """Where to look: in these definitions of the source."""

    source: Source
    roots: Sequence[ast.AST]
    shapes: Shapes


class NewLines(NamedTuple):
    """Statements, headers or decorators, in the place of those in this stretch of the text, or beside them."""

    start: int
    end: int
    operation: Operation
    code: str


class NewNodes(NamedTuple):
    """What takes the place of each of these nodes. An item of a `with` gets a list."""

    nodes: Mapping[Any, Any]


class NewItems(NamedTuple):
    """Items in the place of `old[first:end]`."""

    container: ast.AST
    old: Sequence[Any]
    first: int
    end: int
    new: Sequence[Any]


class Change(NamedTuple):
    """A change of the text, and the change of the tree that it is meant to be."""

    splices: tuple[Splice, ...]
    meaning: NewLines | NewNodes | NewItems


NO_CHANGE = Change((), NewNodes({}))


@dataclass
class Place:
    """One match of a `find`, as a stretch of the text."""

    source: Source
    start: int
    end: int

    def change(self, operation: Operation, code: str, matches: Sequence["Place"]) -> Change:
        """What puts the new code here. `matches` are all the places that get it, this one included."""
        raise NotImplementedError

    def unfolding(self, operation: Operation) -> list[Splice]:
        """What gives the place lines of its own, if new statements need that. It is searched for again afterwards."""
        return []
