"""`mlu-patcher status`: the reports of one process, or of a service's."""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import click

from mlu_patcher.cli import options, patch_rows, terminal
from mlu_patcher.cli.layout import StackedRow
from mlu_patcher.cli.patch_rows import label, rank
from mlu_patcher.cli.terminal import bold, coloured, consecutive, counted, message, plain, prose
from mlu_patcher.manifest.discovery import SHIPPED_SETS
from mlu_patcher.runtime.report.probe import probe
from mlu_patcher.runtime.report.reports import (
    Report,
    by_patch,
    disagreements,
    never_called,
    read_reports,
    sets_not_applied,
    unported,
)
from mlu_patcher.runtime.report.states import Record

_HEADINGS = ("process", "host", "pid", "time", "digest")
PatchRecords = dict[int, Record]  # One patch's record in each report that has one, by the report's position.


@click.command("status")
@click.option(
    "--from",
    "folder",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Compare the reports in a service's MLU_PATCHER_REPORT_DIR.",
)
@click.option(
    "--strict", is_flag=True, help="With --from: also fail for a patch that is unported, or tracked and never called."
)
@patch_rows.set_option
@options.output_format("json")
def command(folder: Path | None, strict: bool, set_names: tuple[str, ...], output: str) -> None:
    """Import the targets for real and report, or compare the processes of a running service."""
    if strict and not folder:
        raise click.UsageError("--strict needs --from DIR: only a service that has run knows what was called")
    advice = []
    if folder:
        reports = read_reports(folder)
        problems = list(disagreements(reports))
        problems += [f"no patch of the set `{name}` was applied" for name in sets_not_applied(reports, set_names)]
        reports = _narrowed(reports, set_names)
        uncalled = list(map(_never_called, never_called(reports)))
        warnings = [*map(_unported, unported(reports)), *uncalled]
        problems += warnings if strict else []
        if strict and uncalled:
            advice.append("help: if this workload need not call a patch, disable it or give it `ignore: [uncalled]`")
        if strict and not _tracks_calls(reports):
            terminal.warn("no process tracked its calls: start the service with MLU_PATCHER_TRACK_CALLS=1")
        data: dict[str, object] = {"processes": [report.as_json() for report in reports]}
        lines = of_a_service(reports, [] if strict else warnings, set_names)
    else:
        if sys.stderr.isatty():  # No spinner: vLLM writes to the same terminal as it is imported.
            terminal.show(["Importing vLLM and the targets..."], to_stderr=True)
        report, problems = probe()
        (report,) = _narrowed([report], set_names)
        data, lines = report.as_json(), of_one_process(report)
    if output == "json":
        terminal.show_json({**data, "problems": problems})
    else:
        errors = [terminal.message("error", problem) for problem in problems]
        terminal.show([*lines, *errors, *map(terminal.prose, advice)])
    sys.exit(bool(problems))


def _narrowed(reports: list[Report], set_names: tuple[str, ...]) -> list[Report]:
    """Problems are gathered before this, since a failure in any set is the whole service's."""
    if not set_names:
        return reports
    if not any(report.error for report in reports):  # Such a process cannot tell which sets there are.
        patch_rows.require_sets(set_names, {record.set for report in reports for record in report.patches})
    return [replace(report, patches=[one for one in report.patches if one.set in set_names]) for report in reports]


def _tracks_calls(reports: list[Report]) -> bool:
    return any(record.called is not None for report in reports for record in report.patches)


def _unported(record: Record) -> str:
    return f"`{record.set}/{record.id}` is unported: it {record.detail}"


def _never_called(record: Record) -> str:
    cause = ": no process imported its target" if record.state == "pending" else ""
    return f"`{record.set}/{record.id}` was never called{cause}"


def of_one_process(report: Report) -> Iterator[str]:
    records = sorted(report.patches, key=lambda record: _rank({0: record}, 1))
    rows = [[coloured(one.state), plain(one.set), _name(one), plain(one.detail)] for one in records]
    entries = [
        StackedRow(coloured(one.state), _name(one), [_with_detail(plain(one.set), one.detail)]) for one in records
    ]
    yield from terminal.table(rows, entries)
    applied = sum(record.state == "applied" for record in records)
    tally = f"{applied} of {counted(len(records), 'patch')} applied"
    yield prose(f"{tally} to vLLM {report.vllm}; digest {report.digest}.")


def of_a_service(reports: list[Report], warnings: list[str], named_sets: Collection[str]) -> Iterator[str]:
    patches = sorted(by_patch(reports).values(), key=lambda records: _rank(records, len(reports)))
    skipped = [records for records in patches if _is_skipped_in_all(records, len(reports))]
    shown = [records for records in patches if named_sets or not _is_for_other_setups(records, len(reports))]
    headings = [[bold(title), *(plain(getattr(report, title)) for report in reports)] for title in _HEADINGS]
    rows = [[_name(_first(row)), *(_cell(row.get(column)) for column in range(len(reports)))] for row in shown]
    if terminal.fits([*headings, *rows]):
        yield from terminal.table([*headings, *rows])
    else:
        yield from (*_numbered_processes(reports), "")
        yield from terminal.stack([_summary(records, len(reports)) for records in shown])
    yield from (message("warning", warning) for warning in [*_unevenness(shown), *warnings])
    yield from (message("note", remark) for remark in _remarks(shown))
    agreement = "the same digest" if len({report.digest for report in reports}) == 1 else "different digests"
    yield prose(
        f"{counted(len(reports), 'process')} with {agreement}; {counted(len(skipped), 'patch')} skipped in all."
    )


def _numbered_processes(reports: list[Report]) -> Iterator[str]:
    rows = [[bold("#"), *map(bold, _HEADINGS)]]
    entries = []
    for number, report in enumerate(reports, 1):
        rows.append([f"#{number}", *(plain(getattr(report, title)) for title in _HEADINGS)])
        name = f"{bold(report.process)} on {plain(report.host)}"
        entries.append(
            StackedRow(f"#{number}", name, [plain(f"pid {report.pid}, digest {report.digest}, {report.time}")])
        )
    return terminal.table(rows, entries)


def _summary(records: PatchRecords, processes: int) -> StackedRow:
    """The processes are grouped by what became of the patch, so any number of them fits."""
    groups: dict[tuple[str, str], list[int]] = defaultdict(list)
    for position in range(processes):
        record = records.get(position)
        reason = record.detail if record and record.state == "skipped" else ""  # Other details get lines of their own.
        groups[_cell(record) if record else "absent", reason].append(position + 1)
    details = []
    for (cell, reason), numbers in groups.items():
        where = "all" if len(groups) == 1 else _spans(numbers)
        details.append(_with_detail(f"{cell} in {where}", reason))
    first = _first(records)
    problem = next((record.state for record in records.values() if record.is_problem), None)
    state = coloured(problem or first.state) if problem or _agree(records, processes) else coloured("mixed", "warning")
    return StackedRow(state, _name(first), [f"{plain(first.set)}: {'; '.join(details)}"])


def _spans(numbers: list[int]) -> str:
    """Such as "#1, #3-8"."""
    return ", ".join(f"#{run[0]}" if len(run) == 1 else f"#{run[0]}-{run[-1]}" for run in consecutive(numbers))


def _rank(records: PatchRecords, processes: int) -> tuple[bool, ...]:
    """A failure comes before a patch on which the processes only differ."""
    has_failed = any(record.is_problem for record in records.values())
    is_problem = has_failed or len(records) < processes or _is_uneven(records)
    return not has_failed, *rank(_first(records).set, is_problem=is_problem, is_in="applied" in _states(records))


def _is_skipped_in_all(records: PatchRecords, processes: int) -> bool:
    return _states(records).count("skipped") == processes


def _is_for_other_setups(records: PatchRecords, processes: int) -> bool:
    """A shipped patch that no process has is only counted. The user's own would be missed."""
    return _first(records).set in SHIPPED_SETS and _is_skipped_in_all(records, processes)


def _agree(records: PatchRecords, processes: int) -> bool:
    return len(records) == processes and len(set(_states(records))) == 1


def _is_uneven(records: PatchRecords) -> bool:
    return {"applied", "skipped"} <= set(_states(records))


def _unevenness(patches: list[PatchRecords]) -> Iterator[str]:
    if uneven := list(filter(_is_uneven, patches)):
        yield f"{counted(len(uneven), 'patch')} applied in some processes and skipped in others"


def _remarks(patches: list[PatchRecords]) -> list[str]:
    """What the processes say about patches that did apply, such as `no-effect`, each once."""
    applied = [record for records in patches for record in records.values() if record.state == "applied"]
    return list(dict.fromkeys(f"`{record.set}/{record.id}`: {record.detail}" for record in applied if record.detail))


def _first(records: PatchRecords) -> Record:
    return next(iter(records.values()))


def _states(records: PatchRecords) -> list[str]:
    return [record.state for record in records.values()]


def _name(record: Record) -> str:
    return plain(label(record.id, record.target))


def _with_detail(text: str, detail: str) -> str:
    return f"{text}: {plain(detail)}" if detail else text


def _cell(record: Record | None) -> str:
    if record is None:
        return "-"
    if record.state != "applied" or record.called is None:
        return coloured(record.state)
    return f"{coloured(record.state)}, {'called' if record.called else 'not called'}"
