"""ty's diagnostics on one document, in our own terms."""

import ast
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from mlu_patcher.check.code.reading.facts import Span, holds
from mlu_patcher.check.code.reading.regions import span_of
from mlu_patcher.check.code.typed.documents import Document
from mlu_patcher.check.code.typed.reachability import UNKNOWN_NAMES
from mlu_patcher.check.code.typed.rules import RULES, Kind, Receiver
from mlu_patcher.check.code.typed.server import TyFailure
from mlu_patcher.manifest.problems import Location

# ty objects to this comment in any file that it looks at, and says nothing at all of one that it passes over.
CANARY, _CANARY_RULE = "\n\n# ty: ignore[canary]\n", "unknown-rule-in-ignore-comment"
ENABLED_RULES = (*RULES, _CANARY_RULE)
# vLLM declares much as optional that is always there when a plugin uses it.
_ONLY_ABOUT_NONE = re.compile(r"not defined on `None` in|of type `None` |^Cannot subscript object of type `None`")
_NONE_IN_UNION = re.compile(r" \| None\b|\bNone \| ")

_NARROWING = re.compile(r" & ~Always(Falsy|Truthy)")


class Complaint(NamedTuple):
    """One diagnostic of ty's. All that is decided by its wording is decided here, where the proof covers it."""

    rule: str
    message: str  # For showing, as part of a sentence.
    span: Span  # Of what ty marks.
    where: Location  # In the user's file.
    words: tuple[str, ...]  # The attribute, the parameters or the function that it is about.
    is_write: bool  # The attribute is assigned to.
    receiver: Receiver  # What the attribute is looked up on.
    class_names: tuple[str, ...]  # Those in the types that do not fit.

    @property
    def kind(self) -> Kind:
        return RULES[self.rule].kind

    @property
    def keys(self) -> set[tuple[object, ...]]:
        """What makes it the same as one in another release, where types may have other names."""
        rule = "attribute" if self.kind == "attribute" else self.rule
        return {(self.where.line, rule, word) for word in self.words or [""]}

    @property
    def is_in_a_call(self) -> bool:
        return self.kind == "call" or RULES[self.rule].marks_an_argument

    @property
    def reason(self) -> str:
        """For a call."""
        return RULES[self.rule].reason.format(", ".join(f"`{word}`" for word in self.words))


def complaints_in(document: Document, diagnostics: list[dict[str, Any]]) -> Iterator[Complaint]:
    if not any(diagnostic.get("code") in (_CANARY_RULE, "panic") for diagnostic in diagnostics):
        raise TyFailure("passed over this file")
    for diagnostic in diagnostics:
        rule, message = diagnostic.get("code"), diagnostic["message"].partition("\n")[0]
        if rule == "panic":
            raise TyFailure(f"crashed: {message}")
        start, end = diagnostic["range"]["start"], diagnostic["range"]["end"]
        span = [start["line"] + 1, start["character"], end["line"] + 1, end["character"]]
        where = document.location(span[0], span[1]) if rule in RULES else None
        if not (rule and where) or _ONLY_ABOUT_NONE.search(message) or _differs_only_by_none(rule, message):
            continue
        complaint = _read(rule, message, span, where)
        is_about_a_module = complaint.kind == "attribute" and not complaint.words  # The resolver knows those better.
        if not is_about_a_module and UNKNOWN_NAMES.isdisjoint(complaint.words):
            yield complaint


def _read(rule: str, message: str, span: Span, where: Location) -> Complaint:
    kind, plain = RULES[rule].kind, _NARROWING.sub("", message)
    types = " ".join(re.findall("`(.*?)`", plain)) if kind == "type" else ""
    return Complaint(
        rule,
        plain[:1].lower() + plain[1:],
        span,
        where,
        _words(kind, message),
        is_write=message.startswith("Unresolved attribute"),
        receiver=_receiver(message) if kind == "attribute" else "other",
        class_names=tuple(re.findall(r"\b[A-Z]\w+[a-z]\w*", types)),
    )


def _receiver(message: str) -> Receiver:
    if "<super:" in message:
        return "super"
    return "self" if "type `Self@" in message else "other"


def _differs_only_by_none(rule: str, message: str) -> bool:
    if RULES[rule].kind != "type":
        return False
    types = re.findall("`(.*?)`", message)
    if "xpected" in message or "assignable" in message:
        return len({_NONE_IN_UNION.sub("", one) for one in types}) < len(set(types))
    return any(map(_NONE_IN_UNION.search, types))


def _words(kind: Kind, message: str) -> tuple[str, ...]:
    if kind == "call":
        return (
            tuple(re.findall(r"`(\w+)`", message.partition(" of ")[0]))
            if "rgument" in message or "values" in message
            else ()
        )
    named = re.search(r"(?:[Aa]ttribute|Name) `(\w+)`", message) if kind != "type" else None
    return (named[1],) if named else ()


def call_behind(complaint: Complaint, tree: ast.Module) -> ast.Call | None:
    """The call that is marked, or else the one whose argument is."""
    start, end = list(complaint.span[:2]), list(complaint.span[2:])
    marks_the_call = not RULES[complaint.rule].marks_an_argument
    found = None
    waiting: list[ast.AST] = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.stmt | ast.expr) and not (
            holds(span_of(node), *start) and list(span_of(node)[2:]) >= end
        ):
            continue
        if isinstance(node, ast.Call) and (marks_the_call or list(span_of(node.func)[2:]) <= start):
            found = node
        waiting += ast.iter_child_nodes(node)
    return found


def end_of(node: ast.expr) -> tuple[int, int]:
    """The place of its last letter, which for a dotted name lies in the last name."""
    span = span_of(node)
    return span[2], span[3] - 1
