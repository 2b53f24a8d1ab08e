"""Which vLLM releases the user's indexes offer, and downloading as little of one as will do."""

import hashlib
import json
import re
import tempfile
from collections.abc import Callable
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
_PARALLEL_REQUESTS = 4
_AS_IS = {"Accept-Encoding": "identity"}


class Link(NamedTuple):
    """One file on an index."""

    filename: str
    url: str
    yanked: bool = False
    sha256: str | None = None


class _NoRanges(Exception):
    """The server does not answer range requests."""


class Index:
    """All of the user's indexes and find-links, as one."""

    def __init__(self, settings: IndexSettings, progress: Progress, warn: Callable[[str], None]) -> None:
        self.settings, self.progress, self.warn = settings, progress, warn
        self.client = Client(settings)

    @cached_property
    def releases(self) -> dict[Version, Link]:
        """The best file of each release."""
        found: dict[Version, Link] = {}
        for link in sorted(self._links(), key=_preference):
            if (named := _FILENAME.fullmatch(link.filename)) and (version := parse_version(named[1])):
                found.setdefault(version, link)
        return found

    def link_to(self, version: Version) -> Link:
        """That release, or else a local build of it, such as 0.11.2+cpu."""
        if version in self.releases:
            return self.releases[version]
        offered = sorted(self.releases)
        for build in offered:
            if Version(build.public) == version:
                return self.releases[build]
        below = [other for other in offered if other < version]
        above = [other for other in offered if other > version]
        nearest = " and ".join(map(str, below[-1:] + above[:1]))
        raise PatchError(f"there is no vLLM release {version} on the index; the nearest: {nearest}")

    def download(self, link: Link) -> Contents:
        if local := _local_path(link.url):
            with local.open("rb") as stream:
                return read_archive(stream, link.filename)
        if link.filename.endswith(".whl"):
            try:
                return self._read_by_ranges(link)
            except _NoRanges:
                self.warn(f"the server ignores range requests, so all of {link.filename} is downloaded")
        return self.client.get(link.url, _AS_IS, lambda response: self._read_whole(link, response))

    def _project_pages(self) -> list[str]:
        settings = self.settings
        if settings.no_index:
            return []
        indexes = [settings.index or pypi_simple.PYPI_SIMPLE_ENDPOINT, *settings.extra_indexes]
        return [index.rstrip("/") + "/vllm/" for index in indexes]

    def _links(self) -> list[Link]:
        """A page that fails is only a warning, as long as another offers vLLM."""
        pages = self._project_pages()
        links: list[Link] = []
        failures: list[PatchError] = []
        not_found: list[PatchError] = []  # Usual for an extra index, so not worth a warning.
        for page in [*pages, *self.settings.find_links]:
            try:
                links += self._read_page(page)
            except PatchError as error:
                if isinstance(error, Refused) and error.status == 404:
                    not_found.append(error)
                else:
                    failures.append(error)
        if not any(_FILENAME.fullmatch(link.filename) for link in links):
            raise _why_no_release([*failures, *not_found], pages)
        for failure in failures:
            self.warn(str(failure))
        return links

    def _read_page(self, url: str) -> list[Link]:
        if local := _local_path(url):
            return _local_links(local)

        def consume(response: requests.Response) -> tuple[str, str, bytes]:
            return response.url, response.headers.get("Content-Type", ""), read_body(response, MAX_PAGE_BYTES)

        final_url, content_type, body = self.client.get(url, {"Accept": pypi_simple.ACCEPT_JSON_PREFERRED}, consume)
        links = _parse_page(final_url, body, is_json="json" in content_type)
        return [link for link in links if not _local_path(link.url)]  # A server has no business naming local files.

    def _read_by_ranges(self, link: Link) -> Contents:
        def read(start: int, end: int) -> bytes:
            data, _ = self._get_range(link, start, end)
            return data

        _, size = self._get_range(link, 0, 1)
        return read_zip(read, size, link.filename, self.progress, _PARALLEL_REQUESTS)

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


def _preference(link: Link) -> tuple[bool, bool, bool]:
    """Sorts the best first: not yanked, a wheel, and for x86 Linux, in that order."""
    return link.yanked, not link.filename.endswith(".whl"), "x86_64" not in link.filename


def _why_no_release(failures: list[PatchError], pages: list[str]) -> PatchError:
    if failures:
        return failures[0]
    where = without_secrets(pages[0]) if pages else "find-links"
    return PatchError(f"{where} offers no vLLM release")


def _local_links(path: Path) -> list[Link]:
    """From an HTML page, a folder of archives, or one archive."""
    page = path / "index.html" if path.is_dir() else path
    if page.is_file() and page.suffix == ".html":
        return _parse_page(page.resolve().as_uri(), page.read_bytes(), is_json=False)
    files = path.glob("vllm-*") if path.is_dir() else [path]
    return [Link(file.name, str(file)) for file in files]


def _parse_page(url: str, body: bytes, *, is_json: bool) -> list[Link]:
    try:
        if is_json:
            project = pypi_simple.ProjectPage.from_json_data(json.loads(body), url)
        else:
            project = pypi_simple.ProjectPage.from_html("vllm", body, url)
    except (ValueError, RecursionError, pypi_simple.UnsupportedRepoVersionError):
        raise PatchError(f"{without_secrets(url)} is not a package index page") from None
    return [Link(file.filename, file.url, file.is_yanked, file.digests.get("sha256")) for file in project.packages]


def _local_path(url: str) -> Path | None:
    if url.startswith("file:"):
        return Path(url2pathname(urlsplit(url).path))
    return None if "://" in url else Path(url).expanduser()
