"""A key for all that ty could see of the plugin from one file."""

from collections.abc import Iterator
from functools import cache

from mlu_patcher.check.code.reading.plugin import Plugin, PythonFile
from mlu_patcher.source.cache import fingerprint

_Name = tuple[str, str]  # A module, and a name in it; or "*" for all of them.


class Dependencies:
    def __init__(self, plugin: Plugin) -> None:
        self._plugin = plugin
        self._follow = cache(self._look_at)

    def key_of(self, file: PythonFile, also: list[str]) -> str:
        """`also` are modules that it reaches without importing them."""
        waiting = [*self._imported(file, None), *((module, "*") for module in also)]
        digests: dict[_Name, str] = {}
        while waiting:
            name = waiting.pop()
            if name not in digests:
                digests[name], further = self._follow(name)
                waiting += further
        return fingerprint(ascii(sorted(digests.items())))

    def _look_at(self, wanted: _Name) -> tuple[str, list[_Name]]:
        """A name's digest, and the names that it leads to."""
        module, name = wanted
        file = self._plugin.files.get(module)
        submodules = [(f"{module}.{name}", "*")] if f"{module}.{name}" in self._plugin.files else []
        if file is None:
            return "", submodules
        interface = file.facts.interface
        if name == "*":
            return "module", [*((module, one) for one in interface), *self._imported(file, "*")]
        digest, mentioned = interface.get(name, ("", []))
        imports = [(one.module, one.name) for one in file.facts.imports if one.alias == name and not one.scope]
        further = [*((module, one) for one in mentioned), *self._imported(file, name), *self._imported(file, "*")]
        for block in file.facts.blocks:
            if block.kind == "class" and block.path == [name]:  # Its methods' own imports give attributes their types.
                inner = [one for one in file.facts.imports if block.first_line <= one.line <= block.last_line]
                further += [wanted for one in inner for wanted in self._imported(file, one.alias)]
        return digest + ascii(imports), [*submodules, *further]

    def _imported(self, file: PythonFile, alias: str | None) -> Iterator[_Name]:
        """What a file imports from the plugin under this name, or under any."""
        for one in file.facts.imports:
            if alias in (None, one.alias) and one.module.partition(".")[0] in self._plugin.packages:
                yield one.module, one.name or "*"
                parts = one.module.split(".") if one.binds_root else []
                yield from ((".".join(parts[:depth]), "*") for depth in range(1, len(parts)))
