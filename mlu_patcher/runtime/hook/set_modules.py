"""Importing a set's modules: under names that every process agrees on, and as they were when the set was read."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, resolve_name, spec_from_file_location
from pathlib import Path
from types import ModuleType

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.discovery import discover
from mlu_patcher.manifest.patch import Patch, PatchSet
from mlu_patcher.manifest.settings import read_settings
from mlu_patcher.runtime import log
from mlu_patcher.runtime.hook import imports
from mlu_patcher.runtime.hook.imports import try_optional_imports
from mlu_patcher.runtime.log import warn_once
from mlu_patcher.runtime.objects.modules import LIBRARIES, SETS_PACKAGE, show_source, top_package_of
from mlu_patcher.runtime.snapshots import Snapshot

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


def replacement_module_of(patch: Patch) -> str | None:
    """The module that the patch's author wrote for it. None for a `value`, or code from vLLM or a library.

    Nor has `core` one: it saves no original, and looking for those takes time.
    """
    if patch.replacement is None or patch.patch_set.is_core:
        return None
    try:
        module = absolute_name(patch.replacement.module, patch)
    except ImportError:  # Loading the replacement reports it.
        return None
    top_package = top_package_of(module)
    return None if top_package in LIBRARIES or top_package == patch.target.package else module


class SetFinder:
    """The import finder for the packages that stand for sets' folders."""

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


# Importing a patch's code as it was when the process read it, whatever has become of the files since.


class SetChanged(PatchError):
    """A module of the old version would read data of the new one."""


class PinnedFinder:
    """The import finder that serves patches' Python files from their snapshots."""

    def __init__(self) -> None:
        self._snapshots: dict[str, Snapshot] = {}  # By the path of each Python file.
        self._packages: dict[str, Snapshot] = {}
        self._whole_sets: list[Snapshot] = []
        self._stems: set[str] = set()

    def pin(self, sets: Iterable[Snapshot], packages: dict[str, Snapshot]) -> None:
        self._packages = packages
        snapshots = [*packages.values(), *sets]
        self._whole_sets = [one for one in snapshots if one.is_whole_folder]
        self._snapshots = {path: one for one in snapshots for path in one.files if path.endswith(".py")}
        self._stems = {os.path.basename(path).removesuffix(".py") for path in self._snapshots}
        if self not in sys.meta_path:
            finders: list[object] = list(sys.meta_path)
            sys.meta_path.insert(finders.index(PathFinder) if PathFinder in finders else len(finders), self)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        package = name.partition(".")[0]
        if package not in self._packages and not name.startswith(SETS_PACKAGE):
            # A replacement may put its own folder on Python's path.
            found = PathFinder.find_spec(name) if name in self._stems else None
            return self.spec_for(name, found.origin) if found and found.origin else None
        if path is None:
            path = [self._packages[package].root]
        on_disk = (
            PathFinder.find_spec(name, path) if package == name or name.rpartition(".")[0] in sys.modules else None
        )
        if on_disk and isinstance(on_disk.loader, ExtensionFileLoader):
            return None
        stems = [os.path.join(folder, name.rpartition(".")[2]) for folder in path]
        for file in (file for stem in stems for file in (os.path.join(stem, "__init__.py"), f"{stem}.py")):
            if spec := self.spec_for(name, file):
                return spec
        if on_disk is None:
            return self._folder_that_is_gone(name, stems)
        if on_disk.origin and on_disk.origin.endswith(".py"):
            self._refuse_if_added_later(name, on_disk.origin)
        return None

    def spec_for(self, name: str, file: str) -> ModuleSpec | None:
        snapshot = self._snapshots.get(file)
        return spec_from_file_location(name, file, loader=_PinnedLoader(name, file, snapshot)) if snapshot else None

    def _refuse_if_added_later(self, name: str, file: str) -> None:
        for snapshot in self._whole_sets:
            if file.startswith(snapshot.root + os.sep):
                warn_once(_changed_warning(snapshot))
                raise ModuleNotFoundError(f"`{name}` is not in the version of {snapshot.label} that runs", name=name)

    def _folder_that_is_gone(self, name: str, stems: list[str]) -> ModuleSpec | None:
        folders = [stem for stem in stems if any(file.startswith(stem + os.sep) for file in self._snapshots)]
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = folders
        return spec if folders else None


class _PinnedLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, snapshot: Snapshot) -> None:
        super().__init__(name, path)
        self._snapshot, self._file = snapshot, snapshot.files[path]

    def get_data(self, path: str) -> bytes:
        if path == self.path:
            return self._file.source or b""
        # Python knows bytecode by its source's time and size, which a new version may share with the old.
        if path.endswith(".pyc") and os.stat(path).st_ctime_ns <= self._file.stamp.changed:
            raise OSError("the bytecode is older than its source")
        return super().get_data(path)

    def path_stats(self, path: str) -> dict[str, float]:
        if self._snapshot.has_changed(self.path):
            raise OSError("neither read nor write bytecode")
        return {"mtime": self._file.stamp.modified, "size": self._file.stamp.size}

    def exec_module(self, module: ModuleType) -> None:
        snapshot = self._snapshot
        for path in filter(snapshot.has_changed, snapshot.data_files):
            changed = f"{snapshot.label} has changed since this process read it"
            raise SetChanged(f"{changed}, so `{self.name}` would run with another version of {path}: restart it")
        if snapshot.has_changed(self.path):
            warn_once(_changed_warning(snapshot))
            show_source(self.path, lambda: decode_source(self.get_data(self.path)))  # Triton compiles that text.
        try_optional_imports(self.get_data(self.path))
        super().exec_module(module)


def _changed_warning(snapshot: Snapshot) -> str:
    return f"{snapshot.label} has changed since this process read it; it goes on with the version that it started with"


PINNED = PinnedFinder()
