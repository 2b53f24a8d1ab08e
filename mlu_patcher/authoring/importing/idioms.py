"""Sites that only make sense together: "already patched" flags, and patches that are undone again."""

import ast
import re
from collections.abc import Sequence
from dataclasses import replace

from mlu_patcher.authoring.importing.sites import Condition, Site


def read_together(sites: Sequence[Site]) -> list[Site]:
    """The same sites, with an obstacle on each flag and each temporary patch."""
    undone = {_place(site) for site in sites if site.restores_original and not site.context.is_deferred}
    flags = _flags(sites)
    result = []
    for site in sites:
        if _place(site) in undone:
            site = replace(site, obstacle="the module puts the original back, so the patch is temporary")
        elif site in flags.values():
            site = replace(site, obstacle="it is an already-patched flag, which works as it is")
        # The runtime applies a patch once, so such a flag is no condition of it.
        conditions = tuple(condition for condition in site.context.conditions if condition not in flags)
        result.append(replace(site, context=replace(site.context, conditions=conditions)))
    return result


def _flags(sites: Sequence[Site]) -> dict[Condition, Site]:
    """Each test of an "already patched" flag, with the site that sets the flag."""
    flags = {}
    for site in sites:
        for condition in site.context.conditions:
            if _is_flag(site, condition, sites):
                flags[condition] = site
    return flags


def _place(site: Site) -> object:
    return site.module, site.owner, site.name


def _is_flag(site: Site, condition: Condition, sites: Sequence[Site]) -> bool:
    """Whether the site sets the attribute that the condition tests, and the condition guards others too."""
    tested = re.fullmatch(r"not (?:has|get)attr\([\w.]+, '(\w+)'(?:, (?:False|None))?\)", condition.test)
    sets_it = tested and tested[1] == site.name and isinstance(site.value, ast.Constant)
    return bool(sets_it) and any(other is not site and condition in other.context.conditions for other in sites)
