"""urllib3's connection pools, set up with the user's certificates and proxies."""

import os
import re
import ssl
import sys
import threading
import warnings
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import urllib3

from mlu_patcher.errors import PatchError
from mlu_patcher.source.fetch import hosts
from mlu_patcher.source.fetch.logins import Login
from mlu_patcher.source.fetch.settings.installer import Connection

PARALLEL_REQUESTS = 4


class Pools:
    """The choice is made for each URL, so what holds for one host never passes to a host that it redirects to."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._managers: dict[tuple[str | None, str, bool, bool], urllib3.PoolManager] = {}
        self._lock = threading.Lock()
        self._tries_few_authorities = connection.trusts_the_system and sys.platform == "linux"

    def manager_for(self, url: SplitResult) -> urllib3.PoolManager:
        way = hosts.proxy_for(url, self._connection), url.scheme, hosts.is_trusted(url, self._connection)
        with self._lock:
            key = *way, self._tries_few_authorities
            if key not in self._managers:
                self._managers[key] = self._manager(*way)
            return self._managers[key]

    def load_all_authorities(self) -> None:
        """From now on. It is for when the few that are quick to load do not vouch for a server."""
        with self._lock:
            self._tries_few_authorities = False

    def close(self) -> None:
        for manager in self._managers.values():
            for key in manager.pools.keys():  # noqa: SIM118 (this container refuses to be iterated)
                manager.pools[key].close()
            manager.clear()

    def _manager(self, proxy: str | None, scheme: str, is_trusted: bool) -> urllib3.PoolManager:
        options: dict[str, Any] = {"maxsize": PARALLEL_REQUESTS}
        if scheme == "https" and is_trusted:
            warnings.filterwarnings("ignore", "Unverified HTTPS request")
            options.update(ssl_context=self._credulous_context, cert_reqs="CERT_NONE")
        elif scheme == "https" or (proxy and proxy.startswith("https:")):
            options.update(ssl_context=self._checking_context)
        if proxy is None:
            return urllib3.PoolManager(**options)
        if proxy.startswith("socks"):
            return _socks_manager(proxy, options)
        parts = urlsplit(proxy)
        if parts.username is not None:
            login = Login(unquote(parts.username), unquote(parts.password or ""))
            options.update(proxy_headers={"Proxy-Authorization": login.header})
        if parts.scheme == "https":
            options.update(proxy_ssl_context=self._checking_context)
        return urllib3.ProxyManager(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", **options)

    @property
    def _checking_context(self) -> ssl.SSLContext:
        return (self._tries_few_authorities and self._quick_context) or self._full_context

    @cached_property
    def _quick_context(self) -> ssl.SSLContext | None:
        """The same checks with a part of the authorities, since each bundle takes longer to load than a request.

        From the system's folder, OpenSSL reads only the certificate that it needs.
        """
        system = ssl.get_default_verify_paths()
        paths = list(self._connection.authorities)
        if system.capath and os.access(system.capath, os.R_OK) and _has_hashed_names(system.capath):
            bundle = system.cafile and os.path.realpath(system.cafile)
            is_in_the_folder = bundle and os.path.dirname(bundle) == os.path.realpath(system.capath)
            paths = [path for path in paths if not (is_in_the_folder and os.path.realpath(path) == bundle)]
            paths.append(system.capath)
        return self._trusting(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), paths) if paths else None

    @cached_property
    def _full_context(self) -> ssl.SSLContext:
        import certifi
        import truststore

        connection = self._connection
        kind = truststore.SSLContext if connection.trusts_the_system else ssl.SSLContext
        bundled = [certifi.where()] if connection.trusts_the_system or not connection.authorities else []
        return self._trusting(kind(ssl.PROTOCOL_TLS_CLIENT), [*connection.authorities, *bundled])

    def _trusting(self, context: ssl.SSLContext, authorities: list[str]) -> ssl.SSLContext:
        for path in authorities:
            try:
                _load_authorities(context, path)
            except OSError as error:
                raise PatchError(f"the certificates in {path} cannot be read: {error.strerror}") from None
        return self._with_client_certificate(context)

    @cached_property
    def _credulous_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        return self._with_client_certificate(context)

    def _with_client_certificate(self, context: ssl.SSLContext) -> ssl.SSLContext:
        if path := self._connection.client_certificate:
            try:
                context.load_cert_chain(path, password="")  # With none, OpenSSL would prompt for one.
            except OSError as error:
                raise PatchError(f"the client certificate {path} cannot be read: {error.strerror}") from None
        return context


def _has_hashed_names(folder: str) -> bool:
    return any(re.fullmatch(r"[0-9a-f]{8}\.\d", name) for name in os.listdir(folder))


def _load_authorities(context: ssl.SSLContext, path: str) -> None:
    if not os.path.isdir(path):
        context.load_verify_locations(cafile=path)
        return
    if _has_hashed_names(path):
        context.load_verify_locations(capath=path)
        return
    for name in os.listdir(path):  # OpenSSL finds only files that are named by their hash, and uv reads them all.
        with suppress(OSError):
            context.load_verify_locations(cafile=os.path.join(path, name))


def _socks_manager(proxy: str, options: dict[str, Any]) -> urllib3.PoolManager:
    from importlib.util import find_spec

    if not find_spec("socks"):
        raise PatchError("a SOCKS proxy needs the PySocks package: install it beside mlu-patcher")
    from urllib3.contrib.socks import SOCKSProxyManager

    parts = urlsplit(proxy)
    user, password = (part and unquote(part) for part in (parts.username, parts.password))
    return SOCKSProxyManager(proxy, user, password, **options)
