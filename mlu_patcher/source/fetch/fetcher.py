"""Releases from the user's indexes, by way of the cache."""

from collections.abc import Callable
from contextlib import suppress

from packaging.version import Version

from mlu_patcher.errors import PatchError
from mlu_patcher.files import is_public
from mlu_patcher.manifest.versions import parse_version
from mlu_patcher.source.cache import Entry, fingerprint
from mlu_patcher.source.fetch import choice
from mlu_patcher.source.fetch.cached import CachedReleases, Found
from mlu_patcher.source.fetch.choice import Offer
from mlu_patcher.source.fetch.failures import Unreachable
from mlu_patcher.source.fetch.fit import misfit
from mlu_patcher.source.fetch.index import Index
from mlu_patcher.source.fetch.progress import Progress
from mlu_patcher.source.fetch.settings.followed import doubts, read_installers
from mlu_patcher.source.fetch.settings.uv_lock import locked_releases, locks_another_file
from mlu_patcher.source.fetch.urls import local_path
from mlu_patcher.source.pack import Contents, Pack, file_stamp
from mlu_patcher.source.trees import Provenance


class Fetcher:
    """A cached release is used only if it is of the very file that the installer would take now, or if offline."""

    def __init__(self, offline: bool, progress: Progress, warn: Callable[[str], None]) -> None:
        self._offline = offline
        self._progress = progress
        self._show_warning = warn
        self._warnings: set[str] = set()
        self._installers = read_installers(self._warn)
        self._cache = CachedReleases(self._installers[0].sources, offline)
        self._index: Index | None = None
        self._is_cut_off = False

    def release(self, version: Version) -> Found:
        """What `vllm==version` gives."""
        cached = self._cache.build_of(version)
        if self._offline:
            if cached is None:
                raise PatchError(f"vLLM {version} is not in the cache: run once without --offline")
            return cached
        if cached and self._is_index_unreachable(cached):
            self._warn("the cached vLLM is used and may be out of date, since its index cannot be reached")
            return cached
        offer = self._index_in_use().offer_for(version)
        self._cache.note_choice(version, offer.version)
        return self._found(offer)

    def past_release(self, version: Version) -> Found:
        """One that patches were written against. It stays of use after its index has dropped it."""
        try:
            return self.release(version)
        except PatchError as error:
            if not (cached := self._cache.build_of(version)):
                raise
            self._warn(f"{error}\nSo the cached vLLM {cached.version} stands for `based_on`.")
            return cached

    def releases(self, admits: Callable[[Version], bool]) -> list[Found]:
        """Each version and each local build, oldest first, but for yanked ones."""
        if self._offline:
            return [found for found in self._cache.every() if admits(found.version)]
        by_version: dict[Version, list[Offer]] = {}
        for offer in self._unyanked(admits):
            by_version.setdefault(offer.version, []).append(offer)
        installer = self._index_in_use().installer
        return [self._found(choice.best(by_version[version], installer)) for version in sorted(by_version)]

    def newest(self, admits: Callable[[Version], bool]) -> Found | None:
        """What `vllm` gives. Pre-releases count only if there is nothing else, or the settings ask for them."""
        if self._offline:
            cached = self.releases(lambda _: True)
            finals = [one for one in cached if not one.version.is_prerelease] or cached
            return next((one for one in reversed(finals) if admits(one.version)), None)
        offers, installer = self._unyanked(lambda _: True), self._index_in_use().installer
        if not installer.takes_prereleases:
            offers = choice.without_needless_prereleases(offers, installer)
        if not (offers := [offer for offer in offers if admits(offer.version)]):
            return None
        chosen, latest = choice.best(offers, installer), max(offers, key=lambda offer: offer.version)
        if latest.version > chosen.version:
            self._warn(f"vLLM {latest.version} is on offer, but here {installer.name} would take {chosen.version}")
        return self._found(chosen)

    def warn_of_a_lock(self, version: Version) -> None:
        """For a release that the user did not name."""
        lock = self._installers[0].lock_file
        locked = locked_releases(lock) if lock else []
        if locked and version.public not in locked:
            self._warn(f"{lock} has vLLM {locked[0]}, but {version} is used: to use that, give `--vllm {locked[0]}`")

    def published(self, *, may_ask: bool) -> list[Version] | None:
        """Every release but the pre-releases, as the index lists them or last did. None if that is not known."""
        listing = Entry("published", self._cache.folder.name)
        if may_ask and not self._offline and not self._is_cut_off:
            with suppress(PatchError):
                listed = sorted({one.version for one in self._index_in_use().offers() if not one.version.is_prerelease})
                listing.write(list(map(str, listed)))
                return listed or None
        with suppress(LookupError):
            return list(map(Version, listing.read())) or None
        return None

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            self._show_warning(message)

    def _index_in_use(self, *, patient: bool = True) -> Index:
        """The followed installer's indexes. If they give no vLLM at all, the other's, where it has any."""
        if self._index:
            return self._index
        for doubt in doubts(self._installers):
            self._warn(doubt)
        first, *others = (Index(installer, self._warn) for installer in self._installers)
        try:
            first.offers(patient=patient)
            self._index = first
        except PatchError as error:
            if isinstance(error, Unreachable) or not (others and _has_vllm_of_its_own(others[0])):
                raise
            self._warn(f"{error}\nSo {others[0].installer.name}'s settings are followed instead.")
            self._index = others[0]
        return self._index

    def _is_index_unreachable(self, cached: Found) -> bool:
        """Whether the index that it came from, or one that the installer cannot do without, gives no answer."""
        if not (self._index or self._is_cut_off):
            try:
                self._index_in_use(patient=False)
            except Unreachable as error:
                self._warn(str(error))
                self._is_cut_off = True
        if self._index is None:
            return True
        if not self._index.unreachable:
            return False
        provenance = cached.open().provenance
        return provenance is None or provenance.index_label in self._index.unreachable

    def _unyanked(self, admits: Callable[[Version], bool]) -> list[Offer]:
        return [offer for offer in self._index_in_use().offers() if not offer.link.yanked and admits(offer.version)]

    def _found(self, offer: Offer) -> Found:
        return Found(offer.version, lambda: self._open(offer))

    def _open(self, offer: Offer) -> Pack:
        link, installer = offer.link, self._index_in_use().installer
        if link.yanked:
            self._warn(f"vLLM {offer.version} is yanked")
        if reason := misfit(link, installer):
            self._warn(f"{installer.name} would not install {link.filename} here: {reason}")
        if (lock := installer.lock_file) and locks_another_file(lock, offer.version, link.filename, link.digest):
            self._warn(f"{lock} is not honoured, and `uv sync` would install another file than {link.filename}")
        stamp = self._stamp(offer)
        provenance = Provenance(link.filename, offer.source.label, link.digest, installer.name)
        path = self._cache.path_of(offer.version)
        is_shared = _is_open_to_all(offer)
        pack = Pack.open(path, is_shared=is_shared)
        if not (pack and stamp and pack.stamp == stamp):
            contents = self._download(offer)._replace(provenance=provenance, stamp=stamp)
            pack = Pack.create(path, contents, is_shared=is_shared)
        if link.is_wheel and parse_version(pack.version) not in (None, offer.version):
            self._warn(f"{link.filename} holds vLLM {pack.version}, so {installer.name} may refuse it or take another")
        pack.provenance = provenance
        return pack

    def _stamp(self, offer: Offer) -> str | None:
        """Changes when the file does. None if only downloading it would tell."""
        link = offer.link
        if local := local_path(link.url):
            stamp: str | None = f"{file_stamp(local)} {link.digest}"
        elif link.digest:
            stamp = link.digest
        else:
            from mlu_patcher.source.fetch.downloads import RemoteFile

            stamp = RemoteFile(link, self._index_in_use().client).stamp()
        return stamp and fingerprint(link.filename, offer.source.label, stamp)

    def _download(self, offer: Offer) -> Contents:
        # Slow to import, and a cached release needs none of it.
        from mlu_patcher.source.fetch.archives import read_verified
        from mlu_patcher.source.fetch.downloads import RemoteFile

        link = offer.link
        if local := local_path(link.url):
            with local.open("rb") as stream:
                return read_verified(stream, link.filename, link.digest)
        return RemoteFile(link, self._index_in_use().client).download(self._progress, self._warn)


def _is_open_to_all(offer: Offer) -> bool:
    """Any index but the default one may be private, by a login, a certificate or just an address that few know."""
    local = local_path(offer.link.url)
    return is_public(local) if local else not offer.source.url


def _has_vllm_of_its_own(index: Index) -> bool:
    """The default index does not count: a private index that fails must not lead to the public vLLM."""
    try:
        installer = index.installer
        has_sources = any(source.url for source in installer.sources)
        return has_sources and all(offer.source.url for offer in index.offers())
    except PatchError:
        return False
