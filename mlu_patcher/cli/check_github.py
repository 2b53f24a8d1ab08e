"""A report as annotations for GitHub Actions."""

import os
from collections.abc import Iterator
from pathlib import Path

from mlu_patcher.check.findings import Finding
from mlu_patcher.check.report import CheckReport
from mlu_patcher.cli import check_summary as summary
from mlu_patcher.cli.terminal import plain
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.problems import MOST_PROBLEMS_SHOWN, Location, ManifestError, short_path

_GITHUB_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}


def render(report: CheckReport) -> Iterator[str]:
    for entry in summary.entries(report):
        releases = summary.releases_at(entry.positions, report)
        if isinstance(entry, summary.Folded):
            yield _annotation(entry.finding, entry.finding.location_in(entry.patch), releases)
        else:
            yield from (_annotation(finding, where, releases) for (where, _), finding in entry.places.items())
    yield from (f"::notice::{_data(remark)}" for remark in [*summary.remarks(report), summary.closing_count(report)])


def render_failure(error: PatchError) -> Iterator[str]:
    """For a check that could not be done."""
    if not isinstance(error, ManifestError):
        yield f"::error::{_data(str(error))}"
        return
    for problem in error.problems[:MOST_PROBLEMS_SHOWN]:
        lines = [problem.message, f"help: {problem.help}"] if problem.help else [problem.message]
        yield _command("error", problem.location, "invalid manifest", lines)


def _annotation(finding: Finding, where: Location, releases: str) -> str:
    lines = [finding.message, *(f"{label}: {text}" for label, text in finding.labelled_signatures)]
    if finding.help:
        lines.append(f"help: {finding.help}")
    if finding.diff:
        lines += finding.diff.splitlines()
    return _command(_GITHUB_LEVELS[finding.severity], where, f"{finding.code} (vLLM {releases})", lines)


def _command(level: str, where: Location, title: str, lines: list[str]) -> str:
    place = f"file={_property(_path_in_repository(where.file))},line={where.line},col={where.column}"
    return f"::{level} {place},title={_property(title)}::" + "%0A".join(map(_data, lines))


def _path_in_repository(file: Path) -> str:
    """GitHub looks for the file from the repository's root, and knows nothing of the step's working directory.

    An absolute path would not do: the runner only strips the workspace from it, and a checkout can lie deeper.
    """
    real = file.resolve()
    repositories = [folder for folder in real.parents if os.path.exists(folder / ".git")]  # Innermost first.
    workspace = Path(named).resolve() if (named := os.environ.get("GITHUB_WORKSPACE")) else None
    if workspace and workspace in real.parents:
        return real.relative_to(_checkout_in(workspace, repositories)).as_posix()
    if repositories and (workspace is None or Path.cwd().is_relative_to(repositories[0])):
        return real.relative_to(repositories[0]).as_posix()
    # A relative path to a file outside the repository could name another file inside it.
    return str(real) if workspace else short_path(file)


def _checkout_in(workspace: Path, repositories: list[Path]) -> Path:
    """Which of the repositories around a file, innermost first, the workflow has checked out."""
    inside = [folder for folder in repositories if folder.is_relative_to(workspace)]
    if not inside:  # A runner without git leaves no `.git`.
        return workspace
    for folder in inside:
        if _is_linked_worktree(folder):
            return folder
    return inside[-1]  # The others are its submodules.


def _is_linked_worktree(folder: Path) -> bool:
    """Its `.git` is a file that names a folder, as a submodule's is, but only that of a worktree has `commondir`."""
    try:
        git_folder = os.fsdecode((folder / ".git").read_bytes()).removeprefix("gitdir:").strip()
    except OSError:
        return False
    return os.path.exists(folder / git_folder / "commondir")


def _data(text: str) -> str:
    """Text escaped so that it stays within one workflow command."""
    return plain(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
