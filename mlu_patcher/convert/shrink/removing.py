"""Taking copies out of their modules, where nothing else uses them."""

import ast
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.edits.definitions import definitions_of
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.discovery import SUFFIXES
from mlu_patcher.manifest.problems import short_path
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import Editor
from mlu_patcher.pycode.scopes import global_names
from mlu_patcher.writing.changes import Changes


class CopyToRemove(NamedTuple):
    file: Path
    path: tuple[str, ...]
    roots: tuple[Path, ...]  # The set and the package whose files could use it.


def remove_unused(copies: Sequence[CopyToRemove], changes: Changes) -> dict[CopyToRemove, str]:
    """The manifests in `changes` no longer name them. Returns why each of those that stay does."""
    users = _Users({root for copy in copies for root in copy.roots}, changes)
    reasons, by_file = {}, defaultdict(list)
    for copy in dict.fromkeys(copies):
        if "site-packages" in copy.file.parts:
            reasons[copy] = "it is in an installed package"
        elif user := users.of(copy):
            reasons[copy] = f"{short_path(user)} uses it"
        else:
            by_file[copy.file].append(copy.path)
    for file, paths in by_file.items():
        changes.put(file, _without(paths, file, users, changes))
    for file in by_file:
        if _is_empty(changes.read(file)) and file.stem != "__init__" and not users.of_module(file):
            changes.remove(file)
    return reasons


class _Users:
    """Found by their words, so in doubt a copy stays."""

    def __init__(self, roots: Iterable[Path], changes: Changes) -> None:
        self._changes = changes
        self._files = sorted({file for root in roots for file in _files_in(root)})

    def of(self, copy: CopyToRemove) -> Path | None:
        name, editor = copy.path[-1], Editor(self._changes.read(copy.file))
        editor.remove(node for node in definitions_of(editor.tree, copy.path) if isinstance(node, ast.stmt))
        if _mentions(Editor(editor.result()).tree, copy.path):
            return copy.file
        if len(copy.path) == 1:
            return self.of_name(copy.file, name)
        # A method is in use wherever its class is, but for in a manifest, which names the one that it means.
        uses_class = (file for file in self._naming(copy.file, copy.path[0]) if file.suffix == ".py")
        return next(uses_class, None) or self._in_manifest(
            copy.file, rf"{re.escape(copy.path[0])}(\.{name}\b|(?![\w.]))"
        )

    def of_name(self, file: Path, name: str) -> Path | None:
        in_python = (other for other in self._naming(file, name) if other.suffix == ".py")
        return next(in_python, None) or self._in_manifest(file, rf"{re.escape(name)}\b")

    def of_module(self, file: Path) -> Path | None:
        word = re.compile(rf"(\.|import\b[^\n]*?|from\s+|^\s+){re.escape(file.stem)}\b", re.MULTILINE)
        named = re.compile(
            rf"^(?![\s-]*(target|id|overrides|find):).*[.\s'\"]{re.escape(file.stem)}(:\w|['\"]?\s*[,}}]|['\"]?$)",
            re.MULTILINE,
        )
        return next(
            (other for other, text in self._others(file) if (word if other.suffix == ".py" else named).search(text)),
            None,
        )

    def _naming(self, file: Path, name: str) -> Iterator[Path]:
        """The files that name both the module and this name in it, or that import all of the module."""
        module = re.escape(file.parent.name if file.stem == "__init__" else file.stem)
        for other, text in self._others(file):
            has_both = re.search(rf"\b{module}\b", text) and re.search(rf"\b{re.escape(name)}\b", text)
            if has_both or re.search(rf"\b{module} import \*", text):
                yield other

    def _in_manifest(self, file: Path, pattern: str) -> Path | None:
        module = re.escape(file.parent.name if file.stem == "__init__" else file.stem)
        reference = re.compile(rf"(?<![\w.])(?!vllm\.)[\w.]*\b{module}:{pattern}")
        return next(
            (other for other, text in self._others(file) if other.suffix != ".py" and reference.search(text)), None
        )

    def _others(self, file: Path) -> Iterator[tuple[Path, str]]:
        for other in self._files:
            if other != file:
                with suppress(PatchError, OSError):
                    yield other, re.sub(r"(?m)^\s*#.*", "", self._changes.read(other))


def _files_in(root: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name[0] != "."]
        yield from (Path(parent, name) for name in files if name.lower().endswith((".py", *SUFFIXES)))


def _mentions(tree: ast.Module, path: tuple[str, ...]) -> bool:
    """As a variable, as an attribute of its class, or in `__all__`."""
    for node in ast.walk(tree):
        is_read = isinstance(node, ast.Name) and node.id == path[0]
        is_member = len(path) > 1 and isinstance(node, ast.Attribute) and node.attr == path[-1]
        if is_read or is_member or syntax.text_of(node) == path[0]:
            return True
    return False


def _without(paths: list[tuple[str, ...]], file: Path, users: _Users, changes: Changes) -> str:
    """Also without the imports that only these definitions needed."""
    text = changes.read(file)
    editor = Editor(text)
    doomed = [node for path in paths for node in definitions_of(editor.tree, path) if isinstance(node, ast.stmt)]
    emptied = [node for node in editor.tree.body if isinstance(node, ast.ClassDef) and _is_emptied(node, doomed)]
    for node in [*emptied, *doomed]:
        start, end = editor.line_span(node)
        editor.splice(len(text[:start].rstrip("\n")) + bool(start), end, "")
    rest = editor.result()
    orphans = global_names(text) - global_names(rest) - set(re.findall(r"['\"](\w+)['\"]", rest))
    return _without_imports(rest, {name for name in orphans if not users.of_name(file, name)})


def _is_emptied(node: ast.ClassDef, doomed: list[ast.stmt]) -> bool:
    members = [member for member in node.body if not syntax.is_text_statement(member)]
    return bool(members) and all(member in doomed for member in members)


def _without_imports(text: str, names: set[str]) -> str:
    editor, unused = Editor(text), []
    for node in editor.tree.body:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        kept = [alias for alias in node.names if names.isdisjoint(syntax.bound_names([alias]))]
        if not kept:
            unused.append(node)
        elif kept != node.names:
            node.names = kept
            editor.replace(node, ast.unparse(node))
    editor.remove(unused)
    return re.sub(r"\n+\Z", "\n", editor.result()).lstrip("\n")


def _is_empty(text: str) -> bool:
    """It has only comments, and imports that run nothing."""

    def is_inert(node: ast.stmt) -> bool:
        is_future = isinstance(node, ast.ImportFrom) and node.module in ("__future__", "typing")
        return syntax.is_text_statement(node) or syntax.never_runs(node) or is_future

    return all(map(is_inert, syntax.parse(text).body))
