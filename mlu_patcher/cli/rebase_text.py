"""The outcome of `rebase` for the terminal: the summary and what needs a decision first, the diff last."""

from collections.abc import Iterator

from mlu_patcher.authoring.verdicts import CarryResult
from mlu_patcher.check.findings import Finding
from mlu_patcher.cli import terminal
from mlu_patcher.cli.check_causes import Cause
from mlu_patcher.cli.diagnostics import heading, place
from mlu_patcher.cli.rebase_summary import Summary, place_of, stale_line
from mlu_patcher.cli.terminal import coloured, conclusion, plain

_MEANINGS = {"widened": "ok", "variant": "ok", "moved": "ok", "obsolete": "note", "manual": "error"}
_MOST_PLACES = 4
_LONGEST_LIST = 25
_MOST_WITH_DIFFS = 3  # With more patches for a person than this, their diffs are shown on request.


def render(summary: Summary) -> Iterator[str]:
    yield from map(conclusion, summary.opening())
    for section in (_manual(summary), _left(summary), _conflicts(summary), _cautions(summary), _patches(summary)):
        if lines := list(section):
            yield from ("", *lines)
    for diff in summary.result.changes.diffs() if summary.shows_diff else ():
        yield from ("", *terminal.diff_lines(diff))
    if not summary.in_place:  # A row for every patch may have pushed it off the screen, and scripts read the last line.
        yield from ("", *map(conclusion, summary.opening()))


def _manual(summary: Summary) -> Iterator[str]:
    shows_details = summary.shows_diff or len(summary.manual) <= _MOST_WITH_DIFFS
    for outcome in summary.manual:
        yield heading("error", "", f"needs a person: {outcome.detail}")
        yield place(outcome.patch.location_of("target"), outcome.patch.id)
        if shows_details:
            details = [*map(plain, outcome.conflict.splitlines()), *terminal.diff_lines(outcome.diff or "")]
            yield from (f"    {line}" for line in details if line)


def _left(summary: Summary) -> Iterator[str]:
    for cause in (cause for cause in summary.causes if not cause.finding.diff):
        finding = cause.finding
        yield heading(finding.severity, finding.code, "; ".join(filter(None, [cause.headline, cause.advice])))
        yield from _places(cause)


def _places(cause: Cause) -> Iterator[str]:
    lines = list(cause.place_lines())
    shown = lines if len(lines) <= _MOST_PLACES else lines[: _MOST_PLACES - 1]
    for where, detail in shown:
        yield place(where, detail if len(cause.places) > 1 else "")
    if len(shown) < len(lines):
        yield f"  --> and {len(lines) - len(shown)} more: see `--format markdown`"


def _conflicts(summary: Summary) -> Iterator[str]:
    lines = [line for cause in summary.causes if cause.finding.diff for line in _stale_lines(cause)]
    advice = (
        "search for `<<<<<<<`, which shifts the lines below"
        if summary.has_markers
        else "`--markers` marks the conflicts"
    )
    title = heading("warning", "copy-stale", f"these copies are not merged; {advice}")
    return _list(title, lines)


def _stale_lines(cause: Cause) -> Iterator[str]:
    """Copies in one file that are left for the same reason share a line."""
    alike: dict[tuple[object, str], list[Finding]] = {}
    for (where, _), finding in sorted(cause.places.items(), key=lambda place: place[0]):
        alike.setdefault((where.file, finding.help), []).append(finding)
    for first, *others in alike.values():
        yield stale_line(first) + (f" (and {len(others)} more in this file)" if others else "")


def _cautions(summary: Summary) -> Iterator[str]:
    copies = summary.copies
    notes = {
        "merged code that may be specific to CUDA": [
            f"{place_of(one)}: {one.for_cuda}" for one in copies if one.for_cuda
        ],
        "these are now called in another way, so look at your own calls": [
            place_of(one) for one in copies if one.is_called_otherwise
        ],
        "these classes have gained upstream's new methods, which may not suit your device": [
            f"{place_of(one)}: {one.new_methods}" for one in copies if one.new_methods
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
    shown = [one for one in summary.result.patches if not summary.in_place or (one.verdict != "manual" and one.detail)]
    return terminal.table(list(map(_row, shown)))


def _row(outcome: CarryResult) -> list[str]:
    detail = "" if outcome.verdict == "manual" else plain(outcome.detail)  # That is shown in full above.
    return [coloured(outcome.verdict, _MEANINGS.get(outcome.verdict)), plain(outcome.patch.id), detail]
