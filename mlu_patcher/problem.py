"""What is wrong with a patch, as `check` and the runtime both say it."""

from typing import NamedTuple

_WRITE_AN_EDIT = "change its source with `edits` instead: `mlu-patcher check` gives the edit to write"


class Problem(NamedTuple):
    code: str  # That of its finding.
    message: str
    advice: str = ""
    refuses: bool = True  # Otherwise the patch goes in, with a warning.
    needs_an_edit: bool = False  # An edit of the source would do what the patch cannot.

    def full_advice(self, edit: str = _WRITE_AN_EDIT) -> str:
        """`check` has the source, and passes the very edit to write."""
        return ", or ".join(filter(None, [self.advice, edit if self.needs_an_edit else ""]))

    def __str__(self) -> str:
        return "; ".join(filter(None, [self.message, self.full_advice()]))
