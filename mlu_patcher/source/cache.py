"""The cache folder. Every entry is one file that is checked when read, so no locks are needed."""

import hashlib
import json
import os
import shutil
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from mlu_patcher.cache_folder import ANALYSES, PARTS, cache_folder


def fingerprint(*parts: str | bytes | memoryview) -> str:
    """A digest that is fit to be a file's name."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.encode("utf-8", "surrogateescape") if isinstance(part, str) else part)
        digest.update(b"\0")
    return digest.hexdigest()[:32]


def remember(key: tuple[str, ...], compute: Callable[[], object]) -> Any:
    """Compute a result once for all runs. `key` must cover every input.

    The result is as JSON gives it back, whether it was cached or not.
    """
    entry = Entry(*key)
    try:
        return entry.read()
    except LookupError:
        pass
    return entry.write(compute())


class Entry:
    """One result in the cache, for a caller that computes many at once, or keeps only some."""

    def __init__(self, *key: str) -> None:
        name = fingerprint(_analyser_version(), *key)
        self._path = f"{cache_folder()}/{ANALYSES}/{name[0]}/{name}"

    def read(self) -> Any:
        """Raises LookupError if it is absent or damaged."""
        try:
            with open(self._path, "rb", buffering=0) as stream:
                return json.loads(zlib.decompress(stream.read()))
        except (OSError, ValueError, zlib.error):
            raise LookupError(self._path) from None

    def write(self, result: object) -> Any:
        """Gives back what `read` will."""
        encoded = json.dumps(result, separators=(",", ":"), check_circular=False).encode()
        _store(self._path, encoded)
        return json.loads(encoded)


def _store(path: str, encoded: bytes) -> None:
    """In place, since a first run writes thousands. Half an entry fails zlib's checksum, and counts as absent."""
    with suppress(OSError):  # A read-only cache only costs time.
        if not os.path.isdir(folder := os.path.dirname(path)):
            os.makedirs(folder, exist_ok=True)
        with open(path, "wb") as stream:
            stream.write(zlib.compress(encoded, 1))


def size_of(part: str) -> int:
    """The bytes in one of the cache's folders."""
    return sum(path.stat().st_size for path in (cache_folder() / part).rglob("*") if path.is_file())


def clear() -> None:
    """Only our own folders go: the variable may name a folder that holds other things."""
    for part in PARTS:
        with suppress(FileNotFoundError):
            shutil.rmtree(cache_folder() / part)


@cache
def _analyser_version() -> str:
    """An analysis is only good for the code, and the Python grammar, that made it."""
    package = Path(__file__).parent.parent
    patterns = ("syntax.py", "manifest/*.py", "editing/**/*.py", "source/**/*.py", "check/**/*.py")
    files = sorted(file for pattern in patterns for file in package.glob(pattern))
    return fingerprint(str(sys.version_info[:2]), *map(Path.read_bytes, files))
