"""The releases in the cache that came from the user's indexes."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from mlu_patcher.cache_folder import RELEASES, cache_folder
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.versions import parse_version
from mlu_patcher.source.cache import Entry, fingerprint
from mlu_patcher.source.fetch.index import is_build_of
from mlu_patcher.source.fetch.settings.installer import Source
from mlu_patcher.source.pack import Pack


class Found(NamedTuple):
    """A release, and the function that downloads it or takes it from the cache."""

    version: Version
    open: Callable[[], Pack]


class CachedReleases:
    """Each set of indexes has its own folder: a vendor's 0.11.2 need not be everyone's."""

    def __init__(self, sources: Iterable[Source], offline: bool) -> None:
        labels = [source.label if source.url else "" for source in sources]
        self.folder = Path(cache_folder(), RELEASES, fingerprint(*labels)[:12])
        self._offline = offline

    def path_of(self, version: Version) -> Path:
        return self.folder / f"{version}.pack"

    def every(self) -> list[Found]:
        """Oldest first."""
        return [_found(version, path) for version, path in sorted(self._paths().items())]

    def build_of(self, wanted: Version) -> Found | None:
        builds = [(version, path) for version, path in self._paths().items() if is_build_of(version, wanted)]
        if not builds:
            return None
        last = self._last_choice(wanted)
        return _found(*max(builds, key=lambda one: (one[1].parent == self.folder, one[0] == last, one[0])))

    def note_choice(self, wanted: Version, build: Version) -> None:
        """It need not be the highest build in the cache, which may have been withdrawn since."""
        if self._last_choice(wanted) != build:
            self._choice_entry(wanted).write(str(build))

    def _paths(self) -> dict[Version, Path]:
        """Offline, a release from another index is better than none."""
        others = sorted(self.folder.parent.glob("*/*.pack")) if self._offline else []
        paths = [path for path in [*others, *self.folder.glob("*.pack")] if os.access(path, os.R_OK)]
        return {version: path for path in paths if (version := parse_version(path.stem))}

    def _choice_entry(self, wanted: Version) -> Entry:
        return Entry("the build that was chosen", self.folder.name, str(wanted))

    def _last_choice(self, wanted: Version) -> Version | None:
        with suppress(LookupError):
            return Version(self._choice_entry(wanted).read())
        return None


def _found(version: Version, path: Path) -> Found:
    def open_pack() -> Pack:
        if pack := Pack.open(path):
            return pack
        raise PatchError(f"vLLM {version} is damaged in the cache: run once with the index in reach")

    return Found(version, open_pack)
