"""The pieces of Python in an edit. Few parse alone, so each is tried inside the code that it could be part of."""

import ast
import re
import textwrap
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from mlu_patcher.pycode import syntax

# `clauses` is whatever else stands on lines of its own: a header, a decorator, an `elif` with its block.
Form = Literal["expression", "statements", "clauses", "arguments", "entries", "parameters"]

MAX_TEXT = 1 << 20  # Of an edited module.
_DEEPER = " " * 64  # Than any block in the piece.
_OPENINGS = {
    **dict.fromkeys(["elif", "else"], "if _:\n pass\n"),
    **dict.fromkeys(["except", "finally"], "try:\n pass\n"),
    "case": "match _:\n",
}
_ENDINGS = (
    "",
    f"\n{_DEEPER}pass",
    "\ndef _(): pass",
    "\nfinally: pass",
    f"\n{_DEEPER}pass\nfinally: pass",
    f"\n{_DEEPER}case _: pass",
)
_FIRST_WORD = re.compile(r"(?:\s|#[^\n]*\n)*(\w*)")
STRING_OR_COMMENT = re.compile(
    r"""#[^\n]*|'''(?:\\.|[^\\])*?'''|\"\"\"(?:\\.|[^\\])*?\"\"\"|'(?:\\.|[^\\'\n])*'|"(?:\\.|[^\\"\n])*\"""", re.DOTALL
)


class Scaffold(NamedTuple):
    """The code around a piece that makes it a module."""

    form: Form
    before: str
    after: str
    indent: str = ""

    def around(self, text: str) -> str:
        return self.before + textwrap.indent(text, self.indent) + self.after

    def inside(self, whole: str) -> str:
        """The reverse of `around`."""
        text = whole[len(self.before) : len(whole) - len(self.after)]
        return "\n".join(line.removeprefix(self.indent) for line in text.split("\n"))


class Reading(NamedTuple):
    """One way to understand a piece. The tree is shared, so leave it as it is."""

    scaffold: Scaffold
    text: str  # With the scaffold.
    tree: ast.Module

    def is_own_line(self, line: int) -> bool:
        """Whether that line of the tree is the piece's, and not the scaffold's."""
        last = self.text.count("\n") + 1 - self.scaffold.after.count("\n")
        return self.scaffold.before.count("\n") < line <= last


@lru_cache(maxsize=1024)
def reading(text: str, form: Form) -> Reading | None:
    for scaffold in _scaffolds(text, form):
        whole = scaffold.around(text)
        try:
            tree = syntax.parse(whole)
        except syntax.UNPARSABLE:
            continue
        if form in ("statements", "clauses") or _stays_in_its_brackets(text):
            return Reading(scaffold, whole, tree)
    return None


def first_reading(text: str) -> Reading | None:
    forms: tuple[Form, ...] = ("statements", "expression", "clauses", "arguments", "entries", "parameters")
    return next(filter(None, (reading(text, form) for form in forms)), None)


def is_blank(text: str) -> bool:
    """It has nothing but comments."""
    return all(not line.strip() or line.lstrip().startswith("#") for line in text.split("\n"))


def comments_in(text: str) -> list[str]:
    return [found.rstrip() for found in STRING_OR_COMMENT.findall(text) if found.startswith("#")]


def syntax_error(text: str) -> SyntaxError | None:
    """Why the piece is no Python in any form. The position is in the piece."""
    if first_reading(text):
        return None
    try:
        syntax.parse(text)
    except SyntaxError as error:
        return error
    except ValueError as error:
        return SyntaxError(str(error))
    except (RecursionError, MemoryError):
        return SyntaxError("it is nested too deeply for Python's parser")
    return None


def _scaffolds(text: str, form: Form) -> Iterator[Scaffold]:
    if form == "statements":
        yield Scaffold(form, "", "")
    elif form == "clauses":
        first_word = _FIRST_WORD.match(text)
        word = first_word[1] if first_word else ""
        for ending in _ENDINGS:
            yield Scaffold(form, _OPENINGS.get(word, ""), ending, " " if word == "case" else "")
    elif form == "parameters":
        yield Scaffold(form, "def _(\n", "\n): pass")
        yield Scaffold(form, "def _(*,\n", "\n): pass")
    else:
        before, after = {"expression": ("(\n", "\n)"), "arguments": ("_(\n", "\n)"), "entries": ("{\n", "\n}")}[form]
        yield Scaffold(form, before, after)


def _stays_in_its_brackets(text: str) -> bool:
    """`a) + (b` parses between brackets, but is not what they hold."""
    import tokenize  # Only for a piece that parses, so it cannot fail.

    depth = 0
    for token in tokenize.generate_tokens(iter(f"(\n{text}\n)".splitlines(keepends=True)).__next__):
        if token.type == tokenize.OP and token.string in "()[]{}":
            depth += 1 if token.string in "([{" else -1
            if depth == 0:
                return token.start[0] >= text.count("\n") + 3
    return False
