"""The kinds of object that can hold a reference: how to list what each holds, and how to exchange one item.

`put` returns the container, or a new one in place of a container that cannot be changed.
"""

import gc
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import partial, partialmethod, singledispatchmethod
from itertools import repeat
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
)
from typing import Any, NamedTuple

from mlu_patcher.runtime.objects.descriptors import CacheType
from mlu_patcher.runtime.objects.places import MISSING, ancestors, members, namespace, position_of
from mlu_patcher.runtime.objects.redirect import recached

Contents = Iterable[tuple[Hashable, Any]]  # Each item with its position.
AS_KEY = object()  # The position of a dict's key or a set's member.


class Container(NamedTuple):
    contents: Callable[[Any], Contents]
    put: Callable[[Any, Any, Any, Any], Any]  # The container, a position, what was seen there, and the new item.
    is_level: bool = True  # Whether it counts towards the depth of a search.


class Unchangeable(Exception):
    """The container offers no way to exchange the item."""


def _dict_contents(table: dict[Any, Any]) -> Contents:
    if "__spec__" in dict.keys(table) and "__loader__" in dict.keys(table):  # Some module's `globals()`.
        return ()
    items = list(dict.items(table))
    objects = [key for key, _ in items if type(key) is not str]
    if not objects:
        return items
    return [*((position_of(key), value) for key, value in items), *zip(repeat(AS_KEY), objects)]


def _put_in_dict(table: dict[Any, Any], position: Any, old: Any, new: Any) -> Any:
    if position is AS_KEY:
        _exchange_key(table, old, new)
    elif type(position) is tuple:  # Under an object, which may have been exchanged itself by now.
        keys = [key for key, value in dict.items(table) if value is old and type(key) not in (str, int)]
        for key in [key for key in keys if position_of(key) == position] or keys:
            table[key] = new
    elif dict.get(table, position, MISSING) is old:
        table[position] = new
    return table


def _exchange_key(table: dict[Any, Any], old: Any, new: Any) -> None:
    """The table is filled anew, to keep its order. An entry that the new key has already is the one that stays."""
    if old not in table:
        return
    is_taken = new in table
    items = [(new if key is old else key, value) for key, value in table.items() if not (is_taken and key is old)]
    table.clear()
    for key, value in items:
        table[key] = value


def _put_in_list(items: Any, position: int, old: Any, new: Any) -> Any:
    for index, item in enumerate(list(items)):  # It may have moved since it was seen.
        if item is old:
            items[index] = new
    return items


def _put_in_set(items: set[Any], position: Any, old: Any, new: Any) -> Any:
    if old in items:
        items.discard(old)
        items.add(new)
    return items


def _rebuild_collection(items: Any, position: Any, old: Any, new: Any) -> Any:
    kind = type(items)
    if kind not in (tuple, frozenset) and not hasattr(kind, "_make"):
        raise Unchangeable(f"it is in a {kind.__name__}")
    return getattr(kind, "_make", kind)(new if item is old else item for item in items)


def _proxy_contents(proxy: Any) -> Contents:
    is_class_namespace = "__module__" in proxy and "__doc__" in proxy
    return () if is_class_namespace else enumerate(gc.get_referents(proxy))


def _function_contents(function: FunctionType) -> Contents:
    # `__class__` is how `super()` finds the class that the method was written in.
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=False)
    return [
        ("__defaults__", function.__defaults__),
        ("__kwdefaults__", function.__kwdefaults__),
        ("__dict__", function.__dict__),
        *(item for item in cells if item[0] != "__class__"),
    ]


def _cell_contents(cell: CellType) -> Contents:
    try:
        return [("cell_contents", cell.cell_contents)]
    except ValueError:
        return ()


def _put_attribute(owner: Any, name: str, old: Any, new: Any) -> Any:
    if object.__getattribute__(owner, name) is old:
        object.__setattr__(owner, name, new)  # Past a frozen dataclass's guard too.
    return owner


def _class_contents(cls: type) -> Contents:
    return [item for item in namespace(cls).items() if item[0][:2] != "__" or type(item[1]) is FunctionType]


def _put_in_class(cls: type, name: str, old: Any, new: Any) -> Any:
    if namespace(cls).get(name) is old:
        setattr(cls, name, new)
    return cls


def _instance_contents(instance: Any) -> Contents:
    found = [("__dict__", namespace(instance))]
    if hasattr(type(instance), "__slots__"):
        for name, slot in members(type(instance)).items():
            if type(slot) is MemberDescriptorType:
                with suppress(AttributeError):
                    found.append((name, slot.__get__(instance)))
    return found


def _parts(*names: str) -> Callable[[Any], Contents]:
    return lambda container: [(name, getattr(container, name)) for name in names]


def _put_in_partial(call: Any, name: str, old: Any, new: Any) -> Any:
    parts = {"func": call.func, "args": call.args, "keywords": call.keywords}
    if parts[name] is old:
        parts[name] = new
        call.__setstate__((*parts.values(), call.__dict__))
    return call


def _rebuild_method(method: MethodType, name: str, old: Any, new: Any) -> Any:
    return MethodType(new, method.__self__) if name == "__func__" else getattr(new, method.__name__)


def _rebuild_property(old_property: property, name: str, old: Any, new: Any) -> Any:
    makers: dict[str, Any] = {"fget": old_property.getter, "fset": old_property.setter, "fdel": old_property.deleter}
    return makers[name](new)


def _cache_control_contents(method: BuiltinMethodType) -> Contents:
    """As in `reset = cached.cache_clear`."""
    return [("__self__", method.__self__)] if type(method.__self__) is CacheType else ()


def _refuse(container: Any, position: Any, old: Any, new: Any) -> Any:
    raise Unchangeable(f"it is in a {type(container).__name__}")


def _rebuild_around(descriptor: Any, position: Any, old: Any, new: Any) -> Any:
    return type(descriptor)(new)


CLASS = Container(_class_contents, _put_in_class, is_level=False)
INSTANCE = Container(_instance_contents, _put_attribute, is_level=False)
# Something written in C, which only the garbage collector can look into.
OPAQUE = Container(lambda container: enumerate(gc.get_referents(container)), _refuse)
_LIST = Container(lambda items: enumerate(list(items)), _put_in_list)

_BY_TYPE: dict[type, Container] = {
    dict: Container(_dict_contents, _put_in_dict),
    list: _LIST,
    deque: _LIST,
    set: Container(lambda items: zip(repeat(AS_KEY), list(items)), _put_in_set),
    tuple: Container(enumerate, _rebuild_collection),
    frozenset: Container(lambda items: zip(repeat(AS_KEY), items), _rebuild_collection),
    MappingProxyType: Container(_proxy_contents, _refuse, is_level=False),
    FunctionType: Container(_function_contents, _put_attribute, is_level=False),
    CellType: Container(_cell_contents, _put_attribute, is_level=False),
    MethodType: Container(_parts("__func__", "__self__"), _rebuild_method, is_level=False),
    BuiltinMethodType: Container(_cache_control_contents, _rebuild_method, is_level=False),
    staticmethod: Container(_parts("__func__"), _rebuild_around, is_level=False),
    classmethod: Container(_parts("__func__"), _rebuild_around, is_level=False),
    property: Container(_parts("fget", "fset", "fdel"), _rebuild_property, is_level=False),
    partial: Container(_parts("func", "args", "keywords"), _put_in_partial, is_level=False),
    partialmethod: INSTANCE,
    singledispatchmethod: INSTANCE,
    CacheType: Container(_parts("__wrapped__"), lambda cached, _, old, new: recached(cached, new), is_level=False),
    weakref.ref: Container(lambda reference: [(0, reference())], lambda reference, _, old, new: weakref.ref(new)),
}


def container_for(kind: type) -> Container | None:
    """For the standard containers and their subclasses."""
    return next((_BY_TYPE[base] for base in ancestors(kind) if base in _BY_TYPE), None)
