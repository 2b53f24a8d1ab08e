"""Where a target lives: an attribute of some object, or an entry of a mapping."""

import abc
from collections import deque
from collections.abc import Hashable
from types import MappingProxyType, ModuleType
from typing import Any

from mlu_patcher.manifest.names import mangle

MISSING: Any = object()
_NO_ATTRIBUTES: Any = MappingProxyType({})
# Both give None for a type in C that Python has not needed yet, such as `_socket.socket` before 3.12.
_class_dict = type.__dict__["__dict__"].__get__
_class_mro = type.__dict__["__mro__"].__get__

# The id of a namespace, class or table, and a name or key in it.
Address = tuple[int, Hashable]


def position_of(key: Hashable) -> Hashable:
    """Stands for a table's key in an address, without keeping a function or class alive."""
    return key if type(key) is str or type(key) is int else (id(key),)


def is_class(value: object) -> bool:
    """Whether it is a class. Unlike `isinstance`, this never asks a lazy proxy what it is."""
    return issubclass(type(value), type)


def is_module(value: object) -> bool:
    return issubclass(type(value), ModuleType)


def ancestors(cls: object) -> tuple[type, ...]:
    """A class's `__mro__`, without asking its metaclass."""
    return _class_mro(cls) or ()


def namespace(owner: object) -> Any:
    """`vars`, without waking lazy modules or the classes that warn when they are looked at."""
    if is_class(owner):
        return _class_dict(owner) or _NO_ATTRIBUTES
    try:
        return object.__getattribute__(owner, "__dict__")
    except (AttributeError, TypeError):
        return _NO_ATTRIBUTES


def members(cls: type) -> dict[str, Any]:
    """The attributes of a class and of its bases, as they are stored."""
    return {name: raw for base in reversed(ancestors(cls)) for name, raw in namespace(base).items()}


def member(cls: type, name: str) -> Any:
    for base in ancestors(cls):
        if name in (scope := _class_dict(base)):
            return scope[name]
    return MISSING


def subclasses(cls: type) -> list[type]:
    return type.__subclasses__(cls)


def descendants(cls: type) -> list[type]:
    """The class and every class below it, parents first."""
    found = {id(cls): cls}
    waiting = deque([cls])
    while waiting:
        for child in subclasses(waiting.popleft()):
            if id(child) not in found:
                found[id(child)] = child
                waiting.append(child)
    return list(found.values())


class AttributePlace:
    """An attribute of a module, class or object, which can be read and written."""

    def __init__(self, owner: Any, name: str) -> None:
        self.owner = owner
        self.in_class = is_class(owner)
        self.in_module = is_module(owner)
        self.name: Any = _spelling(owner, name) if self.in_class else name
        scope = namespace(owner)
        self.address: Address = (id(scope if type(scope) is dict else owner), self.name)

    def own(self) -> Any:
        """The stored value, such as a descriptor, unless it is inherited."""
        scope = namespace(self.owner)
        if self.in_class or self.in_module or self.name in scope:
            return scope.get(self.name, MISSING)
        return getattr(self.owner, self.name, MISSING) if hasattr(type(self.owner), "__slots__") else MISSING

    def visible(self) -> Any:
        """The stored value, inherited or lazily made ones included."""
        if self.in_class:
            return member(self.owner, self.name)
        own = self.own()
        return getattr(self.owner, self.name, MISSING) if own is MISSING else own

    def get(self) -> Any:
        """What code that names the attribute gets."""
        return getattr(self.owner, self.name, MISSING)

    def put(self, raw: Any) -> None:
        if raw is not MISSING:
            setattr(self.owner, self.name, raw)
        elif self.own() is not MISSING:
            delattr(self.owner, self.name)
        if self.in_class:
            self._update_abstract_methods()

    def _update_abstract_methods(self) -> None:
        abstract = namespace(self.owner).get("__abstractmethods__")
        if abstract is not None and (self.name in abstract) != getattr(self.visible(), "__isabstractmethod__", False):
            for cls in descendants(self.owner):
                abc.update_abstractmethods(cls)


class EntryPlace:
    """An entry of a mapping, which can be read and written."""

    in_class = in_module = False

    def __init__(self, table_place: AttributePlace, key: Hashable) -> None:
        self.table_place = table_place
        self.owner = table_place.get()
        self.name: Any = key
        self.address: Address = (id(self.owner), position_of(key))

    def own(self) -> Any:
        return self.owner[self.name] if self.name in self.owner else MISSING  # noqa: SIM401 - not all have get

    visible = get = own

    def put(self, raw: Any) -> None:
        if raw is not MISSING:
            self.owner[self.name] = raw
        elif self.name in self.owner:
            del self.owner[self.name]


LivePlace = AttributePlace | EntryPlace


def _spelling(cls: type, name: str) -> str:
    """The name as it is stored. A private one is mangled for the nearest class that defines it."""
    if not name.startswith("__") or name.endswith("__"):
        return name
    spellings = [mangle(name, base.__name__) for base in ancestors(cls)]
    return next((spelled for spelled in spellings if member(cls, spelled) is not MISSING), spellings[0])
