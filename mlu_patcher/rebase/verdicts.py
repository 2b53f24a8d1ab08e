"""What can become of a patch that is carried to another vLLM."""

from dataclasses import dataclass
from typing import Literal

from mlu_patcher.manifest.patch import Patch

Verdict = Literal["current", "widened", "variant", "moved", "obsolete", "manual"]


@dataclass(frozen=True)
class CarryResult:
    """What became of one patch. `variant` is the new patch that takes its place on the new release."""

    patch: Patch
    verdict: Verdict
    detail: str
    diff: str | None = None
    variant: Patch | None = None
    conflict: str = ""  # The lines that did not merge, between git's markers.


class NeedsAPerson(Exception):
    """The patch cannot be carried by machine."""

    def __init__(self, reason: str, conflict: str = "") -> None:
        super().__init__(reason)
        self.conflict = conflict


class Obsolete(Exception):
    """Upstream now does what the patch did."""
