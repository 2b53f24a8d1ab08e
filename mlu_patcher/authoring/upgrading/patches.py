"""What becomes of each patch when its plugin moves to a new release for good."""

from dataclasses import replace

from packaging.version import Version

from mlu_patcher.authoring import carrying_edits
from mlu_patcher.authoring.verdicts import CarryResult, NeedsAPerson, Obsolete
from mlu_patcher.check import drift
from mlu_patcher.check.checker import Checker
from mlu_patcher.check.findings import Finding, PatchResult
from mlu_patcher.check.homes import new_homes
from mlu_patcher.check.subject import Subject, with_patches
from mlu_patcher.check.workspace import Baselines, Workspace
from mlu_patcher.manifest.codes import SKIPPING
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.relations import Relations
from mlu_patcher.syntax import last_name


def unguarded(patch: Patch) -> Patch:
    """As it would be if it applied to every release."""
    return replace(
        patch, file_guards=patch.file_guards._replace(vllm=None), own_guards=patch.own_guards._replace(vllm=None)
    )


def in_use(subject: Subject, version: Version, baselines: Baselines) -> list[Patch]:
    """The patches that apply today, or on the new release. The others are kept for other releases."""
    found = []
    for patch in subject.patches:
        today = baselines.named(subject.based_on or patch.based_on)
        if patch.admits(version) or not (isinstance(today, Workspace) and today.version) or patch.admits(today.version):
            found.append(patch)
    return found


def waiting_for_others(
    outcomes: dict[Patch, CarryResult], subject: Subject, version: Version
) -> dict[Patch, CarryResult]:
    """A patch cannot move without those that it `needs`."""
    needs, outcomes = Relations(subject.with_neighbours).needs, dict(outcomes)

    def will_apply(patch: Patch) -> bool:
        verdict = outcomes[patch].verdict if patch in outcomes else None
        return verdict == "moved" or (verdict != "obsolete" and patch.admits(version))

    while True:
        waiting = {
            patch: CarryResult(patch, "manual", f"it needs `{name}`, which has not moved")
            for patch, outcome in outcomes.items()
            for name, variants in needs.get(patch, {}).items()
            if outcome.verdict == "moved" and not any(map(will_apply, variants))
        }
        if not waiting:
            return outcomes
        outcomes.update(waiting)


def followed(patch: Patch, subject: Subject, workspace: Workspace, baselines: Baselines) -> Patch | None:
    """With its target and its edits as the new release needs them, as far as that is sure. None if it is obsolete."""
    baseline = baselines.of(patch)
    if not isinstance(baseline, Workspace):
        return patch
    watch = tuple(_moved(target, workspace, baseline) for target in patch.watch)
    if patch.action.creates_target and len(patch.target.path) > 1 and patch.target.key is None:
        owner = _moved(Target(patch.target.module, patch.target.path[:-1]), workspace, baseline)
        return replace(patch, target=Target(owner.module, (*owner.path, patch.target.name)), watch=watch)
    target = _moved(patch.target, workspace, baseline)
    if not patch.edits:
        return replace(patch, target=target, watch=watch)
    if _fits(patch, patch, subject, workspace, baselines):
        return replace(patch, watch=watch)
    try:
        for variant, _ in carrying_edits.variants_of(patch, target, workspace, baseline):
            if _fits(variant, patch, subject, workspace, baselines):
                return replace(variant, based_on=patch.based_on, watch=watch)
    except Obsolete:
        return None
    except NeedsAPerson:
        pass
    return patch


def _moved(target: Target, workspace: Workspace, baseline: Workspace) -> Target:
    """Only to its namesake: another name may have another job."""
    if target.package != "vllm" or workspace.target(target).state != "missing":
        return target
    found = drift.locate(target, workspace, baseline)
    homes = [found.target] if found else new_homes(target, workspace, baseline)[:1] if target.is_module else []
    return next((home for home in homes if home.is_module or last_name(str(home)) == last_name(str(target))), target)


def _fits(variant: Patch, patch: Patch, subject: Subject, workspace: Workspace, baselines: Baselines) -> bool:
    alone = with_patches(
        subject,
        {other: [] for other in subject.patches if other.target.module != patch.target.module} | {patch: [variant]},
    )
    result = Checker(alone, workspace, baselines).result_of(variant)
    return not any(finding.severity == "error" or finding.meets_edits for finding in result.findings)


def verdict_on(patch: Patch, result: PatchResult, *, applies: bool, is_merged: bool) -> CarryResult:
    """`result` is that of the followed patch, with its old `based_on`. `is_merged` if its copy is up to date."""
    obstacles = [one for one in result.findings if _is_obstacle(one, applies=applies)]
    if is_merged:
        obstacles = [one for one in obstacles if not _is_own_drift(one)]
    if patch.edits and result.patch.target != patch.target:  # Following it has compared the two already.
        obstacles = [one for one in obstacles if not (one.hides_drift and one.key == "target")]
    if obstacles:
        return CarryResult(patch, "manual", obstacles[0].with_help.partition(", or let")[0], obstacles[0].diff)
    can_drift = not patch.action.creates_target and not patch.edits and patch.target.package == "vllm"
    if not applies and patch.based_on is None and can_drift:
        return CarryResult(patch, "manual", "it has no `based_on`, so there is no telling whether upstream changed")
    done = []
    if result.patch.target != patch.target:
        done.append(f"follows the move to `{result.patch.target}`")
    if is_merged or result.patch.edits != patch.edits:
        done.append("merged with upstream's changes")
    return CarryResult(patch, "moved", " and ".join(done), variant=result.patch)


def _is_obstacle(finding: Finding, *, applies: bool) -> bool:
    if finding.severity == "error" or finding.meets_edits:
        return True
    if finding.severity == "warning" and (finding.code == "upstream-changed" or finding.hides_drift):
        return True
    return finding.code in SKIPPING and not applies


def _is_own_drift(finding: Finding) -> bool:
    """If the logic has gone to another function, merging the delegate in is not enough."""
    return finding.code == "upstream-changed" and finding.key == "target" and not finding.suggestions
