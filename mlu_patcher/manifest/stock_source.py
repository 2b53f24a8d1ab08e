"""The rule for `has` and `lacks`: whether vLLM's source, with no patch in it, has a module or a name."""

import ast
import os
from collections.abc import Iterable, Iterator
from importlib.util import decode_source, resolve_name
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.file_facts import fact_about
from mlu_patcher.manifest.names import Reference, guess_colon
from mlu_patcher.pycode import syntax

# The names that a module or class binds. Each has a list of what it may be: `{"import": "module:name"}`,
# `{"alias": "dotted.name"}` or `{"bases": [...], "members": Outline}`. Star imports are under "*".
Outline = dict[str, list[dict[str, Any]]]
_Path = tuple[str, ...]


class PackageFiles(Protocol):
    """Paths are relative to the `vllm` package, with forward slashes."""

    def has_file(self, path: str) -> bool: ...

    def has_folder(self, path: str) -> bool: ...

    def has_binary(self, stem: str) -> bool: ...

    def read(self, path: str) -> bytes: ...


class InstalledFiles(NamedTuple):
    root: Path

    def has_file(self, path: str) -> bool:
        return os.path.isfile(os.path.join(self.root, path))

    def has_folder(self, path: str) -> bool:
        """An upgrade can leave the bytecode of a package that is gone."""
        return any(file.suffix in (".py", ".so", ".pyd") for file in (self.root / path).rglob("*"))

    def has_binary(self, stem: str) -> bool:
        near = self.root / stem
        return any(file.suffix in (".so", ".pyd") for file in near.parent.glob(f"{near.name}.*"))

    def read(self, path: str) -> bytes:
        return (self.root / path).read_bytes()


class StockSource:
    """A name counts if a statement binds it, under any condition. Imports and base classes within vLLM are followed."""

    def __init__(self, files: PackageFiles) -> None:
        self._files = files
        self._outlines: dict[str, Outline] = {}

    def has(self, name: Reference) -> bool:
        """A name that lacks its colon by mistake is an error, or it would turn a patch off for good."""
        if self._has(name):
            return True
        parts = name.module.split(".")
        split = next((index for index, part in enumerate(parts) if part[0].isupper()), 0)
        if split and not name.path and self._has(Reference(".".join(parts[:split]), tuple(parts[split:]))):
            raise PatchError(f"a `has` or `lacks` guard names `{name}`, which is no module; {guess_colon(name.module)}")
        return False

    def _has(self, name: Reference) -> bool:
        waiting, seen = [(name.module, name.path)], set()
        while waiting:
            module, path = question = waiting.pop()
            # An alias can lead back to itself by an ever longer path, as in `a = a.b`.
            if question in seen or len(path) > len(name.path) + 16 or not self._exists(module):
                continue
            seen.add(question)
            leads = list(self._follow(module, self._outline(module), path)) if path else [None]
            if None in leads:
                return True
            waiting += filter(None, leads)
            waiting.append((f"{module}.{path[0]}", path[1:]))
        return False

    def _follow(self, module: str, scope: Outline, path: _Path) -> Iterator[tuple[str, _Path] | None]:
        """None if the scope has the path itself. Otherwise each module to ask instead, with the path there."""
        name, rest = path[0], path[1:]
        if name in scope and not rest:
            yield None
        for star in scope.get("*", ()) if not name.startswith("_") else ():
            yield self._absolute(star["import"], module), path
        for binding in scope.get(name, ()) if rest else ():
            if "import" in binding:
                origin, _, imported = binding["import"].partition(":")
                yield self._absolute(origin, module), (imported, *rest) if imported else rest
            for dotted in [binding["alias"]] if "alias" in binding else binding.get("bases", ()):
                yield module, (*dotted.split("."), *rest)
            if "members" in binding:
                yield from self._follow(module, binding["members"], rest)

    def _absolute(self, origin: str, module: str) -> str:
        is_package = (self._file_of(module) or "").endswith("__init__.py")
        try:
            return resolve_name(origin, module if is_package else module.rpartition(".")[0])
        except ImportError:
            return ""

    def _exists(self, module: str) -> bool:
        if module.partition(".")[0] != "vllm":
            return False
        stem = _stem(module)
        return bool(self._file_of(module)) or self._files.has_folder(stem) or self._files.has_binary(stem)

    def _file_of(self, module: str) -> str | None:
        stem = _stem(module)
        return next(filter(self._files.has_file, (f"{stem}/__init__.py".lstrip("/"), f"{stem}.py")), None)

    def _outline(self, module: str) -> Outline:
        if module not in self._outlines:
            file = self._file_of(module)
            try:
                self._outlines[module] = self._outline_in(file) if file else {}
            except (OSError, *syntax.UNPARSABLE) as error:
                message = f"a `has` or `lacks` guard needs the source of `{module}`, which cannot be read: {error}"
                raise PatchError(message) from None
        return self._outlines[module]

    def _outline_in(self, file: str) -> Outline:
        on_disk = self._files.root / file if isinstance(self._files, InstalledFiles) else None
        outline: Outline = fact_about(self._files.read(file), _outline_of, on_disk)
        return outline


def _stem(module: str) -> str:
    return module.partition(".")[2].replace(".", "/")


def _outline_of(source: bytes) -> Outline:
    return _outline_of_block(syntax.parse(decode_source(source)).body)


def _outline_of_block(body: Iterable[ast.stmt]) -> Outline:
    outline: Outline = {}
    for name, binding in _bindings(body):
        outline.setdefault(name, []).extend([binding] if binding else [])
    return outline


def _bindings(body: Iterable[ast.AST]) -> Iterator[tuple[str, dict[str, Any]]]:
    for node in body:
        if isinstance(node, ast.ClassDef):
            bases = (syntax.dotted(base.value if isinstance(base, ast.Subscript) else base) for base in node.bases)
            yield node.name, {"bases": list(filter(None, bases)), "members": _outline_of_block(node.body)}
        elif isinstance(node, syntax.Function):
            yield node.name, {}
        elif isinstance(node, ast.Import | ast.ImportFrom):
            yield from _imported(node)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            alias = syntax.dotted(node.value) if node.value else None
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            yield from ((name, {"alias": alias} if alias else {}) for name in syntax.bound_names(targets))
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):  # Of a `for`, a `with` or a `type`.
            yield node.id, {}
        elif isinstance(node, ast.Tuple) or not isinstance(node, ast.expr):
            yield from _bindings(ast.iter_child_nodes(node))


def _imported(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, dict[str, Any]]]:
    for alias in node.names:
        if isinstance(node, ast.Import):
            module = alias.name if alias.asname else alias.name.partition(".")[0]
            yield alias.asname or module, {"import": module}
        else:
            origin = "." * node.level + (node.module or "")
            yield alias.asname or alias.name, {"import": origin if alias.name == "*" else f"{origin}:{alias.name}"}
