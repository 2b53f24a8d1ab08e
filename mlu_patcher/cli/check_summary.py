"""A report folded for people: the parts that every readable format shows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from mlu_patcher.check.checker import CheckReport
from mlu_patcher.check.findings import Finding, ReleaseResult
from mlu_patcher.check.subject import Subject
from mlu_patcher.cli.terminal import counted
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.problems import short_path


@dataclass
class Folded:
    """One finding, with the positions of the releases that have it."""

    patch: Patch
    finding: Finding
    positions: list[int] = field(default_factory=list)
    others: list[Patch] = field(default_factory=list)  # Further patches that load the same broken line.

    def releases(self, report: CheckReport) -> str:
        """Their labels, with each run of neighbouring releases as one span."""
        runs = groupby(enumerate(self.positions), lambda pair: pair[1] - pair[0])
        return ", ".join(span([report.results[position] for _, position in run]) for _, run in runs)


class Matrix(NamedTuple):
    columns: list[str]
    rows: list[tuple[str, list[str], str]]  # A patch, its status in each column, and its widest guard.


def folded_findings(report: CheckReport) -> list[Folded]:
    """A finding that recurs is shown once, as its first release has it."""
    folded: dict[object, Folded] = {}
    for index, patch in enumerate(report.subject.patches):
        for position, release in enumerate(report.results):
            for finding in release.patches[index].findings:
                entry = folded.setdefault(_folding_key(patch, finding), Folded(patch, finding))
                entry.positions = sorted({*entry.positions, position})
                if patch is not entry.patch and patch not in entry.others[-1:]:
                    entry.others.append(patch)
    return list(folded.values())


def _folding_key(patch: Patch, finding: Finding) -> object:
    """Equal for findings that a reader would take for the same one."""
    # One broken line of code is one finding, however many patches load it.
    owner = finding.related if finding.code == "import-missing" else patch
    wording_varies = finding.code in ("overridden", "guard-gap") or finding.diff
    headline: object
    if not wording_varies or finding.key == "watch":
        headline = finding.message
    elif finding.diff:
        headline = finding.suggestions[:1]
    else:
        headline = ()
    return owner, finding.code, finding.severity, headline


def matrix(report: CheckReport) -> Matrix:
    """Patches against releases. Neighbouring releases on which every patch fares the same share a column."""
    groups = [list(run) for _, run in groupby(report.results, lambda release: [r.status for r in release.patches])]
    widest, repeats = report.widest_guards(), Counter(patch.id for patch in report.subject.patches)
    rows = []
    for index, patch in enumerate(report.subject.patches):
        name = patch.id if repeats[patch.id] == 1 else f"{patch.id} ({patch.manifest.name}:{patch.location.line})"
        rows.append((name, [str(group[0].patches[index].status) for group in groups], widest[patch] or "none"))
    return Matrix(list(map(span, groups)), rows)


def span(releases: Sequence[ReleaseResult]) -> str:
    if len(releases) <= 2:
        return ", ".join(release.label for release in releases)
    return f"{releases[0].label} to {releases[-1].label}"


def remarks(report: CheckReport) -> Iterator[str]:
    """What a reader should know that is no finding."""
    can_drift = [patch for patch in report.subject.patches if not patch.action.creates_target or patch.watch]
    unbased = [patch for patch in can_drift if not patch.based_on]
    if unbased:
        yield f"Drift is not checked for {counted(len(unbased), 'patch')} without `based_on`."
    yield from undiscovered(report.subject)


def undiscovered(subject: Subject) -> Iterator[str]:
    for patch_set in subject.undiscovered:
        first = patch_set.manifests[0]
        path = short_path(first if first.stem == patch_set.name else patch_set.folder)
        yield f"The runtime would not discover {path}: add it to MLU_PATCHER_PATH, or register it as an entry point."


def closing_count(report: CheckReport) -> str:
    patches = counted(len(report.subject.patches), "patch")
    if len(report.results) == 1:
        statuses = Counter(result.status for result in report.results[0].patches)
        subject = (
            f"{patches} against vLLM {report.results[0].label} ({statuses['ok']} ok, {statuses['skipped']} skipped)"
        )
    else:
        subject = f"{patches} against {len(report.results)} vLLM releases"
    severities = Counter(entry.finding.severity for entry in folded_findings(report))
    tally = ", ".join(counted(severities[severity], severity) for severity in ("error", "warning", "note"))
    return f"Checked {subject}: {tally}."
