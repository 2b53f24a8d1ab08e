"""`mlu-patcher new`."""

from pathlib import Path

import click

from mlu_patcher.analysis.release import Release
from mlu_patcher.cli import options, terminal
from mlu_patcher.cli.writing import how_to_register, show_changes
from mlu_patcher.convert.new import start_patch
from mlu_patcher.convert.placement import Destination
from mlu_patcher.manifest.patch import ACTIONS, DEFAULT


@click.command("new")
@click.argument("target")
@click.option(
    "--in",
    "folder",
    metavar="DIR",
    type=click.Path(path_type=Path),
    default="patches",
    show_default=True,
    help="The set to add to.",
)
@click.option(
    "--action", type=click.Choice(list(ACTIONS)), default=str(DEFAULT), show_default=True, help="What the patch does."
)
@options.one_vllm
@options.fetching
def command(target: str, folder: Path, action: str, spec: str | None, offline: bool, repo: Path | None) -> None:
    """Write a manifest entry and a starting replacement or edit for TARGET, such as module:Class.method."""
    name = options.target(target)
    destination = Destination(folder, Release(options.releases(offline, repo).one(spec)), terminal.warn)
    started = start_patch(name, action, destination)
    show_changes(started.changes)
    started.changes.write()
    terminal.show([*map(terminal.prose, started.remarks), *how_to_register(destination)])
