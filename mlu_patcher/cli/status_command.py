import sys
from collections.abc import Iterator
from pathlib import Path

import click

from mlu_patcher.cli import options, terminal
from mlu_patcher.cli.list_command import label
from mlu_patcher.cli.terminal import bold, coloured, counted, plain
from mlu_patcher.runtime.report.probe import probe
from mlu_patcher.runtime.report.reports import Report, disagreements, read_reports


@click.command("status")
@click.option(
    "--from",
    "folder",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Compare the reports in a service's MLU_PATCHER_REPORT_DIR.",
)
@options.output_format("json")
def command(folder: Path | None, output: str) -> None:
    """Import the targets for real and report, or compare the processes of a running service."""
    if folder:
        reports = read_reports(folder)
        problems = list(disagreements(reports))
        data: dict[str, object] = {"processes": [report.as_json() for report in reports]}
        lines = _side_by_side(reports)
    else:
        report, problems = probe()
        data, lines = report.as_json(), _one(report)
    if output == "json":
        terminal.show_json({**data, "problems": problems})
    else:
        terminal.show([*lines, *(f"{coloured('error')}: {plain(problem)}" for problem in problems)])
    sys.exit(bool(problems))


def _one(report: Report) -> Iterator[str]:
    yield from terminal.table(
        [[coloured(r.state), plain(r.set), plain(label(r.id, r.target)), plain(r.detail)] for r in report.patches]
    )
    applied = sum(record.state == "applied" for record in report.patches)
    yield plain(
        f"{applied} of {counted(len(report.patches), 'patch')} applied to vLLM {report.vllm}; digest {report.digest}."
    )


def _side_by_side(reports: list[Report]) -> Iterator[str]:
    states: dict[tuple[str, str, int], dict[int, str]] = {}
    for column, report in enumerate(reports):
        for record in report.patches:
            name = (record.set, label(record.id, record.target))
            repeat = next(n for n in range(len(report.patches)) if column not in states.get((*name, n), {}))
            states.setdefault((*name, repeat), {})[column] = record.state
    rows = [
        [bold(title), *(plain(getattr(report, title)) for report in reports)]
        for title in ("process", "host", "pid", "time", "digest")
    ]
    shown = {name: found for name, found in states.items() if list(found.values()) != ["skipped"] * len(reports)}
    rows += [
        [plain(name), *(coloured(found.get(n, "-")) for n in range(len(reports)))]
        for (_, name, _), found in shown.items()
    ]
    yield from terminal.table(rows)
    agreement = "the same digest" if len({report.digest for report in reports}) == 1 else "different digests"
    uneven = [found for found in shown.values() if {"applied", "skipped"} <= set(found.values())]
    if uneven:
        yield f"{coloured('warning')}: {counted(len(uneven), 'patch')} applied in some processes and skipped in others"
    hidden = counted(len(states) - len(shown), "patch")
    yield f"{counted(len(reports), 'process')} with {agreement}; {hidden} skipped in all."
