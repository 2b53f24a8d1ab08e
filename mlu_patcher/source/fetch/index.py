"""Which vLLM releases the user's indexes offer, and downloading as little of one as will do."""

import hashlib
import json
import re
import tempfile
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pypi_simple
import requests
from packaging.version import Version

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.versions import parse_version
from mlu_patcher.source.fetch.archives import Progress, read_archive, read_zip
from mlu_patcher.source.fetch.index_settings import IndexSettings, without_secrets
from mlu_patcher.source.fetch.web import Client, Refused, copy_body, read_body
from mlu_patcher.source.pack import Contents

MAX_PAGE_BYTES = 64 << 20
MAX_DOWNLOAD_BYTES = 4 << 30
_FILENAME = re.compile(r"vllm-(\d[^-]*?)(?:-.*\.whl|\.tar\.gz|\.zip)")
_AS_IS = {"Accept-Encoding": "identity"}


class Link(NamedTuple):
    filename: str
    url: str
    yanked: bool = False
    sha256: str | None = None


class _NoRanges(Exception):
    pass


class Index:
    def __init__(self, settings: IndexSettings, progress: Progress, warn: Callable[[str], None]) -> None:
        self.settings, self.progress, self.warn = settings, progress, warn
        self.client = Client(settings)

    @cached_property
    def releases(self) -> dict[Version, Link]:
        """The best file of each release: not yanked, a wheel, and for x86 Linux, in that order."""
        found: dict[Version, Link] = {}
        for link in sorted(
            self._links(), key=lambda k: (k.yanked, k.filename[-4:] != ".whl", "x86_64" not in k.filename)
        ):
            if (named := _FILENAME.fullmatch(link.filename)) and (version := parse_version(named[1])):
                found.setdefault(version, link)
        return found

    def download(self, link: Link) -> Contents:
        if local := _local_path(link.url):
            with local.open("rb") as stream:
                return read_archive(stream, link.filename)
        if link.filename.endswith(".whl"):
            try:
                size = self._get_range(link, 0, 1)[1]
                return read_zip(lambda *span: self._get_range(link, *span)[0], size, link.filename, self.progress, 4)
            except _NoRanges:
                self.warn(f"the server ignores range requests, so all of {link.filename} is downloaded")
        return self.client.get(link.url, _AS_IS, lambda response: self._read_whole(link, response))

    def _links(self) -> list[Link]:
        settings = self.settings
        indexes = (
            [] if settings.no_index else [settings.index or pypi_simple.PYPI_SIMPLE_ENDPOINT, *settings.extra_indexes]
        )
        pages = [index.rstrip("/") + "/vllm/" for index in indexes]
        links: list[Link] = []
        failures: list[PatchError] = []
        for page in [*pages, *settings.find_links]:
            try:
                links += self._read_page(page)
            except PatchError as error:
                failures.append(error)
        serious = [error for error in failures if not (isinstance(error, Refused) and error.status == 404)]
        if not any(_FILENAME.fullmatch(link.filename) for link in links):
            where = without_secrets(pages[0]) if pages else "find-links"
            raise next(iter([*serious, *failures]), PatchError(f"{where} offers no vLLM release"))
        for failure in serious:
            self.warn(str(failure))
        return links

    def _read_page(self, url: str) -> Iterator[Link]:
        local = _local_path(url)
        if local is None:
            accept = {"Accept": pypi_simple.ACCEPT_JSON_PREFERRED}
            url, kind, body = self.client.get(
                url, accept, lambda r: (r.url, r.headers.get("Content-Type", ""), read_body(r, MAX_PAGE_BYTES))
            )
        elif (page := local / "index.html" if local.is_dir() else local).is_file() and page.suffix == ".html":
            url, kind, body = page.resolve().as_uri(), "html", page.read_bytes()
        else:
            yield from (Link(file.name, str(file)) for file in (local.glob("vllm-*") if local.is_dir() else [local]))
            return
        try:
            if "json" in kind:
                project = pypi_simple.ProjectPage.from_json_data(json.loads(body), url)
            else:
                project = pypi_simple.ProjectPage.from_html("vllm", body, url)
        except (ValueError, RecursionError, pypi_simple.UnsupportedRepoVersionError):
            raise PatchError(f"{without_secrets(url)} is not a package index page") from None
        for file in project.packages:
            if local or not _local_path(file.url):  # A server has no business naming local files.
                yield Link(file.filename, file.url, file.is_yanked, file.digests.get("sha256"))

    def _get_range(self, link: Link, start: int, end: int) -> tuple[bytes, int]:
        """The bytes, and the size of the whole file."""

        def consume(response: requests.Response) -> tuple[bytes, int]:
            span = re.fullmatch(rf"bytes {start}-{end - 1}/(\d+)", response.headers.get("Content-Range", ""))
            if response.status_code != 206 or not span:
                raise _NoRanges
            if len(data := read_body(response, end - start)) < end - start:
                raise requests.exceptions.ChunkedEncodingError
            return data, int(span[1])

        try:
            return self.client.get(link.url, {**_AS_IS, "Range": f"bytes={start}-{end - 1}"}, consume)
        except Refused as error:
            if error.status in (400, 405, 416, 501):
                raise _NoRanges from None
            raise

    def _read_whole(self, link: Link, response: requests.Response) -> Contents:
        declared = response.headers.get("Content-Length", "")
        with tempfile.TemporaryFile() as stream:
            with self.progress(link.filename, int(declared) if declared.isdecimal() else 0) as advance:
                copy_body(response, stream, MAX_DOWNLOAD_BYTES, advance)
            stream.seek(0)
            digest = hashlib.sha256()
            while chunk := stream.read(1 << 20):
                digest.update(chunk)
            if link.sha256 and link.sha256.lower() != digest.hexdigest():
                raise PatchError(f"{link.filename} is damaged or truncated: its SHA-256 is not the one in the index")
            stream.seek(0)
            return read_archive(stream, link.filename)


def _local_path(url: str) -> Path | None:
    if url.startswith("file:"):
        return Path(url2pathname(urlsplit(url).path))
    return None if "://" in url else Path(url).expanduser()
