"""What is wrong with a patch, as `check` and the runtime both say it."""

from typing import NamedTuple


class Problem(NamedTuple):
    code: str  # That of its finding.
    message: str
    advice: str = ""
    refuses: bool = True  # Otherwise the patch goes in, with a warning.

    def __str__(self) -> str:
        return f"{self.message}; {self.advice}" if self.advice else self.message
