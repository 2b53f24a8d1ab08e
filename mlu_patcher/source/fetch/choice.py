"""Which of the files on offer an installer takes."""

from typing import NamedTuple

from packaging.version import Version

from mlu_patcher.errors import PatchError
from mlu_patcher.source.fetch.fit import misfit, tag_rank
from mlu_patcher.source.fetch.links import Link
from mlu_patcher.source.fetch.settings.installer import Installer, Source, Strategy
from mlu_patcher.source.fetch.settings.values import moment
from mlu_patcher.source.fetch.urls import local_path


class Offer(NamedTuple):
    """A file of vLLM, and where it was found."""

    version: Version
    link: Link
    source: Source
    position: int  # Of its index, in uv's order. Find-links count as the first.


def is_allowed(offer: Offer, installer: Installer) -> bool:
    """Whether the user's settings let the file in."""
    link, before = offer.link, offer.source.uploaded_before
    if not (installer.takes_wheels if link.is_wheel else installer.takes_sdists):
        return False
    if installer.refuses_prereleases and offer.version.is_prerelease:
        return False
    if before is None or (installer.is_pip and local_path(link.url)):
        return True
    try:
        return moment(link.upload_time or "") < before
    except (ValueError, OverflowError):
        if installer.is_pip:
            raise PatchError(f"{offer.source.label} gives no upload times, which uploaded-prior-to needs") from None
        return False


def best(offers: list[Offer], installer: Installer, named: Version | None = None) -> Offer:
    """`offers` are in the order in which the installer finds them. `named` is the version after `==`."""
    return _best_for_pip(offers, installer) if installer.is_pip else _best_for_uv(offers, installer, named)


def _best_for_pip(offers: list[Offer], installer: Installer) -> Offer:
    def merit(offer: Offer) -> tuple[object, ...]:
        link = offer.link
        is_preferred = installer.prefers_wheels and link.is_wheel
        return not misfit(link, installer), not link.yanked, is_preferred, offer.version, _rank(link, installer)

    return max(reversed(offers), key=merit)  # Of equals, the last.


def _best_for_uv(offers: list[Offer], installer: Installer, named: Version | None) -> Offer:
    def merit(offer: Offer) -> tuple[object, ...]:
        usable = not misfit(offer.link, installer), not offer.link.yanked or offer.version == named
        if installer.strategy is Strategy.BEST_MATCH:
            return usable, offer.version, -offer.position, _rank(offer.link, installer)
        return usable, -offer.position, offer.version, _rank(offer.link, installer)

    if installer.strategy is Strategy.FIRST_MATCH:  # Of each version, it sees only the first index that has it.
        first = {offer.version: offer.position for offer in reversed(offers)}
        offers = [offer for offer in offers if offer.position == first[offer.version]]
    return max(offers, key=merit)  # Of equals, the first.


def _rank(link: Link, installer: Installer) -> tuple[object, ...]:
    """Among the files of one version. Where none fits, a wheel for the usual server is the best guess."""
    guess = (link.is_wheel, "x86_64" in link.filename) if misfit(link, installer) else ()
    return guess, tag_rank(link, installer)


def without_needless_prereleases(offers: list[Offer], installer: Installer) -> list[Offer]:
    """A pre-release counts if no other release does as well: on any index, or on its own where the first match wins."""

    def is_needless(offer: Offer) -> bool:
        rivals = finals
        if installer.strategy is Strategy.FIRST_MATCH:
            rivals = [final for final in finals if final.position == offer.position]
        return any(not misfit(rival.link, installer) or misfit(offer.link, installer) for rival in rivals)

    finals = [offer for offer in reversed(offers) if not offer.version.is_prerelease]
    return [offer for offer in offers if not (offer.version.is_prerelease and is_needless(offer))]
