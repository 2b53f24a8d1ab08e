"""Code was not checked, because ty is not installed or this build of it is not understood.

It is an error where ty crashed or timed out, and for a file that cannot be read or parsed. For newer syntax, run
mlu-patcher with a newer Python. A patch's `ignore` does not lower these errors.
"""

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
