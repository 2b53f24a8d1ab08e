"""Questions about a plugin's names and imports, answered from its source and from vLLM's."""

import ast
import builtins
import sys
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from importlib.util import find_spec
from typing import NamedTuple

from mlu_patcher.analysis.names.symbols import Answer, Symbol
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Release
from mlu_patcher.convert.plugins.plugin import SOME_MODULE, Context, Module
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.imports import Origin

_SETTINGS = ("os.environ", "sys.", "logging.", "warnings.")


class Lookup:
    """What full dotted names lead to, in vLLM and in the plugin."""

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
        module_name, _, name = full_name.rpartition(".")
        # A package's own `from . import name` only looks like a definition.
        is_only_imported = module_name in self.modules and self.modules[module_name].origins.get(name) == Origin(
            module_name, name
        )
        if not is_only_imported and self.answer(full_name.removesuffix(".*")).state != "missing":
            return None
        return "this vLLM" if package == "vllm" else "the plugin's source"

    def is_foreign(self, owner: str) -> bool:
        """The plugin's own objects are none of our business, unless it only passes on vLLM's."""
        if owner.partition(".")[0] not in self.own_packages:
            return not f"{owner}.".startswith(_SETTINGS)
        symbol = self.symbol(owner)
        return symbol is not None and symbol.module.partition(".")[0] == "vllm"

    def common_meaning(self, meanings: set[str]) -> str | None:
        """The meaning of a name that branches bind differently. Of an old and a new place, this vLLM has one."""
        if len(meanings) <= 1:
            return next(iter(meanings), None)
        existing = {str(self.symbol(name)): name for name in sorted(meanings) if self.answer(name).state != "missing"}
        if len(existing) == 1 and "None" not in existing:
            return next(iter(existing.values()))
        return SOME_MODULE if any(name.startswith("vllm") for name in meanings) else None

    def run_by_import(self, full_name: str, importer: Module | None = None) -> list[Module]:
        """The plugin's modules that an import runs: the packages on its way too, but not the importer's own."""
        parts, own = full_name.split("."), f"{importer.name}." if importer else ""
        names = (".".join(parts[:length]) for length in range(1, len(parts) + 1))
        return [self.modules[name] for name in names if name in self.modules and not own.startswith(f"{name}.")]

    def starred(self, origin: str, importer: Module) -> list[str]:
        """The names that `from origin import *` gives the importer, of those that it uses and does not bind."""
        if origin.partition(".")[0] not in ("vllm", *self.own_packages):
            return []
        free = (word for word in importer.mentions if word.isidentifier() and not importer.bindings[word])
        public = (word for word in free if not word.startswith("_") and not hasattr(builtins, word))
        return [word for word in public if self.answer(f"{origin}.{word}").symbols]

    def exported_submodules(self, package: str) -> list[str]:
        """The submodules that `__all__` lists, which a star import loads."""
        listing = self.modules[package].assigned.get("__all__") if package in self.modules else None
        items = listing.elts if isinstance(listing, ast.List | ast.Tuple) else []
        return [f"{package}.{syntax.text_of(item)}" for item in items]


class Defined(NamedTuple):
    module: Module
    node: syntax.Defining


class Definitions:
    """The syntax trees behind the plugin's names. The release's resolver follows the imports."""

    def __init__(self, project: Project, lookup: Lookup) -> None:
        self.project, self.modules, self._lookup = project, lookup.modules, lookup

    @cached_property
    def mentions(self) -> Counter[str]:
        """How often the whole plugin uses each name, attribute or string."""
        total: Counter[str] = Counter()
        for module in self.modules.values():
            total.update(module.mentions)
        return total

    def is_used_once(self, name: str, module: Module) -> bool:
        """Whether a module's variable is read in one place, and no other module takes it."""
        return module.mentions[name] == 1 and not any(self.project.users_of(module.file, name))

    def at(self, node: ast.expr, context: Context) -> Defined | None:
        """What an expression names at some point of the plugin."""
        if full_name := context.full_name(node):
            return self.named(full_name)
        if isinstance(node, ast.Name) and node.id not in context.local_names:
            return self.in_module(context.unit.module, node.id)
        return None

    def may_patch(self, callee: ast.expr, context: Context) -> bool:
        """Whether it is the plugin's, and sets attributes of other things than `self`."""
        root = (syntax.dotted(callee) or "").partition(".")[0]
        found = self.in_module(context.unit.module, root)
        imported = self._lookup.run_by_import(context.full_name(callee) or "")
        is_own = root in context.unit.module.assigned and root not in context.aliases
        module = found.module if found else imported[-1] if imported else context.unit.module if is_own else None
        nodes = ast.walk(found.node) if found else module.nodes if module else ()
        return bool(module and module.mentions["setattr"]) or any(map(_sets_an_attribute, nodes))

    def named(self, full_name: str) -> Defined | None:
        """The function or class that a full name leads to."""
        module, _, name = full_name.rpartition(".")
        return self.in_module(self.modules[module], name) if module in self.modules else None

    def in_module(self, module: Module, name: str) -> Defined | None:
        """The function or class that a module defines or imports under this name, if the name has one meaning."""
        if name in module.definitions:
            return Defined(module, module.definitions[name])
        origin = module.origins.get(name)
        is_imported = origin.package in self._lookup.own_packages if origin else not module.bindings[name]
        if not is_imported or name in module.ambiguous_names or not (origin or module.stars):
            return None
        answer = self._lookup.release.resolver.resolve(module.name, [name])
        symbol = answer.symbol if len(answer.symbols) == 1 else None
        defining = self.modules.get(symbol.module) if symbol and len(symbol.path) == 1 else None
        node = defining.definitions.get(symbol.path[0]) if symbol and defining else None
        return Defined(defining, node) if defining and node else None


def _sets_an_attribute(node: ast.AST) -> bool:
    is_a_store = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    return getattr(node, "id", "") == "setattr" or (is_a_store and not ast.unparse(node).startswith("self."))
