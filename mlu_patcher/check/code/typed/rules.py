"""The rules of ty's that we read, each with examples of how we read it."""

from typing import Literal, NamedTuple

TESTED_VERSION = "1.5.0"  # Only for advice. Every build of ty has to pass the examples.
Kind = Literal["attribute", "name", "call", "type"]
Receiver = Literal["self", "super", "other"]


class Example(NamedTuple):
    """One line of code, and the data that ty's complaint about it must be read into."""

    code: str
    marked: str = ""  # What ty marks. Empty where nothing depends on that.
    words: tuple[str, ...] = ()
    is_write: bool = False
    receiver: Receiver = "other"
    class_names: tuple[str, ...] = ()


class Rule(NamedTuple):
    kind: Kind
    examples: list[Example]  # One for each wording that we tell apart. A rule without any fails the proof.
    reason: str = ""  # Why a call does not fit, with a place for the complaint's words.
    marks_an_argument: bool = False
    only_about_none: tuple[str, ...] = ()  # Lines of code whose complaints must be left out.


# Each example becomes the body of this method.
EXAMPLE_HEADING = (
    "    def example(self, box: Box, mixed: Box | int, maybe: Box | None, count: int | None, many: list[int] | None)"
    " -> int:"
)
EXAMPLE_PRELUDE = """\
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
"""
_DEPTH, _BOX = ("depth",), ("Box",)

RULES: dict[str, Rule] = {
    "missing-attribute": Rule(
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
    "missing-union-attribute": Rule(
        "attribute", [Example("mixed.width", "mixed.width", ("width",))], only_about_none=("maybe.width",)
    ),
    "unresolved-reference": Rule("name", [Example("nowhere", "nowhere", ("nowhere",))]),
    "unknown-argument": Rule(
        "call", [Example("take(1, c=2)", "c=2", ("c",))], "it has no parameter {}", marks_an_argument=True
    ),
    "missing-argument": Rule(
        "call", [Example("take()", "take()", ("a",)), Example("pair()", "pair()", ("a", "b"))], "it requires {}"
    ),
    "too-many-positional-arguments": Rule(
        "call",
        [Example("take(1, 2, 3)", "3", ("take",))],
        "it takes fewer arguments by position",
        marks_an_argument=True,
    ),
    "parameter-already-assigned": Rule(
        "call", [Example("take(1, 2, b=3)", "b=3", ("b",))], "it gets {} twice", marks_an_argument=True
    ),
    "positional-only-parameter-as-kwarg": Rule(
        "call", [Example("take(a=1)", "a=1", ("a",))], "it takes {} only by position", marks_an_argument=True
    ),
    "no-matching-overload": Rule("call", [Example("either(box)", "either(box)")], "no overload takes these arguments"),
    "not-callable": Rule("call", [Example("box()", "box()")], "it cannot be called"),
    "invalid-argument-type": Rule(
        "type",
        [Example("take(box)", "box", class_names=_BOX)],
        marks_an_argument=True,
        only_about_none=("take(count)",),
    ),
    "invalid-assignment": Rule(
        "type", [Example("size: int = box", class_names=_BOX)], only_about_none=("size: int = count",)
    ),
    "invalid-explicit-return": Rule(
        "type", [Example("return box", class_names=_BOX)], only_about_none=("return count",)
    ),
    "not-subscriptable": Rule("type", [Example("box[0]", class_names=_BOX)], only_about_none=("many[0]",)),
    "not-iterable": Rule("type", [Example("[*box]", class_names=_BOX)], only_about_none=("[*many]",)),
    "unsupported-operator": Rule("type", [Example("-box", class_names=_BOX)], only_about_none=("count + 1",)),
}
