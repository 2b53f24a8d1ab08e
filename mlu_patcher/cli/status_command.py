import sys
from collections.abc import Iterator
from pathlib import Path

import click

from mlu_patcher.cli import options, terminal
from mlu_patcher.cli.list_command import label
from mlu_patcher.cli.terminal import bold, coloured, counted, plain
from mlu_patcher.runtime.report.probe import probe
from mlu_patcher.runtime.report.record import Record
from mlu_patcher.runtime.report.reports import Report, by_patch, disagreements, never_called, read_reports

_HEADINGS = ("process", "host", "pid", "time", "digest")


@click.command("status")
@click.option(
    "--from",
    "folder",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Compare the reports in a service's MLU_PATCHER_REPORT_DIR.",
)
@click.option("--strict", is_flag=True, help="With --from: also fail for a tracked patch that no process called.")
@options.output_format("json")
def command(folder: Path | None, strict: bool, output: str) -> None:
    """Import the targets for real and report, or compare the processes of a running service."""
    if strict and not folder:
        raise click.UsageError("--strict needs --from DIR: only a service that has run knows what was called")
    advice = []
    if folder:
        reports = read_reports(folder)
        problems = list(disagreements(reports))
        uncalled = list(map(_never_called, never_called(reports)))
        if strict and uncalled:
            problems += uncalled
            advice.append("help: if this workload need not call a patch, disable it or give it `ignore: [uncalled]`")
        if strict and not _tracks_calls(reports):
            terminal.warn("no process tracked its calls: start the service with MLU_PATCHER_TRACK_CALLS=1")
        data: dict[str, object] = {"processes": [report.as_json() for report in reports]}
        lines = _side_by_side(reports, [] if strict else uncalled)
    else:
        report, problems = probe()
        data, lines = report.as_json(), _one(report)
    if output == "json":
        terminal.show_json({**data, "problems": problems})
    else:
        terminal.show([*lines, *(f"{coloured('error')}: {plain(problem)}" for problem in problems), *advice])
    sys.exit(bool(problems))


def _one(report: Report) -> Iterator[str]:
    yield from terminal.table(
        [[coloured(r.state), plain(r.set), plain(label(r.id, r.target)), plain(r.detail)] for r in report.patches]
    )
    applied = sum(record.state == "applied" for record in report.patches)
    yield plain(
        f"{applied} of {counted(len(report.patches), 'patch')} applied to vLLM {report.vllm}; digest {report.digest}."
    )


def _side_by_side(reports: list[Report], warnings: list[str]) -> Iterator[str]:
    patches = list(by_patch(reports).values())
    shown = [records for records in patches if _states(records).count("skipped") < len(reports)]
    headings = [[bold(title), *(plain(getattr(report, title)) for report in reports)] for title in _HEADINGS]
    yield from terminal.table([*headings, *(_row(records, len(reports)) for records in shown)])
    for warning in [*_unevenness(shown), *warnings]:
        yield f"{coloured('warning')}: {plain(warning)}"
    for remark in _remarks(shown):
        yield f"{coloured('note')}: {plain(remark)}"
    agreement = "the same digest" if len({report.digest for report in reports}) == 1 else "different digests"
    hidden = counted(len(patches) - len(shown), "patch")
    yield f"{counted(len(reports), 'process')} with {agreement}; {hidden} skipped in all."


def _row(records: dict[int, Record], columns: int) -> list[str]:
    first = next(iter(records.values()))
    return [plain(label(first.id, first.target)), *(_cell(records.get(column)) for column in range(columns))]


def _unevenness(patches: list[dict[int, Record]]) -> Iterator[str]:
    if uneven := [records for records in patches if {"applied", "skipped"} <= set(_states(records))]:
        yield f"{counted(len(uneven), 'patch')} applied in some processes and skipped in others"


def _remarks(patches: list[dict[int, Record]]) -> list[str]:
    """What the processes say about patches that did apply, such as `no-effect`, each once."""
    applied = [record for records in patches for record in records.values() if record.state == "applied"]
    return list(dict.fromkeys(f"`{record.set}/{record.id}`: {record.detail}" for record in applied if record.detail))


def _states(records: dict[int, Record]) -> list[str]:
    return [record.state for record in records.values()]


def _cell(record: Record | None) -> str:
    if record is None:
        return "-"
    if record.state != "applied" or record.called is None:
        return coloured(record.state)
    return f"{coloured(record.state)}, {'called' if record.called else 'not called'}"


def _tracks_calls(reports: list[Report]) -> bool:
    return any(record.called is not None for report in reports for record in report.patches)


def _never_called(record: Record) -> str:
    cause = ": no process imported its target" if record.state == "pending" else ""
    return f"`{record.set}/{record.id}` was never called{cause}"
