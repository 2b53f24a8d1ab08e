"""Your monkey patch assigns to a name that vLLM no longer has, and so sets something that it never reads."""

from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import missing_names
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.rule import rule


@rule("target-missing", "error", is_about_absence=True, fix=["moved_names", "renames"])
def find(upgrade: Upgrade) -> list[Finding]:
    return missing_names.with_code("target-missing", upgrade)
