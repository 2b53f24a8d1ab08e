"""The plugin's files that ty could see from one of them."""

import re
from collections.abc import Iterable, Sequence
from functools import cache, cached_property

from mlu_patcher.check.code.reading.plugin import Plugin, PythonFile
from mlu_patcher.check.code.scene import Scene
from mlu_patcher.source.cache import remember

_IMPORTING_FUNCTIONS = ("import_module", "__import__")  # ty follows their arguments.


class Dependencies:
    """By whole files: even a function's body, by a `global` or a `yield`, can change a type in another file.

    Too many files only cost time. So where a search of the text finds an import that facts do not record, all count.
    """

    def __init__(self, plugin: Plugin, scenes: Sequence[Scene]) -> None:
        self._files, self._scenes = plugin.files, scenes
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
        if any(map(_vllm_may_import_plugin, self._scenes)):
            return list(self._files.values())
        return [self._files[module] for scene in self._scenes for module in scene.served.values()]

    def _find_imported(self, file: PythonFile) -> list[PythonFile]:
        """A name for a package leads to every module in it."""
        if any(name in file.text for name in _IMPORTING_FUNCTIONS):
            return list(self._files.values())
        imports = file.facts.imports
        bound = {one.alias if one.binds_root else ".".join([one.module, *one.path]) for one in imports}
        prefixes = tuple(f"{name}." for name in bound)
        named = bound.union(one.module for one in imports)
        return [other for module, other in self._files.items() if module in named or module.startswith(prefixes)]


def _vllm_may_import_plugin(scene: Scene) -> bool:
    """As it does for some accelerators, and as an edit may make it do."""
    tree, packages = scene.workspace.resolver.trees["vllm"], sorted(scene.plugin.packages)
    edited = (module.text.encode() for module in scene.setting.edited.values())
    key = ("imports plugin", tree.identity, *packages)
    return _may_import(edited, packages) or remember(key, lambda: _may_import(map(tree.read, tree.paths), packages))


def _may_import(sources: Iterable[bytes], packages: Sequence[str]) -> bool:
    """Whether one of the packages is named as an import statement, or a string for an importing function, names it."""
    names = [package.encode() for package in packages]
    pattern = re.compile(rb"""(?:\bfrom |\bimport (?:[\w. ]+,)* *|import\w*\(\s*["'])(?:%s)\b""" % b"|".join(names))
    return any(pattern.search(source) for source in sources if any(name in source for name in names))
