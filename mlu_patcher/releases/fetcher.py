"""Releases from the user's indexes, by way of their installer and the cache."""

import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from mlu_patcher.cache_entries import CacheEntry, code_stamp, fingerprint
from mlu_patcher.cache_folder import RELEASES, cache_folder
from mlu_patcher.errors import PatchError
from mlu_patcher.files import is_public
from mlu_patcher.manifest.versions import admits, parse_version
from mlu_patcher.releases.installers import VARIABLE, Installer, InstallerFailed, Wheel, installer_in_use
from mlu_patcher.releases.pack import Pack, Progress
from mlu_patcher.releases.trees import Provenance, stamp_of

ANSWER_SECONDS = 600
_INDEX_VARIABLE = re.compile(rf"(PIP|UV)_.*|{VARIABLE}")
_OTHER_VARIABLE = re.compile(r"(?i)(XDG_CONFIG|SSL)_.*|.*_(PROXY|BUNDLE)|HOME|PATH|NETRC|VIRTUAL_ENV|CONDA_PREFIX")


class Found(NamedTuple):
    """A release, and the function that downloads it or takes it from the cache."""

    version: Version
    open: Callable[[], Pack]


class _Choice(NamedTuple):
    """What is remembered of an installer's choice. It has no address."""

    pack: str  # Below the cache's folder of releases.
    installer: str
    warnings: Sequence[str]
    local_file: str | None
    local_stamp: str | None

    @property
    def path(self) -> Path:
        return Path(cache_folder(), RELEASES, self.pack)


class Answers:
    """What the installer last said, with these variables and in this folder."""

    def __init__(self) -> None:
        self._key = [os.getcwd(), *_variables(_INDEX_VARIABLE)]
        self._settings = fingerprint(sys.executable, *_variables(_OTHER_VARIABLE), *map(_stamp, _settings_files()))

    def recent(self, question: str) -> Any:
        """None unless the answer is young and the settings are as they were."""
        if stored := self._entry(question).read():
            given_at, settings, answer = json.loads(stored)
            if 0 <= time.time() - given_at < ANSWER_SECONDS and settings == self._settings:
                return answer
        return None

    def last(self, question: str) -> Any:
        """The answer however old it is, or None."""
        stored = self._entry(question).read()
        return json.loads(stored)[2] if stored else None

    def write(self, question: str, answer: object) -> None:
        self._entry(question).write(json.dumps([time.time(), self._settings, answer]).encode())

    def _entry(self, question: str) -> CacheEntry:
        path = f"{cache_folder()}/{RELEASES}/answers/{fingerprint(question, *self._key)}"
        return CacheEntry(path, code_stamp())


class Fetcher:
    """A cached release is used only if it is of the very file that the installer chose, or if offline."""

    def __init__(self, offline: bool, progress: Progress, warn: Callable[[str], None]) -> None:
        self._offline = offline
        self._progress = progress
        self._show_warning = warn
        self._warnings: set[str] = set()
        self._answers = Answers()
        self._installer_warnings: list[str] = []  # About which of the two is asked. Each choice repeats them.
        self._has_failed = False

    def release(self, version: Version) -> Found:
        """What `vllm==version` gives, which may be a local build such as 0.11.2+cpu."""
        last = self._last_release(version)
        if self._offline:
            builds = [found for found in _every_cached() if SpecifierSet(f"=={version}").contains(found.version, True)]
            if not (last or builds):
                raise PatchError(f"vLLM {version} is not in the cache: run once without --offline")
            return last or builds[-1]
        if last and self._has_failed:
            return last
        try:
            return self._chosen(f"=={version}")
        except InstallerFailed as failure:
            if last is None:
                raise
            self._has_failed = True  # Its retries take long, so it is not asked again for what is cached.
            self._warn(f"{failure}\nSo the cached vLLM is used, and may be out of date.")
            return last

    def past_release(self, version: Version) -> Found:
        """One that patches were written against. It stays of use after its index has dropped it."""
        try:
            return self.release(version)
        except PatchError as error:
            if not (last := self._last_release(version)):
                raise
            self._warn(f"{error}\nSo the cached vLLM {last.version} stands for `based_on`.")
            return last

    def releases(self, guard: SpecifierSet) -> list[Found]:
        """Each version and each local build, oldest first, but for yanked ones. Pre-releases only if one is named."""
        prereleases = bool(guard.prereleases)
        found = _every_cached() if self._offline else map(self._build, self._listed(_bounds(guard), prereleases))
        return [one for one in found if admits(guard, one.version) and (prereleases or not one.version.is_prerelease)]

    def newest(self, guards: Sequence[Sequence[SpecifierSet]]) -> Found | None:
        """The newest release that passes all the guards of some one group. Failing that, what `vllm` gives."""

        def is_wanted(version: Version) -> bool:
            return any(all(admits(guard, version) for guard in group) for group in guards)

        if self._offline:
            cached = _every_cached()
            finals = [one for one in cached if not one.version.is_prerelease] or cached
            return next(reversed([one for one in finals if is_wanted(one.version)] or finals), None)
        question = f"the newest for {sorted({str(sorted(map(str, group))) for group in guards})}"
        if (answer := self._answers.recent(question)) is None:
            listed = self._installer.versions("", prereleases=False) if guards else ()
            answer = next((str(version) for version in listed if is_wanted(version)), "")
            self._answers.write(question, answer)
        return self._build(Version(answer)) if answer else self._chosen("")

    def published(self, guard: SpecifierSet, *, may_ask: bool) -> list[Version] | None:
        """Its releases but the pre-releases, as the installer lists them or last did. None if that is not known."""
        bounds = _bounds(guard)
        if may_ask and not self._offline and not self._has_failed:
            with suppress(PatchError):
                return self._listed(bounds, prereleases=False) or None
        return sorted(map(Version, self._answers.last(_listing_question(bounds, False)) or ())) or None

    @cached_property
    def _installer(self) -> Installer:
        installer = installer_in_use(self._installer_warnings.append)
        self._warn(*self._installer_warnings)
        return installer

    def _warn(self, *messages: str) -> None:
        for message in messages:
            if message not in self._warnings:
                self._warnings.add(message)
                self._show_warning(message)

    def _listed(self, bounds: str, prereleases: bool) -> list[Version]:
        question = _listing_question(bounds, prereleases)
        if not (answer := self._answers.recent(question)):
            answer = list(map(str, self._installer.versions(bounds, prereleases=prereleases)))
            self._answers.write(question, answer)
        return sorted(map(Version, answer))

    def _build(self, version: Version) -> Found:
        """That very build. The installer is asked for its file only when it is opened."""
        return Found(version, lambda: self._chosen(f"==={version}").open())

    def _chosen(self, specifier: str) -> Found:
        if answer := self._answers.recent(specifier):
            choice = _Choice(*answer)
            if choice.local_stamp == _local_stamp(choice.local_file) and (pack := self._open(choice)):
                return Found(Version(choice.path.stem), lambda: pack)
        wheel = self._installer.choose(specifier)
        return Found(wheel.version, lambda: self._fetch(wheel))

    def _open(self, choice: _Choice) -> Pack | None:
        pack = Pack.open(choice.path, is_shared=bool(choice.local_file and is_public(choice.local_file)))
        if pack and pack.provenance:
            pack.provenance = pack.provenance._replace(installer=choice.installer)
            self._warn(*choice.warnings)
        return pack

    def _fetch(self, wheel: Wheel) -> Pack:
        from mlu_patcher.releases.downloads import WheelSource  # Slow to import, and a repeat needs none of it.

        source, name = WheelSource(wheel, self._installer, self._progress, self._warn), self._installer.name
        local_stamp = _local_stamp(source.local_file)
        is_shared = bool(source.local_file and is_public(source.local_file))  # Any server may be a private one.
        relative = f"{fingerprint(source.label, wheel.filename, source.stamp())[:12]}/{wheel.version}.pack"
        provenance = Provenance(wheel.filename, source.label, wheel.digest)
        path = Path(cache_folder(), RELEASES, relative)
        pack = Pack.open(path, is_shared=is_shared) or Pack.create(
            path, source.contents._replace(provenance=provenance), is_shared=is_shared
        )
        if parse_version(pack.version) not in (None, wheel.version):
            raise PatchError(f"{wheel.filename} holds vLLM {pack.version}, so an installer would refuse it")
        pack.provenance = provenance._replace(installer=name)
        self._warn(*wheel.warnings)
        warnings = [*self._installer_warnings, *wheel.warnings]
        self._answers.write(wheel.specifier, _Choice(relative, name, warnings, source.local_file, local_stamp))
        return pack

    def _last_release(self, version: Version) -> Found | None:
        """The installer's last choice for that number, or else that very build, if it is still in the cache."""
        answer = self._answers.last(f"=={version}") or self._answers.last(f"==={version}")
        return _cached(path) if answer and (path := _Choice(*answer).path).is_file() else None


def _every_cached() -> list[Found]:
    """Oldest first. Of one version's packs, from whichever index, the last that was written."""
    paths = [path for path in Path(cache_folder(), RELEASES).glob("*/*.pack") if os.access(path, os.R_OK)]
    newest = {version: path for path in sorted(paths, key=os.path.getmtime) if (version := parse_version(path.stem))}
    return [_cached(newest[version]) for version in sorted(newest)]


def _cached(path: Path) -> Found:
    def open_pack() -> Pack:
        if pack := Pack.open(path):
            return pack
        raise PatchError(f"vLLM {path.stem} is damaged in the cache, or in an old format: run once with its index")

    return Found(Version(path.stem), open_pack)


def _listing_question(bounds: str, prereleases: bool) -> str:
    return f"the releases in `{bounds}`, {'with' if prereleases else 'without'} pre-releases"


def _bounds(guard: SpecifierSet) -> str:
    """A specifier that covers the guard. To a guard, 0.8.5.post1 is 0.8.5, and to an installer it is above it."""
    clauses = []
    for clause in guard:
        if clause.operator == "<=":
            clauses.append(f"<{Version(clause.version).base_version}.0.0.1")
        elif clause.operator in (">=", ">", "<", "~=") or clause.version.endswith("*"):
            clauses.append(str(clause))
    return ",".join(sorted(clauses))


def _variables(pattern: re.Pattern[str]) -> list[str]:
    return sorted(f"{name}={value}" for name, value in os.environ.items() if pattern.fullmatch(name))


def _settings_files() -> Iterator[str | Path]:
    """The usual files of settings, and local find-links. They are never read: a change only makes us ask again."""
    for name in ("PIP_CONFIG_FILE", "UV_CONFIG_FILE", "PIP_FIND_LINKS", "UV_FIND_LINKS"):
        yield from re.split(r"[\s,]+", os.environ.get(name, ""))
    for folder in (os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "/etc/xdg", "/etc"):
        yield from (f"{folder}/pip/pip.conf", f"{folder}/uv/uv.toml")
    yield from ("/etc/pip.conf", os.path.expanduser("~/.pip/pip.conf"), f"{sys.prefix}/pip.conf")
    for project in (Path.cwd(), *Path.cwd().parents):
        yield from (project / name for name in ("uv.toml", "pyproject.toml", "uv.lock"))


def _stamp(path: str | Path) -> str:
    with suppress(OSError):
        return stamp_of(path)
    return ""


def _local_stamp(file: str | None) -> str | None:
    """Changes when the wheel does, or when another is put beside it."""
    return file and f"{_stamp(file)} {_stamp(os.path.dirname(file))}"
