"""What a rule's fix is given, and what it returns. `rebase` applies the results to drafts of the files."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from mlu_patcher.analysis.import_edits import Binding, binding_of
from mlu_patcher.analysis.reach import NamePath, Replacement
from mlu_patcher.analysis.release import Baselines
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.findings import Finding, listed
from mlu_patcher.manifest.names import Target, parse_target
from mlu_patcher.pycode.imports import Origin
from mlu_patcher.pycode.text import Splice

CodePlace = tuple[Path, NamePath]  # A file, and a function or class in it.
FixKey = tuple[str, Path, NamePath, str]


class Change(Protocol):
    """What upstream did to the original of a copy."""

    def is_linked(self, other: Any) -> bool:
        """Whether the two may be halves of one change, as far as their code shows."""


@dataclass(frozen=True)
class Fix:
    """Changes to one file's text and what they do, or the reason for making none."""

    kind: str  # For the report: "name", "signature", "copy", or a rule's code.
    file: Path
    within: NamePath  # The function or class that it concerns.
    name: str  # The name of vLLM's that it concerns, as it was.
    detail: str  # What was done. If it `is_refused`, why nothing was.
    splices: tuple[Splice, ...] = ()  # Fixes that can only be made together have the same ones.
    imports: tuple[Binding, ...] = ()  # What the new text needs.
    keeps_imports: bool = False  # Otherwise those that only the old text used are removed.
    is_refused: bool = False
    caution: str = ""  # What a reviewer should know of it.
    change: Change | None = None
    details: object = None  # One of the records below, or the fixer's own.

    @property
    def place(self) -> CodePlace:
        return self.file, self.within

    @property
    def key(self) -> "FixKey":
        """The same when the fixes are made again."""
        return self.kind, self.file, self.within, self.name

    def goes_with(self, other: "Fix") -> bool:
        return bool(self.change and other.change and self.change.is_linked(other.change))

    def refused(self, reason: str) -> "Fix":
        return replace(self, detail=reason, splices=(), imports=(), is_refused=True)


class MergedCopy(NamedTuple):
    """The details of a copy that has upstream's changes."""

    originals: Mapping[NamePath, Target]  # Of this copy, and of the copied class and file around it.
    delegate: Target | None  # The function that it was merged with, if the original has handed its logic to that.
    equals_upstream: bool  # It had changes of its own, and upstream has made them all.
    for_cuda: str  # The names in its merged code that may be specific to CUDA.
    passed_over: str  # The first of upstream's changes to parts that it has dropped or replaced.
    is_called_otherwise: bool  # It takes other parameters now, or returns more or fewer values.
    new_methods: str  # Those that a copied class has gained. vLLM may call them, and so behave otherwise.
    touches: str  # The names in upstream's change that the plugin has replaced or has its own version of.
    upstream_diff: str
    diff: str  # Of the copy.

    @property
    def what_it_lacks(self) -> str:
        return self.passed_over and f"upstream's `{self.passed_over}` is in a part that you have dropped or replaced"


class UnmergedCopy(NamedTuple):
    """The details of a stale copy that is left as it is."""

    versions: tuple[str, str]  # The original, as it was and as it is.
    same_name_before: int  # How many definitions before it have its path, as the stubs of an overload do.
    headline: str  # If it shares one with copies of other originals.
    root: CodePlace | None  # The copy that it is left with, if it would merge by itself.
    also_waits_for: str  # The other copies in its unit that need a person.
    imports: tuple[Binding, ...]  # What upstream's new code would need.


def caution_about(unused_parameters: Sequence[str]) -> str:
    return f"it takes {listed(unused_parameters)}, and does nothing with that" if unused_parameters else ""


def replace_text(upgrade: Upgrade, finding: Finding, old: str, new: str, *, imports: Iterable[str] = ()) -> Fix:
    """The fix that puts `new` for the `old` that starts at the finding's place. `imports` are each `module:name`."""
    assert finding.location is not None
    file = upgrade.project.by_path[finding.location.file]
    start = sum(len(line) + 1 for line in file.lines[: finding.location.line - 1]) + finding.location.column - 1
    wanted = [(name.name, Origin(name.module, name.name)) for name in map(parse_target, imports)]
    present = [binding_of(one) for one in file.facts.imports if not one.scope and file.run_by(*one[:2]) == ()]
    lacking = tuple(binding for binding in wanted if binding not in present)
    splice = Splice(start, start + len(old), new)
    fix = Fix(finding.code, file.path, finding.within, finding.name, f"`{old}` is now `{new}`", (splice,), lacking)
    if not file.text.startswith(old, start):
        return fix.refused(f"write `{new}` by hand, since the code here is not spelled `{old}`")
    if taken := [alias for alias, _ in lacking if alias in file.facts.names]:
        return fix.refused(f"write `{new}` by hand, since `{taken[0]}` means something else in this file")
    return fix


class Stage(Enum):
    """When a fixer runs, in order. Copies are merged first, while they have no changes but their authors'."""

    COPIES = "Merging upstream's changes into copies"
    SIGNATURES = "Following changed signatures"
    NAMES = "Following moved names"
    FINDINGS = "Fixing what check finds"  # The earlier ones find their own places, which spares them a run of ty.


class FixContext(NamedTuple):
    """What a fixer is given, for the code that goes with one baseline."""

    upgrade: Upgrade  # With the drafts so far. Its checked files are those that may be changed.
    whole: Upgrade  # The same, with the files that may not be.
    own: Sequence[Replacement]  # Of the patches that are based on this baseline.
    foreign: Sequence[Replacement]  # Of all other patches. No change since this baseline may be merged into those.
    baselines: Baselines
    memory: dict[object, Any]  # For what a fixer has worked out from these very drafts.
    findings: Sequence[Finding] = ()  # In the last stage: those of its rules that no guard or comment covers.
    earlier: Sequence[Fix] = ()  # Its own, from the rounds before.
    taken_back: Mapping[FixKey, str] = {}  # The fixes that have failed verification, each with what it brought about.


class Fixer(NamedTuple):
    """A fix that looks at more than one finding at a time. Each is the `FIXER` of a module in `fixes`."""

    make: Callable[[FixContext], Iterable[Fix]]
    stage: Stage = Stage.FINDINGS
    repeats: bool = True  # Until it changes nothing more, since one change may make way for another.
    warnings: Callable[[FixContext], Iterable[Finding]] = lambda _: ()  # At the end: what `check` would not see.
    explain: Callable[[Finding, Sequence[Fix]], Finding] | None = None  # A finding that is left, given the fixes.
