"""What all kinds of place have in common, such as putting code in and out of lines of its own."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from mlu_patcher.manifest.patch import Operation
from mlu_patcher.pycode.shapes import Shapes
from mlu_patcher.pycode.text import Source, Splice, indented

_ONE_LEVEL = "    "
_SPACE_AND_SEMICOLON = " \t\n\\;"
_TRAILING_SEMICOLON = re.compile(r"[ \t]*;")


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


class TextChange(NamedTuple):
    """A change of the text, and the change of the tree that it is meant to be."""

    splices: tuple[Splice, ...]
    meaning: NewLines | NewNodes | NewItems


NO_CHANGE = TextChange((), NewNodes({}))


@dataclass
class Place:
    """One match of a `find`, as a stretch of the text."""

    source: Source
    start: int
    end: int

    def change(self, operation: Operation, code: str, matches: Sequence["Place"]) -> TextChange:
        """What puts the new code here. `matches` are all the places that get it, this one included."""
        raise NotImplementedError

    def unfolding(self, operation: Operation) -> list[Splice]:
        """What gives the place lines of its own, if new statements need that. It is searched for again afterwards."""
        return []


def change(source: Source, start: int, end: int, operation: Operation, code: str) -> TextChange:
    """For a stretch that starts its line and that only a comment follows."""
    return TextChange((_splice(source, start, end, operation, code),), NewLines(start, end, operation, code))


def _splice(source: Source, start: int, end: int, operation: Operation, code: str) -> Splice:
    indent = source.indent_at(start)
    new = indented(code, indent)
    if operation == "before":
        above = above_comments(source, start)
        return Splice(above, above, f"{indent}{new}\n")
    if operation == "after":
        return Splice(source.end_of_line(end), source.end_of_line(end), f"\n{indent}{new}")
    if not code:
        return Splice(source.start_of_line(start), source.end_of_line(end) + 1, "")
    semicolon = _TRAILING_SEMICOLON.match(source.text, end)
    return Splice(start, semicolon.end() if semicolon else end, new)


def unfolding(source: Source, block: list[ast.stmt]) -> list[Splice]:
    """What gives each statement of a block its own line, for `if x: return` and `a; b`."""
    first = source.statement_span(block[0])[0]
    indent, splices = source.indent_at(first), []
    if not source.starts_line(first):
        header = source.parent(block[0])
        indent = _header_indent(source, header) + _ONE_LEVEL
        splices.append(Splice(len(source.text[:first].rstrip(_SPACE_AND_SEMICOLON)), first, f"\n{indent}"))
    for previous, statement in pairwise(block):
        if previous.end_lineno == statement.lineno:
            splices.append(Splice(source.span(previous)[1], source.span(statement)[0], f"\n{indent}"))
    return splices


def _header_indent(source: Source, header: ast.AST) -> str:
    """A header's last line may be indented otherwise than its first."""
    node = header.pattern if isinstance(header, ast.match_case) else header
    return source.indent_at(source.span(node)[0])


def above_comments(source: Source, position: int) -> int:
    """The start of the comment lines that belong to the code at this position."""
    index, indent = source.line_at(position) - 1, source.indent_at(position)
    while index and _is_comment(source.lines[index - 1], indent):
        index -= 1
    return source.line_starts[index]


def _is_comment(line: str, indent: str) -> bool:
    """The last line of a long string can start with `#` too."""
    return line.startswith(f"{indent}#") and '"""' not in line and "'''" not in line
