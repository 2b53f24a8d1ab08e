"""A report for pull requests."""

from collections.abc import Iterator, Sequence

from mlu_patcher.check.report import CheckReport
from mlu_patcher.cli import check_summary as summary
from mlu_patcher.cli.check_causes import Cause
from mlu_patcher.cli.markdown import as_code, diff_block, escaped, prose


def render(report: CheckReport) -> Iterator[str]:
    yield from ("## mlu-patcher check", "", prose(summary.closing_count(report)), "")
    if report.subject.patches:
        yield from _table(report)
    for entry in summary.entries(report):
        yield from _of_patch(entry, report) if isinstance(entry, summary.Folded) else _of_code(entry, report)
        yield from diff_block(entry.finding.diff, "Upstream diff")
    for remark in summary.remarks(report):
        yield from ("", prose(remark))


def _table(report: CheckReport) -> Iterator[str]:
    columns, rows = summary.matrix(report)
    shows_guards = len(report.results) > 1
    titles = ["patch", *map(escaped, columns)]
    if shows_guards:
        titles.append("widest clean guard")
    yield _row(titles)
    yield _row(["---"] * len(titles))
    for name, statuses, guard in rows:
        cells = [as_code(name)]
        cells += [f"**{status}**" if status in ("error", "warning") else status for status in statuses]
        if shows_guards:
            cells.append(as_code(guard))
        yield _row(cells)


def _of_patch(entry: summary.Folded, report: CheckReport) -> Iterator[str]:
    finding = entry.finding
    where = escaped(f"{finding.location_in(entry.patch)}, vLLM {summary.releases_at(entry.positions, report)}")
    yield from ("", f"**{finding.severity}** `{finding.code}` at {where}", "", prose(finding.message))
    if finding.help:
        yield from ("", f"Help: {prose(finding.help)}")


def _of_code(cause: Cause, report: CheckReport) -> Iterator[str]:
    finding, releases = cause.finding, escaped(summary.releases_at(cause.positions, report))
    yield from ("", f"**{finding.severity}** `{finding.code}` in vLLM {releases}: {prose(cause.headline)}", "")
    for where, detail in cause.place_lines():
        yield f"- {as_code(where)}" + (f": {prose(detail)}" if detail and len(cause.places) > 1 else "")
    for label, text in cause.notes():
        is_code = (label, text) in finding.labelled_signatures
        yield from ("", f"{label.capitalize()}: {as_code(text) if is_code else prose(text)}")


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
