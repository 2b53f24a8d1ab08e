"""What becomes of a patch's edits, as plain data that a cache can hold. Importing this is cheap."""

import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.problems import Location

# A patch's new code reaches its `using` names through a hidden variable of the module, whose name starts with this.
USING_PREFIX = "_using_"
NOTE_CALL = "_note_call"  # What an edited function calls on that variable, while calls are tracked.


class Remark(NamedTuple):
    """Something that is wrong with an edit, with the code of its finding."""

    code: str
    message: str
    advice: str = ""
    edit: int | None = None  # Its position in the patch. None if it is about the target, or about all the edits.
    is_about_new_code: bool = False
    nearest: str | None = None  # The code that is most like the `find`.

    def __str__(self) -> str:
        return f"{self.message}; {self.advice}" if self.advice else self.message

    def location_in(self, patch: Patch) -> Location:
        if self.edit is None:
            return patch.location_of("target")
        edit = patch.edits[self.edit]
        return edit.code_location if self.is_about_new_code else edit.location


class EditOutcome(NamedTuple):
    refusal: Remark | None = None  # With one, none of the patch's edits is made.
    warnings: Sequence[Remark] = ()
    touched: Sequence[tuple[str, ...]] = ()  # The paths of the functions and variables that it changes.

    def as_data(self) -> object:
        return self.refusal and tuple(self.refusal), list(map(tuple, self.warnings)), list(self.touched)

    @staticmethod
    def from_data(data: Any) -> "EditOutcome":
        refusal, warnings, touched = data
        return EditOutcome(refusal and Remark(*refusal), [Remark(*one) for one in warnings], list(map(tuple, touched)))


def using_variable(patch: Patch) -> str:
    """The same in every process, and another for each patch."""
    return f"{USING_PREFIX}{zlib.crc32(ascii((patch.full_id, patch.using)).encode()):08x}"


def cache_key(patches: Iterable[Patch]) -> str:
    """All that the edited text depends on, but for the source and this package's code."""
    described = []
    for patch in patches:
        using = using_variable(patch) if patch.using else None
        described.append((str(patch.target), [edit.meaning for edit in patch.edits], using, sorted(patch.ignore)))
    return ascii(described)
