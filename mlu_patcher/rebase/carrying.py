"""What it takes to carry one patch to another vLLM."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from mlu_patcher.analysis import code, drift
from mlu_patcher.analysis.moves import certain_move
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.check.findings import Finding, RepeatedEdit, UnknownDrift
from mlu_patcher.check.patches.checker import Checker
from mlu_patcher.manifest.codes import SKIPPING
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.pycode.imports import with_absolute_imports
from mlu_patcher.rebase import edits
from mlu_patcher.rebase.carrying_copies import CopyCarrier, upstream_change
from mlu_patcher.rebase.carrying_together import Group, groups_in
from mlu_patcher.rebase.result import NeedsAPerson, Obsolete, PatchOutcome
from mlu_patcher.rebase.trials import Trials
from mlu_patcher.writing.changes import Changes


class Carrier:
    """Carries patches to the workspace's vLLM. The modules that variants need are drafted in `changes`."""

    def __init__(self, project: Project, release: Release, baselines: Baselines, changes: Changes) -> None:
        self.project, self.release, self.baselines, self.changes = project, release, baselines, changes
        self.checker = Checker(project, release, baselines, ignore_guards=True)
        self._copies = CopyCarrier(self.checker, changes)
        self._trials = Trials(project, release, baselines, self._is_obstacle)
        self._refusals: dict[Patch, Finding] = {}  # What `check` had against each patch's last variant.

    def carry_all(self, patches: Iterable[Patch]) -> dict[Patch, PatchOutcome]:
        self._results = self.checker.quick_results(patches)
        attempts = {patch: self._attempts(patch) for patch in self._results}
        outcomes = {patch: next(attempts[patch]) for patch in attempts}
        while refusals := self._trials.obstacles(_variants_in(outcomes)):
            self._refusals.update(refusals)
            outcomes.update((patch, next(attempts[patch])) for patch in refusals)
        self._carry_groups(outcomes)
        return self._with_new_homes(outcomes)

    def _carry_groups(self, outcomes: dict[Patch, PatchOutcome]) -> None:
        """Replacements that share a class, or call one another, are carried together or not at all."""
        group_of: dict[Patch, Group] = {}
        for group in list(self._groups(outcomes)):
            self._copies.discard_modules_of(group.patches)
            try:
                for patch in group.patches:
                    self._require_room_for_variant(patch)
                outcomes.update(self._copies.together(group, outcomes))
                group_of.update(dict.fromkeys(group.patches, group))
            except NeedsAPerson as reason:
                outcomes.update(_left_together(group, str(reason)))
        refusals = self._trials.obstacles(_variants_in(outcomes)) if group_of else {}
        for patch, group in group_of.items():
            if patch in refusals and outcomes[patch].variant:
                self._copies.discard_modules_of(group.patches)
                outcomes.update(_left_together(group, f"even after merging, {refusals[patch].with_help}"))

    def _with_new_homes(self, outcomes: dict[Patch, PatchOutcome]) -> dict[Patch, PatchOutcome]:
        """Whoever mends a method by hand has to know that the rest of its class has moved."""
        moves = {}
        for patch, rewrite in self._copies.rewrites.items():
            if (variant := outcomes[patch].variant) and variant.replacement:
                moves[rewrite.ours.module, rewrite.ours.path[0]] = variant.replacement.module
        for patch, outcome in outcomes.items():
            if not (moves and outcome.verdict == "manual" and patch.replacement):
                continue
            ours = self.release.own_code(patch.replacement, patch).symbol
            if ours and ours.path and (home := moves.get((ours.module, ours.path[0]))):
                detail = f"{outcome.detail}; mend it in `{home}`, where the rest of `{ours.path[0]}` has moved"
                outcomes[patch] = replace(outcome, detail=detail)
        return outcomes

    def _require_room_for_variant(self, patch: Patch) -> None:
        """A patch that applies already has to give way, and its guard is cut after the release that it is based on."""
        baseline = self.baselines.of(patch)
        base = baseline.version if isinstance(baseline, Release) else None
        if self._applies(patch) and base in (None, self.release.version):
            raise NeedsAPerson(f"`{patch.id}` has no `based_on` of another release, to end its guard at")

    def _groups(self, outcomes: dict[Patch, PatchOutcome]) -> Iterator[Group]:
        rewrites = self._copies.rewrites
        if not rewrites:
            return
        by_module: dict[str, dict[Patch, tuple[str, ...]]] = defaultdict(dict)
        for patch, outcome in outcomes.items():
            if patch.replacement and outcome.verdict in ("current", "widened", "variant"):
                ours = self.release.own_code(patch.replacement, patch).symbol
                if ours and ours.path:
                    by_module[ours.module][patch] = ours.path
        for module, paths in by_module.items():
            if rewritten := paths.keys() & rewrites.keys():
                yield from groups_in(self.release.resolver.text(module), paths, rewritten)

    def _attempts(self, patch: Patch) -> Iterator[PatchOutcome]:
        """The best outcome first. The next is asked for only if `check` refuses a variant, and the last has none."""
        obstacles = [one for one in self._results[patch].findings if self._is_obstacle(one, patch)]
        baseline = self.baselines.of(patch)
        if not obstacles and (as_it_is := self._as_it_is(patch, has_baseline=bool(baseline))):
            yield as_it_is
        elif isinstance(baseline, Release):
            yield from self._overcome(patch, obstacles, baseline)
        elif obstacles:
            yield PatchOutcome(patch, "manual", obstacles[0].message)
        else:
            yield PatchOutcome(patch, "manual", "it has no `based_on`, so there is no telling whether upstream changed")

    def _as_it_is(self, patch: Patch, *, has_baseline: bool) -> PatchOutcome | None:
        if self._applies(patch):
            return PatchOutcome(patch, "current", _why_current(patch))
        if patch.edits and (has_baseline or not edits.may_be_there_already(patch, self.release)):
            return PatchOutcome(patch, "widened", "its edits still match")
        if has_baseline or patch.action.creates_target or patch.target.package != "vllm":
            return PatchOutcome(patch, "widened", "unchanged upstream")
        return None

    def _overcome(self, patch: Patch, obstacles: list[Finding], baseline: Release) -> Iterator[PatchOutcome]:
        """Variants that may have none of the obstacles."""
        diff = next((finding.diff for finding in obstacles if finding.diff), None)
        try:
            if patch.target.is_module and patch.action.creates_target:
                self._require_no_such_module(patch)
                raise NeedsAPerson(obstacles[0].with_help)
            target = self._target_now(patch, obstacles, baseline)
            if patch.edits:
                for variant, done in edits.variants_of(patch, target, self.release, baseline):
                    yield PatchOutcome(patch, "variant", done, variant=variant)
                raise NeedsAPerson(obstacles[0].with_help)
            change = upstream_change(patch, target, self.release, baseline)
            diff = drift.difference(change.old, change.new) if change else diff
            lacks_names = any(finding.code == "import-missing" for finding in obstacles)
            outcome = self._copies.variant(patch, target, baseline, change, lacks_names=lacks_names)
            if outcome is None:
                raise NeedsAPerson(obstacles[0].with_help)
            yield outcome
            self._copies.withdraw(patch)
            raise NeedsAPerson(("even after merging, " if change else "") + self._refusals[patch].with_help)
        except Obsolete:
            yield PatchOutcome(patch, "obsolete", "upstream now contains this patch's change, so the patch can go")
        except NeedsAPerson as reason:
            yield PatchOutcome(patch, "manual", str(reason), diff, conflict=reason.conflict)

    def _require_no_such_module(self, patch: Patch) -> None:
        assert patch.replacement is not None
        resolver, name = self.release.resolver, patch.target.module
        own = resolver.text(self.release.module_of(patch.replacement, patch))
        theirs = with_absolute_imports(resolver.text(name), resolver.package_of(name))
        if resolver.file_of(name) and code.same_code(own.split("\n"), theirs.split("\n")):
            raise Obsolete

    def _applies(self, patch: Patch) -> bool:
        assert self.release.version is not None
        return patch.admits(self.release.version)

    def _is_obstacle(self, finding: Finding, patch: Patch) -> bool:
        """Errors, drift of any kind, and any doubt that would hide drift."""
        if finding.severity == "error" or isinstance(finding.details, RepeatedEdit):
            return True
        if finding.severity == "warning" and (
            finding.code == "upstream-changed" or isinstance(finding.details, UnknownDrift)
        ):
            return True
        # A patch may ignore these, but a guard is not widened to a release on which it would do nothing.
        return finding.code in SKIPPING and not self._applies(patch)

    def _target_now(self, patch: Patch, obstacles: list[Finding], baseline: Release) -> Target:
        """The patch's target, followed if it has moved."""
        missing = [finding for finding in obstacles if finding.code == "target-missing" and finding.key == "target"]
        if not missing:
            return patch.target
        gone = missing[0]
        if patch.action.creates_target:
            owner = certain_move(Target(patch.target.module, patch.target.path[:-1]), baseline, self.release)
            if owner and patch.target.key is None and owner.path:
                return Target(owner.module, (*owner.path, patch.target.name))
        else:
            found = drift.locate(patch.target, self.release, baseline)
            if (
                found
                and found.is_certain
                and not drift.leaves_its_importer(patch, found.target, self.release, baseline)
            ):
                return found.target
        raise NeedsAPerson(f"{gone.message}; {gone.help}" if gone.suggestions else gone.message)


def _variants_in(outcomes: dict[Patch, PatchOutcome]) -> dict[Patch, Patch]:
    return {patch: outcome.variant for patch, outcome in outcomes.items() if outcome.variant}


def _left_together(group: Group, reason: str) -> dict[Patch, PatchOutcome]:
    names = ", ".join(f"`{name}`" for name in sorted(group.names))
    detail = f"the patches that use {names} have to move together, but {reason}"
    return {patch: PatchOutcome(patch, "manual", detail) for patch in group.patches}


def _why_current(patch: Patch) -> str:
    reason = "it applies and fits already"
    if patch.based_on is None and not patch.action.creates_target and not patch.edits:
        reason += "; with no `based_on`, drift is not checked"
    return reason
