"""Writing to a terminal or a pipe. Users' text passes through `plain`, so it can never act as a control code."""

import json
import os
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import click

_CONTROLS = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_COLOURS = {
    **dict.fromkeys(("error", "failed", "displaced"), "red"),
    **dict.fromkeys(("warning", "pending"), "yellow"),
    **dict.fromkeys(("ok", "applied", "applies"), "green"),
    "note": "cyan",
}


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


def show(lines: Iterable[str], *, to_stderr: bool = False) -> None:
    if text := "\n".join(lines):
        click.echo(text, err=to_stderr, color=_wants_colour())


def _wants_colour() -> bool | None:
    """None leaves it to click, which colours only a terminal."""
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR"):
        return True
    return None


def show_json(data: dict[str, object]) -> None:
    click.echo(json.dumps({"format": 1, **data}, indent=2))


def complain(message: str, severity: str = "error") -> None:
    first, *rest = map(plain, message.split("\n"))
    show([f"{coloured(severity)}: {first}", *(f"  {line.strip()}" for line in rest)], to_stderr=True)


def warn(message: str) -> None:
    complain(message, "warning")


def diff_lines(diff: str) -> Iterator[str]:
    for line in diff.removesuffix("\n").split("\n"):
        colour = {"+": "green", "-": "red", "@": "cyan"}.get(line[:1])
        yield click.style(plain(line.removesuffix("\r")), fg=colour, bold=line[:3] in ("+++", "---"))


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Columns are never wrapped or cut, so that a target can be copied or searched for."""
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)).rstrip()


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """A progress bar, if a terminal is watching. Gives the function that advances it."""
    if not sys.stderr.isatty() or not total:
        yield lambda _: None
        return
    with click.progressbar(length=total, label=plain(label), file=sys.stderr, width=20) as bar:
        yield bar.update


def _width(cell: str) -> int:
    """In terminal columns: colour codes take none, and wide letters two."""
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in click.unstyle(cell))
