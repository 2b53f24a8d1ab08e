"""A report folded for people: the parts that every readable format shows, with findings gathered by their cause."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from mlu_patcher._other_packages import waits_for_vllm
from mlu_patcher.analysis.project import Project
from mlu_patcher.check.findings import MOST_SEVERE_FIRST, Cause, Finding, ReleaseResult, listed, worst
from mlu_patcher.check.report import CheckReport
from mlu_patcher.cli.terminal import consecutive, counted
from mlu_patcher.manifest.codes import MISMATCH_CODES
from mlu_patcher.manifest.errors import Location, short_path
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.plan import describe_guess
from mlu_patcher.pycode.syntax import last_name

_MOST_SKIPPED_NAMED = 20


@dataclass
class FindingGroup:
    """One change of vLLM's, and the places that it breaks, each as its first release has it."""

    places: dict[tuple[Location, str], Finding] = field(default_factory=dict)
    positions: list[int] = field(default_factory=list)  # Of the releases that have it.
    patches: dict[Patch, None] = field(default_factory=dict)  # Those that reach a place.

    @cached_property
    def finding(self) -> Finding:
        """The one that speaks for all."""
        return worst(self.places.values())

    @property
    def headline(self) -> str:
        return self.finding.message if len(self.places) == 1 else self.finding.headline

    @property
    def size(self) -> int:
        return len(self.places)

    @property
    def advice(self) -> str:
        """The help, if it is the same for every place."""
        return self.finding.help if len({one.help for one in self.places.values()}) == 1 else ""

    def notes(self) -> Iterator[tuple[str, str]]:
        """Labelled lines that say what vLLM changed."""
        finding = self.finding
        yield from finding.labelled_signatures
        yield from ((label, f"{short_path(where.file)}:{where.line}") for label, where in finding.related)
        yield from lock_notes(self.places.values())
        if self.patches:
            yield "reached by", listed((patch.id for patch in self.patches), 3)
        if finding.code == "import-missing" and len({one.name for one in self.places.values()}) > 1:
            yield from self._moves()
        else:
            yield from (("help", text) for text in dict.fromkeys(one.help for one in self.places.values()) if text)
            yield from (("or", other) for other in finding.suggestions[1:])

    def place_lines(self) -> Iterator[tuple[str, str]]:
        """Where, and what is particular there. Places in one file that have nothing particular share a line."""
        lines: dict[tuple[str, str], dict[int, None]] = {}
        for (where, _), finding in sorted(self.places.items(), key=lambda place: place[0]):
            lines.setdefault((short_path(where.file), self._detail(finding)), {})[where.line] = None
        for (file, detail), numbers in lines.items():
            yield f"{file}:{', '.join(map(str, numbers))}", detail

    def _detail(self, finding: Finding) -> str:
        particular = finding.message if finding.particular is None else finding.particular
        if particular == finding.headline:
            particular = ""
        if finding.severity == self.finding.severity:
            return particular
        return f"{finding.severity}: {particular}" if particular else finding.severity

    def _moves(self) -> Iterator[tuple[str, str]]:
        """For the names of a module that is gone."""
        names: dict[str, dict[str, None]] = {}
        for finding in self.places.values():
            old_name = finding.name.rpartition(":")[2]
            module, _, new_name = "".join(finding.suggestions[:1]).partition(":")
            label = old_name if new_name in ("", old_name) else f"{old_name}` as `{new_name}"
            names.setdefault(module, {})[label] = None
        for module, moved in sorted(names.items(), key=lambda item: not item[0]):
            every = listed(moved, len(moved))
            yield ("help", f"`{module}` now has {every}") if module else ("no new place is known for", every)


def lock_notes(findings: Iterable[Finding]) -> Iterator[tuple[str, str]]:
    if any(finding.in_lock == "lapsed" for finding in findings):
        yield "lock file", "this was accepted, and it or vLLM has changed since"


def _is_shown(finding: Finding) -> bool:
    """What the lock file accepts is only counted."""
    return finding.in_lock != "accepted"


def groups(report: CheckReport) -> list[FindingGroup]:
    found: dict[object, FindingGroup] = {}
    for position, release in enumerate(report.results):
        carriers: dict[Location | None, list[Patch]] = {}
        for result in release.patches:
            for finding in result.findings:
                carriers.setdefault(line_of(finding), []).append(result.patch)
        for finding in filter(_is_shown, release.findings):
            assert finding.location is not None
            commits = finding.causes if len(report.results) == 1 else ()  # Each release has its own.
            group = found.setdefault((finding.headline, commits), FindingGroup())
            group.places.setdefault((finding.location, finding.name), finding)
            group.positions = sorted({*group.positions, position})
            group.patches.update(dict.fromkeys(carriers.get(line_of(finding), ())))
    return list(found.values())


def groups_among(findings: Iterable[Finding]) -> list[FindingGroup]:
    """For one release."""
    found: dict[str, FindingGroup] = {}
    for finding in findings:
        assert finding.location is not None
        found.setdefault(finding.headline, FindingGroup()).places.setdefault((finding.location, finding.name), finding)
    return list(found.values())


def line_of(finding: Finding) -> Location | None:
    """The line of the user's Python that a finding is about. A patch's own check names it as a related place."""
    where = next((where for label, where in finding.related if label == "used at"), finding.location)
    return Location(where.file, where.line) if where else None


@dataclass
class Folded:
    """One finding, with the positions of the releases that have it."""

    patch: Patch
    finding: Finding
    positions: list[int] = field(default_factory=list)
    others: dict[Patch, Finding] = field(default_factory=dict)  # Further patches that the same thing breaks.

    @property
    def size(self) -> int:
        return 1 + len(self.others)

    @property
    def headline(self) -> str:
        return self.finding.headline if self.other_targets else self.finding.message

    @property
    def other_targets(self) -> dict[Patch, Finding]:
        """Those of `others` that are broken in a place of their own, and not by a line which they all load."""
        return self.others if self.finding.code == "target-missing" else {}

    def place_lines(self) -> Iterator[tuple[str, str]]:
        for patch, finding in {self.patch: self.finding, **self.other_targets}.items():
            yield str(finding.location_in(patch)), finding.help


Entry = Folded | FindingGroup


class Section(NamedTuple):
    """What one commit of vLLM's breaks. With no `cause`, all that is traced to none."""

    cause: Cause | None
    entries: list[Entry]
    repeated: list[Entry]  # An earlier section has them in full.

    @property
    def title(self) -> str:
        size = sum(entry.size for entry in [*self.entries, *self.repeated])
        if self.cause is None:
            return f"Traced to no commit: {counted(size, 'place')}"
        return f"{self.cause.subject} [{self.cause.commit[:10]}]: {counted(size, 'place')}"


def sections(report: CheckReport) -> list[Section]:
    """The commits with the most errors first. Without vLLM's history there is one section."""
    every = entries(report)
    by_cause: dict[Cause, list[Entry]] = {}
    for entry in every:
        for cause in entry.finding.causes:
            by_cause.setdefault(cause, []).append(entry)

    def weight(cause: Cause) -> list[int]:
        """A change under a copy says less than one that a rule has understood."""
        kinds = Counter[tuple[str, bool]]()
        for entry in by_cause[cause]:
            kinds[entry.finding.severity, bool(entry.finding.diff)] += entry.size
        return [kinds[severity, has_diff] for severity in MOST_SEVERE_FIRST for has_diff in (False, True)]

    found, shown = [], set[int]()
    for cause in sorted(by_cause, key=weight, reverse=True):
        new, repeated = ([one for one in by_cause[cause] if (id(one) in shown) == again] for again in (False, True))
        found.append(Section(cause, new, repeated))
        shown.update(map(id, new))
    rest = [entry for entry in every if not entry.finding.causes]
    return [*found, Section(None, rest, [])] if rest else found


class Matrix(NamedTuple):
    columns: list[str]
    rows: list[tuple[str, list[str], str]]  # A patch, its status in each column, and its widest guard.


def entries(report: CheckReport) -> list[Entry]:
    """Errors first, and then the causes with the most places."""
    of_code = sorted(groups(report), key=lambda group: (bool(group.finding.diff), -len(group.places)))
    every: list[Entry] = [*_folded_findings(report), *of_code]
    return sorted(every, key=lambda entry: MOST_SEVERE_FIRST.index(entry.finding.severity))


def releases_at(positions: Sequence[int], report: CheckReport) -> str:
    """Their labels, with each run of neighbouring releases as one span."""
    return ", ".join(span([report.results[position] for position in run]) for run in consecutive(positions))


def _folded_findings(report: CheckReport) -> list[Folded]:
    """A finding that recurs is shown once, as its first release has it. One in the user's code is shown there."""
    folded: dict[object, Folded] = {}
    in_code = [{(line_of(one), last_name(one.name)) for one in release.findings} for release in report.results]
    for index, patch in enumerate(report.project.patches):
        for position, release in enumerate(report.results):
            for finding in filter(_is_shown, release.patches[index].findings):
                if (line_of(finding), last_name(finding.name)) in in_code[position]:
                    continue
                entry = folded.setdefault(_folding_key(patch, finding), Folded(patch, finding))
                entry.positions = sorted({*entry.positions, position})
                if patch is not entry.patch:
                    entry.others.setdefault(patch, finding)
    return list(folded.values())


def _folding_key(patch: Patch, finding: Finding) -> object:
    """Equal for findings that a reader would take for the same one."""
    if finding.code == "target-missing" and finding.headline:  # The same module or class is gone.
        return finding.code, finding.severity, finding.headline
    # One broken line of code is one finding, however many patches load it.
    owner = finding.related if finding.code == "import-missing" else patch
    wording_varies = finding.code in ("overridden", "guard-gap", "partly-applied") or finding.diff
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
    widest, repeats = report.widest_guards, Counter(patch.id for patch in report.project.patches)
    rows = []
    for index, patch in enumerate(report.project.patches):
        name = patch.id if repeats[patch.id] == 1 else f"{patch.id} ({patch.manifest.name}:{patch.location.line})"
        rows.append((name, [str(group[0].patches[index].status) for group in groups], widest[patch] or "none"))
    return Matrix(list(map(span, groups)), rows)


def span(releases: Sequence[ReleaseResult]) -> str:
    if len(releases) <= 2:
        return ", ".join(release.label for release in releases)
    return f"{releases[0].label} to {releases[-1].label}"


def remarks(report: CheckReport) -> Iterator[str]:
    """What a reader should know that is no finding."""
    can_drift = [patch for patch in report.project.patches if not patch.action.creates_target or patch.watch]
    unbased = [patch for patch in can_drift if not patch.based_on]
    if unbased:
        yield f"Drift is not checked for {counted(len(unbased), 'patch')} without `based_on`."
    if len(report.results) == 1 and (skipped := _skipped_in(report.results[0])):  # Else the matrix names them.
        yield f"Skipped on vLLM {report.results[0].label}: {listed(skipped, _MOST_SKIPPED_NAMED)}."
    for release in (release for release in report.results if release.guessed):
        ids = listed(dict.fromkeys(patch.id for patch in release.guessed))
        yield describe_guess(release.label, f"the `vllm` guards of {ids}") + "."
    if waiting := [patch.id for patch in report.project.patches if waits_for_vllm(patch.target.package)]:
        yield f"Only a process that imports vLLM gets {listed(waiting)}: that package cannot start mlu-patcher."
    yield from undiscovered(report.project)
    yield from dict.fromkeys(remark for release in report.results for remark in release.remarks)
    sources = [report.baseline_source, *(release.provenance for release in report.results)]
    for source in filter(None, dict.fromkeys(sources)):
        how = f"as {source.installer} chooses" if source.installer else "cached, and not compared with the index"
        yield f"Read `{source.file}` from `{source.index_label}` ({how})."


def _skipped_in(release: ReleaseResult) -> list[str]:
    """The ids that no variant stands in for."""
    in_use = {result.patch.full_id for result in release.patches if not result.skipped}
    return list(dict.fromkeys(result.patch.id for result in release.patches if result.patch.full_id not in in_use))


def undiscovered(project: Project) -> Iterator[str]:
    for patch_set in project.undiscovered:
        first = patch_set.manifests[0]
        path = short_path(first if first.stem == patch_set.name else patch_set.folder)
        yield f"The runtime would not discover {path}: add it to MLU_PATCHER_PATH, or register it as an entry point."


def closing_count(report: CheckReport) -> str:
    patches, results = report.project.patches, report.results
    parts = [counted(report.files, "file")] if report.project.based_on else []
    if patches or not parts:
        parts.append(counted(len(patches), "patch"))
    against = f"vLLM {results[0].label}" if len(results) == 1 else f"{len(results)} vLLM releases"
    if len(results) == 1 and (patches or not report.project.based_on):
        ok = sum(result.status == "ok" for result in results[0].patches)
        skipped = sum(bool(result.skipped) for result in results[0].patches)
        against += f" ({ok} ok, {skipped} skipped)"
    severities = Counter(entry.finding.severity for entry in entries(report))
    tally = ", ".join(counted(severities[severity], severity) for severity in MOST_SEVERE_FIRST)
    tally += _ignored_mismatches(report) + _beyond_the_tally(report)
    return f"Checked {' and '.join(parts)} against {against}: {tally}."


def _beyond_the_tally(report: CheckReport) -> str:
    """So that "0 errors" is not read as saying more than it does."""
    of_code = {(one.location, one.code, one.name): one for release in report.results for one in release.findings}
    unfollowed = sum(finding.code == "not-followed" for finding in of_code.values())
    accepted = max(_accepted_in(release) for release in report.results)
    parts = [f"{counted(unfollowed, 'place')} not followed" * bool(unfollowed), f"{accepted} accepted" * bool(accepted)]
    return "".join(f"; {part}" for part in parts if part)


def _accepted_in(release: ReleaseResult) -> int:
    """A line of code counts once, however many patches run into it."""
    of_patches = ((result.patch, one) for result in release.patches for one in result.findings if not _is_shown(one))
    in_code = [one for one in release.findings if not _is_shown(one)]
    lines = set(map(line_of, in_code))
    return len(in_code) + sum(line_of(finding) not in lines for _, finding in of_patches)


def _ignored_mismatches(report: CheckReport) -> str:
    """They are only notes, but each may be a bug that somebody has yet to look at."""
    folded = _folded_findings(report)
    count = sum(entry.finding.code in MISMATCH_CODES and entry.finding.code in entry.patch.ignore for entry in folded)
    return f" ({counted(count, 'ignored mismatch')})" if count else ""
