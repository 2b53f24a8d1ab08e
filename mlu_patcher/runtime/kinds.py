"""Descriptors taken apart and put together, and live callables described for the rules of fit."""

import contextlib
import inspect
from collections.abc import Iterator
from functools import cached_property
from types import FunctionType
from typing import Any

from mlu_patcher.manifest import fit
from mlu_patcher.manifest.fit import Binding, Flavour, Misfit, Parameter, Shape, Signature
from mlu_patcher.runtime.places import MISSING, Place, is_class, members, namespace

_DESCRIPTORS: tuple[tuple[type, Binding, str], ...] = (
    (staticmethod, "staticmethod", "__func__"),
    (classmethod, "classmethod", "__func__"),
    (property, "property", "fget"),
    (cached_property, "cached_property", "func"),
)
_any: Any = len
_MANAGERS: dict[object, Flavour] = {
    contextlib.contextmanager(_any).__code__: "context manager",
    contextlib.asynccontextmanager(_any).__code__: "async context manager",
}


def split(raw: Any) -> tuple[Binding | None, Any]:
    """The kind of descriptor, if it is one, and what is inside."""
    for kind, binding, attribute in _DESCRIPTORS:
        if issubclass(type(raw), kind):
            return binding, getattr(raw, attribute)
    return None, raw


def inner(raw: Any) -> Any:
    return split(raw)[1]


def is_function(value: object) -> bool:
    """A function, or a cache or the like around one."""
    return type(value) is FunctionType or (
        callable(value) and not is_class(value) and type(namespace(value).get("__wrapped__")) is FunctionType
    )


def in_kind_of(model: Any, value: Any, place: Place, *, any_callable: bool = False) -> Any:
    """Give a plain function the kind of `model`; leave anything else as it is."""
    binding, _ = split(model)
    if split(value)[0] == "cached_property":
        binding, value = "cached_property", value.func  # A fresh one: it remembers its name.
    elif split(value)[0] or not (is_function(value) or (any_callable and callable(value))):
        return value
    if binding == "property":
        return model.getter(value)
    if binding == "cached_property":
        cached = cached_property(value)
        cached.__set_name__(place.owner, place.name)
        return cached
    return {"staticmethod": staticmethod, "classmethod": classmethod}[binding](value) if binding else value


def call_as(model: Any, raw: Any, place: Place, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call `raw` with arguments that were meant for the function inside `model`."""
    binding, (actual, function) = split(model)[0], split(raw)
    if not place.in_class or (actual == binding and (actual or is_function(raw))):
        return function(*args, **kwargs)
    instance, owner = None, place.owner
    if binding == "classmethod":
        owner, args = args[0], args[1:]
    elif binding != "staticmethod":
        instance, owner, args = args[0], type(args[0]), args[1:]
    bound = raw.__get__(instance, owner) if hasattr(type(raw), "__get__") else raw
    return bound if binding in ("property", "cached_property") else bound(*args, **kwargs)


def functions_beneath(value: Any) -> list[FunctionType]:
    """The Python functions under the decorators, outermost first. Triton keeps a kernel's in `fn`."""
    found = []
    for _ in range(32):
        if type(value) is FunctionType:
            found.append(value)
        if is_class(value):
            break
        inside = namespace(value)
        value = inside.get("__wrapped__") or (inside.get("fn") if type(value) is not FunctionType else None)
        if value is None:
            break
    return found


def misfits(original: Any, replacement: Any, place: Place, *, is_wrap: bool) -> Iterator[Misfit]:
    if original is MISSING or (is_wrap and _only_passes_on(replacement, inner(original))):
        return
    theirs, ours = _shape(original, innermost=True), _shape(replacement, innermost=False)
    if is_class(original) and is_class(replacement):
        yield from _class_misfits(original, replacement)
    elif theirs and ours:
        yield from fit.misfits(theirs, ours, in_class=place.in_class, hands_on=is_wrap)
    elif is_wrap and replacement is None:
        yield fit.RETURNS_NOTHING
    elif (callable(original) or split(original)[0] == "classmethod") and not _is_usable(replacement):
        yield fit.NOT_CALLABLE


def _only_passes_on(wrapper: Any, original: Any) -> bool:
    """The commonest wrapper, `(*args, **kwargs)` under `@wraps`, fits by its making."""
    if type(wrapper) is not FunctionType or wrapper.__dict__.get("__wrapped__") is not original:
        return False
    code, anything = wrapper.__code__, inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    return code.co_flags & anything == anything and not (
        code.co_argcount or code.co_kwonlyargcount or _flavour(wrapper)
    )


def _is_usable(value: object) -> bool:
    return callable(value) or hasattr(type(value), "__get__")


def _class_misfits(original: type, replacement: type) -> Iterator[Misfit]:
    theirs, ours = members(original), members(replacement)
    if lacking := fit.missing_members(theirs, ours):
        yield lacking
    constructors = [functions_beneath(found["__init__"]) for found in (theirs, ours)]
    # A dataclass's constructor has no source, so `check` could not agree.
    if all(chain and not chain[-1].__code__.co_filename.startswith("<") for chain in constructors):
        wanted, offered = (
            _shape(theirs["__init__"], innermost=True),
            _shape(ours["__init__"], innermost=False),
        )
        assert wanted and offered
        yield from fit.misfits(wanted, offered, in_class=True)


def _shape(raw: Any, *, innermost: bool) -> Shape | None:
    binding, function = split(raw)
    chain = functions_beneath(function)
    if not chain:
        return None
    signatures = [_signature(link) for link in (chain[-1:] if innermost else chain)]
    signature = next((s for s in signatures if not s.passes_anything), signatures[-1])
    return Shape(signature, next(filter(None, map(_flavour, chain)), "plain"), binding)


def _flavour(function: FunctionType) -> Flavour | None:
    code = function.__code__
    if code.co_flags & inspect.CO_COROUTINE:
        return "async"
    if code.co_flags & inspect.CO_ASYNC_GENERATOR:
        return "async generator"
    return _MANAGERS.get(code) if code.co_name == "helper" else None


def _signature(function: FunctionType) -> Signature:
    """Read from the code object: `inspect.signature` is ten times slower and can be lied to."""
    code = function.__code__
    names = iter(code.co_varnames)
    required = code.co_argcount - len(function.__defaults__ or ())
    parameters = [
        Parameter(next(names), "positional" if index < code.co_posonlyargcount else "either", index >= required)
        for index in range(code.co_argcount)
    ]
    keywords = [next(names) for _ in range(code.co_kwonlyargcount)]
    if code.co_flags & inspect.CO_VARARGS:
        parameters.append(Parameter(next(names), "*"))
    parameters += [Parameter(name, "keyword", name in (function.__kwdefaults__ or ())) for name in keywords]
    if code.co_flags & inspect.CO_VARKEYWORDS:
        parameters.append(Parameter(next(names), "**"))
    return Signature(parameters)
