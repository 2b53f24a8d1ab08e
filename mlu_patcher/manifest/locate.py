"""Finding a module's file without running it or its parent packages."""

import os
import sys
from collections.abc import Iterable
from importlib.machinery import ModuleSpec
from pathlib import Path


def ask_finders(name: str, path: Iterable[str] | None) -> ModuleSpec | None:
    """What the import system would find, were mlu-patcher's own hooks not there."""
    for finder in list(sys.meta_path):
        if _role_of(finder):
            continue
        find_spec = getattr(finder, "find_spec", None)
        if find_spec and (spec := find_spec(name, path, None)):
            return spec  # type: ignore[no-any-return]
    return None


def start_up_file_has_run() -> bool:
    return any(_role_of(finder) == "waits for vLLM" for finder in sys.meta_path)


def _role_of(finder: object) -> object:
    """Our own import finders say what they are for."""
    return getattr(finder, "mlu_patcher_role", None)


def top_level_roots(name: str) -> list[Path]:
    """The folders of a top-level package, or the file of a top-level module."""
    spec = getattr(sys.modules.get(name), "__spec__", None) or ask_finders(name, None)
    if spec is None:
        return []
    if spec.submodule_search_locations is not None:
        return [Path(folder) for folder in spec.submodule_search_locations]
    return [Path(spec.origin)] if spec.origin and spec.has_location else []


def file_below(root: Path, parts: Iterable[str]) -> Path | None:
    """A module's source file, or the folder of a package that has no `__init__.py`."""
    stem = os.path.join(root, *parts)
    for candidate in (os.path.join(stem, "__init__.py"), stem + ".py"):
        if os.path.isfile(candidate):
            return Path(candidate)
    return Path(stem) if os.path.exists(stem) else None


def find_module(name: str) -> Path | None:
    top, *rest = name.split(".")
    return next(filter(None, (file_below(root, rest) for root in top_level_roots(top))), None)


def installed_vllm() -> Path | None:
    return next((root for root in top_level_roots("vllm") if (root / "__init__.py").is_file()), None)
