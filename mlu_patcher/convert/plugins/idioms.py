"""Sites that only make sense together: "already patched" flags, and patches that are undone again."""

import ast
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from mlu_patcher.convert.plugins.context import SOME_MODULE, Condition
from mlu_patcher.convert.plugins.definitions import Definitions
from mlu_patcher.convert.plugins.sites import Site


def read_together(sites: Sequence[Site]) -> list[Site]:
    """The same sites, with an obstacle on each flag and each temporary patch."""
    undone = {_place(site) for site in sites if site.restores_original}
    flags = _flags(sites)
    flag_sites = set(flags.values())
    result = []
    redirecting = {site.module for site in sites if isinstance(site.part, ast.Dict)}
    for site in sites:
        if site.module in redirecting and site.stand_in == site.owner == SOME_MODULE:
            continue  # The hook's own statement, for which the entries of its table stand.
        if _place(site) in undone:
            site = replace(site, obstacle="the original is put back, so the patch is temporary")
        elif site in flag_sites:
            site = replace(site, obstacle="it is an already-patched flag, which works as it is", is_flag=True)
        # The runtime applies a patch once, so such a flag is no condition of it.
        conditions = tuple(condition for condition in site.context.conditions if condition not in flags)
        result.append(replace(site, context=replace(site.context, conditions=conditions)))
    return result


def without_helpers_own(sites: Sequence[Site], definitions: Definitions) -> list[Site]:
    """A helper's own `setattr` is no site of its own if every use of the helper has been followed."""
    uses = {(site.statement, site.part): site.helpers for site in sites if site.helpers}
    counts = Counter(helpers[0] for helpers in uses.values())
    followed: set[ast.AST] = set()
    for helpers in uses.values():
        if definitions.mentions[getattr(helpers[0], "name", "")] <= counts[helpers[0]]:
            followed.update(helpers)
    return [site for site in sites if not (site.has_computed_owner and site.context.unit.function in followed)]


def _flags(sites: Sequence[Site]) -> dict[Condition, Site]:
    """Each test of an "already patched" flag, with the site that sets the flag. It guards other sites too."""
    guarded = Counter(condition for site in sites for condition in site.context.conditions)
    flags = {}
    for site in sites:
        for condition in site.context.conditions:
            if guarded[condition] > 1 and _sets_what_is_tested(site, condition):
                flags[condition] = site
    return flags


def _place(site: Site) -> object:
    return site.module, site.owner, site.name


def _sets_what_is_tested(site: Site, condition: Condition) -> bool:
    tested = re.fullmatch(r"not (?:has|get)attr\([\w.]+, '(\w+)'(?:, (?:False|None))?\)", condition.test)
    return tested is not None and tested[1] == site.name and isinstance(site.value, ast.Constant)
