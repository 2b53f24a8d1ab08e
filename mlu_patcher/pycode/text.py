"""Python source with its syntax tree, and changes to its text that keep comments and layout."""

import ast
import io
from bisect import bisect_right
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

from mlu_patcher.pycode import snippets, syntax


class Splice(NamedTuple):
    start: int
    end: int
    text: str

    @property
    def growth(self) -> int:
        return len(self.text) - (self.end - self.start)


class OverlapError(ValueError):
    """Two changes fall on one stretch of a text."""


def spliced(text: str, splices: Iterable[tuple[int, int, str]], *, drops_inner: bool = False) -> str:
    """The text with these changes. One that starts inside another is an error, unless it is to be dropped."""
    parts, position = [], 0
    # Of those that start together, insertions go first and then the longest.
    for start, end, new in sorted(splices, key=lambda one: (one[0], one[1] > one[0], -one[1])):
        if start >= position:
            parts += [text[position:start], new]
            position = end
        elif not drops_inner:
            raise OverlapError("two changes fall on one place")
    return "".join([*parts, text[position:]])


class Mark(NamedTuple):
    """A stretch of a text, which is followed through its changes."""

    owner: Hashable
    start: int
    end: int

    def after(self, splices: Sequence[Splice]) -> "Mark":
        """It grows to take in the whole of a change that overlaps it."""
        start = min([self.start, *(one.start for one in splices if one.end > self.start > one.start)])
        end = max([self.end, *(one.end for one in splices if one.end > self.end > one.start)])
        return Mark(
            self.owner,
            start + sum(one.growth for one in splices if one.end <= start),
            end + sum(one.growth for one in splices if one.start < end),
        )


class Source:
    """Positions are offsets in the text. The parser counts columns in bytes, and these are in characters."""

    def __init__(self, text: str, tree: ast.Module | None = None) -> None:
        self.text = text
        self.tree = tree or syntax.parse(text)
        self.marks: Sequence[Mark] = ()
        self._parents: dict[ast.AST, ast.AST] = {}

    @cached_property
    def lines(self) -> list[str]:
        """As the parser counts them, which `splitlines` does not."""
        return io.StringIO(self.text, newline="").readlines()

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *accumulate(map(len, self.lines))]

    def span(self, node: Any) -> tuple[int, int]:
        return self._offset(node.lineno, node.col_offset), self._offset(node.end_lineno, node.end_col_offset)

    def statement_span(self, node: ast.stmt) -> tuple[int, int]:
        """With its decorators."""
        start, end = self.span(node)
        for decorator in getattr(node, "decorator_list", ())[:1]:
            start = self.decorator_span(decorator)[0]
        return start, end

    def decorator_span(self, node: ast.expr) -> tuple[int, int]:
        start, end = self.span(node)
        at = self.text.rindex("@", 0, start)
        for _ in range(self.text.count("(", at, start)):
            end = self.text.index(")", end) + 1
        return at, end

    def line_span(self, node: ast.stmt | ast.expr) -> tuple[int, int]:
        """The start and end of the whole lines that a node is on, with its decorators."""
        return self.line_starts[syntax.first_line(node) - 1], self.line_starts[node.end_lineno or node.lineno]

    def source(self, node: Any) -> str:
        return self.text[slice(*self.span(node))]

    def line_at(self, position: int) -> int:
        return bisect_right(self.line_starts, position)

    def start_of_line(self, position: int) -> int:
        return self.text.rfind("\n", 0, position) + 1

    def end_of_line(self, position: int) -> int:
        """Before the line break."""
        end = self.text.find("\n", position)
        return len(self.text) if end < 0 else end

    def indent_at(self, position: int) -> str:
        return indent_of(self.text[self.start_of_line(position) : self.end_of_line(position)])

    def starts_line(self, position: int) -> bool:
        return not self.text[self.start_of_line(position) : position].strip()

    def parent(self, node: ast.AST) -> ast.AST:
        """Only the nodes around this one's line are visited, since a whole module takes long."""
        line = getattr(node, "lineno", 0)
        waiting: list[ast.AST] = [self.tree]
        while node not in self._parents:
            holder = waiting.pop()
            for _, value in ast.iter_fields(holder):
                parts = value if isinstance(value, list) else [value]
                parts = syntax.on_lines(parts, line, line) if parts and isinstance(parts[0], ast.stmt) else parts
                children = [part for part in parts if isinstance(part, ast.AST)]
                self._parents.update(dict.fromkeys(children, holder))
                waiting += children
        return self._parents[node]

    @cached_property
    def bound_names(self) -> set[str]:
        return set(syntax.bound_names(self.tree.body))

    def spliced(self, splices: Iterable[Splice], *, drops_inner: bool = False) -> str:
        return spliced(self.text, splices, drops_inner=drops_inner)

    def _offset(self, line: int, byte: int) -> int:
        text = self.lines[line - 1]
        column = byte if text.isascii() else len(text.encode()[:byte].decode(errors="ignore"))
        return self.line_starts[line - 1] + column


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def indented(code: str, indent: str, form: snippets.Form = "statements") -> str:
    """A piece of code for a place that has this indentation. Its first line is left to continue the line there.

    `form` tells a string that is data from a docstring.
    """
    if "\n" not in code:
        return code
    reading = snippets.reading(code, form) or snippets.first_reading(code)
    frozen = set()
    if reading:
        skipped = reading.scaffold.before.count("\n")
        frozen = {line - skipped for line in lines_inside_data(Source(reading.text, reading.tree))}
    lines = code.split("\n")
    kept = {1, *frozen}
    return "\n".join(line if number in kept or not line else indent + line for number, line in enumerate(lines, 1))


def lines_inside_data(source: Source, root: ast.AST | None = None) -> set[int]:
    """The lines that continue a string other than a docstring. Indenting one would change the program."""
    inside: set[int] = set()
    waiting = [root or source.tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Constant | ast.JoinedStr):
            if node.end_lineno != node.lineno:
                inside.update(node.lineno + offset for offset in _continued_lines(source.source(node)))
        elif not syntax.is_text_statement(node):
            waiting += ast.iter_child_nodes(node)
    return inside


def _continued_lines(literals: str) -> Iterable[int]:
    """Counted from 0. Short strings that merely follow one another on several lines can be indented freely."""
    for literal in snippets.STRING_OR_COMMENT.finditer(literals):
        if breaks := literal[0].count("\n"):
            first = literals.count("\n", 0, literal.start())
            yield from range(first + 1, first + breaks + 1)
