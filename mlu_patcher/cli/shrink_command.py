"""`mlu-patcher shrink`."""

from functools import cache
from pathlib import Path

import click

from mlu_patcher.activity import announce
from mlu_patcher.analysis.loading import load_project
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.cli import options, terminal
from mlu_patcher.cli.check_formats import identify
from mlu_patcher.cli.terminal import coloured, counted, plain
from mlu_patcher.cli.writing import show_changes, what_was_written
from mlu_patcher.convert.shrink.shrink import Shrinker, Shrunk


@click.command("shrink")
@options.paths
@click.option("--vllm", "spec", metavar="SPEC", help=f"Which vLLM, for patches with no based_on: {options.SPEC_FORMS}.")
@click.option("--write", is_flag=True, help="Write the changes; without it they are only shown.")
@options.fetching
@options.output_format("json")
def command(
    paths: tuple[Path, ...], spec: str | None, write: bool, offline: bool, repo: Path | None, output: str
) -> None:
    """Turn the replacements that are copies of upstream's code into edits."""
    project, releases = load_project(paths, terminal.warn), options.releases(offline, repo)
    shrinker = Shrinker(project, Baselines(releases), cache(lambda: Release(releases.one(spec, project.patches))))
    announce("Turning copies into edits")
    results = shrinker.run()
    show_changes(shrinker.changes, to_stderr=output == "json")
    if write:
        shrinker.changes.write()
    if output == "json":
        terminal.show_json({"patches": list(map(_as_json, results))})
        return
    shrunk = [result for result in results if result.edited]
    before, after = sum(one.lines_before for one in shrunk), sum(one.lines_after for one in shrunk)
    closing = f"{len(shrunk)} of {counted(len(results), 'replacement')} shrink"
    if shrunk:
        closing += f", from {counted(before, 'line')} to {after}"
    closing += f". {what_was_written(len(shrinker.changes.changed), wrote=write)}"
    terminal.show([*terminal.table(list(map(_row, results))), terminal.conclusion(closing)])
    if shrunk:
        advice = "An edit must match in every release that its guard admits: `mlu-patcher check` tells."
        terminal.show([terminal.prose(advice)])


def _row(result: Shrunk) -> list[str]:
    if result.edited is None:
        return [coloured("kept"), plain(result.patch.id), plain(result.detail)]
    edits = counted(len(result.edited.edits), "edit")
    sizes = f"{counted(result.lines_before, 'line')} to {edits} in {result.lines_after}"
    return [coloured("shrunk", "ok"), plain(result.patch.id), plain(sizes)]


def _as_json(result: Shrunk) -> dict[str, object]:
    fields = {**identify(result.patch), "verdict": "shrunk" if result.edited else "kept", "detail": result.detail}
    if result.edited:
        fields.update(edits=len(result.edited.edits), lines_before=result.lines_before, lines_after=result.lines_after)
    return fields
