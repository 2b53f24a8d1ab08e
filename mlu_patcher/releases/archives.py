"""vLLM's Python files out of a wheel or an sdist, within limits. Of a zip, only their byte ranges are read."""

import hashlib
import io
import re
import tarfile
import threading
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Container, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from mlu_patcher.cache_entries import fingerprint
from mlu_patcher.errors import PatchError
from mlu_patcher.releases import pack
from mlu_patcher.releases.pack import Contents, Progress, check_limits, deflate, no_progress, package_path
from mlu_patcher.releases.trees import Folder

# A tar file has no directory, so even the entries that we do not keep must be unpacked to get past them.
MAX_UNPACKED_BYTES = 4 << 30
MAX_TAR_ENTRIES = 500_000

_VERSIONED_FOLDER = re.compile(r"vllm-(\d[^-/]*?)(\.dist-info|\.data)?/", re.IGNORECASE)
# `zipfile` raises RuntimeError for a member that claims to be encrypted, or to need a feature that it lacks.
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, OSError, ValueError, RuntimeError)

MAX_DIRECTORY_BYTES = 64 << 20
_TAIL_BYTES = 66 << 10  # A zip's end record, with the longest comment that it can have.
_LARGEST_HEADER = 132 << 10  # A member's header, with the longest name and extra field.
_LARGEST_GAP = 64 << 10  # Cheaper to download than to ask twice.
_LARGEST_RUN = 4 << 20

ReadRange = Callable[[int, int], bytes]


@dataclass
class Run:
    """Members that lie close enough together to be fetched in one request."""

    start: int
    end: int
    members: list[zipfile.ZipInfo]

    def can_take(self, start: int, end: int) -> bool:
        return start - self.end <= _LARGEST_GAP and end - self.start <= _LARGEST_RUN


def plan_runs(archive: zipfile.ZipFile, wanted: Container[zipfile.ZipInfo]) -> list[Run]:
    """A few byte ranges that hold the wanted members, in the order of the file."""
    members = sorted(archive.infolist(), key=lambda member: member.header_offset)
    # The directory does not say how long a member's header is, so a member is taken to end where the next starts.
    next_starts = [member.header_offset for member in members[1:]] + [archive.start_dir]
    runs: list[Run] = []
    for member, next_start in zip(members, next_starts, strict=False):
        if member not in wanted:
            continue
        start = member.header_offset
        end = min(next_start, start + _LARGEST_HEADER + member.compress_size)
        if runs and runs[-1].can_take(start, end):
            runs[-1].members.append(member)
            runs[-1].end = end
        else:
            runs.append(Run(start, end, [member]))
    return runs


@contextmanager
def fetching(runs: list[Run], read: ReadRange, threads: int) -> Iterator[Iterator[bytes]]:
    """Gives the bytes of each run in turn. Python's own pool would make Ctrl-C wait for a stalled server."""
    results: deque[Future[bytes]] = deque(Future() for _ in runs)
    waiting = deque(zip(runs, results, strict=True))

    def work() -> None:
        with suppress(IndexError):  # Nothing is waiting any more.
            while True:
                run, result = waiting.popleft()
                try:
                    result.set_result(read(run.start, run.end))
                except BaseException as error:
                    result.set_exception(error)

    try:
        for _ in range(threads):
            threading.Thread(target=work, daemon=True).start()
        yield (results.popleft().result() for _ in runs)
    finally:
        waiting.clear()


class RangeFile(io.BytesIO):
    """A file for `zipfile` to read, of which only one range is in memory.

    At first that is the tail, and the rest of the directory is fetched on demand. After `serve`, nothing is fetched.
    """

    def __init__(self, fetch: ReadRange, size: int) -> None:
        super().__init__()
        self._fetch: ReadRange | None = fetch
        self._size = size
        self._position = 0
        self._held_start = max(0, size - _TAIL_BYTES)
        self._held = fetch(self._held_start, size) if size else b""

    def serve(self, start: int, data: bytes) -> None:
        """Answer reads from these bytes alone, so that a damaged member cannot cause more requests."""
        self._fetch = None
        self._held_start = start
        self._held = data

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        end = self._size if size is None or size < 0 else min(self._size, start + size)
        if end - start > MAX_DIRECTORY_BYTES:
            raise zipfile.BadZipFile("its directory is larger than 64 MiB")
        data = self._held[max(0, start - self._held_start) : max(0, end - self._held_start)]
        if start < (gap_end := min(end, self._held_start)):
            if self._fetch is None:
                raise zipfile.BadZipFile("a member is not where its directory says")
            data = self._fetch(start, gap_end) + data
        self._position += len(data)
        return data


def has_digest(stream: IO[bytes], digest: str) -> bool:
    """Whether the whole file has this hash, such as `sha256:0a1b...`."""
    algorithm, _, stated = digest.partition(":")
    actual = hashlib.new(algorithm, usedforsecurity=False)
    stream.seek(0)
    while chunk := stream.read(1 << 20):
        actual.update(chunk)
    return actual.hexdigest() == stated


def read_installed(folder: Path, name: str) -> Contents:
    """Read a wheel that an installer has unpacked into `folder`."""
    package = pack.within_limits(Folder(folder / "vllm"), name)
    deflated = {path: deflate(package.read(path)) for path in package.paths}
    return _contents(deflated, name, [f"{entry.name}/" for entry in folder.iterdir()])


def read_archive(stream: IO[bytes], name: str) -> Contents:
    """Read a local wheel or sdist. Its name tells which it is."""
    if not name.endswith((".whl", ".zip")):
        return _read_tar(stream, name)
    size = stream.seek(0, io.SEEK_END)

    def read(start: int, end: int) -> bytes:
        stream.seek(start)
        return stream.read(end - start)

    return read_zip(read, size, name, no_progress, threads=1)


def directory_digest(read: ReadRange, size: int, name: str) -> str:
    """Of a zip's directory, which has the checksum of every member."""
    with _as_damage(name), zipfile.ZipFile(RangeFile(read, size)) as archive:
        return fingerprint(*(f"{member.filename} {member.CRC} {member.file_size}" for member in archive.infolist()))


def read_zip(read: ReadRange, size: int, name: str, progress: Progress, threads: int) -> Contents:
    """Read only the byte ranges that hold Python files, `threads` of them at a time."""
    with _as_damage(name):
        file = RangeFile(read, size)
        with zipfile.ZipFile(file) as archive:
            sources, binaries = _kept_members(archive, strip=0 if name.endswith(".whl") else 1)
            check_limits(name, [(member.filename, max(member.file_size, member.compress_size)) for member in sources])
            deflated = dict.fromkeys(binaries, deflate(b""))
            inflated = {}
            runs = plan_runs(archive, sources)
            total = sum(run.end - run.start for run in runs)
            with progress(name, total) as advance, fetching(runs, read, threads) as fetched:
                for run, data in zip(runs, fetched, strict=True):
                    file.serve(run.start, data)
                    for member in run.members:
                        path = sources[member]
                        deflated[path], inflated[path] = _read_member(archive, file, member)
                    advance(run.end - run.start)
            return _contents(deflated, name, archive.namelist())._replace(inflated=inflated)


def _kept_members(archive: zipfile.ZipFile, strip: int) -> tuple[dict[zipfile.ZipInfo, str], list[str]]:
    """The Python files with their paths in the package, and the paths of the compiled modules."""
    # What a wheel has in its `.data` folder is installed last, over a file of the same path.
    in_order = sorted(archive.infolist(), key=lambda member: ".data/" in member.filename)
    members = {path: member for member in in_order if (path := package_path(member.filename, strip))}
    sources = {member: path for path, member in members.items() if path.endswith(".py")}
    return sources, [path for path in members if not path.endswith(".py")]


def _read_member(archive: zipfile.ZipFile, file: RangeFile, member: zipfile.ZipInfo) -> tuple[bytes, bytes]:
    """A member's deflated bytes and its content, once `zipfile` has checked its CRC."""
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        # `zipfile` inflates the other methods with no limit on the size.
        raise zipfile.BadZipFile(f"{member.filename} is neither stored nor deflated")
    stated_size = member.file_size
    # `zipfile` stops silently at the stated size. One byte more shows up a member that lies to get past the limits.
    member.file_size += 1
    with archive.open(member) as stream:
        data_start = file.tell()  # Opening a member reads its header, and no further.
        content = stream.read(stated_size + 1)
    if len(content) != stated_size:
        raise zipfile.BadZipFile(f"{member.filename} is not of its stated size")
    if member.compress_type == zipfile.ZIP_STORED:
        return deflate(content), content
    # Deflating a whole release again would take longer than all the rest of reading it.
    file.seek(data_start)
    return file.read(member.compress_size), content


def _read_tar(stream: IO[bytes], name: str) -> Contents:
    deflated: dict[str, bytes] = {}
    source_bytes = 0
    with _as_damage(name), tarfile.open(fileobj=stream) as archive:
        for count, member in enumerate(archive):
            if member.offset_data + member.size > MAX_UNPACKED_BYTES or count > MAX_TAR_ENTRIES:
                raise PatchError(f"{name} is past the limit of 4 GiB or {MAX_TAR_ENTRIES:,} entries unpacked")
            path = package_path(member.name, 1)
            if path is None or not path.endswith(".py") or not member.isfile():
                continue
            check_limits(name, [(member.name, member.size)])
            source_bytes += member.size
            if source_bytes > pack.MAX_SOURCE_BYTES:
                raise PatchError(f"{name} is past the limit of 256 MiB of source")
            content = archive.extractfile(member)
            deflated[path] = deflate(content.read() if content else b"")
        return _contents(deflated, name, archive.getnames())


def _contents(deflated: dict[str, bytes], name: str, member_names: list[str]) -> Contents:
    """The files, with the version that the name of an sdist's top folder or a wheel's metadata folder states."""
    if "__init__.py" not in deflated:
        raise PatchError(f"{name} holds no `vllm` package")
    for member_name in member_names:
        if folder := _VERSIONED_FOLDER.match(member_name):
            return Contents(deflated, folder[1])
    return Contents(deflated, None)


@contextmanager
def _as_damage(name: str) -> Iterator[None]:
    """Turn whatever the standard library raises for a bad archive into one error for users."""
    try:
        yield
    except _DAMAGE as error:
        detail = str(error).partition("\n")[0] or "it ends too soon"  # An EOFError may have no message.
        raise PatchError(f"{name} is damaged or truncated: {detail}") from None
