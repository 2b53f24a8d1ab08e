"""`mlu-patcher export`."""

import sys
from pathlib import Path

import click

from mlu_patcher.analysis.loading import load_project
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.cli import completion, options, terminal
from mlu_patcher.export.exporter import export


@click.command("export")
@options.paths
@click.option("--vllm", "spec", metavar="SPEC", required=True, help=f"Which vLLM: {options.SPEC_FORMS}.")
@click.option(
    "--id", "ids", metavar="ID", multiple=True, shell_complete=completion.ids, help="Only this patch and its needs."
)
@options.fetching
def command(paths: tuple[Path, ...], spec: str, ids: tuple[str, ...], offline: bool, repo: Path | None) -> None:
    """Print the patches as a diff that `git apply` takes in that vLLM's checkout, and name those that it lacks."""
    project, releases = load_project(paths, terminal.warn), options.releases(offline, repo)
    wanted = [patch for name in ids for patch in project.named(name)] or project.patches
    exported = export(wanted, project, Release(releases.one(spec)), Baselines(releases))
    print_diff(exported.diff)
    wholes = {patch.manifest for patch in wanted if patch.all_or_none}
    if rest := [patch for patch in project.patches if patch.manifest in wholes and patch not in wanted]:
        terminal.warn(f"`{rest[0].full_id}` is part of the same change (`all_or_none`), but `--id` does not name it")
    for patch, reason in exported.skipped.items():
        terminal.complain(f"`{patch.full_id}` at {patch.location} is skipped: {reason}", "note")
    for patch, message in exported.warnings:
        terminal.warn(f"`{patch.full_id}`: {message}")
    for patch, reason in exported.left.items():
        terminal.complain(f"`{patch.full_id}` is not in the diff: {reason}")
    sys.exit(bool(exported.left))


def print_diff(diff: bytes) -> None:
    """A file or a pipe gets these very bytes, whatever the locale and the settings for colour."""
    if not sys.stdout.isatty():
        click.echo(diff, nl=False)
    elif diff:
        terminal.show(terminal.diff_lines(diff.decode(errors="replace")))
