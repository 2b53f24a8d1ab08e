"""What an upgrade has done, and what it leaves to a person."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from mlu_patcher.authoring.changes import Changes
from mlu_patcher.authoring.verdicts import CarryResult
from mlu_patcher.check.findings import Finding

Kind = Literal["name", "copy", "signature"]


class Mend(NamedTuple):
    kind: Kind
    file: Path
    name: str  # In vLLM, as it was.
    detail: str
    within: tuple[str, ...] = ()  # For a copy: its path in the file.
    for_cuda: str = ""  # The names in its merged code that may be specific to CUDA.
    passed_over: str = ""  # The first of upstream's changes to parts that it has dropped.
    is_called_otherwise: bool = False  # It takes other parameters now, or returns more or fewer values.


class Unmerged(NamedTuple):
    """A stale copy that is left as it is."""

    file: Path
    within: tuple[str, ...]
    name: str
    reason: str
    versions: tuple[str, str]  # The original, as it was and as it is.


@dataclass
class Upgrade:
    changes: Changes
    mends: list[Mend] = field(default_factory=list)
    unmerged: list[Unmerged] = field(default_factory=list)
    whole_copies: set[tuple[Path, tuple[str, ...]]] = field(default_factory=set)  # Classes and files.
    vetoes: dict[tuple[Path, tuple[str, ...]], str] = field(default_factory=dict)  # Why not to merge a copy.
    patches: list[CarryResult] = field(default_factory=list)
    left: list[Finding] = field(default_factory=list)  # Errors and warnings, at the lines of the result.
