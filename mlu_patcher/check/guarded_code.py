"""What the code around a finding makes of it: a version test, a `hasattr`, a `try` or a comment."""

import ast
import re
from dataclasses import replace

from mlu_patcher.analysis.files.facts import Region, holds
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.files.version_tests import truth_for
from mlu_patcher.analysis.project_on_release import ProjectOnRelease
from mlu_patcher.check.findings import Finding, MissingName, ignored_on
from mlu_patcher.check.probes import is_probed
from mlu_patcher.check.rule import rule_for

_ASKS_VLLM_SOMETHING = re.compile(r"vllm.*version|version.*vllm|signature\(", re.IGNORECASE)


def given_its_guards(
    finding: Finding, file: PythonFile, view: ProjectOnRelease, *, has_baseline: bool
) -> Finding | None:
    """None if the code does not run on this release, or is ready for what is found."""
    assert finding.location is not None
    line, column = finding.location.line, file.column_of(finding.location)
    if not view.runs(file, line, column) and not rule_for(finding.code).is_about_guards:
        return None
    reasons = []
    for region in _regions_around(file, line, column):
        if _is_ready_for(finding, region, file, view):
            return None
        if _is_for_type_checkers(region, file, view) and not has_baseline:
            return None
        reasons.append(_why_unsure(finding, region, file, view))
    if finding.severity == "error" and (reason := next(filter(None, reasons), None)):
        finding = finding.as_warning(f", but {reason}")
    return replace(finding, own_severity="note") if _is_ignored(finding, file, line) else finding


def is_unguarded(finding: Finding, file: PythonFile, view: ProjectOnRelease) -> bool:
    """Whether nothing suggests that the code is kept for another release, or is meant to stay as it is."""
    return not _guards(finding, file, view)


def is_only_caught(finding: Finding, file: PythonFile, view: ProjectOnRelease) -> bool:
    """Whether the code runs and fails on this release, inside a `try` that is ready for that."""
    return _guards(finding, file, view) == {"try"}


def _guards(finding: Finding, file: PythonFile, view: ProjectOnRelease) -> set[str]:
    """The kinds of all that keeps the code from failing, or says that it may."""
    assert finding.location is not None
    line, column = finding.location.line, file.column_of(finding.location)
    if not view.runs(file, line, column):
        return {"if"}
    if _is_ignored(finding, file, line):
        return {"comment"}
    regions = [one for one in _regions_around(file, line, column) if not _is_for_type_checkers(one, file, view)]
    return {
        one.kind for one in regions if _is_ready_for(finding, one, file, view) or _why_unsure(finding, one, file, view)
    }


def _regions_around(file: PythonFile, line: int, column: int) -> list[Region]:
    """A `try` does not guard the functions that it defines."""
    around = (one for one in file.facts.regions if one.kind not in ("except", "else") and holds(one.span, line, column))
    return [region for region in around if region.kind != "try" or not file.is_deferred(region.span, line)]


def _is_ignored(finding: Finding, file: PythonFile, line: int) -> bool:
    """A comment on an import's first line covers all of its names. A missing name goes by two codes."""
    codes = {finding.code}
    if isinstance(finding.details, MissingName):
        codes |= {"import-missing", "attribute-missing"}
    lines = {line, *(one.statement[0] for one in file.facts.imports if one.line == line)}
    return any(codes.intersection(ignored_on("".join(file.lines[number - 1 : number]))) for number in lines)


def _raised_by(finding: Finding) -> str:
    """The exception that the code would raise, if any. A name that may be missing raises what a missing one does."""
    may_be_missing = finding.code == "unresolved" and isinstance(finding.details, MissingName)
    return "ImportError" if may_be_missing else rule_for(finding.code).raises


def _is_ready_for(finding: Finding, region: Region, file: PythonFile, view: ProjectOnRelease) -> bool:
    if region.kind == "try":
        caught, raised = region.caught, _raised_by(finding)
        if raised == "ImportError" and caught & {"Exception", "BaseException"}:
            return file.only_imports_in(region.span)
        if raised == "ImportError" and raised not in caught:
            return "ModuleNotFoundError" in caught and not view.resolver.exists(finding.name.partition(":")[0])
        return raised in caught
    is_about_absence = rule_for(finding.code).is_about_absence or isinstance(finding.details, MissingName)
    if not is_about_absence or view.conditions.truth(file, region) is not None:
        return False
    return is_probed(finding, region, file, view)


def _why_unsure(finding: Finding, region: Region, file: PythonFile, view: ProjectOnRelease) -> str | None:
    if region.kind == "try":
        is_broad = region.caught & {"Exception", "BaseException"} and _raised_by(finding)
        return "a broad `except` would hide it" if is_broad else None
    if view.conditions.truth(file, region) is not None:
        return None
    if _is_for_type_checkers(region, file, view):
        return "only type checkers read it"
    test = view.conditions.test_of(file, region.text)
    undecided = (part for part in _operands(test) if truth_for(part, view.release.version) is None)
    is_guarded = any(_ASKS_VLLM_SOMETHING.search(ast.unparse(part)) for part in undecided)
    return "a test that `check` cannot decide may keep it from running" if is_guarded else None


def _is_for_type_checkers(region: Region, file: PythonFile, view: ProjectOnRelease) -> bool:
    if region.kind != "if" or "TYPE_CHECKING" not in region.text:
        return False
    return truth_for(view.conditions.test_of(file, region.text), view.release.version) is False


def _operands(test: ast.expr) -> list[ast.expr]:
    if isinstance(test, ast.BoolOp):
        return [part for value in test.values for part in _operands(value)]
    return _operands(test.operand) if isinstance(test, ast.UnaryOp) else [test]
