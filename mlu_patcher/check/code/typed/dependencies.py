"""The plugin's files that ty could see from one of them."""

from functools import cache

from mlu_patcher.check.code.reading.plugin import Plugin, PythonFile


class Dependencies:
    """By whole files: even a function's body, by a `global` or a `yield`, can change a type in another file."""

    def __init__(self, plugin: Plugin) -> None:
        self._files = plugin.files
        self._imported_by = cache(self._find_imported)

    def reached_from(self, files: list[PythonFile]) -> list[PythonFile]:
        """These files, and all that they import from the plugin, however indirectly."""
        reached, waiting = set(files), set(files)
        while waiting:
            waiting = {other for file in waiting for other in self._imported_by(file)} - reached
            reached |= waiting
        return sorted(reached, key=lambda file: file.key)

    def _find_imported(self, file: PythonFile) -> list[PythonFile]:
        """A name for a package leads to every module in it."""
        imports = file.facts.imports
        bound = {one.alias if one.binds_root else ".".join([one.module, *one.path]) for one in imports}
        prefixes = tuple(f"{name}." for name in bound)
        named = bound.union(one.module for one in imports)
        return [other for module, other in self._files.items() if module in named or module.startswith(prefixes)]
