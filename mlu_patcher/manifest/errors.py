"""Places in files, and the mistakes found there."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, NoReturn

from mlu_patcher.errors import PatchError

MOST_PROBLEMS_SHOWN = 100
_LONGEST_COMPARED = 200


class Location(NamedTuple):
    file: Path
    line: int = 1
    column: int = 1

    def __str__(self) -> str:
        return f"{short_path(self.file)}:{self.line}:{self.column}"


class Related(NamedTuple):
    """Another place that a finding points to."""

    label: str
    location: Location


class ManifestProblem(NamedTuple):
    location: Location
    message: str
    help: str = ""

    def __str__(self) -> str:
        return f"{self.location}: {self.message}" + (f"\n  help: {self.help}" if self.help else "")


class ManifestError(PatchError):
    """One or more manifests are invalid."""

    def __init__(self, problems: Iterable[ManifestProblem]) -> None:
        self.problems = sorted(set(problems))
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "invalid manifest\n" + "\n".join(map(str, self.problems[:MOST_PROBLEMS_SHOWN]))


def refuse(where: Location, message: str, fix: str = "") -> NoReturn:
    raise ManifestError([ManifestProblem(where, message, fix)]) from None


def short_path(path: Path) -> str:
    """The path from the working directory if it lies below it, else in full."""
    try:
        return path.relative_to(Path.cwd()).as_posix()
    except (ValueError, OSError):
        return str(path)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    close = _closest(word.lower() if word.isalpha() else word, choices)
    return f"did you mean `{close}`?" if close else ""


def did_you_mean_id(word: str, names: Iterable[str]) -> str:
    """Most ids are long targets, of which people type only the end: `get_head_size`, or `ModelConfig.get_head_size`."""
    names = sorted(names, key=lambda name: (len(name), name))
    by_ending: dict[str, str] = {}
    for name in names:
        end = name[-_LONGEST_COMPARED:].lower()
        for separator in re.finditer(r"^|[/:.]", end):
            by_ending.setdefault(end[separator.end() :], name)
    close = _closest(word[-_LONGEST_COMPARED:].lower(), by_ending)
    return f"did you mean `{by_ending[close]}`?" if close else ""


def _closest(word: str, choices: Iterable[str]) -> str | None:
    import difflib  # Only a mistake needs it.

    return next(iter(difflib.get_close_matches(word[:_LONGEST_COMPARED], list(choices), n=1)), None)
