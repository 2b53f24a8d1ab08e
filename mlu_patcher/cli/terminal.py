"""Writing to a terminal or a pipe. Users' text passes through `plain`, so it can never act as a control code."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import groupby
from typing import TextIO

import click

from mlu_patcher import activity
from mlu_patcher.cli import layout
from mlu_patcher.cli.layout import Foldable, Paragraph
from mlu_patcher.cli.progress import DISPLAY

_CONTROLS = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_COLOURS = {
    **dict.fromkeys(("error", "failed", "displaced"), "red"),
    **dict.fromkeys(("warning", "pending"), "yellow"),
    **dict.fromkeys(("ok", "applied", "applies"), "green"),
    "note": "cyan",
}
_USUAL_WIDTH = 80


def plain(text: object) -> str:
    """The text with its control characters written out as escapes."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], str(text))


def source_line(text: str) -> str:
    """Code that goes to a file or a program must stay the same code, and on a terminal it must not act."""
    return plain(text) if sys.stdout.isatty() else text.replace("\x1b", "\\x1b")


def coloured(word: str, meaning: str | None = None) -> str:
    """A status word in its colour, or in that of the status `meaning`."""
    colour = _COLOURS.get(meaning or word)
    return click.style(plain(word), fg=colour, bold=bool(colour), dim=not colour)


def bold(text: object) -> str:
    return click.style(plain(text), bold=True)


def counted(number: int, noun: str) -> str:
    """Such as "1 patch" or "2 patches"."""
    if number == 1:
        return f"{number} {noun}"
    ending = "es" if noun.endswith(("ch", "s")) else "s"
    return f"{number} {noun}{ending}"


def consecutive(numbers: Iterable[int]) -> list[list[int]]:
    """The runs in which each number is one more than the last."""
    return [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]


def message(severity: str, text: str, meaning: str | None = None) -> Paragraph:
    return Paragraph(f"{coloured(severity, meaning)}: {plain(text)}")


def prose(text: str) -> Paragraph:
    return Paragraph(plain(text))


def conclusion(text: str) -> Paragraph:
    return Paragraph(bold(text))


def show(lines: Iterable[str], *, to_stderr: bool = False) -> None:
    if width := _width_of_terminal(sys.stderr if to_stderr else sys.stdout):
        lines = _fitted(lines, width)
    if text := "\n".join(lines):
        if not to_stderr:
            DISPLAY.end()  # Results come when the work is done.
        with DISPLAY.set_aside():
            click.echo(text, err=to_stderr, color=_wants_colour())


def _fitted(lines: Iterable[str], width: int) -> Iterator[str]:
    for line in lines:
        if isinstance(line, Foldable):
            yield from line.fitted(width)
        else:
            yield line


def _width_of_terminal(stream: TextIO) -> int | None:
    """None for a pipe or a file, which get every line whole."""
    if not stream.isatty():
        return None
    if (stated := os.environ.get("COLUMNS", "")).isdecimal() and int(stated):
        return int(stated)
    try:
        return os.get_terminal_size(stream.fileno()).columns or _USUAL_WIDTH
    except OSError:
        return _USUAL_WIDTH


def _wants_colour() -> bool | None:
    """None leaves it to click, which colours only a terminal."""
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR"):
        return True
    return False if os.environ.get("TERM") == "dumb" else None


def show_json(data: dict[str, object]) -> None:
    show([json.dumps({"format": 1, **data}, indent=2)])


def complain(text: str, severity: str = "error") -> None:
    first, *rest = text.split("\n")
    show([message(severity, first), *(Paragraph(f"  {plain(line).strip()}") for line in rest)], to_stderr=True)


def warn(text: str) -> None:
    complain(text, "warning")


def diff_lines(diff: str) -> Iterator[str]:
    for line in diff.removesuffix("\n").split("\n"):
        colour = {"+": "green", "-": "red", "@": "cyan"}.get(line[:1])
        yield click.style(plain(line.removesuffix("\r")), fg=colour, bold=line[:3] in ("+++", "---"))


def fits(rows: Sequence[Sequence[str]]) -> bool:
    """Whether these rows can go to stdout as columns."""
    width = _width_of_terminal(sys.stdout)
    return width is None or all("\t" not in line and layout.width_of(line) <= width for line in layout.aligned(rows))


def table(rows: Sequence[Sequence[str]], entries: Sequence[layout.StackedRow] | None = None) -> Iterator[str]:
    """Columns where they fit, and else the `entries`. By default a row is taken as a state, a name and details."""
    if fits(rows):
        return layout.aligned(rows)
    return stack([layout.StackedRow(row[0], row[1], row[2:]) for row in rows] if entries is None else entries)


def stack(entries: Sequence[layout.StackedRow]) -> Iterator[str]:
    return layout.stacked(entries, _width_of_terminal(sys.stdout) or _USUAL_WIDTH)


@contextmanager
def showing_activity() -> Iterator[None]:
    """For the length of a command, a terminal shows the steps that its job announces."""
    try:
        with activity.reported_to(lambda step: DISPLAY.show_step(plain(step))):
            yield
    finally:
        DISPLAY.end()


def progress(label: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
    """A progress bar over so many things, if a terminal is watching. Gives the function that advances it."""
    return DISPLAY.bar(plain(label), total, is_in_bytes=False)


def download(label: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
    """As `progress`, in bytes. A `total` of 0 is not known."""
    return DISPLAY.bar(plain(label), total, is_in_bytes=True)
