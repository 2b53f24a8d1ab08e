"""What a diff or a fork changes in vLLM. Unlike `patch`, this never guesses between two places for a hunk."""

import filecmp
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from unidiff.patch import PatchedFile

from mlu_patcher.analysis.names.resolver import Modules, module_name
from mlu_patcher.convert.diff_text import DiffCommit, Hunk, header_of, hunks_of, read_commits
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.releases.specs import package_in
from mlu_patcher.releases.trees import MAX_FILE_BYTES, Folder, Tree

_MOST_CONTEXT_DROPPED = 2  # Lines at each end, as `patch` allows.
SUFFIXES = (".patch", ".diff")
_NO_FILE = "/dev/null"
_EPOCH = ("1970-01-01", "1969-12-31")  # The date by which `diff -N` marks a file as absent.
_KERNELS = "csrc"  # Beside the package, in a checkout.


class UnconvertedChange(NamedTuple):
    """A change that cannot be converted."""

    file: str
    reason: str


@dataclass
class FileChanges:
    texts: dict[str, str] = field(default_factory=dict)  # Each Python file's new text, by its path in the package.
    origins: dict[str, Path] = field(default_factory=dict)  # The diff or the fork that changes it.
    left: list[UnconvertedChange] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def put(self, path: str, text: str, origin: Path) -> None:
        self.texts[path], self.origins[path] = text, origin


DELETED = "it is deleted, and a patch cannot take a module away"
NOT_PYTHON = "it is no Python module"
NOT_IN_PACKAGE = "it is outside the `vllm` package"
_NAME_ITS_VLLM = "name the vLLM that the diff was made for with `--vllm`, and then `rebase` the edits"


class HunkMismatch(Exception):
    def __init__(self, hunk: Hunk, number: int, reason: str) -> None:
        super().__init__(f"hunk {number} ({heading_of(hunk)}) {reason}")


class Applied(NamedTuple):
    text: str
    loosely: list[str]  # The headings of the hunks whose context did not all match.


def heading_of(hunk: Hunk) -> str:
    return f"@@ -{hunk.source_start},{hunk.source_length} +{hunk.target_start},{hunk.target_length} @@"


def apply_hunks(text: str, hunks: Sequence[Hunk]) -> Applied:
    lines = text.removesuffix("\n").split("\n") if text else []
    loosely, shift = [], 0
    for number, hunk in enumerate(hunks, 1):
        fit = _closest_fit(lines, hunk, hunk.source_start - bool(hunk.source_length) + shift)
        if fit is None:
            raise HunkMismatch(hunk, number, _why_not(lines, hunk))
        start, dropped, old, new = fit
        if dropped:
            loosely.append(heading_of(hunk))
        lines[start : start + len(old)] = new
        shift += len(new) - len(old)
    return Applied("".join(f"{line}\n" for line in lines), loosely)


def _closest_fit(lines: list[str], hunk: Hunk, expected: int) -> tuple[int, int, list[str], list[str]] | None:
    """Where it starts, how much context had to go, and the lines before and after."""
    kinds, whole = _context_flags(hunk), _sides(hunk)[0]
    if kinds[:1] == [True] and not kinds[-1] and lines[-len(whole) :] == whole:
        expected = len(lines) - len(whole)  # To git, context that is only above a change means the end of the file.
    for dropped, old, new in _with_less_context(hunk):
        start = _position(lines, old, None if dropped else expected)
        if start is not None:
            return start, dropped, old, new
        if _occurrences(lines, new):  # With less context, a hunk that is there already might go in twice.
            break
    return None


def _sides(hunk: Hunk) -> tuple[list[str], list[str]]:
    old, new = ([line[1:] for line in hunk.lines if line[0] != other] for other in "+-")
    return old, new


def _context_flags(hunk: Hunk) -> list[bool]:
    return [line[0] not in "+-" for line in hunk.lines]


def _with_less_context(hunk: Hunk) -> Iterator[tuple[int, list[str], list[str]]]:
    """A fix from another release may have other lines around it. One line of context always stays."""
    old, new = _sides(hunk)
    kinds = _context_flags(hunk)
    leading, trailing = (side.index(False) if False in side else 0 for side in (kinds, kinds[::-1]))
    for dropped in range(_MOST_CONTEXT_DROPPED + 1):
        first, last = (max(min(dropped, context - 1), 0) for context in (leading, trailing))
        yield dropped, old[first : len(old) - last], new[first : len(new) - last]


def _position(lines: list[str], old: list[str], expected: int | None) -> int | None:
    """Where the diff says, or else the one other place that has these lines."""
    if expected is not None and 0 <= expected <= len(lines) and lines[expected : expected + len(old)] == old:
        return expected
    found = _occurrences(lines, old)
    return found[0] if len(found) == 1 else None


def _occurrences(lines: list[str], wanted: list[str]) -> list[int]:
    starts = (index for index in range(len(lines)) if wanted and lines[index] == wanted[0])
    return [index for index in starts if lines[index : index + len(wanted)] == wanted]


def _why_not(lines: list[str], hunk: Hunk) -> str:
    old, new = _sides(hunk)
    if len(found := _occurrences(lines, old)) > 1:
        return (
            f"fits on lines {found[0] + 1} and {found[1] + 1}, but not where it says: make the diff with more context"
        )
    if _occurrences(lines, new):
        return "is there already"
    absent = next((line for line in old if line not in lines), None)
    return (
        f"does not fit: there is no line `{absent.strip()}`"
        if absent
        else "does not fit: its lines are in another order"
    )


def is_diff(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def read_diffs(paths: Sequence[Path], tree: Tree, label: str) -> FileChanges:
    """Each applies to what those before it leave. `label` names the tree's vLLM in errors."""
    changes = FileChanges()
    texts: dict[str, str | None] = {}
    for path in paths:
        _Diff(path, tree, label, changes, texts).apply()
    for name, text in texts.items():
        if text is not None:
            changes.texts[name] = text
        elif tree.has_file(name):  # One that the series itself has added simply goes.
            changes.left.append(UnconvertedChange(f"vllm/{name}", DELETED))
    return changes


class _Diff:
    def __init__(self, path: Path, tree: Tree, label: str, changes: FileChanges, texts: dict[str, str | None]) -> None:
        """`texts` has the files that the series has changed so far, with None for a deleted one."""
        self._path, self._tree, self._label, self._changes, self._texts = path, tree, label, changes, texts
        self._commits = read_commits(path)
        self._prefixes = self._find_prefixes()

    def apply(self) -> None:
        for commit in self._commits:
            for files in _simultaneous(commit.files):
                self._apply_together(files)
            self._list_the_rest(commit)

    def _list_the_rest(self, commit: DiffCommit) -> None:
        for line, reason in commit.unread:
            self._leave(short_path(self._path), f"`{line[:200]}`: {reason}")
        for name in commit.quoted:
            reason = "a commit message quotes a diff of it, which is not applied"
            if self._in_package(name):
                self._leave(_name(name), reason)
            else:
                self._changes.remarks.append(f"{_name(name)}: {reason}")

    def _apply_together(self, files: list[PatchedFile]) -> None:
        """A copy or a rename starts from the file as it was before them all, and two files may swap names."""
        moved = [(file, self._in_package(file.source_file)) for file in files if _is_copied(file)]
        sources = {path: self._text_of(path) for _, path in moved if path}
        renamed = {path for file, path in moved if path and "\nrename from " in header_of(file)}
        rewritten = {self._in_package(file.target_file) for file in files if not _is_copied(file)}
        for path in sorted(renamed - rewritten):
            self._delete(path)
        for file in files:
            self._apply_to(file, sources)

    def _apply_to(self, file: PatchedFile, sources: dict[str, str | None]) -> None:
        old, new = self._in_package(file.source_file), self._in_package(file.target_file)
        # The names may differ, as in `diff -u vllm/model.py mine.py` and `diff -u model.py.orig model.py`.
        path = new if _is_copied(file) else old if old and self._text_of(old) is not None else new or old
        is_deleted = _name(file.target_file) == _NO_FILE or (
            file.is_removed_file and (file.target_timestamp or "").startswith(_EPOCH)
        )
        if path is None:
            self._leave(_name(file.source_file if is_deleted else file.target_file), NOT_IN_PACKAGE)
        elif is_deleted:
            self._delete(path)
        elif not _is_python(path) or file.is_binary_file or file.is_symlink:
            self._leave(f"vllm/{path}", NOT_PYTHON)
        elif _is_copied(file) and not (old and _is_python(old)):
            self._leave(f"vllm/{path}", f"it starts from {_name(file.source_file)}, which is no module of vLLM's")
        elif old and _is_copied(file):
            self._require_absent(path)
            self._patch(file, sources[old], old, path)
        elif _is_added(file, self._text_of(path)):
            self._require_absent(path)
            self._patch(file, "", path, path)
        elif len(file):
            self._patch(file, self._text_of(path), path, path)
        if path and "\nold mode " in header_of(file):
            self._changes.remarks.append(f"vllm/{path}: its mode changes, which means nothing to an import")

    def _patch(self, file: PatchedFile, text: str | None, base: str, path: str) -> None:
        """The hunks start from `text`, which is that of the file `base`."""
        where = f"{short_path(self._path)}: vllm/{base}"
        if text is None:
            raise PatchError(f"{where}: vLLM {self._label} has no such file")
        try:
            applied = apply_hunks(text, hunks_of(file))
        except HunkMismatch as mismatch:
            raise PatchError(f"{where}: on vLLM {self._label}, {mismatch}\n{_NAME_ITS_VLLM}") from None
        self._texts[path], self._changes.origins[path] = applied.text, self._path
        for heading in applied.loosely:
            self._changes.remarks.append(
                f"vllm/{path}: the hunk {heading} fits only with less context, so read its edit"
            )

    def _require_absent(self, path: str) -> None:
        if self._text_of(path) is not None:
            problem = f"the diff adds this file, but on vLLM {self._label} it is there already"
            raise PatchError(f"{short_path(self._path)}: vllm/{path}: {problem}\n{_NAME_ITS_VLLM}")

    def _delete(self, path: str) -> None:
        if self._text_of(path) is None:
            self._leave(f"vllm/{path}", DELETED if _is_python(path) else NOT_PYTHON)
        else:
            self._texts[path] = None

    def _leave(self, file: str, reason: str) -> None:
        self._changes.left.append(UnconvertedChange(file, reason))

    def _text_of(self, path: str) -> str | None:
        if path in self._texts:
            return self._texts[path]
        return self._tree.text(path) if _is_python(path) and self._tree.has_file(path) else None

    def _in_package(self, written: str) -> str | None:
        parts = _parts(written)
        for prefix in self._prefixes:
            if tuple(parts[: len(prefix)]) == prefix and len(parts) > len(prefix) and ".." not in parts[len(prefix) :]:
                return "/".join(parts[len(prefix) :])
        return None

    def _find_prefixes(self) -> list[tuple[str, ...]]:
        """What stands for the package's folder in this diff's names, longest first."""
        files = (file for commit in self._commits for file in commit.files)
        names = [_parts(name) for file in files for name in (file.source_file, file.target_file)]
        cuts = [(tuple(parts[:depth]), "/".join(parts[depth:])) for parts in names for depth in range(len(parts))]
        named = {prefix for prefix, _ in cuts if prefix[-1:] == ("vllm",) and _NOT_THE_PACKAGE.isdisjoint(prefix[:2])}
        known = {prefix for prefix, rest in cuts if self._text_of(rest) is not None}
        # A checkout may be called `vllm` too, and files under its `tests` have the names of modules.
        if named:
            depths = {len(prefix) for prefix in named & known}
            found = {prefix for prefix in named if not depths or len(prefix) in depths}
        else:
            found = {prefix for prefix in known if not _NOT_THE_PACKAGE.intersection(prefix[-1:])}
            found = {prefix for prefix in found if not any(prefix[:depth] in found for depth in range(len(prefix)))}
        return sorted(found, key=len, reverse=True)


_NOT_THE_PACKAGE = {"tests", "benchmarks", "examples", "tools", "docs", "csrc"}  # Folders of vLLM's repository.


def _simultaneous(files: list[PatchedFile]) -> Iterator[list[PatchedFile]]:
    """Diffs that were joined with `cat` come apart where a file has a second turn."""
    group: list[PatchedFile] = []
    written: set[str] = set()
    changed: set[str] = set()  # In place, so that one diff cannot rename them too.
    for file in files:
        source = re.search(r"^(rename|copy) from (.*)", header_of(file), re.MULTILINE)
        is_used_up = source and source[1] == "rename" and _name(source[2]) in changed
        if _name(file.path) in written or is_used_up:
            yield group
            group, written, changed = [], set(), set()
        group.append(file)
        written.add(_name(file.path))
        if not source and "\ndissimilarity index " not in header_of(file):
            changed.add(_name(file.path))
    yield group


def _is_copied(file: PatchedFile) -> bool:
    """Or renamed."""
    return bool(re.search("^(rename|copy) from ", header_of(file), re.MULTILINE))


def _is_added(file: PatchedFile, present: str | None) -> bool:
    """`@@ -0,0` alone may also be new first lines with no context, but only if the diff shows that there was a file."""
    if _name(file.source_file) == _NO_FILE:
        return True
    was_there = re.search(r"^index 0*[1-9a-f]", header_of(file), re.MULTILINE) or (
        file.source_timestamp and not file.source_timestamp.startswith(_EPOCH)
    )
    return file.is_added_file and (present is None or (present != "" and not was_there))


def _name(written: str) -> str:
    """A file's name. git writes one with unusual letters in quotes, and its bytes as escapes."""
    name = written.strip()
    if not name.startswith('"'):
        return name
    escaped = name.strip('"').encode("utf-8", "surrogateescape")
    return escaped.decode("unicode_escape", "replace").encode("latin-1", "replace").decode("utf-8", "replace")


def _parts(written: str) -> list[str]:
    name = _name(written)
    return [] if name == _NO_FILE else [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]


def read_fork(folder: Path, upstream: Modules) -> FileChanges:
    fork, tree, changes = Folder(package_in(folder.expanduser()).resolve()), upstream.trees["vllm"], FileChanges()
    for path in filter(_is_python, fork.paths):
        data = fork.read(path)
        if len(data) > MAX_FILE_BYTES:
            raise PatchError(f"{fork.file(path)} is larger than 16 MiB")
        if not tree.has_file(path) or data != tree.read(path):
            changes.put(path, fork.text(path), folder)
    for path in filter(_is_python, tree.paths):
        if not fork.has_file(path) and not upstream.may_be_built(module_name(path)):
            changes.left.append(UnconvertedChange(f"vllm/{path}", DELETED))
    changes.left += _other_files(fork.root, tree)
    return changes


def _is_python(path: str) -> bool:
    return path.endswith(".py")


def _other_files(package: Path, tree: Tree) -> Iterator[UnconvertedChange]:
    """Of a release, only the Python is at hand. Its other files can be compared if it is a folder too."""
    for name, folder in (("vllm", package), (_KERNELS, package.parent / _KERNELS)):
        files = [path for path in _files_in(folder) if path.suffix != ".py"]
        if isinstance(tree, Folder):
            other = tree.root if name == "vllm" else tree.root.parent / name
            changed = (path for path in files if not _is_same(folder / path, other / path))
            yield from (UnconvertedChange(f"{name}/{path.as_posix()}", NOT_PYTHON) for path in changed)
        else:
            yield from _not_compared(name, files)


def _not_compared(folder: str, files: list[Path]) -> Iterator[UnconvertedChange]:
    by_suffix: dict[str, list[Path]] = {}
    for path in files:
        by_suffix.setdefault(path.suffix, []).append(path)
    for suffix, paths in sorted(by_suffix.items()):
        more = f", like {len(paths) - 1} more `*{suffix}` there" if len(paths) > 1 else ""
        reason = f"{NOT_PYTHON}{more}; name upstream's folder with `--vllm` to see if it has changed"
        yield UnconvertedChange(f"{folder}/{paths[0].as_posix()}", reason)


def _files_in(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "__pycache__")
        yield from (Path(parent, name).relative_to(folder) for name in sorted(files) if name != "py.typed")


def _is_same(first: Path, second: Path) -> bool:
    return first.is_file() and second.is_file() and filecmp.cmp(first, second, shallow=False)
