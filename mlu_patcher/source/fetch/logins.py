"""Which credentials go with a request. They are held in memory only, and each is for one host."""

import base64
import netrc
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

from mlu_patcher.errors import PatchError
from mlu_patcher.source.fetch.hosts import port_of
from mlu_patcher.source.fetch.settings.installer import Connection, Source
from mlu_patcher.source.fetch.settings.uv_files import read_toml
from mlu_patcher.source.fetch.urls import without_secrets

_KEYRING_SECONDS = 120  # It may wait for the user to unlock it.
# It prints what the `keyring` command would. In older releases that cannot look a login up without its name.
_ASK_KEYRING = """
import sys
sys.path = [*filter(None, sys.path)]  # Nothing is imported from the working directory.
import keyring
service, user = sys.argv[1:]
if user:
    print(keyring.get_password(service, user) or sys.exit(1))
else:
    login = keyring.get_credential(service, None) or sys.exit(1)
    print(login.username)
    print(login.password)
"""


class Login(NamedTuple):
    user: str
    password: str | None  # None if the URL has only a name, which may itself be a token.

    @property
    def header(self) -> str:
        return "Basic " + base64.b64encode(f"{self.user}:{self.password or ''}".encode()).decode()

    def __repr__(self) -> str:
        return "Login(...)"


class _Realm:
    """The URLs at and near one source."""

    def __init__(self, url: SplitResult, authenticate: str = "auto") -> None:
        self.url = url
        self.authenticate = authenticate
        self.login = _login_in(url)
        self.has_asked_keyring = False
        self.has_refused = False

    def closeness(self, url: SplitResult) -> tuple[int, bool, bool]:
        """By the leading folders that they share. An index's files often lie beside it, and not below it."""
        own = self.url.path.rstrip("/").split("/")
        pairs = zip(own, url.path.split("/"), strict=False)
        shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        return shared, shared == len(own), self.login is not None


class Logins:
    """In order: the URL's own, those of the closest source on its host, netrc, uv's store, and the keyring."""

    def __init__(self, sources: Iterable[Source], connection: Connection) -> None:
        self._connection = connection
        self._realms: list[_Realm] = []
        self._lenders: list[_Realm] = []
        for source in sources:
            with suppress(ValueError):  # It is reported when its turn comes.
                self._realms.append(_Realm(urlsplit(source.url or ""), source.authenticate))
        for address in connection.other_indexes:
            with suppress(ValueError):
                self._lenders.append(_Realm(urlsplit(address)))

    def of(self, url: SplitResult, first_url: SplitResult) -> Login | None:
        """`first_url` is the one that was asked for, before any redirect."""
        realm = self._realm_of(url)
        if realm.authenticate == "never":
            return None
        candidates = [_login_in(url), _login_in(first_url) if _serves(first_url, url) else None, realm.login]
        stated = list(filter(None, candidates))
        if complete := [login for login in stated if login.password is not None]:
            return complete[0]
        on_demand = self._connection.logs_in_on_demand
        is_demanded = bool(stated) or realm.authenticate == "always"
        stored = self._stored(url) if is_demanded or realm.has_refused or not on_demand else None
        # Another name in the URL may be a token, which gets the first try.
        if stored and (realm.has_refused or not stated or stated[0].user == stored.user):
            return stored
        if on_demand and is_demanded and self._ask_keyring(realm):
            return realm.login
        if realm.authenticate == "always":
            raise PatchError(f"uv is set to always log in to {without_secrets(url.geturl())}, and has no password")
        lenders = sorted(self._lenders, key=lambda lender: lender.closeness(url), reverse=True)
        others = (other.login for other in [*self._realms, *lenders] if _serves(other.url, url))
        return next(filter(None, [*stated, *others]), None)

    def has_another_after(self, status: int, url: SplitResult) -> bool:
        """Whether a refusal leads to a login that has not been tried yet. Some indexes hide from strangers by 404."""
        realm = self._realm_of(url)
        has_password = realm.login is not None and realm.login.password is not None
        if status not in (401, 403, 404) or has_password or realm.authenticate == "never":
            return False
        if realm not in self._realms:
            self._realms.append(realm)
        is_the_first, realm.has_refused = not realm.has_refused, True
        if is_the_first and (self._connection.logs_in_on_demand or realm.login) and self._stored(url):
            return True
        return status != 404 and self._ask_keyring(realm)

    def _stored(self, url: SplitResult) -> Login | None:
        return self._from_netrc(url) or self._from_store(url)

    def _ask_keyring(self, realm: _Realm) -> bool:
        """Once for each realm, since it may make the user unlock it."""
        if realm.has_asked_keyring:
            return False
        realm.has_asked_keyring = True
        host = realm.url.netloc.rpartition("@")[2]
        address = f"{realm.url.scheme}://{host}{realm.url.path}".rstrip("/")
        for service in (f"{address}/", address, host, f"{realm.url.scheme}://{host}"):
            if login := _from_keyring(self._connection.keyring, service, realm.login and realm.login.user):
                realm.login = login
                return True
        return False

    def _realm_of(self, url: SplitResult) -> _Realm:
        on_the_host = [realm for realm in self._realms if _serves(realm.url, url)]
        return max(on_the_host, key=lambda realm: realm.closeness(url), default=_Realm(url._replace(path="")))

    @cached_property
    def _netrc(self) -> netrc.netrc | None:
        for path in [os.environ["NETRC"]] if os.environ.get("NETRC") else ["~/.netrc", "~/_netrc"]:
            try:
                return netrc.netrc(os.path.expanduser(path))
            except (OSError, ValueError, netrc.NetrcParseError):  # The installers pass over a broken file too.
                continue
        return None

    def _from_netrc(self, url: SplitResult) -> Login | None:
        entry = self._netrc and self._netrc.authenticators(url.hostname or "")
        return Login(entry[0] or entry[1] or "", entry[2]) if entry and any(entry) else None

    def _from_store(self, url: SplitResult) -> Login | None:
        if not self._connection.login_store:
            return None
        found = {}
        for entry in read_toml(Path(self._connection.login_store)).tables("credential"):
            service = urlsplit(entry.get("service", str) or "")
            if _serves(service, url) and url.path.startswith(service.path.rstrip("/") + "/"):
                found[service.path] = Login(entry.get("username", str) or "", entry.get("password", str))
        return found[max(found, key=len)] if found else None


def _login_in(url: SplitResult) -> Login | None:
    if url.username is None:
        return None
    return Login(unquote(url.username), None if url.password is None else unquote(url.password))


def _serves(owner: SplitResult, url: SplitResult) -> bool:
    """Whether a login for `owner` may go to `url`: the same host and port, or the step up to HTTPS."""
    if owner.hostname != url.hostname:
        return False
    ends = [(one.scheme, port_of(one)) for one in (owner, url)]
    return ends[0] == ends[1] or ends == [("http", 80), ("https", 443)]


def _from_keyring(provider: str | None, service: str, user: str | None) -> Login | None:
    if provider in ("auto", "import") and find_spec("keyring"):
        command = [sys.executable, "-c", _ASK_KEYRING, service, user or ""]
    elif provider in ("auto", "subprocess") and (program := shutil.which("keyring")):
        command = [program, "get", service, *([user] if user else ["--mode", "creds"])]
    else:
        return None
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_KEYRING_SECONDS, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    lines = [*([user] if user else []), *done.stdout.decode("utf-8", "replace").splitlines()]
    return Login(lines[0], lines[1]) if len(lines) > 1 else None
