"""The whole of `check`: a project's patches and its code, against one vLLM or several."""

import gc
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from packaging.version import Version

from mlu_patcher.activity import announce
from mlu_patcher.analysis.files.finding import files_below
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.patching import as_patched
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.check.attribution import Attribution
from mlu_patcher.check.findings import Finding, ReleaseResult, ignored_on
from mlu_patcher.check.patches import clashes
from mlu_patcher.check.patches.checker import Checker
from mlu_patcher.manifest.discovery import manifests_in
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.problems import Location
from mlu_patcher.manifest.versions import parse_version
from mlu_patcher.pycode.syntax import last_name
from mlu_patcher.releases.specs import ReleaseSource
from mlu_patcher.releases.trees import Provenance, read_source

_RUN_BY_OTHERS = re.compile(r"__init__|__main__|conftest|setup|test_\w*|\w*_test")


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
    unused_modules = list(_unused_modules(project, list(project.by_path.values())))
    wants_guards = len(releases) > 1 and bool(project.patches)

    @cache
    def old_for(based_on: str | None) -> Release | None:
        old = baselines.opened(based_on)
        return old and as_patched(old, project, ignore_guards=ignore_guards)

    results: list[ReleaseResult] = []
    for number, release in enumerate(releases, 1):
        count = f", {number} of {len(releases)}" if len(releases) > 1 else ""
        announce(f"Checking against vLLM {release.label}{count}")
        if results:
            gc.collect()  # The last release's source is held by cycles.
        checker = Checker(project, Release(release, project.drafts), baselines, ignore_guards=ignore_guards)
        result = checker.run(beyond_guards=wants_guards)
        of_code = Attribution(project, result.patches, checker.patched, old_for).findings()
        result.findings = [*of_code, *unused_modules]
        results.append(result)
        del checker
    is_from_the_index = any(not release.origin for release in releases)
    published = baselines.releases.published(may_ask=is_from_the_index) if wants_guards else []
    baseline = baselines.named(project.based_on)
    baseline_source = baseline.provenance if isinstance(baseline, Release) else None
    return CheckReport(project, results, len(project.checked), published, baseline_source)


def _unused_modules(project: Project, plugin_files: Sequence[PythonFile]) -> Iterator[Finding]:
    """By the modules' last names, so that one which is loaded by a computed import is not taken for unused."""
    named = {last_name(reference.module) for patch in project.all_patches for reference in patch.references}
    modules = set(_modules_beside_manifests(project))
    unused = {path for path in modules if path.stem not in named and not _RUN_BY_OTHERS.fullmatch(path.stem)}
    to_read = ({*modules, *(file.path for file in plugin_files)} - unused) if unused else set()
    while to_read:
        words = {word for path in to_read for word in re.findall(r"\w+", read_source(path)[0])}
        to_read = {path for path in unused if path.stem in words}
        unused -= to_read
    for path in sorted(unused):
        text, _ = read_source(path)
        if text.strip() and "unused-replacement" not in ignored_on(text):
            message = "no manifest or replacement refers to this module"
            yield Finding(
                "unused-replacement", message, "delete it, or patch it in", location=Location(path), cause=message
            )


def _modules_beside_manifests(project: Project) -> Iterator[Path]:
    """Where only some manifests of a folder are known, the others may refer to anything."""
    known = {path for patch in project.all_patches for path in patch.patch_set.manifests}
    for folder in {patch.manifest.parent for patch in project.patches}:
        is_a_set = any(
            patch.patch_set.name != patch.manifest.stem for patch in project.patches if patch.manifest.parent == folder
        )
        is_the_whole_plugin = (folder / "__init__.py").is_file() and not (folder.parent / "__init__.py").is_file()
        if (
            is_a_set
            and not (project.based_on and is_the_whole_plugin)
            and (project.based_on or known.issuperset(manifests_in(folder)))
        ):
            yield from files_below(folder, (".py",))
