"""A report for the terminal."""

from collections.abc import Iterator
from itertools import filterfalse

from mlu_patcher.check.findings import Finding
from mlu_patcher.check.report import CheckReport
from mlu_patcher.cli import check_summary as summary
from mlu_patcher.cli.check_summary import FindingGroup
from mlu_patcher.cli.diagnostics import diagnostic, heading, note, place
from mlu_patcher.cli.layout import Paragraph, StackedRow
from mlu_patcher.cli.terminal import bold, coloured, conclusion, counted, diff_lines, fits, plain, prose, table
from mlu_patcher.manifest.errors import short_path

_LONGEST_DIFF = 40
_MOST_DIFFS = 5
_BRIEF_TITLES = {
    "copy-stale": "the originals of these copies have changed",
    "original-changed": "vLLM has changed what these wrap or replace",
}
_LONGEST_GUARD_IN_A_ROW = 32
_WORST_FIRST = ("error", "warning", "accepted", "ok", "skipped")


def render(report: CheckReport) -> Iterator[str]:
    sections = summary.sections(report)
    diffs = sum(map(_may_be_brief, (entry for section in sections for entry in section.entries)))
    is_brief = _may_be_brief if diffs > _MOST_DIFFS else lambda _: False
    for section in sections:
        if sections[0].cause:
            yield from (Paragraph(bold(f"== {section.title}"), len("== ")), "")
        for entry in filterfalse(is_brief, section.entries):
            yield from (
                *(_of_patch(entry, report) if isinstance(entry, summary.Folded) else _of_code(entry, report)),
                "",
            )
        yield from _brief([entry for entry in [*section.entries, *section.repeated] if is_brief(entry)])
        for entry in filterfalse(is_brief, section.repeated):
            yield heading(entry.finding.severity, entry.finding.code, f"{entry.headline} (as above)")
            yield from (*(place(where) for where, _ in entry.place_lines()), "")
    if diffs > _MOST_DIFFS:
        yield prose("`--format markdown` has the diffs.")
    if len(report.results) > 1 and report.project.patches:
        yield from (*_matrix(report), "")
    yield from map(prose, summary.remarks(report))
    yield conclusion(summary.closing_count(report))


def _matrix(report: CheckReport) -> Iterator[str]:
    """Where the table is too wide, its long guards become footnotes. If it still is, each row becomes an entry."""
    columns, rows = summary.matrix(report)
    titles = [bold(title) for title in ("patch", *columns, "widest clean guard")]
    cells = [[plain(name), *map(coloured, statuses), plain(guard)] for name, statuses, guard in rows]
    footnotes: dict[str, str] = {}
    if not fits([titles, *cells]):
        for row in cells:
            if len(row[-1]) > _LONGEST_GUARD_IN_A_ROW:
                row[-1] = "see " + footnotes.setdefault(row[-1], f"({len(footnotes) + 1})")
    entries = []
    for index, ((name, statuses, _), row) in enumerate(zip(rows, cells, strict=True)):
        worst = min(statuses, key=_WORST_FIRST.index)
        entries.append(
            StackedRow(
                coloured(worst), plain(name), [_statuses_in_words(index, report), f"widest clean guard: {row[-1]}"]
            )
        )
    yield from table([titles, *cells], entries)
    yield from (Paragraph(f"{mark} {guard}", len(mark) + 1) for guard, mark in footnotes.items())


def _statuses_in_words(index: int, report: CheckReport) -> str:
    """One patch's row in words, such as "ok on 0.11.0 to 0.13.0; error on 0.14.0"."""
    positions: dict[str, list[int]] = {}
    for position, release in enumerate(report.results):
        positions.setdefault(release.patches[index].status, []).append(position)
    return "; ".join(
        f"{coloured(status)} on {plain(summary.releases_at(found, report))}" for status, found in positions.items()
    )


def _of_patch(entry: summary.Folded, report: CheckReport) -> Iterator[str]:
    finding = entry.finding
    if entry.other_targets:
        yield heading(finding.severity, finding.code, entry.headline)
        yield from (place(where, detail) for where, detail in entry.place_lines())
        if len(report.results) > 1:
            yield note("  ", "in vLLM", summary.releases_at(entry.positions, report))
        return
    where = finding.location_in(entry.patch)
    yield from diagnostic(finding.severity, finding.code, finding.message, where, list(_notes(entry, report)))
    yield from _diff(finding, "see `mlu-patcher diff`")


def _notes(entry: summary.Folded, report: CheckReport) -> Iterator[tuple[str, str]]:
    """The labelled lines under a finding."""
    finding = entry.finding
    if len(report.results) > 1:
        yield "in vLLM", summary.releases_at(entry.positions, report)
    yield from finding.labelled_signatures
    for label, where in finding.related:
        yield label, f"{short_path(where.file)}:{where.line}"
    if entry.others:
        yield "also breaks", counted(len(entry.others), "other patch")
    yield from summary.lock_notes([finding])
    yield "help", finding.help
    if finding.code in ("target-missing", "import-missing"):
        for suggestion in finding.suggestions[1:]:  # The help names the first.
            yield "or", suggestion


def _of_code(group: FindingGroup, report: CheckReport) -> Iterator[str]:
    finding, notes = group.finding, list(group.notes())
    if len(report.results) > 1:
        notes.insert(0, ("in vLLM", summary.releases_at(group.positions, report)))
    if len(group.places) == 1 and finding.location:
        yield from diagnostic(finding.severity, finding.code, finding.message, finding.location, notes)
    else:
        yield heading(finding.severity, finding.code, group.headline)
        yield from (place(where, detail) for where, detail in group.place_lines())
        yield from (note("  ", label, text) for label, text in notes)
    yield from _diff(finding, "see `--format markdown`")


def _may_be_brief(entry: summary.Entry) -> bool:
    return isinstance(entry, FindingGroup) and bool(entry.finding.diff) and entry.finding.severity == "warning"


def _brief(entries: list[summary.Entry]) -> Iterator[str]:
    """A line for each, since their diffs would bury the rest."""
    for code in dict.fromkeys(entry.finding.code for entry in entries):
        same = [entry for entry in entries if entry.finding.code == code]
        title = _BRIEF_TITLES.get(code, "vLLM has changed what these rest on")
        yield heading("warning", code, f"{title} ({sum(entry.size for entry in same)} in all)")
        for entry in same:
            marks = [line[:1] for line in (entry.finding.diff or "").split("\n")[2:]]
            size = f"+{marks.count('+')} -{marks.count('-')}" + ", changed again" * (entry.finding.in_lock == "lapsed")
            yield from (place(where, f"`{entry.finding.name}` ({size})") for where, _ in entry.place_lines())
        yield ""


def _diff(finding: Finding, where_the_rest_is: str) -> Iterator[str]:
    if finding.diff and finding.severity != "note":
        lines = list(diff_lines(finding.diff))
        yield from (f"    {line}" for line in lines[:_LONGEST_DIFF])
        if len(lines) > _LONGEST_DIFF:
            yield f"    ... {len(lines) - _LONGEST_DIFF} more lines: {where_the_rest_is}"
