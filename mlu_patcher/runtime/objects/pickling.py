"""Keeping functions picklable, which pickle decides by their names, without renaming users' own."""

import copyreg
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from types import FunctionType, MethodType
from typing import Any

from mlu_patcher.runtime.objects.descriptors import inner
from mlu_patcher.runtime.objects.forwarding import duplicate
from mlu_patcher.runtime.objects.places import is_class, members


def named_copy(function: FunctionType, module: str, path: Sequence[str]) -> FunctionType:
    """The same code, closure and attributes, under the name that will lead to it."""
    copy = duplicate(function)
    copy.__dict__ = function.__dict__
    copy.__module__, copy.__qualname__ = module, ".".join(path)
    return copy


def give_second_name(function: FunctionType) -> None:
    """For a function that others still hold, while its name now leads to a replacement."""
    import_module("mlu_patcher._earlier").admit(function)


@cache
def pickle_methods_by_attribute() -> None:
    """A bound method is pickled by its function's name, which a replacement need not share with its target."""
    from multiprocessing.reduction import ForkingPickler

    copyreg.pickle(MethodType, _reduce_method)
    ForkingPickler.register(MethodType, _reduce_method)


def _reduce_method(method: MethodType) -> Any:
    owner: Any = method.__self__
    function = method.__func__
    attributes = members(owner if is_class(owner) else type(owner))
    name = getattr(function, "__name__", None)
    if name is None or inner(attributes.get(name)) is not function:
        name = next((key for key, raw in attributes.items() if inner(raw) is function), name)
    return method.__reduce__() if name is None else (getattr, (owner, name))
