"""Sites that have to stay because others do. Half of a pair would behave differently from both."""

import ast
import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from mlu_patcher.convert.plugins.lifting import Lifted
from mlu_patcher.convert.plugins.order import Order
from mlu_patcher.convert.plugins.originals import stays_original
from mlu_patcher.convert.plugins.overtaking import Targets
from mlu_patcher.convert.plugins.sites import Site
from mlu_patcher.convert.plugins.suspects import Suspect
from mlu_patcher.manifest.problems import short_path
from mlu_patcher.pycode import syntax

Reasons = dict[ast.stmt, str]


class _Tie(NamedTuple):
    """If `site` is left, so are the `dependents`."""

    site: Site
    dependents: Sequence[Site]
    reason: str


def hold_together(
    sites: Sequence[Site],
    left: Reasons,
    order: Order,
    lifted: Mapping[Site, Lifted],
    place_of: Callable[[Site], Hashable],
    suspects: Sequence[Suspect],
) -> None:
    """Add to `left` the statements that depend on one in it, or on each other in a way that no manifest can say."""
    running = [site for site in sites if order.surely_can_run(site)]
    stacks: dict[Hashable, list[Site]] = defaultdict(list)
    for site in running:
        if site.name or site.key or site.stand_in:
            stacks[place_of(site)].append(site)
    unsure = [*_unsure_stacks(stacks, order), *_tested_by_others(running, order), *_on_replaced_owners(running)]
    targets = Targets(running, order.scanner.lookup, order.scanner.definitions)
    unsure += [*_saved_at_another_time(running, order, lifted), *_reached_by_suspects(suspects, targets)]
    for site, reason in unsure:
        left.setdefault(site.statement, reason)
    ties = list(_ties_by_target(running, stacks, place_of))
    for site in filter(order.may_run, sites):
        ties.append(_Tie(site, list(targets.overtaking(site)), "may patch the same target first"))
    ties += _ties_by_reading(running, stacks, place_of)
    ties += [_Tie(site, code.sites, "shares local names with it") for site, code in lifted.items()]
    _leave_dependents(left, ties)


def _ties_by_target(
    running: Sequence[Site], stacks: Mapping[Hashable, list[Site]], place_of: Callable[[Site], Hashable]
) -> Iterator[_Tie]:
    for stack in stacks.values():
        for site in stack:
            yield _Tie(site, stack, "patches the same target")
    for site in running:
        for owner, _, name in (full_name.rpartition(".") for full_name in site.may_patch):
            stack = stacks.get(place_of(replace(site, owner=owner, name=name)), []) if owner else []
            yield _Tie(site, stack, "may patch the same target")


def _ties_by_reading(
    running: Sequence[Site], stacks: Mapping[Hashable, list[Site]], place_of: Callable[[Site], Hashable]
) -> Iterator[_Tie]:
    for site in running:
        for owner, _, name in (full_name.rpartition(".") for full_name in site.reads):
            for other in stacks.get(place_of(replace(site, owner=owner, name=name, key=None)), []):
                yield _Tie(other, [site], "patches what this one reads")


def _leave_dependents(left: Reasons, ties: Sequence[_Tie]) -> None:
    """And theirs in turn. Each gets the reason of the first tie that reaches it."""
    by_statement: dict[ast.stmt, list[_Tie]] = defaultdict(list)
    for tie in ties:
        by_statement[tie.site.statement].append(tie)
    queue = deque(left)
    while queue:
        for tie in by_statement[queue.popleft()]:
            for other in tie.dependents:
                if other.statement not in left:
                    left[other.statement] = f"{_where(tie.site)} is left, and {tie.reason}"
                    queue.append(other.statement)


def _unsure_stacks(stacks: Mapping[Hashable, list[Site]], order: Order) -> Iterator[tuple[Site, str]]:
    for stack in stacks.values():
        units = {site.context.unit for site in stack}
        saved = (one for site in stack for one in order.saved_before.get(site.statement, ()) if not one.is_result)
        originals = {f"{one.unit.module.name}.{name}" for one in saved for name in syntax.bound_names([one.statement])}
        for site in stack:
            if site.value and site.context.full_name(site.value) in originals:
                yield site, "the original is put back, so the patch is temporary"
            elif len(stack) > 1 and site.looks_first and len({one.statement for one in stack}) > 1:
                yield site, "its helper looks at what is there, and another site patches the same target"
            elif len(units) > 1 and not order.has_fixed_place(site):
                yield site, "another site patches the same target, and which of them comes first can vary"
            elif any(_share_saved_original(site, other) for other in stack):
                yield site, "the same code saves the original and patches it twice, so which is meant would be lost"
            elif order.runs_twice(site) and site.builds_on_original:
                yield site, "its function is called twice, so it goes on top of itself"


def _saved_at_another_time(
    sites: Sequence[Site], order: Order, lifted: Mapping[Site, Lifted]
) -> Iterator[tuple[Site, str]]:
    """What is saved beside the replacement means the original, and what is saved elsewhere means the patch."""
    patching, lookup = {site.statement for site in sites}, order.scanner.lookup
    for site in sites:
        own = {site.statement, *(lifted[site].statements if site in lifted else ())}
        for saved in order.saved_before.get(site.statement, ()):
            if saved.statement in own:
                continue
            if saved.is_result:
                yield site, f"{saved.where} keeps a result of the original, and would get one of the patch"
            elif saved.statement in patching or not stays_original(saved, site, lookup):
                yield site, f"{saved.where} saves the original, and would get the patch: save it beside the replacement"
        for saved in order.saved_after.get(site.statement, ()):
            if saved.statement not in patching and stays_original(saved, site, lookup):
                yield site, f"{saved.where} saves the patch, and would get the original: name the replacement there"


def _reached_by_suspects(suspects: Sequence[Suspect], targets: Targets) -> Iterator[tuple[Site, str]]:
    for left, owners, name in suspects:
        for owner in sorted(owners):
            for site in targets.reached_by(owner, name):
                yield site, f"{short_path(left.file)}:{left.line} is left, and may patch the same target first"


def _on_replaced_owners(sites: Sequence[Site]) -> Iterator[tuple[Site, str]]:
    """After `module.Class = Ours`, a site on `module.Class` means ours, and one on an imported `Class` vLLM's."""
    replaced: dict[str, Site] = {}
    for site in sites:
        if site.name and (first := replaced.get(site.owner)):
            yield site, f"{_where(first)} has replaced its owner"
            yield first, f"{_where(site)} goes on to patch the old or the new `{first.name}`"
        if site.name:
            replaced[f"{site.owner}.{site.name}"] = site


def _share_saved_original(site: Site, later: Site) -> bool:
    """Sites in the two branches of a test do not, since only one of them runs."""
    if site is later or (site.context.unit, site.owner) != (later.context.unit, later.owner):
        return False
    ours, theirs = set(site.context.conditions), set(later.context.conditions)
    are_branches = any(
        f"not {one.test}" == other.test or f"not ({one.test})" == other.test for one in ours for other in theirs
    )
    is_saved = f"{site.owner}.{site.name}" in later.context.aliases.values()
    return is_saved and not are_branches and site.statement.lineno < later.statement.lineno


def _tested_by_others(sites: Sequence[Site], order: Order) -> Iterator[tuple[Site, str]]:
    """A condition that looks at a patched name has another answer once that patch goes in at another time."""
    by_name: dict[str, list[Site]] = defaultdict(list)
    for site in sites:
        if site.name or site.key:
            by_name[site.name or site.owner.rpartition(".")[2]].append(site)
    for site in sites:
        for condition in order.conditions_of(site):
            words = set(re.findall(r"\w+", condition.test))
            for other in [one for word in sorted(words) for one in by_name.get(word, ())]:
                is_about_it = other.owner.rpartition(".")[2] in words or _names_owner(words, site, other)
                if is_about_it and not site.tests_own_presence(condition) and not other.is_flag:
                    yield site, f"its condition `{condition.test}` looks at what {_where(other)} patches"
                    yield other, f"the condition of {_where(site)} looks at what it patches"


def _names_owner(words: set[str], site: Site, other: Site) -> bool:
    meanings = {site.context.aliases.get(word) for word in words}
    return bool(meanings & {other.owner, f"{other.owner}.{other.name}"})


def _where(site: Site) -> str:
    return f"{short_path(site.module.path)}:{site.statement.lineno}"
