"""Functions as classes and decorators store them: taken apart, and put together again."""

import functools
import sys
from collections.abc import Callable
from functools import cached_property
from types import CellType, FunctionType
from typing import Any

from mlu_patcher.manifest.fit import Binding
from mlu_patcher.manifest.names import mangle
from mlu_patcher.runtime.objects.places import MISSING, Place, is_class, namespace

MAX_DECORATORS = 32
CacheType: Any = type(functools.cache(len))
CACHE_CONTROLS = ("cache_clear", "cache_info", "cache_parameters")

_DESCRIPTORS: tuple[tuple[type, Binding, str], ...] = (
    (staticmethod, "staticmethod", "__func__"),
    (classmethod, "classmethod", "__func__"),
    (property, "property", "fget"),
    (cached_property, "cached_property", "func"),
)


def split(raw: Any) -> tuple[Binding | None, Any]:
    """The kind of descriptor, if it is one, and what is inside."""
    if type(raw) is not FunctionType:
        for kind, binding, attribute in _DESCRIPTORS:
            if issubclass(type(raw), kind):
                return binding, getattr(raw, attribute)
    return None, raw


def inner(raw: Any) -> Any:
    return split(raw)[1]


def binding_of(raw: Any) -> Binding | None:
    return split(raw)[0]


def is_function(value: object) -> bool:
    """A function, or a cache or the like around one."""
    if type(value) is FunctionType:
        return True
    return callable(value) and not is_class(value) and type(namespace(value).get("__wrapped__")) is FunctionType


def is_plain_data(value: object) -> bool:
    """Neither something to call nor something that computes an attribute."""
    return not callable(value) and not hasattr(type(value), "__get__")


def in_kind_of(model: Any, value: Any, place: Place, *, any_callable: bool = False) -> Any:
    """Give a plain function the kind of `model`; leave anything else as it is."""
    if binding_of(value) == "cached_property":
        return with_function(value, value.func, place)  # A fresh one, since it remembers its name.
    if binding_of(value) is None and (is_function(value) or (any_callable and callable(value))):
        return with_function(model, value, place)
    return value


def with_function(model: Any, function: Any, place: Place) -> Any:
    """A descriptor like `model` around another function."""
    binding = binding_of(model)
    if binding == "property":
        return model.getter(function)
    if binding == "cached_property":
        cached = cached_property(function)
        cached.__set_name__(place.owner, place.name)
        return cached
    if binding == "staticmethod":
        return staticmethod(function)
    if binding == "classmethod":
        return classmethod(function)
    return function


def takes_same_arguments(model: Any, raw: Any, place: Place) -> bool:
    """Whether what is inside `raw` can be called just as the function inside `model` is."""
    if not place.in_class:
        return True
    return binding_of(raw) == binding_of(model) and (binding_of(raw) is not None or is_function(raw))


def called_like(model: Any, raw: Any, place: Place) -> Callable[..., Any]:
    """What runs `raw` when it gets the arguments of the function inside `model`."""
    function: Callable[..., Any] = inner(raw)
    if takes_same_arguments(model, raw, place):
        return function
    binding = binding_of(model)

    def bind_and_call(*args: Any, **kwargs: Any) -> Any:
        instance, owner = None, place.owner
        if binding == "classmethod":
            owner, args = args[0], args[1:]
        elif binding != "staticmethod":
            instance, owner, args = args[0], type(args[0]), args[1:]
        bound = raw.__get__(instance, owner) if hasattr(type(raw), "__get__") else raw
        return bound if binding in ("property", "cached_property") else bound(*args, **kwargs)

    return bind_and_call


def functions_beneath(value: Any) -> list[FunctionType]:
    """The Python functions under the decorators that say what they wrap, outermost first."""
    found = []
    for _ in range(MAX_DECORATORS):
        if value is None or is_class(value):
            break
        attributes = namespace(value)
        if type(value) is FunctionType:
            found.append(value)
            value = attributes.get("__wrapped__")
        else:
            value = attributes.get("__wrapped__", attributes.get("fn"))  # Triton keeps a kernel's in `fn`.
    return found


def filled_cells(function: FunctionType) -> list[CellType]:
    filled = []
    for cell in function.__closure__ or ():
        try:
            _ = cell.cell_contents
        except ValueError:
            continue
        filled.append(cell)
    return filled


def found_by_name(value: Any) -> Any:
    """What a function's or class's own module and qualified name lead to now, or MISSING."""
    module_name, qualified_name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    found: Any = sys.modules.get(module_name) if isinstance(module_name, str) else None
    if found is None or not isinstance(qualified_name, str):
        return MISSING
    for name in qualified_name.split("."):
        found = inner(namespace(found).get(mangle(name, found.__name__) if is_class(found) else name, MISSING))
        if found is MISSING:
            break
    return found


def has_own_name(value: Any) -> bool:
    """Whether its own name leads to it, which is also what pickle asks."""
    return found_by_name(value) is value


def decorator_chain(outermost: Any) -> list[Any]:
    """The functions and caches from a decorated function down to its `def`, or else just itself.

    The `def` is the function whose own name now leads to `outermost`. So decorators that do not use
    `functools.wraps` are seen through, and `cached = cache(other)` does not count `other` as its own.
    """
    return _chain_below(outermost, outermost, {id(outermost)}) or [outermost]


def _chain_below(link: Any, outermost: Any, seen: set[int]) -> list[Any]:
    for below in _callees(link):
        if id(below) in seen or len(seen) > MAX_DECORATORS:
            continue
        seen.add(id(below))
        if deeper := _chain_below(below, outermost, seen):
            return [link, *deeper]
        if found_by_name(below) is outermost:
            return [link, below]
    return []


def _callees(link: Any) -> list[Any]:
    if type(link) is CacheType:
        held = [link.__wrapped__]
    elif type(link) is FunctionType:
        held = [cell.cell_contents for cell in filled_cells(link)]
    else:
        return []
    return [value for value in held if type(value) is FunctionType or type(value) is CacheType]
