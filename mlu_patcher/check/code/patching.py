"""The findings that the plugin's own patches make untrue, or that another rule says better."""

from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.findings import Finding
from mlu_patcher.syntax import last_name


def is_met_by_patches(finding: Finding, comparison: Comparison) -> bool:
    if finding.code == "call-mismatch":
        return _calls_a_replacement(finding, comparison)
    if finding.code == "attribute-missing" and finding.severity == "error":
        return _is_supplied(finding, comparison)
    return finding.code == "type-mismatch" and _assigns_a_stand_in(finding, comparison)


def _calls_a_replacement(finding: Finding, comparison: Comparison) -> bool:
    """That may take other arguments. In the replacement's own file, the name is likely to be the original."""
    assert finding.location is not None
    now = comparison.now
    others = (one for one in comparison.stand_ins(now) if one.file.path != finding.location.file)
    replaced = {str(now.follow(one.target).symbol) for one in others}
    return finding.name in replaced or finding.name.removesuffix(".__init__") in replaced


def _is_supplied(finding: Finding, comparison: Comparison) -> bool:
    name, is_a_member = last_name(finding.name), "." in finding.name.partition(":")[2]
    if any(path[-1] == name and len(path) > 1 for _, path in comparison.now.setting.uses.added):
        return True
    if comparison.then is None and is_a_member:  # Nothing shows that the class ever had it.
        return name in comparison.plugin.stored or comparison.now.is_set_from_outside(name)
    return False


def _assigns_a_stand_in(finding: Finding, comparison: Comparison) -> bool:
    """The rule for overrides compares those."""
    assert finding.location is not None
    place = (finding.location.file, finding.location.line)
    return any((file.path, use.line) == place and use.value for file, use, _ in comparison.writes(comparison.now))
