"""Which patches are skipped on account of other patches.

The plan, `check` and the runtime each know different facts about what is out and who overrides whom.
All of them draw the consequences here.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.relations import Relations


class UnmetNeed(NamedTuple):
    need: str

    def __str__(self) -> str:
        return f"needs `{self.need}`, which does not apply"


class Overridden(NamedTuple):
    by: Patch

    def __str__(self) -> str:
        return f"overridden by `{self.by.full_id}`"


Skip = UnmetNeed | Overridden


def consequent_skips(
    relations: Relations, is_out: Callable[[Patch], bool], overriders: Mapping[Patch, Patch]
) -> dict[Patch, Skip]:
    """`is_out` tells which patches are out for a reason of their own. `overriders` maps earlier to later."""
    # An overrider can lack a need only because of another override. It then stays out, and overrides nothing.
    idle: dict[Patch, Skip] = {}
    while True:
        skips = _skips_given(relations, is_out, overriders, idle)
        standing = [skip.by for skip in skips.values() if isinstance(skip, Overridden)]
        lacking = {later: skips[later] for later in standing if isinstance(skips.get(later), UnmetNeed)}
        if not lacking:
            return skips
        idle.update(lacking)


def _skips_given(
    relations: Relations, is_out: Callable[[Patch], bool], overriders: Mapping[Patch, Patch], known: dict[Patch, Skip]
) -> dict[Patch, Skip]:
    skips = dict(known)

    def is_skipped(patch: Patch) -> bool:
        return patch in skips or is_out(patch)

    def skip_unmet_needs() -> None:
        for patch, need in relations.unmet_needs(is_skipped):
            skips[patch] = UnmetNeed(need)

    # Needs come first, because a patch that lacks one overrides nothing.
    skip_unmet_needs()
    overridden = {
        earlier: Overridden(later)
        for earlier, later in overriders.items()
        if not is_skipped(earlier) and not is_skipped(later)
    }
    skips.update(overridden)
    skip_unmet_needs()
    return skips
