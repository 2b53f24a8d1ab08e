"""Running the rules on one upgrade, and weighing what they find by the code around it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from mlu_patcher.check.code import missing_names, tolerance
from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.code.typed.program import find_ty
from mlu_patcher.check.findings import Finding, MissingName, ToolFailure
from mlu_patcher.check.rule import all_rules, rule_for
from mlu_patcher.source.cache import ObjectEntry
from mlu_patcher.syntax import last_name


def findings_of(comparison: Comparison) -> list[Finding]:
    """Those of every rule. A repeat takes them from the cache, and imports no rule."""
    ty, project = find_ty(), comparison.plugin
    files = [[file.key for file in group] for group in (project.files.values(), project.checked)]
    releases = [side.workspace.key if side else "" for side in (comparison.then, comparison.now)]
    entry = ObjectEntry("code", *releases, ty.identity if ty else "", ascii([files, comparison.replacements]))
    with suppress(LookupError):
        return list(entry.read())
    rules = all_rules()
    findings = weighed((finding for rule in rules for finding in rule.find(comparison)), comparison)
    if not any(isinstance(finding.details, ToolFailure) for finding in findings):
        entry.write(findings)
    return findings


def missing_names_in(comparison: Comparison) -> list[Finding]:
    """Only the findings about names that vLLM lacks. They need neither ty nor an old release."""
    return weighed((one for one in missing_names.findings(comparison) if one.details), comparison)


def weighed(findings: Iterable[Finding], comparison: Comparison) -> list[Finding]:
    """Those that the code is not ready for, one for each name on a line, with their final severity."""
    found: dict[object, Finding] = {}
    for finding in findings:
        assert finding.location is not None
        # A thing may be named by its class or by a base, and a constructor by its class.
        key = (*finding.location[:2], finding.code, last_name(finding.name.removesuffix(".__init__")))
        if key not in found and (kept := _in_its_place(finding, comparison)):
            found[key] = replace(kept, own_severity=kept.severity, cause=kept.cause or finding.message)
    return list(found.values())


def _in_its_place(finding: Finding, comparison: Comparison) -> Finding | None:
    assert finding.location is not None
    file, has_baseline = comparison.plugin.by_path.get(finding.location.file), comparison.then is not None
    around = file.blocks_at(finding.location.line) if file else []
    if rule_for(finding.code).needs_baseline and not has_baseline and not isinstance(finding.details, MissingName):
        finding = finding.as_warning("")
    if file is None:  # It is in an edit.
        return finding
    functions = [block for block in around if block.kind == "function"] or around[-1:]
    placed = replace(finding, within=tuple(functions[0].path) if functions else ())
    return tolerance.weighed(placed, file, comparison.now, has_baseline=has_baseline)
