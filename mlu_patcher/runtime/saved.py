"""Finding where a replacement keeps the original, so that it does not end up calling itself."""

from collections.abc import Container, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from mlu_patcher.runtime import kinds
from mlu_patcher.runtime.places import is_class, namespace
from mlu_patcher.runtime.set_modules import family_of


class Holder(NamedTuple):
    """A module's variable, a class's attribute, or with no name a closure's cell."""

    container: Any
    name: str | None = None

    @property
    def identity(self) -> tuple[int, str | None]:
        return id(self.container), self.name

    def put(self, value: object) -> None:
        if self.name is None:
            self.container.cell_contents = value
        elif is_class(self.container):
            setattr(self.container, self.name, value)
        else:
            self.container[self.name] = value


def renamed_in(home: ModuleType, originals: Container[int], name: str) -> list[Holder]:
    """An original under a name of its own was saved on purpose; a plain `from` import follows the patch."""
    scope = namespace(home)
    return [Holder(scope, key) for key, value in list(scope.items()) if id(value) in originals and key != name]


def reached_by(replacement: Any, home: ModuleType, originals: Container[int], name: str) -> list[Holder]:
    """The variables that hold an original and that the replacement or its helpers read."""
    found: list[Holder] = []
    family = family_of(home.__name__)
    seen: set[int] = set()
    waiting = [replacement]
    while waiting:
        value = kinds.inner(waiting.pop())
        if id(value) in seen or id(value) in originals:
            continue
        seen.add(id(value))
        if is_class(value) and family_of(value.__module__) == family:
            waiting += [*namespace(value).values(), *value.__bases__]
        for function in kinds.functions_beneath(value):
            if family_of(function.__globals__.get("__name__", "")) == family:
                for holder, held in _variables(function, family, name):
                    found += [holder] * (id(held) in originals)
                    waiting.append(held)
    return found


def kept_on(owner: type, functions: list[FunctionType], originals: Container[int], name: str) -> list[Holder]:
    """As in `Class._old_method = Class.method`, where the replacement calls `self._old_method`."""
    used = {used for function in functions for used in _names_in(function.__code__)} - {name}
    return [Holder(owner, key) for key in used & namespace(owner).keys() if id(namespace(owner)[key]) in originals]


def _variables(function: FunctionType, family: str, target_name: str) -> Iterator[tuple[Holder, Any]]:
    for cell in function.__closure__ or ():
        if cell != CellType():
            yield Holder(cell), cell.cell_contents
    names = set(_names_in(function.__code__))
    scopes = [function.__globals__]
    for scope in scopes:
        is_ours = family_of(scope.get("__name__", "")) == family
        for name in names & scope.keys():
            value = scope[name]
            if issubclass(type(value), ModuleType):
                scopes += [namespace(value)] * all(namespace(value) is not known for known in scopes)
            elif is_ours or name != target_name:
                yield Holder(scope, name), value


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _names_in(constant)
