"""The objects that a module's source has made."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial, partialmethod, singledispatchmethod
from types import FunctionType
from typing import Any

from mlu_patcher.manifest.names import mangle
from mlu_patcher.runtime.objects.descriptors import binding_of, filled_cells, inner
from mlu_patcher.runtime.objects.modules import Variables
from mlu_patcher.runtime.objects.places import MISSING, is_class, namespace

_MOST_LINKS = 200
# Where decorators keep their function: the standard library's, Triton's, Numba's and `torch.library.custom_op`.
_HOLDING_ATTRIBUTES = ("__wrapped__", "fn", "py_func", "_init_fn")


def value_at(scope: Variables, path: Sequence[str]) -> Any:
    """As it is stored, or MISSING."""
    value = scope.get(path[0], MISSING)
    for name in path[1:]:
        value = namespace(value).get(mangle(name, value.__name__), MISSING) if is_class(value) else MISSING
    return value


def links_from(value: Any) -> Iterator[Any]:
    """A function or descriptor, and the functions and wrappers that a call of it may pass through."""
    seen, waiting = {id(MISSING), id(None)}, deque([value])
    while waiting and len(seen) < _MOST_LINKS:
        link = waiting.popleft()
        if id(link) not in seen and not is_class(link):
            seen.add(id(link))
            yield link
            waiting += _held_by(link)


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
