"""`mlu-patcher import`."""

from collections.abc import Iterator
from pathlib import Path

import click

from mlu_patcher.activity import announce
from mlu_patcher.authoring.backporting.backport import Backport
from mlu_patcher.authoring.backporting.diffs import is_diff, read_diffs
from mlu_patcher.authoring.backporting.forks import read_fork
from mlu_patcher.authoring.changes import Changes
from mlu_patcher.authoring.importing.convert import Conversion
from mlu_patcher.authoring.placement import Destination, baseline_remarks
from mlu_patcher.check.workspace import Baselines, Workspace
from mlu_patcher.cli import import_changes, import_report, options, terminal
from mlu_patcher.cli.terminal import prose
from mlu_patcher.cli.writing import how_to_register, show_changes, what_was_written


@click.command("import")
@click.argument("sources", metavar="[SOURCE]...", nargs=-1, type=click.Path(path_type=Path))
@click.option("--fork", metavar="DIR", type=click.Path(path_type=Path), help="An edited copy of vLLM to convert.")
@click.option("--out", metavar="DIR", required=True, type=click.Path(path_type=Path), help="Where the manifests go.")
@options.one_vllm
@click.option("--write", is_flag=True, help="Also remove the converted statements from the source.")
@click.option("--diff", "shows_diff", is_flag=True, help="Also show all that is written, as a diff.")
@options.fetching
@options.output_format("json")
def command(
    sources: tuple[Path, ...],
    fork: Path | None,
    out: Path,
    spec: str | None,
    write: bool,
    shows_diff: bool,
    offline: bool,
    repo: Path | None,
    output: str,
) -> None:
    """Convert monkey-patching code, a diff on vLLM (*.patch, *.diff) or a fork into manifests, running none of it."""
    diffs = list(filter(is_diff, sources))
    if sum(map(bool, [diffs, len(sources) - len(diffs), fork])) != 1:
        raise click.UsageError("name one kind of SOURCE: a plugin's code, diffs, or --fork DIR")
    releases, changes = options.releases(offline, repo), Changes()
    destination = Destination(out, Workspace(releases.one(spec), changes.drafts), terminal.warn)
    if diffs or fork:
        _import_changes(diffs, fork, destination, changes, output, shows_diff=shows_diff)
        return
    conversion = Conversion(sources, destination, Baselines(releases), changes)
    announce("Converting")
    conversion.run(remove_sites=write)
    written = _write(changes, output, shows_diff=shows_diff)
    if output == "json":
        terminal.show_json(import_report.as_json(conversion))
    else:
        terminal.show(import_report.as_text(conversion))
    terminal.show([written, *_next_steps(conversion, write)], to_stderr=output == "json")


def _write(changes: Changes, output: str, *, shows_diff: bool) -> str:
    """Returns what to say of it."""
    files = len(changes.changed)
    if shows_diff:
        show_changes(changes, to_stderr=output == "json")
    changes.write()
    return what_was_written(files, wrote=True)


def _import_changes(
    diffs: list[Path], fork: Path | None, destination: Destination, changes: Changes, output: str, *, shows_diff: bool
) -> None:
    workspace = destination.workspace
    resolver = workspace.resolver
    files = read_fork(fork, resolver) if fork else read_diffs(diffs, resolver.trees["vllm"], workspace.release.label)
    backport = Backport(files, destination, changes, is_one_change=not fork)
    with terminal.progress("Converting", len(files.texts)) as advance:
        backport.run(advance)
    written = _write(changes, output, shows_diff=shows_diff)
    advice = [*map(prose, baseline_remarks(workspace)), *how_to_register(destination)] if backport.converted else []
    if output == "json":
        terminal.show_json(import_changes.as_json(backport))
    else:
        terminal.show(import_changes.as_text(backport))
    terminal.show([written, *advice], to_stderr=output == "json")


def _next_steps(conversion: Conversion, wrote: bool) -> Iterator[str]:
    if not conversion.converted:
        return
    if not wrote:
        yield prose(
            "The source is unchanged and still patches by itself: run again with --write before you turn the set on."
        )
    yield from map(prose, baseline_remarks(conversion.workspace))
    yield from how_to_register(conversion.destination)
    for folder in sorted(_folders_to_import_from(conversion)):
        yield prose(f"The replacements are in {folder}, which must be on Python's path.")


def _folders_to_import_from(conversion: Conversion) -> set[Path]:
    """Those of converted files that are in no package and outside the set."""
    folders = set()
    for patch in conversion.converted:
        for site in patch.sites:
            path = site.module.path
            if site.module.root == path and conversion.destination.folder not in path.parents:
                folders.add(path.parent)
    return folders
