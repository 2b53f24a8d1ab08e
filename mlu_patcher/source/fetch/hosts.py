"""What the settings say about one host: whether it is trusted without a certificate, and which proxy leads to it."""

import ipaddress
import os
import sys
from urllib.parse import SplitResult, urlsplit

from mlu_patcher.source.fetch.settings.installer import Connection


def port_of(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def is_trusted(url: SplitResult, connection: Connection) -> bool:
    """An entry is a host, a host with a port, a URL, or `*`."""
    for entry in connection.trusted_hosts:
        try:
            named = urlsplit(entry if "://" in entry else f"//{entry}")
            is_same_port = named.port in (None, port_of(url))
        except ValueError:
            continue
        if named.hostname in ("*", url.hostname) and named.scheme in ("", url.scheme) and is_same_port:
            return True
    return False


def is_secure(address: str, connection: Connection) -> bool:
    """Whether pip would read an index there."""
    url = urlsplit(address)
    host = url.hostname or ""
    is_loopback = host == "localhost" or _is_in_network(host, "127.0.0.0/8") or _is_in_network(host, "::1")
    return url.scheme != "http" or is_loopback or is_trusted(url, connection)


def proxy_for(url: SplitResult, connection: Connection) -> str | None:
    proxy = connection.proxies.get(url.scheme)
    exceptions = connection.unproxied_hosts
    if not proxy and not connection.ignores_proxy_variables:
        ambient = _ambient_proxies()
        proxy = ambient.get(url.scheme) or ambient.get("all")
        exceptions = ambient.get("no", "").split(",")
    if not proxy or any(_covers(exception.strip().lower(), url) for exception in exceptions):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _ambient_proxies() -> dict[str, str]:
    """Those of the variables, or of the system's own settings on macOS and Windows."""
    if sys.platform == "linux" and not any(name.lower().endswith("_proxy") for name in os.environ):
        return {}
    from urllib.request import getproxies  # Slow to import.

    return getproxies()


def _covers(exception: str, url: SplitResult) -> bool:
    """An exception is `*`, a network, or a domain, which covers those below it and may have a port."""
    host = url.hostname or ""
    domain = exception.lstrip(".")
    is_below = any(name == domain or name.endswith(f".{domain}") for name in (host, f"{host}:{port_of(url)}"))
    return exception == "*" or (bool(domain) and is_below) or _is_in_network(host, exception)


def _is_in_network(host: str, network: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(network, strict=False)
    except ValueError:
        return False
