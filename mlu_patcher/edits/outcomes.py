"""What becomes of a patch's edits, as plain data that a cache can hold. Importing this is cheap."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from mlu_patcher.manifest.errors import Location
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.pycode import USING_PREFIX

NOTE_CALL = "_note_call"  # What an edited function calls on that variable, while calls are tracked.
RAN = "_edits_ran_"  # The variable in which a module notes that it has run a statement that an edit depends on.


class EditProblem(NamedTuple):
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


class EditSite(NamedTuple):
    """A statement that an edit has changed. Other statements are named by their positions in the edited text."""

    edit: int
    choices: Sequence[tuple[str, int]]  # Each set of alternatives that it is in, and which of them it is in.
    why_not: str = ""  # Why it never runs, if source says.
    needs: int = 0  # The module may or may not come to this statement.
    undone_by: Sequence[int] = ()  # Each of these would take the name of its definition.
    function: Sequence[str] = ()  # The path of the function that must outlast the import.
    line: int = 0  # That function's first.

    @property
    def heading(self) -> tuple[str, int]:
        return self.function[-1], self.line


class Default(NamedTuple):
    """A default that an edit has changed."""

    owner: Sequence[str]  # The path of the class that has the field, or of the function that has the parameter.
    name: str
    code: str


class EditOutcome(NamedTuple):
    refusal: EditProblem | None = None  # With one, none of the patch's edits is made.
    warnings: Sequence[EditProblem] = ()  # The refusals that the patch ignores.
    touched: Sequence[tuple[str, ...]] = ()  # The paths of the functions and variables that it changes.
    sites: Sequence[EditSite] = ()
    defaults: Sequence[Default] = ()

    def as_data(self) -> object:
        return self.refusal and tuple(self.refusal), *(list(map(tuple, records)) for records in self[1:])

    @staticmethod
    def from_data(data: Any) -> "EditOutcome":
        refusal, warnings, touched, sites, defaults = data
        return EditOutcome(
            refusal and EditProblem(*refusal),
            [EditProblem(*one) for one in warnings],
            list(map(tuple, touched)),
            [EditSite(*one) for one in sites],
            [Default(*one) for one in defaults],
        )


def never_run(sites: Sequence[EditSite], why_not: Callable[[EditSite], str] = lambda _: "") -> EditProblem | None:
    """About a patch's first edit that cannot run. A patch may edit several alternatives, if one of those does."""
    reasons = [(site, site.why_not or why_not(site)) for site in sites]
    taken: dict[str, set[int]] = {}
    for name, choice in (pair for site, reason in reasons if not reason for pair in site.choices):
        taken.setdefault(name, set()).add(choice)
    for site, reason in reasons:
        if reason and not any(taken.get(name, set()) - {choice} for name, choice in site.choices):
            advice = "edit the code that does run, or say `ignore: [no-effect]` if this is for another setup"
            return EditProblem("no-effect", f"the edited code never runs: {reason}", advice, site.edit, True)
    return None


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
