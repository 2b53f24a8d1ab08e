"""The objects that a module's source has made, and what they show about whether an edit has run."""

import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial, partialmethod, singledispatchmethod
from types import CodeType, FunctionType
from typing import Any

from mlu_patcher.edits.outcomes import RAN, EditSite
from mlu_patcher.manifest.names import mangle
from mlu_patcher.pycode.syntax import nested_code
from mlu_patcher.runtime.objects.descriptors import binding_of, filled_cells, functions_beneath, inner
from mlu_patcher.runtime.objects.modules import Variables
from mlu_patcher.runtime.objects.places import MISSING, ancestors, is_class, member, namespace

_MOST_LINKS = 200
# Where decorators keep their function: the standard library's, Triton's, Numba's and `torch.library.custom_op`.
_HOLDING_ATTRIBUTES = ("__wrapped__", "fn", "py_func", "_init_fn")


def value_at(scope: Variables, path: Sequence[str]) -> Any:
    """The value at a dotted path in a module, as it is stored, or MISSING."""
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


class RunEvidence:
    """What running a module has shown about the statements that its edits changed."""

    def __init__(self, sites: Iterable[EditSite]) -> None:
        self._headings = {site.heading for site in sites if site.function}
        self._codes: dict[tuple[str, int], weakref.ref[CodeType]] = {}
        self._ran: set[int] = set()

    def watching(self, module: CodeType) -> CodeType:
        """Keep weak references to the edited functions' code, and return the module's.

        The module's code is freed once it has run, and with it that of each function which nothing holds.
        """
        for code in nested_code(module) if self._headings else ():
            if (heading := heading_of(code)) in self._headings:
                self._codes[heading] = weakref.ref(code)
        return module

    def read_markers(self, scope: Variables) -> None:
        self._ran = set(scope.pop(RAN, ()))

    def why_not(self, site: EditSite, scope: Variables) -> str:
        if site.needs and site.needs not in self._ran:
            return "it is in a branch that the module did not take when it was imported"
        if any(-position in self._ran for position in site.undone_by):
            return "the module has gone on to give that name to something else"
        if site.function and self._is_gone(site, scope):
            return f"`{'.'.join(site.function)}` has become another object, and nothing holds the edited function"
        return ""

    def _is_gone(self, site: EditSite, scope: Variables) -> bool:
        """Whether the edited function has been dropped for another.

        Not if its name has been deleted or holds a result, since then it was there to be called on import.
        """
        code = self._codes.get(site.heading)
        if code is None or code() is not None:
            return False
        value = value_at(scope, site.function)
        links = list(links_from(value))
        codes = (link.__code__ for link in links if type(link) is FunctionType)
        has_a_copy = any(heading_of(one) == site.heading for one in codes)
        return not has_a_copy and (is_class(value) or any(map(callable, links)))
