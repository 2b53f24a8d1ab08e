"""vLLM's files on an index page or in a folder."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin

from packaging.version import Version

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.versions import parse_version
from mlu_patcher.source.fetch.urls import without_secrets

_FILENAME = re.compile(r"(?i:vllm)-(\d[\w.!+]*?)(?:-[\w.+-]*\.whl|\.zip|\.tgz|\.tar(?:\.gz|\.bz2|\.xz)?)", re.ASCII)
_HASHES = ("sha256", "sha512", "sha384", "sha224", "sha1", "md5")  # The one to prefer comes first.


class Link(NamedTuple):
    """One file. Its URL may hold a secret."""

    filename: str
    url: str
    yanked: bool = False
    digest: str | None = None  # Such as `sha256:0a1b...`.
    requires_python: str | None = None
    upload_time: str | None = None
    is_on_a_page: bool = False

    @property
    def version(self) -> Version | None:
        """None for a file that is not vLLM's."""
        named = _FILENAME.fullmatch(self.filename)
        return parse_version(named[1]) if named else None

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

    def __repr__(self) -> str:
        return self.filename


def link_at(url: str) -> Link:
    """A file is named by its URL, since a web server's listing of a folder cuts a long link's text short."""
    address, _, fragment = url.partition("#")
    stated = dict(pair.partition("=")[::2] for pair in fragment.split("&"))
    return Link(unquote(address.partition("?")[0].rpartition("/")[2]), address, digest=_digest(stated))


def local_links(path: Path, *, as_pip: bool) -> list[Link]:
    """From a folder or one file. pip tells a page by its name, even in a folder. To uv, the one file is the page."""
    links = []
    try:
        for file in filter(Path.is_file, sorted(path.iterdir()) if path.is_dir() else [path]):
            is_a_page = file.suffix.lower() in (".html", ".htm") if as_pip else file == path
            if is_a_page:
                links += parse_page(file.absolute().as_uri(), file.read_bytes(), "text/html", as_pip=as_pip)
            else:
                links.append(Link(file.name, str(file)))
    except OSError as error:
        raise PatchError(f"{path} cannot be read: {error.strerror}") from None
    return links


def parse_page(url: str, body: bytes, content_type: str, *, as_pip: bool = False) -> list[Link]:
    """A page of the simple repository API, in either form, or any HTML page with links."""
    try:
        if "json" in content_type:
            return list(_json_links(url, json.loads(body), as_pip))
        charset = re.search(r"charset=\"?([\w-]+)", content_type)
        return list(_html_links(url, body.decode(charset[1] if charset else "utf-8", "replace"), as_pip))
    except (ValueError, LookupError, TypeError, AttributeError, AssertionError, RecursionError):
        raise PatchError(f"{without_secrets(url)} is not a package index page") from None


def _json_links(url: str, page: dict[str, Any], as_pip: bool) -> Iterator[Link]:
    for file in page["files"]:
        link = link_at(urljoin(url, file["url"]))
        yield Link(
            filename=link.filename if as_pip else str(file["filename"]),
            url=link.url,
            yanked=bool(file.get("yanked")),
            digest=_digest(file.get("hashes") or {}) or (link.digest if as_pip else None),
            requires_python=str(file.get("requires-python") or ""),
            upload_time=str(file.get("upload-time") or ""),
            is_on_a_page=True,
        )


def _html_links(url: str, text: str, as_pip: bool) -> Iterator[Link]:
    from html.parser import HTMLParser

    tags: dict[str, list[dict[str, str | None]]] = {"a": [], "base": []}

    class Collector(HTMLParser):
        def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
            if tag in tags and dict(attrs).get("href"):
                tags[tag].append(dict(attrs))

    Collector().feed(text)
    base = urljoin(url, tags["base"][0]["href"]) if tags["base"] else url
    for anchor in tags["a"]:
        yield link_at(urljoin(base, anchor["href"]))._replace(
            # pip overlooks an attribute that has no value.
            yanked=anchor.get("data-yanked") is not None if as_pip else "data-yanked" in anchor,
            requires_python=anchor.get("data-requires-python"),
            upload_time=None if as_pip else anchor.get("data-upload-time"),
            is_on_a_page=True,
        )


def _digest(stated: dict[str, str]) -> str | None:
    for name in _HASHES:
        if name in stated and re.fullmatch("[0-9a-fA-F]+", stated[name]):
            return f"{name}:{stated[name].lower()}"
    return None
