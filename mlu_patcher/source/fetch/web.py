"""HTTP with the user's settings, retries, limits, and errors that give no secret away."""

import io
import time
import warnings
from collections.abc import Callable
from typing import IO, TypeVar
from urllib.parse import unquote, urlsplit, urlunsplit

import requests

from mlu_patcher.errors import PatchError
from mlu_patcher.source.fetch.index_settings import IndexSettings, without_secrets

_T = TypeVar("_T")
_LONGEST_WAIT = 30
_PASSING_STATUSES = {408, 429, *range(500, 600)}
_PASSING_CAUSES: tuple[tuple[type[Exception], str], ...] = (
    (requests.exceptions.ProxyError, "the proxy cannot be reached"),
    (requests.Timeout, "it timed out"),
    (requests.exceptions.ChunkedEncodingError, "the connection was cut"),
    (requests.exceptions.ContentDecodingError, "the answer is damaged"),
    (requests.ConnectionError, "the connection failed or timed out"),
)


class Refused(PatchError):
    """The server answered with an HTTP error."""

    def __init__(self, url: str, status: int) -> None:
        advice = ": check the credentials in pip's or uv's settings, or in ~/.netrc" if status in (401, 403) else ""
        super().__init__(f"{without_secrets(url)} answered HTTP {status}{advice}")
        self.status = status


class _PassingFailure(Exception):
    """A failure that is worth another attempt, perhaps after a wait that the server asks for."""

    def __init__(self, error: PatchError, retry_after: int | None = None) -> None:
        self.error = error
        self.retry_after = retry_after


class Client:
    """Makes requests as pip would on this machine."""

    def __init__(self, settings: IndexSettings) -> None:
        self.settings = settings
        self.session = requests.Session()
        self.session.headers["User-Agent"] = "mlu-patcher"
        # As in pip, an index's credentials also serve the files on its host.
        self._logins: dict[tuple[str, str], tuple[str, str]] = {}

    def get(self, url: str, headers: dict[str, str], consume: Callable[[requests.Response], _T]) -> _T:
        """Retry the request together with the reading of its body."""
        attempt = 0
        while True:
            try:
                return self._get_once(url, headers, consume)
            except _PassingFailure as failure:
                if attempt >= self.settings.retries:
                    raise failure.error from None
                wait = 0.1 * 2**attempt if failure.retry_after is None else failure.retry_after
            time.sleep(min(wait, _LONGEST_WAIT))
            attempt += 1

    def _get_once(self, url: str, headers: dict[str, str], consume: Callable[[requests.Response], _T]) -> _T:
        try:
            with self._send(url, headers) as response:
                if response.ok:
                    return consume(response)
        except requests.RequestException as error:
            raise _failure_for(url, error) from None
        refusal = Refused(url, response.status_code)
        if response.status_code not in _PASSING_STATUSES:
            raise refusal
        asked = response.headers.get("Retry-After", "")
        raise _PassingFailure(refusal, int(asked) if asked.isdecimal() else None)

    def _send(self, url: str, headers: dict[str, str]) -> requests.Response:
        try:
            parts = urlsplit(url)
            host = parts.netloc.rpartition("@")[2]
        except ValueError:
            raise requests.exceptions.InvalidURL from None
        if parts.username is not None:
            self._logins[parts.scheme, host] = (unquote(parts.username), unquote(parts.password or ""))
        settings = self.settings
        is_trusted = host in settings.trusted_hosts or parts.hostname in settings.trusted_hosts
        if is_trusted:
            warnings.filterwarnings("ignore", "Unverified HTTPS request")
        return self.session.get(
            urlunsplit(parts._replace(netloc=host)),
            headers=headers,
            auth=self._logins.get((parts.scheme, host)),
            proxies={"http": settings.proxy, "https": settings.proxy} if settings.proxy else None,
            verify=not is_trusted and (settings.certificates or True),
            cert=settings.client_certificate,
            timeout=settings.timeout,
            stream=True,
        )


def _failure_for(url: str, error: requests.RequestException) -> PatchError | _PassingFailure:
    """In our own words, since those of `requests` may quote a URL with its password."""
    prefix = f"cannot fetch {without_secrets(url)}"
    if isinstance(error, requests.exceptions.SSLError):
        return PatchError(f"{prefix}: its certificate is not trusted; set PIP_CERT to your authority's bundle")
    for kind, cause in _PASSING_CAUSES:
        if isinstance(error, kind):
            return _PassingFailure(PatchError(f"{prefix}: {cause}"))
    return PatchError(f"{prefix}: {type(error).__name__}")


def copy_body(response: requests.Response, sink: IO[bytes], limit: int, advance: Callable[[int], None]) -> None:
    """Write a response to `sink`. It is an error if it is cut short, or is longer than `limit` bytes."""
    declared = response.headers.get("Content-Length", "")
    expected = int(declared) if declared.isdecimal() and "Content-Encoding" not in response.headers else 0
    too_large = PatchError(f"{without_secrets(response.url)} sends more than the limit of {limit:,} bytes")
    if expected > limit:
        raise too_large
    copied = 0
    for chunk in response.iter_content(256 << 10):
        copied += len(chunk)
        if copied > limit:
            raise too_large
        sink.write(chunk)
        advance(len(chunk))
    if copied < expected:  # urllib3 1 does not notice.
        raise requests.exceptions.ChunkedEncodingError


def read_body(response: requests.Response, limit: int) -> bytes:
    sink = io.BytesIO()
    copy_body(response, sink, limit, lambda _: None)
    return sink.getvalue()
