"""Importing a patch's code as it was when the process read it, whatever has become of the files since."""

import os
import sys
from collections.abc import Iterable, Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from types import ModuleType

from mlu_patcher.errors import PatchError
from mlu_patcher.runtime.hook.import_ahead import try_optional_imports
from mlu_patcher.runtime.log import warn_once
from mlu_patcher.runtime.objects.modules import SETS_PACKAGE
from mlu_patcher.runtime.snapshots import Snapshot
from mlu_patcher.runtime.sources import shown_text


class SetChanged(PatchError):
    """A module of the old version would read data of the new one."""


class PinnedFinder:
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
                warn_once(_goes_on(snapshot))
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
            warn_once(_goes_on(snapshot))
            shown_text.show(self.path, lambda: decode_source(self.get_data(self.path)))  # Triton compiles that text.
        try_optional_imports(self.get_data(self.path))
        super().exec_module(module)


def _goes_on(snapshot: Snapshot) -> str:
    return f"{snapshot.label} has changed since this process read it; it goes on with the version that it started with"


PINNED = PinnedFinder()
