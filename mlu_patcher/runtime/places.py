"""Where a target lives: an attribute of some object, or an entry of a mapping."""

import abc
from collections.abc import Hashable, Mapping
from types import ModuleType
from typing import Any

from mlu_patcher.manifest.names import Target, mangle

MISSING: Any = object()
_CLASS_DICT = type.__dict__["__dict__"].__get__
_MRO = type.__dict__["__mro__"].__get__


def is_class(value: object) -> bool:
    """Unlike isinstance, this never asks a lazy proxy what it is."""
    return issubclass(type(value), type)


def namespace(owner: object) -> Any:
    """`vars`, without waking lazy modules or the classes that warn when they are looked at."""
    if is_class(owner):
        return _CLASS_DICT(owner)
    try:
        return object.__getattribute__(owner, "__dict__")
    except (AttributeError, TypeError):
        return {}


def members(cls: type) -> dict[str, Any]:
    return {name: raw for base in reversed(_MRO(cls)) for name, raw in namespace(base).items()}


class Attribute:
    def __init__(self, owner: Any, name: str) -> None:
        self.owner = owner
        self.in_class = is_class(owner)
        self.in_module = issubclass(type(owner), ModuleType)
        self.name: Any = _spelling(owner, name) if self.in_class else name
        self.identity: tuple[Hashable, ...] = (id(owner), self.name)

    def own(self) -> Any:
        if self.in_class or self.in_module or self.name in namespace(self.owner):
            return namespace(self.owner).get(self.name, MISSING)
        return getattr(self.owner, self.name, MISSING) if hasattr(type(self.owner), "__slots__") else MISSING

    def visible(self) -> Any:
        """The raw value, inherited or lazily made ones included."""
        if self.in_class:
            return _inherited(self.owner, self.name)
        own = self.own()
        return getattr(self.owner, self.name, MISSING) if own is MISSING else own

    def get(self) -> Any:
        return getattr(self.owner, self.name, MISSING)

    def put(self, raw: Any) -> None:
        if raw is not MISSING:
            setattr(self.owner, self.name, raw)
        elif self.own() is not MISSING:
            delattr(self.owner, self.name)
        abstract = namespace(self.owner).get("__abstractmethods__") if self.in_class else None
        if abstract is not None and (self.name in abstract) != getattr(self.visible(), "__isabstractmethod__", False):
            for cls in descendants(self.owner):
                abc.update_abstractmethods(cls)


class Entry:
    in_class = in_module = False

    def __init__(self, table: Any, key: Hashable) -> None:
        self.owner = table
        self.name: Any = key
        self.identity: tuple[Hashable, ...] = (id(table), "entry", key)

    def own(self) -> Any:
        return self.owner[self.name] if self.name in self.owner else MISSING  # noqa: SIM401 - not all have get

    visible = get = own

    def put(self, raw: Any) -> None:
        if raw is not MISSING:
            self.owner[self.name] = raw
        elif self.name in self.owner:
            del self.owner[self.name]


Place = Attribute | Entry


class NoSuchOwner(Exception):
    """The class or table that would hold the target is not there."""


def find_place(module: object, target: Target, key: Hashable = None) -> Place:
    owner: Any = module
    for depth, name in enumerate(target.path if target.key is not None else target.path[:-1], 1):
        owner = Attribute(owner, name).get()
        if owner is MISSING:
            raise NoSuchOwner(f"`{target.module}` has no `{'.'.join(target.path[:depth])}`")
    if target.key is None:
        return Attribute(owner, target.name)
    if not isinstance(owner, Mapping) and not (hasattr(owner, "__setitem__") and hasattr(owner, "keys")):
        raise NoSuchOwner(f"`{target.name}` is a {type(owner).__name__}, not a mapping")
    return Entry(owner, key)


def descendants(cls: type) -> list[type]:
    """The class and every class below it, parents first."""
    found = [cls]
    for member in found:
        found += [child for child in subclasses(member) if child not in found]
    return found


def subclasses(cls: type) -> list[type]:
    return type.__subclasses__(cls)


def _inherited(cls: type, name: str) -> Any:
    return next((scope[name] for scope in map(_CLASS_DICT, _MRO(cls)) if name in scope), MISSING)


def _spelling(cls: type, name: str) -> str:
    """A private name belongs to the nearest class that defines it."""
    if not name.startswith("__") or name.endswith("__"):
        return name
    spellings = [mangle(name, base.__name__) for base in _MRO(cls)]
    return next((spelled for spelled in spellings if _inherited(cls, spelled) is not MISSING), spellings[0])
