"""A value that is passed to or from vLLM now has another type. Gaining or losing `None` does not count."""

from collections.abc import Iterator

from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.rule import rule
from mlu_patcher.check.rules.kind_mismatch import type_tests
from mlu_patcher.check.ty import findings


@rule("type-mismatch", "warning")
def find(upgrade: Upgrade) -> Iterator[Finding]:
    # A function that is assigned into vLLM is compared by `override-mismatch`, and a test by `kind-mismatch`.
    covered = {(file.path, use.line) for file, use, _ in upgrade.writes(upgrade.new) if use.value}
    covered.update(finding.location[:2] for finding in upgrade.once(type_tests) if finding.location)
    for finding in findings.with_code("type-mismatch", upgrade):
        if finding.location and finding.location[:2] not in covered:
            yield finding
