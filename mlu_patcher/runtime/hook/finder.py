"""The import hook: tells the runtime when a module of a patched package, or of a patch's own, is imported."""

import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any, Protocol

from mlu_patcher.manifest.locate import ask_finders
from mlu_patcher.runtime.hook import imports
from mlu_patcher.runtime.hook.imports import NotReady
from mlu_patcher.runtime.objects.modules import Variables, top_package_of

Ask = Callable[[str, Sequence[str] | None], ModuleSpec | None]  # What the import system would find without us.

PLATFORM_MODULE = "vllm.platforms"
_PLATFORM_NAME = "current_platform"
_PLATFORM_CHOICE = f"{PLATFORM_MODULE}.{_PLATFORM_NAME}"


class Listener(Protocol):
    """What the import hook tells the runtime."""

    def find_module(self, name: str, path: Sequence[str] | None, ask: Ask) -> ModuleSpec | None:
        """A module of a patched package is looked for."""

    def run_module(self, name: str, module: ModuleType, loader: Any) -> None:
        """A module of a patched package is to be executed."""

    def code_to_run_as_main(self, name: str, loader: Any) -> CodeType | None:
        """`python -m` wants the code of such a module, to run it by itself."""

    def helper_finished(self, name: str) -> None:
        """A module of a set or package with replacements in it has been imported."""


class Watcher:
    """The finder on `sys.meta_path` that sees the patched packages and the patches' own modules load."""

    mlu_patcher_role = "watches imports"

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._patched_packages = {"vllm"}
        self._authors: set[str] = set()
        self._top_level_names = {"vllm"}
        self._asking: set[tuple[int, str]] = set()

    def install(self) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def watch(self, patched_packages: Iterable[str], replacement_modules: Iterable[str]) -> None:
        self._patched_packages.update(patched_packages)
        self._authors.update(map(top_package_of, replacement_modules))
        self._top_level_names = {name.partition(".")[0] for name in self._patched_packages | self._authors}

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        package = name.partition(".")[0]
        if package not in self._top_level_names:
            return None
        is_patched, is_authors = package in self._patched_packages, top_package_of(name) in self._authors
        if (threading.get_ident(), name) in self._asking:  # Another tool's hook is passing the question on, as we do.
            return None
        if is_patched:
            spec = self._listener.find_module(name, path, self._ask_others)
        else:
            spec = self._ask_others(name, path) if is_authors else None
        if spec is not None and is_authors:
            imports.when_finished(spec, self._listener.helper_finished)
        if spec is not None and is_patched and hasattr(spec.loader, "exec_module"):
            spec.loader = WatchingLoader(spec.loader, self._listener)  # type: ignore[assignment]
        return spec

    def _ask_others(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        question = (threading.get_ident(), name)
        self._asking.add(question)
        try:
            return ask_finders(name, path)
        finally:
            self._asking.discard(question)


class WatchingLoader:
    """Stands in for the real loader until the module runs."""

    def __init__(self, loader: Any, listener: Listener) -> None:
        self._loader, self._listener = loader, listener

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        spec: Any = module.__spec__
        if spec.loader is self:
            spec.loader = module.__loader__ = self._loader
        self._listener.run_module(spec.name, module, self._loader)

    def get_code(self, name: str) -> CodeType | None:
        return self._listener.code_to_run_as_main(name, self._loader)


# vLLM chooses its platform when that is first asked for, and imports plugins to do so.
#
# Until it has chosen, vLLM is half loaded, though no import of its own may be under way. So the choice counts as one.


def watch_platform_choice(scope: Variables, when_chosen: Callable[[], None]) -> None:
    """Stand in for the module's `__getattr__` until the platform is known."""
    original = scope.get("__getattr__")
    if original is None:
        return

    @wraps(original)
    def __getattr__(name: str) -> Any:
        stack = imports.stack()
        if name != _PLATFORM_NAME or scope.get("__getattr__") is not __getattr__:
            return original(name)
        if _PLATFORM_CHOICE in stack:
            if imports.PATCH_CODE in stack[stack.index(_PLATFORM_CHOICE) :]:
                raise NotReady(f"it asks for `{_PLATFORM_NAME}`, which vLLM is still choosing")
            return original(name)
        with imports.UnderWay(_PLATFORM_CHOICE):
            platform = original(name)
        scope["__getattr__"] = original
        when_chosen()
        return platform

    scope["__getattr__"] = __getattr__


class Quarantine:
    """Modules that a failed patch has left half patched. They are kept from later imports until it is fixed."""

    def __init__(self) -> None:
        self._modules: dict[str, ModuleType] = {}

    def take(self, names: Iterable[str], failing: str) -> None:
        """Remove these modules from `sys.modules`, where the next import would hand them out."""
        for name in set(names):
            if imports.is_watched(name):  # Its own import is about to fail.
                continue
            module = imports.evict(name)
            if module is not None and name != failing:
                self._modules[name] = module

    def release(self) -> None:
        """Put the modules back. They are not imported anew, since that would register their operators twice."""
        for name in sorted(self._modules):
            if name.rpartition(".")[0] in sys.modules and name not in sys.modules:
                sys.modules[name] = self._modules[name]
                imports.bind_on_parent(name, sys.modules[name])
        self._modules.clear()
