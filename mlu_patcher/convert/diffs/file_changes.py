"""What a diff or a fork changes in the `vllm` package."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


class LeftChange(NamedTuple):
    """A change that cannot be converted."""

    file: str
    reason: str


@dataclass
class FileChanges:
    texts: dict[str, str] = field(default_factory=dict)  # Each Python file's new text, by its path in the package.
    origins: dict[str, Path] = field(default_factory=dict)  # The diff or the fork that changes it.
    left: list[LeftChange] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def put(self, path: str, text: str, origin: Path) -> None:
        self.texts[path], self.origins[path] = text, origin


DELETED = "it is deleted, and a patch cannot take a module away"
NOT_PYTHON = "it is no Python module"
NOT_IN_PACKAGE = "it is outside the `vllm` package"
