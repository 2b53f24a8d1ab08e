"""Changing what an import statement brings, with its comments kept."""

import ast
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, groupby

from mlu_patcher.analysis.files.facts import Import
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.project import Project
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import Editor
from mlu_patcher.pycode.imports import Imports, Origin, import_statements
from mlu_patcher.pycode.text import Source

Binding = tuple[str, Origin]  # A name, and where it comes from.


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
        heirs = [exchanged.get((one.line, one.column), [binding_of(one)]) for one in names]
        if not any(heirs):
            emptied.append(node)
        elif heirs != [[binding_of(one)] for one in names]:
            _rewrite(editor, node, list(map(binding_of, names)), heirs)
    editor.remove(emptied)


def without_orphans(text: str, file: PythonFile, project: Project) -> str:
    """`text` is the file's new one. The imports that only its old code used go, and those of what it now defines."""
    editor, drafted = Editor(text), file.as_drafted({file.path: text})
    unused = _mentioned(syntax.parse(file.text)) - _mentioned(editor.tree)
    going = [one for one in drafted.facts.imports if one.alias in unused and not _is_for_its_effect(one)]
    going = [one for one in going if not is_needed_elsewhere(one.alias, file, project)]
    defined = [{block.path[0] for block in one.facts.blocks} for one in (file, drafted)]
    going += [one for one in drafted.facts.imports if one.alias in defined[1] - defined[0] and not one.scope]
    rewrite_imports(editor, drafted, {(one.line, one.column): [] for one in going})
    return editor.result()


def _is_for_its_effect(imported: Import) -> bool:
    """`import a.b` may be. A function's own imports are merged with its other statements."""
    return bool(imported.scope) or (imported.binds_root and "." in imported.module)


def _mentioned(tree: ast.Module) -> set[str]:
    """Also the words in strings, which may be annotations."""
    words: set[str] = set()
    for node in ast.walk(tree):
        words.update([node.id] if isinstance(node, ast.Name) else re.findall(r"\w+", syntax.text_of(node) or ""))
    return words


def is_needed_elsewhere(name: str, file: PythonFile, project: Project) -> bool:
    """Whether other code may take an imported name from this file."""
    if file.path.name == "__init__.py" or re.search(rf"""["']{name}["']""", file.text):
        return True
    stem = file.module.rpartition(".")[2]
    for other in project.files.values():
        if any(one.module == file.module and one.name in (name, "*") for one in other.facts.imports):
            return True
        if stem in other.text and f".{name}" in other.text and other is not file:
            return True
    return False


def _rewrite(
    editor: Editor, node: ast.Import | ast.ImportFrom, before: list[Binding], heirs: list[Sequence[Binding]]
) -> None:
    """`heirs` has what takes the place of each name."""
    start, end = editor.span(node)
    after = list(dict.fromkeys(chain.from_iterable(heirs)))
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
    comments = ImportComments(editor, node, heirs)
    if isinstance(node, ast.ImportFrom) and node.level:  # It stays as it was written.
        after = [(alias, origin._replace(module="." * node.level + (node.module or ""))) for alias, origin in after]
    statements = comments.statements(after, indent)
    # A comment such as `noqa` was meant for all of the names.
    lines = [*comments.homeless, *(one + rest_of_line for one in statements[:-1]), statements[-1]]
    editor.splice(start, end, f"\n{indent}".join(lines))


def _realigned(old: str, new: str, indent: str) -> str:
    """Names that stood beneath the first one after the bracket still do."""
    margins = [f"\n{indent}{' ' * (text.find('(') + 1)}" for text in (old, new)]
    return re.sub(margins[0] + r"(?=\w)", margins[1], new) if "(" in old else new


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
