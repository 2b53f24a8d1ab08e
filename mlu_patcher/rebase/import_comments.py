"""The comments inside an import's brackets, which stay with their names when the statement is split."""

import ast
from collections import defaultdict
from collections.abc import Sequence

from mlu_patcher.pycode.imports import Imports, import_statements
from mlu_patcher.pycode.text import Source


class ImportComments:
    """`heirs` has what takes the place of each of the statement's names."""

    def __init__(self, source: Source, node: ast.Import | ast.ImportFrom, heirs: Sequence[Imports]) -> None:
        self.homeless: list[str] = []  # Those of names that are gone, and those after the last name.
        self._of_all = ""
        self._above: dict[str, list[str]] = defaultdict(list)
        self._beside: dict[str, str] = {}
        aliases: dict[int, list[str]] = defaultdict(list)
        for name, bindings in zip(node.names, heirs, strict=True):
            aliases[name.lineno] += [alias for alias, _ in bindings]
        waiting: list[str] = []
        for number, line in enumerate(source.source(node).split("\n"), node.lineno):
            comment = "".join(line.partition("#")[1:]).rstrip()  # No string can stand in an import.
            if number == node.lineno:
                self._of_all = comment
            elif aliases[number]:
                self._above[aliases[number][0]], waiting = waiting, []
                self._beside.update(dict.fromkeys(aliases[number] if comment else [], comment))
            elif comment:
                waiting.append(comment)
        self.homeless = waiting

    def statements(self, imports: Imports, indent: str) -> list[str]:
        by_module: dict[tuple[str, bool], Imports] = defaultdict(list)
        for alias, origin in imports:
            key = origin.module, bool(origin.name)
            by_module[key] = [*by_module[key], (alias, origin)]
        statements = []
        for (module, is_from), some in by_module.items():
            has_comments = self._of_all or any(self._above[alias] or alias in self._beside for alias, _ in some)
            if has_comments and is_from:
                statements.append(self._in_brackets(module, some, indent))
            else:
                statements += import_statements(some, indent)
        return statements

    def _in_brackets(self, module: str, imports: Imports, indent: str) -> str:
        lines = [f"from {module} import (  {self._of_all}".rstrip()]
        for alias, origin in imports:
            name = origin.statement(alias).partition(" import ")[2]
            lines += [f"    {comment}" for comment in self._above[alias]]
            lines.append(f"    {name},  {self._beside.get(alias, '')}".rstrip())
        return f"\n{indent}".join([*lines, ")"])
