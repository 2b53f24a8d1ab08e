"""The steps of `rebase`, in order. `--in-place` writes their drafts, and variants are made from them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from mlu_patcher.analysis.lock import lock_texts
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.check import recording
from mlu_patcher.check.accepting import lock_applier
from mlu_patcher.check.findings import Finding, ReleaseResult
from mlu_patcher.check.fix import Fix, Stage
from mlu_patcher.check.report import check
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.rebase import patches
from mlu_patcher.rebase.blame import counts_against_a_fix, gained
from mlu_patcher.rebase.fixing import FixRunner
from mlu_patcher.rebase.manifests import write_manifests
from mlu_patcher.rebase.on_the_way import contained_on_the_way
from mlu_patcher.rebase.result import PatchOutcome, RebaseResult
from mlu_patcher.releases.specs import ReleaseSource


def rebase_in_place(project: Project, source: ReleaseSource, baselines: Baselines) -> RebaseResult:
    """Drafts the project's code and manifests as the new release needs them."""
    release = Release(source)
    recording.require_earlier_releases(project, baselines)
    in_use = patches.in_use(project, release, baselines)
    carried = patches.to_carry(in_use, release)

    def may_change(path: Path) -> bool:
        """A replacement may come from another installed package, which is not the user's to change here."""
        return project.covers(path) or "site-packages" not in path.parts

    pipeline = Pipeline(project, carried, release, baselines, may_change)
    outcomes = pipeline.run() | patches.turned_off(in_use, release, baselines)
    findings, changes = pipeline.findings(), pipeline.runner.changes
    written = write_manifests(project, outcomes, release, baselines, changes)
    given_the_lock = lock_applier(release, project.lock)
    findings = [given_the_lock(finding, None) for finding in findings]
    lock = recording.after_rebasing(project, release, baselines, findings)
    for path, text in lock_texts(lock).items() if lock else ():
        changes.put(path, text)
    return RebaseResult(changes, written, pipeline.runner.fixes, [one for one in findings if one.in_lock != "accepted"])


class Pipeline:
    """Drafts the upgrade of the `carried` patches and of the project's code. It changes no manifest."""

    def __init__(
        self,
        project: Project,
        carried: Sequence[Patch],
        release: Release,
        baselines: Baselines,
        may_change: Callable[[Path], bool],
    ) -> None:
        self._project, self._release, self._baselines = project, release, baselines
        if based_on := release.source.as_baseline:
            baselines.provide(based_on, release)
        # Each patch that is carried over stands in for all of its variants, on both releases.
        self.unguarded = {patch: patches.unguarded(patch) for patch in carried}
        self._backports = {patch: one for patch in carried if (one := patches.as_backport(patch, release, baselines))}
        fixed = {patch: form for patch, form in self.unguarded.items() if patch not in self._backports}
        retired = [patch for patch in project.patches if patch not in fixed]
        self.runner = FixRunner(self.project_with(fixed), retired, release, baselines, may_change)
        self.forms = dict(self.unguarded)  # Each patch as the new release needs it, but for the obsolete ones.
        self.copies: dict[Patch, list[Fix]] = {}  # The fixes of the copies in each patch's replacement.
        self._checked: tuple[dict[Path, str], ReleaseResult] | None = None
        self._on_disk: tuple[Project, list[Finding]] | None = None

    def run(self) -> dict[Patch, PatchOutcome]:
        """Each patch is `moved`, `obsolete` or `manual`."""
        while True:
            self.runner.draft()
            outcomes = self._follow()
            self.runner.run(Stage.FINDINGS, lambda: self._result().findings)
            if not self.runner.take_back([*self._gained(), *self.runner.own_faults()]):
                break
        carried = {patch: outcome for patch, outcome in outcomes.items() if outcome.is_carried}
        outcomes |= self._verdicts(carried, self.forms, self._result())
        manual = [patch for patch in carried if outcomes[patch].verdict == "manual"]
        outcomes |= {one.patch: one for one in contained_on_the_way(manual, self._release, self._baselines)}
        return self._settled(outcomes)

    def _gained(self) -> list[Finding]:
        """The findings that the drafts have, and the files on disk do not."""
        drafted = [one for one in self._result().findings if counts_against_a_fix(one)]
        if not (drafted and self.runner.changes.drafts):
            return []
        # The files on disk matter only where the drafts have something to report.
        project, before = self._on_disk or (self.project_with(self.forms), [])
        codes, files = {one.code for one in drafted}, {one.location.file for one in drafted if one.location}
        if not (codes <= project.asked_codes and files <= project.asked_files):
            project = replace(project, asked_codes=project.asked_codes | codes, asked_files=project.asked_files | files)
            self._on_disk = project, (before := self._check(project, {}).findings)
        return gained(before, drafted)

    def _follow(self) -> dict[Patch, PatchOutcome]:
        """Gives the patches their forms, for the drafts as they are."""
        self.copies = patches.copies_in_replacements(self.unguarded, self.runner.fixes, self._release)
        project = self.project_with(self.unguarded).with_drafts(self.runner.changes.drafts)
        follower = patches.PatchFollower(project, self._release, self._baselines, self.copies)
        outcomes = follower.follow(self.unguarded) | self._backports
        self.forms = {
            patch: outcome.variant or self.unguarded[patch]
            for patch, outcome in outcomes.items()
            if outcome.verdict != "obsolete"
        }
        return outcomes

    def _settled(self, outcomes: dict[Patch, PatchOutcome]) -> dict[Patch, PatchOutcome]:
        """A patch that is left stays off, so the others must fit without it. That may leave more of them."""
        off: set[Patch] = set()
        while True:
            outcomes = patches.waiting_for_others(outcomes, self._project, self._release)
            if off == (off := self.left_off(outcomes)):
                return outcomes
            carried = {patch: outcome for patch, outcome in outcomes.items() if outcome.is_carried}
            outcomes |= self.recheck(carried, self.runner.changes.drafts, off)

    def left_off(self, outcomes: Mapping[Patch, PatchOutcome]) -> set[Patch]:
        """The patches that the pipeline has checked the others with, and that will not apply."""
        return {patch for patch in self.forms if not patches.will_apply(patch, outcomes[patch], self._release)}

    def findings(self) -> list[Finding]:
        """What is left in the drafts."""
        left = [self.runner.explained(one) for one in self._result().findings if one.severity != "note"]
        listed = {finding.location for finding in left if finding.severity != "note"}
        unseen = self.runner.unseen_by_check()
        return [*left, *(one for one in unseen if one.severity == "error" or one.location not in listed)]

    def recheck(
        self, outcomes: Mapping[Patch, PatchOutcome], drafts: Mapping[Path, str], off: set[Patch]
    ) -> dict[Patch, PatchOutcome]:
        """These outcomes again, once their variants are checked with these drafts and without the `off` patches."""
        forms = {patch: form for patch, form in self.forms.items() if patch not in off}
        forms |= {patch: outcome.variant for patch, outcome in outcomes.items() if outcome.variant}
        project = replace(self.project_with(forms), patches=[forms[patch] for patch in outcomes])
        return self._verdicts(outcomes, forms, self._check(project, drafts)) if outcomes else {}

    def project_with(self, forms: Mapping[Patch, Patch]) -> Project:
        """The project with these in the places of their patches, and with none of its other patches."""
        return self._project.with_patches({one: [forms[one]] if one in forms else [] for one in self._project.patches})

    def _verdicts(
        self, outcomes: Mapping[Patch, PatchOutcome], forms: Mapping[Patch, Patch], result: ReleaseResult
    ) -> dict[Patch, PatchOutcome]:
        findings = {one.patch: one.findings for one in result.patches}
        return {
            patch: patches.verdict_on(outcome, findings[forms[patch]], self.copies[patch], self._release)
            for patch, outcome in outcomes.items()
        }

    def _result(self) -> ReleaseResult:
        drafts = dict(self.runner.changes.drafts)
        if self._checked is None or self._checked[0] != drafts:
            self._checked = drafts, self._check(self.project_with(self.forms), drafts)
        return self._checked[1]

    def _check(self, project: Project, drafts: Mapping[Path, str]) -> ReleaseResult:
        """The forms have their old `based_on`, since against the new one nothing would be new."""
        source = replace(self._release.source, open=lambda: self._release.search.tree)  # Its files are unpacked.
        return check(project.with_drafts(drafts), [source], self._baselines).results[0]
