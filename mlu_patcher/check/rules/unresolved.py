"""Code that was not checked: a file that cannot be read, or one on which ty failed."""

from collections.abc import Iterator

from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import missing_names
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.rule import rule
from mlu_patcher.check.ty import findings
from mlu_patcher.pycode.syntax import TOO_DEEP


@rule("unresolved", "warning")
def find(upgrade: Upgrade) -> Iterator[Finding]:
    for file in upgrade.project.checked:
        if file.facts.problem:
            line, reason = file.facts.problem
            advice = "split the long chain or expression" if reason == TOO_DEEP else ""
            message = f"this file is not checked, because {reason}"
            yield Finding("unresolved", message, advice, location=file.location(line), own_severity="error")
    yield from missing_names.with_code("unresolved", upgrade)
    yield from findings.with_code("unresolved", upgrade)
