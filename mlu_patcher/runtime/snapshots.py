"""The files of a set or a package as they were when this process read them. The digest is made from these."""

import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from mlu_patcher.cache_folder import cache_folder
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.discovery import SUFFIXES
from mlu_patcher.manifest.locate import top_level_roots
from mlu_patcher.manifest.patch import Patch, PatchSet

MOST_FILES = 50_000


class Stamp(NamedTuple):
    """Changes whenever the file does, and sometimes when it does not."""

    inode: int
    size: int
    modified: float
    changed: int


class File(NamedTuple):
    stamp: Stamp
    checksum: bytes
    source: bytes | None  # Of Python alone, which is imported from here.


class Snapshot:
    def __init__(self, label: str, root: str, paths: Iterable[str]) -> None:
        self.label, self.root = label, root
        self.files = {path: file for path in sorted(paths) if (file := _read(path))}
        # A manifest counts by what it says, which the digest of each patch has.
        counted = [(path[len(root) :], file.checksum) for path, file in self.files.items() if not is_manifest(path)]
        self.digest = hashlib.sha256(ascii(counted).replace("\\\\", "/").encode()).hexdigest()

    def has_changed(self, path: str) -> bool:
        if stamp_of(path) == self.files[path].stamp:
            return False
        now = _read(path)
        return now is None or now.checksum != self.files[path].checksum


def of_set(patch_set: PatchSet, patches: Iterable[Patch]) -> Snapshot:
    label, folder = f"the set `{patch_set.name}`", str(patch_set.folder)
    if not patch_set.is_one_file:
        return Snapshot(label, folder, _files_at([folder], label))
    named = {reference.module.lstrip(".").partition(".")[0] for patch in patches for reference in patch.references}
    return Snapshot(label, folder, _named_files(folder, {"__init__", *named} if named else set(), label))


def of_package(name: str) -> Snapshot:
    """Only its Python. A package may build kernels in its own folder, which then differs from node to node."""
    label, roots = f"the package `{name}`", list(map(str, top_level_roots(name)))
    paths = (path for path in _files_at(roots, label) if path.endswith(".py"))
    return Snapshot(label, os.path.dirname(roots[0]) if roots else "", paths)


def is_manifest(path: str) -> bool:
    return path.lower().endswith(SUFFIXES)


def stamp_of(path: str | os.PathLike[str]) -> Stamp | None:
    """None if it is no regular file."""
    with suppress(OSError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            return Stamp(status.st_ino, status.st_size, status.st_mtime, status.st_ctime_ns)
    return None


def _read(path: str) -> File | None:
    """None for what this process could not run either."""
    stamp = stamp_of(path)
    if stamp is None:
        return None
    with suppress(OSError), open(path, "rb") as stream:
        if path.endswith(".py"):
            source = stream.read()
            return File(stamp, hashlib.sha256(source.replace(b"\r\n", b"\n")).digest(), source)
        checksum = hashlib.sha256()
        while chunk := stream.read(1 << 20):
            checksum.update(chunk)
        return File(stamp, checksum.digest(), None)
    return None


def _named_files(folder: str, words: set[str], label: str) -> set[str]:
    """A manifest that is a set by itself may lie in any folder. Its files are those that it or they name."""
    try:
        unnamed = {name for name in os.listdir(folder) if name[0] != "." and not is_manifest(name)}
    except OSError:
        return set()
    found: set[str] = set()
    while named := {name for name in unnamed if words.issuperset(re.findall(r"\w+", name.partition(".")[0]))}:
        unnamed -= named
        paths = list(_files_at([os.path.join(folder, name) for name in named], label))
        found.update(paths)
        for file in filter(None, (_read(path) for path in paths if path.endswith(".py"))):
            words = words.union(re.findall(r"\w+", (file.source or b"").decode(errors="replace")))
    return found


def _files_at(roots: list[str], label: str) -> Iterator[str]:
    """Hidden names are left out, as for manifests, and so is what we write ourselves."""
    ours = [str(cache_folder()), os.environ.get("MLU_PATCHER_REPORT_DIR") or os.devnull]
    visited = {os.path.realpath(folder) for folder in ours}
    waiting, count = list(roots), 0
    while waiting:
        path = waiting.pop()
        if not os.path.isdir(path):
            count += 1
            yield path
        elif (real := os.path.realpath(path)) not in visited or path in roots:
            visited.add(real)
            with suppress(OSError):
                names = sorted(name for name in os.listdir(path) if name[0] != "." and name != "__pycache__")
                waiting += [os.path.join(path, name) for name in names]
        if count > MOST_FILES:
            raise PatchError(f"{label} has more than {MOST_FILES:,} files, and the digest has to read them all")
