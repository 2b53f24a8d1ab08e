"""Downloading as little of a file as will do, and telling whether it has changed since."""

import re
import tempfile
from collections.abc import Callable
from email.utils import parsedate_to_datetime

from mlu_patcher.source.fetch.archives import directory_digest, read_verified, read_zip
from mlu_patcher.source.fetch.failures import Refused, Unreachable
from mlu_patcher.source.fetch.links import Link
from mlu_patcher.source.fetch.pools import PARALLEL_REQUESTS
from mlu_patcher.source.fetch.progress import Progress
from mlu_patcher.source.fetch.urls import without_secrets
from mlu_patcher.source.fetch.web import Answer, Client
from mlu_patcher.source.pack import Contents

MAX_DOWNLOAD_BYTES = 4 << 30
_SMALL_WHEEL_BYTES = 16 << 20  # It is mostly Python, so ranges save little, and only a whole file has a hash.
_AS_IS = {"Accept-Encoding": "identity", "Cache-Control": "max-age=0"}


class _NoRanges(Exception):
    """The server does not answer range requests."""


class RemoteFile:
    """A wheel or an sdist on a server."""

    def __init__(self, link: Link, client: Client) -> None:
        self._link = link
        self._client = client

    def stamp(self) -> str | None:
        """Something that changes when the file does, for one whose index states no hash. None if there is nothing."""
        if self._link.is_wheel:
            try:
                return directory_digest(self._read_range, self._size(), self._link.filename)
            except _NoRanges:
                pass
        return self._client.get(self._link.url, _AS_IS, _validators)

    def download(self, progress: Progress, warn: Callable[[str], None]) -> Contents:
        link = self._link
        if link.is_wheel:
            try:
                size = self._size()
                if size > _SMALL_WHEEL_BYTES or not link.digest:
                    return read_zip(self._read_range, size, link.filename, progress, PARALLEL_REQUESTS)
            except _NoRanges:
                warn(f"the server ignores range requests, so all of {link.filename} is downloaded")
        return self._client.get(link.url, _AS_IS, lambda answer: self._read_whole(answer, progress))

    def _size(self) -> int:
        return self._get_range(0, 1)[1]

    def _read_range(self, start: int, end: int) -> bytes:
        return self._get_range(start, end)[0]

    def _get_range(self, start: int, end: int) -> tuple[bytes, int]:
        """The bytes, and the size of the whole file."""

        def consume(answer: Answer) -> tuple[bytes, int]:
            span = re.fullmatch(rf"bytes {start}-{end - 1}/(\d+)", answer.header("Content-Range"))
            if answer.response.status != 206 or not span:
                raise _NoRanges
            if len(data := answer.read(end - start)) < end - start:
                raise Unreachable(f"cannot fetch {without_secrets(answer.url)}: the connection was cut")
            return data, int(span[1])

        try:
            return self._client.get(self._link.url, {**_AS_IS, "Range": f"bytes={start}-{end - 1}"}, consume)
        except Refused as error:
            if error.status in (400, 405, 416, 501):
                raise _NoRanges from None
            raise

    def _read_whole(self, answer: Answer, progress: Progress) -> Contents:
        with tempfile.TemporaryFile() as stream:
            with progress(self._link.filename, answer.length) as advance:
                answer.copy(stream, MAX_DOWNLOAD_BYTES, advance)
            return read_verified(stream, self._link.filename, self._link.digest)


def _validators(answer: Answer) -> str | None:
    try:
        age = parsedate_to_datetime(answer.header("Date")) - parsedate_to_datetime(answer.header("Last-Modified"))
    except (ValueError, TypeError):
        return answer.header("ETag") or None
    if age.total_seconds() < 2:  # Both headers count in seconds, so the file could still change without them.
        return None
    return " ".join(map(answer.header, ("ETag", "Last-Modified", "Content-Length")))
