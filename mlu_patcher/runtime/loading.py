"""Importing the objects that a patch names, at a moment when vLLM may be half loaded."""

import copy
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.names import Reference, mangle
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime import imports
from mlu_patcher.runtime.imports import NotReady
from mlu_patcher.runtime.refusal import Refusal, describe
from mlu_patcher.runtime.set_modules import absolute_name


class Loader:
    def __init__(self, retry: Callable[[], None]) -> None:
        self._retry = retry

    def replacement(self, patch: Patch) -> Any:
        if patch.replacement is None:
            return copy.deepcopy(patch.value)
        return self.load(patch, patch.replacement, "replacement-missing")

    def load(self, patch: Patch, reference: Reference, code_if_missing: str) -> Any:
        with self.guarding(patch, f"importing `{reference.module}`"):
            name = absolute_name(reference.module, patch)
            try:
                module = import_module(name)
            except ModuleNotFoundError as error:
                if f"{name}.".startswith(f"{error.name}."):
                    raise Refusal(patch, code_if_missing, f"there is no module `{reference.module}`") from None
                raise
            if imports.is_unfinished(module) and module in imports.running_modules():
                # Until its own definition has run, the name may be absent or still mean the original.
                defined = getattr(vars(module).get(reference.path[0]), "__module__", None) == name
                if not defined and name.partition(".")[0] != patch.target.package:
                    self.wait_for(module)
                    raise NotReady(f"`{reference.module}` is still being imported")
            try:
                return _member(module, reference.path)
            except AttributeError:
                if imports.is_unfinished(module) and name.partition(".")[0] != patch.target.package:
                    raise NotReady(f"`{reference.module}` is still being imported") from None
                if imports.is_watched(name):
                    raise
                raise Refusal(patch, code_if_missing, f"`{reference}` does not exist") from None

    @contextmanager
    def guarding(self, patch: Patch, doing: str) -> Iterator[None]:
        """Run users' code, and tell what is broken from what is merely too early."""
        try:
            with imports.under_way(imports.OUR_OWN):
                yield
        except (NotReady, Refusal, PatchError):
            raise
        except Exception as error:
            unresolved_name = isinstance(error, ImportError | AttributeError)
            if type(error).__name__ == "_DeadlockError":  # Python's way to make one of two importing threads yield.
                raise NotReady("another thread is importing what it needs") from error
            if unresolved_name and (self._wait_for_culprit(error) or imports.stack()):
                raise NotReady(describe(error)) from error
            code = "import-missing" if unresolved_name else None
            raise Refusal(patch, code, f"{doing} raised {describe(error)}") from error

    def wait_for(self, module: ModuleType) -> None:
        imports.when_finished(module, self._retry)

    def _wait_for_culprit(self, error: Exception) -> bool:
        owner, name = getattr(error, "obj", None), getattr(error, "name", None)
        named = [owner.__name__, f"{owner.__name__}.{name}"] if isinstance(owner, ModuleType) else [name]
        culprits = [sys.modules[name] for name in named if name and imports.is_unfinished(sys.modules.get(name))]
        for module in culprits:
            self.wait_for(module)
        return bool(culprits)


def home_module(patch: Patch) -> ModuleType | None:
    return sys.modules.get(absolute_name(patch.replacement.module, patch)) if patch.replacement else None


def _member(owner: Any, path: tuple[str, ...]) -> Any:
    for name in path:
        if isinstance(owner, type):  # A donor class's descriptor, not what it gives.
            owner = inspect.getattr_static(owner, mangle(name, owner.__name__))
        else:
            owner = getattr(owner, name)
    return owner
