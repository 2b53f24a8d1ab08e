"""Functions as classes and decorators store them: taking them apart, rebuilding them and comparing signatures."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from functools import cached_property
from types import CellType, FunctionType
from typing import Any

from mlu_patcher.manifest.names import mangle
from mlu_patcher.problem import Problem
from mlu_patcher.pycode.signatures import (
    NOT_CALLABLE,
    RETURNS_NOTHING,
    Binding,
    Flavour,
    Parameter,
    ParameterKind,
    Shape,
    Signature,
    mismatches,
    missing_members,
)
from mlu_patcher.runtime.objects.places import MISSING, LivePlace, is_class, members, namespace

MAX_DECORATORS = 32
CacheType: Any = type(functools.cache(len))
CACHE_CONTROLS = ("cache_clear", "cache_info", "cache_parameters")

_DESCRIPTORS: tuple[tuple[type, Binding, str], ...] = (
    (staticmethod, "staticmethod", "__func__"),
    (classmethod, "classmethod", "__func__"),
    (property, "property", "fget"),
    (cached_property, "cached_property", "func"),
)

_anything: Any = len
_MANAGER_CODE = contextlib.contextmanager(_anything).__code__
_ASYNC_MANAGER_CODE = contextlib.asynccontextmanager(_anything).__code__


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
    """Whether it is a function, or a cache or the like around one."""
    if type(value) is FunctionType:
        return True
    return callable(value) and not is_class(value) and type(namespace(value).get("__wrapped__")) is FunctionType


def is_plain_data(value: object) -> bool:
    """Whether it is neither something to call nor something that computes an attribute."""
    return not callable(value) and not hasattr(type(value), "__get__")


def in_kind_of(model: Any, value: Any, place: LivePlace, *, any_callable: bool = False) -> Any:
    """Give a plain function the kind of `model`; leave anything else as it is."""
    if binding_of(value) == "cached_property":
        return with_function(value, value.func, place)  # A fresh one, since it remembers its name.
    if binding_of(value) is None and (is_function(value) or (any_callable and callable(value))):
        return with_function(model, value, place)
    return value


def with_function(model: Any, function: Any, place: LivePlace) -> Any:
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


def takes_same_arguments(model: Any, raw: Any, place: LivePlace) -> bool:
    """Whether what is inside `raw` can be called just as the function inside `model` is."""
    if not place.in_class:
        return True
    return binding_of(raw) == binding_of(model) and (binding_of(raw) is not None or is_function(raw))


def called_like(model: Any, raw: Any, place: LivePlace) -> Callable[..., Any]:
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


# Live functions and classes, described in the terms of `manifest.fit`.


def live_mismatches(original: Any, replacement: Any, *, in_class: bool, is_wrapper: bool) -> list[Problem]:
    if original is MISSING or (is_wrapper and _only_passes_on(replacement, inner(original))):
        return []
    if is_class(original) and is_class(replacement):
        return _class_mismatches(original, replacement)
    wanted, offered = _demanded_by(original), _offered_by(replacement)
    if wanted and offered:
        return list(mismatches(wanted, offered, in_class=in_class, hands_on=is_wrapper))
    if is_wrapper and replacement is None:
        return [RETURNS_NOTHING]
    if (callable(original) or binding_of(original) == "classmethod") and is_plain_data(replacement):
        return [NOT_CALLABLE]
    return []


def flavour_of(value: Any) -> Flavour:
    """The outermost function that is more than a plain one decides."""
    for function in functions_beneath(value):
        code = function.__code__
        if code.co_flags & inspect.CO_COROUTINE:
            return "async"
        if code.co_flags & inspect.CO_ASYNC_GENERATOR:
            return "async generator"
        if code is _MANAGER_CODE:
            return "context manager"
        if code is _ASYNC_MANAGER_CODE:
            return "async context manager"
    return "plain"


def signature_of(function: FunctionType) -> Signature:
    """The signature in the function's code object. `inspect.signature` is ten times slower and can be lied to."""
    code = function.__code__
    names = iter(code.co_varnames)
    required = code.co_argcount - len(function.__defaults__ or ())
    parameters = []
    for index in range(code.co_argcount):
        kind: ParameterKind = "positional" if index < code.co_posonlyargcount else "either"
        parameters.append(Parameter(next(names), kind, index >= required))
    keywords = [next(names) for _ in range(code.co_kwonlyargcount)]
    if code.co_flags & inspect.CO_VARARGS:
        parameters.append(Parameter(next(names), "*"))
    parameters += [Parameter(name, "keyword", name in (function.__kwdefaults__ or ())) for name in keywords]
    if code.co_flags & inspect.CO_VARKEYWORDS:
        parameters.append(Parameter(next(names), "**"))
    return Signature(parameters)


def is_generated(function: FunctionType) -> bool:
    """Whether it was made from text, as a dataclass's constructor is, and so has no source file."""
    return function.__code__.co_filename.startswith("<")


def _only_passes_on(wrapper: Any, original: Any) -> bool:
    """The commonest wrapper, `(*args, **kwargs)` under `@wraps`, fits by its making."""
    if type(wrapper) is not FunctionType or wrapper.__dict__.get("__wrapped__") is not original:
        return False
    code = wrapper.__code__
    anything = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    relevant = anything | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
    is_manager = code is _MANAGER_CODE or code is _ASYNC_MANAGER_CODE
    return code.co_flags & relevant == anything and not (code.co_argcount or code.co_kwonlyargcount or is_manager)


def _class_mismatches(original: type, replacement: type) -> list[Problem]:
    theirs, ours = members(original), members(replacement)
    found = list(filter(None, [missing_members(theirs, ours)]))
    constructors = [functions_beneath(attributes["__init__"]) for attributes in (theirs, ours)]
    # A generated constructor has no source, so `check` could not agree.
    if all(chain and not is_generated(chain[-1]) for chain in constructors):
        found += live_mismatches(theirs["__init__"], ours["__init__"], in_class=True, is_wrapper=False)
    return found


def _demanded_by(raw: Any) -> Shape | None:
    """The shape that callers were written against: that of the `def` beneath the decorators."""
    chain = functions_beneath(inner(raw))
    return Shape(signature_of(chain[-1]), flavour_of(inner(raw)), binding_of(raw)) if chain else None


def _offered_by(raw: Any) -> Shape | None:
    """The shape that a call must fit: that of the outermost function that does more than pass its arguments on."""
    signatures = list(map(signature_of, functions_beneath(inner(raw))))
    if not signatures:
        return None
    signature = next((one for one in signatures if not one.passes_anything), signatures[-1])
    return Shape(signature, flavour_of(inner(raw)), binding_of(raw))
