"""The places in a plugin that can hold an object, for `flows` to follow it from one to the next."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from mlu_patcher.convert.plugins.context import SOME_MODULE
from mlu_patcher.convert.plugins.plugin import Module
from mlu_patcher.pycode import syntax


class HolderScope(NamedTuple):
    """A function, or with None the top level of the module."""

    module: Module
    function: syntax.Function | None = None


@dataclass(frozen=True)
class HeldExpression:
    node: ast.expr
    scope: HolderScope


@dataclass(frozen=True)
class Variable:
    """A variable or a parameter, with the scope that it belongs to."""

    name: str
    scope: HolderScope


@dataclass(frozen=True)
class Attribute:
    """The attributes of this name on all objects, as far as one module sets and reads them."""

    name: str
    module: Module


@dataclass(frozen=True)
class Argument:
    """What all calls of functions of this name pass at a position, or for a keyword."""

    function: str
    place: int | str | None  # None stands for any keyword, and `**` for those in an unpacked table.


@dataclass(frozen=True)
class Result:
    """What all functions of this name return."""

    function: str


@dataclass(frozen=True)
class Imported:
    full_name: str


@dataclass(frozen=True)
class OfVllm:
    """A module, class or table of vLLM's. Every search ends here."""

    full_name: str = SOME_MODULE


Holder = HeldExpression | Variable | Attribute | Argument | Result | Imported | OfVllm


class HolderPlace(NamedTuple):
    """A holder's own object at depth 0, the items of that at depth 1, and so on.

    A negative depth goes the other way: after `queue.append(x)`, `queue` is given `x` at depth -1, a list around it.
    """

    holder: Holder
    depth: int = 0

    def deeper(self, levels: int) -> "HolderPlace":
        return HolderPlace(self.holder, self.depth + levels)


def statements_of(module: Module) -> Iterator[tuple[ast.stmt, HolderScope]]:
    """Those of a class count as the scope's around it."""
    for function in [None, *module.functions]:
        waiting: list[ast.AST] = list((function or module.tree).body)
        while waiting:
            node = waiting.pop()
            if isinstance(node, ast.stmt):
                yield node, HolderScope(module, function)
            if not isinstance(node, syntax.Function):
                waiting += (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr))


def parts_of(statement: ast.stmt) -> Iterator[ast.AST]:
    """All of its expressions, but not those of the blocks in it."""
    for child in ast.iter_child_nodes(statement):
        if isinstance(child, ast.expr | ast.withitem):
            yield from ast.walk(child)


def called_name(call: ast.Call) -> str:
    """The `f` of `f()` and of `anything.f()`."""
    if isinstance(call.func, ast.Attribute):
        return call.func.attr
    return syntax.dotted(call.func) or ""
