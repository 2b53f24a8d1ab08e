"""Which imports are under way, since a replacement cannot be loaded in the middle of some of them."""

import sys
import threading
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from itertools import count
from types import ModuleType
from typing import Any

PATCH_CODE = ""  # Stands in a stack for a replacement or predicate that we are loading or calling.
_bootstrap: Any = import_module("importlib._bootstrap")
_stacks: dict[int, list[str]] = {}
_clock = count(1)


class NotReady(Exception):
    """What a patch needs is half imported. It may work once that import ends."""


def now() -> int:
    """A number that tells which of two events came first."""
    return next(_clock)


def stack() -> list[str]:
    """The watched modules that this thread is importing, outermost first."""
    return _stacks.get(threading.get_ident(), [])


class UnderWay:
    """Puts a module on this thread's stack for the length of a `with`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        _stacks.setdefault(threading.get_ident(), []).append(self._name)

    def __exit__(self, *error: object) -> None:
        names = stack()
        names.pop()
        if not names:
            del _stacks[threading.get_ident()]


def is_watched(name: str) -> bool:
    """Whether any thread is importing this module within our sight."""
    return any(name in names for names in list(_stacks.values()))


def forget_other_threads() -> None:
    for thread in set(_stacks) - {threading.get_ident()}:
        del _stacks[thread]


def is_unfinished(module: object) -> bool:
    return isinstance(module, ModuleType) and getattr(module.__spec__, "_initializing", False)


def locked_by_this_thread() -> list[str]:
    """All the modules that this thread is importing, watched or not. Python holds a lock for each."""
    locks = {name: reference() for name, reference in list(_bootstrap._module_locks.items())}
    return [name for name, lock in locks.items() if lock is not None and lock.owner == threading.get_ident()]


def is_deadlock(error: BaseException) -> bool:
    """Python's way to make one of two threads yield when each imports what the other is importing."""
    return isinstance(error, _bootstrap._DeadlockError)


def when_finished(spec: Any, callback: Callable[[str], None]) -> None:
    """Hear of the end of an import without standing in for its loader, or when it has begun already.

    The only trace that CPython leaves then is to clear a flag on the spec. Should that ever change,
    functions still forward, and the next import picks their patches up.
    """
    if type(spec) is ModuleSpec:
        spec.__class__ = _AnnouncingSpec
    if type(spec) is _AnnouncingSpec:
        vars(spec).setdefault("callbacks", {})[callback] = None


class _AnnouncingSpec(ModuleSpec):
    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name != "_initializing" or value:
            return
        object.__setattr__(self, "__class__", ModuleSpec)
        callbacks = vars(self).pop("callbacks")
        if self.name in sys.modules:  # Otherwise the import has failed.
            bind_on_parent(self.name, sys.modules[self.name])
            for callback in callbacks:
                callback(self.name)


def bind_on_parent(name: str, module: ModuleType) -> None:
    """Python does this only after we return, but a replacement may say `package.module.name` now."""
    parent, _, child = name.rpartition(".")
    if parent in sys.modules and sys.modules.get(name) is module:
        setattr(sys.modules[parent], child, module)


def evict(name: str) -> ModuleType | None:
    module = sys.modules.pop(name, None)
    parent, _, child = name.rpartition(".")
    if module is not None and parent in sys.modules and vars(sys.modules[parent]).get(child) is module:
        delattr(sys.modules[parent], child)
    return module
