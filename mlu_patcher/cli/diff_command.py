"""`mlu-patcher diff`."""

from pathlib import Path

import click

from mlu_patcher.analysis.loading import load_project
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.check.patches.upstream_changes import changes
from mlu_patcher.cli import completion, options, terminal


@click.command("diff")
@click.argument("patch_id", metavar="ID", shell_complete=completion.ids)
@options.paths
@click.option("--vllm", "spec", metavar="SPEC", required=True, help=f"Which vLLM: {options.SPEC_FORMS}.")
@options.fetching
def command(patch_id: str, paths: tuple[Path, ...], spec: str, offline: bool, repo: Path | None) -> None:
    """Show what upstream changed in a patch's target since its based_on."""
    patches = load_project(paths, terminal.warn).named(patch_id)
    releases = options.releases(offline, repo)
    for remark, diff in changes(patches, Release(releases.one(spec)), Baselines(releases)):
        terminal.show([terminal.prose(remark)])
        if diff:
            terminal.show(terminal.diff_lines(diff))
