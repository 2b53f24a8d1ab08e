"""Fitting text into a width, without losing any of it. The text may hold our colour codes, which take no room.

Rich's tables are not used, because they break a long name at any letter and slow the start of every command.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import click

_GAP = "  "
_LEAST_ROOM = 10  # With less than this beside an indent, the indent gives way.
# Where a piece that is too long may break, best first: after a space, a name's colon or a comma, a dot or a slash.
_BREAKS = tuple(map(re.compile, (r"(?<= )(?! )", r"(?<=[:,])", r"(?<=[./\\[])(?![\d;]+m)")))
_LETTER_OR_COLOUR = re.compile(r"\x1b\[[\d;]*m|.")


class Foldable(str):
    """Text that goes to a pipe as it is, and that knows how to fit a terminal."""

    def fitted(self, width: int) -> Iterator[str]:
        raise NotImplementedError


class Paragraph(Foldable):
    """A line of prose. Code and commands are plain `str`, which the terminal wraps, so that they can be copied."""

    indent: int  # Of the lines after the first.

    def __new__(cls, text: str, indent: int = 2) -> "Paragraph":
        paragraph = super().__new__(cls, text)
        paragraph.indent = indent
        return paragraph

    def fitted(self, width: int) -> Iterator[str]:
        return folded(self, width, self.indent)


class StackedRow(NamedTuple):
    """A table's row, as it is shown where the table is too wide: its name beside its state, and the rest below."""

    state: str
    name: str
    details: Sequence[str] = ()


def width_of(text: str) -> int:
    """In terminal columns."""
    text = click.unstyle(text)
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(width_of, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield _GAP.join(map(_padded, row, widths)).rstrip()


def stacked(entries: Sequence[StackedRow], width: int) -> Iterator[str]:
    margin = max((width_of(entry.state) for entry in entries), default=0) + len(_GAP)
    for entry in entries:
        yield from folded(_padded(entry.state, margin) + entry.name, width, margin)
        for detail in filter(None, entry.details):
            indent = margin + len(_GAP)
            yield from folded(" " * indent + detail, width, indent)


def folded(text: str, width: int, indent: int) -> Iterator[str]:
    """Lines of at most `width`, those after the first with `indent`."""
    if width - indent < _LEAST_ROOM:
        indent = 0
    first, *rest = cut(text.replace("\t", " "), width, width - indent)
    yield first.rstrip()
    yield from (" " * indent + part.rstrip() for part in rest)


def cut(text: str, first_room: int, later_room: int) -> Iterator[str]:
    """Parts that add up to the text. Each fits its room, but for the spaces at its end."""
    part, room = "", first_room
    for piece in _pieces(text, later_room, _BREAKS):
        if part and width_of(part + piece.rstrip()) > room:
            yield part
            part, room = "", later_room
        part += piece
    yield part


def _pieces(text: str, room: int, breaks: Sequence[re.Pattern[str]]) -> Iterator[str]:
    """Words, and the parts of each word that is longer than a line."""
    if not breaks:
        yield from _LETTER_OR_COLOUR.findall(text)
        return
    for piece in filter(None, breaks[0].split(text)):
        if width_of(piece.rstrip()) <= room:
            yield piece
        else:
            yield from _pieces(piece, room, breaks[1:])


def _padded(cell: str, width: int) -> str:
    return cell + " " * (width - width_of(cell))
