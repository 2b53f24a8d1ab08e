"""vLLM's Python files out of a wheel or an sdist, within limits."""

import io
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from typing import IO, NamedTuple

from mlu_patcher.errors import PatchError
from mlu_patcher.source.trees import BINARY_SUFFIXES, MAX_FILE_BYTES, deflate

MAX_FILES = 100_000
MAX_SOURCE_BYTES = 512 << 20
MAX_UNPACKED_BYTES = 4 << 30
_LARGEST_GAP = 64 << 10  # Cheaper to download than to ask twice.
_LARGEST_RUN = 4 << 20

ReadRange = Callable[[int, int], bytes]
Progress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]


class Contents(NamedTuple):
    deflated: dict[str, bytes]
    version: str | None
    inflated: dict[str, bytes] | None = None  # What checking the download has unpacked already.


@contextmanager
def no_progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    yield lambda _: None


def read_archive(stream: IO[bytes], name: str) -> Contents:
    if not name.endswith((".whl", ".zip")):
        return _read_tar(stream, name)
    size = stream.seek(0, io.SEEK_END)

    def read(start: int, end: int) -> bytes:
        stream.seek(start)
        return stream.read(end - start)

    return read_zip(read, size, name, no_progress, threads=1)


def read_zip(read: ReadRange, size: int, name: str, progress: Progress, threads: int) -> Contents:
    """Read only the byte ranges that hold Python files, and keep them compressed as they are."""
    with _as_damage(name), zipfile.ZipFile(_RangeFile(read, size)) as archive:
        members = sorted(archive.infolist(), key=lambda member: member.header_offset)
        ends = [*(member.header_offset for member in members[1:]), archive.start_dir]
    strip = 0 if name.endswith(".whl") else 1
    paths = {member: path for member in members if (path := package_path(member.filename, strip))}
    sources = [(m, end) for m, end in zip(members, ends, strict=False) if paths.get(m, "").endswith(".py")]
    check_limits(name, [(member.filename, max(member.file_size, member.compress_size)) for member, _ in sources])
    runs = list(_runs(sources))
    deflated = {path: deflate(b"") for path in paths.values() if not path.endswith(".py")}

    inflated = {}

    def fetch(run: _Run) -> None:
        data = read(run.start, run.end)
        for member in run.members:
            path = paths[member]
            deflated[path], inflated[path] = _unpack(member, data, member.header_offset - run.start)

    total = sum(run.end - run.start for run in runs)
    with _as_damage(name), progress(name, total) as advance, ThreadPoolExecutor(threads) as pool:
        for run, _ in zip(runs, pool.map(fetch, runs), strict=True):
            advance(run.end - run.start)
    return _contents(deflated, name, (member.filename for member in members))._replace(inflated=inflated)


def package_path(member: str, strip: int) -> str | None:
    """The path inside the `vllm` package, for the files that we keep."""
    parts = member.removeprefix("./").split("/")[strip:]
    is_plain = not {"", ".", ".."} & set(parts) and "\\" not in member
    if parts[:1] == ["vllm"] and is_plain and member.endswith((".py", *BINARY_SUFFIXES)):
        return "/".join(parts[1:])
    return None


def check_limits(name: str, sizes: list[tuple[str, int]]) -> None:
    for member, size in sizes:
        if size > MAX_FILE_BYTES:
            raise PatchError(f"{name}: {member} is past the limit of 16 MiB for a source file")
    if len(sizes) > MAX_FILES or sum(size for _, size in sizes) > MAX_SOURCE_BYTES:
        raise PatchError(f"{name} is past the limit of {MAX_FILES:,} source files or 512 MiB of source")


class _Run(NamedTuple):
    start: int
    end: int
    members: list[zipfile.ZipInfo]


def _runs(sources: list[tuple[zipfile.ZipInfo, int]]) -> Iterator[_Run]:
    run = None
    for member, next_start in sources:
        start = member.header_offset
        end = min(next_start, start + member.compress_size + (132 << 10))  # Room for the largest header.
        if run and start - run.end <= _LARGEST_GAP and end - run.start <= _LARGEST_RUN:
            run.members.append(member)
            run = run._replace(end=end)
        else:
            yield from [run] if run else []
            run = _Run(start, end, [member])
    yield from [run] if run else []


def _unpack(member: zipfile.ZipInfo, data: bytes, offset: int) -> tuple[bytes, bytes]:
    name_length, extra_length = struct.unpack_from("<HH", data, offset + 26)
    start = offset + 30 + name_length + extra_length
    raw = data[start : start + member.compress_size]
    if member.compress_type == zipfile.ZIP_STORED:
        raw = deflate(raw)
    elif member.compress_type != zipfile.ZIP_DEFLATED:
        raise zipfile.BadZipFile(f"{member.filename} is neither stored nor deflated")
    unpacker = zlib.decompressobj(-zlib.MAX_WBITS)
    content = unpacker.decompress(raw, member.file_size + 1)
    if not unpacker.eof or zlib.crc32(content) != member.CRC:
        raise zipfile.BadZipFile(f"{member.filename} fails its checksum")
    return raw, content


def _read_tar(stream: IO[bytes], name: str) -> Contents:
    deflated: dict[str, bytes] = {}
    total = 0
    with _as_damage(name), tarfile.open(fileobj=stream) as archive:
        for count, member in enumerate(archive):
            if member.offset_data + member.size > MAX_UNPACKED_BYTES or count > 5 * MAX_FILES:
                raise PatchError(f"{name} is past the limit of 4 GiB or {5 * MAX_FILES:,} entries unpacked")
            path = package_path(member.name, 1)
            if path and member.isfile() and path.endswith(".py"):
                check_limits(name, [(member.name, member.size)])
                if (total := total + member.size) > MAX_SOURCE_BYTES:
                    raise PatchError(f"{name} is past the limit of 512 MiB of source")
                content = archive.extractfile(member)
                deflated[path] = deflate(content.read() if content else b"")
        return _contents(deflated, name, archive.getnames())


def _contents(deflated: dict[str, bytes], name: str, members: Iterable[str]) -> Contents:
    if "__init__.py" not in deflated:
        raise PatchError(f"{name} holds no `vllm` package")
    stated = (re.match(r"vllm-(\d[^-/]*?)(\.dist-info)?/", member) for member in chain(members, [name]))
    return Contents(deflated, next((match[1] for match in stated if match), None))


@contextmanager
def _as_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, struct.error, EOFError, OSError, ValueError) as error:
        raise PatchError(f"{name} is damaged or truncated: {str(error).splitlines()[0]}") from None


class _RangeFile(io.BytesIO):
    """Enough of a file for `zipfile` to read the directory at its end."""

    def __init__(self, read: ReadRange, size: int) -> None:
        super().__init__()
        self._read, self._size, self._position = read, size, 0
        self._tail_start = max(0, size - (66 << 10))
        self._tail = read(self._tail_start, size) if size else b""

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        end = self._position = self._size if size is None or size < 0 else min(self._size, start + size)
        if end - start > 64 << 20:
            raise zipfile.BadZipFile("its directory is larger than 64 MiB")
        head = self._read(start, min(end, self._tail_start)) if start < min(end, self._tail_start) else b""
        return head + self._tail[max(0, start - self._tail_start) : max(0, end - self._tail_start)]
