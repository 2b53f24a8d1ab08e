"""The settings that `pip install vllm` would run with."""

import configparser
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from mlu_patcher.errors import PatchError
from mlu_patcher.source.fetch.settings import values
from mlu_patcher.source.fetch.settings.installer import Connection, Installer, Nearness, Source
from mlu_patcher.source.fetch.settings.values import first_variable, is_true
from mlu_patcher.source.fetch.urls import anchored

_ALIASES = {"default-timeout": "timeout", "pypi-url": "index-url"}
_SOURCE_KEYS = {"index-url", "extra-index-url", "no-index", "find-links"}
_ONE_LINE_KEYS = ("index-url", "proxy", "cert", "client-cert", "timeout", "retries", "uploaded-prior-to")
_FILE_NAME = "pip.ini" if os.name == "nt" else "pip.conf"
_Options = list[tuple[str, str]]


def read_pip() -> Installer:
    sections = _sections()
    variables = _in_force({_key(name[4:]): value for name, value in os.environ.items() if name.startswith("PIP_")})
    in_order = [*sections.get("global", []), *sections.get("install", []), *variables]
    options = dict(in_order)
    for key in _ONE_LINE_KEYS:  # A later error would quote the next line, password and all.
        if "\n" in options.get(key, "").strip():
            raise PatchError(f"pip's {key} runs over several lines: the setting below it must not be indented")
    indexes, find_links = _sources(options)
    formats = _last_word(in_order, "only-binary", "no-binary")
    maturity = _last_word(in_order, "all-releases", "only-final")
    unhonoured = list(_unhonoured(options))
    if any(key in _SOURCE_KEYS and options.get(key) != value for key, value in sections.get("download", [])):
        unhonoured.append("[download] section, which `pip install` does not read either,")
    if any("?" in (index.url or "") for index in indexes):  # pip puts the project's name after the query.
        unhonoured.append("misreading of an index URL with a query")
    return Installer(
        name="pip",
        indexes=indexes,
        find_links=find_links,
        connection=_connection(options),
        nearness=Nearness.VARIABLE if _SOURCE_KEYS & dict(variables).keys() else Nearness.MACHINE,
        takes_wheels=formats != "no-binary",
        takes_sdists=formats != "only-binary",
        prefers_wheels=is_true(options.get("prefer-binary")),
        takes_prereleases=is_true(options.get("pre")) or maturity == "all-releases",
        refuses_prereleases=maturity == "only-final",
        ignores_requires_python=is_true(options.get("ignore-requires-python")),
        unhonoured=unhonoured,
    )


def _sources(options: dict[str, str]) -> tuple[list[Source], list[Source]]:
    """The indexes, and the find-links."""
    before = None
    if text := options.get("uploaded-prior-to"):
        before = values.cutoff(text, "pip's uploaded-prior-to", includes_the_day=False)

    def source(location: str | None, is_flat: bool = False) -> Source:
        url = location and anchored(location, Path())
        return Source(url if is_flat else url and url.rstrip("/"), is_flat, before)

    indexes = [source(options.get("index-url")), *map(source, options.get("extra-index-url", "").split())]
    find_links = [source(location, is_flat=True) for location in options.get("find-links", "").split()]
    if is_true(options.get("no-index")):
        indexes = []
    # pip reads each source once, and the order decides among equal files.
    return list(dict.fromkeys(indexes)), list(dict.fromkeys(find_links))


def _connection(options: dict[str, str]) -> Connection:
    proxy = options.get("proxy")
    trusted_hosts = options.get("trusted-host", "").split()
    keyring = options.get("keyring-provider", "auto")
    is_keyring_off = keyring == "disabled" or (keyring == "auto" and is_true(options.get("no-input")))
    return Connection(
        proxies={"http": proxy, "https": proxy} if proxy else {},
        ignores_proxy_variables=bool(proxy) or is_true(options.get("no-proxy-env")),
        trusted_hosts=[host for host in trusted_hosts if "*" not in host],  # pip has no wildcard, where uv does.
        authorities=_authorities(options),
        trusts_the_system="legacy-certs" not in options.get("use-deprecated", "").split(),
        client_certificate=os.path.expanduser(options.get("client-cert", "")) or None,
        keyring=None if is_keyring_off else keyring,
        timeout=values.number(options.get("timeout"), "pip's timeout"),
        retries=values.number(options.get("retries"), "pip's retries"),
    )


def _authorities(options: dict[str, str]) -> list[str]:
    """Which of the two pip takes depends on its proxy settings, so both count, and one may be out of date."""
    named = options.get("cert"), first_variable("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
    bundles = [os.path.expanduser(bundle) for bundle in named if bundle]
    return list(filter(os.path.exists, bundles)) or bundles


def _last_word(options: _Options, *rivals: str) -> str | None:
    """Which of two opposite lists of packages holds for vLLM. Each mention undoes earlier ones in the other list."""
    by_name = for_all = None
    for key, value in options:
        if key not in rivals:
            continue
        for package in value.split(","):
            if package == ":all:":
                by_name, for_all = None, key
            elif package == ":none:":
                by_name = None if by_name == key else by_name
                for_all = None if for_all == key else for_all
            elif package.lower() == "vllm":  # To pip, a space or a line break is part of the name.
                by_name = key
    return by_name or for_all


def _unhonoured(options: dict[str, str]) -> Iterator[str]:
    for key in ("platform", "implementation", "abi", "editable", "group", "requirements-from-script"):
        if key in options:
            yield key
    for key in ("python", "python-version"):
        if key in options and not values.is_this_python(options[key]):
            yield key
    for key in ("constraint", "requirement"):
        if values.may_concern_vllm(options.get(key, "").split()):
            yield key
    if is_true(options.get("require-hashes")):
        yield "require-hashes"
    # As when pipx or uvx runs mlu-patcher, and the pip on PATH is another environment's.
    active = first_variable("VIRTUAL_ENV", "CONDA_PREFIX")
    if active and not values.is_this_python(active) and os.path.isfile(file := os.path.join(active, _FILE_NAME)):
        yield f"file {file}"


def _key(name: str) -> str:
    return name.lower().replace("_", "-").removeprefix("--")


def _in_force(options: dict[str, str]) -> _Options:
    return [(_ALIASES.get(key, key), value) for key, value in options.items() if value]


def _sections() -> dict[str, _Options]:
    """Of all files together. An empty value takes back that of a weaker file."""
    merged: dict[str, dict[str, str]] = {}
    for path in _paths():
        if not os.path.isfile(path):
            continue
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError):  # Its message would quote the line, password and all.
            raise PatchError(f"pip's configuration file {path} cannot be parsed") from None
        for section in parser.sections():
            merged.setdefault(section, {}).update({_key(key): value for key, value in parser.items(section)})
    return {section: _in_force(items) for section, items in merged.items()}


def _paths() -> Iterator[Path]:
    """From the weakest to the strongest."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return
    system, user = _folders()
    yield from (Path(folder, _FILE_NAME) for folder in system)
    if not (chosen and os.path.exists(chosen)):
        yield Path.home() / ("pip" if os.name == "nt" else ".pip") / _FILE_NAME
        yield user / _FILE_NAME
    yield Path(sys.prefix, _FILE_NAME)
    if chosen:
        yield Path(chosen)


def _folders() -> tuple[list[Path], Path]:
    """The system's folders for pip's configuration, and the user's."""
    if sys.platform == "linux":  # Importing platformdirs would slow every check down.
        shared = (first_variable("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
        home = first_variable("XDG_CONFIG_HOME") or Path.home() / ".config"
        return [*(Path(folder, "pip") for folder in shared), Path("/etc")], Path(home, "pip")
    import platformdirs

    system = platformdirs.site_data_dir("pip", appauthor=False, multipath=True).split(os.pathsep)
    user = platformdirs.user_data_path("pip", appauthor=False, roaming=True)
    return list(map(Path, system)), user if user.is_dir() else Path.home() / ".config/pip"
