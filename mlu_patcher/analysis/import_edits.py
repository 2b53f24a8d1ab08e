"""Changing what an import statement brings, with its comments kept."""

import ast
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, groupby

from mlu_patcher.analysis.files.facts import Import, holds
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.project import Project
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import Editor
from mlu_patcher.pycode.imports import Imports, Origin, import_statements
from mlu_patcher.pycode.scopes import LexicalScope, all_statements
from mlu_patcher.pycode.text import Source

Binding = tuple[str, Origin]  # A name, and where it comes from.


def binding_of(imported: Import) -> Binding:
    return imported.alias, Origin(imported.module, imported.name or None)


def rewrite_imports(editor: Editor, file: PythonFile, exchanged: Mapping[tuple[int, int], Sequence[Binding]]) -> None:
    """Change or drop imported names. `exchanged` gives what takes the place of each, by its line and column."""
    imports = (node for node in all_statements(editor.tree) if isinstance(node, ast.Import | ast.ImportFrom))
    nodes = {(node.lineno, node.col_offset): node for node in imports}
    emptied = []
    for span, group in groupby(file.facts.imports, lambda one: one.statement):
        names, node = list(group), nodes[span[0], span[1]]
        new_imports = [exchanged.get((one.line, one.column), [binding_of(one)]) for one in names]
        if not any(new_imports):
            emptied.append(node)
        elif new_imports != [[binding_of(one)] for one in names]:
            _rewrite(editor, node, list(map(binding_of, names)), new_imports)
    if emptied:
        editor.remove(emptied)


def without_orphans(text: str, file: PythonFile, project: Project) -> str:
    """A file's new `text` without the imports that only its old code used, or whose names it now defines."""
    editor, drafted = Editor(text, syntax.parse_shared(text)), file.as_drafted({file.path: text})
    unused = LexicalScope(syntax.parse_shared(file.text)).free_names - LexicalScope(editor.tree).free_names
    unused -= {name[0] for name in drafted.names_in_strings} if unused else set()  # As in `cast("list[Name]", x)`.
    going = [one for one in drafted.facts.imports if one.alias in unused and not _is_for_its_effect(one, drafted)]
    going = [one for one in going if not is_needed_elsewhere(one.alias, file, project)]
    defined = [{block.path[0] for block in one.facts.blocks} for one in (file, drafted)]
    going += [one for one in drafted.facts.imports if one.alias in defined[1] - defined[0] and not one.scope]
    rewrite_imports(editor, drafted, {(one.line, one.column): [] for one in going})
    return editor.result()


def _is_for_its_effect(imported: Import, file: PythonFile) -> bool:
    """Whether it may be: `import a.b`, or an import that is tried. A function's own are left to that function."""
    is_tried = any(one.kind == "try" and holds(one.span, imported.line, imported.column) for one in file.facts.regions)
    return is_tried or bool(imported.scope) or (imported.binds_root and "." in imported.module)


def is_needed_elsewhere(name: str, file: PythonFile, project: Project) -> bool:
    """Whether a file offers a name to other projects, or another file of this one may use it."""
    return file.path.name == "__init__.py" or (name,) in file.names_in_strings or any(project.users_of(file, name))


def _rewrite(
    editor: Editor, node: ast.Import | ast.ImportFrom, before: list[Binding], new_imports: list[Sequence[Binding]]
) -> None:
    """Rewrite one statement. `new_imports` has what takes the place of each name."""
    start, end = editor.span(node)
    after = list(dict.fromkeys(chain.from_iterable(new_imports)))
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
    if isinstance(node, ast.ImportFrom) and node.level:  # It stays as it was written.
        written, module = "." * node.level + (node.module or ""), before[0][1].module
        after = [(alias, one._replace(module=written) if one.module == module else one) for alias, one in after]
    indent, rest_of_line = editor.indent_at(start), editor.text[end : editor.end_of_line(end)]
    if not editor.starts_line(start) or rest_of_line.strip()[:1] not in ("", "#"):
        editor.splice(start, end, "; ".join(origin.statement(alias) for alias, origin in after))
        return
    comments = ImportComments(editor, node, new_imports)
    statements = comments.statements(after, indent)
    # A comment such as `noqa` was meant for all of the names.
    lines = [*comments.unattached, *(one + rest_of_line for one in statements[:-1]), statements[-1]]
    editor.splice(start, end, f"\n{indent}".join(lines))


def _realigned(old: str, new: str, indent: str) -> str:
    """Names that stood beneath the first one after the bracket still do."""
    margins = [f"\n{indent}{' ' * (text.find('(') + 1)}" for text in (old, new)]
    return re.sub(margins[0] + r"(?=\w)", margins[1], new) if "(" in old else new


class ImportComments:
    """The comments in an import statement, each with the new import that it belongs to."""

    def __init__(self, source: Source, node: ast.Import | ast.ImportFrom, new_imports: Sequence[Imports]) -> None:
        self.unattached: list[str] = []  # Those of names that are gone, and those after the last name.
        self._of_all = ""
        self._above: dict[str, list[str]] = defaultdict(list)
        self._beside: dict[str, str] = {}
        aliases: dict[int, list[str]] = defaultdict(list)
        for name, bindings in zip(node.names, new_imports, strict=True):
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
        self.unattached = waiting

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
