"""Which patches apply, in which order, and why the others do not.

The plan, `check` and the runtime each know different facts about what is out and who overrides whom. All of them draw
the consequences here.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from mlu_patcher.manifest.errors import did_you_mean_id
from mlu_patcher.manifest.locate import installed_vllm
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.relations import Relations, variant_group
from mlu_patcher.manifest.settings import DISABLED, Settings, is_on
from mlu_patcher.manifest.stock_source import InstalledFiles, StockSource
from mlu_patcher.manifest.versions import (
    admits,
    earliest_code_of,
    installed_version,
    parse_guard,
    parse_version,
    probes_around,
    require_version,
)

PARTLY_APPLIED_HELP = "make it apply, or turn the whole file off; `ignore: [unported]` lets a patch end with its guard"
SkipRule = Callable[[Patch], str | None]
_NO_VLLM = "vLLM is not installed"
UNPORTED_HELP = "`mlu-patcher rebase` carries a patch over, and `ignore: [unported]` lets it end there"
GUESSED_VERSION_HELP = "choose by `has` or `lacks`, or set MLU_PATCHER_VLLM_VERSION to the release that it is like"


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


class PartlyApplied(NamedTuple):
    """A file that says `all_or_none`, of which only some patches can apply."""

    left_out: list[Patch]
    remaining: list[Patch]

    def describe(self, why_out: Callable[[Patch], object]) -> str:
        first, others = self.left_out[0], len(self.left_out) - 1
        more = f", nor do {others} more" if others else ""
        return f"the manifest says `all_or_none`, but `{first.id}` does not apply ({why_out(first)}){more}"


def alternatives(patches: Iterable[Patch]) -> Iterator[list[Patch]]:
    """Groups of patches that do one job: variants, and those on one target that no release admits together."""
    by_id: dict[Hashable, list[Patch]] = defaultdict(list)
    for patch in patches:
        by_id[variant_group(patch)].append(patch)
    for same_id in by_id.values():
        groups: list[list[Patch]] = []
        for patch in same_id:
            fitting = (group for group in groups if all(_take_turns(patch, other) for other in group))
            if group := next(fitting, None):
                group.append(patch)
            else:
                groups.append([patch])
        yield from groups


def last_ended(group: Sequence[Patch], version: Version) -> Patch | None:
    """Of those whose `vllm` guard ends before this release, the one that lasts longest."""
    ends = {patch: end for patch in group if (end := patch.end_before(version))}
    return max(reversed(ends), key=ends.__getitem__, default=None)


def partly_applied(
    patches: Iterable[Patch], version: Version | None, is_out: Callable[[Patch], bool]
) -> Iterator[PartlyApplied]:
    """For the patches of files that say `all_or_none`. One that is meant to end with its guard is not missed."""
    files: dict[Path, list[Patch]] = defaultdict(list)
    for patch in patches:
        files[patch.manifest].append(patch)
    for members in files.values():
        left_out = []
        for group in (group for group in alternatives(members) if all(map(is_out, group))):
            fitting = [patch for patch in group if version is None or patch.admits(version)]
            ended = last_ended(group, version) if version and not fitting else None
            absent = ended or (fitting or group)[0]
            if "partly-applied" not in absent.ignore and not (ended and "unported" in ended.ignore):
                left_out.append(absent)
        remaining = [patch for patch in members if not is_out(patch)]
        if left_out and remaining:
            yield PartlyApplied(left_out, remaining)


def _take_turns(first: Patch, second: Patch) -> bool:
    if first.is_variant and second.is_variant:
        return True
    if {*first.has} & {*second.lacks} or {*first.lacks} & {*second.has}:
        return True
    probes = probes_around([*first.guard_edges, *second.guard_edges])
    return not any(first.admits(probe) and second.admits(probe) for probe in probes)


class Plan:
    def __init__(self, patches: Sequence[Patch], version: str | None, skip_rule: SkipRule | None = None) -> None:
        """Evaluate `skip_rule` first, so that the version is only needed where it decides something."""
        self.patches = patches
        self.version = version
        self.relations = Relations(patches)
        self.skipped: dict[Patch, str] = {}
        self.wrong_version: list[Patch] = []
        self._in_whole_files = [patch for patch in patches if patch.all_or_none]
        for patch in patches:
            if reason := skip_rule and skip_rule(patch):
                self.skipped[patch] = reason
            elif reason := version_mismatch(patch, version):
                self.skipped[patch] = reason
                self.wrong_version.append(patch)
        self._off_by_own_guards = set(self.skipped)
        self.skipped = self.skipped_given({})

    @property
    def active(self) -> list[Patch]:
        return [patch for patch in self.patches if patch not in self.skipped]

    def skipped_given(self, overriders: Mapping[Patch, Patch]) -> dict[Patch, str]:
        """Why each patch is skipped, if these earlier patches are superseded by these later ones."""
        consequences = consequent_skips(self.relations, self.skipped.__contains__, overriders)
        return self.skipped | {patch: str(skip) for patch, skip in consequences.items()}

    def sure_overrides(self) -> dict[Patch, Patch]:
        """Which patch supersedes which, as far as that is known before the targets load."""
        superseded = self.relations.superseded(self.active, lambda patch: patch.target)
        return {earlier: later for earlier, later in superseded.items() if not later.may_yield}

    def forecast(self) -> dict[Patch, str]:
        """Why each patch would be skipped, if none of the others fails."""
        return self.skipped_given(self.sure_overrides())

    def refused_for_version(self) -> list[Patch]:
        """The patches of files that say `on_mismatch: error`, where the file's guard fails."""
        return [
            patch
            for patch in self.wrong_version
            if patch.mismatch_is_error
            and patch.file_guards.vllm
            and not admits(parse_guard(patch.file_guards.vllm), require_version(self.version))
        ]

    @cached_property
    def unported(self) -> dict[Patch, None]:
        """For each job that only an ended `vllm` guard keeps from being done, the last patch that did it.

        Those that say `ignore: [unported]` are included.
        """
        version = parse_version(self.version)
        if version is None or not self.wrong_version:
            return {}
        off_anyway = self._off_by_own_guards.difference(self.wrong_version)
        off_anyway.update(consequent_skips(self.relations, frozenset(off_anyway).__contains__, {}))
        off_anyway.update(earlier for later in self.active for earlier in self.relations.overrides.get(later, ()))
        groups = (group for group in alternatives(self.patches) if self._off_by_own_guards.issuperset(group))
        ended = (last_ended([one for one in group if one not in off_anyway], version) for group in groups)
        return dict.fromkeys(filter(None, ended))

    def partly_applied(self, is_out: Callable[[Patch], bool]) -> Iterator[PartlyApplied]:
        """A patch that another overrides is not missed, since that one does its job."""
        overrides = self.relations.overrides
        superseded = {earlier for later in overrides if not is_out(later) for earlier in overrides[later]}
        members = (patch for patch in self._in_whole_files if patch not in superseded)
        return partly_applied(members, parse_version(self.version), is_out)

    def guessed(self) -> list[Patch]:
        """The patches whose `vllm` guards would decide otherwise for some code that this version may stand for."""
        version = parse_version(self.version)
        earliest = earliest_code_of(version) if version else None
        if version is None or earliest is None:
            return []
        off_anyway = self._off_by_own_guards.difference(self.wrong_version)
        found = []
        for patch in (patch for patch in self.patches if patch not in off_anyway):
            possible = [earliest, *(probe for probe in probes_around(patch.guard_edges) if probe > earliest)]
            if any(patch.admits(probe) != patch.admits(version) for probe in possible):
                found.append(patch)
        return found

    def sets_skipped_for_version(self) -> list[str]:
        in_use = {patch.patch_set.name for patch in self.active}
        return list(dict.fromkeys(p.patch_set.name for p in self.wrong_version if p.patch_set.name not in in_use))


def live_plan(
    patches: Sequence[Patch], version: str | None, settings: Settings, source_rule: SkipRule | None = None
) -> Plan:
    """The plan for this process's environment. `source_rule` decides `has` and `lacks`, for another vLLM than its."""
    source_rule = source_rule or _rule_for_installed_source()
    unmet_requirement = cache(_unmet_requirement)

    def skip_rule(patch: Patch) -> str | None:
        # Turning everything off must not need a version.
        if settings.turns_off(patch) or (settings.all_off and not parse_version(version)):
            return DISABLED
        for guards in patch.guards:
            reasons = [*map(unmet_requirement, guards.requires), *(_unmet_env(*item) for item in guards.env)]
            if reason := next(filter(None, reasons), None):
                return reason
        if (patch.has or patch.lacks) and (reason := source_rule(patch)):
            return reason
        return _NO_VLLM if version is None and patch.version_guards else None

    return Plan(patches, version, skip_rule)


def _rule_for_installed_source() -> SkipRule:
    package = installed_vllm()
    if package is None:
        return lambda _: _NO_VLLM
    source = StockSource(InstalledFiles(package))
    return lambda patch: source_mismatch(patch, source)


def plan_warnings(plan: Plan, settings: Settings, set_names: Sequence[str]) -> Iterator[str]:
    if settings.all_off:
        return
    if settings.disabled:
        known = set(set_names).union(*(patch.names for patch in plan.patches))
        for name in sorted(settings.disabled - known):
            warning = f"MLU_PATCHER_DISABLE names `{name}`, which is no set and no patch id"
            advice = did_you_mean_id(name, ["all", *known])
            yield f"{warning}; {advice}" if advice else warning
    if names := plan.sets_skipped_for_version():
        listed = ", ".join(f"`{name}`" for name in names)
        noun = "sets" if len(names) > 1 else "set"
        yield f"every patch of the {noun} {listed} is skipped on vLLM {plan.version}"
    for name, ids in _ids_by_set([patch for patch in plan.unported if "unported" not in patch.ignore]):
        message = f"unported patches of the set `{name}` are off, since their guards end before vLLM {plan.version}"
        yield f"{message}: {ids}; {UNPORTED_HELP}"
    for name, ids in _ids_by_set(plan.guessed()):
        yield describe_guess(str(plan.version), f"in the set `{name}` the `vllm` guards of {ids}")


def describe_guess(version: str, guards: str) -> str:
    cause = f"vLLM {version} is a development build, whose number does not tell what code it has"
    return f"{cause}, so {guards} are a guess; {GUESSED_VERSION_HELP}"


def _ids_by_set(patches: Sequence[Patch]) -> Iterator[tuple[str, str]]:
    for name in dict.fromkeys(patch.patch_set.name for patch in patches):
        yield name, ", ".join(dict.fromkeys(f"`{patch.id}`" for patch in patches if patch.patch_set.name == name))


def source_mismatch(patch: Patch, source: StockSource) -> str | None:
    if absent := next((name for name in patch.has if not source.has(name)), None):
        return f"needs a vLLM that has `{absent}`"
    if present := next(filter(source.has, patch.lacks), None):
        return f"needs a vLLM that lacks `{present}`"
    return None


def version_mismatch(patch: Patch, version: str | None) -> str | None:
    for guards in patch.guards:
        if guards.vllm and not admits(parse_guard(guards.vllm), require_version(version)):
            return f"needs vLLM {guards.vllm}, found {version}"
    return None


def _unmet_requirement(text: str) -> str | None:
    if text.isidentifier():  # As the shipped sets have it. The parser is slow to import.
        return None if installed_version(text) is not None else f"requires {text}, which is not installed"
    from packaging.requirements import Requirement

    requirement = Requirement(text)
    if requirement.marker and not requirement.marker.evaluate():
        return None
    found = installed_version(requirement.name)
    if found is None:
        return f"requires {text}, which is not installed"
    version = parse_version(found)
    if requirement.specifier and not (version and admits(requirement.specifier, version)):
        return f"requires {text}, found {found}"
    return None


def _unmet_env(name: str, wanted: bool | str) -> str | None:
    value = os.environ.get(name)
    if isinstance(wanted, str):
        return None if value == wanted else f"needs {name} to be `{wanted}`"
    return None if is_on(value) == wanted else f"needs {name} to be {'on' if wanted else 'off'}"
