"""One patch, with what source says about its target and its replacement."""

from typing import NamedTuple

from mlu_patcher.check.findings import Finding
from mlu_patcher.check.workspace import Workspace
from mlu_patcher.manifest.codes import Severity
from mlu_patcher.manifest.effects import Objection
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.source.read.symbols import Symbol


class PatchFacts(NamedTuple):
    patch: Patch
    workspace: Workspace
    owner: Symbol  # The module, class or table that holds the target.
    target: Symbol | None  # None where it is not there.
    replacement: Symbol | None  # None for a `value`, or where it cannot be found.

    @property
    def is_in_class(self) -> bool:
        return self.owner.kind == "class" and self.patch.target.key is None

    @property
    def is_in_module(self) -> bool:
        return self.owner.kind == "module" and self.patch.target.key is None


def as_finding(objection: Objection, *, key: str = "target") -> Finding:
    """An error if the runtime would refuse the patch, and otherwise a warning."""
    severity: Severity = "error" if objection.refuses else "warning"
    return Finding(objection.code, objection.message, objection.advice, key, own_severity=severity)
