"""The attributes that code reads and sets, as its syntax tree has them. Comments and strings are no uses."""

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mlu_patcher.pycode import syntax


class AttributeUse(NamedTuple):
    owner: str  # A dotted name such as `self` or `self.config`, `super()`, or empty for another expression.
    name: str
    is_write: bool  # `+=` and `del` need a value, and so are reads.
    node: ast.Attribute


def attribute_uses(nodes: Iterable[ast.AST]) -> Iterator[AttributeUse]:
    """In source order, but with an assignment's value before its targets, as Python runs it."""
    waiting = list(nodes)[::-1]
    augmented = set()
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Attribute):
            is_write = isinstance(node.ctx, ast.Store) and node not in augmented
            yield AttributeUse(_owner(node.value), node.attr, is_write, node)
        elif isinstance(node, ast.AugAssign):
            augmented.add(node.target)
        children = syntax.children_last_first(node)
        waiting += children[::-1] if type(node) in (ast.Assign, ast.AnnAssign) else children


def _owner(node: ast.expr) -> str:
    is_bare_super = isinstance(node, ast.Call) and syntax.dotted(node.func) == "super" and not node.args
    return "super()" if is_bare_super else syntax.dotted(node) or ""


def is_private(name: str) -> bool:
    """Whether Python renames it inside a class."""
    return name.startswith("__") and not name.endswith("__")
