"""Where and how pip or uv would fetch packages on this machine."""

import configparser
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit, urlunsplit

from mlu_patcher.errors import PatchError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_PIP_ALIASES = {"default-timeout": "timeout", "pypi-url": "index-url"}


@dataclass(frozen=True)
class IndexSettings:
    # URLs may hold passwords, so they stay out of the repr.
    index: str | None = field(repr=False)  # None for the default index.
    extra_indexes: list[str] = field(repr=False)
    find_links: list[str] = field(repr=False)
    proxy: str | None = field(repr=False)
    no_index: bool
    trusted_hosts: list[str]
    certificates: str | None
    client_certificate: str | None
    timeout: float
    retries: int


def read_index_settings() -> IndexSettings:
    """Variables win over files, and within each pip's win over uv's."""
    values = {**_uv_files(), **_pip_files(), **_uv_variables(), **_pip_variables()}
    try:
        timeout, retries = float(values.get("timeout", 15)), int(values.get("retries", 5))
    except ValueError as error:
        raise PatchError(f"pip's or uv's time-out or retries setting is not a number: {error}") from None
    certificates = values.get("cert") or _first_set("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
    return IndexSettings(
        index=values.get("index-url"),
        extra_indexes=values.get("extra-index-url", "").split(),
        find_links=values.get("find-links", "").split(),
        proxy=values.get("proxy"),
        no_index=values.get("no-index", "").lower() in ("1", "true", "yes", "on"),
        trusted_hosts=values.get("trusted-host", "").split(),
        certificates=os.path.expanduser(certificates) if certificates else None,
        client_certificate=values.get("client-cert"),
        timeout=timeout if timeout > 0 else 15,
        retries=max(retries, 0),
    )


def without_secrets(url: str) -> str:
    """For messages and cache keys. A signed link keeps its secret in the query."""
    scheme, slashes, rest = url.partition("://") if "://" in url else ("", "", url)
    if scheme != "file":
        rest = rest.rpartition("@")[2]
    return scheme + slashes + rest.partition("?")[0].partition("#")[0]


def _first_set(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _pip_key(name: str) -> str:
    key = name.lower().replace("_", "-").removeprefix("--")
    return _PIP_ALIASES.get(key, key)


def _pip_variables() -> dict[str, str]:
    return {_pip_key(name[4:]): value for name, value in os.environ.items() if name.startswith("PIP_") and value}


def _pip_files() -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    for path in _pip_paths():
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError):  # Its message would quote the line, password and all.
            raise PatchError(f"pip's configuration file {path} cannot be parsed") from None
    values = {}
    for section in ("global", "download", "install"):
        if parser.has_section(section):
            values.update({_pip_key(key): value for key, value in parser.items(section) if value})
    return values


def _pip_paths() -> Iterator[Path]:
    """From the weakest to the strongest."""
    import platformdirs

    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return
    name = "pip.ini" if os.name == "nt" else "pip.conf"
    site = platformdirs.site_config_dir("pip", appauthor=False, multipath=True)
    yield from (Path(folder, name) for folder in [*site.split(os.pathsep), "/etc"])
    if not (chosen and os.path.exists(chosen)):
        yield Path.home() / ("pip" if os.name == "nt" else ".pip") / name
        yield Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "pip", name)
        yield platformdirs.user_config_path("pip", appauthor=False, roaming=True) / name
    yield Path(sys.prefix, name)
    if chosen:
        yield Path(chosen)


def _uv_variables() -> dict[str, str]:
    def urls(*names: str) -> str:
        return " ".join(_named_index(item) for name in names for item in os.environ.get(name, "").split())

    values = {
        "index-url": urls("UV_DEFAULT_INDEX") or urls("UV_INDEX_URL"),
        "extra-index-url": urls("UV_INDEX", "UV_EXTRA_INDEX_URL"),
        "find-links": os.environ.get("UV_FIND_LINKS", "").replace(",", " "),
        "trusted-host": os.environ.get("UV_INSECURE_HOST"),
        "client-cert": os.environ.get("SSL_CLIENT_CERT"),
        "timeout": os.environ.get("UV_HTTP_TIMEOUT"),
        "retries": os.environ.get("UV_HTTP_RETRIES"),
    }
    return {key: value for key, value in values.items() if value}


def _named_index(item: str) -> str:
    """The URL of an index that is given as `name=url`, or as a bare URL."""
    name, equals, url = item.partition("=")
    return _with_uv_login(name, url) if equals and "/" not in name else item


def _with_uv_login(name: str, url: str) -> str:
    """The URL with the credentials from `UV_INDEX_<NAME>_USERNAME` and `_PASSWORD`."""
    prefix = "UV_INDEX_" + "".join(letter if letter.isalnum() else "_" for letter in name.upper())
    user, password = (os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD"))
    parts = urlsplit(url)
    if not (user or password) or "@" in parts.netloc:
        return url
    return urlunsplit(parts._replace(netloc=f"{quote(user, safe='')}:{quote(password, safe='')}@{parts.netloc}"))


def _uv_files() -> dict[str, str]:
    values: dict[str, str] = {}
    for top in _uv_tables():
        table = {**top, **top.get("pip", {})}
        defaults, extras = _uv_indexes(top)
        found = {
            "index-url": defaults[0] if defaults else table.get("index-url"),
            "extra-index-url": " ".join([*extras, *table.get("extra-index-url", [])]),
            "find-links": " ".join(table.get("find-links", [])),
            "trusted-host": " ".join(table.get("allow-insecure-host", [])),
        }
        values.update({key: value for key, value in found.items() if value})
    return values


def _uv_indexes(table: dict[str, Any]) -> tuple[list[str], list[str]]:
    """The URLs of the `[[index]]` tables that are marked as the default, and of the others."""
    is_default = {}
    for index in table.get("index", []):
        if "url" in index and not index.get("explicit"):  # An explicit index serves only the packages pinned to it.
            is_default[_with_uv_login(index.get("name", ""), index["url"])] = index.get("default")
    return [url for url in is_default if is_default[url]], [url for url in is_default if not is_default[url]]


def _uv_tables() -> list[dict[str, Any]]:
    """From the weakest to the strongest."""
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        return [_read_toml(Path(chosen))]
    if os.environ.get("UV_NO_CONFIG", "0").lower() not in ("", "0", "false"):
        return []
    user = Path(_first_set("XDG_CONFIG_HOME", "APPDATA") or Path.home() / ".config")
    return [_read_toml(Path("/etc/uv/uv.toml")), _read_toml(user / "uv/uv.toml"), _nearest_uv_project()]


def _nearest_uv_project() -> dict[str, Any]:
    for folder in (Path.cwd(), *Path.cwd().parents):
        table = _read_toml(folder / "uv.toml") or _read_toml(folder / "pyproject.toml").get("tool", {}).get("uv")
        if table:
            return table
    return {}


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError:
        return {}
    except ValueError:
        if path.name == "pyproject.toml":  # uv passes over these too.
            return {}
        raise PatchError(f"uv's configuration file {path} cannot be parsed") from None
