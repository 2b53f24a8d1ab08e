"""What becomes of each patch on the new release: which are carried over, in what form, and which need a person."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from mlu_patcher.analysis import code, drift
from mlu_patcher.analysis.moves import certain_move
from mlu_patcher.analysis.names.symbols import shape_of
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.analysis.standalone_copy import copy_function
from mlu_patcher.check.findings import Finding, InLoadedCode, PatchResult, RepeatedEdit, UnknownDrift, WrappedDrift
from mlu_patcher.check.fix import Fix, MergedCopy, UnmergedCopy
from mlu_patcher.check.patches.checker import Checker
from mlu_patcher.check.patches.upstream_use import flipped_guards
from mlu_patcher.manifest.codes import SKIPPING
from mlu_patcher.manifest.errors import Location, short_path
from mlu_patcher.manifest.names import Reference, Target
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.plan import source_mismatch
from mlu_patcher.manifest.relations import Relations
from mlu_patcher.manifest.versions import parse_version, require_version
from mlu_patcher.pycode.editor import flush_left
from mlu_patcher.pycode.imports import with_absolute_imports
from mlu_patcher.rebase import edits
from mlu_patcher.rebase.result import PatchOutcome


def applies(patch: Patch, release: Release) -> bool:
    return patch.admits(require_version(release.source.version))


def in_use(project: Project, release: Release, baselines: Baselines) -> list[Patch]:
    """The patches that apply today, or on the new release. The others are kept for other releases."""
    found = []
    for patch in project.patches:
        today = baselines.opened(project.based_on or patch.based_on)
        if applies(patch, release) or not (today and today.version) or applies(patch, today):
            found.append(patch)
    return found


def to_carry(patches: Sequence[Patch], release: Release) -> list[Patch]:
    """Of patches that take turns by version, the one that applies here, or else the nearest unless it is to end."""
    if not patches:
        return []
    version = require_version(release.source.version)
    patches = [patch for patch in patches if not source_mismatch(patch, release.stock)]
    groups: dict[object, list[Patch]] = defaultdict(list)
    for patch in patches:
        groups[_group_of(patch)].append(patch)
    nearest = (patch for patch in patches if not _is_outranked(patch, groups[_group_of(patch)], version))
    return [patch for patch in nearest if not _is_to_end(patch, release)]


def turned_off(patches: Sequence[Patch], release: Release, baselines: Baselines) -> dict[Patch, PatchOutcome]:
    """Those that are not carried because their `has` has stopped holding, where `check` warns of that."""
    results = {patch: PatchResult(patch, skipped=source_mismatch(patch, release.stock)) for patch in patches}
    return {
        patch: PatchOutcome(patch, "manual", finding.with_help)
        for patch, finding in flipped_guards(results, release, baselines)
        if results[patch].given_ignores(finding).severity != "note" and not _is_to_end(patch, release)
    }


def _is_to_end(patch: Patch, release: Release) -> bool:
    return "unported" in patch.ignore and bool(patch.end_before(require_version(release.source.version)))


def _group_of(patch: Patch) -> object:
    """Variants share an id. Without a written id, only patches with the same action can stand in for each other."""
    return patch.patch_set, patch.id, patch.is_variant or patch.action


def _is_outranked(patch: Patch, group: list[Patch], version: Version) -> bool:
    if patch.admits(version):
        return False
    base = parse_version(patch.based_on)
    for other in group:
        takes_turns = patch.is_variant or (base and not other.admits(base))
        if takes_turns and _distance(other, version) < _distance(patch, version):
            return True
    return False


def _distance(patch: Patch, version: Version) -> tuple[bool, bool, tuple[int, ...]]:
    """Sorts a patch that applies first, then those for older releases from the newest, then those for newer ones."""
    base = parse_version(patch.based_on) or max(patch.guard_edges, default=version)
    is_newer = base > version
    nearness = base.release if is_newer else tuple(-number for number in base.release)
    return not patch.admits(version), is_newer, nearness


def unguarded(patch: Patch) -> Patch:
    """The patch as it would be if it applied to every release."""
    return replace(
        patch, file_guards=patch.file_guards._replace(vllm=None), own_guards=patch.own_guards._replace(vllm=None)
    )


def as_backport(patch: Patch, release: Release, baselines: Baselines) -> PatchOutcome | None:
    """The outcome of a copy that brings one release's code to others, which a merge would undo. Else None."""
    baseline, version = baselines.opened(patch.based_on), release.version
    if not (patch.action.discards_upstream and patch.replacement and baseline and baseline.version and version):
        return None
    based_on = baseline.version
    if patch.admits(based_on) and version >= based_on:
        return None
    old, new = drift.locate(patch.target, baseline, release), drift.locate(patch.target, release, baseline)
    ours = release.own_code(patch.replacement, patch).symbol
    diff = drift.difference(old, new) if old and new else None
    if not (old and ours and diff):
        return None
    is_unedited = False
    if ours.kind == old.symbols[0].kind == "function":
        in_class, has_kind = len(ours.path) > 1, bool(shape_of(ours.definition).binding)
        copy = copy_function(baseline.resolver, old.symbols[0], "f", stays_in_class=in_class, keeps_kind=has_kind)
        is_unedited = code.same_code(flush_left(release.resolver.lines_of(ours)).split("\n"), copy.code.split("\n"))
    if version < based_on and (is_unedited or not patch.admits(based_on)):
        reason = f"it brings vLLM {based_on}'s code to an earlier release, and a merge would undo that"
        return PatchOutcome(patch, "manual", reason, diff=diff)
    if not is_unedited:
        return None
    if max(patch.guard_edges) <= based_on and not patch.admits(version):
        return PatchOutcome.obsolete(patch)
    reason = f"it keeps vLLM {based_on}'s code in later releases, and a merge would undo that"
    return PatchOutcome(patch, "manual", reason, diff=diff)


def copies_in_replacements(patches: Iterable[Patch], fixes: Sequence[Fix], release: Release) -> dict[Patch, list[Fix]]:
    """For each patch, the fixes of the copies that its replacement is or holds."""
    by_file: dict[Path, list[Fix]] = defaultdict(list)
    for fix in fixes:
        if isinstance(fix.details, MergedCopy | UnmergedCopy):
            by_file[fix.file].append(fix)
    found: dict[Patch, list[Fix]] = {}
    for patch in patches:
        ours = release.own_code(patch.replacement, patch).symbol if patch.replacement else None
        found[patch] = []
        if ours and patch.action.discards_upstream:
            in_the_file = by_file[release.resolver.location(ours.module, 1).file]
            found[patch] = [fix for fix in in_the_file if fix.within[: len(ours.path)] == ours.path]
    return found


class PatchFollower:
    """Gives patches the targets and edits that the new release needs, as far as that is sure."""

    def __init__(
        self, project: Project, release: Release, baselines: Baselines, copies: Mapping[Patch, list[Fix]]
    ) -> None:
        self._project, self._release, self._baselines, self._copies = project, release, baselines, copies

    def follow(self, forms: Mapping[Patch, Patch]) -> dict[Patch, PatchOutcome]:
        """`forms` has each patch as the project does. Edits have several attempts, and the first that fits counts."""
        attempts = {patch: self._attempts(patch, form) for patch, form in forms.items()}
        first = {patch: next(attempts[patch]) for patch in forms}
        best, on_trial = dict(first), {patch for patch in forms if patch.edits}
        while trials := {patch: variant for patch in on_trial if (variant := best[patch].variant)}:
            project = self._project.with_patches({forms[patch]: [variant] for patch, variant in trials.items()})
            # All are tried together. One may rely on another, and a check costs as much for one as for all.
            checker = Checker(project, self._release, self._baselines, ignore_guards=True)
            results = checker.quick_results(trials.values())
            refused = [one for one in trials if _obstacles(results[trials[one]].findings, one, self._release)]
            if not refused:
                break
            for patch in refused:
                best[patch] = next(attempts[patch], first[patch])
                if best[patch] is first[patch]:
                    on_trial.remove(patch)
        return {
            patch: replace(one, variant=replace(one.variant, based_on=patch.based_on)) if one.variant else one
            for patch, one in best.items()
        }

    def _attempts(self, patch: Patch, form: Patch) -> Iterator[PatchOutcome]:
        """The best first."""
        release, baseline = self._release, self._baselines.opened(patch.based_on)
        if baseline is None:
            yield PatchOutcome(patch, "moved", variant=form)
            return
        form = replace(
            form,
            watch=tuple(_moved(target, release, baseline) for target in patch.watch),
            using=tuple((name, _moved_reference(reference, release, baseline)) for name, reference in patch.using),
            replacement=patch.replacement and _moved_reference(patch.replacement, release, baseline),
        )
        if patch.edits:
            yield PatchOutcome(patch, "moved", variant=form)
            yield from edits.attempts(patch, form, _moved(patch.target, release, baseline), release, baseline)
            return
        merged = self._merged_copy(patch, baseline)
        if (merged and merged.equals_upstream) or self._adds_upstreams_module(patch):
            yield PatchOutcome.obsolete(patch)
            return
        delegate, in_its_place = merged and merged.delegate, self._new_target(patch, baseline)
        if delegate and (left := edits.left_if_hoisted(patch, in_its_place, delegate, release)):
            yield left
            return
        target = delegate or in_its_place
        done = [f"follows its code into `{target}`" if delegate else f"follows the move to `{target}`"]
        done = [*(done if target != patch.target else []), *(["merged with upstream's changes"] if merged else [])]
        yield PatchOutcome(patch, "moved", " and ".join(done), replace(form, target=target), is_merged=bool(merged))

    def _new_target(self, patch: Patch, baseline: Release) -> Target:
        if patch.action.creates_target and len(patch.target.path) > 1 and patch.target.key is None:
            owner = _moved(Target(patch.target.module, patch.target.path[:-1]), self._release, baseline)
            return Target(owner.module, (*owner.path, patch.target.name))
        target = _moved(patch.target, self._release, baseline)
        return patch.target if drift.leaves_its_importer(patch, target, self._release, baseline) else target

    def _merged_copy(self, patch: Patch, baseline: Release) -> MergedCopy | None:
        """The details, if the replacement is a copy of this very target and all of it has upstream's changes."""
        fixes = self._copies[patch]
        if not (fixes and patch.replacement) or any(fix.is_refused for fix in fixes):
            return None
        ours, original = self._release.own_code(patch.replacement, patch).symbol, baseline.target(patch.target).symbol
        names = [patch.target, original and Target(original.module, original.path)]
        merged = fixes[0].details
        assert ours is not None and isinstance(merged, MergedCopy)
        if ours.path not in merged.originals or merged.originals[ours.path] not in names:
            return None
        # What holds for one method does not for its class.
        return merged if ours.kind == "function" else merged._replace(delegate=None, equals_upstream=False)

    def _adds_upstreams_module(self, patch: Patch) -> bool:
        resolver, name = self._release.resolver, patch.target.module
        if not (patch.target.is_module and patch.action.creates_target and patch.replacement):
            return False
        own = self._release.module_of(patch.replacement, patch)
        if not (resolver.file_of(name) and resolver.file_of(own)):
            return False
        theirs = with_absolute_imports(resolver.text(name), resolver.package_of(name))
        return code.same_code(resolver.text(own).split("\n"), theirs.split("\n"))


def _moved(target: Target, release: Release, baseline: Release) -> Target:
    """The target where the new release has it, if that is certain."""
    if target.package != "vllm" or release.target(target).state != "missing":
        return target
    moved = certain_move(target, baseline, release)
    return moved if moved and moved.package == "vllm" else target


def _moved_reference(reference: Reference, release: Release, baseline: Release) -> Reference:
    """A patch may bring something of vLLM's own."""
    moved = _moved(Target(reference.module, reference.path), release, baseline)
    return Reference(moved.module, moved.path)


def verdict_on(outcome: PatchOutcome, findings: list[Finding], copies: list[Fix], release: Release) -> PatchOutcome:
    """The same outcome, unless there is an obstacle among the findings on its variant."""
    patch, variant = outcome.patch, outcome.variant
    assert variant is not None
    obstacles = _obstacles(findings, patch, release)
    if outcome.is_merged:  # If the logic has gone on to another function, that is not enough.
        obstacles = [one for one in obstacles if not _is_own_drift(one) or one.suggestions]
    elif wrapped := [one for one in obstacles if isinstance(one.details, WrappedDrift) and not one.suggestions]:
        obstacles = [one for one in obstacles if one not in wrapped]
        outcome = replace(outcome, detail=" and ".join(filter(None, [outcome.detail, "wraps code that has changed"])))
    if variant.target != patch.target and (patch.edits or outcome.is_merged):  # The two were compared already.
        obstacles = [one for one in obstacles if not (isinstance(one.details, UnknownDrift) and one.key == "target")]
    if obstacles:
        advice = "" if applies(patch, release) else "; it is off until you run `rebase` again"
        diff = next((one.diff for one in obstacles if one.diff), None)
        reason, cause = _reason(obstacles, patch, copies) + advice, _place_in_code(obstacles[0], patch)
        return PatchOutcome(patch, "manual", reason, diff=diff, cause=cause)
    if patch.based_on is None and not applies(patch, release) and _needs_a_baseline(patch, release):
        return PatchOutcome(patch, "manual", "it has no `based_on`, so there is no telling whether upstream changed")
    return outcome


def _obstacles(findings: Iterable[Finding], patch: Patch, release: Release) -> list[Finding]:
    return [finding for finding in findings if _is_obstacle(finding, patch, release)]


def _is_obstacle(finding: Finding, patch: Patch, release: Release) -> bool:
    """Errors, drift of any kind, and anything that would hide drift."""
    if finding.severity == "error" or isinstance(finding.details, RepeatedEdit):
        return True
    if finding.severity == "warning" and (
        finding.code == "upstream-changed" or isinstance(finding.details, UnknownDrift)
    ):
        return True
    # A patch may ignore these, but a guard is not widened to a release on which it would do nothing.
    return finding.code in SKIPPING and not applies(patch, release)


def _is_own_drift(finding: Finding) -> bool:
    return finding.code == "upstream-changed" and finding.key == "target"


def _reason(obstacles: list[Finding], patch: Patch, copies: list[Fix]) -> str:
    """A copy that did not merge comes first, since other obstacles follow from that."""
    first, refused = obstacles[0], [fix for fix in copies if fix.is_refused]
    if refused and (changed := next(filter(_is_own_drift, obstacles), None)):
        moved_on = "".join(f"; the old logic is now in `{name}`" for name in changed.suggestions)
        return f"the copy in {short_path(refused[0].file)} is not merged: {refused[0].detail}{moved_on}"
    if _is_own_drift(first):  # Its own advice is to run `rebase`.
        no_copy = ", and the replacement is no copy that can be merged" if patch.action.discards_upstream else ""
        return f"{first.message}{no_copy}; read the diff, then update `based_on`"
    if where := _place_in_code(first, patch):
        missing = f"`{first.name}` does not exist" if first.code == "import-missing" and not first.location else ""
        return f"in {short_path(where.file)}, {replace(first, message=missing or first.message).with_help}"
    return first.with_help


def _place_in_code(finding: Finding, patch: Patch) -> Location | None:
    where = finding.details.place if isinstance(finding.details, InLoadedCode) else finding.location
    return where if where and where.file != patch.manifest else None


def _needs_a_baseline(patch: Patch, release: Release) -> bool:
    """Whether upstream may have changed in a way that matters, though the patch seems to fit."""
    if patch.edits:
        return edits.may_be_there_already(patch, release)
    return not patch.action.creates_target and patch.target.package == "vllm"


def waiting_for_others(
    outcomes: Mapping[Patch, PatchOutcome], project: Project, release: Release
) -> dict[Patch, PatchOutcome]:
    """The outcomes, given that a patch cannot move without those that it `needs`."""
    needed, outcomes = Relations(project.all_patches).needs, dict(outcomes)
    while waiting := {
        patch: PatchOutcome(patch, "manual", f"it needs `{name}`, which has not moved")
        for patch, outcome in outcomes.items()
        for name, variants in needed.get(patch, {}).items()
        if outcome.is_carried and not any(will_apply(one, outcomes.get(one), release) for one in variants)
    }:
        outcomes.update(waiting)
    return outcomes


def will_apply(patch: Patch, outcome: PatchOutcome | None, release: Release) -> bool:
    """Whether the patch or its variant applies to the new release, once the manifest is written."""
    if outcome is None or outcome.verdict == "manual":
        return applies(patch, release)
    return outcome.is_carried
