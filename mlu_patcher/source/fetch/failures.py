"""The ways in which a request fails. Their messages give no secret away."""

from mlu_patcher.errors import PatchError
from mlu_patcher.source.fetch.urls import without_secrets


class Unreachable(PatchError):
    """No answer, or one that says to come back later. It tells nothing about what the server holds."""


class Absent(PatchError):
    """A source does not have vLLM, as is usual for an extra index."""


class Refused(PatchError):
    """The server answered with an HTTP error."""

    def __init__(self, url: str, status: int) -> None:
        advice = ": check the credentials in pip's or uv's settings, or in ~/.netrc" if status in (401, 403) else ""
        super().__init__(f"{without_secrets(url)} answered HTTP {status}{advice}")
        self.status = status


class Busy(Refused, Unreachable):
    """The server answered with an HTTP error that may pass."""

    retry_after: float | None = None
