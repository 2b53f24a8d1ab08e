"""The objects that a module's source has made."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial, partialmethod, singledispatchmethod
from types import CodeType, FunctionType
from typing import Any

from mlu_patcher.manifest.names import mangle
from mlu_patcher.runtime.objects.descriptors import binding_of, filled_cells, functions_beneath, inner
from mlu_patcher.runtime.objects.modules import Variables
from mlu_patcher.runtime.objects.places import MISSING, ancestors, is_class, member, namespace

_MOST_LINKS = 200
# Where decorators keep their function: the standard library's, Triton's, Numba's and `torch.library.custom_op`.
_HOLDING_ATTRIBUTES = ("__wrapped__", "fn", "py_func", "_init_fn")


def value_at(scope: Variables, path: Sequence[str]) -> Any:
    """As it is stored, or MISSING."""
    value = scope.get(path[0], MISSING)
    for name in path[1:]:
        value = member(value, mangle(name, value.__name__)) if is_class(value) else MISSING
    return value


def heading_of(code: CodeType) -> tuple[str, int]:
    """What tells a function's code from the others of its file."""
    return code.co_name, code.co_firstlineno


def links_from(value: Any) -> Iterator[Any]:
    """A function or descriptor, and the functions and wrappers that a call of it may pass through."""
    seen, waiting = {id(MISSING), id(None)}, deque([value])
    while waiting and len(seen) < _MOST_LINKS:
        link = waiting.popleft()
        if id(link) not in seen and not is_class(link):
            seen.add(id(link))
            yield link
            waiting += _held_by(link)


def foreign_name(value: Any, scope: Variables) -> str | None:
    """The name of a function or class that neither is this module's nor wraps or extends what is."""
    if is_class(value):
        is_own = any(namespace(cls).get("__module__") == scope.get("__name__") for cls in ancestors(value))
        return None if is_own else f"`{value.__module__}.{value.__qualname__}`"
    functions = functions_beneath(inner(value))
    if not functions or any(type(link) is FunctionType and link.__globals__ is scope for link in links_from(value)):
        return None
    return f"`{functions[0].__globals__.get('__name__')}.{functions[0].__code__.co_name}`"


def _held_by(link: Any) -> list[Any]:
    if isinstance(link, property):
        return [link.fget, link.fset, link.fdel]
    if binding_of(link):
        return [inner(link)]
    if isinstance(link, partial | partialmethod | singledispatchmethod):
        return [link.func]
    held = [namespace(link).get(name) for name in _HOLDING_ATTRIBUTES]
    if type(link) is FunctionType:
        enclosed = (cell.cell_contents for cell in filled_cells(link))
        held += [one for one in enclosed if type(one) is FunctionType or "__wrapped__" in namespace(one)]
    return held
