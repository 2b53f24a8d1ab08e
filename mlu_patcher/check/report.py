"""The whole of `check`: a subject's patches and its code, against one vLLM or several."""

import gc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from packaging.version import Version

from mlu_patcher.activity import announce
from mlu_patcher.check import clashes
from mlu_patcher.check.checker import Checker
from mlu_patcher.check.code import unused
from mlu_patcher.check.code.attribution import Attribution
from mlu_patcher.check.code.reading.finding_files import files_around
from mlu_patcher.check.code.reading.plugin import PythonFile
from mlu_patcher.check.code.setting import EditedModule, Setting
from mlu_patcher.check.findings import ReleaseResult
from mlu_patcher.check.subject import Subject
from mlu_patcher.check.uses import Uses
from mlu_patcher.check.workspace import Baselines, Workspace, is_vllm
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.patch import Patch, by_module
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
    drafts: Mapping[Path, str] | None = None,
) -> CheckReport:
    """`drafts` are unwritten Python files, which are read in place of those on disk."""
    files = [file.as_drafted(drafts or {}) for file in files_of(subject)]
    unused_modules = list(unused.findings(subject, files))
    wants_guards = len(releases) > 1 and bool(subject.patches)
    setting_of = cache(lambda baseline: setting_in(baseline, subject, baselines, ignore_guards=ignore_guards))
    results: list[ReleaseResult] = []
    for number, release in enumerate(releases, 1):
        count = f", {number} of {len(releases)}" if len(releases) > 1 else ""
        announce(f"Checking against vLLM {release.label}{count}")
        if results:
            gc.collect()  # The last release's source is held by cycles.
        checker = Checker(subject, Workspace(release, drafts), baselines, ignore_guards=ignore_guards)
        result = checker.run(beyond_guards=wants_guards)
        of_code = Attribution(subject, files, result.patches, _setting(checker), setting_of).findings(baselines)
        result.findings = [*of_code, *unused_modules]
        results.append(result)
        del checker
    is_from_the_index = any(not release.origin for release in releases)
    published = baselines.releases.published(may_ask=is_from_the_index) if wants_guards else []
    baseline = baselines.named(subject.based_on)
    baseline_source = baseline.provenance if isinstance(baseline, Workspace) else None
    return CheckReport(subject, results, sum(subject.covers(file.path) for file in files), published, baseline_source)


def files_of(subject: Subject) -> list[PythonFile]:
    return list({file.path: file for path in subject.code_paths for file in files_around(path)}.values())


def setting_in(workspace: Workspace, subject: Subject, baselines: Baselines, *, ignore_guards: bool = False) -> Setting:
    try:
        return _setting(Checker(subject, workspace, baselines, ignore_guards=ignore_guards))
    except PatchError:  # Its version is not known, so neither is which patches apply to it.
        return Setting(Uses(workspace, []), {}, {})


def _setting(checker: Checker) -> Setting:
    resolver = checker.patched.resolver
    in_vllm = [patch for patch in checker.sources.standing if is_vllm(patch.target.module)]
    edited = {
        module: EditedModule(resolver.text(module), [edit for patch in patches for edit in patch.edits])
        for module, patches in by_module(patch for patch in in_vllm if patch.edits).items()
    }
    served = {name: resolver.location(own, 1).file for name, own in resolver.served.items() if is_vllm(name)}
    return Setting(checker.uses, edited, served)
