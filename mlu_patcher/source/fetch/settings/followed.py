"""Whether to do as pip would or as uv would, on a machine that may have settings for both."""

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from mlu_patcher.errors import PatchError
from mlu_patcher.source.fetch.settings.installer import Connection, Installer, Nearness
from mlu_patcher.source.fetch.settings.pip import read_pip
from mlu_patcher.source.fetch.settings.uv import read_uv

VARIABLE = "MLU_PATCHER_INSTALLER"
_READERS = {"pip": read_pip, "uv": read_uv}


class _Claim(NamedTuple):
    """How much an installer's settings say about where vLLM comes from, weightiest first. All false if nothing."""

    names_indexes: bool
    has_sources: bool
    nearness: Nearness
    has_filters: bool
    has_unhonoured_settings: bool


def read_installers(warn: Callable[[str], None]) -> list[Installer]:
    """The one to follow, and then the other if the user may be installing with that."""
    if named := os.environ.get(VARIABLE):
        if named not in _READERS:
            raise PatchError(f"{VARIABLE} is `{named}`, and must be pip or uv")
        return [_READERS[named]()]
    first, *others = sorted(_readable(warn), key=_claim, reverse=True)  # A tie goes to pip.
    if not others:
        return [first]
    second = others[0]
    lock_file = first.lock_file or second.lock_file
    installers = [first._replace(connection=_filled_in(first.connection, second.connection), lock_file=lock_file)]
    if any(_claim(second)) or second.manages_the_project:
        installers.append(second._replace(connection=_filled_in(second.connection, first.connection)))
    return installers


def _readable(warn: Callable[[str], None]) -> list[Installer]:
    """A mistake in one's settings does not stop a user who has set up the other."""
    installers, errors = [], []
    for read in _READERS.values():
        try:
            installers.append(read())
        except PatchError as error:
            errors.append(error)
    if errors and not any(installer.names_indexes for installer in installers):
        raise errors[0]
    if errors:
        warn(f"{errors[0]}\nSo {installers[0].name}'s settings are followed.")
    return installers


def doubts(installers: list[Installer]) -> Iterator[str]:
    """The reasons why the user's installer may take another file than we do."""
    first, *others = installers
    for other in others:
        if not _must_agree(first, other):
            yield (
                f"pip's and uv's settings may lead to different files, and {first.name}'s are followed: "
                f"set {VARIABLE} to pip or uv"
            )
    for installer in installers:
        for setting in installer.unhonoured:
            yield f"{installer.name}'s {setting} is not honoured, so {installer.name} may install another vLLM"


def _claim(installer: Installer) -> _Claim:
    has_sources = installer.names_indexes or bool(installer.find_links)
    return _Claim(
        installer.names_indexes, has_sources, installer.nearness, any(installer.filters), bool(installer.unhonoured)
    )


def _must_agree(one: Installer, other: Installer) -> bool:
    """With several sources, even the same ones, each has its own order."""
    places = [{source.label for source in installer.sources} for installer in (one, other)]
    return places[0] == places[1] and len(places[0]) <= 1 and one.filters == other.filters


def _filled_in(own: Connection, other: Connection) -> Connection:
    """The way to a server is the same for both, and is often written down for only one."""
    proxying = own if own.proxies or own.ignores_proxy_variables or not other.proxies else other
    return own._replace(
        proxies=proxying.proxies,
        unproxied_hosts=proxying.unproxied_hosts,
        ignores_proxy_variables=proxying.ignores_proxy_variables,
        trusted_hosts=[*own.trusted_hosts, *other.trusted_hosts],
        authorities=list(dict.fromkeys([*own.authorities, *other.authorities])),
        client_certificate=own.client_certificate or other.client_certificate,
        timeout=own.timeout or other.timeout,
        retries=other.retries if own.retries is None else own.retries,
    )
