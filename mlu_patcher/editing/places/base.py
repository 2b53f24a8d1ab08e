"""What all kinds of place have in common."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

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


@dataclass
class Place:
    """One match of a `find`, as a stretch of the text."""

    source: Source
    start: int
    end: int

    def splices(self, operation: Operation, code: str, matches: Sequence["Place"]) -> list[Splice]:
        """What puts the new code here. `matches` are all the places that get it, this one included."""
        raise NotImplementedError

    def unfolding(self, operation: Operation) -> list[Splice]:
        """What gives the place lines of its own, if new statements need that. It is searched for again afterwards."""
        return []

    def is_dead_end(self, operation: Operation) -> bool:
        """Whether the new code would never run."""
        return False
