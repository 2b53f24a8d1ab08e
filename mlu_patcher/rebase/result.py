"""What `rebase` has done, and what it leaves to a person."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from mlu_patcher.check.findings import Finding
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.writing.changes import Changes

Verdict = Literal["current", "widened", "variant", "moved", "obsolete", "manual"]
Kind = Literal["name", "copy", "signature"]


@dataclass(frozen=True)
class PatchOutcome:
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


class Mend(NamedTuple):
    kind: Kind
    file: Path
    name: str  # In vLLM, as it was.
    detail: str
    within: tuple[str, ...] = ()  # For a copy: its path in the file.
    for_cuda: str = ""  # The names in its merged code that may be specific to CUDA.
    passed_over: str = ""  # The first of upstream's changes to parts that it has dropped or replaced.
    is_called_otherwise: bool = False  # It takes other parameters now, or returns more or fewer values.
    new_methods: str = ""  # Those that a copied class has gained. vLLM may call them, and so behave otherwise.


def passed_over(mend: Mend) -> str:
    return f"upstream's `{mend.passed_over}` is in a part that you have dropped or replaced"


class Unmerged(NamedTuple):
    """A stale copy that is left as it is."""

    file: Path
    within: tuple[str, ...]
    name: str
    reason: str
    versions: tuple[str, str]  # The original, as it was and as it is.
    same_name_before: int  # Definitions with the same path, such as the stubs of an overload.
    cause: str = ""  # If it shares one with copies of other originals.


@dataclass
class RebaseResult:
    changes: Changes
    mends: list[Mend] = field(default_factory=list)
    unmerged: list[Unmerged] = field(default_factory=list)
    whole_copies: set[tuple[Path, tuple[str, ...]]] = field(default_factory=set)  # Classes and files.
    vetoes: dict[tuple[Path, tuple[str, ...]], str] = field(default_factory=dict)  # Why not to merge a copy.
    patches: list[PatchOutcome] = field(default_factory=list)
    still_stale: list[Finding] = field(default_factory=list)  # What `check` says of copies that have all they can get.
    left: list[Finding] = field(default_factory=list)  # Errors and warnings, at the lines of the result.
