"""Editing Python in its text, so that comments and layout survive."""

import ast
import builtins
import re
import symtable
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, groupby
from typing import NamedTuple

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
        def offset(line: int, byte: int) -> int:
            return self._starts[line - 1] + len(self.lines[line - 1].encode()[:byte].decode(errors="ignore"))

        return offset(node.lineno, node.col_offset), offset(node.end_lineno or node.lineno, node.end_col_offset or 0)

    def line_span(self, node: Placed) -> tuple[int, int]:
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
        blocks = (getattr(n, part, None) for n in ast.walk(self.tree) for part in ("body", "orelse", "finalbody"))
        last_of_block = {
            b[-1] for b in blocks if isinstance(b, list) and b and b is not self.tree.body and doomed >= set(b)
        }
        for node in doomed:
            (start, end), (line_start, line_end) = self.span(node), self.line_span(node)
            before, after = self.text[line_start:start], self.text[end:line_end].strip()
            if node in last_of_block or before.strip() or after[:1] not in ("", "#"):
                self.replace(node, "pass")
            elif after:
                self.splice(start, self.text.index("#", end), "")
            else:
                self.splice(line_start, line_end, "")

    def result(self) -> str:
        parts, position = [], 0
        for start, end, text in sorted(self._edits, key=lambda edit: (edit[0], edit[1] > edit[0], -edit[1])):
            if start >= position:
                parts += [self.text[position:start], text]
                position = end
        return "".join([*parts, self.text[position:]])


def shift(text: str, old_indent: str, new_indent: str) -> str:
    """Re-indent a definition, but not the insides of strings that are data."""
    tree = syntax.parse("if True:\n" + text if old_indent else "\n" + text)
    prose = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    editor_lines = text.split("\n")
    frozen: set[int] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant | ast.JoinedStr) and node not in prose and node.end_lineno:
            covered = editor_lines[node.lineno - 2 : node.end_lineno - 1]
            if len(covered) > 1 and (
                any('"""' in line or "'''" in line for line in covered) or covered[0].endswith("\\")
            ):
                frozen.update(range(node.lineno - 1, node.end_lineno - 1))
    return "\n".join(
        line if number in frozen or not line.strip() else new_indent + line.removeprefix(old_indent)
        for number, line in enumerate(editor_lines)
    )


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def global_names(text: str) -> set[str]:
    """The names that this code looks up in its module, those in annotations included."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tables = [symtable.symtable(text, "<copy>", "exec")]
    names: set[str] = set()
    for table in tables:
        tables += table.get_children()
        names.update(
            s.get_name() for s in table.get_symbols() if s.is_declared_global() or (s.is_global() and s.is_referenced())
        )
    for node in ast.walk(syntax.parse(text)):
        for annotation in filter(None, (getattr(node, "annotation", None), getattr(node, "returns", None))):
            names.update(
                re.findall(r"(?<![\w.])[A-Za-z_]\w*", re.sub(r"Literal\[[^]]*", "Literal", ast.unparse(annotation)))
            )
    return names


def is_builtin(name: str) -> bool:
    return hasattr(builtins, name)


def snake_case(*parts: str) -> str:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", "_".join(parts))
    return "_".join(re.findall(r"[a-z0-9]+", words.lower()))[:80] or "patch"


class Origin(NamedTuple):
    """Where a module-level name is imported from."""

    module: str
    name: str | None = None  # None for `import module`.
    for_types_only: bool = False

    def statement(self, alias: str) -> str:
        if self.name is None:
            return f"import {self.module}" + f" as {alias}" * (alias != self.module.partition(".")[0])
        return f"from {self.module} import {self.name}" + f" as {alias}" * (alias != self.name)


def origins_in(node: ast.AST, package: str) -> Iterator[tuple[str, Origin]]:
    if isinstance(node, ast.Import):
        yield from ((alias.asname or alias.name.partition(".")[0], Origin(alias.name)) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = syntax.absolute_module(node, package)
        yield from ((alias.asname or alias.name, Origin(module, alias.name)) for alias in node.names)


def import_block(origins: Iterable[tuple[str, Origin]]) -> str:
    """Sorted and grouped as isort would."""
    wanted = set(origins)
    typing_only = sorted(origin.statement(alias) for alias, origin in wanted if origin.for_types_only)
    wanted.update([("TYPE_CHECKING", Origin("typing", "TYPE_CHECKING"))] if typing_only else [])

    def section(item: tuple[str, Origin]) -> int:
        top = item[1].module.partition(".")[0]
        return 0 if top == "__future__" else 1 if top in sys.stdlib_module_names else 2 if top else 3

    ordered = sorted(
        (i for i in wanted if not i[1].for_types_only), key=lambda i: (section(i), bool(i[1].name), i[1].module, i[0])
    )
    blocks = ["".join(_statements(dict.fromkeys(items))) for _, items in groupby(ordered, section)]
    blocks += ["if TYPE_CHECKING:\n" + "".join(f"    {line}\n" for line in typing_only)] * bool(typing_only)
    return "\n".join(blocks)


def _statements(items: Mapping[tuple[str, Origin], None]) -> Iterator[str]:
    for (module, is_from), group in groupby(items, lambda item: (item[1].module, bool(item[1].name))):
        statements = [origin.statement(alias) for alias, origin in group]
        names = [statement.partition(" import ")[2] for statement in statements]
        if not is_from:
            yield from (f"{statement}\n" for statement in statements)
        elif len(line := f"from {module} import {', '.join(names)}\n") <= 89:
            yield line
        else:
            yield f"from {module} import (\n" + "".join(f"    {name},\n" for name in names) + ")\n"
