"""The import hook: tells the runtime when a module of a patched package, or of a patch's own, is imported."""

import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any, Protocol

from mlu_patcher.manifest.locate import ask_finders
from mlu_patcher.runtime.hook import imports
from mlu_patcher.runtime.objects.modules import family_of

Ask = Callable[[str, Sequence[str] | None], ModuleSpec | None]  # What the import system would find without us.


class Listener(Protocol):
    def find_module(self, name: str, path: Sequence[str] | None, ask: Ask) -> ModuleSpec | None:
        """A module of a patched package is looked for."""

    def run_module(self, name: str, module: ModuleType, loader: Any) -> None:
        """A module of a patched package is to be executed."""

    def code_to_run_as_main(self, name: str, loader: Any) -> CodeType | None:
        """`python -m` wants the code of such a module, to run it by itself."""

    def helper_finished(self, name: str) -> None:
        """A module of a set or package with replacements in it has been imported."""


class Watcher:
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
        self._authors.update(map(family_of, replacement_modules))
        self._top_level_names = {name.partition(".")[0] for name in self._patched_packages | self._authors}

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        package = name.partition(".")[0]
        if package not in self._top_level_names:
            return None
        is_patched, is_authors = package in self._patched_packages, family_of(name) in self._authors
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
