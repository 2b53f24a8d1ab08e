"""ty's diagnostics on one document, in our own terms."""

import ast
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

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
# ty objects to this comment in any file that it looks at, and says nothing at all of one that it passes over.
CANARY, _CANARY_RULE = "\n\n# ty: ignore[canary]\n", "unknown-rule-in-ignore-comment"
RULES = (*_KINDS, _CANARY_RULE)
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
_NONE_IN_UNION = re.compile(r" \| None\b|\bNone \| ")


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
    def is_in_a_call(self) -> bool:
        return self.kind == "call" or self.rule == "invalid-argument-type"

    @property
    def reason(self) -> str:
        """For a call."""
        return _REASONS[self.rule].format(", ".join(f"`{word}`" for word in self.words))


def complaints_in(document: Document, diagnostics: list[dict[str, Any]]) -> Iterator[Complaint]:
    if not any(diagnostic.get("code") in (_CANARY_RULE, "panic") for diagnostic in diagnostics):
        raise TyFailure("passed over this file")
    for diagnostic in diagnostics:
        rule, message = diagnostic.get("code"), diagnostic["message"].partition("\n")[0]
        if rule == "panic":
            raise TyFailure(f"crashed: {message}")
        start, end = diagnostic["range"]["start"], diagnostic["range"]["end"]
        span = [start["line"] + 1, start["character"], end["line"] + 1, end["character"]]
        where = document.location(span[0], span[1]) if rule in _KINDS else None
        if not (rule and where) or _ONLY_ABOUT_NONE.search(message) or _differs_only_by_none(rule, message):
            continue
        complaint = Complaint(_KINDS[rule], rule, message, span, where, _words(_KINDS[rule], message))
        if complaint.words or complaint.kind != "attribute":  # Else it is a module's, which the resolver knows better.
            yield complaint


def _differs_only_by_none(rule: str, message: str) -> bool:
    if _KINDS[rule] != "type":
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
    found = None
    waiting: list[ast.AST] = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.stmt | ast.expr) and not (
            holds(span_of(node), *start) and list(span_of(node)[2:]) >= end
        ):
            continue
        if isinstance(node, ast.Call) and (complaint.rule in _ABOUT_THE_CALL or list(span_of(node.func)[2:]) <= start):
            found = node
        waiting += ast.iter_child_nodes(node)
    return found


def end_of(node: ast.expr) -> tuple[int, int]:
    """The place of its last letter, which for a dotted name lies in the last name."""
    span = span_of(node)
    return span[2], span[3] - 1
