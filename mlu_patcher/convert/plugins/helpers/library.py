"""The functions of Python's that helpers use. A call of any other is not followed."""

import ast
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from mlu_patcher.convert.plugins.context import Unconvertible
from mlu_patcher.convert.plugins.helpers.objects import Objects
from mlu_patcher.convert.plugins.helpers.values import (
    BINDINGS,
    Class,
    Function,
    Opaque,
    Outside,
    Raised,
    Value,
    is_plain,
)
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
