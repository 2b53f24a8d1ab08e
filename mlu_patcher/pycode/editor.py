"""Editing Python in its text, so that comments and layout survive."""

import ast
import builtins
import io
import re
import tokenize
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property

from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.text import Source, Splice, indent_of, lines_inside_data

Placed = ast.stmt | ast.expr


class Editor(Source):
    """Collects replacements of nodes; one inside another is dropped."""

    def __init__(self, text: str, tree: ast.Module | None = None) -> None:
        super().__init__(text, tree)
        self._edits: list[Splice] = []

    def splice(self, start: int, end: int, text: str) -> None:
        self._edits.append(Splice(start, end, text))

    def replace(self, node: Placed, text: str) -> None:
        """The comments inside an import go above it, unless the new text has them."""
        if isinstance(node, ast.Import | ast.ImportFrom):
            self._keep_comments(node, text)
        self.splice(*self.span(node), text)

    def remove(self, statements: Iterable[ast.stmt]) -> None:
        """Comments stay, but for those inside a definition, and a block is never left empty."""
        doomed = set(statements)
        last_of_block = {block[-1] for block in self._inner_blocks() if doomed.issuperset(block)}
        inner = {child for node in doomed for child in ast.walk(node) if child is not node}
        for node in sorted(doomed - inner, key=self.span):
            if not isinstance(node, syntax.Defining):
                self._keep_comments(node, "")
            (start, end), (line_start, line_end) = self.statement_span(node), self.line_span(node)
            before, after = self.text[line_start:start], self.text[end:line_end].strip()
            if node in last_of_block or before.strip() or after[:1] not in ("", "#"):
                self.splice(start, end, "pass")
            elif after:
                self.splice(start, self.text.index("#", end), "")
            else:
                self.splice(line_start, line_end, "")

    def comments_between(self, start: int, end: int) -> list[tuple[int, str]]:
        """Each with its position."""
        if "#" not in self.text[start:end]:
            return []
        comments = self._comments_and_logical_lines[0]
        return comments[bisect_left(comments, (start, "")) : bisect_left(comments, (end, ""))]

    def find_in_code(self, character: str, start: int) -> int:
        """The next one outside comments. No string may come first."""
        while (comment := self.text.find("#", start, found := self.text.index(character, start))) >= 0:
            start = self.text.index("\n", comment)
        return found

    def _keep_comments(self, node: ast.stmt, new_text: str) -> None:
        start, end = self.span(node)
        if not (inside := self.comments_between(start, end)):
            return
        logical_lines = self._comments_and_logical_lines[1]
        line = logical_lines[bisect_right(logical_lines, start) - 1]
        kept = [f"{self.indent_at(line)}{comment}\n" for _, comment in inside if comment not in new_text]
        if kept:
            self.splice(line, line, "".join(kept))

    @cached_property
    def _comments_and_logical_lines(self) -> tuple[list[tuple[int, str]], list[int]]:
        """Each comment with its position, and the starts of the lines that continue no other."""
        comments, starts, is_new_line = [], [], True
        for token in tokenize.generate_tokens(io.StringIO(self.text, newline=None).readline):
            row, column = token.start
            if token.type == tokenize.COMMENT:
                comments.append((self.line_starts[row - 1] + column, token.string))
            elif token.type == tokenize.NEWLINE:
                is_new_line = True
            elif is_new_line and token.string.strip():
                starts.append(self.line_starts[row - 1])
                is_new_line = False
        return comments, starts

    def _inner_blocks(self) -> Iterator[list[ast.stmt]]:
        """Every block that Python requires a statement in, which the module's own is not."""
        for node in ast.walk(self.tree):
            for part in ("body", "orelse", "finalbody"):
                block = getattr(node, part, None)
                if isinstance(block, list) and block and block is not self.tree.body:
                    yield block

    def result(self) -> str:
        """The text with the edits made."""
        return self.spliced(self._edits, drops_inner=True)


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


def flush_left(lines: list[str]) -> str:
    """A definition's lines as a text with no margin."""
    return shift("\n".join(lines) + "\n", indent_of(lines[0]), "")


def with_step_of(model: str, text: str) -> str:
    """Code that is indented in steps of four spaces, in the steps of the model. Neither has a margin."""
    block = re.search(r"^\S.*:[ \t]*(?:#.*)?\n+([ \t]+)", model, re.MULTILINE)
    step, frozen = block[1] if block else "    ", _lines_inside_data(text, is_indented=False)
    lines = []
    for index, line in enumerate(text.split("\n")):
        depth = 0 if index in frozen else len(indent_of(line)) // 4
        lines.append(step * depth + line[4 * depth :])
    return "\n".join(lines)


def _lines_inside_data(text: str, *, is_indented: bool) -> set[int]:
    """The indexes of the lines that continue a string, other than a docstring or a marker."""
    # Either way one line is put in front, so a node's line number is its index plus two.
    source = Source("if True:\n" + text if is_indented else "\n" + text)
    return {line - 2 for line in lines_inside_data(source)}


def is_builtin(name: str) -> bool:
    return hasattr(builtins, name)


def snake_case(*parts: str) -> str:
    """Any text as a name for a file or a function."""
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", "_".join(parts))
    return "_".join(re.findall(r"[a-z0-9]+", words.lower()))[:80] or "patch"
