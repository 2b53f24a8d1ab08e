"""Checking every patch of a subject against one vLLM, or against several."""

import gc
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from mlu_patcher.check import clashes, replacements, targets
from mlu_patcher.check.drift import drift
from mlu_patcher.check.findings import Finding, PatchResult, ReleaseResult
from mlu_patcher.check.subject import Subject
from mlu_patcher.check.uses import Uses
from mlu_patcher.check.workspace import Baselines, Workspace
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.plan import Plan
from mlu_patcher.manifest.settings import DISABLED
from mlu_patcher.manifest.versions import parse_version
from mlu_patcher.source.read.symbols import Answer
from mlu_patcher.source.releases import Release


@dataclass(frozen=True)
class Report:
    subject: Subject
    results: list[ReleaseResult]

    def widest_guards(self) -> dict[Patch, str | None]:
        known = {version: result for result in self.results if (version := parse_version(result.version))}
        versions = sorted(known)
        return {
            patch: clashes.widest_guard(versions, [known[version].patches[index].fits for version in versions])
            for index, patch in enumerate(self.subject.patches)
        }


def check(
    subject: Subject, releases: Sequence[Release], baselines: Baselines, *, ignore_guards: bool = False
) -> Report:
    beyond_guards = len(releases) > 1  # For the widest guard.
    results: list[ReleaseResult] = []
    for release in releases:
        if results:
            gc.collect()  # The last release's source is held by cycles.
        checker = Checker(subject, Workspace(release), baselines, ignore_guards=ignore_guards)
        results.append(checker.run(beyond_guards=beyond_guards))
        del checker
    return Report(subject, results)


class Checker:
    def __init__(self, subject: Subject, here: Workspace, baselines: Baselines, *, ignore_guards: bool = False) -> None:
        self.subject, self.here, self.baselines = subject, here, baselines
        self.ignore_guards = ignore_guards
        self.reported = set(subject.patches)
        self.plan = Plan(subject.with_neighbours, here.release.version, self._left_out)
        self.key: Callable[[Patch], Hashable] = cache(lambda patch: targets.target_key(patch, here))
        adders = [
            p for p in self.plan.patches if p.action.creates_target and (p not in self.plan.skipped or ignore_guards)
        ]
        self.adders: dict[str, list[Patch]] = {}
        for patch in adders:
            self.adders.setdefault(patch.target.name, []).append(patch)
        self.uses = Uses(here, [patch.target for patch in adders])

    def run(self, *, beyond_guards: bool = False) -> ReleaseResult:
        results = {patch: self.result_of(patch, beyond_guards=beyond_guards) for patch in self.subject.patches}
        for patch, result in results.items():
            if result.skipped:
                self.plan.skipped.setdefault(patch, result.skipped)
        if not self.ignore_guards:
            self.plan.skipped = self.plan.skipped_given(clashes.surely_superseded(self.plan, self.key))
            for patch in self.plan.skipped.keys() & results.keys():
                if not results[patch].skipped:
                    results[patch] = PatchResult(patch, skipped=self.plan.skipped[patch], fits=results[patch].fits)
        gaps = [] if self.ignore_guards else clashes.guard_gaps(self.plan, self.subject.patches)
        for patch, finding in [*clashes.conflicts(self.plan, self.key, self.reported), *gaps]:
            results[patch].add([finding])
        return ReleaseResult(self.here.release.version, self.here.release.label, list(results.values()))

    def result_of(self, patch: Patch, *, beyond_guards: bool = False) -> PatchResult:
        skipped = None if self.ignore_guards else self.plan.skipped.get(patch)
        result = PatchResult(patch)
        if not skipped or beyond_guards:
            for finding in self._findings(patch, explain=not skipped):
                result.add([finding])
                if (
                    finding.code in ("target-missing", "target-exists")
                    and finding.code in patch.ignore
                    and finding.key == "target"
                ):
                    result.skipped = f"{finding.message} (ignore: {finding.code})"
                if result.skipped or (skipped and result.status != "ok"):
                    break
            result.fits = result.status == "ok"
        return PatchResult(patch, skipped=skipped, fits=result.fits) if skipped else result

    def _left_out(self, patch: Patch) -> str | None:
        if patch in self.subject.disabled:
            return DISABLED
        can_do_without = self.ignore_guards or patch not in self.reported
        return (
            "the version is not known"
            if self.here.version is None and patch.version_guards and can_do_without
            else None
        )

    def _findings(self, patch: Patch, *, explain: bool) -> Iterator[Finding]:
        """Cheapest first: beyond its guard, a patch is only followed up to its first problem."""
        here = self.here
        based_on = self.baselines.of(patch)
        baseline = based_on if isinstance(based_on, Workspace) else None
        answer = here.target(patch.target, patch)
        presence = list(self._presence(patch, answer, baseline, explain=explain))
        yield from presence
        yield from replacements.absent_code(patch, here)
        is_there = answer.state == "present" and not patch.action.creates_target
        yield from replacements.misfits(patch, answer if is_there else Answer("missing"), here)
        yield from targets.unreachable(patch, answer.symbol, here)
        if isinstance(based_on, str) and (patch.watch or not patch.action.creates_target):
            message = f"cannot measure drift from `{patch.based_on}`: {based_on}"
            yield Finding("unresolved", message, key="based_on", hides_drift=True)
        elif baseline and is_there and patch.target.package == "vllm":
            yield from drift(patch, patch.target, here, baseline, explain=explain)
        yield from self._watched(patch, baseline, explain=explain)
        yield from self.uses.findings(patch, baseline, explain=explain)
        if explain and not presence:
            yield from targets.re_export(patch, here)
            yield from targets.overriders(patch, here) if patch.action.installs else ()

    def _presence(
        self, patch: Patch, answer: Answer, baseline: Workspace | None, *, explain: bool
    ) -> Iterator[Finding]:
        target, here = patch.target, self.here
        if answer.state == "missing" and any(self._added_before(patch, name, as_owner=True) for name in target.path):
            answer = Answer("unresolved", reason="what holds it is added by another patch")
        if answer.state == "unresolved":
            advice = "`mlu-patcher status` tells, where vLLM is installed; `ignore: [unresolved]` accepts the doubt"
            yield Finding("unresolved", f"cannot tell whether `{target}` exists: {answer.reason}", advice)
            return
        added = self._added_before(patch, target.name, as_owner=False)
        code = self.plan.relations.presence_problem(patch, exists=answer.state == "present", added=added)
        key_is_gone = target.key is not None and not answer.lacks_only_key
        is_homeless = answer.state == "missing" and (key_is_gone or targets.owner_of(target, here).state == "missing")
        if code == "target-missing" or is_homeless:
            gone = Finding("target-missing", answer.reason)
            yield (
                targets.gone(target, answer.reason, here, baseline, adding=patch.action.creates_target)
                if explain
                else gone
            )
        elif code:
            yield targets.already_there(patch, answer, here)
        elif answer.state == "present" and answer.reason:
            yield Finding("unresolved", f"cannot tell what `{target}` is: {answer.reason}")

    def _added_before(self, patch: Patch, name: str, *, as_owner: bool) -> bool:
        order, target = self.plan.relations.order, patch.target
        earlier = [other for other in self.adders.get(name, ()) if order[other] < order[patch]]
        if not as_owner:
            return any(self.key(other) == self.key(patch) for other in earlier)
        lengths = range(1, len(target.path) + (target.key is not None))
        return any(
            other.target == replace(target, path=target.path[:n], key=None) for other in earlier for n in lengths
        )

    def _watched(self, patch: Patch, baseline: Workspace | None, *, explain: bool) -> Iterator[Finding]:
        for target in patch.watch:
            answer = self.here.target(target, patch)
            if answer.state == "unresolved":
                yield Finding("unresolved", f"cannot tell whether `{target}` exists: {answer.reason}", key="watch")
            elif answer.state == "missing":
                gone = targets.gone(target, answer.reason, self.here, baseline)
                yield replace(gone, message=f"the watched {gone.message}", key="watch")
            elif baseline and target.package == "vllm":
                yield from drift(patch, target, self.here, baseline, explain=explain)
