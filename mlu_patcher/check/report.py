"""The whole of `check`: a subject's patches and its code, against one vLLM or several."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from packaging.version import Version

from mlu_patcher.activity import announce
from mlu_patcher.check import clashes
from mlu_patcher.check.checker import Checker
from mlu_patcher.check.code import unused
from mlu_patcher.check.code.attribution import Attribution
from mlu_patcher.check.findings import ReleaseResult
from mlu_patcher.check.sources.edited import as_patched
from mlu_patcher.check.subject import Subject
from mlu_patcher.check.workspace import Baselines, Workspace
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.versions import parse_version
from mlu_patcher.source.releases import Release
from mlu_patcher.source.trees import Provenance


@dataclass(frozen=True)
class CheckReport:
    subject: Subject
    results: list[ReleaseResult]
    files: int  # How many Python files were checked whole.
    published: Sequence[Version] | None  # None where it is not known which releases lie between the checked ones.
    baseline_source: Provenance | None  # Of the release that `--based-on` names, if that is from an index.

    @cached_property
    def widest_guards(self) -> dict[Patch, str | None]:
        known = {version: result for result in self.results if (version := parse_version(result.version))}
        versions = sorted(known)
        unchecked = set(self.published if self.published is not None else clashes.conceivable_between(versions)) - {
            *versions
        }
        return {
            patch: clashes.widest_guard(versions, [known[one].patches[index].fits for one in versions], unchecked)
            for index, patch in enumerate(self.subject.patches)
        }


def check(
    subject: Subject,
    releases: Sequence[Release],
    baselines: Baselines,
    *,
    ignore_guards: bool = False,
) -> CheckReport:
    unused_modules = list(unused.findings(subject, list(subject.by_path.values())))
    wants_guards = len(releases) > 1 and bool(subject.patches)

    @cache
    def old_for(based_on: str | None) -> Workspace | None:
        old = baselines.opened(based_on)
        return old and as_patched(old, subject, ignore_guards=ignore_guards)

    results: list[ReleaseResult] = []
    for number, release in enumerate(releases, 1):
        count = f", {number} of {len(releases)}" if len(releases) > 1 else ""
        announce(f"Checking against vLLM {release.label}{count}")
        if results:
            gc.collect()  # The last release's source is held by cycles.
        checker = Checker(subject, Workspace(release, subject.drafts), baselines, ignore_guards=ignore_guards)
        result = checker.run(beyond_guards=wants_guards)
        of_code = Attribution(subject, result.patches, checker.patched, old_for).findings()
        result.findings = [*of_code, *unused_modules]
        results.append(result)
        del checker
    is_from_the_index = any(not release.origin for release in releases)
    published = baselines.releases.published(may_ask=is_from_the_index) if wants_guards else []
    baseline = baselines.named(subject.based_on)
    baseline_source = baseline.provenance if isinstance(baseline, Workspace) else None
    return CheckReport(subject, results, len(subject.checked), published, baseline_source)
