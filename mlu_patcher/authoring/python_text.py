"""Editing Python in its text, so that comments and layout survive."""

import ast
import builtins
import re
import symtable
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import accumulate

from mlu_patcher.source.read import syntax

Placed = ast.stmt | ast.expr


class Editor:
    """Collects replacements of nodes; one inside another is dropped."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tree = syntax.parse(text)
        self.lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text)
        self._starts = [0, *accumulate(map(len, self.lines))]
        self._edits: list[tuple[int, int, str]] = []

    def span(self, node: Placed) -> tuple[int, int]:
        """A node's start and end in the text. The parser counts columns in bytes, and these are in characters."""

        def offset(line: int, byte: int) -> int:
            return self._starts[line - 1] + len(self.lines[line - 1].encode()[:byte].decode(errors="ignore"))

        return offset(node.lineno, node.col_offset), offset(node.end_lineno or node.lineno, node.end_col_offset or 0)

    def line_span(self, node: Placed) -> tuple[int, int]:
        """The start and end of the whole lines that a node is on, with its decorators."""
        return self._starts[syntax.first_line(node) - 1], self._starts[node.end_lineno or node.lineno]

    def source(self, node: Placed) -> str:
        return self.text[slice(*self.span(node))]

    def splice(self, start: int, end: int, text: str) -> None:
        self._edits.append((start, end, text))

    def replace(self, node: Placed, text: str) -> None:
        self.splice(*self.span(node), text)

    def remove(self, statements: Iterable[ast.stmt]) -> None:
        """A comment beside a statement stays, and a block is never left empty."""
        doomed = set(statements)
        last_of_block = {block[-1] for block in self._inner_blocks() if doomed.issuperset(block)}
        for node in doomed:
            (start, end), (line_start, line_end) = self.span(node), self.line_span(node)
            before, after = self.text[line_start:start], self.text[end:line_end].strip()
            if node in last_of_block or before.strip() or after[:1] not in ("", "#"):
                self.replace(node, "pass")
            elif after:
                self.splice(start, self.text.index("#", end), "")
            else:
                self.splice(line_start, line_end, "")

    def _inner_blocks(self) -> Iterator[list[ast.stmt]]:
        """Every block that Python requires a statement in, which the module's own is not."""
        for node in ast.walk(self.tree):
            for part in ("body", "orelse", "finalbody"):
                block = getattr(node, part, None)
                if isinstance(block, list) and block and block is not self.tree.body:
                    yield block

    def result(self) -> str:
        """The text with the edits made."""
        parts, position = [], 0
        # Of edits that start together, insertions go first and then the longest, which swallows the others.
        for start, end, text in sorted(self._edits, key=lambda edit: (edit[0], edit[1] > edit[0], -edit[1])):
            if start >= position:
                parts += [self.text[position:start], text]
                position = end
        return "".join([*parts, self.text[position:]])


def shift(text: str, old_indent: str, new_indent: str) -> str:
    """Re-indent a definition, but not the insides of strings that are data."""
    frozen = _lines_inside_data(text, is_indented=bool(old_indent))
    lines = []
    for index, line in enumerate(text.split("\n")):
        if index in frozen or not line.strip():
            lines.append(line)
        else:
            lines.append(new_indent + line.removeprefix(old_indent))
    return "\n".join(lines)


def _lines_inside_data(text: str, *, is_indented: bool) -> set[int]:
    """The indexes of the lines that continue a string, other than a docstring or a marker."""
    # Either way one line is put in front, so a node's line number is its index plus two.
    tree = syntax.parse("if True:\n" + text if is_indented else "\n" + text)
    prose = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    lines = text.split("\n")
    inside: set[int] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant | ast.JoinedStr) and node not in prose and node.end_lineno:
            first, end = node.lineno - 2, node.end_lineno - 1
            if _is_one_long_string(lines[first:end]):
                inside.update(range(first + 1, end))
    return inside


def _is_one_long_string(lines: list[str]) -> bool:
    """As opposed to short strings on several lines, which can be indented freely."""
    if len(lines) <= 1:
        return False
    return lines[0].endswith("\\") or any('"""' in line or "'''" in line for line in lines)


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def global_names(text: str) -> set[str]:
    """The names that this code looks up in its module, those in annotations included."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        queue = deque([symtable.symtable(text, "<copy>", "exec")])
    names: set[str] = set()
    while queue:
        table = queue.popleft()
        queue.extend(table.get_children())
        for symbol in table.get_symbols():
            if symbol.is_declared_global() or (symbol.is_global() and symbol.is_referenced()):
                names.add(symbol.get_name())
    return names | _names_in_annotations(text)


def _names_in_annotations(text: str) -> set[str]:
    """Read from their text, since the symbol table misses those in quotes."""
    names: set[str] = set()
    for node in ast.walk(syntax.parse(text)):
        for annotation in filter(None, (getattr(node, "annotation", None), getattr(node, "returns", None))):
            without_literals = re.sub(r"Literal\[[^]]*", "Literal", ast.unparse(annotation))
            names.update(re.findall(r"(?<![\w.])[A-Za-z_]\w*", without_literals))
    return names


def is_builtin(name: str) -> bool:
    return hasattr(builtins, name)


def snake_case(*parts: str) -> str:
    """Any text as a name for a file or a function."""
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", "_".join(parts))
    return "_".join(re.findall(r"[a-z0-9]+", words.lower()))[:80] or "patch"
