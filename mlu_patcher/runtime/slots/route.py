"""The way from a module to the place that a patch names."""

from collections.abc import Hashable, Iterator, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.objects.descriptors import has_own_name
from mlu_patcher.runtime.objects.modules import family_of
from mlu_patcher.runtime.objects.places import MISSING, Attribute, Entry, Place, is_module, namespace


class Arrival(NamedTuple):
    """A module that is there to be patched."""

    module: object
    began_at: int | None  # When its import began. None if others may have used it since: the patch is late.


class NoSuchOwner(Exception):
    """The class or table that would hold the target is not there."""


class Route(NamedTuple):
    module: object
    target: Target
    key: Hashable  # The object itself, where the target's key names one.

    def place(self) -> Place:
        *_, owner = self.module, *self.owners()
        attribute = Attribute(owner, self.target.name)
        if self.target.key is None:
            return attribute
        entry = Entry(attribute, self.key)
        table = entry.owner
        if table is MISSING:
            raise NoSuchOwner(f"`{self.target.module}` has no `{'.'.join(self.target.path)}`")
        if not isinstance(table, Mapping) and not (hasattr(table, "__setitem__") and hasattr(table, "keys")):
            raise NoSuchOwner(f"`{self.target.name}` is a {type(table).__name__}, not a mapping")
        return entry

    def owners(self) -> Iterator[Any]:
        """The classes, objects and modules between the module and the last name."""
        owner = self.module
        for depth, name in enumerate(self.target.path[:-1], 1):
            owner = _attribute_or_submodule(owner, name)
            if owner is MISSING:
                raise NoSuchOwner(f"`{self.target.module}` has no `{'.'.join(self.target.path[:depth])}`")
            yield owner


def defining_name(place: Place, patch: Patch) -> Target | None:
    """The name under which an edit would have the same target. Read before any patch has changed the place."""
    if place.in_class:
        return Target(str(place.owner.__module__), (*place.owner.__qualname__.split("."), patch.target.name))
    if not place.in_module:
        return None
    value = place.visible()
    if patch.scope == "everywhere" and callable(value) and has_own_name(value):
        return Target(value.__module__, tuple(value.__qualname__.split(".")))
    return Target(str(namespace(place.owner).get("__name__")), (patch.target.name,))


def other_package_defining(value: Any, package: str) -> str | None:
    """For a module, or a class or function that has a name of its own, outside this package."""
    if is_module(value):
        home = family_of(namespace(value).get("__name__"))
        return home if home != package else None
    home = family_of(getattr(value, "__module__", package)) if callable(value) else package
    return home if home != package and has_own_name(value) else None


def _attribute_or_submodule(owner: Any, name: str) -> Any:
    found = Attribute(owner, name).get()
    is_package = is_module(owner) and "__path__" in namespace(owner)
    if found is MISSING and is_package and find_spec(f"{owner.__name__}.{name}"):
        return import_module(f"{owner.__name__}.{name}")
    return found
