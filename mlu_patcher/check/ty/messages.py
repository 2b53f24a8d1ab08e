"""The rules of ty's that we read: one table, the reader that it drives, and the proof that a build of ty fits it."""

import ast
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, Literal, NamedTuple

from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.files.facts import Span, holds
from mlu_patcher.analysis.files.regions import span_of
from mlu_patcher.analysis.release import Writer
from mlu_patcher.check.ty.documents import UNKNOWN_NAMES, TyDocument, all_checked
from mlu_patcher.check.ty.program import Ty
from mlu_patcher.check.ty.server import TyFailure, TySandbox, TyServer
from mlu_patcher.manifest.errors import Location

TESTED_VERSION = "1.5.0"  # Only for advice. Every build of ty has to pass the examples.
Kind = Literal["attribute", "name", "call", "type"]
Receiver = Literal["self", "super", "other"]
_FILE, _INDENT = "examples.py", " " * 8


class Example(NamedTuple):
    """One line of code, and the data that ty's complaint about it must be read into."""

    code: str
    marked: str = ""  # What ty marks. Empty where nothing depends on that.
    words: tuple[str, ...] = ()
    is_write: bool = False
    receiver: Receiver = "other"
    class_names: tuple[str, ...] = ()


class TyRule(NamedTuple):
    """How we read one of ty's rules."""

    kind: Kind
    examples: list[Example]  # One for each wording that we tell apart. A rule without any fails the proof.
    reason: str = ""  # Why a call does not fit, with a place for the complaint's words.
    marks_an_argument: bool = False
    only_about_none: tuple[str, ...] = ()  # Lines of code whose complaints must be left out.


# Each example becomes the body of this method.
_EXAMPLE_HEADING = (
    "    def example(self, box: Box, mixed: Box | int, maybe: Box | None, count: int | None, many: list[int] | None)"
    " -> int:"
)
_EXAMPLE_PRELUDE = """\
def take(a: int, /, b: int = 0) -> None: ...
class Box:
    width: int = 1
import sys
from typing import TYPE_CHECKING, overload
def pair(a: int, b: int) -> None: ...
@overload
def either(a: int) -> None: ...
@overload
def either(a: str) -> None: ...
def either(a: object) -> None: ...
class Examples(Box):
    @property
    def area(self) -> int: ...
"""
_DEPTH, _BOX = ("depth",), ("Box",)

RULES: dict[str, TyRule] = {
    "missing-attribute": TyRule(
        "attribute",
        [
            Example("box.depth", "box.depth", _DEPTH),
            Example("Box.depth", "Box.depth", _DEPTH),
            Example("box.depth = 1", "box.depth", _DEPTH, is_write=True),
            Example("self.depth", "self.depth", _DEPTH, receiver="self"),
            Example("super().depth", "super().depth", _DEPTH, receiver="super"),
            Example("if sys.version_info < (3, 11): box.depth", "box.depth", _DEPTH),
            Example("if sys.platform == 'darwin': box.depth", "box.depth", _DEPTH),
            Example("if not TYPE_CHECKING: box.depth", "box.depth", _DEPTH),
            Example("box.depth  # type: ignore", "box.depth", _DEPTH),
        ],
        only_about_none=("None.width",),
    ),
    "missing-union-attribute": TyRule(
        "attribute", [Example("mixed.width", "mixed.width", ("width",))], only_about_none=("maybe.width",)
    ),
    "unresolved-reference": TyRule("name", [Example("nowhere", "nowhere", ("nowhere",))]),
    "unknown-argument": TyRule(
        "call", [Example("take(1, c=2)", "c=2", ("c",))], "it has no parameter {}", marks_an_argument=True
    ),
    "missing-argument": TyRule(
        "call", [Example("take()", "take()", ("a",)), Example("pair()", "pair()", ("a", "b"))], "it requires {}"
    ),
    "too-many-positional-arguments": TyRule(
        "call",
        [Example("take(1, 2, 3)", "3", ("take",))],
        "it takes fewer arguments by position",
        marks_an_argument=True,
    ),
    "parameter-already-assigned": TyRule(
        "call", [Example("take(1, 2, b=3)", "b=3", ("b",))], "it gets {} twice", marks_an_argument=True
    ),
    "positional-only-parameter-as-kwarg": TyRule(
        "call", [Example("take(a=1)", "a=1", ("a",))], "it takes {} only by position", marks_an_argument=True
    ),
    "no-matching-overload": TyRule(
        "call", [Example("either(box)", "either(box)")], "no overload takes these arguments"
    ),
    "not-callable": TyRule("call", [Example("box()", "box()")], "it cannot be called"),
    "invalid-argument-type": TyRule(
        "type",
        [Example("take(box)", "box", class_names=_BOX)],
        marks_an_argument=True,
        only_about_none=("take(count)",),
    ),
    "invalid-assignment": TyRule(
        "type",
        [
            Example("size: int = box", class_names=_BOX),
            Example("self.area = 1", "", ("area",), is_write=True, receiver="self"),
        ],
        only_about_none=("size: int = count",),
    ),
    "invalid-explicit-return": TyRule(
        "type", [Example("return box", class_names=_BOX)], only_about_none=("return count",)
    ),
    "not-subscriptable": TyRule("type", [Example("box[0]", class_names=_BOX)], only_about_none=("many[0]",)),
    "not-iterable": TyRule("type", [Example("[*box]", class_names=_BOX)], only_about_none=("[*many]",)),
    "unsupported-operator": TyRule("type", [Example("-box", class_names=_BOX)], only_about_none=("count + 1",)),
}


# ty objects to this comment in any file that it looks at, and says nothing at all of one that it passes over.
CANARY, _CANARY_RULE = "\n\n# ty: ignore[canary]\n", "unknown-rule-in-ignore-comment"
ENABLED_RULES = (*RULES, _CANARY_RULE)
# vLLM declares much as optional that is always there when a plugin uses it.
_ONLY_ABOUT_NONE = re.compile(r"not defined on `None` in|of type `None` |^Cannot subscript object of type `None`")
_NONE_IN_UNION = re.compile(r" \| None\b|\bNone \| ")

_READ_ONLY = re.compile(r"Cannot assign to read-only property `(\w+)`")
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
    writer: Writer | None = None  # In an edited module: the edit that answers for it.
    code: str = ""  # What is marked there, since its place differs from release to release.

    @property
    def kind(self) -> Kind:
        return RULES[self.rule].kind

    @property
    def keys(self) -> set[tuple[object, ...]]:
        """What makes it the same as one in another release, where types may have other names."""
        rule = "attribute" if self.kind == "attribute" else self.rule
        place = (self.writer, self.code, self.is_write) if self.writer else self.where[1:]
        return {(place, rule, word) for word in self.words or [""]}

    @property
    def is_in_a_call(self) -> bool:
        return self.kind == "call" or RULES[self.rule].marks_an_argument

    @property
    def reason(self) -> str:
        """For a call."""
        return RULES[self.rule].reason.format(", ".join(f"`{word}`" for word in self.words))


def complaints_in(document: TyDocument, diagnostics: list[dict[str, Any]]) -> Iterator[Complaint]:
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
    if read_only := _READ_ONLY.match(message):
        return Complaint(
            rule, plain[:1].lower() + plain[1:], span, where, (read_only[1],), True, _receiver(message), ()
        )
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


def misread_rules(ty: Ty) -> list[str]:
    """The rules whose examples this ty does not answer as expected. Raises TyFailure, which is not remembered."""
    return list(remember(("misread rules", ty.identity), lambda: _try_examples(ty.program)))


def _try_examples(program: Path) -> list[str]:
    """They take the same way as a user's code: the same preparation, settings, server and reading."""
    lines = _EXAMPLE_PRELUDE.splitlines()

    def line_of(code: str) -> int:
        lines.extend([_EXAMPLE_HEADING, _INDENT + code])
        return len(lines)

    wanted = {line_of(example.code): (name, example) for name, rule in RULES.items() for example in rule.examples}
    unwanted = {line_of(code): name for name, rule in RULES.items() for code in rule.only_about_none}
    function_line, object_line = line_of("take"), line_of("box")
    document = TyDocument(_FILE, all_checked("\n".join(lines)))
    with closing(TySandbox(ENABLED_RULES)) as sandbox:
        project = sandbox.fill({_FILE: document.text.encode()})
        with closing(TyServer(program, project.parent, project)) as server:
            path = project / _FILE
            server.start({path: document.text + CANARY})
            complaints = list(complaints_in(document, server.diagnostics(path)))
            function = server.definitions(path, function_line, len(_INDENT))
            cls = server.definitions(path, object_line, len(_INDENT), of_type=True)

    misread = {name for name, rule in RULES.items() if not rule.examples}
    misread.update(unwanted[one.where.line] for one in complaints if one.where.line in unwanted)
    for line, (name, example) in wanted.items():
        read = [(one.rule, _as_example(one, example)) for one in complaints if one.where.line == line]
        if read != [(name, example)]:
            misread.add(name)
    if (function, cls) != ([(path, 1)], [(path, 2)]):  # The prelude starts with `take` and `Box`.
        misread.add("go-to-definition")
    return sorted(misread)


def _as_example(complaint: Complaint, example: Example) -> Example:
    """The example that would describe this complaint about the same code."""
    _, start, _, end = complaint.span
    marked = (_INDENT + example.code)[start:end] if example.marked else ""
    return Example(example.code, marked, complaint.words, complaint.is_write, complaint.receiver, complaint.class_names)
