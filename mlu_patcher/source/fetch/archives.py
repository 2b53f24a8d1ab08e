"""vLLM's Python files out of a wheel or an sdist, within limits."""

import hashlib
import io
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from mlu_patcher.errors import PatchError
from mlu_patcher.source.cache import fingerprint
from mlu_patcher.source.fetch import limits
from mlu_patcher.source.fetch.limits import check_limits, package_path
from mlu_patcher.source.fetch.progress import Progress, no_progress
from mlu_patcher.source.fetch.ranges import RangeFile, ReadRange, fetching, plan_runs
from mlu_patcher.source.pack import Contents, deflate

# A tar file has no directory, so even the entries that we do not keep must be unpacked to get past them.
MAX_UNPACKED_BYTES = 4 << 30
MAX_TAR_ENTRIES = 500_000

_VERSIONED_FOLDER = re.compile(r"vllm-(\d[^-/]*?)(\.dist-info|\.data)?/", re.IGNORECASE)
# `zipfile` raises RuntimeError for a member that claims to be encrypted, or to need a feature that it lacks.
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, OSError, ValueError, RuntimeError)


def read_verified(stream: IO[bytes], name: str, digest: str | None) -> Contents:
    """Read a whole file, if it has the hash that its index states."""
    if digest:
        algorithm, _, stated = digest.partition(":")
        actual = hashlib.new(algorithm, usedforsecurity=False)
        stream.seek(0)
        while chunk := stream.read(1 << 20):
            actual.update(chunk)
        if actual.hexdigest() != stated:
            raise PatchError(f"{name} is damaged or truncated: its {algorithm} hash is not the one in the index")
    stream.seek(0)
    return read_archive(stream, name)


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
            if source_bytes > limits.MAX_SOURCE_BYTES:
                raise PatchError(f"{name} is past the limit of 512 MiB of source")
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
