"""One installer's settings, in terms that fit both pip and uv."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from enum import Enum, IntEnum
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.source.fetch.urls import without_secrets
from mlu_patcher.source.trees import DEFAULT_INDEX


class Strategy(Enum):
    """What several indexes mean together to uv."""

    FIRST_INDEX = "first-index"
    FIRST_MATCH = "unsafe-first-match"
    BEST_MATCH = "unsafe-best-match"


class Nearness(IntEnum):
    """Where an installer's sources are named. The nearer to this very run, the likelier that it is the one in use."""

    MACHINE = 0
    PROJECT = 1
    VARIABLE = 2
    PIN = 3


class Source(NamedTuple):
    """An index, or a find-links location."""

    url: str | None  # None for the default index.
    is_flat: bool = False  # It lists files itself, where an index has a page for each project.
    uploaded_before: datetime | None = None
    ignored_statuses: Collection[int] = ()  # Besides 404, those that mean "try the next index".
    authenticate: str = "auto"

    @property
    def label(self) -> str:
        return without_secrets(self.url).rstrip("/") if self.url else DEFAULT_INDEX

    def __repr__(self) -> str:
        return self.label


class Connection(NamedTuple):
    """How to reach a server. None and empty stand for what is not set."""

    proxies: Mapping[str, str] = {}  # By the scheme of the URL to fetch.
    unproxied_hosts: Sequence[str] = ()
    ignores_proxy_variables: bool = False
    trusted_hosts: Sequence[str] = ()
    authorities: Sequence[str] = ()  # Files and folders of certificates.
    trusts_the_system: bool = True
    client_certificate: str | None = None
    keyring: str | None = None  # The provider: auto, import or subprocess.
    login_store: str | None = None  # The file that `uv auth login` writes.
    other_indexes: Sequence[str] = ()  # Even one that is not asked for vLLM lends its login to its host.
    logs_in_on_demand: bool = False  # It looks for a stored login only for a user's name, or once it is refused.
    timeout: float | None = None
    connect_timeout: float | None = None
    retries: float | None = None
    is_offline: bool = False

    def __repr__(self) -> str:
        return "Connection(...)"  # Its URLs may hold passwords.


class Installer(NamedTuple):
    """Where an installer looks for vLLM, and which files it accepts."""

    name: str
    indexes: list[Source]  # In the order in which it asks them.
    find_links: list[Source]
    connection: Connection
    strategy: Strategy | None = None  # pip has none: it takes the best file on any index.
    nearness: Nearness = Nearness.MACHINE
    takes_wheels: bool = True
    takes_sdists: bool = True
    prefers_wheels: bool = False  # Even to a newer sdist.
    takes_prereleases: bool = False
    refuses_prereleases: bool = False  # Even one that is named.
    ignores_requires_python: bool = False
    lock_file: Path | None = None
    manages_the_project: bool = False  # The project here has its lock file or its table.
    unhonoured: Sequence[str] = ()  # Settings that may change its choice, and not ours.

    @property
    def is_pip(self) -> bool:
        return self.name == "pip"

    @property
    def sources(self) -> list[Source]:
        return [*self.indexes, *self.find_links]

    @property
    def names_indexes(self) -> bool:
        return [index.url for index in self.indexes] != [None]

    @property
    def filters(self) -> tuple[bool, ...]:
        """Which settings are on, of those that change the choice among the same files."""
        has_cutoff = any(source.uploaded_before for source in self.sources)
        formats = not self.takes_wheels, not self.takes_sdists, self.prefers_wheels
        return *formats, self.takes_prereleases, self.refuses_prereleases, has_cutoff
