"""Output that the commands which write files share."""

import os
import shlex
from collections.abc import Iterator

from mlu_patcher.authoring.changes import Changes
from mlu_patcher.authoring.placement import Destination
from mlu_patcher.cli import terminal
from mlu_patcher.cli.terminal import counted
from mlu_patcher.manifest.discovery import ENTRY_POINT_GROUP, search_path


def show_changes(changes: Changes, *, to_stderr: bool = False) -> None:
    for diff in changes.diffs():
        terminal.show([*terminal.diff_lines(diff), ""], to_stderr=to_stderr)


def how_to_register(destination: Destination) -> Iterator[str]:
    """Advice on turning a set on, unless the runtime finds it already."""
    folder = destination.folder
    is_discovered = destination.manifests and not destination.subject.undiscovered
    if is_discovered or folder in search_path():
        return
    yield f"To turn the set on: export MLU_PATCHER_PATH={shlex.quote(os.fspath(folder))}"
    packages = [parent for parent in folder.parents if (parent / "__init__.py").is_file()]
    package = ".".join(folder.relative_to(packages[-1].parent).parts) if packages else "your_package.patches"
    entry = f'{package.partition(".")[0]} = "{package}"'
    yield f'Or, in pyproject.toml under [project.entry-points."{ENTRY_POINT_GROUP}"]: {entry}'


def what_was_written(files: int, *, wrote: bool) -> str:
    if not files:
        return "Nothing to write."
    if wrote:
        return f"Wrote {counted(files, 'file')}."
    return f"--write would change {counted(files, 'file')}."
