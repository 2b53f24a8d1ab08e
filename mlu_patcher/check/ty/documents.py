"""The texts that ty is given, and which of them it can see from another.

They are the plugin's files, and vLLM's modules as edits leave them.
"""

import ast
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from mlu_patcher.analysis import rewriting
from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.files.facts import Block
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.files.regions import span_of
from mlu_patcher.analysis.names.outliner import skimmed
from mlu_patcher.analysis.names.symbols import Symbol, shape_of
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.project_on_release import ProjectOnRelease
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.ty.edited_code import EditedCode
from mlu_patcher.check.ty.server import ANYTHING_ELSE
from mlu_patcher.manifest.errors import Location
from mlu_patcher.pycode import syntax

# Comments that ty would obey: one silences it, and the other takes a file out of the project.
_DIRECTIVE = re.compile(r"(#\s*)(ty:\s*ignore|/// script)")
_VERSION_INFO, _TYPE_CHECKING, _NO_TYPE_CHECK = "version_info", "TYPE_CHECKING", "no_type_check"
_BACKPORTS_AND_STANDARD_LIBRARY = {"typing_extensions", *sys.stdlib_module_names}
_NAMES = (_VERSION_INFO, _TYPE_CHECKING, _NO_TYPE_CHECK)
_UNKNOWN_LETTER = "Q"  # Nothing defines a name that only repeats it.
UNKNOWN_NAMES = {_UNKNOWN_LETTER * len(name) for name in _NAMES}
_LEAVING = (ast.Return, ast.Raise, ast.Continue, ast.Break, ast.Assert)
_IMPORTING_FUNCTIONS = ("import_module", "__import__")  # ty follows their arguments.


@dataclass(frozen=True)
class TyDocument:
    """One file as ty is given it, with the way back to what the user wrote."""

    path: str  # In the sandbox.
    text: str
    file: PythonFile | None = None
    edited: EditedCode | None = None  # For a module of vLLM's.

    def location(self, line: int, column: int) -> Location | None:
        """Where the user wrote this, for what is no edited module."""
        if self.file:
            return self.file.location(line, column) if line <= len(self.file.lines) else None
        return Location(Path(self.path), line)

    def tree_at(self, lines: Collection[int]) -> ast.Module:
        """It is complete only in the functions that hold these lines."""
        if self.file is None:
            return syntax.parse(self.text)
        return syntax.parse(self.file.without_bodies(self.text, lambda block: block.holds_any(lines)))


class ReleaseDocuments:
    """The documents for one release."""

    def __init__(self, upgrade: Upgrade, view: ProjectOnRelease) -> None:
        self._upgrade, self.view = upgrade, view
        self._made: dict[PythonFile, TyDocument] = {}

    def of_file(self, file: PythonFile) -> TyDocument:
        if file not in self._made:
            splices, imports = self._typed_receivers(file)
            text = rewriting.rewritten(file.text, [*self.view.splices(file), *splices])
            text = all_checked(text) + "".join(imports)
            self._made[file] = TyDocument(f"{file.top_package}/{file.path_in_package}", text, file)
        return self._made[file]

    def has_typed_receivers(self, file: PythonFile) -> bool:
        return file in self._receivers

    @cached_property
    def edited(self) -> dict[str, TyDocument]:
        """By module."""
        resolver, found = self.view.release.upstream.resolver, {}
        for module, edited in self.view.release.edited.items():
            if path := resolver.file_of(module):
                code = EditedCode(edited, resolver.text(module))
                text = "\n".join([all_checked(edited.text), *code.stand_ins_for_using()])
                found[module] = TyDocument(f"vllm/{path}", text, edited=code)
        return found

    def all_files(self) -> dict[str, bytes]:
        """What goes into the sandbox."""
        resolver, project = self.view.release.resolver, self.view.project
        tree = resolver.trees["vllm"]
        files = {f"vllm/{path}": _for_any_python(tree.read(path)) for path in tree.paths if path.endswith(".py")}
        for name, own in self.view.served.items():
            path = f"vllm/{resolver.file_of(name)}" if resolver.file_of(name) else name.replace(".", "/") + ".py"
            files[path] = f"from {own} import *{ANYTHING_ELSE}".encode()
        for document in [*self.edited.values(), *map(self.of_file, project.files.values())]:
            files[document.path] = document.text.encode("utf-8", "replace")
        return files

    @cached_property
    def _receivers(self) -> dict[PythonFile, dict[int, tuple[Block, list[tuple[Symbol, bool]]]]]:
        """For each function that replaces a method: the classes, and whether it gets the class itself."""
        found: dict[PythonFile, dict[int, tuple[Block, list[tuple[Symbol, bool]]]]] = {}
        for one in self._upgrade.stand_ins(self.view):
            method = (
                self.view.resolver.classes.member(one.owner, one.name).symbol if one.owner.kind == "class" else None
            )
            ours = self.view.symbol_of(one.file, one.block)
            bindings = [shape_of(symbol.definition).binding for symbol in (ours, method) if symbol]
            binding = next(filter(None, bindings), None)
            if one.owner.kind == "class" and one.block.receiver_end and binding != "staticmethod":
                _, classes = found.setdefault(one.file, {}).setdefault(one.block.line, (one.block, []))
                classes.append((one.owner, binding == "classmethod"))
        return found

    def _typed_receivers(self, file: PythonFile) -> tuple[list[rewriting.Rewrite], list[str]]:
        """An annotation for each `self`, and the imports that those need, which go at the file's end."""
        splices: list[rewriting.Rewrite] = []
        imports: list[str] = []
        for block, classes in self._receivers.get(file, {}).values():
            types = []
            for cls, gets_class in classes:
                alias = f"_patched_class_{len(imports)}"
                imports.append(f"\nfrom {cls.module} import {cls.path[0]} as {alias}")
                name = ".".join([alias, *cls.path[1:]])
                types.append(f"type[{name}]" if gets_class else name)
            splices.append(rewriting.Rewrite([*block.receiver_end, *block.receiver_end], f': "{" | ".join(types)}"'))
        return splices, imports


def all_checked(text: str) -> str:
    """The text without what makes ty keep quiet about a part of it."""
    return _DIRECTIVE.sub(lambda match: match[1] + "_" * len(match[2]), _all_reachable(text))


def _for_any_python(source: bytes) -> bytes:
    """A module of vLLM's, whose constants may be what a plugin asks for the version of Python."""
    if _VERSION_INFO.encode() not in source:
        return source
    return _all_reachable(source.decode("utf-8", "replace"), (_VERSION_INFO,)).encode()


def _all_reachable(text: str, names: tuple[str, ...] = _NAMES) -> str:
    """The text with these names unknown to ty. Every line keeps its number, and every expression its column.

    ty reports nothing in code that it finds unreachable. It takes `sys.version_info` to be that of one Python and
    `TYPE_CHECKING` to be true, also through variables and imports, and it skips a function with `@no_type_check`.
    The platform needs no such care, since a setting leaves it open.
    """
    if not any(name in text for name in names):
        return text
    found = remember(("reachable", text, *names), lambda: list(_splices(text, names)))
    return rewriting.rewritten(text, [rewriting.Rewrite(*one) for one in found])


def _splices(text: str, names: tuple[str, ...]) -> Iterator[rewriting.Rewrite]:
    may_be_renamed = any(re.search(rf"{name}[\s\\]+as\b", text) for name in names)
    try:
        nodes = list(syntax.walk(syntax.parse(text) if may_be_renamed else skimmed(text, (*names, "import"))))
    except syntax.UNPARSABLE:  # Whoever reads the file reports that.
        return
    aliases = [node for node in nodes if isinstance(node, ast.alias)]
    imported_as = {alias.asname: alias.name for alias in aliases}
    kept = {part for node in nodes if isinstance(node, ast.If) and _hides_nothing(node) for part in ast.walk(node.test)}
    for node in nodes:
        if not isinstance(node, ast.Name | ast.Attribute) or not isinstance(node.ctx, ast.Load) or node in kept:
            continue
        written = node.id if isinstance(node, ast.Name) else node.attr
        name = imported_as.get(written, written)
        if name in names and (name != _VERSION_INFO or _may_be_from_sys(node, aliases)):
            _, _, line, end = span_of(node)
            width = len(written.encode())
            yield rewriting.Rewrite([line, end - width, line, end], _UNKNOWN_LETTER * width)


def _may_be_from_sys(node: ast.Name | ast.Attribute, aliases: list[ast.alias]) -> bool:
    """Not an object's own attribute or a function's own variable, which is to be checked like any other."""
    imported = {alias.asname or alias.name for alias in aliases}
    if isinstance(node, ast.Name):
        return node.id in imported or "*" in imported
    owner = syntax.dotted(node.value)
    return isinstance(node.value, ast.Call) or (owner or "").partition(".")[0] in {"sys", *imported}


def _hides_nothing(node: ast.If) -> bool:
    """Whether the branches only choose types. ty has nothing to check there, and would infer less from both at once."""
    if syntax.last_name(syntax.dotted(node.test) or "") == _TYPE_CHECKING:
        leaves = any(isinstance(part, _LEAVING) for part in syntax.walk_scope(node.body))
        return not leaves and all(map(_is_placeholder, node.orelse))
    return all(map(_imports_standard_names, [*node.body, *node.orelse]))


def _is_placeholder(statement: ast.stmt) -> bool:
    """As `Config = None` or `Config = Any`, which stands in for a type at run time."""
    if isinstance(statement, ast.Assign):
        is_plain = isinstance(statement.value, ast.Name | ast.Constant)
        return is_plain and all(isinstance(target, ast.Name) for target in statement.targets)
    return isinstance(statement, ast.Import | ast.ImportFrom | ast.Pass)


def _imports_standard_names(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.ImportFrom):
        return False
    return syntax.absolute_module(statement, "").partition(".")[0] in _BACKPORTS_AND_STANDARD_LIBRARY


class VisibleFiles:
    """The plugin's files that ty could see from one document, and on which its cached result depends.

    They count whole: even a function's body, by a `global` or a `yield`, can change a type in another file.
    Too many files only cost time. So where a search of the text finds an import that facts do not record, all count.
    """

    def __init__(self, project: Project, views: Sequence[ProjectOnRelease]) -> None:
        self._files, self._views = project.files, views
        self._imported_by = cache(self._find_imported)

    def reached_from(self, file: PythonFile | None) -> list[PythonFile]:
        """The file, and all that it or vLLM imports from the plugin, however indirectly."""
        files = [*self._imported_by_vllm, *filter(None, [file])]
        reached, waiting = set(files), set(files)
        while waiting:
            waiting = {other for file in waiting for other in self._imported_by(file)} - reached
            reached |= waiting
        return sorted(reached, key=lambda file: file.key)

    @cached_property
    def _imported_by_vllm(self) -> list[PythonFile]:
        if any(map(_vllm_may_import_plugin, self._views)):
            return list(self._files.values())
        return [self._files[module] for view in self._views for module in view.served.values()]

    def _find_imported(self, file: PythonFile) -> list[PythonFile]:
        """A name for a package leads to every module in it."""
        if any(name in file.text for name in _IMPORTING_FUNCTIONS):
            return list(self._files.values())
        imports = file.facts.imports
        bound = {one.alias if one.binds_root else ".".join([one.module, *one.path]) for one in imports}
        prefixes = tuple(f"{name}." for name in bound)
        named = bound.union(one.module for one in imports)
        return [other for module, other in self._files.items() if module in named or module.startswith(prefixes)]


def _vllm_may_import_plugin(view: ProjectOnRelease) -> bool:
    """As it does for some accelerators, and as an edit may make it do."""
    tree, packages = view.release.resolver.trees["vllm"], sorted(view.project.packages)
    edited = (module.text.encode() for module in view.release.edited.values())
    key = ("imports plugin", tree.identity, *packages)
    return _may_import(edited, packages) or remember(key, lambda: _may_import(map(tree.read, tree.paths), packages))


def _may_import(sources: Iterable[bytes], packages: Sequence[str]) -> bool:
    """Whether one of the packages is named as an import statement, or a string for an importing function, names it."""
    names = [package.encode() for package in packages]
    pattern = re.compile(rb"""(?:\bfrom |\bimport (?:[\w. ]+,)* *|import\w*\(\s*["'])(?:%s)\b""" % b"|".join(names))
    return any(pattern.search(source) for source in sources if any(name in source for name in names))
