"""A complaint of ty's with the definitions that it is about, in each release."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

from mlu_patcher.check.code.typed.complaints import Complaint, call_behind, end_of
from mlu_patcher.check.code.typed.session import Session
from mlu_patcher.manifest.problems import Location
from mlu_patcher.source.read.symbols import Symbol


@dataclass
class Suspect:
    complaint: Complaint
    where: Location  # For an argument, that of its call.
    place: tuple[int, int] | None  # The last letter of the attribute, of the name, or of what is called.
    find_subjects: Callable[[], list[Symbol]] = list
    earlier: list[Symbol] = field(default_factory=list)  # What `place` was in the baseline.
    misfitted_before: bool = False  # The baseline has another complaint about the same call.

    @cached_property
    def subjects(self) -> list[Symbol]:
        """The class of the object, or what is called."""
        return self.find_subjects()


def suspects_in(session: Session) -> list[Suspect]:
    complaints = _complaints_of(session)
    lines = [complaint.span[0] for complaint in complaints if complaint.is_in_a_call]
    tree = session.document.tree_at(lines) if lines else ast.Module([], [])
    return [_suspect(complaint, session, tree) for complaint in complaints]


def _complaints_of(session: Session) -> list[Complaint]:
    """ty marks the first argument that is too many, which may be on another line in each release. Its call is not."""
    complaints = list(session.complaints())
    excess = {index: one for index, one in enumerate(complaints) if one.rule == "too-many-positional-arguments"}
    if not excess:
        return complaints
    tree = session.document.tree_at([complaint.span[0] for complaint in excess.values()])
    for index, complaint in excess.items():
        call = call_behind(complaint, tree)
        if call and (start := session.document.location(call.lineno, call.col_offset)):
            complaints[index] = complaint._replace(where=start)
    return complaints


def _suspect(complaint: Complaint, session: Session, tree: ast.Module) -> Suspect:
    _, _, line, end = complaint.span
    if complaint.kind == "attribute":
        before_the_dot = end - len("".join(complaint.words).encode()) - 2
        classes: Callable[[], list[Symbol]] = list
        if complaint.receiver == "self":  # ty does not say where that type is defined.
            classes = partial(session.classes_around, line)
        elif before_the_dot >= 0:
            classes = session.definitions(line, before_the_dot, of_type=True)
        return Suspect(complaint, complaint.where, (line, end - 1), classes)
    if complaint.kind == "name":
        return Suspect(complaint, complaint.where, (line, end - 1))
    call = call_behind(complaint, tree) if complaint.is_in_a_call else None
    if call is None:
        return Suspect(complaint, complaint.where, None)
    start = session.document.location(call.lineno, call.col_offset) if complaint.kind == "call" else None
    return Suspect(complaint, start or complaint.where, end_of(call.func), session.definitions(*end_of(call.func)))


def new_since(session: Session, suspects: list[Suspect]) -> list[Suspect]:
    """Those that the baseline does not have too, with what the baseline says of each."""
    known = {key for complaint in _complaints_of(session) for key in complaint.keys}
    misfitting = {one.where for one in suspects if one.complaint.kind == "call" and one.complaint.keys & known}
    found = []
    for suspect in suspects:
        fresh = [word for _, _, word in sorted(suspect.complaint.keys - known, key=str)]
        if fresh:
            suspect.misfitted_before = suspect.where in misfitting
            suspect.complaint = suspect.complaint._replace(words=tuple(filter(None, map(str, fresh))))
            # In edited code the lines differ from release to release.
            if suspect.place and session.document.file:
                suspect.earlier = session.definitions(*suspect.place)()
            found.append(suspect)
    return found
