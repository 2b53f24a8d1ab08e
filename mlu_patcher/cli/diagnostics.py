"""A problem as compilers show one: a headline, the line at fault, related places and the fix."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from mlu_patcher.cli.layout import Foldable, Paragraph, cut, folded, width_of
from mlu_patcher.cli.terminal import bold, coloured, counted, plain
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.decoding import read_text
from mlu_patcher.manifest.errors import MOST_PROBLEMS_SHOWN, Location, ManifestProblem

_WIDEST = 200
_ARROW = "  --> "


class _Excerpt(Foldable):
    """A numbered line of the user's file, with carets under the part from `start` to any comment."""

    number: str
    code: str
    start: int
    severity: str

    def __new__(cls, number: int, code: str, start: int, severity: str) -> "_Excerpt":
        excerpt = super().__new__(cls, "\n".join(_underlined(str(number), [code], start, severity)))
        excerpt.number, excerpt.code, excerpt.start, excerpt.severity = str(number), code, start, severity
        return excerpt

    def fitted(self, width: int) -> Iterator[str]:
        room = width - len(f"{self.number} | ")
        return _underlined(self.number, list(cut(self.code, room, room)), self.start, self.severity)


def _underlined(number: str, parts: list[str], start: int, severity: str) -> Iterator[str]:
    """A line that is too wide comes in several parts, each with its own carets."""
    margin = " " * len(number)
    end = start + max(1, len("".join(parts)[start:].partition(" #")[0].rstrip()))
    for index, part in enumerate(parts):
        is_last = index == len(parts) - 1
        yield f"{margin if index else number} | {part}".rstrip()
        if end > 0 and (start < len(part) or is_last):
            before, marked = part[: max(start, 0)], part[max(start, 0) : end].rstrip()
            yield f"{margin} | {' ' * width_of(before)}{coloured('^' * max(1, width_of(marked)), severity)}"
        start, end = start - len(part), end - len(part)


class _Place(Foldable):
    """The path is never broken, so that a terminal can open it with a click."""

    def fitted(self, width: int) -> Iterator[str]:
        path, separator, detail = min(self.partition(": "), self.partition(", "), key=lambda parts: len(parts[0]))
        if width_of(f"{path}:") <= width:
            yield from folded(self, width, len(_ARROW))
            return
        yield path + separator.rstrip()
        if detail:
            yield from folded(" " * len(_ARROW) + detail, width, len(_ARROW))


def place(where: object, detail: str = "") -> str:
    """One of several places that a finding is about."""
    return _Place(plain(f"{_ARROW}{where}: {detail}" if detail else f"{_ARROW}{where}"))


def diagnostic(
    severity: str, code: str, message: str, where: Location, notes: Sequence[tuple[str, str]]
) -> Iterator[str]:
    """The lines for one problem. Each note is a label and a text, and one with no text is left out."""
    margin = " " * len(str(where.line))
    yield heading(severity, code, message)
    yield f"{margin}--> {plain(where)}"
    for line in _lines(where.file)[where.line - 1 : where.line]:  # Empty if the file has no such line.
        before = plain(line[: where.column - 1].replace("\t", " "))
        rest = plain(line[where.column - 1 :][:_WIDEST].replace("\t", " "))
        if len(before) < _WIDEST:
            yield _Excerpt(where.line, before + rest, len(before), severity)
    for label, text in notes:
        if text:
            yield note(margin, label, text)


def note(margin: str, label: str, text: str) -> str:
    return Paragraph(f"{margin} = {bold(label)}: {plain(text)}", len(f"{margin} = "))


def heading(severity: str, code: str, message: str) -> str:
    label = f"{severity}[{code}]" if code else severity
    return Paragraph(f"{coloured(label, severity)}: {bold(message[: 5 * _WIDEST])}")


def render_problems(problems: Sequence[ManifestProblem]) -> Iterator[str]:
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
        from mlu_patcher.releases.trees import read_source  # `--help` and the runtime's commands start without it.

        return read_source(file)[0].split("\n")
    try:
        return read_text(file).splitlines()
    except PatchError:
        return []
