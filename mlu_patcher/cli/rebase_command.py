"""`mlu-patcher rebase`."""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from mlu_patcher.authoring.rebase import rebase
from mlu_patcher.authoring.verdicts import CarryResult
from mlu_patcher.check.subject import load_subject
from mlu_patcher.check.workspace import Baselines
from mlu_patcher.cli import options, terminal
from mlu_patcher.cli.diagnostics import diagnostic
from mlu_patcher.cli.terminal import coloured, counted, plain
from mlu_patcher.cli.writing import show_changes, what_was_written

_MEANINGS = {"widened": "ok", "variant": "ok", "obsolete": "note", "manual": "error"}


@click.command("rebase")
@options.paths
@click.option("--to", "spec", metavar="SPEC", required=True, help=f"The vLLM to carry them to: {options.SPEC_FORMS}.")
@click.option("--write", is_flag=True, help="Write the changes; without it they are only shown.")
@options.fetching
def command(paths: tuple[Path, ...], spec: str, write: bool, offline: bool, repo: Path | None) -> None:
    """Carry patches over to another vLLM, keeping the releases that they support."""
    releases = options.releases(offline, repo)
    subject, release = load_subject(paths, terminal.warn), releases.one(spec)
    rebased = rebase(subject, release, Baselines(releases))
    show_changes(rebased.changes)
    if write:
        rebased.changes.write()
    for outcome in rebased.outcomes:
        if outcome.verdict == "manual":
            terminal.show(_manual_work(outcome))
    rows = [_row(outcome) for outcome in rebased.outcomes]
    counts = Counter(outcome.verdict for outcome in rebased.outcomes)
    tally = ", ".join(f"{number} {verdict}" for verdict, number in sorted(counts.items()))
    written = what_was_written(len(rebased.changes.changed), wrote=write)
    closing = f"{counted(len(rows), 'patch')} to vLLM {release.label}: {tally}. {written}"
    terminal.show([*terminal.table(rows), terminal.bold(closing)])
    sys.exit(bool(counts["manual"]))


def _manual_work(outcome: CarryResult) -> Iterator[str]:
    """Why a patch needs a person, with the conflict and upstream's diff to work from."""
    yield from diagnostic("error", "", f"needs a person: {outcome.detail}", outcome.patch.location_of("target"), [])
    for line in [*map(plain, outcome.conflict.splitlines()), *terminal.diff_lines(outcome.diff or "")]:
        yield f"    {line}"
    yield ""


def _row(outcome: CarryResult) -> list[str]:
    # The detail of a manual patch is shown in full above the table.
    detail = "" if outcome.verdict == "manual" else plain(outcome.detail)
    return [coloured(outcome.verdict, _MEANINGS.get(outcome.verdict)), plain(outcome.patch.id), detail]
