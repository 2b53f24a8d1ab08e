"""Getting the Python files of the wheel that an installer chose, with as little traffic as will do."""

import re
import ssl
import tempfile
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlsplit

from mlu_patcher.cache_entries import fingerprint
from mlu_patcher.errors import PatchError
from mlu_patcher.releases.archives import directory_digest, has_digest, read_archive, read_installed, read_zip
from mlu_patcher.releases.installers import Installer, Wheel
from mlu_patcher.releases.pack import Contents, Progress, file_stamp

MAX_DOWNLOAD_BYTES = 4 << 30
_SMALL_WHEEL_BYTES = 16 << 20  # It is mostly Python, so ranges save little, and only a whole file has a hash.
_PARALLEL_REQUESTS, _ATTEMPTS, _TIMEOUT_SECONDS = 4, 3, 15


class _NeedsInstaller(Exception):
    """A plain request does not give the file. The message says why, and quotes no address."""


class _NoRanges(Exception):
    """The server sends the whole file when it is asked for a part."""


class WheelSource:
    """A wheel on disk or on a server. Our requests carry no login, and whatever they cannot get, the installer does."""

    def __init__(self, wheel: Wheel, installer: Installer, progress: Progress, warn: Callable[[str], None]) -> None:
        self._wheel, self._installer, self._progress, self._warn = wheel, installer, progress, warn
        parts = urlsplit(wheel.url)
        host = parts.netloc.rpartition("@")[2]
        self._url = parts._replace(netloc=host, fragment="").geturl()
        self.local_file = urllib.request.url2pathname(parts.path) if parts.scheme == "file" else None
        self.label = str(Path(self.local_file).parent) if self.local_file else host

    def stamp(self) -> str:
        """Changes when the file does. If the server states no hash and serves no ranges, this downloads it."""
        if self.local_file:
            return f"{file_stamp(Path(self.local_file))} {self._wheel.digest}"
        if self._wheel.digest:
            return self._wheel.digest
        with suppress(_NeedsInstaller, _NoRanges):
            return directory_digest(self._read_range, self._size, self._wheel.filename)
        return fingerprint(*(part for item in sorted(self.contents.deflated.items()) for part in item))

    @cached_property
    def contents(self) -> Contents:
        name, digest = self._wheel.filename, self._wheel.digest
        if self.local_file:
            with open(self.local_file, "rb") as stream:
                if digest and not has_digest(stream, digest):
                    raise PatchError(f"{name} is damaged or truncated: its hash is not the one in the index")
                return read_archive(stream, name)
        try:
            return self._download()
        except _NeedsInstaller as reason:
            self._warn(f"{self.label} {reason}, so {self._installer.name} downloads all of {name}")
        with tempfile.TemporaryDirectory(prefix="mlu-patcher-") as folder:
            self._installer.unpack(self._wheel, Path(folder))
            return read_installed(Path(folder), name)

    def _download(self) -> Contents:
        name, digest = self._wheel.filename, self._wheel.digest
        try:
            if self._size > _SMALL_WHEEL_BYTES or not digest:
                return read_zip(self._read_range, self._size, name, self._progress, _PARALLEL_REQUESTS)
        except _NoRanges:
            self._warn(f"the server ignores range requests, so all of {name} is downloaded")
        with tempfile.TemporaryFile() as stream:
            with self._request({}) as response, self._progress(name, response.length or 0) as advance:
                while chunk := response.read(256 << 10):
                    advance(stream.write(chunk))
                    if stream.tell() > MAX_DOWNLOAD_BYTES:
                        raise PatchError(f"{name} is past the limit of 4 GiB for a download")
                if response.length:
                    raise _NeedsInstaller("cut the connection")
            if digest and not has_digest(stream, digest):
                raise _NeedsInstaller("sends a file with another hash than the index states")
            return read_archive(stream, name)

    @cached_property
    def _size(self) -> int:
        return self._get_range(0, 1)[1]

    def _read_range(self, start: int, end: int) -> bytes:
        """The server has answered once by now, so a failure may well pass."""
        for _ in range(_ATTEMPTS - 1):
            with suppress(_NeedsInstaller):
                return self._get_range(start, end)[0]
        return self._get_range(start, end)[0]

    def _get_range(self, start: int, end: int) -> tuple[bytes, int]:
        """The bytes, and the size of the whole file."""
        with self._request({"Range": f"bytes={start}-{end - 1}"}) as response:
            span = re.fullmatch(rf"bytes {start}-{end - 1}/(\d+)", response.headers.get("Content-Range", ""))
            if response.status != 206 or not span:
                raise _NoRanges
            if len(data := response.read(end - start)) < end - start:
                raise _NeedsInstaller("cut the connection")
            return data, int(span[1])

    @contextmanager
    def _request(self, headers: dict[str, str]) -> Iterator[HTTPResponse]:
        try:
            request = urllib.request.Request(self._url, headers={"User-Agent": "mlu-patcher", **headers})
            with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
                yield response
        except HTTPError as error:
            error.close()
            raise _NeedsInstaller(f"answers HTTP {error.code} to a request without a login") from None
        except (OSError, HTTPException, ValueError):
            raise _NeedsInstaller("gives no answer without the installer's settings") from None

    @cached_property
    def _opener(self) -> urllib.request.OpenerDirector:
        """It follows no redirect: a server may send those who have no login to another file of the same name."""
        opener = urllib.request.OpenerDirector()
        opener.add_handler(urllib.request.ProxyHandler())
        opener.add_handler(urllib.request.HTTPHandler())
        opener.add_handler(urllib.request.UnknownHandler())
        opener.add_handler(urllib.request.HTTPErrorProcessor())
        opener.add_handler(urllib.request.HTTPDefaultErrorHandler())
        if self._url.startswith("https:"):  # Loading the authorities takes longer than a request.
            opener.add_handler(urllib.request.HTTPSHandler(context=ssl.create_default_context()))
        return opener
