"""Sites that have to stay because of other sites. To convert half of a pair would change what the plugin does."""

import ast
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from mlu_patcher.analysis.hidden_patches import HiddenPatch
from mlu_patcher.convert.plugins.lifting import Lifted
from mlu_patcher.convert.plugins.lookup import Definitions, Lookup
from mlu_patcher.convert.plugins.order import Order
from mlu_patcher.convert.plugins.plugin import COMPUTED, SOME_MODULE, Condition
from mlu_patcher.convert.plugins.sites import Site, stays_original
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.pycode import syntax

Reasons = dict[ast.stmt, str]


def with_flags_and_undoing_marked(sites: Sequence[Site], lookup: Lookup) -> list[Site]:
    """The same sites, with an obstacle on each flag and each temporary patch."""
    undone = {_place(site) for site in sites if site.restores_original}
    flags = _flags(sites, lookup)
    flag_sites = set(flags.values())
    result = []
    for site in sites:
        if _place(site) in undone:
            site = replace(site, obstacle="the original is put back, so the patch is temporary")
        elif site in flag_sites:
            site = replace(site, obstacle="it is an already-patched flag, which works as it is", is_flag=True)
        # The runtime applies a patch once, so such a flag is no condition of it.
        conditions = tuple(condition for condition in site.context.conditions if condition not in flags)
        result.append(replace(site, context=replace(site.context, conditions=conditions)))
    return result


def _flags(sites: Sequence[Site], lookup: Lookup) -> dict[Condition, Site]:
    """Each test of an "already patched" flag, with the site that sets the flag. It guards other sites too."""
    guarded = Counter(condition for site in sites for condition in site.context.conditions)
    flags = {}
    for site in sites:
        for condition in site.context.conditions:
            is_marking = guarded[condition] > 1 and _sets_what_is_tested(site, condition)
            # A test of a name that vLLM has asks which vLLM this is.
            if is_marking and lookup.answer(f"{site.owner}.{site.name}").state != "present":
                flags[condition] = site
    return flags


def _place(site: Site) -> object:
    return site.module, site.owner, site.name


def _sets_what_is_tested(site: Site, condition: Condition) -> bool:
    tested = re.fullmatch(r"not (?:has|get)attr\([\w.]+, '(\w+)'(?:, (?:False|None))?\)", condition.test)
    return tested is not None and tested[1] == site.name and isinstance(site.value, ast.Constant)


class SitesByTarget:
    """The sites that are known to run, by the targets that other code may change first.

    A manifest's patch goes in before any of the plugin's code runs. Such code would then overwrite it, where the site
    used to have the last word.
    """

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
            if any(definitions.mentions[one] for one in strings if "." in one):
                self._spelled_out.append(site)

    def reached_by(self, owner: str, name: str | None) -> list[Site]:
        """Those whose target may be an attribute of `owner`. With no `name` it may be any attribute or entry."""
        if COMPUTED in owner:
            return self._by_name.get(name, []) if name else self._spelled_out
        sites = self._by_owner.get(self._key(owner), [])
        return [site for site in sites if name is None or site.name == name]

    def may_run_after(self, first: Site) -> Iterator[Site]:
        """The sites that may run after this one and on its target, where that is not known for sure."""
        position = self._positions.get(first, -1)
        key = first.context.text(first.key) if first.key else None
        is_exact = not first.has_computed_owner and (first.name or key is not None)
        if first.owner == "vllm" and not first.name:  # A library's helper, which has `may_patch`.
            return
        if first.stand_in or (is_exact and position >= 0):
            return
        for site in self.reached_by(first.owner, first.name):
            other_key = site.context.text(site.key) if site.key else None
            if self._positions[site] > position and (key is None or other_key in (None, key)):
                yield site

    def _key(self, full_name: str) -> str:
        return str(self._lookup.symbol(full_name) or full_name)


class _Dependency(NamedTuple):
    """A site, and the `dependents` that have to stay if it does."""

    site: Site
    dependents: Sequence[Site]
    reason: str


def leave_dependent_sites(
    sites: Sequence[Site],
    left: Reasons,
    order: Order,
    lifted: Mapping[Site, Lifted],
    place_of: Callable[[Site], Hashable],
    hidden: Sequence[HiddenPatch],
) -> None:
    """Add to `left` the statements that depend on one in it, or on each other in a way that no manifest can say."""
    running = [site for site in sites if order.surely_can_run(site)]
    stacks: dict[Hashable, list[Site]] = defaultdict(list)
    for site in running:
        if site.name or site.key or site.stand_in:
            stacks[place_of(site)].append(site)
    # What a run has seen is verified by another run.
    read = [site for site in running if not site.seen]
    unsure = [*_unsure_stacks(stacks, order), *_tested_by_others(read, order), *_on_replaced_owners(read)]
    targets = SitesByTarget(read, order.scanner.lookup, order.scanner.definitions)
    unsure += [*_saved_at_another_time(read, order, lifted), *_reached_by_hidden_patches(hidden, targets)]
    unsure += _undone_in_a_subclass(read, order)
    for site, reason in unsure:
        left.setdefault(site.statement, reason)
    dependencies = list(_dependencies_by_target(running, stacks, place_of))
    for site in filter(order.may_run, sites):
        dependencies.append(_Dependency(site, list(targets.may_run_after(site)), "may patch the same target first"))
        whole = site.may_patch if len(site.may_patch) == 1 else ()  # It names no member.
        dependencies += [_Dependency(site, targets.reached_by(one, None), "may patch the same target") for one in whole]
    dependencies += _dependencies_by_reading(running, stacks, place_of)
    dependencies += [_Dependency(site, code.sites, "shares local names with it") for site, code in lifted.items()]
    _leave_dependents(left, dependencies)


def _dependencies_by_target(
    running: Sequence[Site], stacks: Mapping[Hashable, list[Site]], place_of: Callable[[Site], Hashable]
) -> Iterator[_Dependency]:
    for stack in stacks.values():
        for site in stack:
            yield _Dependency(site, stack, "patches the same target")
    for site in running:
        for owner, _, name in (full_name.rpartition(".") for full_name in site.may_patch):
            stack = stacks.get(place_of(replace(site, owner=owner, name=name)), []) if owner else []
            yield _Dependency(site, [one for one in stack if not one.seen], "may patch the same target")


def _dependencies_by_reading(
    running: Sequence[Site], stacks: Mapping[Hashable, list[Site]], place_of: Callable[[Site], Hashable]
) -> Iterator[_Dependency]:
    for site in running:
        for owner, _, name in (full_name.rpartition(".") for full_name in site.reads):
            for other in stacks.get(place_of(replace(site, owner=owner, name=name, key=None)), []):
                yield _Dependency(other, [site], "patches what this one reads")


def _leave_dependents(left: Reasons, dependencies: Sequence[_Dependency]) -> None:
    """Add the dependents of what is left, and theirs in turn. Each gets the first reason that reaches it."""
    by_statement: dict[ast.stmt, list[_Dependency]] = defaultdict(list)
    for dependency in dependencies:
        by_statement[dependency.site.statement].append(dependency)
    queue = deque(left)
    while queue:
        for dependency in by_statement[queue.popleft()]:
            for other in dependency.dependents:
                if other.statement not in left:
                    left[other.statement] = f"{dependency.site.where} is left, and {dependency.reason}"
                    queue.append(other.statement)


def _unsure_stacks(stacks: Mapping[Hashable, list[Site]], order: Order) -> Iterator[tuple[Site, str]]:
    for stack in (stack for stack in stacks.values() if not any(site.seen for site in stack)):
        units = {site.context.unit for site in stack}
        saved = (one for site in stack for one in order.saved_before.get(site.statement, ()) if not one.is_result)
        originals = {f"{one.unit.module.name}.{name}" for one in saved for name in syntax.bound_names([one.statement])}
        for site in stack:
            if site.value and site.context.full_name(site.value) in originals:
                yield site, "the original is put back, so the patch is temporary"
            elif len(units) > 1 and not order.has_fixed_place(site):
                yield site, "another site patches the same target, and which of them comes first can vary"
            elif any(_share_saved_original(site, other) for other in stack):
                yield site, "the same code saves the original and patches it twice, so which is meant would be lost"
            elif order.runs_twice(site) and site.builds_on_original:
                yield site, "its function is called twice, so it goes on top of itself"


def _undone_in_a_subclass(sites: Sequence[Site], order: Order) -> Iterator[tuple[Site, str]]:
    """The runtime would take the original that is put there for one more reference, and exchange it."""
    lookup = order.scanner.lookup
    for undoing in (site for site in order.sites if site.restores_original):
        cls = lookup.symbol(undoing.owner)
        ancestors = lookup.release.resolver.classes.source_ancestors(cls) if cls and cls.kind == "class" else []
        for site in sites:
            if site.name == undoing.name and str(lookup.symbol(site.owner)) in map(str, ancestors[1:]):
                yield site, f"{undoing.where} puts the original back in a subclass, which would get the patch too"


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


def _reached_by_hidden_patches(hidden: Sequence[HiddenPatch], targets: SitesByTarget) -> Iterator[tuple[Site, str]]:
    """Each names a module or a class, a member of one, or only a member."""
    for one in (one for one in hidden if one.name):
        name = one.name.replace(":", ".")
        owner, _, member = name.rpartition(".")
        for site in [*targets.reached_by(name, None), *targets.reached_by(owner or SOME_MODULE, member)]:
            yield site, f"{short_path(one.file.path)}:{one.line} is left, and may patch the same target first"


def _on_replaced_owners(sites: Sequence[Site]) -> Iterator[tuple[Site, str]]:
    """The sites on a class that another site replaces, where it is unclear if the old or the new one is meant."""
    replaced: dict[str, Site] = {}
    for site in sites:
        if site.name and (first := replaced.get(site.owner)):
            yield site, f"{first.where} has replaced its owner"
            yield first, f"{site.where} goes on to patch the old or the new `{first.name}`"
        if site.name:
            replaced[f"{site.owner}.{site.name}"] = site


def _share_saved_original(site: Site, later: Site) -> bool:
    """Whether both build on one saved original. Those in two branches of a test do not, since only one runs."""
    if site is later or (site.context.unit, site.owner) != (later.context.unit, later.owner):
        return False
    ours, theirs = set(site.context.conditions), set(later.context.conditions)
    are_branches = any(
        f"not {one.test}" == other.test or f"not ({one.test})" == other.test for one in ours for other in theirs
    )
    is_saved = f"{site.owner}.{site.name}" in later.context.aliases.values()
    return is_saved and not are_branches and site.statement.lineno < later.statement.lineno


def _tested_by_others(sites: Sequence[Site], order: Order) -> Iterator[tuple[Site, str]]:
    """The sites whose condition looks at a patched name, and those that patch it: the answer would change."""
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
                    yield site, f"its condition `{condition.test}` looks at what {other.where} patches"
                    yield other, f"the condition of {site.where} looks at what it patches"


def _names_owner(words: set[str], site: Site, other: Site) -> bool:
    meanings = {site.context.aliases.get(word) for word in words}
    return bool(meanings & {other.owner, f"{other.owner}.{other.name}"})
