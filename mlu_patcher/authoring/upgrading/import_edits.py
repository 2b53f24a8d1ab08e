"""Changing what an import statement brings, with its comments kept."""

import ast
import re
from collections.abc import Mapping, Sequence
from itertools import groupby

from mlu_patcher.authoring.import_text import Origin
from mlu_patcher.authoring.python_text import Editor
from mlu_patcher.authoring.upgrading.merge.brackets import comments_in
from mlu_patcher.check.code.reading.facts import Import
from mlu_patcher.check.code.reading.plugin import Plugin, PythonFile

Binding = tuple[str, Origin]  # A name, and where it comes from.
_WIDEST = 88


def binding_of(imported: Import) -> Binding:
    return imported.alias, Origin(imported.module, imported.name or None)


def rewrite_imports(editor: Editor, file: PythonFile, exchanged: Mapping[tuple[int, int], Sequence[Binding]]) -> None:
    """`exchanged` gives what takes the place of a name, by its line and column. A statement is split as it must be."""
    nodes = {
        (node.lineno, node.col_offset): node
        for node in ast.walk(editor.tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
    }
    emptied = []
    for span, group in groupby(file.facts.imports, lambda one: one.statement):
        names, node = list(group), nodes[span[0], span[1]]
        after = [new for one in names for new in exchanged.get((one.line, one.column), [binding_of(one)])]
        if not after:
            emptied.append(node)
        elif after != list(map(binding_of, names)):
            _rewrite(editor, node, list(map(binding_of, names)), list(dict.fromkeys(after)))
    editor.remove(emptied)


def is_needed_elsewhere(name: str, file: PythonFile, plugin: Plugin) -> bool:
    """Whether other code may take an imported name from this file."""
    if file.path.name == "__init__.py" or re.search(rf"""["']{name}["']""", file.text):
        return True
    stem = file.module.rpartition(".")[2]
    for other in plugin.files.values():
        if any(one.module == file.module and one.name in (name, "*") for one in other.facts.imports):
            return True
        if stem in other.text and f".{name}" in other.text and other is not file:
            return True
    return False


def _rewrite(editor: Editor, node: ast.Import | ast.ImportFrom, before: list[Binding], after: list[Binding]) -> None:
    start, end = editor.span(node)
    modules = {origin.module for _, origin in after}
    only_the_module_differs = [(alias, origin.name) for alias, origin in before] == [
        (alias, origin.name) for alias, origin in after
    ]
    if isinstance(node, ast.ImportFrom) and len(modules) == 1 and only_the_module_differs:
        heading = re.match(r"from\s+([\w.]+)", editor.text[start:end])
        assert heading is not None
        text = editor.text[start:end]
        editor.splice(
            start, end, _realigned(text, f"from {modules.pop()}{text[heading.end() :]}", editor.indent_at(start))
        )
        return
    indent, rest_of_line = editor.indent_at(start), editor.text[end : editor.end_of_line(end)]
    if not editor.starts_line(start) or rest_of_line.strip()[:1] not in ("", "#"):
        editor.splice(start, end, "; ".join(origin.statement(alias) for alias, origin in after))
        return
    if isinstance(node, ast.ImportFrom) and node.level:  # It stays as it was written.
        after = [(alias, origin._replace(module="." * node.level + (node.module or ""))) for alias, origin in after]
    statements = _statements(after, indent)
    # A comment such as `noqa` was meant for all of the names.
    lines = [*comments_in(editor.text[start:end]), *(one + rest_of_line for one in statements[:-1]), statements[-1]]
    editor.splice(start, end, f"\n{indent}".join(lines))


def _realigned(old: str, new: str, indent: str) -> str:
    """Names that stood beneath the first one after the bracket still do."""
    margins = [f"\n{indent}{' ' * (text.find('(') + 1)}" for text in (old, new)]
    return re.sub(margins[0] + r"(?=\w)", margins[1], new) if "(" in old else new


def _statements(bindings: list[Binding], indent: str) -> list[str]:
    by_module: dict[tuple[str, bool], list[str]] = {}
    for alias, origin in bindings:
        by_module.setdefault((origin.module, bool(origin.name)), []).append(origin.statement(alias))
    statements = []
    for (module, is_from), singles in by_module.items():
        names = [statement.partition(" import ")[2] for statement in singles]
        if not is_from:
            statements += singles
        elif len(indent + (line := f"from {module} import {', '.join(names)}")) <= _WIDEST or names == ["*"]:
            statements.append(line)
        else:
            statements.append(
                f"from {module} import (\n" + "".join(f"{indent}    {name},\n" for name in names) + f"{indent})"
            )
    return statements
