"""An attribute that a module, a class or an object of vLLM's does not have."""

from collections.abc import Iterator

from mlu_patcher.check.code import by_type, missing_names
from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.code.rules.attribute_missing import constructors, untyped_objects
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.rule import rule
from mlu_patcher.manifest.names import parse_target
from mlu_patcher.syntax import last_name


@rule("attribute-missing", "error", raises="AttributeError", is_about_absence=True, needs_baseline=True)
def find(comparison: Comparison) -> Iterator[Finding]:
    """The surest source comes first, since only the first finding about a name on a line is kept."""
    yield from missing_names.with_code("attribute-missing", comparison)
    yield from constructors.newly_set(comparison)
    by_name = set(map(_line_and_name, comparison.once(missing_names.findings)))
    of_objects = [
        *constructors.no_longer_set(comparison),
        *by_type.with_code("attribute-missing", comparison),
        *untyped_objects.findings(comparison),
    ]
    for finding in of_objects:
        if _line_and_name(finding) not in by_name and not _is_supplied(finding, comparison):
            yield finding


def _line_and_name(finding: Finding) -> object:
    return finding.location and finding.location[:2], last_name(finding.name)


def _is_supplied(finding: Finding, comparison: Comparison) -> bool:
    member = parse_target(finding.name)
    if (finding.severity != "error" and not finding.details) or comparison.class_holding(member) is None:
        return False
    if comparison.gives_member(member):
        return True
    # With no baseline, nothing shows that the class ever had it.
    if comparison.then:
        return False
    return member.name in comparison.plugin.stored or comparison.now.is_set_from_outside(member.name)
