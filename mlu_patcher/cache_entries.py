"""Writing and checking the cache's entries. Each is one file that is checked when read, so no locks are needed."""

import hashlib
import os
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache

from mlu_patcher.cache_folder import ENTRY_MARK
from mlu_patcher.files import AnyPath, forget_folder_modes, is_public, write_atomically

_PACKAGE = os.path.dirname(__file__)


class CacheEntry:
    def __init__(self, path: str, key: bytes = b"", sources: Sequence[AnyPath] = ()) -> None:
        """Its path and key must together cover all that the data is made from, `code_stamp` included.

        Other users can read it only if `sources` names the files that it is made from, and they can read those.
        """
        self._path, self._key, self._sources = path, key, sources

    def read(self) -> bytes | None:
        """None if it is absent, damaged, out of date, or written by a user who could not have changed our code."""
        with suppress(OSError), open(self._path, "rb", buffering=0) as stream:
            if _is_trusted(os.fstat(stream.fileno()).st_uid):
                header, data = stream.read(len(ENTRY_MARK) + 32), stream.readall()
                if header == self._header(data, self._is_shared()):
                    return data
        return None

    def write(self, data: bytes, beside: tuple[str, bytes] | None = None) -> None:
        """`beside` is the path and content of a plain file that is made from the same sources."""
        forget_folder_modes()
        is_shared = self._is_shared()
        if store(self._path, self._header(data, is_shared), data, is_shared=is_shared) and beside:
            store(*beside, is_shared=is_shared)

    def _is_shared(self) -> bool:
        return bool(self._sources) and all(map(is_public, self._sources))

    def _header(self, data: bytes, is_shared: bool) -> bytes:
        """It covers who may read the sources, so that the entry is written anew when that changes."""
        about = (os.path.basename(self._path), is_shared, len(data), zlib.crc32(data))
        return ENTRY_MARK + hashlib.sha256(ascii(about).encode() + self._key).digest()


def store(path: AnyPath, *chunks: bytes, is_shared: bool) -> bool:
    """Whether the file could be written. A read-only cache only costs time."""
    try:
        write_atomically(path, *chunks, mode=0o644 if is_shared else 0o600)
    except OSError:
        return False
    return True


def fingerprint(*parts: str | bytes | memoryview) -> str:
    """A digest that is fit to be a file's name."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.encode("utf-8", "surrogatepass") if isinstance(part, str) else part)
        digest.update(b"\0")
    return digest.hexdigest()[:32]


def name_for(*parts: object) -> str:
    """A file's name. Pythons that share a cache do not take turns at overwriting one entry."""
    return hashlib.sha256(ascii((sys.implementation.cache_tag, parts)).encode()).hexdigest()[:32]


@cache
def code_stamp() -> bytes:
    """A digest of this Python's version and all of our code, which takes a few milliseconds.

    It is of the content: an edit can keep a file's size and time, and building an image changes the time.
    """
    digest = hashlib.sha256(ascii((sys.implementation.cache_tag, tuple(sys.version_info))).encode())
    for file in sorted(_python_files(_PACKAGE)):
        with open(file, "rb", buffering=0) as stream:
            digest.update(os.fsencode(file.removeprefix(_PACKAGE)) + b"\0" + stream.readall())
    return digest.digest()


def _python_files(folder: str) -> Iterator[str]:
    for entry in list(os.scandir(folder)):
        if entry.name.endswith(".py") and entry.name[0] != ".":
            yield entry.path
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _python_files(entry.path)


def _is_trusted(owner: int) -> bool:
    """Entries decide what code runs, and a cache can be shared with other users."""
    return not hasattr(os, "geteuid") or owner in (os.geteuid(), 0) or owner == os.stat(__file__).st_uid
