"""Which imports are under way, since a replacement cannot be loaded in the middle of some of them."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType

OUR_OWN = ""  # Stands in a stack for a replacement or predicate that we are loading.
_stacks: dict[int, list[str]] = {}


class NotReady(Exception):
    """What a patch needs is half imported. It may work once that import ends."""


def stack() -> list[str]:
    """The watched modules that this thread is importing, outermost first."""
    return _stacks.get(threading.get_ident(), [])


@contextmanager
def under_way(name: str) -> Iterator[None]:
    thread = threading.get_ident()
    names = _stacks.setdefault(thread, [])
    names.append(name)
    try:
        yield
    finally:
        names.pop()
        if not names:
            _stacks.pop(thread, None)


def is_watched(name: str) -> bool:
    return any(name in names for names in list(_stacks.values()))


def forget_other_threads() -> None:
    for thread in set(_stacks) - {threading.get_ident()}:
        del _stacks[thread]


def is_unfinished(module: object) -> bool:
    return isinstance(module, ModuleType) and getattr(module.__spec__, "_initializing", False)


def running_modules() -> Iterator[ModuleType]:
    """The modules whose top-level code is on this thread's call stack."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name == "<module>":
            module = sys.modules.get(frame.f_globals.get("__name__", ""))
            if module is not None and is_unfinished(module):
                yield module
        frame = frame.f_back


def when_finished(module: ModuleType, callback: Callable[[], None]) -> None:
    """Hear of the end of an import that began out of our sight.

    The only trace that CPython leaves then is to clear a flag on the spec. Should that ever change,
    the stand-ins still forward and the next import picks the patch up.
    """
    spec = module.__spec__
    if type(spec) is not ModuleSpec:
        return

    class Announcing(ModuleSpec):
        def __setattr__(self, name: str, value: object) -> None:
            super().__setattr__(name, value)
            if name == "_initializing" and not value:
                object.__setattr__(self, "__class__", ModuleSpec)
                if sys.modules.get(self.name) is module:
                    bind_on_parent(self.name, module)
                    callback()

    spec.__class__ = Announcing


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
