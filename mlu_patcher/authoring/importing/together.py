"""Sites that have to stay because others do. Half of a pair would behave differently from both."""

import ast
import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

from mlu_patcher.authoring.importing.lifting import Lifted
from mlu_patcher.authoring.importing.order import Order
from mlu_patcher.authoring.importing.sites import Site
from mlu_patcher.manifest.problems import short_path

Reasons = dict[ast.stmt, str]


def hold_together(
    sites: Sequence[Site],
    left: Reasons,
    order: Order,
    lifted: Mapping[Site, Lifted],
    place_of: Callable[[Site], Hashable],
) -> None:
    """Add to `left` the statements that depend on one in it, or on each other in a way that no manifest can say."""
    running = [site for site in sites if order.surely_can_run(site)]
    stacks: dict[Hashable, list[Site]] = defaultdict(list)
    for site in running:
        if site.name or site.key or site.stand_in:
            stacks[place_of(site)].append(site)
    for site, reason in [*_unsure_stacks(stacks, order), *_tested_by_others(running, order)]:
        left.setdefault(site.statement, reason)
    ties: dict[ast.stmt, list[tuple[Site, list[Site], str]]] = defaultdict(list)
    for stack in stacks.values():
        for site in stack:
            ties[site.statement].append((site, stack, "patches the same target"))
    for site, code in lifted.items():
        ties[site.statement].append((site, code.sites, "shares local names with it"))
    queue = deque(left)
    while queue:
        for site, group, tie in ties[queue.popleft()]:
            for other in group:
                if other.statement not in left:
                    left[other.statement] = f"{_where(site)} is left, and {tie}"
                    queue.append(other.statement)


def _unsure_stacks(stacks: Mapping[Hashable, list[Site]], order: Order) -> Iterator[tuple[Site, str]]:
    for stack in stacks.values():
        units = {site.context.unit for site in stack}
        for site in stack:
            if len(stack) > 1 and site.looks_first and len({one.statement for one in stack}) > 1:
                yield site, "its helper looks at what is there, and another site patches the same target"
            elif len(units) > 1 and not order.has_fixed_place(site):
                yield site, "another site patches the same target, and which of them comes first can vary"
            elif any(_share_saved_original(site, other) for other in stack):
                yield site, "the same code saves the original and patches it twice, so which is meant would be lost"
            elif order.runs_twice(site) and site.builds_on_original:
                yield site, "its function is called twice, so it goes on top of itself"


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
