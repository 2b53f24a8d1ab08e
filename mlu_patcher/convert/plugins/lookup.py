"""Questions about dotted names, answered from the source of vLLM and of the plugin."""

import ast
import builtins
import sys
from collections.abc import Mapping
from importlib.util import find_spec

from mlu_patcher.analysis.names.symbols import Answer, Symbol
from mlu_patcher.analysis.release import Release
from mlu_patcher.convert.plugins.context import SOME_MODULE
from mlu_patcher.convert.plugins.plugin import Module
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.imports import Origin

_SETTINGS = ("os.environ", "sys.", "logging.", "warnings.")


class Lookup:
    def __init__(self, modules: Mapping[str, Module], release: Release) -> None:
        self.modules, self.release = modules, release
        self.own_packages = {module.name.partition(".")[0] for module in modules.values()}

    def answer(self, full_name: str) -> Answer:
        top, *path = full_name.split(".")
        return self.release.resolver.resolve(top, path)

    def symbol(self, full_name: str) -> Symbol | None:
        """What a dotted name leads to, if that is exactly one thing."""
        answer = self.answer(full_name)
        return answer.symbol if len(answer.symbols) == 1 else None

    def who_lacks(self, full_name: str) -> str | None:
        """Why an import fails, as far as source shows. A plugin's compiled modules are not in its source."""
        package = full_name.partition(".")[0]
        if package in sys.stdlib_module_names:
            return None if package in sys.modules or find_spec(package) else "this Python"
        if package not in ("vllm", *self.own_packages) or full_name in self.modules:
            return None
        home, _, name = full_name.rpartition(".")
        # A package's own `from . import name` only looks like a definition.
        is_only_imported = home in self.modules and self.modules[home].origins.get(name) == Origin(home, name)
        if not is_only_imported and self.answer(full_name.removesuffix(".*")).state != "missing":
            return None
        return "this vLLM" if package == "vllm" else "the plugin's source"

    def is_foreign(self, owner: str) -> bool:
        """The plugin's own objects are none of our business, unless it only passes on vLLM's."""
        if owner.partition(".")[0] not in self.own_packages:
            return not f"{owner}.".startswith(_SETTINGS)
        symbol = self.symbol(owner)
        return symbol is not None and symbol.module.partition(".")[0] == "vllm"

    def is_word_of_vllm(self, owner: str, word: str) -> bool:
        """Whether the file that defines the owner has the word anywhere."""
        symbol = self.symbol(owner)
        return symbol is None or symbol.kind == "external" or word in self.release.resolver.text(symbol.module)

    def common_meaning(self, meanings: set[str]) -> str | None:
        """For a name that branches bind differently. Of an old and a new place, this vLLM has one."""
        if len(meanings) <= 1:
            return next(iter(meanings), None)
        existing = {str(self.symbol(name)): name for name in sorted(meanings) if self.answer(name).state != "missing"}
        if len(existing) == 1 and "None" not in existing:
            return next(iter(existing.values()))
        return SOME_MODULE if any(name.startswith("vllm") for name in meanings) else None

    def run_by_import(self, full_name: str) -> list[Module]:
        """The plugin's modules that an import runs: the packages on its way too."""
        parts = full_name.split(".")
        names = (".".join(parts[:length]) for length in range(1, len(parts) + 1))
        return [self.modules[name] for name in names if name in self.modules]

    def starred(self, origin: str, importer: Module) -> list[str]:
        """The names that `from origin import *` gives the importer, of those that it uses and does not bind."""
        if origin.partition(".")[0] not in ("vllm", *self.own_packages):
            return []
        free = (word for word in importer.mentions if word.isidentifier() and not importer.bindings[word])
        public = (word for word in free if not word.startswith("_") and not hasattr(builtins, word))
        return [word for word in public if self.answer(f"{origin}.{word}").symbols]

    def exported_submodules(self, package: str) -> list[str]:
        """A star import loads the submodules that `__all__` lists."""
        listing = self.modules[package].assigned.get("__all__") if package in self.modules else None
        items = listing.elts if isinstance(listing, ast.List | ast.Tuple) else []
        return [f"{package}.{syntax.text_of(item)}" for item in items]
