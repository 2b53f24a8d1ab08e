"""A problem as compilers show one: a headline, the line at fault, related places and the fix."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from mlu_patcher.cli.terminal import bold, coloured, counted, plain
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.document import read_text
from mlu_patcher.manifest.problems import MOST_PROBLEMS_SHOWN, Location, Problem

_WIDEST = 200


def diagnostic(
    severity: str, code: str, message: str, where: Location, notes: Sequence[tuple[str, str]]
) -> Iterator[str]:
    """The lines for one problem. Each note is a label and a text, and one with no text is left out."""
    margin = " " * len(str(where.line))
    yield heading(severity, code, message)
    yield f"{margin}--> {plain(where)}"
    for line in _lines(where.file)[where.line - 1 : where.line]:  # Empty if the file has no such line.
        before = plain(line[: where.column - 1].replace("\t", " "))
        rest = plain(line[where.column - 1 :][:_WIDEST])
        if len(before) < _WIDEST:
            yield f"{where.line} | {before}{rest}"
            carets = "^" * max(1, len(rest.partition(" #")[0].rstrip()))
            yield f"{margin} | {' ' * len(before)}{coloured(carets, severity)}"
    for label, text in notes:
        if text:
            yield f"{margin} = {bold(label)}: {plain(text)}"


def heading(severity: str, code: str, message: str) -> str:
    label = f"{severity}[{code}]" if code else severity
    return f"{coloured(label, severity)}: {bold(message[: 5 * _WIDEST])}"


def render_problems(problems: Sequence[Problem]) -> Iterator[str]:
    for problem in problems[:MOST_PROBLEMS_SHOWN]:
        yield from diagnostic("error", "", problem.message, problem.location, [("help", problem.help)])
        yield ""
    if len(problems) > MOST_PROBLEMS_SHOWN:
        yield f"Invalid manifest: more than {MOST_PROBLEMS_SHOWN} errors."
    else:
        yield f"Invalid manifest: {counted(len(problems), 'error')}."


@cache
def _lines(file: Path) -> list[str]:
    if file.suffix == ".py":
        from mlu_patcher.source.trees import read_source  # `--help` and the runtime's commands start without it.

        return read_source(file)[0].split("\n")
    try:
        return read_text(file).splitlines()
    except PatchError:
        return []
