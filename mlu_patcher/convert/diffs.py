"""What a diff or a fork changes in vLLM. Unlike `patch`, this never guesses between two places for a hunk."""

import filecmp
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from unidiff.errors import UnidiffParseError
from unidiff.patch import Hunk, PatchedFile, PatchSet

from mlu_patcher.analysis.names.resolver import Modules, module_name
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.decoding import encoding_of
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.releases.specs import package_in
from mlu_patcher.releases.trees import MAX_FILE_BYTES, Folder, Tree

_MOST_CONTEXT_DROPPED = 2  # Lines at each end, as `patch` allows.
SUFFIXES = (".patch", ".diff")
MAX_BYTES = 256 << 20
_NO_FILE = "/dev/null"
_ONLY_IN = re.compile(r"^Only in (.*): (.*)$", re.MULTILINE)
# From a mail's first line to its first file. A commit message may quote a diff.
_MAIL_HEADING = re.compile(r"^From [0-9a-f]{40,64} .*?(?=^diff --git |\Z)", re.MULTILINE | re.DOTALL)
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
    loosely, shift, done = [], 0, 0
    for number, hunk in enumerate(hunks, 1):
        expected = hunk.source_start - bool(hunk.source_length) + shift
        fit = _closest_fit(lines, hunk, expected, done)
        if fit is None:
            raise HunkMismatch(hunk, number, _why_not(lines, hunk))
        start, dropped, old, new = fit
        if dropped:
            loosely.append(heading_of(hunk))
        lines[start : start + len(old)] = new
        shift += len(new) - len(old) + (0 if dropped else start - expected)
        done = start
    return Applied("".join(f"{line}\n" for line in lines), loosely)


def _closest_fit(
    lines: list[str], hunk: Hunk, expected: int, earliest: int
) -> tuple[int, int, list[str], list[str]] | None:
    """Where it starts, how much context had to go, and the lines before and after."""
    for dropped, old, new in _with_less_context(hunk):
        start = _position(lines, old, None if dropped else expected, earliest)
        if start is not None:
            return start, dropped, old, new
        if _occurrences(lines, new):  # With less context, a hunk that is there already might go in twice.
            break
    return None


def _sides(hunk: Hunk) -> tuple[list[str], list[str]]:
    old, new = ([line.value.removesuffix("\n") for line in side] for side in (hunk.source_lines(), hunk.target_lines()))
    return old, new


def _with_less_context(hunk: Hunk) -> Iterator[tuple[int, list[str], list[str]]]:
    """A fix from another release may have other lines around it. One line of context always stays."""
    old, new = _sides(hunk)
    kinds = [line.is_context for line in hunk if line.is_context or line.is_added or line.is_removed]
    leading, trailing = (side.index(False) if False in side else 0 for side in (kinds, kinds[::-1]))
    for dropped in range(_MOST_CONTEXT_DROPPED + 1):
        first, last = (max(min(dropped, context - 1), 0) for context in (leading, trailing))
        yield dropped, old[first : len(old) - last], new[first : len(new) - last]


def _position(lines: list[str], old: list[str], expected: int | None, earliest: int) -> int | None:
    """Where the diff says, or else the one other place that has these lines."""
    if expected is not None and 0 <= expected <= len(lines) and lines[expected : expected + len(old)] == old:
        return expected
    found = _occurrences(lines, old, earliest)
    return found[0] if len(found) == 1 else None


def _occurrences(lines: list[str], wanted: list[str], earliest: int = 0) -> list[int]:
    starts = (index for index in range(earliest, len(lines)) if wanted and lines[index] == wanted[0])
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
    for path in paths:
        _Diff(path, tree, label, changes).apply()
    return changes


class _Diff:
    def __init__(self, path: Path, tree: Tree, label: str, changes: FileChanges) -> None:
        self._path, self._tree, self._label, self._changes = path, tree, label, changes
        self._text = _read(path)
        try:
            self._files = list(PatchSet(_MAIL_HEADING.sub("", self._text)))
        except UnidiffParseError as error:
            raise PatchError(f"{short_path(path)} is not a whole unified diff: {str(error).strip()[:200]}") from None
        self._prefixes = self._find_prefixes()

    def apply(self) -> None:
        only_in = _ONLY_IN.findall(self._text)
        if not self._files and not only_in:
            raise PatchError(f"{short_path(self._path)} holds no unified diff: make it with `git diff` or `diff -u`")
        for file in self._files:
            self._apply_to(file)
        for folder, name in only_in:
            self._changes.left.append(
                UnconvertedChange(f"{folder}/{name}", "the diff lacks its text: make it with `diff -ruN`")
            )

    def _apply_to(self, file: PatchedFile) -> None:
        base, path = self._base_and_path(file)
        is_deleted = _name(file.target_file) == _NO_FILE or self._is_dated_as_absent(file)
        if path is None:
            self._changes.left.append(
                UnconvertedChange(_name(file.source_file if is_deleted else file.target_file), NOT_IN_PACKAGE)
            )
        elif not path.endswith(".py") or file.is_binary_file or file.is_symlink:
            self._changes.left.append(UnconvertedChange(f"vllm/{path}", NOT_PYTHON))
        elif is_deleted:
            self._delete(path)
        elif len(file) or base != path:  # Otherwise only its mode changes.
            self._patch(file, base, path)
        if base and "rename from" in str(file.patch_info):
            self._delete(base)

    def _base_and_path(self, file: PatchedFile) -> tuple[str | None, str | None]:
        """The package's file that the hunks start from, and the one that they give."""
        old, new = self._in_package(file.source_file), self._in_package(file.target_file)
        if re.search("^(rename|copy) from ", str(file.patch_info), re.MULTILINE):
            return old, new
        if old and self._text_of(old) is not None:  # As in `diff -u vllm/model.py mine.py`.
            return old, old
        path = new or old  # As in `diff -u model.py.orig model.py`.
        return None if file.is_added_file and self._text_of(path or "") is None else path, path

    def _patch(self, file: PatchedFile, base: str | None, path: str) -> None:
        """`base` is the file that the hunks start from, if any."""
        where = f"{short_path(self._path)}: vllm/{base or path}"
        text = "" if base is None else self._text_of(base)
        if text is None:
            raise PatchError(f"{where}: vLLM {self._label} has no such file")
        try:
            applied = apply_hunks(text, list(file))
        except HunkMismatch as mismatch:
            advice = "name the vLLM that the diff was made for with `--vllm`, and then `rebase` the edits"
            raise PatchError(f"{where}: on vLLM {self._label}, {mismatch}\n{advice}") from None
        self._changes.put(path, applied.text, self._path)
        for heading in applied.loosely:
            self._changes.remarks.append(
                f"vllm/{path}: the hunk {heading} fits only with less context, so read its edit"
            )

    def _delete(self, path: str) -> None:
        """A file that an earlier diff of the series has added simply goes."""
        if self._changes.texts.pop(path, None) is None or self._tree.has_file(path):
            self._changes.left.append(UnconvertedChange(f"vllm/{path}", DELETED))

    def _text_of(self, path: str) -> str | None:
        if path in self._changes.texts:
            return self._changes.texts[path]
        return self._tree.text(path) if path.endswith(".py") and self._tree.has_file(path) else None

    @staticmethod
    def _is_dated_as_absent(file: PatchedFile) -> bool:
        """Whether it has the date by which `diff -N` marks a deleted file."""
        return bool(file.is_removed_file and re.match(r"1970-01-01|1969-12-31", file.target_timestamp or ""))

    def _in_package(self, written: str) -> str | None:
        parts = _parts(written)
        for prefix in self._prefixes:
            if tuple(parts[: len(prefix)]) == prefix and len(parts) > len(prefix) and ".." not in parts[len(prefix) :]:
                return "/".join(parts[len(prefix) :])
        return None

    def _find_prefixes(self) -> list[tuple[str, ...]]:
        """What stands for the package's folder in this diff's names, longest first."""
        names = [_parts(name) for file in self._files for name in (file.source_file, file.target_file)]
        cuts = [(tuple(parts[:depth]), "/".join(parts[depth:])) for parts in names for depth in range(len(parts))]
        named = {prefix for prefix, _ in cuts if prefix[-1:] == ("vllm",)}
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


def _read(path: Path) -> str:
    with path.open("rb") as stream:
        data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise PatchError(f"{short_path(path)} is larger than 256 MiB")
    # A file that is no Python may be in any encoding. In one that is, these bytes are refused later.
    return data.decode(encoding_of(data), "surrogateescape").replace("\r\n", "\n")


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
