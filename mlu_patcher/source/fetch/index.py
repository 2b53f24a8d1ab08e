"""Which vLLM releases an installer would find, and which file it would take for each."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from packaging.version import Version

from mlu_patcher.errors import PatchError
from mlu_patcher.source.cache import Entry, remember
from mlu_patcher.source.fetch import choice
from mlu_patcher.source.fetch.choice import Offer
from mlu_patcher.source.fetch.failures import Absent, Refused, Unreachable
from mlu_patcher.source.fetch.hosts import is_secure
from mlu_patcher.source.fetch.links import Link, link_at, local_links, parse_page
from mlu_patcher.source.fetch.settings.installer import Installer, Source, Strategy
from mlu_patcher.source.fetch.urls import local_path, without_login_and_query, without_secrets

if TYPE_CHECKING:
    from mlu_patcher.source.fetch.web import Answer, Client

MAX_PAGE_BYTES = 64 << 20
# The default index never gives a file's name to other content, so its page alone may be a little old.
_DEFAULT_PAGE_SECONDS = 600
_PAGE_TYPES = ("text/html", "application/vnd.pypi.simple.")
_PAGE_HEADERS = {
    "Accept": "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.01",
    "Accept-Encoding": "gzip, deflate",
    "Cache-Control": "max-age=0",
}


def default_index_url() -> str:
    def from_the_library() -> str:
        import pypi_simple  # It takes longer to import than a repeated check takes to run.

        return pypi_simple.PYPI_SIMPLE_ENDPOINT

    return str(remember(("the default index",), from_the_library))


class Index:
    """All of one installer's indexes and find-links, as one."""

    def __init__(self, installer: Installer, warn: Callable[[str], None]) -> None:
        self.installer = installer
        self.unreachable: set[str] = set()  # The labels of the sources that were left out for that reason.
        self._warn = warn
        self._found: list[Offer] = []
        self._allowed: list[Offer] = []

    @cached_property
    def client(self) -> "Client":
        from mlu_patcher.source.fetch.web import Client  # Slow to import, and not every run makes a request.

        return Client(self.installer)

    def offers(self, *, patient: bool = True) -> list[Offer]:
        """The files that the settings allow. Without patience, a source soon counts as unreachable."""
        if not self._allowed:
            self._found = self._search(patient)
            self._allowed = [offer for offer in self._found if choice.is_allowed(offer, self.installer)]
        if not self._allowed:
            raise PatchError(f"{self._excluded()} every vLLM release")
        return self._allowed

    def offer_for(self, version: Version) -> Offer:
        """What `vllm==version` gives. For 0.11.2, that may be a local build such as 0.11.2+cpu."""
        if matching := [offer for offer in self.offers() if is_build_of(offer.version, version)]:
            return choice.best(matching, self.installer, version)
        if any(is_build_of(offer.version, version) for offer in self._found):
            raise PatchError(f"{self._excluded()} every file of vLLM {version}")
        offered = sorted({offer.version for offer in self.offers()})
        below = [other for other in offered if other < version]
        above = [other for other in offered if other > version]
        nearest = " and ".join(map(str, below[-1:] + above[:1]))
        places = ", ".join(dict.fromkeys(offer.source.label for offer in self.offers()))
        raise PatchError(
            f"there is no vLLM release {version} on the index; the nearest: {nearest}\n"
            f"{self.installer.name} takes vLLM from {places}."
        )

    def _excluded(self) -> str:
        return f"{self.installer.name}'s settings for wheels, sdists, pre-releases or upload times exclude"

    def _search(self, patient: bool) -> list[Offer]:
        installer = self.installer
        offers: list[Offer] = []
        answered: list[Source] = []
        failures: list[PatchError] = []
        position = 0  # uv adds find-links to the first index that has the project.
        for source in [*installer.find_links, *installer.indexes]:
            try:
                links = self._links_of(source, patient)
            except PatchError as error:
                if not self._goes_on_after(error, source):
                    raise
                if isinstance(error, Unreachable):
                    self.unreachable.add(source.label)
                failures.append(error)
                continue
            answered.append(source)
            found = [Offer(version, link, source, position) for link in links if (version := link.version)]
            offers += found
            # To uv, an index has the project if it has a page for it, even an empty one.
            if source not in installer.find_links and (found or not source.is_flat):
                position += 1
                if installer.strategy is Strategy.FIRST_INDEX:
                    break
        worth_a_warning = [error for error in failures if not isinstance(error, Absent)]
        if not offers:
            where = ", ".join(source.label for source in answered) or f"{installer.name} with no-index"
            raise next(iter([*worth_a_warning, *failures]), PatchError(f"{where} offers no vLLM release"))
        for failure in worth_a_warning:
            self._warn(str(failure))
        return _in_pips_order(offers) if installer.is_pip else offers

    def _goes_on_after(self, error: PatchError, source: Source) -> bool:
        if self.installer.is_pip:
            return True
        is_locked_out = isinstance(error, Refused) and error.status in (401, 403)
        may_be_locked_out = self.installer.strategy is not Strategy.FIRST_INDEX
        return not source.is_flat and (isinstance(error, Absent) or (is_locked_out and may_be_locked_out))

    def _links_of(self, source: Source, patient: bool) -> list[Link]:
        try:
            links = self._links_at(source.url, source.is_flat, patient) if source.url else self._default_links(patient)
        except Refused as error:
            if error.status in (404, *source.ignored_statuses):
                raise Absent(str(error)) from None
            raise
        except ValueError:
            raise PatchError(f"{source.label} is not a valid address") from None
        return links if self.installer.is_pip else _as_uv_sees(links, source)

    def _links_at(self, url: str, is_flat: bool, patient: bool) -> list[Link]:
        is_pip, label, local = self.installer.is_pip, without_secrets(url), local_path(url)
        is_an_archive = is_flat and link_at(url).version is not None
        if is_an_archive and not is_pip:
            complaint = f"uv takes a folder or a page as find-links, and {label} is an archive"
            if local:
                raise PatchError(complaint)
            self._warn(complaint)
            return []
        if local:
            path = local if is_flat else local / "vllm" / "index.html"
            if not os.path.exists(path):
                raise Absent(f"{label} offers no vLLM release: there is no {path}")
            return local_links(path, as_pip=is_pip)
        if is_an_archive:
            return [link_at(url)]
        if is_pip and not is_secure(url, self.installer.connection):
            raise PatchError(f"pip ignores {label}, which is neither HTTPS nor a trusted-host")
        return self._read_page(url if is_flat else _project_page(url), patient, as_html=is_flat and not is_pip)

    def _default_links(self, patient: bool) -> list[Link]:
        entry = Entry("the default index's page", self.installer.name)
        with suppress(LookupError):
            read_at, rows = entry.read()
            if 0 <= time.time() - read_at < _DEFAULT_PAGE_SECONDS:
                return [Link(*row) for row in rows]
        links = self._read_page(_project_page(default_index_url()), patient)
        if all(link.digest and link.url == without_login_and_query(link.url) for link in links):
            entry.write([time.time(), links])
        return links

    def _read_page(self, url: str, patient: bool, *, as_html: bool = False) -> list[Link]:
        """`as_html` is for a page that is read whatever its Content-Type."""

        def consume(answer: "Answer") -> list[Link]:
            content_type = "text/html" if as_html else answer.header("Content-Type").lower()
            if not content_type.startswith(_PAGE_TYPES):
                raise PatchError(f"{without_secrets(url)} is not a package index page, by its Content-Type")
            body = answer.read(MAX_PAGE_BYTES, decode=True)
            return parse_page(answer.url, body, content_type, as_pip=self.installer.is_pip)

        links = self.client.get(url, _PAGE_HEADERS, consume, patient=patient)
        return [link for link in links if not local_path(link.url)]  # A server has no business naming local files.


def is_build_of(found: Version, wanted: Version) -> bool:
    return found == wanted or (found.local is not None and Version(found.public) == wanted)


def _in_pips_order(offers: list[Offer]) -> list[Offer]:
    """First the files that lie in a folder or are named outright, by their addresses in reverse, and then pages."""
    named = [offer for offer in offers if not offer.link.is_on_a_page]
    named.sort(key=lambda offer: offer.link.url, reverse=True)
    return [*named, *(offer for offer in offers if offer.link.is_on_a_page)]


def _as_uv_sees(links: list[Link], source: Source) -> list[Link]:
    """In order of name. In a flat listing nothing is yanked, and a wheel with one tag comes before one with several."""
    if source.is_flat:
        links = [link._replace(yanked=False) for link in links]
        return sorted(links, key=lambda link: (link.filename.count("."), link.filename))
    return sorted(links, key=lambda link: link.filename)


def _project_page(index_url: str) -> str:
    address, mark, query = index_url.partition("?")
    return f"{address.rstrip('/')}/vllm/{mark}{query}"
