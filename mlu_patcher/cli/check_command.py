"""`mlu-patcher check`."""

import sys
from pathlib import Path

import click

from mlu_patcher.analysis.loading import load_plugin, load_project
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Baselines
from mlu_patcher.check.causes import add_causes
from mlu_patcher.check.report import CheckReport, check
from mlu_patcher.cli import check_formats, check_text, options, terminal
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.discovery import ENTRY_POINT_GROUP, NoManifest
from mlu_patcher.releases.specs import Releases


@click.command("check")
@options.paths
@click.option(
    "--vllm",
    "specs",
    metavar="SPEC",
    multiple=True,
    help=f'Which vLLM: a range such as ">=0.11", {options.SPEC_FORMS}. Can be repeated.',
)
@click.option(
    "--based-on",
    metavar="SPEC",
    help="The vLLM that the code works with today. Checks all Python under PATH, which then needs no manifest.",
)
@click.option("--ignore-guards", is_flag=True, help="Check patches also where their vllm guard skips them.")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@options.fetching
@options.output_format("json", "markdown", "github")
def command(
    paths: tuple[Path, ...],
    specs: tuple[str, ...],
    based_on: str | None,
    ignore_guards: bool,
    strict: bool,
    offline: bool,
    repo: Path | None,
    output: str,
) -> None:
    """Check patches, or a whole plugin, against vLLM's source, running neither.

    PATH defaults to ./patches and the sets that pyproject.toml declares, else to the discovered sets. SPEC
    defaults to the installed vLLM, else to the newest release that the guards admit.
    """
    if based_on is not None and not paths:
        raise click.UsageError("--based-on needs a PATH, such as your plugin's package")
    try:
        report = _report(_project(paths, based_on), specs, options.releases(offline, repo), ignore_guards)
    except PatchError as error:
        if output == "github":
            terminal.show(check_formats.failure_as_annotations(error))
        raise
    if output == "json":
        terminal.show_json(check_formats.as_json(report))
    else:
        render = {
            "text": check_text.render,
            "markdown": check_formats.as_markdown,
            "github": check_formats.as_annotations,
        }
        terminal.show(render[output](report))
    sys.exit(any(result.has("error") or (strict and result.has("warning")) for result in report.results))


def _report(project: Project, specs: tuple[str, ...], releases: Releases, ignore_guards: bool) -> CheckReport:
    baselines = Baselines(releases)
    if project.based_on is not None:
        baselines.open_todays(project.based_on)
    chosen = {}  # By label, so that a release that two specs name is checked once.
    for spec in specs or [None]:
        for release in releases.select(spec, project.patches):
            chosen[release.label] = release
    report = check(project, list(chosen.values()), baselines, ignore_guards=ignore_guards)
    for result, source in zip(report.results, chosen.values(), strict=True):
        add_causes(result, source, baselines)
    return report


def _project(paths: tuple[Path, ...], based_on: str | None) -> Project:
    if based_on is not None:
        return load_plugin(paths, based_on, terminal.warn)
    try:
        project = load_project(paths, terminal.warn)
    except NoManifest as error:
        raise PatchError(f"{error}\nTo check its Python, say `--based-on` the vLLM that it works with today.") from None
    if project.is_discovered and all(patch.is_shipped for patch in project.patches):
        raise PatchError(
            f"there is no patch of yours to check in ./patches, in a `{ENTRY_POINT_GROUP}` entry point or on "
            "MLU_PATCHER_PATH\nGive your set's folder as a PATH."
        )
    return project
