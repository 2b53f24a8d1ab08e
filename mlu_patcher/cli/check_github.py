"""A report as annotations for GitHub Actions."""

from collections.abc import Iterator

from mlu_patcher.check.findings import Finding
from mlu_patcher.check.report import CheckReport
from mlu_patcher.cli import check_summary as summary
from mlu_patcher.cli.terminal import plain
from mlu_patcher.manifest.problems import Location, short_path

_GITHUB_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}


def render(report: CheckReport) -> Iterator[str]:
    for entry in summary.entries(report):
        releases = summary.releases_at(entry.positions, report)
        if isinstance(entry, summary.Folded):
            yield _annotation(entry.finding, entry.finding.location_in(entry.patch), releases)
        else:
            yield from (_annotation(finding, where, releases) for (where, _), finding in entry.places.items())
    yield from (f"::notice::{_data(remark)}" for remark in [*summary.remarks(report), summary.closing_count(report)])


def _annotation(finding: Finding, where: Location, releases: str) -> str:
    title = f"{finding.code} (vLLM {releases})"
    properties = (
        f"file={_property(short_path(where.file))},line={where.line},col={where.column},title={_property(title)}"
    )
    lines = [finding.message, *(f"{label}: {text}" for label, text in finding.labelled_signatures)]
    if finding.help:
        lines.append(f"help: {finding.help}")
    if finding.diff:
        lines += finding.diff.splitlines()
    return f"::{_GITHUB_LEVELS[finding.severity]} {properties}::" + "%0A".join(map(_data, lines))


def _data(text: str) -> str:
    """Text escaped so that it stays within one workflow command."""
    return plain(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
