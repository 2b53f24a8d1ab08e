"""The outcome of `rebase`: for the terminal, for a pull request and for a program."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mlu_patcher.analysis.lock import LOCK_NAME
from mlu_patcher.check.findings import MOST_SEVERE_FIRST, Finding, listed
from mlu_patcher.check.fix import CodePlace, Fix, MergedCopy, UnmergedCopy
from mlu_patcher.cli import terminal
from mlu_patcher.cli.check_formats import finding_json, from_here, identify
from mlu_patcher.cli.check_summary import FindingGroup, groups_among
from mlu_patcher.cli.diagnostics import heading, place
from mlu_patcher.cli.markdown import as_code, diff_block, prose
from mlu_patcher.cli.terminal import coloured, conclusion, counted, plain
from mlu_patcher.cli.writing import what_was_written
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.pycode.syntax import last_name
from mlu_patcher.rebase.result import PatchOutcome, RebaseResult

_MEANINGS = {"widened": "ok", "variant": "ok", "moved": "ok", "obsolete": "note", "manual": "error"}
_COUNTED_KINDS = ("name", "signature", "copy")  # The opening counts these. Other fixes are listed.
_MOST_PLACES = 4
_LONGEST_LIST = 25
_LONGEST_DIFF = 24  # Lines, in a terminal.
_MOST_WITH_DIFFS = 3  # With more patches for a person than this, their diffs are shown on request.


@dataclass
class Summary:
    result: RebaseResult
    label: str
    wrote: bool
    in_place: bool
    shows_diff: bool
    has_markers: bool

    @cached_property
    def groups(self) -> list[FindingGroup]:
        """Errors first, and stale copies last."""
        held_back = {id(finding) for findings in self.held_back.values() for finding in findings}
        found = groups_among([finding for finding in self.left if id(finding) not in held_back])
        return sorted(
            found, key=lambda one: (MOST_SEVERE_FIRST.index(one.finding.severity), one.finding.code == "copy-stale")
        )

    @property
    def files(self) -> list[Path]:
        """The code and manifests that change."""
        return [path for path in self.result.changes.changed if path.name != LOCK_NAME]

    @property
    def locks(self) -> list[Path]:
        return [path for path in self.result.changes.changed if path.name == LOCK_NAME]

    @property
    def diffs(self) -> Iterator[str]:
        return self.result.changes.diffs(self.files)

    @property
    def manual(self) -> list[PatchOutcome]:
        return [outcome for outcome in self.result.outcomes if outcome.verdict == "manual"]

    @cached_property
    def manual_groups(self) -> list[list[PatchOutcome]]:
        """The patches that are left for one reason."""
        found: dict[object, list[PatchOutcome]] = {}
        for outcome in self.manual:
            found.setdefault((outcome.cause, outcome.detail, outcome.diff), []).append(outcome)
        return list(found.values())

    @cached_property
    def held_back(self) -> dict[CodePlace, list[Finding]]:
        """The copies that would merge, by the one that they are left with."""
        shown = {(one.location.file, one.within) for one in self.left if one.location and one.code == "copy-stale"}
        found: dict[CodePlace, list[Finding]] = {}
        for finding in self.left:
            if isinstance(finding.details, UnmergedCopy) and (root := finding.details.root) and root in shown:
                found.setdefault(root, []).append(finding)
        return found

    def held_back_by(self, finding: Finding) -> list[str]:
        """A line for each file with such copies."""
        is_a_copy = finding.code == "copy-stale" and finding.location
        held = self.held_back.get((finding.location.file, finding.within), []) if is_a_copy and finding.location else []
        names: dict[Path, list[str]] = {}
        for one in held:
            assert one.location is not None
            names.setdefault(one.location.file, []).append(".".join(one.within[-2:]) or "its top level")
        lines = [f"left with it in {short_path(path)}: {listed(some, len(some))}" for path, some in names.items()]
        others = [one.details.also_waits_for for one in held[:1] if isinstance(one.details, UnmergedCopy)]
        return [*lines, *(f"those also wait for {names}" for names in others if names)]

    @property
    def causes(self) -> int:
        """A place that stops patches is one cause, also if it is listed as a finding too."""
        places = {where for group in self.groups for where, _ in group.places}
        return len(self.groups) + sum(first.cause not in places for first, *_ in self.manual_groups)

    @property
    def to_review(self) -> list[tuple[Fix, MergedCopy]]:
        """The merges near what the plugin has changed on purpose."""
        return [(fix, copy) for fix, copy in self.copies if fix.splices and (copy.touches or copy.for_cuda)]

    @property
    def left(self) -> list[Finding]:
        return [finding for finding in self.result.findings if finding.severity != "note"]

    @property
    def notes(self) -> list[Finding]:
        return [finding for finding in self.result.findings if finding.severity == "note"]

    @property
    def fixes(self) -> list[Fix]:
        return [fix for fix in self.result.fixes if not fix.is_refused]

    @property
    def copies(self) -> list[tuple[Fix, MergedCopy]]:
        return [(fix, fix.details) for fix in self.fixes if isinstance(fix.details, MergedCopy)]

    @property
    def merged(self) -> list[Fix]:
        """Other stale copies turned out to need no change."""
        return [fix for fix, _ in self.copies if fix.splices]

    @property
    def other_fixes(self) -> list[str]:
        return [f"{place_of(fix)}: {fix.detail} ({fix.kind})" for fix in self.fixes if fix.kind not in _COUNTED_KINDS]

    @property
    def cautions(self) -> list[str]:
        return [f"{place_of(fix)}: {fix.caution}" for fix in self.fixes if fix.caution]

    @property
    def still_different(self) -> list[str]:
        """A line for each copy that has all that can be merged, and differs from upstream where that has changed."""
        lacking = [(fix, copy) for fix, copy in self.copies if copy.passed_over]
        places = {fix.place for fix, _ in lacking}
        others = [one for one in self.notes if one.location and (one.location.file, one.within) not in places]
        return [*(f"{place_of(fix)}: {copy.what_it_lacks}" for fix, copy in lacking), *map(stale_line, others)]

    @property
    def needs_a_person(self) -> bool:
        return bool(self.manual) or any(one.severity == "error" or one.code == "copy-stale" for one in self.left)

    def opening(self) -> Iterator[str]:
        changed = len(self.files)
        if self.in_place and changed and not self.wrote:
            written = f"Without --dry-run, this would change {counted(changed, 'file')}."
        else:
            written = what_was_written(changed, wrote=self.wrote)
        verdicts = Counter(outcome.verdict for outcome in self.result.outcomes)
        tally = ", ".join(f"{number} {verdict}" for verdict, number in sorted(verdicts.items()))
        patches = counted(len(self.result.outcomes), "patch")
        if not self.in_place:
            yield f"{patches} to vLLM {self.label}: {tally or 'none is meant for it'}. {written}"
            return
        kinds = Counter(fix.kind for fix in self.fixes)
        merged = len(self.merged)
        stale = merged + sum(isinstance(fix.details, UnmergedCopy) for fix in self.result.fixes)
        yield f"Rebased to vLLM {self.label}. {written}"
        followed = (
            f"{counted(kinds['name'], 'use')} of moved names and {counted(kinds['signature'], 'signature change')}"
        )
        yield f"Followed {followed}, and merged {merged} of {stale} stale {'copy' if stale == 1 else 'copies'}."
        if verdicts:
            yield f"{patches}: {tally}."
        if self.wrote and self.locks:
            yield f"Updated {', '.join(map(short_path, self.locks))}: commit it."
        left = self.causes
        yield f"Left for you: {counted(left, 'cause')}." if left else "Nothing is left for you but to review and test."


def stale_line(finding: Finding) -> str:
    assert finding.location is not None
    where = f"{short_path(finding.location.file)}:{finding.location.line}"
    name = ".".join(finding.within[-2:]) or last_name(finding.name)
    return f"{where}: `{name}`: {finding.help or finding.message}"


def place_of(fix: Fix) -> str:
    return short_path(fix.file) + (f": `{'.'.join(fix.within)}`" if fix.within else "")


def render(summary: Summary) -> Iterator[str]:
    yield from map(conclusion, summary.opening())
    for section in (
        _review(summary),
        _manual(summary),
        _left(summary),
        _conflicts(summary),
        _cautions(summary),
        _patches(summary),
    ):
        if lines := list(section):
            yield from ("", *lines)
    for diff in summary.diffs if summary.shows_diff else ():
        yield from ("", *terminal.diff_lines(diff))
    if not summary.in_place:  # A row for every patch may have pushed it off the screen, and scripts read the last line.
        yield from ("", *map(conclusion, summary.opening()))


def _review(summary: Summary) -> Iterator[str]:
    if summary.to_review:
        yield heading("note", "", "review these merges first: they touch what you have changed on purpose")
    for fix, copy in summary.to_review[:_LONGEST_LIST]:
        yield place(f"{place_of(fix)}: {_touched(copy)}")
        for title, diff in _changes(copy):
            lines = list(terminal.diff_lines(diff))
            more = [f"and {len(lines) - _LONGEST_DIFF} more lines: see `--format markdown`"] * (
                len(lines) > _LONGEST_DIFF
            )
            yield from (f"    {line}" for line in [f"{title}:", *lines[:_LONGEST_DIFF], *more])
    if len(summary.to_review) > _LONGEST_LIST:
        yield f"  --> and {len(summary.to_review) - _LONGEST_LIST} more: see `--format markdown`"


def _touched(copy: MergedCopy) -> str:
    parts = {"you have replaced or have your own": copy.touches, "may be specific to CUDA:": copy.for_cuda}
    return "; ".join(f"{what} {names}" for what, names in parts.items() if names)


def _changes(copy: MergedCopy) -> list[tuple[str, str]]:
    """Upstream's and the copy's, without their headings. One stands for both if they change the same lines."""
    diffs = ["".join(diff.split("\n", 2)[2:]) for diff in (copy.upstream_diff, copy.diff)]
    theirs, ours = (
        [line[0] + line[1:].strip() for line in diff.split("\n") if line[:1] in ("+", "-")] for diff in diffs
    )
    if theirs == ours:
        return [("Upstream's change, and the same in your copy", diffs[1])]
    return [("Upstream's change", diffs[0]), ("In your copy", diffs[1])]


def _manual(summary: Summary) -> Iterator[str]:
    shows_details = summary.shows_diff or len(summary.manual_groups) <= _MOST_WITH_DIFFS
    for group in summary.manual_groups:
        outcome = group[0]
        yield heading("error", "", f"needs a person: {outcome.detail}")
        yield from (place(one.patch.location_of("target"), one.patch.id) for one in group)
        if shows_details:
            details = [*map(plain, outcome.conflict.splitlines()), *terminal.diff_lines(outcome.diff or "")]
            yield from (f"    {line}" for line in details if line)


def _left(summary: Summary) -> Iterator[str]:
    for group in (group for group in summary.groups if group.finding.code != "copy-stale"):
        finding = group.finding
        yield heading(finding.severity, finding.code, "; ".join(filter(None, [group.headline, group.advice])))
        yield from _places(group)


def _places(group: FindingGroup) -> Iterator[str]:
    lines = list(group.place_lines())
    shown = lines if len(lines) <= _MOST_PLACES else lines[: _MOST_PLACES - 1]
    for where, detail in shown:
        yield place(where, detail if len(group.places) > 1 else "")
    if len(shown) < len(lines):
        yield f"  --> and {len(lines) - len(shown)} more: see `--format markdown`"


def _conflicts(summary: Summary) -> Iterator[str]:
    lines = [
        line for group in summary.groups if group.finding.code == "copy-stale" for line in _stale_lines(group, summary)
    ]
    advice = (
        "search for `<<<<<<<`, which shifts the lines below"
        if summary.has_markers
        else "`--markers` marks the conflicts"
    )
    title = heading("warning", "copy-stale", f"these copies are not merged; {advice}")
    return _list(title, lines)


def _stale_lines(group: FindingGroup, summary: Summary) -> Iterator[str]:
    """Copies in one file that are left for the same reason share a line."""
    alike: dict[tuple[object, str], list[Finding]] = {}
    for (where, _), finding in sorted(group.places.items(), key=lambda place: place[0]):
        alike.setdefault((where.file, finding.help), []).append(finding)
    for first, *others in alike.values():
        held_back = "".join(f"; {line}" for one in (first, *others) for line in summary.held_back_by(one))
        yield stale_line(first) + (f" (and {len(others)} more in this file)" if others else "") + held_back


def _cautions(summary: Summary) -> Iterator[str]:
    copies = summary.copies
    notes = {
        "these are fixed too": summary.other_fixes,
        "these have gained a parameter, which they may have to act on": summary.cautions,
        "these are now called in another way, so look at your own calls": [
            place_of(one) for one, copy in copies if copy.is_called_otherwise
        ],
        "these classes have gained upstream's new methods, which may not suit your device": [
            f"{place_of(one)}: {copy.new_methods}" for one, copy in copies if copy.new_methods
        ],
        "nothing more merges into these copies, though `check` may go on calling them stale": summary.still_different,
    }
    for title, lines in notes.items():
        yield from _list(heading("note", "", title), lines)


def _list(title: str, lines: list[str]) -> Iterator[str]:
    if lines:
        yield title
    yield from map(place, lines[:_LONGEST_LIST])
    if len(lines) > _LONGEST_LIST:
        yield f"  --> and {len(lines) - _LONGEST_LIST} more: see `--format markdown`"


def _patches(summary: Summary) -> Iterator[str]:
    """In place, those that only got a new guard are left out."""
    shown = [one for one in summary.result.outcomes if not summary.in_place or (one.verdict != "manual" and one.detail)]
    return terminal.table(list(map(_row, shown)))


def _row(outcome: PatchOutcome) -> list[str]:
    detail = "" if outcome.verdict == "manual" else plain(outcome.detail)  # That is shown in full above.
    return [coloured(outcome.verdict, _MEANINGS.get(outcome.verdict)), plain(outcome.patch.id), detail]


def as_json(summary: Summary) -> dict[str, object]:
    result = summary.result
    fields: dict[str, object] = {
        "vllm": summary.label,
        "written": summary.wrote,
        "files": list(map(from_here, summary.files)),
        "lock_files": list(map(from_here, summary.locks)),
        "patches": [{**identify(one.patch), "verdict": one.verdict, "detail": one.detail} for one in result.outcomes],
        "mended": list(map(_fix_json, summary.fixes)),
        "findings": list(map(finding_json, [*summary.left, *summary.notes])),
    }
    if summary.shows_diff:
        fields["diff"] = "".join(f"{diff}\n" for diff in summary.diffs)
    return fields


def _fix_json(fix: Fix) -> dict[str, object]:
    fields: dict[str, object] = {"kind": fix.kind, "file": from_here(fix.file), "name": fix.name, "detail": fix.detail}
    if isinstance(copy := fix.details, MergedCopy):
        fields |= {"copy": ".".join(fix.within), "cuda": copy.for_cuda, "passed_over": copy.passed_over}
        fields["touches"] = copy.touches
    return fields


def markdown(summary: Summary) -> Iterator[str]:
    yield from (f"## Upgrade to vLLM {prose(summary.label)}", "", " ".join(map(prose, summary.opening())))
    copies = summary.copies
    sections = {
        "Merges to review first": list(_review_items(summary)),
        "Left to do": [*_manual_tasks(summary), *(line for group in summary.groups for line in _task(group, summary))],
        "Copies into which nothing more merges, though `check` may call them stale": [
            f"- {prose(line)}" for line in summary.still_different
        ],
        "Functions that may have to act on a new parameter": [f"- {prose(line)}" for line in summary.cautions],
        "Copies that are now called in another way": [
            _item(one, "look at your own calls") for one, copy in copies if copy.is_called_otherwise
        ],
        "Classes that have gained upstream's new methods": [
            _item(one, copy.new_methods) for one, copy in copies if copy.new_methods
        ],
        "Patches": [
            f"- {as_code(one.patch.id)}: {one.verdict}" + (f", {prose(one.detail)}" if one.detail else "")
            for one in summary.result.outcomes
            if one.verdict != "manual"
        ],
        "Merged copies": [_item(fix, f"from `{fix.name}`") for fix in summary.merged],
        "Names and signatures": list(_followed(summary)),
        "Other fixes": [f"- {prose(line)}" for line in summary.other_fixes],
    }
    for title, lines in sections.items():
        if lines:
            yield from ("", f"### {title}", "", *lines)
    if summary.shows_diff:
        yield from diff_block("\n".join(summary.diffs), "Diff")


def _review_items(summary: Summary) -> Iterator[str]:
    for fix, copy in summary.to_review:
        yield f"- [ ] {prose(place_of(fix))}: {prose(_touched(copy))}"
        for title, diff in _changes(copy):
            yield from (line and f"  {line}" for line in diff_block(diff, title))
        yield ""


def _manual_tasks(summary: Summary) -> Iterator[str]:
    for group in summary.manual_groups:
        names = [f"{as_code(one.patch.id)} in {as_code(short_path(one.patch.manifest))}" for one in group]
        subject = f"The patch {names[0]}" if len(group) == 1 else f"{len(group)} patches"
        yield f"- [ ] {subject}: {prose(group[0].detail)}"
        yield from (f"  - {name}" for name in names if len(group) > 1)


def _task(group: FindingGroup, summary: Summary) -> Iterator[str]:
    finding = group.finding
    advice = f"; {prose(group.advice)}" if group.advice and not finding.diff else ""
    yield f"- [ ] **{finding.severity}** `{finding.code}`: {prose(group.headline)}{advice}"
    for where, detail in group.place_lines():
        says_more = detail and (len(group.places) > 1 or finding.diff)
        yield f"  - {as_code(where)}" + (f": {prose(detail)}" if says_more else "")
    yield from (f"  - {prose(line)}" for one in group.places.values() for line in summary.held_back_by(one))


def _item(fix: Fix, detail: str) -> str:
    return f"- {prose(place_of(fix))}: {prose(detail)}"


def _followed(summary: Summary) -> Iterator[str]:
    counts = Counter((fix.name, fix.detail) for fix in summary.fixes if fix.kind in ("name", "signature"))
    for (name, detail), count in sorted(counts.items()):
        yield f"- {as_code(name)} {prose(detail)}" + (f" ({count} places)" if count > 1 else "")
