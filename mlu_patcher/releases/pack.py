"""The cache's file format for the source of one vLLM, and which files go into it."""

import json
import os
import struct
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.cache_entries import fingerprint, store
from mlu_patcher.errors import PatchError
from mlu_patcher.releases.trees import BINARY_SUFFIXES, Folder, Provenance, Tree, stamp_of

# Two such releases and ty fit in 2 GB. vLLM 0.36.0 has 4,314 files and 66 MiB, of which 0.4 in one file.
MAX_FILES, MAX_SOURCE_BYTES, MAX_MODULE_BYTES = 25_000, 256 << 20, 4 << 20

_HEADER = struct.Struct("<8sII")  # The magic, the CRC of all that follows, and the length of the listing.
_MAGIC = b"mlupack2"  # Change it with the format, so that older packs are rebuilt.

# Called with a label and the total of bytes. Its context gives a function to call with each amount that is done.
Progress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]


@contextmanager
def no_progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    yield lambda _: None


class Contents(NamedTuple):
    """What goes into a pack: each file, deflated, and the version if the archive states one."""

    deflated: Mapping[str, bytes]
    version: str | None
    inflated: Mapping[str, bytes] = {}  # What checking a wheel has unpacked already, to save doing it twice.
    provenance: Provenance | None = None


class Pack(Tree):
    """Deflated files in one checksummed file. Nothing is ever extracted, so no path can escape.

    After the header come a JSON listing and the files. It is no zip, whose directory is much slower to open.
    """

    def __init__(self, data: bytes) -> None:
        magic, self._checksum, listing_length = _HEADER.unpack_from(data)
        rest = memoryview(data)[_HEADER.size :]
        if magic != _MAGIC or zlib.crc32(rest) != self._checksum:
            raise ValueError("corrupt pack")
        listing = json.loads(bytes(rest[:listing_length]))
        self.version: str | None = listing["version"]
        self.provenance = Provenance(*listing["from"]) if listing.get("from") else None
        self._extents: dict[str, list[int]] = listing["files"]
        self._body = rest[listing_length:]
        self._inflated: dict[str, bytes] = {}

    @classmethod
    def open(cls, path: Path, *, is_shared: bool = True) -> "Pack | None":
        """None if the file is absent, damaged or of another format. It is made private unless it still `is_shared`."""
        with suppress(OSError):
            if not is_shared and path.stat().st_mode & 0o077:
                path.chmod(0o600)
        try:
            return cls(path.read_bytes())
        except (OSError, ValueError, struct.error):
            return None

    @classmethod
    def create(cls, path: Path, contents: Contents, *, is_shared: bool = False) -> "Pack":
        """Make a pack, and save it for later runs. Other users can read it only if it `is_shared`."""
        extents = {}
        start = 0
        for name in sorted(contents.deflated):
            end = start + len(contents.deflated[name])
            extents[name] = [start, end]
            start = end
        listing = json.dumps({"version": contents.version, "from": contents.provenance, "files": extents}).encode()
        rest = b"".join([listing, *(contents.deflated[name] for name in extents)])
        data = _HEADER.pack(_MAGIC, zlib.crc32(rest), len(listing)) + rest
        store(path, data, is_shared=is_shared)
        pack = cls(data)
        pack._inflated.update(contents.inflated)
        return pack

    @property
    def paths(self) -> Collection[str]:
        return self._extents.keys()

    @cached_property
    def identity(self) -> str:
        return f"{self._checksum:08x} {zlib.adler32(self._body):08x} {len(self._body)}"

    def read(self, path: str) -> bytes:
        if path not in self._inflated:
            self._inflated[path] = inflate(self._deflated(path))
        return self._inflated[path]

    def content_key(self, path: str) -> str:
        return fingerprint(self._deflated(path))

    def _deflated(self, path: str) -> memoryview:
        start, end = self._extents[path]
        return self._body[start:end]


def file_stamp(path: Path) -> str:
    try:
        return stamp_of(path)
    except OSError as error:
        raise PatchError(f"{path} cannot be read: {error.strerror}") from None


def deflate(data: bytes) -> bytes:
    """Compress into a bare stream, as zip does, so that a wheel's members need no recompressing."""
    compressor = zlib.compressobj(1, wbits=-zlib.MAX_WBITS)
    return compressor.compress(data) + compressor.flush()


def inflate(data: bytes | memoryview) -> bytes:
    # Like `zipfile`, and unlike `zlib.decompress`, this accepts a stream that lacks its end marker.
    return zlib.decompressobj(-zlib.MAX_WBITS).decompress(data)


def package_path(member: str, strip: int) -> str | None:
    """The path inside the `vllm` package, for the files that we keep. `strip` folders come before the package."""
    parts = member.removeprefix("./").split("/")[strip:]
    is_plain = not {"", ".", ".."} & set(parts) and "\\" not in member
    if len(parts) > 2 and parts[0].endswith(".data") and parts[1] in ("purelib", "platlib"):
        parts = parts[2:]  # A wheel's other places for what goes into site-packages.
    if parts[:1] == ["vllm"] and is_plain and member.endswith((".py", *BINARY_SUFFIXES)):
        return "/".join(parts[1:])
    return None


def within_limits(package: Folder, name: str) -> Folder:
    files = ((path, f"{package.root}/{path}") for path in package.paths if path.endswith(".py"))
    check_limits(name, [(path, os.path.getsize(file)) for path, file in files if os.path.exists(file)])
    return package


def check_limits(name: str, sizes: list[tuple[str, int]]) -> None:
    """Refuse source files, given by name and size, before any of them is unpacked."""
    for member, size in sizes:
        if size > MAX_MODULE_BYTES:
            raise PatchError(f"{name}: {member} is past the limit of 4 MiB for a source file")
    if len(sizes) > MAX_FILES or sum(size for _, size in sizes) > MAX_SOURCE_BYTES:
        raise PatchError(f"{name} is past the limit of {MAX_FILES:,} source files or 256 MiB of source")
