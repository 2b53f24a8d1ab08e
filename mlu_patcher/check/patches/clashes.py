"""Findings that take several patches: conflicts, and versions that no patch covers."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence

from packaging.version import Version

from mlu_patcher.analysis.patching import conditions, exclude_each_other, surely_superseded
from mlu_patcher.check.findings import Finding
from mlu_patcher.manifest.errors import Related
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.plan import PARTLY_APPLIED_HELP, UNPORTED_HELP, Plan
from mlu_patcher.manifest.relations import Conflict, TargetKey, variant_group
from mlu_patcher.manifest.versions import parse_version, probes_around

_MOST_EXCLUSIONS = 3


def conflicts(plan: Plan, key: TargetKey, reported: Collection[Patch]) -> Iterator[tuple[Patch, Finding]]:
    superseded = plan.relations.superseded(plan.active, key)
    replaced = surely_superseded(plan, key)
    standing = [patch for patch in plan.active if patch not in replaced]
    # One name is one target even where the scopes differ, and so `key` tells two patches apart.
    found = [*plan.relations.conflicts(standing, key), *plan.relations.conflicts(standing, lambda patch: patch.target)]
    for conflict in dict.fromkeys(found):
        concerns_us = conflict.earlier in reported or conflict.later in reported
        if concerns_us and not exclude_each_other(conflict.earlier, conflict.later):
            yield _conflict_finding(conflict, reported, may_be_superseded=conflict.earlier in superseded)
    yield from _idle_overrides(plan, key, reported)


def _conflict_finding(
    conflict: Conflict, reported: Collection[Patch], *, may_be_superseded: bool
) -> tuple[Patch, Finding]:
    earlier, later = conflict.earlier, conflict.later
    if later not in reported:
        message = f"`{later.full_id}` at {later.location} would replace `{later.target}` after this patch"
        advice = f"that patch needs `overrides: {earlier.full_id}`"
        finding = Finding("conflict", message, advice, related=(Related("other patch", later.location),))
        return earlier, finding.as_warning("")
    finding = Finding("conflict", conflict.message, conflict.help, related=(Related("other patch", earlier.location),))
    if may_be_superseded or conditions(earlier) != conditions(later):
        return later, finding.as_warning(", if the guards of both hold")
    return later, finding if earlier in reported else finding.as_warning("")


def _idle_overrides(plan: Plan, key: TargetKey, reported: Collection[Patch]) -> Iterator[tuple[Patch, Finding]]:
    for later, overridden in plan.relations.overrides.items():
        named = [earlier for earlier in overridden if earlier not in plan.skipped]
        if later in plan.skipped or later not in reported or not named:
            continue
        if not any(key(earlier) == key(later) for earlier in named):
            message = (
                f"`overrides` has no effect: `{named[0].full_id}` patches another target here, `{named[0].target}`"
            )
            yield later, Finding("conflict", message, "both patches will apply", "overrides", own_severity="note")


def guard_gaps(plan: Plan, reported: Sequence[Patch]) -> Iterator[tuple[Patch, Finding]]:
    gaps = [*_refused_files(plan, reported), *_holes_between_variants(plan, reported)]
    yield from gaps
    ended = {patch.full_id for patch in plan.unported if "unported" in patch.ignore}
    is_meant = all(patch.full_id in ended for patch in reported)
    if not gaps and not is_meant and set(reported) <= set(plan.wrong_version):
        advice = "`--ignore-guards` tells whether they would still work"
        yield reported[0], Finding("guard-gap", f"no patch applies to vLLM {plan.version}", advice, "vllm")


def unported(plan: Plan, reported: Collection[Patch]) -> Iterator[tuple[Patch, Finding]]:
    for patch in plan.unported:
        if patch in reported:
            message = f"`{patch.id}` is off: its guard ends before this release, and no variant takes over"
            yield patch, Finding("unported", message, UNPORTED_HELP, "vllm")


def partly_applied(plan: Plan, reported: Collection[Patch]) -> Iterator[tuple[Patch, Finding]]:
    for partial in plan.partly_applied(plan.skipped.__contains__):
        if partial.left_out[0] in reported:
            message = partial.describe(plan.skipped.get)
            yield partial.left_out[0], Finding("partly-applied", message, PARTLY_APPLIED_HELP)


def _refused_files(plan: Plan, reported: Sequence[Patch]) -> Iterator[tuple[Patch, Finding]]:
    first_in_file = {patch.manifest: patch for patch in reversed(plan.refused_for_version()) if patch in reported}
    for patch in first_in_file.values():
        message = f"the manifest {plan.skipped[patch]}, and says `on_mismatch: error`"
        yield patch, Finding("guard-gap", message, "importing this vLLM would fail", own_severity="error")


def _holes_between_variants(plan: Plan, reported: Sequence[Patch]) -> Iterator[tuple[Patch, Finding]]:
    version = parse_version(plan.version)
    groups: dict[Hashable, list[Patch]] = defaultdict(list)
    for patch in reported:
        if patch.is_variant:
            groups[variant_group(patch)].append(patch)
    for group in groups.values():
        if version and _is_hole(group, version):
            message = f"the variants of `{group[0].id}` leave a hole at vLLM {plan.version}"
            yield group[0], Finding("guard-gap", message, "widen a guard, or `rebase` to this release", "vllm")


def left_behind(plan: Plan, reported: Sequence[Patch], baseline: Version) -> Iterator[tuple[Patch, Finding]]:
    """The patches that applied to the vLLM which is in use today, and that nothing succeeds on this one."""
    # One that applied to the baseline too has its own job.
    newcomers = [patch for patch in reported if patch not in plan.wrong_version and not patch.admits(baseline)]
    successors = {name for patch in newcomers for name in (patch.full_id, patch.target)}
    for patch in (patch for patch in reported if "unported" not in patch.ignore):
        if patch in plan.wrong_version and patch.admits(baseline) and not {patch.full_id, patch.target} & successors:
            message = f"`{patch.id}` applies to vLLM {baseline}, and has no variant for {plan.version}"
            advice = "`mlu-patcher rebase` carries it over; if it is no longer needed, say `ignore: [unported]`"
            yield patch, Finding("guard-gap", message, advice, "vllm", own_severity="error")


def widest_guard(versions: Sequence[Version], fits: Sequence[bool], unchecked: Collection[Version] = ()) -> str | None:
    """The guard that admits the most releases on which a patch fits, and none that is `unchecked` or does not.

    It has few exclusions, so it may admit only a stretch of them. Of equal stretches, the newest is taken.
    """
    clean = [version for version, is_clean in zip(versions, fits, strict=True) if is_clean]
    best: list[Version] = []
    start = 0
    for end in range(1, len(clean) + 1):
        while len(_holes_in(clean[start:end], versions, unchecked)) > _MOST_EXCLUSIONS:
            start += 1
        best = max(clean[start:end], best, key=len)
    if len(best) <= 1:
        return f"=={best[0]}" if best else None
    return ",".join([f">={best[0]}", f"<={best[-1]}", *_holes_in(best, versions, unchecked)])


def _holes_in(clean: Sequence[Version], versions: Sequence[Version], unchecked: Collection[Version]) -> list[str]:
    series_in_use = {version.release[:2] for version in clean}
    holes = []
    for version in sorted({*versions, *unchecked}):
        if clean[0] < version < clean[-1] and version not in clean:
            is_whole_series = version in unchecked and version.release[:2] not in series_in_use
            holes.append(f"!={version.major}.{version.minor}.*" if is_whole_series else f"!={version}")
    return list(dict.fromkeys(holes))


def conceivable_between(versions: Sequence[Version]) -> list[Version]:
    """Stands in for the index's list. vLLM's series have had few releases each, and hardly any with a fourth number."""
    if not versions:
        return []
    minors = range(versions[0].minor, versions[-1].minor + 1)
    return [Version(f"{versions[0].major}.{minor}.{micro}") for minor in minors for micro in range(4)]


def _is_hole(variants: list[Patch], version: Version) -> bool:
    """None applies here, but one does below and another above."""
    if len(variants) < 2 or any(patch.admits(version) for patch in variants):
        return False
    edges = [edge for patch in variants for edge in patch.guard_edges]
    sides = {probe < version for probe in probes_around(edges) if any(patch.admits(probe) for patch in variants)}
    return len(sides) == 2
