"""What the commands that write files share."""

import copy
import os
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

import click

from mlu_patcher.cli import terminal
from mlu_patcher.cli.terminal import counted, plain
from mlu_patcher.convert.placement import Destination
from mlu_patcher.manifest.discovery import ENTRY_POINT_GROUP, discover, search_path
from mlu_patcher.manifest.settings import read_settings
from mlu_patcher.writing.changes import Changes
from mlu_patcher.writing.journal import undo_interrupted

_ONLY_READ = ("repo", "fork")  # Whole checkouts of vLLM, which would be slow to search.


def undoing_first(command: click.Command) -> click.Command:
    """The command, but starting from the files as they were before any write to them that was killed."""

    def run(**arguments: object) -> object:
        if files := undo_interrupted(list(_places_in(arguments))):
            terminal.warn(f"an earlier command was interrupted while writing {counted(len(files), 'file')}: undid it")
        assert command.callback is not None
        return command.callback(**arguments)

    careful = copy.copy(command)
    careful.callback = run
    return careful


def _places_in(arguments: Mapping[str, object]) -> Iterator[Path]:
    for name, value in arguments.items():
        if name not in _ONLY_READ:
            yield from (one for one in (value if isinstance(value, tuple) else [value]) if isinstance(one, Path))
    if arguments.get("paths") == ():
        yield from _default_sets()


def _default_sets() -> list[Path]:
    if Path("patches").is_dir():
        return [Path("patches")]
    return [patch_set.folder for patch_set in discover(read_settings().disabled) if patch_set.manifests]


def show_changes(changes: Changes, *, to_stderr: bool = False) -> None:
    for diff in changes.diffs():
        terminal.show([*terminal.diff_lines(diff), ""], to_stderr=to_stderr)


def how_to_register(destination: Destination) -> Iterator[str]:
    """Advice on turning a set on, unless the runtime finds it already. It is for copying, so it is never folded."""
    folder = destination.folder
    is_discovered = destination.manifests and not destination.project.undiscovered
    if is_discovered or folder in search_path():
        return
    yield plain(f"To turn the set on: export MLU_PATCHER_PATH={shlex.quote(os.fspath(folder))}")
    packages = [parent for parent in folder.parents if (parent / "__init__.py").is_file()]
    package = ".".join(folder.relative_to(packages[-1].parent).parts) if packages else "your_package.patches"
    entry = f'{package.partition(".")[0]} = "{package}"'
    yield plain(f'Or, in pyproject.toml under [project.entry-points."{ENTRY_POINT_GROUP}"]: {entry}')


def what_was_written(files: int, *, wrote: bool) -> str:
    if not files:
        return "Nothing to write."
    if wrote:
        return f"Wrote {counted(files, 'file')}."
    return f"--write would change {counted(files, 'file')}."
