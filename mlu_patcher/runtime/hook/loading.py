"""Importing the objects that a patch names, at a moment when vLLM may be half loaded."""

import copy
import inspect
import sys
import types
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.names import Reference, mangle, no_module
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.hook import imports
from mlu_patcher.runtime.hook.imports import NotReady, half_loaded_in, try_import
from mlu_patcher.runtime.hook.set_modules import SetChanged, absolute_name, replacement_module_of
from mlu_patcher.runtime.objects.modules import from_imports, helpers_of, imports_made_by, scopes_of, top_package_of
from mlu_patcher.runtime.refusal import PatchRefusal, describe

_T = TypeVar("_T")


class PatchLoader:
    """Imports replacements and predicates, and turns their errors into refusals or into NotReady."""

    def __init__(self, retry: Callable[[str], None]) -> None:
        self._retry = retry
        self._cycles: dict[str, str] = {}  # Why a module's import was broken off, by its name.

    def replacement(self, patch: Patch) -> Any:
        if patch.replacement is None:
            return copy.deepcopy(patch.value)
        return self.load(patch, patch.replacement, "replacement-missing")

    def import_ahead_for(self, patch: Patch, function: Any) -> None:
        """Make the imports from vLLM that a `call` or a decorator has in its body.

        It cannot be called twice, while an import can be tried again when vLLM is no longer half loaded.
        """
        for module, name in imports_made_by(function) if imports.stack() else ():
            if top_package_of(module) in ("vllm", patch.target.package, top_package_of(replacement_module_of(patch))):
                with imports.UnderWay(imports.PATCH_CODE):
                    try_import(module, name)

    def resolve_lazy_imports(self, patch: Patch) -> bool:
        """Resolve each `lazy from vllm.x import f` before `f` is the replacement. Returns whether there was one."""
        lazy_type, replacement_module = getattr(types, "LazyImportType", None), replacement_module_of(patch)
        found = False
        for scope in scopes_of(helpers_of(replacement_module)) if lazy_type and replacement_module else ():
            for _, name, alias in from_imports(scope) or ():
                if name == patch.target.name and type(scope.get(alias)) is lazy_type:
                    scope[alias], found = self.run(patch, f"importing `{name}`", scope[alias].resolve), True
        return found

    def load(self, patch: Patch, reference: Reference, code_if_missing: str) -> Any:
        doing = f"importing `{reference.module}`"
        return self.run(patch, doing, lambda: self._load(patch, reference, code_if_missing))

    def run(self, patch: Patch, doing: str, step: Callable[[], _T]) -> _T:
        """Run users' code, and tell what is broken from what is merely too early."""
        try:
            with imports.UnderWay(imports.PATCH_CODE):
                return step()
        except SetChanged as error:
            raise PatchRefusal(patch, None, str(error)) from None
        except (NotReady, PatchRefusal, PatchError):
            raise
        except Exception as error:
            if imports.is_deadlock(error):
                raise NotReady("another thread is importing what it needs") from error
            is_unresolved_name = isinstance(error, ImportError | AttributeError)
            if is_unresolved_name and (self._wait_for_half_loaded(error) or imports.stack()):
                raise NotReady(describe(error)) from error
            code = "import-missing" if is_unresolved_name else None
            raise PatchRefusal(patch, code, f"{doing} raised {describe(error)}") from error

    def wait_for(self, module: ModuleType) -> None:
        imports.when_finished(module.__spec__, self._retry)

    def unfinished_helpers(self, patch: Patch) -> list[ModuleType]:
        """The replacement's modules that this thread is in the middle of. They may have yet to save the original."""
        replacement_module = replacement_module_of(patch)
        top_package = top_package_of(replacement_module)
        importing = [name for name in imports.locked_by_this_thread() if top_package_of(name) == top_package]
        helpers = helpers_of(replacement_module) if replacement_module and importing else []
        return [sys.modules[name] for name in helpers if name in importing and imports.is_unfinished(sys.modules[name])]

    def _load(self, patch: Patch, reference: Reference, code_if_missing: str) -> Any:
        name = absolute_name(reference.module, patch)
        module = self._import(name, patch, reference, code_if_missing)
        is_half_imported = imports.is_unfinished(module) and name.partition(".")[0] != patch.target.package
        if not reference.path:
            return module
        # Until its own definition has run, the name may be absent or still mean the original.
        if is_half_imported and getattr(vars(module).get(reference.path[0]), "__module__", None) != name:
            self.wait_for(module)
            raise NotReady(f"`{reference.module}` is still being imported")
        try:
            return _member(module, reference.path)
        except AttributeError:
            if imports.is_watched(name):  # One of vLLM's, which may define it yet.
                raise
            raise PatchRefusal(patch, code_if_missing, f"`{reference}` does not exist") from None

    def _import(self, name: str, patch: Patch, reference: Reference, code_if_missing: str) -> ModuleType:
        try:
            module = import_module(name)
        except (ImportError, AttributeError) as error:
            if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
                raise PatchRefusal(patch, code_if_missing, no_module(reference)) from None
            self._cycles[name] = describe(error)
            raise
        except Exception as error:
            if name not in self._cycles or isinstance(error, PatchError) or imports.is_deadlock(error):
                raise
            raise PatchRefusal(patch, None, _run_twice(reference, self._cycles[name], error)) from error
        self._cycles.pop(name, None)
        return module

    def _wait_for_half_loaded(self, error: Exception) -> bool:
        """Whether the error is about a module that is half imported."""
        half_loaded_modules = half_loaded_in(error)
        for module in half_loaded_modules:
            self.wait_for(module)
        return bool(half_loaded_modules)


def _run_twice(reference: Reference, cycle: str, error: Exception) -> str:
    return (
        f"an import cycle broke off `{reference.module}` ({cycle}), and running it again raised {describe(error)}; "
        "put its imports from vLLM before the code that cannot run twice"
    )


def _member(owner: Any, path: tuple[str, ...]) -> Any:
    for name in path:
        if isinstance(owner, type):  # A donor class's descriptor, not what it gives.
            owner = inspect.getattr_static(owner, mangle(name, owner.__name__))
        else:
            owner = getattr(owner, name)
    return owner
