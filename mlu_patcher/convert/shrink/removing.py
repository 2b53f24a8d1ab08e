"""Taking copies out of their modules, where nothing else uses them."""

import ast
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.import_edits import without_orphans
from mlu_patcher.analysis.loading import with_code_at
from mlu_patcher.analysis.project import Project
from mlu_patcher.edits.definitions import definitions_of
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import Editor
from mlu_patcher.writing.changes import Changes


class CopyToRemove(NamedTuple):
    file: Path
    path: tuple[str, ...]
    roots: tuple[Path, ...]  # The set and the package whose files could use it.


def remove_unused(copies: Sequence[CopyToRemove], project: Project, changes: Changes) -> dict[CopyToRemove, str]:
    """Remove the copies, given the manifests in `changes`. If some must stay, remove none and return why those must."""
    reasons = {copy: "it is in an installed package" for copy in copies if "site-packages" in copy.file.parts}
    removable = [copy for copy in dict.fromkeys(copies) if copy not in reasons]
    roots = sorted({root for copy in removable for root in (*copy.roots, copy.file)})
    outermost = [root for root in roots if not any(other in root.parents for other in roots)]
    project = with_code_at(project, outermost).with_drafts(changes.drafts)
    reasons |= {copy: "it is in a hidden or built folder" for copy in removable if copy.file not in project.by_path}
    by_file = defaultdict(list)
    for copy in () if reasons else removable:
        by_file[project.by_path[copy.file]].append(copy.path)
    # Copies that go together are no reason for each other to stay.
    texts = {
        file.path: without_orphans(_without(by_file[file], changes.read(file.path)), file, project) for file in by_file
    }
    project = project.with_drafts(changes.drafts | texts)
    for copy in () if reasons else removable:
        if user := _user_of(project.by_path[copy.file], copy.path, project):
            reasons[copy] = f"{short_path(user)} uses it"
    if reasons:
        return reasons
    for file in by_file:
        changes.put(file.path, re.sub(r"\n+\Z", "\n", texts[file.path]).lstrip("\n"))
        if _is_empty(texts[file.path]) and file.path.stem != "__init__" and not any(project.users_of(file)):
            changes.remove(file.path)
    return reasons


def _user_of(file: PythonFile, path: tuple[str, ...], project: Project) -> Path | None:
    return file.path if _mentions(syntax.parse(file.text), path) else next(project.users_of(file, *path), None)


def _mentions(tree: ast.Module, path: tuple[str, ...]) -> bool:
    """Whether the code has it as a variable, as an attribute of its class, or in `__all__`."""
    for node in ast.walk(tree):
        is_read = isinstance(node, ast.Name) and node.id == path[0]
        is_member = len(path) > 1 and isinstance(node, ast.Attribute) and node.attr == path[-1]
        if is_read or is_member or syntax.text_of(node) == path[0]:
            return True
    return False


def _without(paths: list[tuple[str, ...]], text: str) -> str:
    """The text without these definitions, and without the classes that had no other members."""
    editor = Editor(text)
    doomed = [node for path in paths for node in definitions_of(editor.tree, path) if isinstance(node, ast.stmt)]
    emptied = [node for node in editor.tree.body if isinstance(node, ast.ClassDef) and _is_emptied(node, doomed)]
    for node in [*emptied, *doomed]:
        start, end = editor.line_span(node)
        editor.splice(len(text[:start].rstrip("\n")) + bool(start), end, "")
    return editor.result()


def _is_emptied(node: ast.ClassDef, doomed: list[ast.stmt]) -> bool:
    members = [member for member in node.body if not syntax.is_text_statement(member)]
    return bool(members) and all(member in doomed for member in members)


def _is_empty(text: str) -> bool:
    """Whether it has only comments, and imports that run none of the plugin's code."""

    def does_nothing(node: ast.stmt) -> bool:
        is_future = isinstance(node, ast.ImportFrom) and node.module in ("__future__", "typing")
        is_vllm = isinstance(node, ast.Import) and all(alias.name.startswith("vllm.") for alias in node.names)
        return syntax.is_text_statement(node) or syntax.never_runs(node) or is_future or is_vllm

    return all(map(does_nothing, syntax.parse(text).body))
