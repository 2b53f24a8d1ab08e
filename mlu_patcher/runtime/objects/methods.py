"""Methods in relation to their class: inheriting them, and writing them outside it."""

import dis
from collections.abc import Iterator
from itertools import pairwise
from types import FunctionType, MethodDescriptorType, WrapperDescriptorType
from typing import Any

from mlu_patcher.manifest import effects
from mlu_patcher.manifest.effects import Objection
from mlu_patcher.manifest.names import mangle
from mlu_patcher.runtime.objects.descriptors import binding_of, functions_beneath, inner, with_function
from mlu_patcher.runtime.objects.forwarding import new_forwarder
from mlu_patcher.runtime.objects.places import Place, descendants, members, namespace
from mlu_patcher.syntax import nested_code


def is_builtin_method(raw: object) -> bool:
    return type(raw) is WrapperDescriptorType or type(raw) is MethodDescriptorType


def next_in_order(inherited: Any, place: Place) -> Any:
    """A method that calls whatever the class would inherit, as `super()` does.

    That need not be `inherited`: a subclass can have a mixin between this class and the base.
    """
    owner, name, binding, function = place.owner, place.name, binding_of(inherited), inner(inherited)
    if binding == "staticmethod":  # It is not told which class it was called on. See `bypassed_mixins`.
        return inherited

    is_of_class = issubclass if binding == "classmethod" else isinstance

    def call_next(*args: Any, **kwargs: Any) -> Any:
        if not args or not is_of_class(args[0], owner):
            return function(*args, **kwargs)
        return getattr(super(owner, args[0]), name)(*args[1:], **kwargs)

    def get_next(instance: Any) -> Any:
        # torch.compile cannot read a property through `super()`.
        order = type(instance).__mro__
        for base in order[order.index(owner) + 1 :] if isinstance(instance, owner) else ():
            if name in base.__dict__:
                getter = getattr(base.__dict__[name], "fget", None)
                return getattr(super(owner, instance), name) if getter is None else getter(instance)
        return function(instance)

    forwarder = new_forwarder(function)
    forwarder.aim(get_next if binding in ("property", "cached_property") else call_next, looks_like=function)
    return with_function(inherited, forwarder.function, place)


def bypassed_mixins(place: Place) -> Iterator[Objection]:
    """For a `wrap` of an inherited static method, whose original is the same for every subclass."""
    for cls in descendants(place.owner):
        later = cls.__mro__[cls.__mro__.index(place.owner) + 1 :]
        holder = next((base for base in later if place.name in namespace(base)), None)
        if holder and holder not in place.owner.__mro__:
            yield effects.bypassed_mixin(cls.__qualname__, holder.__qualname__)


def objections_outside_class(function: FunctionType, owner: type) -> Iterator[Objection]:
    """What only works in a function that the compiler saw inside `owner`."""
    code = function.__code__
    if "super" in code.co_names and not _belongs_to(function, owner) and _calls_bare_super(function):
        yield effects.bare_super(owner.__name__)
    private = [name for name in code.co_names if mangle(name, owner.__name__) != name]
    if private:
        known = _names_known_to(owner)
        for name in private:
            spellings = [mangle(name, base.__name__) for base in owner.__mro__]
            if name not in function.__globals__ and (meant := next(filter(known.__contains__, spellings), None)):
                yield effects.private_name(name, meant)


def names_itself_to_super(cls: type) -> bool:
    """Whether a method says `super(Name, ...)`, which looks the name up each time that it runs."""
    return any(cls.__name__ in _first_arguments_of_super(function) for function in _methods_of(cls))


def _belongs_to(function: FunctionType, owner: type) -> bool:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    return "__class__" in cells and cells["__class__"].cell_contents in owner.__mro__


def _calls_bare_super(function: FunctionType) -> bool:
    return any(argument in (None, "__class__") for argument in _first_arguments_of_super(function))


def _first_arguments_of_super(function: FunctionType) -> Iterator[object]:
    """None for a call with no arguments. From Python 3.12 the compiler fills those in, inside a class."""
    if "super" not in function.__code__.co_names:
        return
    steps = [step for step in dis.get_instructions(function) if step.opname not in ("EXTENDED_ARG", "PRECALL")]
    for step, following in pairwise(steps):
        if step.opname == "LOAD_GLOBAL" and step.argval == "super":
            yield None if following.opname.startswith("CALL") else following.argval


def _methods_of(cls: type) -> Iterator[FunctionType]:
    for raw in namespace(cls).values():
        yield from functions_beneath(inner(raw))


def _names_known_to(cls: type) -> set[str]:
    """Its attributes, and those that its methods set on instances."""
    functions = [function for base in cls.__mro__ for function in _methods_of(base)]
    parts = [part for function in functions for part in nested_code(function.__code__)]
    return {*members(cls), *(name for part in parts for name in part.co_names)}
