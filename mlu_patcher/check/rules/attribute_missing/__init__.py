"""A vLLM object, class or module has no such attribute, or your constructor lacks one that vLLM's has begun to set.

The latter is an error only if a method that you inherit reads it. It is a warning for an assignment, for a `getattr`
whose default hides a move, and where the object's class is a guess, as for a `cache_config` with no annotation.
"""

from collections.abc import Iterator

from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import missing_names
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.rule import rule
from mlu_patcher.check.rules.attribute_missing import constructors, untyped_objects
from mlu_patcher.check.ty import findings
from mlu_patcher.manifest.names import parse_target
from mlu_patcher.pycode.syntax import last_name


@rule(
    "attribute-missing",
    "error",
    raises="AttributeError",
    is_about_absence=True,
    needs_baseline=True,
    fix=["moved_names", "renames"],
)
def find(upgrade: Upgrade) -> Iterator[Finding]:
    """The surest source comes first, since only the first finding about a name on a line is kept."""
    yield from missing_names.with_code("attribute-missing", upgrade)
    yield from constructors.newly_set(upgrade)
    by_name = set(map(_line_and_name, upgrade.once(missing_names.findings)))
    of_objects = [
        *constructors.no_longer_set(upgrade),
        *findings.with_code("attribute-missing", upgrade),
        *untyped_objects.findings(upgrade),
    ]
    for finding in of_objects:
        if _line_and_name(finding) not in by_name and not _is_supplied(finding, upgrade):
            yield finding


def _line_and_name(finding: Finding) -> object:
    return finding.location and finding.location[:2], last_name(finding.name)


def _is_supplied(finding: Finding, upgrade: Upgrade) -> bool:
    member = parse_target(finding.name)
    if (finding.severity != "error" and not finding.details) or upgrade.class_holding(member) is None:
        return False
    if upgrade.gives_member(member):
        return True
    # With no baseline, nothing shows that the class ever had it.
    if upgrade.old:
        return False
    return member.name in upgrade.project.stored or upgrade.new.is_set_from_outside(member.name)
