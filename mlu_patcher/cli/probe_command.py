"""`mlu-patcher probe`."""

import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from mlu_patcher.analysis.files.discovery import files_around
from mlu_patcher.cli import options, terminal
from mlu_patcher.cli.terminal import counted, message, plain, prose
from mlu_patcher.convert.probing.probe import FileLine, Probe, ProbeOptions, ProbeRun, SeenChange, StartFailure
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.errors import short_path

_MOST_NAMED = 8


def probe_options(command: Callable[..., Any]) -> Any:
    """Those that say how a plugin is started."""
    stub = click.option("--stub", "stubs", metavar="PACKAGE", multiple=True, help="Put a stand-in in its place.")
    call = click.option("--call", "calls", metavar="module:function", multiple=True, help="Also call this.")
    timeout = click.option(
        "--timeout",
        metavar="SECONDS",
        type=click.FloatRange(0, min_open=True),
        default=60,
        help="Importing nothing for so long is a hang. The default is 60.",
    )
    return stub(call(timeout(command)))


@click.command("probe")
@click.argument("path", type=click.Path(path_type=Path))
@probe_options
@options.output_format("json")
def command(path: Path, stubs: tuple[str, ...], calls: tuple[str, ...], timeout: float, output: str) -> None:
    """Start the plugin at PATH on the installed vLLM, and show what fails and what it changes. This runs its code."""
    if not path.exists():
        raise PatchError(f"{path} does not exist")
    with tempfile.TemporaryDirectory() as scratch:
        files = files_around(path.resolve(), as_on_path=True)
        probe = Probe(files, [path], ProbeOptions(stubs, calls, timeout), Path(scratch))
        run = probe.trace()[1]
    if output == "json":
        terminal.show_json(_as_json(run, probe.modules))
    else:
        terminal.show(_as_text(run, probe.modules))
    sys.exit(bool(run.failures))


def where(line: FileLine | None) -> str:
    return f"{short_path(line[0])}:{line[1]}" if line else ""


def _causes(run: ProbeRun) -> dict[StartFailure, list[str]]:
    """Each with what fails by it. A missing name is one cause, wherever it is asked for."""
    names, first = defaultdict(list), dict[object, StartFailure]()
    for name, failure in run.failures.items():
        names[first.setdefault((failure.message, failure.origin), failure)].append(name)
    return names


def failures_as_text(run: ProbeRun, severity: str = "error") -> Iterator[str]:
    for cause, names in _causes(run).items():
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        lines = dict.fromkeys(where(line) for name in names if (line := run.failures[name].line))
        yield message(severity, cause.message.strip().partition("\n")[0])
        yield from (plain(f"  --> {line}") for line in list(lines)[:_MOST_NAMED])
        if cause.origin and cause.origin != cause.line:
            yield plain(f"  raised at {where(cause.origin)}")
        yield prose(f"  stops {', '.join(names[:_MOST_NAMED])}{more}")
    if stubs := sorted({failure.stub for failure in run.failures.values() if failure.stub}):
        yield plain(f"To go on without what is missing, add: {' '.join(f'--stub {name}' for name in stubs)}")
    yield from (message("note", remark) for remark in run.remarks)


def _as_text(run: ProbeRun, modules: list[str]) -> Iterator[str]:
    rows = [[plain(one.target), plain(one.replacement[:80]), plain(_place_of(one))] for one in run.changes]
    yield from terminal.table(rows) if rows else ()
    yield from failures_as_text(run)
    failed = len(run.failures.keys() & set(modules))
    steps = f", as did {counted(len(run.failures) - failed, 'step')} of the start" * (len(run.failures) > failed)
    causes = f", for {counted(len(_causes(run)), 'cause')}" * bool(run.failures)
    summary = f"{failed} of {counted(len(modules), 'module')} failed{steps}{causes}"
    yield terminal.conclusion(f"{summary}; {counted(len(run.changes), 'change')} in vLLM.")


def _place_of(change: SeenChange) -> str:
    return where(next(iter(change.stack), None)) + " (after the start)" * bool(change.step)


def _as_json(run: ProbeRun, modules: list[str]) -> dict[str, object]:
    errors = {name: failure.message for name, failure in run.failures.items()}
    changes = [
        {
            "target": one.target,
            "replacement": one.replacement,
            "file": short_path(one.stack[0][0]) if one.stack else None,
            "line": one.stack[0][1] if one.stack else None,
            "callers": list(map(where, one.stack[1:])),
            "at_start": not one.step,
            "through": one.through or None,
        }
        for one in run.changes
    ]
    causes = [
        {"error": cause.message, "at": where(cause.line) or None, "stub": cause.stub, "modules": names}
        for cause, names in _causes(run).items()
    ]
    results = [{"name": name, "error": errors.get(name)} for name in dict.fromkeys([*modules, *errors])]
    return {"modules": results, "causes": causes, "changes": changes, "remarks": run.remarks}
