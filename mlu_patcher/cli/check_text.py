"""A report for the terminal."""

from collections.abc import Iterator

from mlu_patcher.check.checker import CheckReport
from mlu_patcher.cli import check_summary as summary
from mlu_patcher.cli.diagnostics import diagnostic
from mlu_patcher.cli.terminal import bold, coloured, counted, diff_lines, plain, table
from mlu_patcher.manifest.problems import short_path

_LONGEST_DIFF = 40


def render(report: CheckReport) -> Iterator[str]:
    for entry in summary.folded_findings(report):
        yield from _finding(entry, report)
        yield ""
    if len(report.results) > 1:
        columns, rows = summary.matrix(report)
        body = [[plain(name), *map(coloured, statuses), plain(guard)] for name, statuses, guard in rows]
        yield from table([[bold(title) for title in ("patch", *columns, "widest clean guard")], *body])
        yield ""
    yield from map(plain, summary.remarks(report))
    yield bold(summary.closing_count(report))


def _finding(entry: summary.Folded, report: CheckReport) -> Iterator[str]:
    finding = entry.finding
    where = finding.location_in(entry.patch)
    yield from diagnostic(finding.severity, finding.code, finding.message, where, list(_notes(entry, report)))
    if finding.diff and finding.severity != "note":
        lines = list(diff_lines(finding.diff))
        yield from (f"    {line}" for line in lines[:_LONGEST_DIFF])
        if len(lines) > _LONGEST_DIFF:
            yield f"    ... {len(lines) - _LONGEST_DIFF} more lines: see `mlu-patcher diff`"


def _notes(entry: summary.Folded, report: CheckReport) -> Iterator[tuple[str, str]]:
    """The labelled lines under a finding."""
    finding = entry.finding
    if len(report.results) > 1:
        yield "in vLLM", entry.releases(report)
    for label, where in finding.related:
        yield label, f"{short_path(where.file)}:{where.line}"
    if entry.others:
        yield "also breaks", counted(len(entry.others), "other patch")
    yield "help", finding.help
    if finding.code in ("target-missing", "import-missing"):
        for suggestion in finding.suggestions[1:]:  # The help names the first.
            yield "or", suggestion
