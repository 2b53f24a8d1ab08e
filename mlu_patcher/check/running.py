"""Running the rules on one upgrade, and setting the severity of each finding by the code around it."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from mlu_patcher.analysis.cache import ObjectEntry
from mlu_patcher.analysis.concerns import Code, Concern, absence_of, names_of
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import guarded_code, missing_names
from mlu_patcher.check.findings import Finding, MissingName, ToolFailure, path_around
from mlu_patcher.check.rule import all_rules, rule_for
from mlu_patcher.check.ty.program import find_ty
from mlu_patcher.manifest.names import parse_target
from mlu_patcher.pycode.syntax import last_name


def findings_of(upgrade: Upgrade, codes: Sequence[str] = ()) -> list[Finding]:
    """Those of every rule, or of these. A repeat takes them from the cache, and imports no rule."""
    ty, project = find_ty(), upgrade.project
    files = [[file.key for file in group] for group in (project.files.values(), project.checked)]
    releases = [side.release.key if side else "" for side in (upgrade.old, upgrade.new)]
    recorded = [
        [codes, sorted(project.asked_codes), sorted(project.asked_files)],
        upgrade.is_from_the_lock,
        (project.lock.copies or project.lock.left)
        and [project.lock.copies, project.lock.unchecked, upgrade.based_on, list(project.earlier_baselines)],
    ]
    entry = ObjectEntry(
        "code", *releases, ty.identity if ty else "", ascii([files, upgrade.replacements, project.code_paths, recorded])
    )
    with suppress(LookupError):
        return list(entry.read())
    rules = list(map(rule_for, codes)) or all_rules()
    rules = [rule for rule in rules if rule.code in (project.asked_codes or {rule.code})]
    findings = with_final_severity((finding for rule in rules for finding in rule.find(upgrade)), upgrade)
    if not any(isinstance(finding.details, ToolFailure) for finding in findings):
        entry.write(findings)
    return findings


def missing_names_in(upgrade: Upgrade) -> list[Finding]:
    """Only the findings about names that vLLM lacks. They need neither ty nor an old release."""
    return with_final_severity((one for one in missing_names.findings(upgrade) if one.details), upgrade)


def with_final_severity(findings: Iterable[Finding], upgrade: Upgrade) -> list[Finding]:
    """Those that the code is not ready for, one for each name on a line, with their final severity."""
    found: dict[object, Finding] = {}
    for finding in findings:
        assert finding.location is not None
        # A thing may be named by its class or by a base, and a constructor by its class.
        name = last_name(finding.name.removesuffix(".__init__"))
        key = (*finding.location[:2], finding.of_patch, finding.code, name, finding.subjects)
        if key not in found and (kept := _in_its_place(finding, upgrade)):
            found[key] = replace(kept, own_severity=kept.severity, headline=kept.headline or finding.message)
    return list(found.values())


def _in_its_place(finding: Finding, upgrade: Upgrade) -> Finding | None:
    assert finding.location is not None
    line = finding.location.line
    file, has_baseline = upgrade.project.by_path.get(finding.location.file), upgrade.old is not None
    rule = rule_for(finding.code)
    finding = replace(finding, own_severity=finding.own_severity or rule.severity)
    finding = replace(finding, concerns=finding.concerns or _usual_concerns(finding, upgrade))
    if rule.needs_baseline and not has_baseline and not isinstance(finding.details, MissingName):
        finding = finding.as_warning("")
    if file is None:  # It is in an edit.
        return finding
    placed = replace(finding, within=path_around(file, line))
    return guarded_code.given_its_guards(placed, file, upgrade.new, has_baseline=has_baseline)


def _usual_concerns(finding: Finding, upgrade: Upgrade) -> tuple[Concern, ...]:
    """For a rule that states none: the code of the name at fault."""
    if not finding.name.startswith("vllm.") or finding.code == "unresolved":
        return ()
    name = parse_target(finding.name, may_be_module=True)
    return Code(names_of(upgrade, name)), absence_of(upgrade, name)
