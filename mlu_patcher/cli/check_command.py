"""`mlu-patcher check`."""

import sys
from dataclasses import replace
from pathlib import Path

import click

from mlu_patcher.analysis.loading import load_with_lock
from mlu_patcher.analysis.lock import lock_texts
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.check.accepting import lock_applier
from mlu_patcher.check.causes import add_causes
from mlu_patcher.check.report import CheckReport, check
from mlu_patcher.cli import check_formats, check_text, options, terminal
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.discovery import ENTRY_POINT_GROUP, NoManifest
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.releases.specs import ReleaseSource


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
    help="The vLLM that the code works with today, by default as the lock file says. Checks all Python under PATH.",
)
@click.option("--ignore-guards", is_flag=True, help="Check patches also where their vllm guard skips them.")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option("--accept", is_flag=True, help="Record the findings in mlu-patcher.lock, so that only new ones fail.")
@options.fetching
@options.output_format("json", "markdown", "github")
def command(
    paths: tuple[Path, ...],
    specs: tuple[str, ...],
    based_on: str | None,
    ignore_guards: bool,
    strict: bool,
    accept: bool,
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
        project, baselines = _project(paths, based_on), Baselines(options.releases(offline, repo))
        sources = _sources(project, specs, baselines)
        report = (_accepted if accept else check)(project, sources, baselines, ignore_guards=ignore_guards)
        for result, source in zip(report.results, sources, strict=True):
            if report.project.lock.accepted:
                result.change_findings(lock_applier(Release(source), report.project.lock))
            if source.commit and not source.commit.startswith(source.origin.removeprefix("git:")):
                result.remarks.append(f"`{source.origin}` is commit `{source.commit[:12]}`.")
            add_causes(result, source, baselines)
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


def _sources(project: Project, specs: tuple[str, ...], baselines: Baselines) -> list[ReleaseSource]:
    if project.based_on is not None:
        baselines.open_todays(project.based_on)
    chosen = {}  # By label, so that a release that two specs name is checked once.
    for spec in specs or [None]:
        for release in baselines.releases.select(spec, project.patches):
            chosen[release.label] = release
    return list(chosen.values())


def _accepted(
    project: Project, sources: list[ReleaseSource], baselines: Baselines, *, ignore_guards: bool
) -> CheckReport:
    """Writes the lock. The report's project has one that accepts all of its findings."""
    from mlu_patcher.check import recording  # A plain check starts faster without these.
    from mlu_patcher.writing.changes import Changes

    if not project.lock.folders:
        raise PatchError("--accept needs a PATH, which is where the lock file goes")
    recording.require_earlier_releases(project, baselines)
    project = recording.with_new_copies(project, baselines, looks_back=lambda _: True)
    report = check(project, sources, baselines, ignore_guards=ignore_guards)
    checked = list(zip(report.results, map(Release, sources), strict=True))
    (lock, dropped), changes = recording.after_accepting(project, checked, baselines), Changes()
    for path, text in lock_texts(lock).items():
        changes.put(path, text)
    written = ", ".join(map(short_path, changes.changed))
    changes.write()
    report.results[-1].remarks.append(f"Wrote {written}." if written else "The lock file is as it was.")
    if project.lock.based_on and project.lock.based_on != lock.based_on:
        moved = "The baseline has moved, so what broke on the way there is no longer reported, apart from stale copies."
        report.results[-1].remarks.append(moved)
    return replace(report, project=replace(project, lock=replace(lock, accepted=(*lock.accepted, *dropped))))


def _project(paths: tuple[Path, ...], based_on: str | None) -> Project:
    try:
        project = load_with_lock(paths, based_on, terminal.warn)
    except NoManifest as error:
        raise PatchError(f"{error}\nTo check its Python, say `--based-on` the vLLM that it works with today.") from None
    if not project.based_on and project.is_discovered and all(patch.is_shipped for patch in project.patches):
        raise PatchError(
            f"there is no patch of yours to check in ./patches, in a `{ENTRY_POINT_GROUP}` entry point or on "
            "MLU_PATCHER_PATH\nGive your set's folder as a PATH."
        )
    return project
