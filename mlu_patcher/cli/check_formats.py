"""A report for programs, for a pull request, and as annotations for GitHub Actions."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from mlu_patcher.check.findings import Finding, PatchResult
from mlu_patcher.check.report import CheckReport
from mlu_patcher.cli import check_summary as summary
from mlu_patcher.cli.check_summary import FindingGroup
from mlu_patcher.cli.markdown import as_code, diff_block, escaped, prose
from mlu_patcher.cli.terminal import plain
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.errors import MOST_PROBLEMS_SHOWN, Location, ManifestError, short_path
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.releases.trees import Provenance

_MOST_ANNOTATIONS = 10
_GITHUB_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}


def as_json(report: CheckReport) -> dict[str, object]:
    results = [
        {
            "vllm": release.version,
            "label": release.label,
            "source": _source_json(release.provenance),
            "patches": list(map(_patch_json, release.patches)),
            "findings": list(map(finding_json, release.findings)),
        }
        for release in report.results
    ]
    widest = report.widest_guards if len(report.results) > 1 else {}
    guards = [{**identify(patch), "guard": guard} for patch, guard in widest.items()]
    return {"results": results, "widest_guards": guards, "remarks": list(summary.remarks(report))}


def identify(patch: Patch) -> dict[str, object]:
    """The fields by which every JSON output names a patch."""
    where = {"manifest": short_path(patch.manifest), "line": patch.location.line}
    return {"id": patch.id, "set": patch.patch_set.name, "target": str(patch.target), **where}


def _source_json(source: Provenance | None) -> dict[str, object] | None:
    if source is None:
        return None
    return {"file": source.file, "index": source.index_label, "hash": source.digest, "installer": source.installer}


def _patch_json(result: PatchResult) -> dict[str, object]:
    findings = list(map(finding_json, result.findings))
    return {**identify(result.patch), "status": result.status, "detail": result.skipped or "", "findings": findings}


def finding_json(finding: Finding) -> dict[str, object]:
    fields: dict[str, object] = {
        "code": finding.code,
        "severity": finding.severity,
        "message": finding.message,
        "help": finding.help,
        "suggestions": list(finding.suggestions),
        "related": [{"label": label, "file": short_path(at.file), "line": at.line} for label, at in finding.related],
        "causes": [cause._asdict() for cause in finding.causes],
    }
    if finding.location:
        fields.update(file=from_here(finding.location.file), line=finding.location.line, name=finding.name)
    if finding.in_lock:
        fields["lock"] = finding.in_lock
    if finding.diff:
        fields["diff"] = finding.diff
    return fields


def from_here(file: Path) -> str:
    """Also for a file outside the working directory."""
    try:
        return Path(os.path.relpath(file)).as_posix()
    except ValueError:  # On another drive.
        return str(file)


def as_markdown(report: CheckReport) -> Iterator[str]:
    yield from ("## mlu-patcher check", "", prose(summary.closing_count(report)), "")
    if report.project.patches:
        yield from _table(report)
    sections = summary.sections(report)
    for section in sections:
        if sections[0].cause:
            yield from ("", f"### {escaped(section.title)}")
        for entry in section.entries:
            yield from _of_patch(entry, report) if isinstance(entry, summary.Folded) else _of_code(entry, report)
            yield from diff_block(entry.finding.diff, "Upstream diff")
        for entry in section.repeated:
            places = ", ".join(as_code(where) for where, _ in entry.place_lines())
            yield from (
                "",
                f"**{entry.finding.severity}** `{entry.finding.code}` at {places}, as above: {prose(entry.headline)}",
            )
    for remark in summary.remarks(report):
        yield from ("", prose(remark))


def _table(report: CheckReport) -> Iterator[str]:
    columns, rows = summary.matrix(report)
    shows_guards = len(report.results) > 1
    titles = ["patch", *map(escaped, columns)]
    if shows_guards:
        titles.append("widest clean guard")
    yield _row(titles)
    yield _row(["---"] * len(titles))
    for name, statuses, guard in rows:
        cells = [as_code(name)]
        cells += [f"**{status}**" if status in ("error", "warning") else status for status in statuses]
        if shows_guards:
            cells.append(as_code(guard))
        yield _row(cells)


def _of_patch(entry: summary.Folded, report: CheckReport) -> Iterator[str]:
    finding = entry.finding
    where = escaped(f"{finding.location_in(entry.patch)}, vLLM {summary.releases_at(entry.positions, report)}")
    yield from ("", f"**{finding.severity}** `{finding.code}` at {where}", "", prose(entry.headline))
    if entry.other_targets:
        yield from ("", *(f"- {as_code(where)}: {prose(advice)}" for where, advice in entry.place_lines()))
    elif finding.help:
        yield from ("", f"Help: {prose(finding.help)}")
    yield from (line for label, text in summary.lock_notes([finding]) for line in ("", f"{label.capitalize()}: {text}"))


def _of_code(group: FindingGroup, report: CheckReport) -> Iterator[str]:
    finding, releases = group.finding, escaped(summary.releases_at(group.positions, report))
    yield from ("", f"**{finding.severity}** `{finding.code}` in vLLM {releases}: {prose(group.headline)}", "")
    for where, detail in group.place_lines():
        yield f"- {as_code(where)}" + (f": {prose(detail)}" if detail and len(group.places) > 1 else "")
    for label, text in group.notes():
        is_code = (label, text) in finding.labelled_signatures
        yield from ("", f"{label.capitalize()}: {as_code(text) if is_code else prose(text)}")


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def as_annotations(report: CheckReport) -> Iterator[str]:
    """GitHub keeps the first ten of each level, so each entry has one before any has a second.

    Its log shows only the messages of the others, so those start with their place.
    """
    turns = []
    for entry in summary.entries(report):
        releases = summary.releases_at(entry.positions, report)
        if isinstance(entry, summary.Folded):
            every = {entry.patch: entry.finding, **entry.other_targets}
            places = [(finding.location_in(patch), finding) for patch, finding in every.items()]
        else:
            places = [(where, finding) for (where, _), finding in entry.places.items()]
        turns += [(turn, finding, where, releases) for turn, (where, finding) in enumerate(places)]
    counts = Counter[str]()
    for _, finding, where, releases in sorted(turns, key=lambda turn: turn[0]):
        counts[finding.severity] += 1
        yield _annotation(finding, where, releases, with_place=counts[finding.severity] > _MOST_ANNOTATIONS)
    yield from (f"::notice::{_data(remark)}" for remark in [*summary.remarks(report), summary.closing_count(report)])


def failure_as_annotations(error: PatchError) -> Iterator[str]:
    """For a check that could not be done."""
    if not isinstance(error, ManifestError):
        yield f"::error::{_data(str(error))}"
        return
    for number, problem in enumerate(error.problems[:MOST_PROBLEMS_SHOWN], 1):
        message = f"{problem.location}: {problem.message}" if number > _MOST_ANNOTATIONS else problem.message
        lines = [message, f"help: {problem.help}"] if problem.help else [message]
        yield _command("error", problem.location, "invalid manifest", lines)


def _annotation(finding: Finding, where: Location, releases: str, *, with_place: bool) -> str:
    message = f"{_path_in_repository(where.file)}:{where.line}: {finding.message}" if with_place else finding.message
    lines = [message, *(f"{label}: {text}" for label, text in finding.labelled_signatures)]
    if finding.help:
        lines.append(f"help: {finding.help}")
    lines += [f"caused by {cause.commit[:10]}: {cause.subject}" for cause in finding.causes]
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
    release = Path(named).resolve() if (named := os.environ.get("GITHUB_WORKSPACE")) else None
    if release and release in real.parents:
        return real.relative_to(_checkout_in(release, repositories)).as_posix()
    if repositories and (release is None or Path.cwd().is_relative_to(repositories[0])):
        return real.relative_to(repositories[0]).as_posix()
    # A relative path to a file outside the repository could name another file inside it.
    return str(real) if release else short_path(file)


def _checkout_in(release: Path, repositories: list[Path]) -> Path:
    """Which of the repositories around a file, innermost first, the workflow has checked out."""
    inside = [folder for folder in repositories if folder.is_relative_to(release)]
    if not inside:  # A runner without git leaves no `.git`.
        return release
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
