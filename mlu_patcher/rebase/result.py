"""What `rebase` has done, and what it leaves to a person."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from mlu_patcher.check.findings import Finding
from mlu_patcher.check.fix import Fix
from mlu_patcher.manifest.errors import Location
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.writing.changes import Changes

Verdict = Literal["current", "widened", "variant", "moved", "obsolete", "manual"]


@dataclass(frozen=True)
class PatchOutcome:
    """What became of one patch."""

    patch: Patch
    verdict: Verdict
    detail: str = ""
    variant: Patch | None = None  # What takes its place on the new release. Its guards are still the patch's.
    is_merged: bool = False  # Its replacement is a copy of its target, and has all of upstream's changes.
    diff: str | None = None  # Upstream's change, for a person.
    conflict: str = ""  # The lines that did not merge, between git's markers.
    cause: Location | None = None  # The place in the project's Python that keeps it from moving.

    @classmethod
    def obsolete(cls, patch: Patch) -> "PatchOutcome":
        return cls(patch, "obsolete", "upstream now contains this patch's change, so the patch can go")

    @property
    def is_carried(self) -> bool:
        return self.verdict not in ("obsolete", "manual")


@dataclass(frozen=True)
class RebaseResult:
    changes: Changes  # Not yet written.
    outcomes: Sequence[PatchOutcome]
    fixes: Sequence[Fix]  # With those that were refused.
    findings: Sequence[Finding] = ()  # What is left, at the lines of the result. A note says why it needs nothing more.
