"""Comparing code as syntax, where layout, comments and quotes do not count."""

import ast
import hashlib
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Literal

from mlu_patcher.pycode import USING_PREFIX, syntax

_USING_VARIABLE = re.compile(USING_PREFIX + "[0-9a-f]{8}")
Annotations = Literal["as written", "as types", "ignored"]  # Only those of signatures can be ignored.
_GENERICS = ("List", "Dict", "Set", "Tuple", "Type", "FrozenSet")
_NOT_SYNTAX = {"ctx", "kind", "type_comment", "type_ignores"}


class Shapes:
    """Gives each node a number, the same for the same code. A docstring's indentation and wrapping do not count."""

    def __init__(
        self, *, with_filler: bool = True, annotations: Annotations = "as written", like: "Shapes | None" = None
    ) -> None:
        """Filler is `pass`, docstrings and other bare strings. `like` is one whose numbers these are compared with."""
        self._with_filler, self._annotations = with_filler, annotations
        self._numbers: dict[Hashable, int] = like._numbers if like else {}
        self._known: dict[ast.AST, int] = {}

    def of(self, node: ast.AST) -> int:
        # Not recursive, since a long chain of `elif` or `+` is a deep tree.
        parents_first, waiting = [], [node]
        while waiting:
            current = waiting.pop()
            if current not in self._known:
                parents_first.append(current)
                waiting += syntax.children_last_first(current)
        for current in reversed(parents_first):
            self._known[current] = self._numbers.setdefault(self.describe(current), len(self._numbers))
        return self._known[node]

    def assume(self, node: ast.AST, number: int) -> None:
        """For a node whose text has had this number before."""
        self._known[node] = number

    def of_value(self, value: object) -> Hashable:
        """For what a node's field holds: a node, a list, or plain data."""
        if isinstance(value, ast.AST):
            return self._known[value] if value in self._known else self.of(value)
        if isinstance(value, list | tuple):
            return tuple(map(self.of_value, filter(self.counts, value)))
        return repr(value)  # Tells 1 from True and from 1.0.

    def same(self, first: object, second: object) -> bool:
        return self.of_value(first) == self.of_value(second)

    def describe(self, node: ast.AST) -> Hashable:
        """All that counts about a node whose children have their numbers."""
        if isinstance(node, ast.Expr) and (prose := syntax.text_of(node.value)) is not None:
            return self.of_prose(prose)
        if isinstance(node, ast.Attribute) and is_using_variable(node.value):
            return ast.Name, repr(node.attr)  # As its author wrote it.
        return type(node), *(self._of_field(node, name) for name in self.fields(node))

    def _of_field(self, node: ast.AST, name: str) -> Hashable:
        value = getattr(node, name, None)
        if name in ("annotation", "returns") and self._annotations == "as types" and value:
            return type_text(value)
        return self.of_value(value)

    def of_prose(self, text: str) -> Hashable:
        return tuple(text.split())

    def fields(self, node: ast.AST) -> list[str]:
        annotation = "annotation" if isinstance(node, ast.arg) else "returns"
        ignored = annotation if self._annotations == "ignored" else None
        return [name for name in node._fields if name not in _NOT_SYNTAX and name != ignored]

    def counts(self, member: object) -> bool:
        """For a member of a list."""
        return self._with_filler or not is_filler(member)


def is_filler(node: object) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.AST) and syntax.is_text_statement(node))


def digest_of(nodes: Sequence[ast.AST]) -> str:
    """The same for the same code, without filler. Lock files hold it, so it must stay the same on every Python."""
    words: list[str] = []
    waiting: list[object] = [*reversed(nodes)]
    while waiting:
        item = waiting.pop()
        if not isinstance(item, ast.AST):
            words.append(str(item))
        elif not is_filler(item):
            words.append(type(item).__name__)
            waiting += [")", *reversed([part for name in item._fields for part in _parts_of_field(item, name)])]
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:12]


def _parts_of_field(node: ast.AST, name: str) -> list[object]:
    """Nothing for an empty field, since newer Pythons have more of those."""
    value = getattr(node, name, None)
    if isinstance(node, ast.Constant) and name == "value":
        return [hex(value) if type(value) is int else ascii(value)]
    if isinstance(node, ast.JoinedStr):  # Some Pythons put empty texts between its fields.
        value = [part for part in node.values if syntax.text_of(part) != ""]
    if name in _NOT_SYNTAX or value is None or value == []:
        return []
    if name in ("annotation", "returns") and isinstance(value, ast.expr):
        return [name, type_text(value)]
    return [name, *value] if isinstance(value, list) else [name, value]


def type_text(annotation: ast.expr) -> str:
    """One spelling of a type, with or without quotes, `Optional`, `Union` and `typing.List`, in any order."""
    return " | ".join(sorted(set(map(_member_text, union_members(annotation)))))


def _member_text(node: ast.expr) -> str:
    match node:
        case ast.Tuple(items) | ast.List(items):
            return f"[{', '.join(map(type_text, items))}]"
        case ast.Subscript(generic, inner):
            is_literal = syntax.last_name(syntax.dotted(generic) or "") == "Literal"
            return f"{_member_text(generic)}[{digest_of([inner]) if is_literal else type_text(inner)}]"
        case ast.Constant(value) if value is None or value is ...:
            return "None" if value is None else "..."
    name = syntax.dotted(node) or digest_of([node])
    return name.lower() if name in _GENERICS else name


def union_members(annotation: ast.expr) -> list[ast.expr]:
    """The type itself, if it is no union."""
    match annotation:
        case ast.BinOp(left, ast.BitOr(), right):
            return [*union_members(left), *union_members(right)]
        case ast.Subscript(generic, inner) if syntax.last_name(syntax.dotted(generic) or "") in ("Optional", "Union"):
            members = [member for one in getattr(inner, "elts", [inner]) for member in union_members(one)]
            return (
                [*members, ast.Constant(None)]
                if syntax.last_name(syntax.dotted(generic) or "") == "Optional"
                else members
            )
        case ast.Constant(str(quoted)):
            with suppress(*syntax.UNPARSABLE):
                return union_members(ast.parse(quoted.strip(), mode="eval").body)
    return [annotation]


def is_using_variable(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and _USING_VARIABLE.fullmatch(node.id) is not None
