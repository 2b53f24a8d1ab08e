"""The files of a set or a package as they were when this process read them, and the digest that is made from them."""

import ast
import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.cache_folder import cache_folder
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.discovery import SUFFIXES
from mlu_patcher.manifest.locate import top_level_roots
from mlu_patcher.manifest.patch import Patch, PatchSet
from mlu_patcher.pycode import syntax

MOST_FILES = 50_000


class FileStamp(NamedTuple):
    """A file's metadata. It changes whenever the file does, and sometimes when it does not."""

    inode: int
    size: int
    modified: float
    changed: int


class SnapshotFile(NamedTuple):
    """One file as it was read."""

    stamp: FileStamp
    checksum: bytes
    source: bytes | None  # Of Python alone, which is imported from here.


class Snapshot:
    """The files of a set or package as they were read, and their digest."""

    def __init__(self, label: str, root: str, paths: Iterable[str], *, is_whole_folder: bool = False) -> None:
        self.label, self.root, self.is_whole_folder = label, root, is_whole_folder
        self.files = {path: file for path in sorted(paths) if (file := _read(path))}
        counted = [(path[len(root) :], file.checksum) for path, file in self.files.items()]
        self.digest = hashlib.sha256(ascii(counted).replace("\\\\", "/").encode()).hexdigest()

    @cached_property
    def data_files(self) -> list[str]:
        """Those that its Python may read: a library, or one whose name or suffix is in that Python. Not a README."""
        python = b"\n".join(file.source or b"" for file in self.files.values())
        suffixes = {path: os.path.splitext(path)[1] or os.path.basename(path) for path in self.files}
        read = {one for one in set(suffixes.values()) - {".py"} if one in (".so", ".pyd") or os.fsencode(one) in python}
        return [path for path, suffix in suffixes.items() if suffix in read]

    def has_changed(self, path: str) -> bool:
        if stamp_of(path) == self.files[path].stamp:
            return False
        now = _read(path)
        return now is None or now.checksum != self.files[path].checksum


def of_set(patch_set: PatchSet, patches: Iterable[Patch]) -> Snapshot:
    """A snapshot of a set without its manifests. They count by what they say, which the digest of each patch has."""
    label, folder = f"the set `{patch_set.name}`", str(patch_set.folder)
    if not patch_set.is_one_file:
        paths = {path for path in _files_at([folder], label) if not path.lower().endswith(SUFFIXES)}
    else:
        modules = [reference.module for patch in patches for reference in patch.references]
        paths = _named_files(folder, [module for module in modules if module.startswith(".")], label)
    paths = {path for path in paths if not _is_our_output(path)}
    return Snapshot(label, folder, paths, is_whole_folder=not patch_set.is_one_file)


def of_package(name: str) -> Snapshot:
    """A snapshot of a package's Python alone. It may build kernels in its own folder, which differ between nodes."""
    label, roots = f"the package `{name}`", list(map(str, top_level_roots(name)))
    archive = next((str(above) for root in roots for above in Path(root).parents if above.is_file()), None)
    if archive:
        return Snapshot(label, archive, [archive])
    paths = (path for path in _files_at(roots, label) if path.endswith(".py"))
    return Snapshot(label, os.path.dirname(roots[0]) if roots else "", paths)


def stamp_of(path: str | os.PathLike[str]) -> FileStamp | None:
    """A file's stamp, or None if it is no regular file."""
    with suppress(OSError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            return FileStamp(status.st_ino, status.st_size, status.st_mtime, status.st_ctime_ns)
    return None


def _read(path: str) -> SnapshotFile | None:
    """A file as it is now. None for what this process could not run either."""
    stamp = stamp_of(path)
    if stamp is None:
        return None
    with suppress(OSError), open(path, "rb") as stream:
        if path.endswith(".py"):
            source = stream.read()
            return SnapshotFile(stamp, hashlib.sha256(source.replace(b"\r\n", b"\n")).digest(), source)
        checksum = hashlib.sha256()
        while chunk := stream.read(1 << 20):
            checksum.update(chunk)
        return SnapshotFile(stamp, checksum.digest(), None)
    return None


def _named_files(folder: str, modules: list[str], label: str) -> set[str]:
    """The files that these modules name, directly or not.

    A manifest that is a set by itself may lie in any folder. Its files are those that it or they name.
    """
    found: set[str] = set()
    waiting = dict.fromkeys([".__init__", *modules] if modules else [])
    seen = set()
    while waiting:
        name = waiting.popitem()[0].lstrip(".").partition(".")[0]
        if name in seen or not name.isidentifier():
            continue
        seen.add(name)
        stem = os.path.join(folder, name)
        for path in (path for path in _files_at([stem, f"{stem}.py"], label) if path.endswith(".py")):
            texts = list(_names_in(path))
            waiting.update(dict.fromkeys(text for text in texts if text.startswith(".")))
            beside = (os.path.normpath(os.path.join(os.path.dirname(path), text)) for text in texts)
            found.update([path, *(file for file in beside if file.startswith(folder) and os.path.isfile(file))])
    return found


def _names_in(path: str) -> Iterator[str]:
    """A module's relative imports, and its string literals, which may name a module or a file."""
    file = _read(path)
    with suppress(*syntax.UNPARSABLE):
        for node in ast.walk(syntax.parse(decode_source(file.source if file and file.source else b""))):
            if isinstance(node, ast.ImportFrom) and node.level:
                yield from (f".{node.module or alias.name}" for alias in node.names)
            elif text := syntax.text_of(node):
                yield text


def _is_our_output(path: str) -> bool:
    """Whether stdout or stderr goes to this file, as with `vllm serve > server.log`."""
    with suppress(OSError):
        status = os.stat(path)
        return any(os.path.samestat(status, os.fstat(descriptor)) for descriptor in (1, 2))
    return False


def _files_at(roots: list[str], label: str) -> Iterator[str]:
    """The files below these roots, without hidden names (as for manifests) and what we write ourselves."""
    ours = {os.path.realpath(cache_folder()), os.path.realpath(os.environ.get("MLU_PATCHER_REPORT_DIR") or os.devnull)}
    waiting: list[tuple[str, tuple[str, ...]]] = [(root, ()) for root in roots]  # Each with the folders above it.
    for _ in range(MOST_FILES):
        if not waiting:
            return
        path, above = waiting.pop()
        if not os.path.isdir(path):
            yield path
        elif (real := os.path.realpath(path)) not in above and not (above and real in ours):
            with suppress(OSError):
                names = (name for name in os.listdir(path) if name[0] != "." and name != "__pycache__")
                waiting += [(os.path.join(path, name), (*above, real)) for name in names]
    raise PatchError(f"{label} has more than {MOST_FILES:,} files, and the digest has to read them all")


# The digest


def digest_of_patch(patch: Patch, snapshots: Iterable[Snapshot]) -> str:
    """A fingerprint of one patch and of the files that it may run.

    Paths, comments in manifests and what is imported so far do not count, so that processes agree.

    Nor does `ignore`: where it matters, it shows in whether the patch is applied.
    """
    code = [(key, str(reference)) for key, reference in patch.keyed_references]
    edits = [edit.meaning for edit in patch.edits], [name for name, _ in patch.using]
    files = [snapshot.digest for snapshot in snapshots]
    return combined_digest((patch.id, str(patch.target), patch.action, patch.scope, patch.value, code, edits, files))


def combined_digest(parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
