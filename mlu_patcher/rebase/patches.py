"""What becomes of each patch when its plugin moves to a new release for good."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from packaging.version import Version

from mlu_patcher.analysis import drift
from mlu_patcher.analysis.moves import certain_move
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.check.findings import Finding, PatchResult, RepeatedEdit, UnknownDrift
from mlu_patcher.manifest.codes import SKIPPING
from mlu_patcher.manifest.names import Reference, Target
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.relations import Relations
from mlu_patcher.rebase import edits
from mlu_patcher.rebase.result import NeedsAPerson, Obsolete, PatchOutcome
from mlu_patcher.rebase.trials import Trials


def unguarded(patch: Patch) -> Patch:
    """As it would be if it applied to every release."""
    return replace(
        patch, file_guards=patch.file_guards._replace(vllm=None), own_guards=patch.own_guards._replace(vllm=None)
    )


def in_use(project: Project, version: Version, baselines: Baselines) -> list[Patch]:
    """The patches that apply today, or on the new release. The others are kept for other releases."""
    found = []
    for patch in project.patches:
        today = baselines.named(project.based_on or patch.based_on)
        if patch.admits(version) or not (isinstance(today, Release) and today.version) or patch.admits(today.version):
            found.append(patch)
    return found


def waiting_for_others(
    outcomes: dict[Patch, PatchOutcome], project: Project, version: Version
) -> dict[Patch, PatchOutcome]:
    """A patch cannot move without those that it `needs`."""
    needs, outcomes = Relations(project.all_patches).needs, dict(outcomes)

    def will_apply(patch: Patch) -> bool:
        verdict = outcomes[patch].verdict if patch in outcomes else None
        return verdict == "moved" or (verdict != "obsolete" and patch.admits(version))

    while True:
        waiting = {
            patch: PatchOutcome(patch, "manual", f"it needs `{name}`, which has not moved")
            for patch, outcome in outcomes.items()
            for name, variants in needs.get(patch, {}).items()
            if outcome.verdict == "moved" and not any(map(will_apply, variants))
        }
        if not waiting:
            return outcomes
        outcomes.update(waiting)


def followed(project: Project, release: Release, baselines: Baselines) -> dict[Patch, Patch]:
    """Each patch with its target and edits as the new release needs them, as far as that is sure.

    Those that are obsolete are left out.
    """
    trials = Trials(
        project, release, baselines, lambda one, _: one.severity == "error" or isinstance(one.details, RepeatedEdit)
    )
    attempts = {patch: _attempts(patch, release, baselines) for patch in project.patches}
    forms: dict[Patch, _Form] = {}
    refused: Iterable[Patch] = project.patches
    while refused:
        forms.update((patch, next(attempts[patch])) for patch in refused)
        refused = trials.obstacles({patch: form.patch for patch, form in forms.items() if form.is_on_trial})
    kept = {patch: form.patch for patch, form in forms.items() if not form.is_obsolete}
    return {patch: replace(new, based_on=patch.based_on) for patch, new in kept.items()}


class _Form(NamedTuple):
    patch: Patch
    is_on_trial: bool = False
    is_obsolete: bool = False


def _attempts(patch: Patch, release: Release, baselines: Baselines) -> Iterator[_Form]:
    """The best first. The last is not on trial."""
    baseline = baselines.of(patch)
    if not isinstance(baseline, Release):
        yield _Form(patch)
        return
    updated = replace(
        patch,
        watch=tuple(_moved(target, release, baseline) for target in patch.watch),
        using=tuple((name, _moved_reference(reference, release, baseline)) for name, reference in patch.using),
        replacement=patch.replacement and _moved_reference(patch.replacement, release, baseline),
    )
    if patch.action.creates_target and len(patch.target.path) > 1 and patch.target.key is None:
        owner = _moved(Target(patch.target.module, patch.target.path[:-1]), release, baseline)
        yield _Form(replace(updated, target=Target(owner.module, (*owner.path, patch.target.name))))
    elif not patch.edits:
        target = _moved(patch.target, release, baseline)
        stays = drift.leaves_its_importer(patch, target, release, baseline)
        yield _Form(updated if stays else replace(updated, target=target))
    else:
        yield from _attempts_of_edits(updated, release, baseline)


def _attempts_of_edits(patch: Patch, release: Release, baseline: Release) -> Iterator[_Form]:
    yield _Form(patch, is_on_trial=True)
    try:
        target = _moved(patch.target, release, baseline)
        for variant, _ in edits.variants_of(patch, target, release, baseline):
            yield _Form(variant, is_on_trial=True)
    except Obsolete:
        yield _Form(patch, is_obsolete=True)
    except NeedsAPerson:
        pass
    yield _Form(patch)


def _moved(target: Target, release: Release, baseline: Release) -> Target:
    """The target where the new release has it, if that is certain."""
    if target.package != "vllm" or release.target(target).state != "missing":
        return target
    moved = certain_move(target, baseline, release)
    return moved if moved and moved.package == "vllm" else target


def _moved_reference(reference: Reference, release: Release, baseline: Release) -> Reference:
    """A patch may bring something of vLLM's own."""
    home = _moved(Target(reference.module, reference.path), release, baseline)
    return Reference(home.module, home.path)


def verdict_on(patch: Patch, result: PatchResult, *, applies: bool, is_merged: bool) -> PatchOutcome:
    """`result` is that of the followed patch, with its old `based_on`. `is_merged` if its copy is up to date."""
    obstacles = [one for one in result.findings if _is_obstacle(one, applies=applies)]
    if is_merged:
        obstacles = [one for one in obstacles if not _is_own_drift(one)]
    if patch.edits and result.patch.target != patch.target:  # Following it has compared the two already.
        obstacles = [one for one in obstacles if not (isinstance(one.details, UnknownDrift) and one.key == "target")]
    if obstacles:
        reason = obstacles[0].with_help.partition(", or let")[0]
        advice = "" if applies else "; it is off until you run `rebase` again"
        return PatchOutcome(patch, "manual", reason + advice, obstacles[0].diff)
    can_drift = not patch.action.creates_target and not patch.edits and patch.target.package == "vllm"
    if not applies and patch.based_on is None and can_drift:
        return PatchOutcome(patch, "manual", "it has no `based_on`, so there is no telling whether upstream changed")
    done = []
    if result.patch.target != patch.target:
        done.append(f"follows the move to `{result.patch.target}`")
    if is_merged or result.patch.edits != patch.edits:
        done.append("merged with upstream's changes")
    return PatchOutcome(patch, "moved", " and ".join(done), variant=result.patch)


def _is_obstacle(finding: Finding, *, applies: bool) -> bool:
    if finding.severity == "error" or isinstance(finding.details, RepeatedEdit):
        return True
    if finding.severity == "warning" and (
        finding.code == "upstream-changed" or isinstance(finding.details, UnknownDrift)
    ):
        return True
    return finding.code in SKIPPING and not applies


def _is_own_drift(finding: Finding) -> bool:
    """If the logic has gone to another function, merging the delegate in is not enough."""
    return finding.code == "upstream-changed" and finding.key == "target" and not finding.suggestions
