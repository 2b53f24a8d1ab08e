"""Checking every patch of a project against one vLLM."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache

from mlu_patcher.analysis.names.symbols import Answer
from mlu_patcher.analysis.patching import Patching, surely_superseded
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.check.attribution import Attribution
from mlu_patcher.check.findings import Finding, PatchResult, ReleaseResult, UnknownDrift
from mlu_patcher.check.patches import clashes, effects, modules, replacements, targets, upstream_use
from mlu_patcher.check.patches.concerns import concerns_of
from mlu_patcher.check.patches.defaults import ShadowedDefaults
from mlu_patcher.check.patches.edits import EditCheck
from mlu_patcher.check.patches.targets import TargetPresence
from mlu_patcher.check.patches.upstream_changes import drift
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.plan import source_mismatch
from mlu_patcher.manifest.relations import TargetKey


class Checker:
    def __init__(
        self,
        project: Project,
        release: Release,
        baselines: Baselines,
        *,
        ignore_guards: bool = False,
        with_discovered_edits: bool = True,
    ) -> None:
        self.project, self.release, self.baselines = project, release, baselines
        self.ignore_guards = ignore_guards
        self.reported = set(project.patches)
        sources = Patching(project, release, ignore_guards=ignore_guards, with_discovered_edits=with_discovered_edits)
        self._sources, self.plan = sources, sources.plan
        self.patched = sources.patched  # `release` stays as upstream has it, for edits and for drift.
        self.key: TargetKey = cache(lambda patch: targets.target_key(patch, self.patched))
        self.presence = TargetPresence(self.patched, self.plan.relations, self.key, sources.adders)
        self.defaults = ShadowedDefaults(self.patched, sources.considered)
        replacers = [patch for patch in self.plan.active if patch.action.discards_upstream]
        self.edits = EditCheck(sources, replacers, self.defaults)

    def run(self, *, beyond_guards: bool = False) -> ReleaseResult:
        results = {patch: self._result_of(patch, beyond_guards=beyond_guards) for patch in self.project.patches}
        for patch, result in results.items():
            if result.skipped:
                self.plan.skipped.setdefault(patch, result.skipped)
        gaps = []
        if not self.ignore_guards:
            self._skip_on_account_of_others(results)
            gaps = [*self._guard_gaps(), *upstream_use.flipped_guards(results, self.release, self.baselines)]
        for patch, finding in [*clashes.conflicts(self.plan, self.key, self.reported), *gaps]:
            results[patch].add([finding])
        source = self.release.source
        provenance = self.release.provenance
        guessed = [] if self.ignore_guards else [patch for patch in self.plan.guessed() if patch in self.reported]
        return ReleaseResult(source.version, source.label, list(results.values()), [], provenance, guessed)

    def alternatives(self) -> Iterator[tuple[frozenset[Patch], Release]]:
        """The edits that `patched` lacks, as under `env: {FAST: false}` beside `true`, with a release that has them."""
        waiting = self._sources.alternatives() & self.reported
        while waiting:
            sources = Patching(self.project, self.release, ignore_guards=self.ignore_guards, preferred=waiting)
            taken = frozenset(waiting - sources.alternatives())
            yield taken, sources.patched
            waiting = waiting - taken

    def quick_results(self, patches: Iterable[Patch]) -> dict[Patch, PatchResult]:
        """Each patch by itself. Of its code, only the names that it needs from vLLM are checked."""
        results = {patch: self._result_of(patch) for patch in patches}
        Attribution(self.project, list(results.values()), self.patched, self.baselines.opened).add_missing_names()
        return results

    def _result_of(self, patch: Patch, *, beyond_guards: bool = False) -> PatchResult:
        """With `beyond_guards`, a patch that is skipped is still checked, to learn whether it would fit."""
        if mismatch := source_mismatch(patch, self.release.stock):  # No wider `vllm` guard would change that.
            return PatchResult(patch, skipped=mismatch)
        skipped = None if self.ignore_guards else self.plan.skipped.get(patch)
        if not skipped:
            return self._examine(patch, in_full=True)
        fits = beyond_guards and self._examine(patch, in_full=False).fits
        return PatchResult(patch, skipped=skipped, fits=fits)

    def refusals_among(self, patches: list[Patch]) -> list[PatchResult]:
        """Only the conflicts that involve these patches, and the edits of theirs that would not be made."""
        results = {patch: PatchResult(patch) for patch in self.project.patches}
        for patch in patches:
            results[patch].add(self.edits.refusals(patch) if patch.action.edits_source else ())
        keys = set(map(self.key, patches))
        for patch, finding in clashes.conflicts(self.plan, self.key, self.reported):
            results[patch].add([finding] if self.key(patch) in keys else [])
        return [result for result in results.values() if result.findings]

    def _guard_gaps(self) -> list[tuple[Patch, Finding]]:
        today = self.baselines.named(self.project.based_on)
        left = {}
        # The lock's baseline also stands in a check of a release that the patches have been moved away from.
        is_by_lock = self.project.based_on in self.project.lock.based_on
        if isinstance(today, Release) and today.version and not (is_by_lock and self.release.is_before(today)):
            left = dict(clashes.left_behind(self.plan, self.project.patches, today.version))
        others = [
            (patch, gap) for patch, gap in clashes.guard_gaps(self.plan, self.project.patches) if patch not in left
        ]
        # A patch that has a gap is reported once.
        with_gap = {*left, *(patch for patch, gap in others if gap.severity == "error")}
        unported = clashes.unported(self.plan, self.reported - with_gap)
        return [*left.items(), *others, *unported, *clashes.partly_applied(self.plan, self.reported)]

    def _examine(self, patch: Patch, *, in_full: bool) -> PatchResult:
        result = PatchResult(patch)
        for finding in self._findings(patch, explain=in_full):
            concerns = (
                concerns_of(finding, patch, self._sources, self.baselines.opened(patch.based_on)) if in_full else ()
            )
            result.add([replace(finding, since=patch.based_on, concerns=finding.concerns or concerns)])
            if patch.is_skipped_by(finding.code) and finding.key != "watch":
                result.skipped = f"{finding.message} (ignore: {finding.code})"
            if result.skipped or (not in_full and result.status != "ok"):
                break
        result.fits = result.status == "ok"
        return result

    def _skip_on_account_of_others(self, results: dict[Patch, PatchResult]) -> None:
        self.plan.skipped = self.plan.skipped_given(surely_superseded(self.plan, self.key))
        for patch, result in results.items():
            if patch in self.plan.skipped and not result.skipped:
                results[patch] = PatchResult(patch, skipped=self.plan.skipped[patch], fits=result.fits)

    def _findings(self, patch: Patch, *, explain: bool) -> Iterator[Finding]:
        """Cheapest first: beyond its guard, a patch is only followed up to its first problem."""
        based_on = self.baselines.of(patch)
        baseline = based_on if isinstance(based_on, Release) else None
        of_target = self._of_source if patch.shapes_module else self._of_name
        yield from of_target(patch, based_on, baseline, explain=explain)
        yield from upstream_use.callers(patch, self._sources, baseline)
        yield from self._watched(patch, baseline, explain=explain)
        if explain:
            yield from self._notes(patch, baseline)
            yield from upstream_use.choices(patch, self.release, baseline)

    def _of_name(
        self, patch: Patch, based_on: Release | str | None, baseline: Release | None, *, explain: bool
    ) -> Iterator[Finding]:
        release = self.patched
        answer = release.target(patch.target, patch)
        yield from self.presence.findings(patch, answer, baseline, explain=explain)
        yield from replacements.absent_code(patch, release)
        is_there = answer.state == "present" and not patch.action.creates_target
        yield from replacements.mismatches(patch, answer if is_there else Answer("missing"), release)
        yield from effects.effect_findings(patch, answer.symbol, release)
        yield from self.defaults.of_field(patch) if is_there else ()
        is_upstreams = is_there and self.release.target(patch.target, patch).state == "present"
        yield from self._drift(patch, based_on, is_there=is_upstreams, explain=explain)

    def _of_source(
        self, patch: Patch, based_on: Release | str | None, baseline: Release | None, *, explain: bool
    ) -> Iterator[Finding]:
        if patch.action.edits_source:
            found = list(self.edits.findings(patch, baseline, explain=explain))
        else:
            found = list(modules.findings(patch, self.release, self.plan.relations, self.patched, baseline))
        yield from found
        yield from replacements.absent_code(patch, self.patched)
        is_there = not patch.action.creates_target and self.release.target(patch.target, patch).state == "present"
        for finding in self._drift(patch, based_on, is_there=is_there, explain=explain):
            if baseline and patch.action.edits_source and finding.code == "upstream-changed":
                yield self.edits.drift(
                    finding, patch, baseline, still_match=not any(one.code == "edit-missing" for one in found)
                )
            else:
                yield finding

    def _notes(self, patch: Patch, baseline: Release | None) -> Iterator[Finding]:
        for where, message, advice in patch.ambiguities:
            yield Finding("ambiguous-value", message, advice, key="value", location=where)
        release = self.patched
        answer = release.target(patch.target, patch)
        if patch.target.is_module or any(self.presence.findings(patch, answer, None, explain=False)):
            return
        if not patch.action.edits_source:
            yield from targets.re_export(patch, release)
        if patch.action.installs or patch.action.edits_source:
            yield from targets.overriders(patch, release, baseline)

    def _drift(
        self, patch: Patch, based_on: Release | str | None, *, is_there: bool, explain: bool
    ) -> Iterator[Finding]:
        if isinstance(based_on, Release):
            if is_there and patch.target.package == "vllm":
                yield from drift(patch, patch.target, self.release, based_on, explain=explain)
        elif based_on and (patch.watch or not patch.action.creates_target):
            message = f"cannot measure drift from `{patch.based_on}`: {based_on}"
            yield Finding("unresolved", message, key="based_on", details=UnknownDrift())

    def _watched(self, patch: Patch, baseline: Release | None, *, explain: bool) -> Iterator[Finding]:
        for target in patch.watch:
            answer = self.release.target(target, patch)
            if answer.state == "unresolved":
                yield Finding("unresolved", f"cannot tell whether `{target}` exists: {answer.reason}", key="watch")
            elif answer.state == "missing":
                gone = targets.gone(target, answer.reason, self.release, baseline)
                yield replace(gone, message=f"the watched {gone.message}", key="watch", name=str(target))
            elif baseline and target.package == "vllm":
                yield from drift(patch, target, self.release, baseline, explain=explain)
