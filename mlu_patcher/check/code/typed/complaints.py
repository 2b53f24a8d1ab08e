"""ty's diagnostics on one document, in our own terms."""

import ast
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from mlu_patcher import syntax
from mlu_patcher.check.code.reading.facts import Span, holds
from mlu_patcher.check.code.reading.regions import span_of
from mlu_patcher.check.code.typed.documents import Document
from mlu_patcher.check.code.typed.server import TyFailure
from mlu_patcher.manifest.problems import Location

Kind = Literal["attribute", "name", "call", "type"]
_KINDS: dict[str, Kind] = {
    "missing-attribute": "attribute",
    "missing-union-attribute": "attribute",
    "unresolved-reference": "name",
    "unknown-argument": "call",
    "missing-argument": "call",
    "too-many-positional-arguments": "call",
    "parameter-already-assigned": "call",
    "positional-only-parameter-as-kwarg": "call",
    "no-matching-overload": "call",
    "not-callable": "call",
    "invalid-argument-type": "type",
    "invalid-assignment": "type",
    "invalid-explicit-return": "type",
    "not-subscriptable": "type",
    "not-iterable": "type",
    "unsupported-operator": "type",
}
_REASONS = {
    "unknown-argument": "it has no parameter {}",
    "missing-argument": "it requires {}",
    "too-many-positional-arguments": "it takes fewer arguments by position",
    "parameter-already-assigned": "it gets {} twice",
    "positional-only-parameter-as-kwarg": "it takes {} only by position",
    "no-matching-overload": "no overload takes these arguments",
    "not-callable": "it cannot be called",
}
_ABOUT_THE_CALL = ("missing-argument", "no-matching-overload", "not-callable")  # The others mark an argument.
# vLLM declares much as optional that is always there when a plugin uses it.
_ONLY_ABOUT_NONE = re.compile(r"not defined on `None` in|of type `None` |^Cannot subscript object of type `None`")


class Complaint(NamedTuple):
    kind: Kind
    rule: str
    message: str
    span: Span  # Of what ty marks.
    where: Location  # In the user's file.
    words: tuple[str, ...]  # The attribute or the parameters that it is about.

    @property
    def keys(self) -> set[tuple[object, ...]]:
        """What makes it the same as one in another release, where types may have other names."""
        rule = "attribute" if self.kind == "attribute" else self.rule
        return {(self.where.line, rule, word) for word in self.words or [""]}

    @property
    def reason(self) -> str:
        """For a call."""
        return _REASONS[self.rule].format(", ".join(f"`{word}`" for word in self.words))


def complaints_in(document: Document, diagnostics: Iterable[dict[str, Any]]) -> Iterator[Complaint]:
    for diagnostic in diagnostics:
        rule, message = diagnostic.get("code"), diagnostic["message"].partition("\n")[0]
        if rule == "panic":
            raise TyFailure(f"crashed: {message}")
        start, end = diagnostic["range"]["start"], diagnostic["range"]["end"]
        span = [start["line"] + 1, start["character"], end["line"] + 1, end["character"]]
        where = document.location(span[0], span[1]) if rule in _KINDS else None
        if rule and where and not _ONLY_ABOUT_NONE.search(message):
            yield Complaint(_KINDS[rule], rule, message, span, where, _words(_KINDS[rule], message))


def _words(kind: Kind, message: str) -> tuple[str, ...]:
    if kind == "call":
        return (
            tuple(re.findall(r"`(\w+)`", message.partition(" of ")[0]))
            if "rgument" in message or "values" in message
            else ()
        )
    named = re.search(r"(?:[Aa]ttribute|Name) `(\w+)`", message) if kind != "type" else None
    return (named[1],) if named else ()


def call_behind(complaint: Complaint, document: Document) -> ast.Call | None:
    """The call that is marked, or else the one whose argument is."""
    span = list(complaint.span)
    calls = [node for node in ast.walk(syntax.parse_shared(document.text)) if isinstance(node, ast.Call)]
    around = [call for call in calls if holds(span_of(call), span[0], span[1]) and list(span_of(call)[2:]) >= span[2:]]
    if complaint.rule not in _ABOUT_THE_CALL:
        around = [call for call in around if list(span_of(call.func)[2:]) <= span[:2]]
    return around[-1] if around else None


def end_of(node: ast.expr) -> tuple[int, int]:
    """The place of its last letter, which for a dotted name lies in the last name."""
    span = span_of(node)
    return span[2], span[3] - 1
