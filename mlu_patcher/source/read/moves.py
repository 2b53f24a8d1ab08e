"""Searching a whole release: for definitions, for names that are misspelled, and for overrides."""

import difflib
from dataclasses import replace
from functools import cached_property

from mlu_patcher.manifest.names import Target
from mlu_patcher.source.cache import remember
from mlu_patcher.source.read.catalog import Catalog
from mlu_patcher.source.read.modules import module_name
from mlu_patcher.source.read.resolver import Resolver
from mlu_patcher.source.read.symbols import Symbol


class Tracer:
    def __init__(self, resolver: Resolver) -> None:
        self.resolver = resolver
        self.tree = resolver.trees["vllm"]
        self.catalog = Catalog(self.tree)
        self._blocks: dict[str, dict[tuple[str, ...], str]] = {}

    def misspellings(self, target: Target) -> list[Target]:
        """Names that are one slip away, at the first step of the path that fails."""
        if self.resolver.exists(target.module):
            candidates = self._with_similar_name(target)
        else:
            candidates = self._with_similar_module(target)
        return [other for other in candidates if self.resolver.resolve(other.module, other.path).state == "present"]

    def overriders(self, cls: Symbol, name: str) -> list[str]:
        """The subclasses that define a member themselves."""
        key = ("overriders", self.tree.identity, str(cls), name)
        return list(remember(key, lambda: self._find_overriders(cls, name)))

    def blocks(self, file: str) -> dict[tuple[str, ...], str]:
        """The text of each definition in a file, by its path."""
        if file not in self._blocks:
            self._blocks[file] = dict(self.catalog.blocks(file)) if self.tree.has_file(file) else {}
        return self._blocks[file]

    def _with_similar_module(self, target: Target) -> list[Target]:
        parent, _, last = target.module.rpartition(".")
        near = [module for module in self._modules if module.endswith(last) or module.rpartition(".")[0] == parent]
        close = difflib.get_close_matches(target.module, near, n=3, cutoff=0.85)
        return [replace(target, module=module) for module in close]

    def _with_similar_name(self, target: Target) -> list[Target]:
        for depth, name in enumerate(target.path):
            outer, inner = target.path[:depth], target.path[depth + 1 :]
            if self.resolver.resolve(target.module, (*outer, name)).state == "missing":
                owner = self.resolver.resolve(target.module, outer).symbol
                close = difflib.get_close_matches(name, self._names_in(owner), n=3, cutoff=0.65)
                return [replace(target, path=(*outer, other, *inner)) for other in close]
        return []

    def _names_in(self, owner: Symbol | None) -> list[str]:
        if owner is None:
            return []
        if owner.kind == "class":
            return sorted(self.resolver.classes.names(owner))
        scope = self.resolver.scope(owner.module)
        return sorted([*scope.names, *scope.lazy]) if scope else []

    def _find_overriders(self, cls: Symbol, name: str) -> list[str]:
        found = set()
        for file, child, members in self.catalog.subclasses(cls.path[-1]):
            if f" {name} " not in members:
                continue
            symbol = self.resolver.resolve(module_name(file), [child]).symbol
            if symbol is None or symbol.kind != "class":
                continue
            # The catalog knows bases only by their last names, which two classes may share.
            if any(ancestor.name == str(cls) for ancestor in self.resolver.classes.ancestors(symbol)[1:]):
                found.add(f"{symbol}.{name}")
        return sorted(found)

    @cached_property
    def _modules(self) -> list[str]:
        return [module_name(path) for path in self.tree.paths if path.endswith(".py")]
