"""Modules by name, over the trees of vLLM and of the other packages in play."""

import re
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path

from mlu_patcher.manifest.problems import Location
from mlu_patcher.source.cache import remember
from mlu_patcher.source.read.outline import Scope
from mlu_patcher.source.read.outliner import outline_of
from mlu_patcher.source.read.symbols import Symbol
from mlu_patcher.source.trees import MAX_FILE_BYTES, Folder, Tree

DOT_IN_FOLDER = "\u2024"  # In a module's name, for a set's folder such as `v0.11`.
# vLLM's build makes these, or makes them for some hardware only, so a tree without them proves nothing.
_MADE_BY_BUILD = re.compile(r"vllm\.(_\w*C(_\w+)?|_version|cumem_allocator|(vllm_flash_attn|third_party)\..*)")


class Modules:
    """Finds a module's file, text and outline, and reads each only once."""

    def __init__(self, trees: Mapping[str, Tree], edited: Mapping[str, Callable[[], str]] | None = None) -> None:
        """`edited` gives the text of the modules that are not to be read as their files are."""
        self.trees = dict(trees)
        self._edited = {module: cache(read) for module, read in (edited or {}).items()}
        self._files: dict[str, str | None] = {}
        self._scopes: dict[str, Scope | None] = {}
        self._lines: dict[str, list[str]] = {}

    def forget(self, module: str) -> None:
        for known in (self._files, self._scopes, self._lines):
            known.pop(module, None)

    def tree_of(self, module: str) -> Tree | None:
        return self.trees.get(module.partition(".")[0])

    def file_of(self, module: str) -> str | None:
        """The module's path in its tree."""
        if module not in self._files:
            tree, stem = self.tree_of(module), _stem(module)
            if tree is None:
                return None
            candidates = (f"{stem}/__init__.py", f"{stem}.py") if stem else ("__init__.py",)
            self._files[module] = next(filter(tree.has_file, candidates), None)
        return self._files[module]

    def exists(self, module: str) -> bool:
        tree, stem = self.tree_of(module), _stem(module)
        return bool(tree and (self.file_of(module) or tree.has_folder(stem) or tree.has_binary(stem)))

    def may_be_built(self, module: str) -> bool:
        return bool(_MADE_BY_BUILD.fullmatch(module))

    def package_of(self, module: str) -> str:
        """What the module's relative imports start from."""
        is_package = (self.file_of(module) or "__init__.py").rpartition("/")[2] == "__init__.py"
        return module if is_package else module.rpartition(".")[0]

    def scope(self, module: str) -> Scope | None:
        """The names that the module binds, or None if there is no such module in the trees."""
        if self._scopes.get(module) is None:
            self._scopes[module] = self._read_scope(module)
        return self._scopes[module]

    def text(self, module: str) -> str:
        tree, file = self.tree_of(module), self.file_of(module)
        if tree is None or file is None:
            return ""
        return self._edited[module]() if module in self._edited else tree.text(file)

    def lines_of(self, symbol: Symbol) -> list[str]:
        if symbol.module not in self._lines:
            self._lines[symbol.module] = self.text(symbol.module).split("\n")
        return self._lines[symbol.module][symbol.definition.first_line - 1 : symbol.definition.last_line]

    def location(self, module: str, line: int) -> Location:
        """Users' code is shown by its path on disk, and vLLM's by its path in the package."""
        tree, file = self.tree_of(module), self.file_of(module) or _stem(module)
        package = module.partition(".")[0]
        if isinstance(tree, Folder) and package != "vllm":
            return Location(tree.file(file), line)
        return Location(Path(package, file), line)

    def _read_scope(self, module: str) -> Scope | None:
        tree, file = self.tree_of(module), self.file_of(module)
        if tree is None or not self.exists(module):
            return None
        if file is None:
            return Scope({} if tree.has_folder(_stem(module)) else {"unknown": "it is a compiled module"})
        package = self.package_of(module)
        if module in self._edited:
            text = self.text(module)
            return Scope(remember(("skimmed", package, text), partial(outline_of, text, package, skims=True)))
        return Scope(remember(("outline", package, tree.content_key(file)), partial(_outline, tree, file, package)))


def module_name(path: str, package: str = "vllm") -> str:
    return f"{package}/{path}".removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _stem(module: str) -> str:
    """The module's path in its tree, with no suffix."""
    return module.partition(".")[2].replace(".", "/").replace(DOT_IN_FOLDER, ".")


def _outline(tree: Tree, file: str, package: str) -> object:
    text = tree.text(file)
    if len(text) > MAX_FILE_BYTES:
        return {"unknown": "it is larger than 16 MiB", "is_unread": True}
    # `check` reads users' modules again, so their whole trees are wanted. vLLM's would only fill memory.
    return outline_of(text, package, skims=package.partition(".")[0] == "vllm")
