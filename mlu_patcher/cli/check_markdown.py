"""A report for pull requests."""

import re
from collections.abc import Iterator, Sequence

from mlu_patcher.check.findings import Finding
from mlu_patcher.check.report import CheckReport
from mlu_patcher.cli import check_summary as summary
from mlu_patcher.cli.check_causes import Cause
from mlu_patcher.cli.terminal import plain


def render(report: CheckReport) -> Iterator[str]:
    yield from ("## mlu-patcher check", "", _prose(summary.closing_count(report)), "")
    if report.subject.patches:
        yield from _table(report)
    for entry in summary.entries(report):
        yield from _of_patch(entry, report) if isinstance(entry, summary.Folded) else _of_code(entry, report)
        yield from _diff(entry.finding)
    for remark in summary.remarks(report):
        yield from ("", _prose(remark))


def _table(report: CheckReport) -> Iterator[str]:
    columns, rows = summary.matrix(report)
    shows_guards = len(report.results) > 1
    titles = ["patch", *map(_escaped, columns)]
    if shows_guards:
        titles.append("widest clean guard")
    yield _row(titles)
    yield _row(["---"] * len(titles))
    for name, statuses, guard in rows:
        cells = [_cell(name)]
        cells += [f"**{status}**" if status in ("error", "warning") else status for status in statuses]
        if shows_guards:
            cells.append(_cell(guard))
        yield _row(cells)


def _of_patch(entry: summary.Folded, report: CheckReport) -> Iterator[str]:
    finding = entry.finding
    where = _escaped(f"{finding.location_in(entry.patch)}, vLLM {summary.releases_at(entry.positions, report)}")
    yield from ("", f"**{finding.severity}** `{finding.code}` at {where}", "", _prose(finding.message))
    if finding.help:
        yield from ("", f"Help: {_prose(finding.help)}")


def _of_code(cause: Cause, report: CheckReport) -> Iterator[str]:
    finding, releases = cause.finding, _escaped(summary.releases_at(cause.positions, report))
    yield from ("", f"**{finding.severity}** `{finding.code}` in vLLM {releases}: {_prose(cause.headline)}", "")
    for where, detail in cause.place_lines():
        yield f"- {_cell(where)}" + (f": {_prose(detail)}" if detail and len(cause.places) > 1 else "")
    for label, text in cause.notes():
        is_code = (label, text) in finding.labelled_signatures
        yield from ("", f"{label.capitalize()}: {_cell(text) if is_code else _prose(text)}")


def _diff(finding: Finding) -> Iterator[str]:
    if finding.diff:
        # Longer than any run of backticks in the diff, so that none of them can close it.
        longest_run = max(map(len, re.findall("`+", finding.diff)), default=0)
        fence = "`" * max(3, longest_run + 1)
        yield from ("", "<details><summary>Upstream diff</summary>", "", f"{fence}diff")
        yield from map(plain, finding.diff.rstrip("\n").split("\n"))
        yield from (fence, "", "</details>")


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _cell(text: str) -> str:
    """As code, unless it has something that could end the code span or the cell, or pass for a tag."""
    return _escaped(text) if re.search(r"[`|\\]|<[A-Za-z/!]|]\(", text) else f"`{plain(text)}`"


def _prose(message: str) -> str:
    """Our messages mark code with backticks. Whatever users' own backticks do to the pairing, each part is safe."""
    return "".join(
        _cell(part) if index % 2 and part else _escaped(part) for index, part in enumerate(message.split("`"))
    )


def _escaped(text: str) -> str:
    """Text that GitHub shows as it is: no markup, link or mention."""
    escaped = re.sub(r"[\\`*_\[\]|#~$!]|(?<=:)/(?=/)|(?<=www)\.", r"\\\g<0>", plain(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "@&#8203;")
