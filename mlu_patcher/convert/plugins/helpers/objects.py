"""The values that a helper works with while it is followed, and what it reads from them and sets on them."""

import ast
from collections import ChainMap
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from mlu_patcher.analysis.names.symbols import shape_of
from mlu_patcher.convert.plugins.lookup import Lookup
from mlu_patcher.convert.plugins.plugin import COMPUTED, Module, Unconvertible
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


class Effect(NamedTuple):
    """An attribute that is set, or with no `name` a whole module that is replaced."""

    owner: str
    name: str | None
    value: Value


class Objects:
    def __init__(self, lookup: Lookup) -> None:
        self.lookup = lookup
        self.effects: list[Effect] = []
        self.records: set[str] = set()  # The names under which the helper keeps notes of its own.
        self.has_looked = False  # Whether it asked what is there.
        self._attributes: dict[tuple[object, str], Value] = {}

    def get(self, owner: Value, name: str) -> Value:
        if (_identity(owner), name) in self._attributes:
            return self._attributes[_identity(owner), name]
        if isinstance(owner, Outside):
            return self._of_outside(owner, name)
        if isinstance(owner, Class):
            return self._of_class(owner, name)
        if isinstance(owner, Instance):
            return self._of_instance(owner, name)
        if isinstance(owner, Function):
            return _of_function(owner, name)
        if isinstance(owner, Namespace) or not isinstance(owner, Opaque):
            raise Unconvertible(f"it reads `{name}` of a `{type(owner).__name__}`")
        return Opaque()

    def _of_outside(self, owner: Outside, name: str) -> Value:
        if name == "__dict__":
            return Namespace(owner)
        if name in ("__name__", "__qualname__", "__module__"):
            return self._name_of(owner, name)
        if owner.name.startswith("vllm") and self.has(owner, name) is False:
            raise Raised("AttributeError")
        return Outside(f"{owner.name}.{name}")

    def _name_of(self, owner: Outside, attribute: str) -> Value:
        symbol = self.lookup.symbol(owner.name)
        if symbol is None or symbol.kind not in ("module", "class", "function"):
            return Opaque()
        if attribute == "__module__" or symbol.kind == "module":
            return symbol.module
        return symbol.path[-1] if attribute == "__name__" else ".".join(symbol.path)

    def _of_class(self, owner: Class, name: str) -> Value:
        if name in ("__name__", "__qualname__"):
            return owner.name
        if name == "__dict__":
            return owner.members
        holder = owner.find(name)
        if holder is None:
            raise Raised("AttributeError")
        member = holder.members[name]
        if isinstance(member, Function) and member.binding == "classmethod":
            return replace(member, expression=None, first_argument=(owner,))
        if isinstance(member, Function) and member.binding == "staticmethod":
            return replace(member, binding=None)
        return member

    def _of_instance(self, owner: Instance, name: str) -> Value:
        if name in owner.attributes:
            return owner.attributes[name]
        holder = owner.of.find(name)
        member = holder.members[name] if holder else None
        if not isinstance(member, Function) or member.binding == "property":
            raise Unconvertible(f"it reads `{name}`, which other code may set")
        if member.binding:
            return self._of_class(owner.of, name)
        return replace(member, expression=None, first_argument=(owner,))

    def has(self, owner: Value, name: str) -> bool | None:
        """None if source cannot tell."""
        if (_identity(owner), name) in self._attributes:
            return True
        if isinstance(owner, Outside):
            state = self.lookup.answer(f"{owner.name}.{name}").state
            if state == "unresolved" and name.startswith("_") and not self.lookup.is_word_of_vllm(owner.name, name):
                return False  # A mark of the helper's own, which no base in another package has.
            return {"present": True, "missing": False}.get(state)
        if isinstance(owner, Opaque):
            return None
        try:
            self.get(owner, name)
        except Raised:
            return False
        return True

    def set(self, owner: Value, name: Value, value: Value) -> None:
        if isinstance(owner, Instance):
            if owner.is_made:
                raise Unconvertible(f"it keeps `{name}` from one use to the next")
            owner.attributes[name] = value
            self.records.add(name)
            return
        if not isinstance(name, str) or not isinstance(owner, Outside | Class | Function):
            raise Unconvertible("it sets an attribute that source does not show")
        if isinstance(owner, Class):
            owner.members[name] = value
        else:
            self._attributes[_identity(owner), name] = value
        is_note = name.startswith("_") and isinstance(value, dict | list | set) and not value
        if not isinstance(owner, Outside) or is_note:
            self.records.add(name)
        elif name in ("__module__", "__doc__") or COMPUTED in owner.name:
            raise Unconvertible(f"it sets `{owner.name}.{name}`")
        else:
            self.effects.append(Effect(owner.name, name, value))

    def import_module(self, name: Value) -> Outside:
        if not isinstance(name, str) or not name or name.startswith("."):
            raise Unconvertible("it imports a module that source does not show")
        if self.lookup.release.resolver.module(name).state == "missing":
            raise Raised("ModuleNotFoundError")
        return Outside(name)

    def kind_of(self, value: Value) -> str | None:
        """The name of its type, for the few types that helpers ask about."""
        if isinstance(value, Function):
            if value.first_argument:
                return "MethodType"
            return value.binding or ("callable" if value.is_decorated else "FunctionType")
        if isinstance(value, Class):
            return "type"
        if isinstance(value, Outside):
            return self._kind_of_outside(value)
        return None if isinstance(value, Opaque | Namespace | Instance) else type(value).__name__

    def _kind_of_outside(self, value: Outside) -> str | None:
        symbol = self.lookup.symbol(value.name)
        if symbol is None or symbol.kind != "function":
            return {"class": "type", "module": "ModuleType"}.get(symbol.kind) if symbol else None
        binding = shape_of(symbol.definition).binding
        return binding or ("callable" if symbol.definition.decorators else "FunctionType")


def _identity(value: Value) -> object:
    if isinstance(value, Function):
        return value.node
    return value if isinstance(value, Outside) else id(value)


def _of_function(function: Function, name: str) -> Value:
    if name in ("__name__", "__qualname__") and not isinstance(function.node, ast.Lambda):
        return function.node.name
    if name in ("__func__", "fget") and function.binding:
        return replace(function, expression=None, binding=None, first_argument=())
    if name in ("__module__", "__doc__"):
        return Opaque()
    raise Raised("AttributeError")


def expression_of(value: Value) -> ast.expr | None:
    """How the site's module can write the value."""
    if is_plain(value):
        return ast.parse(repr(value), mode="eval").body
    expression: ast.expr | None = getattr(value, "expression", None)
    return expression
