"""Comparing code as syntax, where layout, comments and quotes do not count."""

import ast
import re
from collections.abc import Hashable

from mlu_patcher.pycode import USING_PREFIX, syntax

_USING_VARIABLE = re.compile(USING_PREFIX + "[0-9a-f]{8}")
_NOT_SYNTAX = {"ctx", "kind", "type_comment", "type_ignores"}


class Shapes:
    """Gives each node a number, the same for the same code. A docstring's indentation and wrapping do not count."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._known: dict[ast.AST, int] = {}

    def of(self, node: ast.AST) -> int:
        # Not recursive, since a long chain of `elif` or `+` is a deep tree.
        parents_first, waiting = [], [node]
        while waiting:
            current = waiting.pop()
            if current not in self._known:
                parents_first.append(current)
                waiting += ast.iter_child_nodes(current)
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
        return type(node), *(self.of_value(getattr(node, name, None)) for name in self.fields(node))

    def of_prose(self, text: str) -> Hashable:
        return tuple(text.split())

    def fields(self, node: ast.AST) -> list[str]:
        return [name for name in node._fields if name not in _NOT_SYNTAX]

    def counts(self, member: object) -> bool:
        """For a member of a list."""
        return True


def is_using_variable(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and _USING_VARIABLE.fullmatch(node.id) is not None
