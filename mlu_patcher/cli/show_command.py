"""`mlu-patcher show`."""

import sys
from pathlib import Path

import click

from mlu_patcher.analysis.code import unified_diff
from mlu_patcher.analysis.loading import load_project
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.check.show import show, target_of
from mlu_patcher.cli import completion, options, terminal
from mlu_patcher.cli.diagnostics import diagnostic
from mlu_patcher.cli.export_command import print_diff
from mlu_patcher.export.exporter import export


@click.command("show")
@click.argument("target", shell_complete=completion.targets)
@options.paths
@options.one_vllm
@click.option("--diff", "as_diff", is_flag=True, help="Show its patches as a diff that `git apply` takes.")
@options.fetching
def command(
    target: str, paths: tuple[Path, ...], spec: str | None, as_diff: bool, offline: bool, repo: Path | None
) -> None:
    """Print the source of TARGET, a module:name, a module or a patch's id, as it will run with these patches."""
    project, releases = load_project(paths, terminal.warn), options.releases(offline, repo)
    is_id = any(target in (patch.id, patch.full_id) for patch in project.patches)
    is_like_target = target.isidentifier() or any(mark in target for mark in ".:")
    variants = project.named(target) if is_id or not is_like_target else []
    name = variants[0].target if variants else options.target(target)
    release, baselines = Release(releases.one(spec, project.patches)), Baselines(releases)
    name = target_of(variants, release) if variants else name
    shown = show(name, project, release, baselines)
    before, after = (text.removesuffix("\n").split("\n") if text else [] for text in (shown.upstream, shown.patched))
    if not as_diff:
        terminal.show(map(terminal.source_line, after))
    elif before != after:
        exported = export(shown.patches, project, release, baselines, with_guarded=True)
        if exported.left:  # Its headings name no file, so that git cannot take it for the change.
            diff = unified_diff(before, after, f"{name} (vLLM {release.label})", f"{name} (patched)")
            terminal.show(terminal.diff_lines(diff))
        else:
            print_diff(exported.diff)
        for patch, reason in exported.left.items():
            terminal.complain(f"this diff is only for reading, because of `{patch.full_id}`: {reason}", "note")
    for remark in shown.remarks:
        terminal.complain(remark, "note")
    for failure in shown.failures:
        for finding in failure.findings:
            where, notes = finding.location_in(failure.patch), [("help", finding.help)]
            terminal.show(diagnostic(finding.severity, finding.code, finding.message, where, notes), to_stderr=True)
    sys.exit(any(failure.status == "error" for failure in shown.failures))
