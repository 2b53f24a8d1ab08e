"""A monkey patch went in on the baseline, and a `hasattr`, a `try` or a version test now skips it, so stock code runs.

It is a note under a version test, and is not reported if another branch patches in its place. A manifest's patch gets
it where `has` stops holding, and as a note where `lacks` does.
"""

from collections.abc import Iterator

from mlu_patcher.analysis.concerns import absence_of
from mlu_patcher.analysis.files.facts import Region, holds
from mlu_patcher.analysis.monkey_patches import MonkeyPatch, monkey_patches
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.rule import rule
from mlu_patcher.manifest.names import Target


@rule("guard-flipped", "warning", is_about_guards=True)
def find(upgrade: Upgrade) -> Iterator[Finding]:
    if upgrade.old is None:
        return
    before = [patch for patch in monkey_patches(upgrade, upgrade.old) if patch.file in upgrade.project.checked]
    before = [patch for patch in before if not _is_caught(upgrade, patch, on_old=True)]
    after = [patch for patch in monkey_patches(upgrade, upgrade.new) if not _is_caught(upgrade, patch)]
    applying, known = {patch.place for patch in after}, {patch.place for patch in before}
    with_successors = {
        (patch.file, patch.file.run_by(patch.line, patch.column)) for patch in after if patch.place not in known
    }
    for patch in (patch for patch in before if patch.place not in applying):
        has_successor = (patch.file, patch.file.run_by(patch.line, patch.column)) in with_successors
        is_patched = any(str(upgrade.new.follow(patch.target).symbol) == str(other.target) for other in after)
        is_guarded = not upgrade.new.runs(*patch.place) or _is_caught(upgrade, patch)
        if is_guarded and not has_successor and not is_patched:
            yield _finding(upgrade, patch)


def _is_caught(upgrade: Upgrade, patch: MonkeyPatch, *, on_old: bool = False) -> bool:
    """Whether it follows a failing import in a `try`, and stands in that or needs what it imports."""
    view, file = upgrade.old if on_old and upgrade.old else upgrade.new, patch.file
    line = file.lines[patch.line - 1].encode()[patch.column :].decode()
    for statement in view.conditions.failing_imports(file):
        attempts = (one.span for one in file.facts.regions if one.kind == "try" and holds(one.span, *statement[:2]))
        if any(holds(span, patch.line, patch.column) for span in attempts) and statement[0] < patch.line:
            return True
        names = {one.alias for one in file.facts.imports if one.statement == statement}
        rebound = {one.alias for one in file.facts.imports if one.statement != statement and one.line > statement[0]}
        if line.removeprefix("setattr(").strip().partition(".")[0].partition(",")[0] in names - rebound:
            return True
    return False


def _finding(upgrade: Upgrade, patch: MonkeyPatch) -> Finding:
    file, new = patch.file, upgrade.new
    names = (Target(patch.target.module, patch.target.path[:depth]) for depth in range(len(patch.target.path) + 1))
    gone = next((name for name in names if new.release.target(name).state == "missing"), None)
    guards = [
        one for one in file.facts.regions if one.kind in ("if", "unless") and holds(one.span, patch.line, patch.column)
    ]
    is_meant = any(map(_is_a_version_test, guards))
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


def _is_a_version_test(region: Region) -> bool:
    return "hasattr" not in region.text and "find_spec" not in region.text
