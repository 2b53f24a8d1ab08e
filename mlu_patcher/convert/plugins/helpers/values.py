"""What stands for objects while a helper is followed. Strings, numbers and containers stand for themselves."""

import ast
from collections import ChainMap
from dataclasses import dataclass, field
from typing import Any

from mlu_patcher.convert.plugins.plugin import Module
from mlu_patcher.pycode import syntax

Value = Any
BINDINGS = ("staticmethod", "classmethod", "property")


@dataclass(frozen=True)
class Outside:
    """Something of vLLM's, of Python's or of another package, by its full name."""

    name: str
    expression: ast.expr | None = field(default=None, compare=False)  # How the site's module names it, if it can.


@dataclass(eq=False)
class Opaque:
    """An object of which nothing is known, except perhaps how the site's module names it."""

    expression: ast.expr | None = None


@dataclass(eq=False)
class HelperScope:
    module: Module
    variables: ChainMap[str, Value] = field(default_factory=ChainMap)


@dataclass(eq=False)
class Function:
    node: syntax.Function | ast.Lambda
    scope: HelperScope
    expression: ast.expr | None = None
    binding: str | None = None  # One of `BINDINGS`.
    is_decorated: bool = False  # By something else, so that it may be any object.
    first_argument: tuple[Value, ...] = ()  # The class or instance, once a method has been looked up.


@dataclass(eq=False)
class Class:
    name: str
    bases: list["Class"]
    members: dict[str, Value]
    expression: ast.expr | None = None

    def lineage(self) -> list["Class"]:
        return [self, *(ancestor for base in self.bases for ancestor in base.lineage())]

    def find(self, name: str) -> "Class | None":
        """The class in its lineage that has the member."""
        return next((one for one in self.lineage() if name in one.members), None)


@dataclass(eq=False)
class Instance:
    """Of a helper class. Each use is followed from a new one, so only `__init__` may set its attributes."""

    of: Class
    attributes: dict[str, Value] = field(default_factory=dict)
    is_made: bool = False


@dataclass(frozen=True)
class Namespace:
    """The `__dict__` of something outside."""

    owner: Outside


class Raised(Exception):
    """The helper's code would raise this kind of error."""

    def __init__(self, kind: str) -> None:
        super().__init__(kind)
        self.kind = kind


def is_plain(value: Value) -> bool:
    if isinstance(value, tuple | list | set | frozenset):
        return all(map(is_plain, value))
    return value is None or isinstance(value, str | int | float)


def function_of(node: syntax.Function, scope: HelperScope, expression: ast.expr | None, ignored: int = 0) -> Function:
    """`ignored` counts the outer decorators that have not been applied yet."""
    names = [syntax.last_name(syntax.dotted(decorator) or "") for decorator in node.decorator_list[ignored:]]
    binding = names[0] if names and names[0] in BINDINGS else None
    return Function(node, scope, expression, binding, is_decorated=len(names) > bool(binding))
