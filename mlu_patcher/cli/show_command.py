"""`mlu-patcher show`."""

import sys
from pathlib import Path

import click

from mlu_patcher.analysis.code import unified_diff
from mlu_patcher.analysis.loading import load_project
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.check.show import show
from mlu_patcher.cli import completion, options, terminal
from mlu_patcher.cli.diagnostics import diagnostic


@click.command("show")
@click.argument("target", shell_complete=completion.targets)
@options.paths
@options.one_vllm
@click.option("--diff", "as_diff", is_flag=True, help="Show only its difference from upstream.")
@options.fetching
def command(
    target: str, paths: tuple[Path, ...], spec: str | None, as_diff: bool, offline: bool, repo: Path | None
) -> None:
    """Print the source of TARGET, a module:name or a module, as it will run with these patches."""
    name = options.target(target)
    project, releases = load_project(paths, terminal.warn), options.releases(offline, repo)
    release = releases.one(spec, project.patches)
    shown = show(name, project, Release(release), Baselines(releases))
    before, after = (text.removesuffix("\n").split("\n") if text else [] for text in (shown.upstream, shown.patched))
    if not as_diff:
        terminal.show(map(terminal.source_line, after))
    elif before != after:
        diff = unified_diff(before, after, f"{name} (vLLM {release.label})", f"{name} (patched)")
        terminal.show(terminal.diff_lines(diff))
    for remark in shown.remarks:
        terminal.complain(remark, "note")
    for failure in shown.failures:
        for finding in failure.findings:
            where, notes = finding.location_in(failure.patch), [("help", finding.help)]
            terminal.show(diagnostic(finding.severity, finding.code, finding.message, where, notes), to_stderr=True)
    sys.exit(any(failure.status == "error" for failure in shown.failures))
