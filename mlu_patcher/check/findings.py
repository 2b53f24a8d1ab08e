"""What `check` has to say."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from mlu_patcher.analysis.concerns import Concern
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.manifest.codes import PATCH_CODES, Severity
from mlu_patcher.manifest.errors import Location, Related
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.releases.trees import Provenance

Status = Literal["ok", "accepted", "skipped", "warning", "error"]
MOST_SEVERE_FIRST: tuple[Severity, ...] = ("error", "warning", "note")
SEVERITIES = dict(PATCH_CODES)  # Each rule adds its own as it registers.
_MOST_NAMED = 5


def listed(names: Iterable[str], most: int = _MOST_NAMED) -> str:
    """Names for a message: the first few, and how many more there are."""
    every = list(names)
    shown = ", ".join(f"`{name}`" for name in every[:most])
    return f"{shown} and {len(every) - most} more" if len(every) > most else shown


def ignored_on(line: str) -> list[str]:
    """The codes that a comment on this line of Python lowers to notes."""
    comment = re.search(r"#\s*mlu-patcher:\s*ignore\[([^]]*)]", line)
    return comment[1].replace(",", " ").split() if comment else []


def path_around(file: PythonFile, line: int) -> tuple[str, ...]:
    """A finding's `within`: the outermost function that holds the line, or else the innermost class."""
    around = file.blocks_at(line)
    holders = [block for block in around if block.kind == "function"] or around[-1:]
    return tuple(holders[0].path) if holders else ()


@dataclass(frozen=True)
class MissingName:
    """The details of a name that code imports from vLLM, or reads from one of its modules or classes."""

    name: Target
    is_new: bool  # Else the old release lacked it too, and only a patch that runs into it is told.


@dataclass(frozen=True)
class InLoadedCode:
    """A patch has the finding for a missing name in code that it loads."""

    place: Location


@dataclass(frozen=True)
class ByDeclaredType:
    """The finding rests on an object's declared type, and the object may really be of a subclass."""


@dataclass(frozen=True)
class WrappedDrift:
    """The function beneath a `wrap` has changed, and is called as before. So the patch runs upstream's new code."""


@dataclass(frozen=True)
class UnknownDrift:
    """Upstream may have changed the target, and there is no telling."""


@dataclass(frozen=True)
class RepeatedEdit:
    """Upstream has changed what the edits change, so they may now do it twice."""


@dataclass(frozen=True)
class ToolFailure:
    """An outside tool failed, so another run may find more."""


class Cause(NamedTuple):
    """A commit of vLLM's that makes a finding, or changes it."""

    commit: str
    subject: str
    pull_request: int | None


@dataclass(frozen=True)
class Finding:
    """What `check` says of one place. Code decides by `code` and `details`; the texts are only for people."""

    code: str
    message: str
    help: str = ""
    key: str = "target"  # The manifest line to point at.
    suggestions: tuple[str, ...] = ()
    related: tuple[Related, ...] = ()
    diff: str | None = None
    own_severity: Severity | None = None  # In place of the usual one for its code.
    details: object = None  # One of the records above, or a rule's own.
    location: Location | None = None  # Finer than the line of `key`, or in the user's Python.
    of_patch: Location | None = None  # In an edit: where its patch is, since several may share its text.
    name: str = ""  # The vLLM name at fault.
    headline: str = ""  # The same for all places which one change of vLLM's breaks.
    particular: str | None = None  # What this place adds to `headline`, if that is less than `message`.
    within: tuple[str, ...] = ()  # The path of the user's function or class that `location` is in.
    signatures: tuple[str, ...] = ()  # What `name` took in the baseline, if there is one, and what it takes now.
    since: str | None = None  # The `based_on` that it was found with.
    concerns: tuple[Concern, ...] = ()  # What in vLLM it rests on.
    in_lock: Literal["accepted", "lapsed", ""] = ""
    has_causes: bool = True  # Else it has always been so, and its concerns only make its acceptance lapse.
    causes: tuple[Cause, ...] = ()  # Oldest first. Only where vLLM's history is at hand.

    def location_in(self, patch: Patch) -> Location:
        return self.location or patch.location_of(self.key)

    @property
    def severity(self) -> Severity:
        return self.own_severity or SEVERITIES[self.code]

    @property
    def went_unchecked(self) -> bool:
        """Whether it says that code could not be checked. To accept an unknown is not to accept that."""
        return (self.code, self.severity) == ("unresolved", "error")

    @property
    def subjects(self) -> frozenset[str]:
        """What tells it from another finding with the same place and name."""
        return frozenset(concern.subject for concern in self.concerns)

    @property
    def labelled_signatures(self) -> list[tuple[str, str]]:
        labels = ("was", "now") if len(self.signatures) > 1 else ("takes",)
        return list(zip(labels, self.signatures, strict=False))

    @property
    def with_help(self) -> str:
        return f"{self.message}; {self.help}" if self.help else self.message

    def as_warning(self, condition: str) -> "Finding":
        """For an error that source cannot be sure of."""
        particular = self.particular
        if particular is not None:
            particular = particular + condition if particular else condition.lstrip(",; ")
        return replace(self, message=self.message + condition, particular=particular, own_severity="warning")

    def reworded(self, code: str, message: str) -> "Finding":
        """Another effect of the same cause."""
        return replace(self, code=code, message=message, particular=None)


def worst(findings: Iterable[Finding]) -> Finding:
    """The first of the most severe."""
    return min(findings, key=lambda finding: MOST_SEVERE_FIRST.index(finding.severity))


@dataclass
class PatchResult:
    patch: Patch
    findings: list[Finding] = field(default_factory=list)
    skipped: str | None = None
    fits: bool = False  # Nothing is wrong with it here, its guard and other patches aside.

    def add(self, findings: Iterable[Finding]) -> None:
        for finding in map(self.given_ignores, findings):
            if finding not in self.findings:
                self.findings.append(finding)

    def given_ignores(self, finding: Finding) -> Finding:
        """A note, if the patch says to ignore it."""
        is_ignored = finding.code in self.patch.ignore and not finding.went_unchecked
        return replace(finding, own_severity="note") if is_ignored else finding

    @property
    def status(self) -> Status:
        severities = {finding.severity for finding in self.findings}
        if "error" in severities:
            return "error"
        if self.skipped:
            return "skipped"
        if "warning" in severities:
            return "warning"
        return "accepted" if any(finding.in_lock == "accepted" for finding in self.findings) else "ok"


@dataclass
class ReleaseResult:
    version: str | None
    label: str
    patches: list[PatchResult]
    findings: list[Finding] = field(default_factory=list)  # About the user's code, whether or not a patch reaches it.
    provenance: Provenance | None = None
    guessed: list[Patch] = field(default_factory=list)  # The version does not settle their `vllm` guards.
    remarks: list[str] = field(default_factory=list)

    @property
    def all_findings(self) -> list[Finding]:
        return [*(finding for result in self.patches for finding in result.findings), *self.findings]

    def has(self, severity: Severity) -> bool:
        return any(finding.severity == severity for finding in self.all_findings)

    def change_findings(self, change: Callable[[Finding, Patch | None], Finding]) -> None:
        """`change` also gets the patch that has the finding, if one does."""
        self.findings = [change(finding, None) for finding in self.findings]
        for result in self.patches:
            result.findings = [change(finding, result.patch) for finding in result.findings]
