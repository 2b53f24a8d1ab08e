"""The import hook: tells the runtime when a module of a patched package starts and ends."""

import ast
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

from mlu_patcher.manifest.locate import ask_finders


class Watcher:
    def __init__(self) -> None:
        self.packages = {"vllm"}
        self._asking: set[tuple[int, str]] = set()

    def install(self) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in self.packages:
            return None
        question = (threading.get_ident(), name)
        if question in self._asking:  # Another tool's hook is passing the question on, as we do.
            return None
        self._asking.add(question)
        try:
            spec = ask_finders(name, path)
        finally:
            self._asking.discard(question)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = WatchingLoader(spec.loader)  # type: ignore[assignment]
        return spec


WATCHER = Watcher()


def wake(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    WATCHER.install()
    return WATCHER.find_spec(name, path)


class WatchingLoader:
    """Stands in for the real loader until the module runs."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        from mlu_patcher.runtime.process import PROCESS

        spec: Any = module.__spec__
        if spec.loader is self:
            spec.loader = module.__loader__ = self._loader
        with PROCESS.importing(spec.name, module):
            self._loader.exec_module(module)

    def get_code(self, name: str) -> CodeType | None:
        """`python -m` runs this code itself, so the patches must go in from inside it."""
        from mlu_patcher.runtime.process import PROCESS

        patched = PROCESS.patcher.names_patched_in(name)
        source = self._loader.get_source(name) if patched else None
        if source is None:
            return self._loader.get_code(name)  # type: ignore[no-any-return]
        tree = ast.parse(source)
        defined = [i + 1 for i, node in enumerate(tree.body) if patched & _names_bound(node)]
        guard = next(
            (i for i, node in enumerate(tree.body) if _is_main_guard(node)), max(defined, default=len(tree.body))
        )
        hook = f"__import__('sys').modules['{PROCESS.__module__}'].PROCESS.ran_as_main({name!r}, globals())"
        tree.body[guard:guard] = ast.parse(hook).body
        return compile(tree, self._loader.get_filename(name), "exec", dont_inherit=True)


def _names_bound(node: ast.stmt) -> set[object]:
    stored = (inner for inner in ast.walk(node) if isinstance(getattr(inner, "ctx", None), ast.Store))
    return {getattr(node, "name", None), *(getattr(inner, "id", None) for inner in stored)}


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "__name__" in (test := ast.unparse(node.test)) and "'__main__'" in test
