"""Places in files, and the mistakes found there."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.errors import PatchError

MOST_PROBLEMS_SHOWN = 100


class Location(NamedTuple):
    file: Path
    line: int = 1
    column: int = 1

    def __str__(self) -> str:
        return f"{short_path(self.file)}:{self.line}:{self.column}"


class Problem(NamedTuple):
    location: Location
    message: str
    help: str = ""

    def __str__(self) -> str:
        return f"{self.location}: {self.message}" + (f"\n  help: {self.help}" if self.help else "")


class ManifestError(PatchError):
    """One or more manifests are invalid."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems))
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "invalid manifest\n" + "\n".join(map(str, self.problems[:MOST_PROBLEMS_SHOWN]))


def short_path(path: Path) -> str:
    """The path from the working directory if it lies below it, else in full."""
    try:
        return path.relative_to(Path.cwd()).as_posix()
    except (ValueError, OSError):
        return str(path)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    import difflib  # Only a mistake needs it.

    close = difflib.get_close_matches(word[:200].lower() if word.isalpha() else word[:200], list(choices), n=1)
    return f"did you mean `{close[0]}`?" if close else ""
