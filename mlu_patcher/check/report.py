"""The whole of `check`: a project's patches and its code, against one vLLM or several."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

from packaging.version import Version

from mlu_patcher.activity import announce
from mlu_patcher.analysis.lock import Lock
from mlu_patcher.analysis.patching import as_patched
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.check.attribution import Attribution
from mlu_patcher.check.findings import ReleaseResult
from mlu_patcher.check.patches import clashes
from mlu_patcher.check.patches.checker import Checker
from mlu_patcher.check.patches.suppliers import add_unsure_names
from mlu_patcher.check.patches.unused_modules import unused_modules
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.versions import parse_version
from mlu_patcher.releases.specs import ReleaseSource
from mlu_patcher.releases.trees import Provenance


@dataclass(frozen=True)
class CheckReport:
    project: Project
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
            for index, patch in enumerate(self.project.patches)
        }


def check(
    project: Project,
    releases: Sequence[ReleaseSource],
    baselines: Baselines,
    *,
    ignore_guards: bool = False,
) -> CheckReport:
    unused = list(unused_modules(project, list(project.by_path.values())))
    wants_guards = len(releases) > 1 and bool(project.patches)

    @cache
    def old_for(based_on: str | None, preferred: frozenset[Patch] = frozenset()) -> Release | None:
        old = baselines.opened(based_on)
        return old and as_patched(old, project, ignore_guards=ignore_guards, preferred=preferred)

    results: list[ReleaseResult] = []
    for number, release in enumerate(releases, 1):
        count = f", {number} of {len(releases)}" if len(releases) > 1 else ""
        announce(f"Checking against vLLM {release.label}{count}")
        if results:
            gc.collect(1)  # The last release's source is held by cycles. What is older than that is here to stay.
        checker = Checker(project, Release(release, project.drafts), baselines, ignore_guards=ignore_guards)
        result = checker.run(beyond_guards=wants_guards)
        of_code = Attribution(project, result.patches, checker.patched, old_for).findings()
        for patches, patched in checker.alternatives():
            theirs = [one for one in result.patches if one.patch in patches]
            without_files = replace(project, checked=(), lock=Lock())
            Attribution(without_files, theirs, patched, partial(old_for, preferred=patches)).findings()
        if not ignore_guards:
            add_unsure_names(checker, result.patches, old_for)
        result.findings = [*of_code, *unused]
        results.append(result)
        del checker
    is_from_the_index = any(not release.origin for release in releases)
    published = baselines.releases.published(may_ask=is_from_the_index) if wants_guards else []
    baseline = baselines.named(project.based_on)
    baseline_source = baseline.provenance if isinstance(baseline, Release) else None
    return CheckReport(project, results, len(project.checked), published, baseline_source)
