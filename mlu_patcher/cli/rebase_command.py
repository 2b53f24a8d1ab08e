import sys
from collections import Counter
from pathlib import Path

import click

from mlu_patcher.authoring.rebase import rebase
from mlu_patcher.check.subject import load_subject
from mlu_patcher.check.workspace import Baselines
from mlu_patcher.cli import options, terminal
from mlu_patcher.cli.diagnostics import diagnostic
from mlu_patcher.cli.terminal import coloured, counted, plain
from mlu_patcher.cli.writing import show_changes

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
            heading = diagnostic(
                "error", "", f"needs a person: {outcome.detail}", outcome.patch.location_of("target"), []
            )
            details = [*map(plain, outcome.conflict.splitlines()), *terminal.diff_lines(outcome.diff or "")]
            terminal.show([*heading, *(f"    {line}" for line in details), ""])
    rows = [
        [coloured(o.verdict, _MEANINGS.get(o.verdict)), plain(o.patch.id), plain(o.detail) * (o.verdict != "manual")]
        for o in rebased.outcomes
    ]
    counts = Counter(outcome.verdict for outcome in rebased.outcomes)
    tally = ", ".join(f"{number} {verdict}" for verdict, number in sorted(counts.items()))
    files = counted(len(rebased.changes.changed), "file")
    done = (
        "Nothing to write."
        if not rebased.changes.changed
        else f"Wrote {files}."
        if write
        else f"--write would change {files}."
    )
    terminal.show(
        [
            *terminal.table(rows),
            terminal.bold(f"{counted(len(rows), 'patch')} to vLLM {release.label}: {tally}. {done}"),
        ]
    )
    sys.exit(bool(counts["manual"]))
