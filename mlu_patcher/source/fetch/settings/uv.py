"""The settings that uv would install vLLM with, as `uv pip install` or as a dependency of the project here."""

import os
from collections.abc import Iterator
from pathlib import Path

from mlu_patcher.errors import PatchError
from mlu_patcher.source.fetch.settings import uv_switches, values
from mlu_patcher.source.fetch.settings.installer import Connection, Installer, Nearness, Source, Strategy
from mlu_patcher.source.fetch.settings.uv_files import Table, UvFiles, read_toml, variable_for
from mlu_patcher.source.fetch.settings.uv_indexes import all_urls, indexes_of
from mlu_patcher.source.fetch.settings.values import first_variable, is_true, is_vllm
from mlu_patcher.source.fetch.urls import anchored, local_path

_SOURCE_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")
_SOURCE_KEYS = {"index", "index-url", "extra-index-url", "no-index", "find-links"}


def read_uv() -> Installer:
    files = UvFiles()
    pins = _pins(files)
    pin = pins[0].get("index", str) if pins else None
    indexes = [] if files.get("no-index", bool) else indexes_of(files, pin)
    find_links = [] if pin else _find_links(files)
    prerelease = _prerelease(files)
    against_wheels = uv_switches.against_wheels(files)
    against_sdists = uv_switches.against_sdists(files)
    lock_file = files.projects[-1].file.with_name("uv.lock") if files.projects else None
    has_a_table = any(project.content for project in files.projects)
    return Installer(
        name="uv",
        indexes=indexes,
        find_links=find_links,
        strategy=_strategy(files),
        connection=_connection(files),
        nearness=Nearness.PIN if pin else _nearness(files),
        takes_wheels=not against_wheels or against_wheels < against_sdists,
        takes_sdists=not against_sdists or against_sdists < against_wheels,
        takes_prereleases=prerelease == "allow",
        refuses_prereleases=prerelease == "disallow",
        lock_file=lock_file,
        manages_the_project=has_a_table or bool(lock_file and lock_file.exists()),
        unhonoured=[*_unhonoured(files, pins), *_unhonoured_logins(files, [*indexes, *find_links])],
    )


def _text(files: UvFiles, key: str) -> str | None:
    return variable_for(key) or files.get(key, str)


def _flag(files: UvFiles, key: str) -> bool:
    return is_true(variable_for(key) or files.get(key, bool))


def _pins(files: UvFiles) -> list[Table]:
    """The entries for vLLM in `tool.uv.sources` whose markers hold here."""
    if uv_switches.ignores_pins(files):
        return []
    for project in files.projects:
        sources = project.table("sources")
        if (name := sources.vllm_key()) in sources.content:
            entries = sources.tables(name) if isinstance(sources.content[name], list) else [sources.table(name)]
            return [entry for entry in entries if _marker_holds(entry)]
    return []


def _marker_holds(entry: Table) -> bool:
    if not (marker := entry.get("marker", str)):
        return True
    from packaging.markers import Marker

    try:
        return Marker(marker).evaluate({"extra": ""})
    except (ValueError, KeyError):
        raise PatchError(f"{entry.file} has a marker that cannot be evaluated: `{marker}`") from None


def _prerelease(files: UvFiles) -> str | None:
    by_package = [table.table("prerelease-package") for table in files.tables]
    for_vllm = [table.get(table.vllm_key(), str) for table in by_package]
    return next(filter(None, for_vllm), _text(files, "prerelease"))


def _find_links(files: UvFiles) -> list[Source]:
    locations = [anchored(item, files.working_folder) for item in variable_for("find-links").split(",") if item]
    for table in files.tables:
        locations += [anchored(item, table.file.parent) for item in table.items("find-links", str)]
    locations.sort(key=lambda location: (local_path(location) is not None, location))  # As uv does: servers first.
    return [Source(location, is_flat=True) for location in locations]


def _strategy(files: UvFiles) -> Strategy:
    name = _text(files, "index-strategy") or "first-index"
    try:
        return Strategy({"unsafe-any-match": "unsafe-first-match"}.get(name, name))
    except ValueError:
        raise PatchError(f"uv has no index-strategy `{name}`") from None


def _nearness(files: UvFiles) -> Nearness:
    if first_variable(*_SOURCE_VARIABLES):
        return Nearness.VARIABLE
    if any(_SOURCE_KEYS & {*top.content, *top.table("pip").content} for top in files.nearest):
        return Nearness.PROJECT
    return Nearness.MACHINE


def _connection(files: UvFiles) -> Connection:
    authorities = [os.environ.get("SSL_CERT_FILE", ""), *os.environ.get("SSL_CERT_DIR", "").split(os.pathsep)]
    authorities = list(filter(os.path.exists, authorities))
    timeout = first_variable("UV_HTTP_TIMEOUT", "UV_REQUEST_TIMEOUT")
    if not timeout and os.environ.get("HTTP_TIMEOUT", "").isdecimal():  # In another form it is another program's.
        timeout = os.environ["HTTP_TIMEOUT"]
    data = first_variable("XDG_DATA_HOME", "APPDATA") or Path.home() / ".local/share"
    return Connection(
        proxies={scheme: url for scheme in ("http", "https") if (url := files.get(f"{scheme}-proxy", str))},
        unproxied_hosts=files.strings("no-proxy"),
        trusted_hosts=[*variable_for("insecure-host").split(), *files.strings("allow-insecure-host")],
        authorities=authorities,
        trusts_the_system=not authorities,
        client_certificate=first_variable("SSL_CLIENT_CERT"),
        keyring="subprocess" if _text(files, "keyring-provider") == "subprocess" else None,
        login_store=os.path.join(variable_for("credentials-dir") or Path(data, "uv/credentials"), "credentials.toml"),
        other_indexes=all_urls(files),
        logs_in_on_demand=True,
        timeout=values.number(timeout and timeout.removesuffix("s"), "UV_HTTP_TIMEOUT"),
        connect_timeout=values.number(first_variable("UV_HTTP_CONNECT_TIMEOUT"), "UV_HTTP_CONNECT_TIMEOUT"),
        retries=values.number(first_variable("UV_HTTP_RETRIES"), "UV_HTTP_RETRIES"),
        is_offline=_flag(files, "offline"),
    )


def _unhonoured(files: UvFiles, pins: list[Table]) -> Iterator[str]:
    if pins and (len(pins) > 1 or pins[0].content.keys() - {"index", "marker"}):
        yield "source for vllm in `tool.uv.sources`"
    if variable_for("config-file") and not os.path.exists(files.nearest[0].file):
        yield "UV_CONFIG_FILE, which names no file,"
    if _text(files, "resolution") not in (None, "highest"):
        yield "resolution"
    if _flag(files, "require-hashes"):
        yield "require-hashes"
    if files.get("python-platform", str):
        yield "python-platform"
    if variable_for("proxy-index") or any(table.tables("proxy-index") for table in files.tables):
        yield "proxy-index"
    if any(_has_direct_reference(project.file) for project in files.projects):
        yield "dependency `vllm @ URL`"
    for key in ("python", "python-version"):
        if (request := _text(files, key)) and not values.is_this_python(request):
            yield key
    for kind in ("constraint", "override", "exclude"):
        if values.may_concern_vllm(variable_for(kind).split()):
            yield f"UV_{kind.upper()}"
        tables = [*files.tables, *files.projects]
        if any(is_vllm(str(item)) for table in tables for item in table.items(f"{kind}-dependencies", object)):
            yield f"{kind}-dependencies"


def _has_direct_reference(pyproject: Path) -> bool:
    """Among the dependencies, the extras or the groups."""
    top = read_toml(pyproject)
    project = top.table("project")
    lists = [project.content.get("dependencies")]
    lists += [
        *project.table("optional-dependencies").content.values(),
        *top.table("dependency-groups").content.values(),
    ]
    requirements = [str(item) for items in lists if isinstance(items, list) for item in items]
    return any(is_vllm(text) and "@" in text.partition(";")[0] for text in requirements)


def _unhonoured_logins(files: UvFiles, sources: list[Source]) -> Iterator[str]:
    """The ways to log in that only uv has, where a source may need them."""
    labels = [source.label for source in sources if source.url]
    for variable in ("UV_S3_ENDPOINT_URL", "UV_GCS_ENDPOINT_URL", "UV_AZURE_ENDPOINT_URL"):
        if labels and os.environ.get(variable):
            yield variable
    if os.environ.get("HF_TOKEN") and any("//huggingface." in label for label in labels):
        yield "login by HF_TOKEN"
    features = [variable_for("preview-features"), *(table.content.get("preview-features") for table in files.tables)]
    if labels and "native-auth" in str(features):
        yield "native-auth"
