"""Serving a patch's own module under another name, in place of a package's or where that has none.

The module keeps its own name, so its relative imports work, it runs only once, and what it defines pickles.
"""

import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from itertools import chain
from types import CodeType, ModuleType
from typing import Any

from mlu_patcher.manifest.patch import Patch, by_module
from mlu_patcher.runtime.hook import imports
from mlu_patcher.runtime.hook.finder import Ask
from mlu_patcher.runtime.hook.imports import NotReady
from mlu_patcher.runtime.hook.set_modules import absolute_name
from mlu_patcher.runtime.log import warn_once
from mlu_patcher.runtime.refusal import PatchRefusal
from mlu_patcher.runtime.slots.selection import Selection
from mlu_patcher.runtime.sources.edits import TOO_LATE


class ServedModules:
    """Serves the patches' modules that replace or add a whole module."""

    def __init__(self, selection: Selection) -> None:
        self._selection, self._states = selection, selection.states
        self.in_force: dict[str, Patch] = {}
        self._planned: dict[str, list[Patch]] = {}  # With the edits in the same modules, which they conflict with.
        self._own_folders: dict[str, list[str]] = {}  # Of each replaced package: its submodules are still there.
        self._loading: set[str] = set()
        self._modules: dict[str, ModuleType] = {}

    def adopt(self, active: Iterable[Patch]) -> None:
        planned = by_module(patch for patch in active if patch.shapes_module)
        self._planned = {name: group for name, group in planned.items() if any(map(_serves, group))}

    def may_supply(self, name: str) -> bool:
        """Whether a patch may add this module, something inside it, or a package that has it."""
        for patch in filter(self._may_supply, chain.from_iterable(self._planned.values())):
            served = patch.target.module
            if name.startswith(f"{served}.") or (patch.action.creates_target and f"{served}.".startswith(f"{name}.")):
                return True
        return False

    def may_replace(self, name: str) -> bool:
        """Whether the module that is imported under this name may be a patch's."""
        return name in self._planned or self.may_supply(name)

    def find_spec(self, name: str, path: Sequence[str] | None, ask: Ask) -> ModuleSpec | None:
        if not self._planned and not self.in_force:
            return ask(name, path)
        parent, _, child = name.rpartition(".")
        upstream = ask(name, self._own_folders.get(parent, []) if parent in self.in_force else path)
        if patch := self._choose(name, exists=upstream is not None):
            return self._spec_for(patch, upstream)
        if parent in self.in_force and (own := _own_submodule(parent, child)):
            self.in_force[name] = self.in_force[parent]
            self._own_folders[name] = _folders_of(upstream)
            return ModuleSpec(name, _AliasLoader(own, partial(import_module, own)))  # type: ignore[arg-type]
        if upstream is None and self._adds_inside(name):
            return ModuleSpec(name, None, is_package=True)
        return upstream

    def catch_up(self) -> None:
        """Withdraw the modules whose patches have gone out, and refuse the patches that have come too late."""
        for name, patch in list(self.in_force.items()):
            if not self._states.applies(patch):
                del self.in_force[name]
                if imports.evict(name):
                    warn_once(f"{patch.location}: the patch on `{name}` is off, but what has imported it keeps it")
        for name in self._planned:
            is_imported = name in sys.modules and name not in self.in_force and name not in self._loading
            if is_imported and (late := self._choose(name, exists=True)):
                message = f"the module has been imported already; {TOO_LATE}"
                self._states.fail(PatchRefusal(late, "stale-reference", message))

    def is_intact(self, name: str) -> bool:
        return sys.modules.get(name) is self._modules[name]

    def why_irreversible(self, leaving: Collection[Patch]) -> dict[Patch, str]:
        return {patch: "its module has been imported" for patch in self.in_force.values() if patch in leaving}

    def _may_supply(self, patch: Patch) -> bool:
        return _serves(patch) and self._states.applies(patch)

    def _adds_inside(self, name: str) -> bool:
        inside = (other for other in self._planned if other.startswith(f"{name}."))
        return any(self._choose(other, exists=False) for other in inside)

    def _choose(self, name: str, *, exists: bool) -> Patch | None:
        patches = self._planned.get(name, [])
        try:
            return self._selection.choose_module(patches, exists=exists)
        except NotReady as error:
            for patch in filter(self._may_supply, patches):
                self._states.fail(
                    PatchRefusal(patch, None, f"import cycle: its `when` cannot be asked, because {error}")
                )
            return None

    def _spec_for(self, patch: Patch, upstream: ModuleSpec | None) -> ModuleSpec:
        assert patch.replacement is not None
        name, own = patch.target.module, absolute_name(patch.replacement.module, patch)
        self._own_folders[name] = _folders_of(upstream)
        is_package = bool(self._own_folders[name]) or self._adds_inside(name)
        loader = _AliasLoader(own, partial(self._load, patch, is_package=is_package))
        return ModuleSpec(name, loader, is_package=is_package)  # type: ignore[arg-type]

    def _load(self, patch: Patch, *, is_package: bool) -> Any:
        name = patch.target.module
        self._loading.add(name)
        try:
            module = self._selection.loader.replacement(patch)
        except NotReady as error:
            cause = f"importing `{patch.replacement}` raised {error}"
            return self._go_without(PatchRefusal(patch, "import-missing", cause))
        except PatchRefusal as refusal:
            return self._go_without(refusal)
        finally:
            self._loading.discard(name)
        if is_package:
            _give_submodules(module, name)
        self.in_force[name], self._modules[name] = patch, module
        return module

    def _go_without(self, refusal: PatchRefusal) -> ModuleType:
        self._states.fail(refusal)
        if self._states.fatal:
            raise refusal.as_error()
        del sys.modules[refusal.patch.target.module]
        return import_module(refusal.patch.target.module)


class _AliasLoader:
    """Loads a patch's module under the target's name. Python hands out what `sys.modules` has when it is done."""

    def __init__(self, own_name: str, load: Callable[[], Any]) -> None:
        self.own_name, self._load = own_name, load

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, stand_in: ModuleType) -> None:
        # In an import cycle, others get the stand-in and may keep it.
        vars(stand_in)["__getattr__"] = self._attribute
        sys.modules[stand_in.__name__] = self._load()

    def get_code(self, name: str) -> CodeType | None:
        """The served module's code, for `python -m`."""
        spec: Any = find_spec(self.own_name)
        return spec.loader.get_code(self.own_name) if spec else None

    def _attribute(self, name: str) -> Any:
        if self.own_name not in sys.modules:
            raise AttributeError(name)
        return getattr(sys.modules[self.own_name], name)


def _serves(patch: Patch) -> bool:
    return not patch.action.edits_source


def _folders_of(spec: ModuleSpec | None) -> list[str]:
    return list(spec.submodule_search_locations or ()) if spec else []


def _give_submodules(module: ModuleType, name: str) -> None:
    """Let a served module act as the package `name`.

    `from package import child` looks for the child under the package's own name, where it may not be.
    """
    variables = vars(module)
    own_getattr = variables.get("__getattr__")

    def __getattr__(child: str) -> Any:
        if sys.modules.get(name) is module and not child.startswith("__"):
            is_under_way = imports.is_unfinished(sys.modules.get(f"{module.__name__}.{child}"))
            if not is_under_way and find_spec(f"{name}.{child}"):
                return import_module(f"{name}.{child}")
        if own_getattr:
            return own_getattr(child)
        raise AttributeError(f"module {name!r} has no attribute {child!r}")

    variables["__getattr__"] = __getattr__
    variables.setdefault("__path__", [])  # Python looks for submodules only in what has one.


def _own_submodule(package: str, child: str) -> str | None:
    """Its name in the patch's own package, if that has it."""
    own = f"{sys.modules[package].__name__}.{child}"
    return own if find_spec(own) else None
