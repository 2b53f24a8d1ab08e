"""Importable names for the files beside a manifest."""

import re
import sys
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec
from importlib.util import resolve_name, spec_from_file_location
from pathlib import Path

from mlu_patcher.manifest.discovery import discover
from mlu_patcher.manifest.patch import Patch, PatchSet
from mlu_patcher.manifest.settings import read_settings
from mlu_patcher.runtime import log
from mlu_patcher.runtime.hook import imports
from mlu_patcher.runtime.hook.pinned import PINNED
from mlu_patcher.runtime.objects.modules import LIBRARIES, SETS_PACKAGE, family_of

_packages: dict[Path, str] = {}  # By a set's folder.
_resolved: dict[tuple[str, Path], str] = {}  # By a relative name and its manifest.


def register(sets: Iterable[PatchSet]) -> None:
    """Name each set's package after the set, not its path, so that other machines agree."""
    for patch_set in sets:
        if patch_set.folder not in _packages:
            name = f"{SETS_PACKAGE}.{_as_identifier(patch_set.name)}"
            while name in _packages.values():
                name += "_"
            _packages[patch_set.folder] = name
            log.name_files_in(name, patch_set.name, patch_set.folder)


def keep_only(sets: Iterable[PatchSet]) -> None:
    _resolved.clear()
    for folder in set(_packages) - {patch_set.folder for patch_set in sets}:
        package = _packages.pop(folder)
        for name in [name for name in list(sys.modules) if f"{name}.".startswith(f"{package}.")]:
            imports.evict(name)


def absolute_name(module: str, patch: Patch) -> str:
    if not module.startswith("."):
        return module
    if (name := _resolved.get((module, patch.manifest))) is None:
        folders, package = patch.folders, patch.patch_set.package
        if package is None or any("." in folder for folder in folders):
            package, folders = _packages[patch.patch_set.folder], tuple(map(_as_identifier, folders))
        name = _resolved[module, patch.manifest] = resolve_name(module, ".".join([package, *folders]))
    return name


def home_of(patch: Patch) -> str | None:
    """The module that the patch's author wrote for it. None for a `value`, or code from vLLM or a library.

    Nor has `core` one: it saves no original, and looking for those takes time.
    """
    if patch.replacement is None or patch.patch_set.is_core:
        return None
    try:
        module = absolute_name(patch.replacement.module, patch)
    except ImportError:  # Loading the replacement reports it.
        return None
    family = family_of(module)
    return None if family in LIBRARIES or family == patch.target.package else module


class SetFinder:
    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        parent, _, child = name.rpartition(".")
        if parent == SETS_PACKAGE:
            if name not in _packages.values():  # A child process may unpickle before it imports vLLM.
                register(discover(read_settings().disabled))
            folders = [folder for folder, package in _packages.items() if package == name]
        elif parent.startswith(SETS_PACKAGE):
            inside = (entry for folder in path or () for entry in Path(folder).glob("*"))
            folders = [entry for entry in inside if _as_identifier(entry.name) == child and entry.is_dir()]
        else:
            return None
        return _package_spec(name, folders[0]) if folders else None


def _package_spec(name: str, folder: Path) -> ModuleSpec | None:
    if pinned := PINNED.spec_for(name, str(folder / "__init__.py")):
        return pinned
    if (folder / "__init__.py").is_file():
        return spec_from_file_location(name, folder / "__init__.py")
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [str(folder)]
    return spec


def _as_identifier(name: str) -> str:
    return re.sub(r"\W", lambda match: f"_{ord(match[0]):x}_", name) or "_"
