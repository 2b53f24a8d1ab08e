"""`mlu-patcher status`."""

import sys
from dataclasses import replace
from pathlib import Path

import click

from mlu_patcher.cli import options, patch_rows, status_text, terminal
from mlu_patcher.runtime.report.probe import probe
from mlu_patcher.runtime.report.reports import (
    Report,
    disagreements,
    never_called,
    read_reports,
    sets_not_applied,
    unported,
)
from mlu_patcher.runtime.report.states import Record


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
        lines = status_text.of_a_service(reports, [] if strict else warnings, set_names)
    else:
        if sys.stderr.isatty():  # No spinner: vLLM writes to the same terminal as it is imported.
            terminal.show(["Importing vLLM and the targets..."], to_stderr=True)
        report, problems = probe()
        (report,) = _narrowed([report], set_names)
        data, lines = report.as_json(), status_text.of_one_process(report)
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
