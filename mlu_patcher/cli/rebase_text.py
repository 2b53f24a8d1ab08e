"""The outcome of `rebase` for the terminal: the summary and what needs a decision first, the diff last."""

from collections.abc import Iterator

from mlu_patcher.authoring.verdicts import CarryResult
from mlu_patcher.cli import terminal
from mlu_patcher.cli.check_causes import Cause
from mlu_patcher.cli.diagnostics import heading
from mlu_patcher.cli.rebase_summary import Summary, place_of
from mlu_patcher.cli.terminal import bold, coloured, plain
from mlu_patcher.manifest.problems import short_path

_MEANINGS = {"widened": "ok", "variant": "ok", "moved": "ok", "obsolete": "note", "manual": "error"}
_MOST_PLACES = 3
_MOST_WITH_DIFFS = 3  # With more patches for a person than this, their diffs are shown on request.


def render(summary: Summary) -> Iterator[str]:
    yield from map(bold, summary.opening())
    for section in (_manual(summary), _left(summary), _conflicts(summary), _cautions(summary), _patches(summary)):
        if lines := list(section):
            yield from ("", *lines)
    for diff in summary.result.changes.diffs() if summary.shows_diff else ():
        yield from ("", *terminal.diff_lines(diff))


def _manual(summary: Summary) -> Iterator[str]:
    shows_details = summary.shows_diff or len(summary.manual) <= _MOST_WITH_DIFFS
    for outcome in summary.manual:
        yield heading("error", "", f"needs a person: {outcome.detail}")
        yield plain(f"  --> {outcome.patch.location_of('target')}: {outcome.patch.id}")
        if shows_details:
            details = [*map(plain, outcome.conflict.splitlines()), *terminal.diff_lines(outcome.diff or "")]
            yield from (f"    {line}" for line in details if line)


def _left(summary: Summary) -> Iterator[str]:
    for cause in (cause for cause in summary.causes if not cause.finding.diff):
        finding = cause.finding
        yield heading(
            finding.severity, finding.code, f"{cause.headline}; {finding.help}" if finding.help else cause.headline
        )
        yield from _places(cause)


def _places(cause: Cause) -> Iterator[str]:
    lines = list(cause.place_lines())
    for where, detail in lines[:_MOST_PLACES]:
        yield plain(f"  --> {where}: {detail}" if detail and len(cause.places) > 1 else f"  --> {where}")
    if len(lines) > _MOST_PLACES:
        yield f"  --> and {len(lines) - _MOST_PLACES} more, which `check` lists"


def _conflicts(summary: Summary) -> Iterator[str]:
    stale = [finding for cause in summary.causes if cause.finding.diff for finding in cause.places.values()]
    if stale:
        yield heading("warning", "copy-stale", "these copies are not merged; `--markers` marks the conflicts")
    for finding in stale:
        assert finding.location is not None
        yield plain(
            f"  --> {short_path(finding.location.file)}:{finding.location.line}: {finding.help or finding.message}"
        )


def _cautions(summary: Summary) -> Iterator[str]:
    if for_cuda := [mend for mend in summary.copies if mend.for_cuda]:
        yield heading("note", "", "merged code that may be specific to CUDA")
        yield from (plain(f"  --> {place_of(mend)}: {mend.for_cuda}") for mend in for_cuda)
    if partial := [mend for mend in summary.copies if mend.passed_over]:
        yield heading("note", "", "upstream also changed parts that your copies have dropped, and now has")
        yield from (plain(f"  --> {place_of(mend)}: `{mend.passed_over}`") for mend in partial)


def _patches(summary: Summary) -> Iterator[str]:
    """In place, those that only got a new guard are left out."""
    shown = [one for one in summary.result.patches if not summary.in_place or (one.verdict != "manual" and one.detail)]
    return terminal.table(list(map(_row, shown)))


def _row(outcome: CarryResult) -> list[str]:
    detail = "" if outcome.verdict == "manual" else plain(outcome.detail)  # That is shown in full above.
    return [coloured(outcome.verdict, _MEANINGS.get(outcome.verdict)), plain(outcome.patch.id), detail]
