"""A value that is passed to or from vLLM, and that now has another type."""

from collections.abc import Iterator

from mlu_patcher.check.code import by_type
from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.rule import rule


@rule("type-mismatch", "warning")
def find(comparison: Comparison) -> Iterator[Finding]:
    # A function that is assigned into vLLM is compared by `override-mismatch`.
    assignments = {(file.path, use.line) for file, use, _ in comparison.writes(comparison.now) if use.value}
    for finding in by_type.with_code("type-mismatch", comparison):
        if finding.location and finding.location[:2] not in assignments:
            yield finding
