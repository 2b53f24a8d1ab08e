"""Second names for functions whose own name now leads to a replacement, so that they still pickle.

Such a function gets the module `mlu_patcher._earlier.vllm/utils#0` in place of `vllm.utils`. In this
process that leads back to the function. In any other it leads to whatever the real name means there.
"""

import sys
from collections.abc import Sequence
from functools import reduce
from importlib import import_module
from importlib.machinery import ModuleSpec
from itertools import count
from types import FunctionType, ModuleType
from typing import Any
from weakref import WeakValueDictionary

__path__: list[str] = []
_by_second_name: WeakValueDictionary[tuple[str, str], FunctionType] = WeakValueDictionary()
_owners: set[tuple[str, str]] = set()  # The classes on the way to an admitted method.


def add_second_name(function: FunctionType) -> None:
    real_module, qualified_name = str(function.__module__), function.__qualname__
    if "<" in qualified_name or real_module.startswith(__name__):  # No name ever led to it, or one does.
        return
    for number in count():
        module = f"{__name__}.{real_module.replace('.', '/')}#{number}"
        if _by_second_name.setdefault((module, qualified_name), function) is function:
            break
    path = qualified_name.split(".")
    _owners.update((module, ".".join(path[:length])) for length in range(1, len(path)))
    sys.modules.setdefault(module, _Shadow(module))
    function.__module__ = module


class _Shadow(ModuleType):
    """Stands for a real module, or with `path` for a class in it."""

    def __init__(self, module: str, path: Sequence[str] = ()) -> None:
        super().__init__(module)
        self._path = path

    def __getattr__(self, name: str) -> Any:
        path = [*self._path, name]
        key = (self.__name__, ".".join(path))
        if key in _by_second_name:
            return _by_second_name[key]
        if key in _owners:
            return _Shadow(self.__name__, path)
        if name.startswith("__") and not self._path:  # Tools that look at every module ask for these.
            raise AttributeError(name)
        real_module = self.__name__.removeprefix(f"{__name__}.").partition("#")[0].replace("/", ".")
        return reduce(getattr, path, import_module(real_module))


class _ShadowFinder:
    """For a process that unpickles such a function."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name.startswith(f"{__name__}.") else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Shadow(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """A shadow has no code."""


sys.meta_path.append(_ShadowFinder())
