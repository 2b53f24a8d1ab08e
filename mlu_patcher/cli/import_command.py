"""`mlu-patcher import`."""

import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import click

from mlu_patcher.activity import announce
from mlu_patcher.analysis.release import Release
from mlu_patcher.cli import options, terminal
from mlu_patcher.cli.probe_command import failures_as_text, probe_options
from mlu_patcher.cli.terminal import counted, message, prose
from mlu_patcher.cli.writing import how_to_register, show_changes, what_was_written
from mlu_patcher.convert.backport import Backport
from mlu_patcher.convert.diffs import is_diff, read_diffs, read_fork
from mlu_patcher.convert.placement import Destination, baseline_remarks
from mlu_patcher.convert.plugins.convert import Conversion
from mlu_patcher.convert.plugins.entries import ConvertedSite
from mlu_patcher.convert.plugins.seen.trace import RunTrace
from mlu_patcher.convert.plugins.seen.verifying import DiffersFromTheOriginal, convert_verified
from mlu_patcher.convert.probing.probe import Probe, ProbeOptions
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.manifest.versions import parse_version, version_of_folder
from mlu_patcher.writing.changes import Changes

_MOST_NOTES = _MOST_FILES = 10
_MOST_LEFT = 40


@click.command("import")
@click.argument("sources", metavar="[SOURCE]...", nargs=-1, type=click.Path(path_type=Path))
@click.option("--fork", metavar="DIR", type=click.Path(path_type=Path), help="An edited copy of vLLM to convert.")
@click.option("--out", metavar="DIR", required=True, type=click.Path(path_type=Path), help="Where the manifests go.")
@options.one_vllm
@click.option("--write", is_flag=True, help="Also remove the converted statements from the source.")
@click.option("--diff", "shows_diff", is_flag=True, help="Also show all that is written, as a diff.")
@click.option(
    "--probe", "runs", is_flag=True, help="Also convert what a run of the plugin does, and verify the result."
)
@probe_options
@options.fetching
@options.output_format("json")
def command(
    sources: tuple[Path, ...],
    fork: Path | None,
    out: Path,
    spec: str | None,
    write: bool,
    shows_diff: bool,
    runs: bool,
    stubs: tuple[str, ...],
    calls: tuple[str, ...],
    timeout: float,
    offline: bool,
    repo: Path | None,
    output: str,
) -> None:
    """Convert monkey-patching code, a diff on vLLM (*.patch, *.diff) or a fork into manifests.

    Only --probe runs your code.
    """
    diffs = list(filter(is_diff, sources))
    if sum(map(bool, [diffs, len(sources) - len(diffs), fork])) != 1:
        raise click.UsageError("name one kind of SOURCE: a plugin's code, diffs, or --fork DIR")
    if (stubs or calls) and not runs:
        raise click.UsageError("--stub and --call are for --probe")
    if runs and (diffs or fork):
        raise click.UsageError("--probe runs a plugin's code, and not a diff or a fork")
    releases, changes = options.releases(offline, repo), Changes()
    destination = Destination(
        out, Release(releases.one(spec or ("installed" if runs else None)), changes.drafts), terminal.warn
    )
    if diffs or fork:
        _import_changes(diffs, fork, destination, changes, output, shows_diff=shows_diff)
        return
    conversion = Conversion(sources, destination, changes, calls if runs else None)
    announce("Converting")
    if runs:
        with tempfile.TemporaryDirectory() as scratch:
            files = [module.file for module in conversion.modules.values()]
            how = ProbeOptions(stubs, calls, timeout)
            _convert_with_a_run(conversion, Probe(files, sources, how, Path(scratch), [destination.folder]))
    else:
        conversion.run(remove_sites=write)
    if not write:
        conversion.keep_the_source()
    written = _write(changes, output, shows_diff=shows_diff)
    if output == "json":
        terminal.show_json(_conversion_as_json(conversion))
    else:
        terminal.show(_conversion_as_text(conversion))
    terminal.show([written, *_next_steps(conversion, write)], to_stderr=output == "json")


def _convert_with_a_run(conversion: Conversion, probe: Probe) -> None:
    """Exits unless the plugin starts, and does the same once it is converted."""
    installed, release = version_of_folder(probe.vllm), conversion.release
    if installed and release.version and parse_version(installed) != release.version:
        raise PatchError(f"--probe runs on the installed vLLM {installed}, and --vllm names {release.label}")
    plain, traced = probe.trace({})
    has_started = "executed" in traced.data and not traced.failures.keys() & set(probe.steps_of_the_start)
    terminal.show(failures_as_text(traced, "warning" if has_started else "error"), to_stderr=True)
    if not has_started:
        terminal.complain("the plugin does not start as it is, so nothing was written")
        sys.exit(1)
    try:
        convert_verified(conversion, probe, RunTrace(traced, conversion.lookup), plain)
    except DiffersFromTheOriginal as error:
        lines = error.differences[:_MOST_NOTES]
        more = [f"and {len(error.differences) - len(lines)} more"] * (len(error.differences) > len(lines))
        terminal.complain("\n".join(["the converted plugin differs, so nothing was written:", *lines, *more]))
        sys.exit(1)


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
    release = destination.release
    resolver = release.resolver
    files = read_fork(fork, resolver) if fork else read_diffs(diffs, resolver.trees["vllm"], release.label)
    backport = Backport(files, destination, changes, is_one_change=not fork)
    with terminal.progress("Converting", len(files.texts)) as advance:
        backport.run(advance)
    written = _write(changes, output, shows_diff=shows_diff)
    advice = [*map(prose, baseline_remarks(release)), *how_to_register(destination)] if backport.converted else []
    if output == "json":
        terminal.show_json(_backport_as_json(backport))
    else:
        terminal.show(_backport_as_text(backport))
    terminal.show([written, *advice], to_stderr=output == "json")


def _next_steps(conversion: Conversion, wrote: bool) -> Iterator[str]:
    if not conversion.converted:
        return
    if not wrote:
        yield prose(
            "The source is unchanged and still patches by itself: run again with --write before you turn the set on."
        )
    yield from map(prose, baseline_remarks(conversion.release))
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


def _backport_as_json(backport: Backport) -> dict[str, object]:
    """The fields of a plugin's conversion. A change is a whole file's, so its line is the first."""
    converted = [
        {
            "file": one.file,
            "line": 1,
            "target": str(one.patch.target),
            "action": one.patch.action,
            "remarks": one.remarks,
        }
        for one in backport.converted
    ]
    left = [{"file": file, "line": 1, "reason": reason} for file, reason in backport.left]
    return {"converted": converted, "left": left, "remarks": backport.remarks}


def _backport_as_text(backport: Backport) -> Iterator[str]:
    patches = [one.patch for one in backport.converted]
    files = counted(len({one.file for one in backport.converted}), "file")
    edits = counted(sum(len(patch.edits) for patch in patches), "edit")
    modules = counted(sum(not patch.edits for patch in patches), "module")
    yield terminal.conclusion(f"Converted {files} into {edits} and {modules}; {len(backport.left)} left.")
    for file, reason in backport.left:
        yield message("left", f"{file}: {reason}", "warning")
    remarks = [f"`{one.patch.target}`: {remark}" for one in backport.converted for remark in one.remarks]
    for remark in [*backport.remarks, *remarks]:
        yield message("note", remark)


def _conversion_as_json(conversion: Conversion) -> dict[str, object]:
    converted = []
    for patch in conversion.converted:
        for site in patch.sites:
            where = {"file": short_path(site.module.path), "line": site.statement.lineno}
            converted.append({**where, "target": str(patch.target), "action": patch.action, "remarks": patch.remarks})
    left = [{"file": short_path(site.file), "line": site.line, "reason": site.reason} for site in conversion.left]
    return {"converted": converted, "left": left, "remarks": conversion.remarks}


def _conversion_as_text(conversion: Conversion) -> Iterator[str]:
    sites = counted(sum(len(patch.sites) for patch in conversion.converted), "site")
    patches = counted(len(conversion.converted), "patch")
    yield terminal.conclusion(f"Converted {sites} into {patches}; {len(conversion.left)} left.")
    yield from _mismatches(conversion)
    yield from _left(conversion)
    notes = list(_notes(conversion))
    for note in notes[:_MOST_NOTES]:
        yield message("note", note)
    if len(notes) > _MOST_NOTES:
        yield message("note", f"--format json has {len(notes) - _MOST_NOTES} more.")


def _mismatches(conversion: Conversion) -> Iterator[str]:
    mismatches = [(patch, mismatch) for patch in conversion.converted for mismatch in patch.mismatches]
    if mismatches:
        yield prose(f"{counted(len(mismatches), 'mismatch')} had to be ignored. Each may be a real bug:")
    for patch, mismatch in mismatches:
        yield message("warning", f"{_heading(patch)}: {mismatch}")


def _left(conversion: Conversion) -> Iterator[str]:
    """One line for all the sites of a file that stay for one reason, or in a long list for all such files."""
    lines: dict[tuple[Path, str], list[int]] = defaultdict(list)
    for left in conversion.left:
        lines[left.file, left.reason].append(left.line)
    rows: dict[object, tuple[list[str], str]] = {}
    for (file, reason), numbers in lines.items():
        places, _ = rows.setdefault(reason if len(lines) > _MOST_LEFT else (file, reason), ([], reason))
        places.append(f"{short_path(file)}:{', '.join(map(str, sorted(set(numbers))))}")
    for places, reason in list(rows.values())[:_MOST_LEFT]:
        more = f" and {len(places) - _MOST_FILES} more in --format json" if len(places) > _MOST_FILES else ""
        yield message("left", f"{'; '.join(places[:_MOST_FILES])}{more}: {reason}", "warning")
    if len(rows) > _MOST_LEFT:
        yield message("left", f"--format json has {counted(len(rows) - _MOST_LEFT, 'more reason')}.", "warning")


def _notes(conversion: Conversion) -> Iterator[str]:
    yield from conversion.remarks
    patches_by_remark: dict[str, list[ConvertedSite]] = defaultdict(list)
    for patch in conversion.converted:
        for remark in patch.remarks:
            if remark not in patch.mismatches:
                patches_by_remark[remark].append(patch)
    for remark, (first, *others) in patches_by_remark.items():
        yield f"{_heading(first)} and {len(others)} more: {remark}" if others else f"{_heading(first)}: {remark}"


def _heading(patch: ConvertedSite) -> str:
    first = patch.sites[0]
    return f"{short_path(first.module.path)}:{first.statement.lineno}: `{patch.target}`"
