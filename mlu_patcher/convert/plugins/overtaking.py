"""Code that stays in the plugin and may change a site's target first.

A manifest's patch goes in before any of the plugin's code runs. Such code would then overwrite it, where the site used
to have the last word.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from mlu_patcher.convert.plugins.context import COMPUTED
from mlu_patcher.convert.plugins.definitions import Definitions
from mlu_patcher.convert.plugins.lookup import Lookup
from mlu_patcher.convert.plugins.sites import Site


class Targets:
    """The sites that are known to run, found by what is known of a change."""

    def __init__(self, running: Sequence[Site], lookup: Lookup, definitions: Definitions) -> None:
        self._lookup = lookup
        self._positions = {site: position for position, site in enumerate(running)}
        self._by_owner: dict[str, list[Site]] = defaultdict(list)
        self._by_name: dict[str, list[Site]] = defaultdict(list)
        self._spelled_out: list[Site] = []
        for site in running:
            if site.has_computed_owner or not (site.name or site.key):
                continue
            self._by_owner[self._key(site.owner)].append(site)
            if site.name:
                self._by_name[site.name].append(site)
                # To change a list or a table in place is to change what such a site replaces.
                self._by_owner[self._key(f"{site.owner}.{site.name}")].append(site)
            strings = (site.owner, f"{site.owner}.{site.name}", f"{site.owner}:{site.name}")
            if not site.helpers and any(definitions.mentions[one] for one in strings if "." in one):
                self._spelled_out.append(site)

    def reached_by(self, owner: str, name: str | None) -> list[Site]:
        """Those whose target may be an attribute of `owner`. With no `name` it may be any attribute or entry."""
        if COMPUTED in owner:
            return self._by_name.get(name, []) if name else self._spelled_out
        sites = self._by_owner.get(self._key(owner), [])
        return [site for site in sites if name is None or site.name == name]

    def overtaking(self, first: Site) -> Iterator[Site]:
        """The sites that may run after this one and on its target, where that is not known for sure."""
        position = self._positions.get(first, -1)
        key = first.context.text(first.key) if first.key else None
        is_exact = not first.has_computed_owner and (first.name or key is not None)
        if first.owner == "vllm" and not first.name:  # A helper that was not followed, which has `may_patch`.
            return
        if first.stand_in or (is_exact and position >= 0):
            return
        for site in self.reached_by(first.owner, first.name):
            other_key = site.context.text(site.key) if site.key else None
            if self._positions[site] > position and (key is None or other_key in (None, key)):
                yield site

    def _key(self, full_name: str) -> str:
        return str(self._lookup.symbol(full_name) or full_name)
