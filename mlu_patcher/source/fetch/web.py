"""HTTP with the user's settings, retries, limits, and errors that give no secret away."""

import io
import ssl
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING, NamedTuple, TypeVar
from urllib.parse import SplitResult, urljoin, urlsplit

import urllib3
from urllib3 import exceptions

from mlu_patcher.errors import PatchError
from mlu_patcher.source.fetch.failures import Busy, Refused, Unreachable
from mlu_patcher.source.fetch.logins import Logins
from mlu_patcher.source.fetch.pools import Pools
from mlu_patcher.source.fetch.settings.installer import Installer
from mlu_patcher.source.fetch.urls import without_secrets

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse

_T = TypeVar("_T")
_TIMEOUT, _HASTY_TIMEOUT, _LONGEST_WAIT = 15, 5, 30  # Seconds.
_RETRIES = 5
_MOST_REDIRECTS = 20
_PASSING_STATUSES = {408, 429, 500, *range(502, 600)}
_PASSING_CAUSES: tuple[tuple[type[Exception], str], ...] = (
    (exceptions.ProxyError, "the proxy cannot be reached, or refuses"),
    (exceptions.NewConnectionError, "the connection failed"),
    (exceptions.TimeoutError, "it timed out"),
    (exceptions.ProtocolError, "the connection was cut"),
    (exceptions.DecodeError, "the answer is damaged"),
    (exceptions.SSLError, "the TLS connection failed; the server may want a client certificate"),
)


class Answer(NamedTuple):
    """A successful response, whose body has yet to be read."""

    url: str  # After any redirects.
    response: "BaseHTTPResponse"

    def header(self, name: str) -> str:
        return self.response.headers.get(name, "")

    @property
    def length(self) -> int:
        """0 if it is not stated."""
        return int(self.header("Content-Length")) if self.header("Content-Length").isdecimal() else 0

    def copy(self, sink: IO[bytes], limit: int, advance: Callable[[int], None], *, decode: bool = False) -> None:
        """Only a page is to be decoded: some servers call a `.tar.gz` gzip-encoded, and its hash is of those bytes."""
        too_large = PatchError(f"{without_secrets(self.url)} sends more than the limit of {limit:,} bytes")
        if self.length > limit:
            raise too_large
        copied = 0
        for chunk in self.response.stream(256 << 10, decode_content=decode):
            copied += len(chunk)
            if copied > limit:
                raise too_large
            sink.write(chunk)
            advance(len(chunk))

    def read(self, limit: int, *, decode: bool = False) -> bytes:
        sink = io.BytesIO()
        self.copy(sink, limit, lambda _: None, decode=decode)
        return sink.getvalue()


class Client:
    """Makes requests as the installer would on this machine."""

    def __init__(self, installer: Installer) -> None:
        self._connection = installer.connection
        self._logins = Logins(installer.sources, installer.connection)
        self._pools = Pools(installer.connection)
        weakref.finalize(self, self._pools.close)

    def get(self, url: str, headers: dict[str, str], consume: Callable[[Answer], _T], *, patient: bool = True) -> _T:
        """Retry the request together with the reading of its body, which urllib3's own retries leave out."""
        if self._connection.is_offline:
            raise Unreachable(f"cannot fetch {without_secrets(url)}: uv is set to be offline")
        retries = _RETRIES if self._connection.retries is None else self._connection.retries
        seconds = self._connection.timeout or _TIMEOUT
        to_connect = self._connection.connect_timeout or seconds
        timeout = urllib3.Timeout(connect=to_connect if patient else min(to_connect, _HASTY_TIMEOUT), read=seconds)
        attempt = 0
        while True:
            try:
                with _in_our_words(url):
                    return self._follow(url, headers, consume, timeout)
            except Unreachable as failure:
                # A busy server is there, and may have a better file than the cached one.
                if attempt >= (retries if patient or isinstance(failure, Busy) else min(retries, 1)):
                    raise
                asked = failure.retry_after if isinstance(failure, Busy) else None
                wait = 0.1 * 2**attempt if asked is None else asked
            time.sleep(min(wait, _LONGEST_WAIT if patient else 1))
            attempt += 1

    def _follow(
        self, url: str, headers: dict[str, str], consume: Callable[[Answer], _T], timeout: urllib3.Timeout
    ) -> _T:
        """Each step of a redirect gets the login, the proxy and the trust of its own host."""
        first = urlsplit(url)
        for _ in range(_MOST_REDIRECTS):
            parts = urlsplit(url)
            response = self._send(parts, first, headers, timeout)
            try:
                if location := response.get_redirect_location():
                    url = urljoin(_bare(parts), location)
                elif response.status < 300:
                    return consume(Answer(_bare(parts), response))
                elif not self._logins.has_another_after(response.status, parts):
                    raise _refusal(url, response)
            finally:
                response.close()  # A body that was read to its end has given its connection back already.
                response.release_conn()
        raise PatchError(f"cannot fetch {without_secrets(first.geturl())}: it redirects without end")

    def _send(
        self, url: SplitResult, first: SplitResult, more: dict[str, str], timeout: urllib3.Timeout
    ) -> "BaseHTTPResponse":
        if url.scheme not in ("http", "https"):
            raise ValueError
        headers = {"User-Agent": "mlu-patcher", **more}
        if login := self._logins.of(url, first):
            headers["Authorization"] = login.header
        while True:
            manager = self._pools.manager_for(url)
            try:
                return manager.urlopen(
                    "GET",
                    _bare(url),
                    headers=headers,
                    timeout=timeout,
                    retries=False,
                    redirect=False,
                    preload_content=False,
                )
            except exceptions.HTTPError as error:
                if _is_about_a_certificate(error):
                    self._pools.load_all_authorities()
                if self._pools.manager_for(url) is manager:  # Else it now has more authorities to try.
                    raise


def _bare(url: SplitResult) -> str:
    return url._replace(netloc=url.netloc.rpartition("@")[2], fragment="").geturl()


def _refusal(url: str, response: "BaseHTTPResponse") -> PatchError:
    if response.status not in _PASSING_STATUSES:
        return Refused(url, response.status)
    busy = Busy(url, response.status)
    with suppress(exceptions.InvalidHeader):
        busy.retry_after = urllib3.Retry().get_retry_after(response)
    return busy


@contextmanager
def _in_our_words(url: str) -> Iterator[None]:
    """Those of a library may quote a URL with its password."""
    prefix = f"cannot fetch {without_secrets(url)}"
    try:
        yield
    except ValueError:
        raise PatchError(f"{prefix}: its address, its proxy's or one that it redirects to is not valid") from None
    except exceptions.HTTPError as error:
        if _is_about_a_certificate(error):
            advice = "set PIP_CERT or SSL_CERT_FILE to your authority's bundle"
            raise PatchError(f"{prefix}: its certificate, or the next host's, is not trusted; {advice}") from None
        for kind, cause in _PASSING_CAUSES:
            if isinstance(error, kind):
                raise Unreachable(f"{prefix}: {cause}") from None
        raise PatchError(f"{prefix}: {type(error).__name__}") from None


def _is_about_a_certificate(error: object) -> bool:
    """urllib3 wraps the error once, or twice behind a proxy."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return True
    return isinstance(error, Exception) and any(map(_is_about_a_certificate, error.args))
