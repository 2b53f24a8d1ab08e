"""`mlu-patcher rebase`."""

import gc
import sys
from pathlib import Path

import click

from mlu_patcher.activity import announce
from mlu_patcher.analysis.loading import load_with_lock
from mlu_patcher.analysis.release import Baselines
from mlu_patcher.cli import options, rebase_report, terminal
from mlu_patcher.cli.rebase_report import Summary
from mlu_patcher.rebase.markers import write_markers
from mlu_patcher.rebase.pipeline import rebase_in_place
from mlu_patcher.rebase.variants import rebase


@click.command("rebase")
@options.paths
@click.option("--to", "spec", metavar="SPEC", required=True, help=f"The vLLM to carry them to: {options.SPEC_FORMS}.")
@click.option("--in-place", is_flag=True, help="Rewrite the code for the new release, and leave the old one behind.")
@click.option(
    "--based-on",
    metavar="SPEC",
    help="With --in-place: the vLLM that the code works with today, by default as the lock file says.",
)
@click.option("--markers", is_flag=True, help="With --in-place: write conflicts into the files, as git does.")
@click.option("--dry-run", is_flag=True, help="With --in-place: only show the changes.")
@click.option("--write", is_flag=True, help="Write the variants; without it they are only shown.")
@click.option("--diff", is_flag=True, help="Show the whole diff, also when it is written.")
@options.fetching
@options.output_format("json", "markdown")
def command(
    paths: tuple[Path, ...],
    spec: str,
    in_place: bool,
    based_on: str | None,
    markers: bool,
    dry_run: bool,
    write: bool,
    diff: bool,
    offline: bool,
    repo: Path | None,
    output: str,
) -> None:
    """Carry patches, or a whole plugin, over to another vLLM.

    Patches gain variants, and keep the releases that they support. With --in-place the files are rewritten instead.
    """
    if not in_place and (based_on is not None or markers):
        raise click.UsageError("--based-on and --markers need --in-place")
    if write and dry_run:
        raise click.UsageError("--write and --dry-run contradict each other")
    if based_on is not None and not paths:
        raise click.UsageError("--based-on needs a PATH, such as your plugin's package")
    project = load_with_lock(paths, based_on, terminal.warn, as_plugin=in_place)
    releases = options.releases(offline, repo)
    release, baselines = releases.one(spec), Baselines(releases)
    if project.based_on is not None:
        baselines.open_todays(project.based_on)
    announce(f"Rebasing to vLLM {release.label}")
    gc.disable()  # Nearly all of its syntax trees are in use to the end, and each search of them takes a second.
    result = (rebase_in_place if in_place else rebase)(project, release, baselines)
    if markers:
        write_markers(result)
    writes = write or (in_place and not dry_run)
    if writes:
        result.changes.write()
    summary = Summary(
        result, release.label, wrote=writes, in_place=in_place, shows_diff=diff or not writes, has_markers=markers
    )
    if output == "json":
        terminal.show_json(rebase_report.as_json(summary))
    else:
        terminal.show(rebase_report.markdown(summary) if output == "markdown" else rebase_report.render(summary))
    sys.exit(summary.needs_a_person)
