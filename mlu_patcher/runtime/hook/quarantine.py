"""Modules that a failed patch has left half patched. They are kept from later imports until it is mended."""

import sys
from collections.abc import Iterable
from types import ModuleType

from mlu_patcher.runtime.hook import imports


class Quarantine:
    def __init__(self) -> None:
        self._modules: dict[str, ModuleType] = {}

    def take(self, names: Iterable[str], failing: str) -> None:
        """A module that stays in `sys.modules` would be handed out by the next import."""
        for name in set(names):
            if imports.is_watched(name):  # Its own import is about to fail.
                continue
            module = imports.evict(name)
            if module is not None and name != failing:
                self._modules[name] = module

    def release(self) -> None:
        """They are not imported anew, since running a module twice would register its operators twice."""
        for name in sorted(self._modules):
            if name.rpartition(".")[0] in sys.modules and name not in sys.modules:
                sys.modules[name] = self._modules[name]
                imports.bind_on_parent(name, sys.modules[name])
        self._modules.clear()
