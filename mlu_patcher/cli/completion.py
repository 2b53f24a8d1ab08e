"""Shell completion of the ids, targets and sets of the user's patches. Each command names the function that it needs.

PATH comes after an id on the command line, so ids are those of the default sets.
"""

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

import click

from mlu_patcher.analysis.loading import load_project
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.discovery import discover


def ids(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    """With its set in front, an id is offered only if no bare one fits, so that each patch is listed once."""
    patches = cache(lambda: load_project([]).patches)
    bare = _starting_with(typed, lambda: [patch.id for patch in patches()])
    return bare or _starting_with(typed, lambda: [patch.full_id for patch in patches()])


def targets(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    """Or ids, if no target fits."""
    found = _starting_with(typed, lambda: [str(patch.target) for patch in load_project([]).patches])
    return found or ids(context, parameter, typed)


def sets(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return _starting_with(typed, lambda: _set_names(context))


def _set_names(context: click.Context) -> list[str]:
    if "paths" in (parameter.name for parameter in context.command.params):
        paths = list(map(Path, context.args))  # Click leaves them unparsed, since `--set` has no value yet.
        project = load_project(paths)
        return [patch.patch_set.name for patch in (project.patches if paths else project.all_patches)]
    if folder := context.params.get("folder"):
        from mlu_patcher.runtime.report.reports import read_reports  # Only `status` needs the runtime.

        return [record.set for report in read_reports(folder) for record in report.patches]
    return [patch_set.name for patch_set in discover()]


def _starting_with(typed: str, read_names: Callable[[], Iterable[str]]) -> list[str]:
    """An error must not land on the line that is being typed, and neither must a control character."""
    try:
        return [name for name in dict.fromkeys(read_names()) if name.startswith(typed) and name.isprintable()]
    except (PatchError, OSError):
        return []
