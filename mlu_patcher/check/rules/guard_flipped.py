"""A monkey patch went in on the baseline, and a `hasattr`, a `try` or a version test now skips it, so stock code runs.

It is a note under a version test or for a backport, and is not reported if another branch patches in its place.
A manifest's patch gets it where `has` stops holding, and as a note where `lacks` does.
"""

from collections.abc import Iterator

from mlu_patcher.analysis.concerns import absence_of
from mlu_patcher.analysis.files.facts import Region, holds
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.files.version_tests import truth_for
from mlu_patcher.analysis.monkey_patches import MonkeyPatch, monkey_patches
from mlu_patcher.analysis.project_on_release import ProjectOnRelease
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import missing_names
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.guarded_code import given_its_guards
from mlu_patcher.check.rule import rule
from mlu_patcher.manifest.names import Target


@rule("guard-flipped", "warning", is_about_guards=True)
def find(upgrade: Upgrade) -> Iterator[Finding]:
    if upgrade.old is None:
        return
    old, new = upgrade.old, upgrade.new
    before = [patch for patch in monkey_patches(upgrade, old) if not _is_caught(old, patch)]
    after = [patch for patch in monkey_patches(upgrade, new) if not _is_caught(new, patch)]
    applying, known = {patch.place for patch in after}, {patch.place for patch in before}
    with_successors = {patch.holder for patch in after if patch.place not in known}
    for patch in before:
        if patch.place in applying or patch.holder in with_successors or patch.file not in upgrade.project.checked:
            continue
        is_patched = any(str(new.follow(patch.target).symbol) == str(other.target) for other in after)
        if not is_patched and (not new.runs(*patch.place) or _is_caught(new, patch)):
            yield _finding(upgrade, patch)
    yield from _behind_probes(upgrade, [patch for patch in before if patch.holder not in with_successors])


def _behind_probes(upgrade: Upgrade, patches: list[MonkeyPatch]) -> Iterator[Finding]:
    """Those that would be `target-missing` but for a test, such as on the result of a `getattr` with a default."""
    gone = {finding.location: finding for finding in missing_names.with_code("target-missing", upgrade)}
    for patch in patches:
        finding = gone.get(patch.file.location(patch.line, patch.column))
        if finding and upgrade.new.runs(*patch.place):
            is_excused = given_its_guards(finding, patch.file, upgrade.new, has_baseline=True) is None
            yield from [_finding(upgrade, patch)] if is_excused else []


def _is_caught(view: ProjectOnRelease, patch: MonkeyPatch) -> bool:
    """Whether it follows a failing import in a `try`, and stands in that or needs what it imports."""
    file = patch.file
    for statement in view.conditions.failing_imports(file):
        attempts = (one.span for one in file.facts.regions if one.kind == "try" and holds(one.span, *statement[:2]))
        if any(holds(span, patch.line, patch.column) for span in attempts) and statement[0] < patch.line:
            return True
        names = {one.alias for one in file.facts.imports if one.statement == statement}
        rebound = {one.alias for one in file.facts.imports if one.statement != statement and one.line > statement[0]}
        if patch.root in names - rebound:
            return True
    return False


def _finding(upgrade: Upgrade, patch: MonkeyPatch) -> Finding:
    file, new = patch.file, upgrade.new
    names = (Target(patch.target.module, patch.target.path[:depth]) for depth in range(len(patch.target.path) + 1))
    gone = next((name for name in names if new.release.target(name).state == "missing"), None)
    around = (one for one in file.facts.regions if holds(one.span, patch.line, patch.column))
    is_meant = any(_stops_it_by_version(new, file, region) for region in around if region.kind in ("if", "unless"))
    assert upgrade.old is not None
    is_meant = is_meant or upgrade.old.follow(patch.target).state == "missing"  # It added what vLLM now has.
    moved = tuple(map(str, new.likely_moves(patch.target))) if gone else ()
    return Finding(
        "guard-flipped",
        f"the patch of `{patch.target}` is now skipped" + (f", since `{gone}` is gone" if gone else ""),
        f"it may now be `{moved[0]}`" if moved else "",
        suggestions=moved,
        location=file.location(patch.line, patch.column),
        name=str(patch.target),
        own_severity="note" if is_meant else None,
        concerns=(absence_of(upgrade, gone),) if gone else (),
    )


def _stops_it_by_version(view: ProjectOnRelease, file: PythonFile, region: Region) -> bool:
    """A test about names is settled without a version."""
    is_dead = view.conditions.truth(file, region) is (region.kind == "unless")
    return is_dead and truth_for(view.conditions.test_of(file, region.text), None) is None
