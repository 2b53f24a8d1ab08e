"""Live functions and classes, described in the terms of `manifest.fit`."""

import contextlib
import inspect
from types import FunctionType
from typing import Any

from mlu_patcher.manifest import fit
from mlu_patcher.manifest.fit import Flavour, Misfit, Parameter, ParameterKind, Shape, Signature
from mlu_patcher.runtime.objects.descriptors import binding_of, functions_beneath, inner, is_plain_data
from mlu_patcher.runtime.objects.places import MISSING, is_class, members

_anything: Any = len
_MANAGER_CODE = contextlib.contextmanager(_anything).__code__
_ASYNC_MANAGER_CODE = contextlib.asynccontextmanager(_anything).__code__


def misfits(original: Any, replacement: Any, *, in_class: bool, is_wrapper: bool) -> list[Misfit]:
    if original is MISSING or (is_wrapper and _only_passes_on(replacement, inner(original))):
        return []
    if is_class(original) and is_class(replacement):
        return _class_misfits(original, replacement)
    wanted, offered = _demanded_by(original), _offered_by(replacement)
    if wanted and offered:
        return list(fit.misfits(wanted, offered, in_class=in_class, hands_on=is_wrapper))
    if is_wrapper and replacement is None:
        return [fit.RETURNS_NOTHING]
    if (callable(original) or binding_of(original) == "classmethod") and is_plain_data(replacement):
        return [fit.NOT_CALLABLE]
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
    """Read from the code object: `inspect.signature` is ten times slower and can be lied to."""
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
    """Made from text, as a dataclass's constructor is, so it has no source file."""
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


def _class_misfits(original: type, replacement: type) -> list[Misfit]:
    theirs, ours = members(original), members(replacement)
    found = list(filter(None, [fit.missing_members(theirs, ours)]))
    constructors = [functions_beneath(attributes["__init__"]) for attributes in (theirs, ours)]
    # A generated constructor has no source, so `check` could not agree.
    if all(chain and not is_generated(chain[-1]) for chain in constructors):
        found += misfits(theirs["__init__"], ours["__init__"], in_class=True, is_wrapper=False)
    return found


def _demanded_by(raw: Any) -> Shape | None:
    """Callers were written against the `def` beneath the decorators."""
    chain = functions_beneath(inner(raw))
    return Shape(signature_of(chain[-1]), flavour_of(inner(raw)), binding_of(raw)) if chain else None


def _offered_by(raw: Any) -> Shape | None:
    """A call must get through the outermost function that does more than pass its arguments on."""
    signatures = list(map(signature_of, functions_beneath(inner(raw))))
    if not signatures:
        return None
    signature = next((one for one in signatures if not one.passes_anything), signatures[-1])
    return Shape(signature, flavour_of(inner(raw)), binding_of(raw))
