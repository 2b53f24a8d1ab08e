"""Names that a patch has only thanks to another patch or a file that need not run with it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.patching import conditions
from mlu_patcher.analysis.reach import Reach
from mlu_patcher.analysis.release import Release, is_vllm
from mlu_patcher.check.attribution import Attribution
from mlu_patcher.check.findings import Finding, PatchResult
from mlu_patcher.check.patches.checker import Checker
from mlu_patcher.manifest.patch import Patch

_CODES = frozenset({"import-missing", "attribute-missing", "target-missing"})
_ADVICE = "name that patch in `needs` or give both the same guards, or import that file"
_OldFor = Callable[[str | None], Release | None]


def add_unsure_names(checker: Checker, results: Sequence[PatchResult], old_for: _OldFor) -> None:
    """Checks each patch again with all that may be off turned off, and warns of the names that it lacks only then."""
    guarded = {patch: needed for patch in checker.plan.active if (needed := conditions(patch))}
    applying = {result.patch: result for result in results if not result.skipped}
    groups: dict[frozenset[Patch], list[Patch]] = defaultdict(list)  # By the patches that may be off.
    for patch in applying:
        given = set().union(*map(conditions, _with_its_needs(patch, checker)))
        groups[frozenset(other for other, needed in guarded.items() if not needed <= given)].append(patch)
    if not groups:
        return
    reach = Reach(checker.project, checker.patched)
    writers = set(filter(_may_supply, set(checker.project.by_path.values()).union(*map(reach.of, applying))))
    for off, group in groups.items():
        on = [patch for patch in applying if patch not in off]
        unloaded = writers.difference(*map(reach.of, on))
        if not unloaded and not any(patch.action.creates_target or patch.shapes_module for patch in off):
            continue
        files = {file for patch in group for file in reach.of(patch)}
        project = replace(
            checker.project,
            disabled=checker.project.disabled | off,
            by_path={path: file for path, file in checker.project.by_path.items() if file not in unloaded},
            checked=tuple(file for file in checker.project.checked if file in files),
            asked_codes=_CODES,
            asked_files=frozenset(file.path for file in files),
        )
        alone, without = (
            {patch: PatchResult(patch) for patch in on},
            Checker(project, checker.release, checker.baselines),
        )
        attribution = Attribution(project, list(alone.values()), without.patched, old_for)
        if _may_use_a_member(off, group, files):
            attribution.findings()  # Only ty knows what an object is, and it is slow.
        else:
            attribution.add_missing_names()
        for patch in group:
            _add_new([*_of_target(patch, without), *alone[patch].findings], applying[patch])


def _may_supply(file: PythonFile) -> bool:
    return any(map(is_vllm, file.facts.supplied_modules)) or any(use.is_write for use in file.facts.uses)


def _with_its_needs(patch: Patch, checker: Checker) -> list[Patch]:
    found = [patch]
    for one in found:  # It grows.
        groups = checker.plan.relations.needs.get(one, {}).values()
        found += [other for group in groups for other in group if other not in found]
    return found


def _may_use_a_member(off: Iterable[Patch], users: Iterable[Patch], files: Iterable[PythonFile]) -> bool:
    """Whether their code has the name of one that is added to a class."""
    members = {patch.target.path[-1] for patch in off if patch.action.creates_target and len(patch.target.path) > 1}
    texts = [*(file.text for file in files), *(edit.code for patch in users for edit in patch.edits)]
    return any(f".{member}" in text for member in members for text in texts)


def _of_target(patch: Patch, checker: Checker) -> Iterator[Finding]:
    if patch.action.edits_source:
        yield from (one for one in checker.edits.findings(patch, None, explain=False) if one.code == "import-missing")
    elif not patch.shapes_module and not patch.is_skipped_by("target-missing"):
        answer = checker.patched.target(patch.target, patch)
        yield from checker.presence.findings(patch, answer, None, explain=False)


def _identity(finding: Finding) -> object:
    """Without the wording, which depends on how much is explained."""
    if finding.key == "target" and finding.code == "target-missing" and not finding.location:
        return finding.code
    return finding.name or finding.message, finding.location, finding.related


def _add_new(findings: Iterable[Finding], result: PatchResult) -> None:
    known = set(map(_identity, result.findings))
    for finding in map(result.given_ignores, findings):
        if finding.code in _CODES and finding.severity != "note" and _identity(finding) not in known:
            unsure = finding.as_warning(", unless another patch or file supplies it, and that may not run")
            result.add([replace(unsure, code="unresolved", help=_ADVICE, suggestions=())])
            result.fits = result.fits and result.status == "ok"
