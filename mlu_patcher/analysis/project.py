"""The user's manifests and Python, as every command reads them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.lock import Lock
from mlu_patcher.analysis.users import UserSearch
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.decoding import read_text
from mlu_patcher.manifest.errors import did_you_mean_id
from mlu_patcher.manifest.patch import Patch, PatchSet


@dataclass(frozen=True)
class Project:
    """`patches` and `checked` are reported on. The other patches and files are read for what they do to those."""

    patches: list[Patch]
    all_patches: list[Patch]  # With those of the discovered sets, in the runtime's order.
    undiscovered: list[PatchSet]
    disabled: frozenset[Patch]  # Discovered patches that MLU_PATCHER_DISABLE turns off.
    based_on: str | None = None  # The vLLM that all Python under `code_paths` works with today.
    code_paths: tuple[Path, ...] = ()
    is_discovered: bool = False  # No set was named or found in the project.
    by_path: Mapping[Path, PythonFile] = field(default_factory=dict)  # Every file that has been read.
    checked: tuple[PythonFile, ...] = ()
    drafts: Mapping[Path, str] = field(default_factory=dict)  # Unwritten files, which hide those on disk.
    other_yaml: tuple[Path, ...] = ()  # Beside the manifests of `all_patches`. It may name the project's code too.
    lock: Lock = field(default_factory=Lock)
    # If there are any, a check has the findings with one of these codes in one of these files, and may lack others.
    asked_codes: frozenset[str] = frozenset()
    asked_files: frozenset[Path] = frozenset()

    @cached_property
    def earlier_baselines(self) -> dict[str, set[Path]]:
        """The other vLLMs that the lock compares checked files with, each with those files.

        Code that is gone from its place may have been renamed, so it is looked for in all files.
        """
        found: dict[str, set[Path]] = {}
        of_copies = ((copy.level_with, copy) for copy in self.lock.copies if copy.original)
        for name, (file, within, *_) in [*of_copies, *((since, key) for key, since in self.lock.left)]:
            if name != self.based_on and self.covers(file):
                found.setdefault(name, set()).update(self.by_path if self.has_lost(file, within) else [file])
        return found

    def has_lost(self, path: Path, within: str) -> bool:
        """Whether a file, or a function or class in it, is known to be gone."""
        file = self.by_path.get(path)
        if file is None:
            return not path.exists()
        return (
            bool(within) and not file.facts.problem and all(".".join(one.path) != within for one in file.facts.blocks)
        )

    def with_patches(self, exchanged: Mapping[Patch, list[Patch]]) -> "Project":
        """The project as it would be with some patches exchanged for others."""

        def exchange(patches: list[Patch]) -> list[Patch]:
            return [new for patch in patches for new in exchanged.get(patch, [patch])]

        return replace(self, patches=exchange(self.patches), all_patches=exchange(self.all_patches))

    def with_files(self, files: Iterable[PythonFile], checked: Iterable[PythonFile]) -> "Project":
        """The project with more files read, and with others to report on."""
        by_path = {file.path: file.as_drafted(self.drafts) for file in files if file.path not in self.by_path}
        by_path = {**self.by_path, **by_path}
        return replace(self, by_path=by_path, checked=tuple(dict.fromkeys(by_path[file.path] for file in checked)))

    def with_drafts(self, drafts: Mapping[Path, str]) -> "Project":
        """The project as it would be once these are written. Later drafts do not change the result."""
        by_path = {path: file.as_drafted(drafts) for path, file in self.by_path.items()}
        checked = tuple(by_path[file.path] for file in self.checked)
        return replace(self, by_path=by_path, checked=checked, drafts=dict(drafts))

    @cached_property
    def files(self) -> dict[str, PythonFile]:
        """By module. A package hides a file of the same name."""
        ordered = sorted(self.by_path.values(), key=lambda file: file.module == file.package)
        return {file.module: file for file in ordered}

    @cached_property
    def packages(self) -> set[str]:
        return {file.top_package for file in self.files.values()}

    @cached_property
    def stored(self) -> set[str]:
        """The attributes that its code sets or defines, on anything."""
        return {name for file in self.files.values() for name in file.facts.stored}

    @cached_property
    def supplied_modules(self) -> dict[str, list[PythonFile]]:
        """What its code puts into `sys.modules`, each with the files that do."""
        found: dict[str, list[PythonFile]] = {}
        for file in self.files.values():
            for name in file.facts.supplied_modules:
                found.setdefault(name, []).append(file)
        return found

    def users_of(self, file: PythonFile, *path: str) -> Iterator[Path]:
        """The other files that may use a definition or variable of this one, or with no path the module itself."""
        return self._user_search.users_of(file, path)

    @cached_property
    def _user_search(self) -> UserSearch:
        texts = {}
        for path in {*(patch.manifest for patch in self.all_patches), *self.other_yaml}:
            with suppress(PatchError):  # What cannot be read names nothing at run time either.
                texts[path] = self.drafts[path] if path in self.drafts else read_text(path)
        return UserSearch(self.by_path.values(), texts)

    def covers(self, file: Path) -> bool:
        """Whether `--based-on` is said of this file."""
        return any(path == file or path in file.parents for path in self.code_paths)

    def named(self, name: str) -> list[Patch]:
        """By id, or else by target."""
        found = [patch for patch in self.patches if name in (patch.id, patch.full_id)]
        if not found:
            found = [patch for patch in self.patches if str(patch.target) == name]
        if found:
            return found
        names = {one for patch in self.patches for one in (patch.id, patch.full_id, str(patch.target))}
        advice = did_you_mean_id(name, names) or "`mlu-patcher list` shows them"
        raise PatchError(f"no patch has the id `{name}`; {advice}")
