"""A report for the terminal."""

from collections.abc import Iterator

from mlu_patcher.check.findings import Finding
from mlu_patcher.check.report import CheckReport
from mlu_patcher.cli import check_summary as summary
from mlu_patcher.cli.check_summary import FindingGroup
from mlu_patcher.cli.diagnostics import diagnostic, heading, note, place
from mlu_patcher.cli.layout import Paragraph, StackedRow
from mlu_patcher.cli.terminal import bold, coloured, conclusion, counted, diff_lines, fits, plain, prose, table
from mlu_patcher.manifest.errors import short_path

_LONGEST_DIFF = 40
_MOST_COPIES_WITH_DIFFS = 5
_LONGEST_GUARD_IN_A_ROW = 32
_WORST_FIRST = ("error", "warning", "ok", "skipped")


def render(report: CheckReport) -> Iterator[str]:
    entries = summary.entries(report)
    copies = [entry for entry in entries if isinstance(entry, FindingGroup) and entry.finding.diff]
    brief = (
        [entry for entry in copies if entry.finding.severity == "warning"]
        if len(copies) > _MOST_COPIES_WITH_DIFFS
        else []
    )
    for entry in entries:
        if isinstance(entry, summary.Folded):
            yield from (*_of_patch(entry, report), "")
        elif not any(entry is copy for copy in brief):
            yield from (*_of_code(entry, report), "")
        elif entry is brief[-1]:
            yield from (*_stale_copies(brief), "")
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


def _stale_copies(groups: list[FindingGroup]) -> Iterator[str]:
    """A line for each, since their diffs would bury the rest."""
    yield heading("warning", "copy-stale", f"the originals of these copies have changed ({len(groups)} in all)")
    for group in groups:
        marks = [line[:1] for line in (group.finding.diff or "").split("\n")[2:]]
        for where, _ in group.places:
            size = f"+{marks.count('+')} -{marks.count('-')}"
            yield place(f"{short_path(where.file)}:{where.line}", f"`{group.finding.name}` ({size})")
    yield f"   = {bold('help')}: `--format markdown` has the diffs"


def _diff(finding: Finding, where_the_rest_is: str) -> Iterator[str]:
    if finding.diff and finding.severity != "note":
        lines = list(diff_lines(finding.diff))
        yield from (f"    {line}" for line in lines[:_LONGEST_DIFF])
        if len(lines) > _LONGEST_DIFF:
            yield f"    ... {len(lines) - _LONGEST_DIFF} more lines: {where_the_rest_is}"
