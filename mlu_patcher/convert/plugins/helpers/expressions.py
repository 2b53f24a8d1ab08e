"""The value of an expression in a helper, with the parts of Python's library that helpers use."""

import ast
import builtins
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from mlu_patcher.convert.plugins.helpers.objects import (
    BINDINGS,
    Class,
    Function,
    HelperScope,
    Namespace,
    Objects,
    Opaque,
    Outside,
    Raised,
    Value,
    is_plain,
)
from mlu_patcher.convert.plugins.lookup import Defined, Definitions
from mlu_patcher.convert.plugins.plugin import Module, Unconvertible
from mlu_patcher.convert.plugins.statements import is_logging
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.syntax import last_name

_OF_CONTAINERS: dict[str, Callable[..., Value]] = {
    **{kind.__name__: kind for kind in (bool, dict, frozenset, list, set, tuple)},
    "len": len,
    "range": lambda *bounds: list(range(*bounds)[:1000]),
    "reversed": lambda items: list(reversed(items)),
    "enumerate": lambda items: list(enumerate(items)),
}
_KINDS_ASKED_BY = {"inspect.isclass": "type", "inspect.isfunction": "FunctionType", "inspect.ismodule": "ModuleType"}
_KNOWN_TYPES = {*BINDINGS, *_KINDS_ASKED_BY.values(), "MethodType", "cached_property", "str", "dict", "list", "tuple"}
_CALLABLE = ("FunctionType", "MethodType", "callable", "type", "staticmethod")
_METHODS: dict[type, set[str]] = {
    str: {"split", "rsplit", "partition", "rpartition", "startswith", "endswith", "join", "replace", "strip"}
    | {"removeprefix", "removesuffix", "count"},
    dict: {"items", "keys", "values", "get", "setdefault", "copy"},
    list: {"append", "pop"},
    set: {"add"},
}
_OPERATORS: dict[type, Callable[[Value, Value], Value]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_CONTAINERS: dict[type, Callable[[list[Value]], Value]] = {ast.Tuple: tuple, ast.List: list, ast.Set: set}


def has_method(owner: Value, name: str) -> bool:
    return name in _METHODS.get(type(owner), ())


def call_method(owner: Value, name: str, arguments: list[Value]) -> Value:
    result = getattr(owner, name)(*arguments)
    return list(result) if name in ("items", "keys", "values") else result


def call(name: str, arguments: list[Value], objects: Objects) -> Value:
    name = name.removeprefix("builtins.")
    if name in _FUNCTIONS:
        return _FUNCTIONS[name](objects, *arguments)
    if name in _OF_CONTAINERS and all(is_plain(one) or isinstance(one, dict | list | tuple) for one in arguments):
        return _OF_CONTAINERS[name](*arguments)
    if name in _KINDS_ASKED_BY:
        return _isinstance(objects, arguments[0], Outside(_KINDS_ASKED_BY[name]))
    if name in BINDINGS and len(arguments) == 1 and isinstance(function := arguments[0], Function):
        written = ast.Call(ast.Name(name, ast.Load()), [function.expression], []) if function.expression else None
        return replace(function, binding=name, expression=written)
    raise Unconvertible(f"it calls `{name}`")


def _getattr(objects: Objects, owner: Value, name: str, *default: Value) -> Value:
    if default:
        exists = _hasattr(objects, owner, name)
        if exists is not True:
            return default[0] if exists is False else Opaque()
    return objects.get(owner, name)


def _getattr_static(objects: Objects, owner: Value, name: str, *default: Value) -> Value:
    if isinstance(owner, Class) and (holder := owner.find(name)):
        return holder.members[name]
    return _getattr(objects, owner, name, *default)


def _hasattr(objects: Objects, owner: Value, name: str) -> Value:
    objects.has_looked = objects.has_looked or isinstance(owner, Outside)
    exists = objects.has(owner, name)
    return Opaque() if exists is None else exists


def _isinstance(objects: Objects, value: Value, types: Value) -> Value:
    kind = objects.kind_of(value)
    asked = {last_name(getattr(one, "name", "")) for one in (types if isinstance(types, tuple) else [types])}
    if kind in asked:
        return True
    is_unsure = kind is None or not asked <= _KNOWN_TYPES or (kind == "callable" and "FunctionType" in asked)
    return Opaque() if is_unsure else False


def _callable(objects: Objects, value: Value) -> Value:
    kind = objects.kind_of(value)
    return Opaque() if kind is None else kind in _CALLABLE


def _type(_: Objects, name: Value, bases: Value = None, members: Value = None) -> Value:
    if bases is None:
        return Opaque()
    return Class(str(name), [base for base in bases if isinstance(base, Class)], dict(members))


def _import(objects: Objects, name: str, *rest: Value) -> Value:
    module = objects.import_module(name)
    return module if len(rest) > 2 and rest[2] else Outside(name.partition(".")[0])


def _resolve_name(objects: Objects, name: str) -> Value:
    first, *path = name.replace(":", ".").split(".")
    return reduce(objects.get, path, objects.import_module(first))


def _reduce(objects: Objects, function: Value, names: list[str], start: Value) -> Value:
    if function != Outside("builtins.getattr"):
        raise Raised("TypeError")
    return reduce(objects.get, names, start)


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "getattr": _getattr,
    "inspect.getattr_static": _getattr_static,
    "hasattr": _hasattr,
    "setattr": Objects.set,
    "vars": lambda objects, owner: objects.get(owner, "__dict__"),
    "isinstance": _isinstance,
    "callable": _callable,
    "type": _type,
    "object": lambda _: Class("object", [], {}),
    "importlib.import_module": Objects.import_module,
    "__import__": _import,
    "pkgutil.resolve_name": _resolve_name,
    "functools.reduce": _reduce,
    "typing.cast": lambda _, __, value: value,
    "repr": lambda _, __: Opaque(),
}


class Expressions(ABC):
    def __init__(self, definitions: Definitions, objects: Objects) -> None:
        self.definitions, self.objects = definitions, objects
        self.followed: list[tuple[Module, ast.AST]] = []  # The functions and variables that were needed.
        self._globals: dict[tuple[Module, str], Value] = {}

    @abstractmethod
    def call(self, function: Value, arguments: list[Value], keywords: dict[str, Value]) -> Value: ...

    @abstractmethod
    def defined(self, found: Defined) -> Value:
        """What a top-level `def` or `class` makes."""

    def value(self, node: ast.expr | None, scope: HelperScope) -> Value:
        if node is None or isinstance(node, ast.Constant):
            return node.value if node else None
        if type(node) in _CONTAINERS:
            return _CONTAINERS[type(node)]([self.value(item, scope) for item in getattr(node, "elts", ())])
        method = getattr(self, f"_of_{type(node).__name__.lower()}", None)
        if method is None:
            raise Unconvertible(f"it computes `{ast.unparse(node)}`")
        return method(node, scope)

    def truth(self, node: ast.expr, scope: HelperScope) -> bool | None:
        """None if source cannot tell."""
        return self._truth_of(self.value(node, scope))

    def _truth_of(self, value: Value) -> bool | None:
        is_unknown = isinstance(value, Opaque) or (isinstance(value, Outside) and not self.objects.kind_of(value))
        return None if is_unknown else bool(value)

    def _of_name(self, node: ast.Name, scope: HelperScope) -> Value:
        if node.id in scope.variables:
            return scope.variables[node.id]
        if (scope.module, node.id) not in self._globals:
            self._globals[scope.module, node.id] = self._global(scope.module, node.id)
        return self._globals[scope.module, node.id]

    def _global(self, module: Module, name: str) -> Value:
        if name in module.variables:
            return Opaque()
        if found := self.definitions.in_module(module, name):
            return self.defined(found)
        if origin := module.origins.get(name):
            is_own = origin.package == module.name.partition(".")[0]
            return Opaque() if is_own else Outside(name if name == origin.package else origin.full_name)
        if name in module.assigned:
            return self._variable(module, name)
        return Outside(f"builtins.{name}") if hasattr(builtins, name) and not module.bindings[name] else Opaque()

    def _variable(self, module: Module, name: str) -> Value:
        self.followed.append((module, module.assigned[name]))
        try:
            value = self.value(module.assigned[name], HelperScope(module))
        except Unconvertible:
            return Opaque()
        # Other code could fill a collection, or read what the helper keeps in it or under this name.
        if isinstance(value, dict | list | set) or (isinstance(value, str) and value.startswith("_")):
            self.objects.records.add(name)
        return value

    def _of_attribute(self, node: ast.Attribute, scope: HelperScope) -> Value:
        return self.objects.get(self.value(node.value, scope), node.attr)

    def _of_dict(self, node: ast.Dict, scope: HelperScope) -> Value:
        if None in node.keys:
            raise Unconvertible(f"it computes `{ast.unparse(node)}`")
        pairs = zip(node.keys, node.values, strict=True)
        return {self.value(key, scope): self.value(item, scope) for key, item in pairs}

    def _of_lambda(self, node: ast.Lambda, scope: HelperScope) -> Value:
        return Function(node, scope)

    def _of_joinedstr(self, node: ast.JoinedStr, scope: HelperScope) -> Value:
        parts = [self.value(part, scope) for part in node.values]
        return "".join(map(str, parts)) if is_plain(parts) else Opaque()

    def _of_formattedvalue(self, node: ast.FormattedValue, scope: HelperScope) -> Value:
        return self.value(node.value, scope) if node.conversion == -1 and not node.format_spec else Opaque()

    def _of_slice(self, node: ast.Slice, scope: HelperScope) -> Value:
        return slice(*(self.value(part, scope) for part in (node.lower, node.upper, node.step)))

    def _of_subscript(self, node: ast.Subscript, scope: HelperScope) -> Value:
        return self.item(self.value(node.value, scope), self.value(node.slice, scope))

    def item(self, owner: Value, key: Value) -> Value:
        if owner == Outside("sys.modules"):
            return self.objects.import_module(key)
        if isinstance(owner, Namespace):
            return self.objects.get(owner.owner, key)
        if isinstance(owner, Class) and (holder := owner.find("__class_getitem__")):
            return self.call(holder.members["__class_getitem__"], [owner, key], {})
        if isinstance(owner, Opaque | Outside | Class) or isinstance(key, Opaque):
            return Opaque()
        try:
            return owner[key]
        except LookupError as error:
            raise Raised(type(error).__name__) from None

    def _of_unaryop(self, node: ast.UnaryOp, scope: HelperScope) -> Value:
        if isinstance(node.op, ast.Not):
            truth = self.truth(node.operand, scope)
            return Opaque() if truth is None else not truth
        operand = self.value(node.operand, scope)
        return -operand if isinstance(node.op, ast.USub) and isinstance(operand, int) else Opaque()

    def _of_binop(self, node: ast.BinOp, scope: HelperScope) -> Value:
        return _computed(node.op, self.value(node.left, scope), self.value(node.right, scope))

    def _of_boolop(self, node: ast.BoolOp, scope: HelperScope) -> Value:
        decisive, is_sure = isinstance(node.op, ast.Or), True
        for operand in node.values:
            value = self.value(operand, scope)
            truth = self._truth_of(value)
            if truth is decisive:
                break
            is_sure = is_sure and truth is not None
        return value if is_sure else Opaque()

    def _of_ifexp(self, node: ast.IfExp, scope: HelperScope) -> Value:
        truth = self.truth(node.test, scope)
        if truth is not None:
            return self.value(node.body if truth else node.orelse, scope)
        if any(isinstance(part, ast.Call) for branch in (node.body, node.orelse) for part in ast.walk(branch)):
            raise Unconvertible(f"it depends on `{ast.unparse(node.test)}`")
        return Opaque()

    def _of_compare(self, node: ast.Compare, scope: HelperScope) -> Value:
        if len(node.ops) > 1:
            return Opaque()
        left, right, comparison = self.value(node.left, scope), self.value(node.comparators[0], scope), node.ops[0]
        if isinstance(comparison, ast.In | ast.NotIn):
            result = self._contains(right, left)
        elif isinstance(comparison, ast.Is | ast.IsNot | ast.Eq | ast.NotEq):
            result = None if None in (self._truth_of(left), self._truth_of(right)) else left == right
        else:
            return _computed(comparison, left, right)
        return Opaque() if result is None else result != isinstance(comparison, ast.NotIn | ast.IsNot | ast.NotEq)

    def _contains(self, container: Value, item: Value) -> bool | None:
        if isinstance(container, Namespace) and isinstance(item, str):
            self.objects.has_looked = True
            is_inherited = self.objects.lookup.answer(f"{container.owner.name}.{item}").inherited
            return False if is_inherited else self.objects.has(container.owner, item)
        if isinstance(container, Opaque | Outside) or isinstance(item, Opaque):
            return None
        return item in container

    def _of_call(self, node: ast.Call, scope: HelperScope) -> Value:
        if is_logging(node) or syntax.last_name(ast.unparse(node.func)) == "__init_subclass__":
            return self._of_aside(node, scope)
        arguments = [self.value(argument, scope) for argument in node.args]
        keywords: dict[str, Value] = {}
        for keyword in node.keywords:
            value = self.value(keyword.value, scope)
            keywords.update({keyword.arg: value} if keyword.arg else value)
        if not isinstance(node.func, ast.Attribute):
            return self.call(self.value(node.func, scope), arguments, keywords)
        owner = self.value(node.func.value, scope)
        if has_method(owner, node.func.attr) and not keywords:
            return call_method(owner, node.func.attr, arguments)
        return self.call(self.objects.get(owner, node.func.attr), arguments, keywords)

    def _of_aside(self, node: ast.Call, scope: HelperScope) -> Value:
        """A message, or the call of `object`'s hook. Another hook of the plugin's would have to be followed."""
        if not is_logging(node):
            subclass = next(value for value in scope.variables.values() if isinstance(value, Class))
            if sum("__init_subclass__" in one.members for one in subclass.lineage()) > 1:
                raise Unconvertible("several of its bases have an `__init_subclass__`")
        return None


def _computed(operation: ast.AST, left: Value, right: Value) -> Value:
    if type(operation) in _OPERATORS and is_plain([left, right]):
        return _OPERATORS[type(operation)](left, right)
    return Opaque()
