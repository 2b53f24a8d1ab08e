"""Which imports are under way, since a replacement cannot be loaded in the middle of some of them."""

import ast
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import decode_source
from itertools import count
from types import ModuleType
from typing import Any

from mlu_patcher.pycode import syntax
from mlu_patcher.runtime.refusal import describe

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
    """Whether Python has stopped this thread's import, because it and another each wait for the other's."""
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
    """Make the module an attribute of its package.

    Python does this only after we return, but a replacement may say `package.module.name` now.
    """
    parent, _, child = name.rpartition(".")
    if parent in sys.modules and sys.modules.get(name) is module:
        setattr(sys.modules[parent], child, module)


def evict(name: str) -> ModuleType | None:
    module = sys.modules.pop(name, None)
    parent, _, child = name.rpartition(".")
    if module is not None and parent in sys.modules and vars(sys.modules[parent]).get(child) is module:
        delattr(sys.modules[parent], child)
    return module


# Making a patch's imports from vLLM before its code runs, where a failure in that code could not be tried again.


def try_import(module: str, name: str | None) -> None:
    """Import a name, and raise NotReady if a half-loaded module prevents it. Other errors are left to the patch."""
    try:
        imported = __import__(module, fromlist=[name or "__name__"])
        if name and name != "*":
            getattr(imported, name)
    except (ImportError, AttributeError) as error:
        if any(is_watched(half_loaded.__name__) for half_loaded in half_loaded_in(error)):
            raise NotReady(describe(error)) from error
    except NotReady:
        raise
    except Exception:
        return


def half_loaded_in(error: Exception) -> list[ModuleType]:
    """The modules that the error is about, and that are still being imported."""
    owner, name = getattr(error, "obj", None), getattr(error, "name", None)
    named = [owner.__name__, f"{owner.__name__}.{name}"] if isinstance(owner, ModuleType) else [name]
    return [sys.modules[name] for name in named if name and is_unfinished(sys.modules.get(name))]


def try_optional_imports(source: bytes) -> None:
    """Make ahead of time the imports from vLLM that a module has in a `try` or `with`.

    A module's `try` would take a half-loaded vLLM for one that lacks the name, and go on without it.
    """
    importing = stack()
    if PATCH_CODE in importing and importing[0] != PATCH_CODE and (b"try" in source or b"suppress" in source):
        with suppress(*syntax.UNPARSABLE):
            for module, name in list(_optional_imports(syntax.parse(decode_source(source)))):
                if module.partition(".")[0] == "vllm":
                    try_import(module, name)


def _optional_imports(tree: ast.Module) -> Iterator[tuple[str, str | None]]:
    blocks = (node for node in syntax.walk_scope(tree.body) if isinstance(node, ast.Try | ast.With))
    for node in (statement for block in blocks for statement in block.body):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield from ((node.module, alias.name) for alias in node.names)
