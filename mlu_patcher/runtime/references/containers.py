"""The kinds of object that can hold a reference: how to list what each holds, and how to exchange one item.

`put` returns the container, or a new one in place of a container that cannot be changed.
"""

import gc
import weakref
from collections import ChainMap, UserDict, UserList, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import partial, partialmethod, reduce, singledispatchmethod
from itertools import repeat
from operator import or_
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    GenericAlias,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    SimpleNamespace,
    UnionType,
)
from typing import Any, NamedTuple, SupportsAbs

from mlu_patcher.runtime.objects.descriptors import CacheType
from mlu_patcher.runtime.objects.places import MISSING, ancestors, members, namespace, position_of
from mlu_patcher.runtime.objects.redirect import recached

Contents = Iterable[tuple[Hashable, Any]]  # Each item with its position.
AS_KEY = object()  # The position of a dict's key or a set's member.
_AS_FACTORY = object()


class Container(NamedTuple):
    contents: Callable[[Any], Contents]
    put: Callable[[Any, Any, Any, Any], Any]  # The container, a position, what was seen there, and the new item.
    is_level: bool = False  # It counts towards the depth of a search.
    is_rebuilt: bool = False  # It cannot be changed, so all who hold it must be given the new one.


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
    """The table is filled anew, to keep its order. Where both keys have an entry, each keeps its own."""
    if old not in table or new in table:
        return
    items = [(new if key is old else key, value) for key, value in table.items()]
    table.clear()
    for key, value in items:
        table[key] = value


def _default_dict_contents(table: defaultdict[Any, Any]) -> Contents:
    return [*_dict_contents(table), (_AS_FACTORY, table.default_factory)]


def _put_in_default_dict(table: defaultdict[Any, Any], position: Any, old: Any, new: Any) -> Any:
    if position is _AS_FACTORY:
        return _put_attribute(table, "default_factory", old, new)
    return _put_in_dict(table, position, old, new)


def _put_in_list(items: Any, position: int, old: Any, new: Any) -> Any:
    found = [index for index, item in enumerate(list(items)) if item is old]
    if found:  # It may have moved since it was seen.
        items[position if position in found else found[0]] = new
    return items


def _put_in_set(items: set[Any], position: Any, old: Any, new: Any) -> Any:
    if old in items and new not in items:
        items.discard(old)
        items.add(new)
    return items


def _rebuild_collection(items: Any, position: Any, old: Any, new: Any) -> Any:
    kind = type(items)
    if kind not in (tuple, frozenset) and not hasattr(kind, "_make"):
        raise Unchangeable(f"it is in a {kind.__name__}")
    is_meant = [item is old and position in (index, AS_KEY) for index, item in enumerate(items)]
    return getattr(kind, "_make", kind)(new if meant else item for meant, item in zip(is_meant, items, strict=True))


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
    return [item for item in namespace(cls).items() if item[0][:2] != "__" or _may_hold_code(*item)]


def _may_hold_code(special_name: str, value: object) -> bool:
    """msgspec reads a record's annotations when it first decodes one."""
    return type(value) is FunctionType or special_name == "__annotations__"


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


def _rebuild_cache(cached: Any, position: Any, old: Any, new: Any) -> Any:
    return recached(cached, new)


def _rebuild_weak_reference(reference: Any, position: Any, old: Any, new: Any) -> Any:
    return weakref.ref(new)


def _rebuild_alias(alias: Any, position: Any, old: Any, new: Any) -> Any:
    """`A | B`, `list[A]` and their like from `typing`."""
    arguments = tuple(new if argument is old else argument for argument in alias.__args__)
    if type(alias) is UnionType:
        return reduce(or_, arguments)
    origin = alias.__origin__
    return GenericAlias(origin, arguments) if type(alias) is GenericAlias else alias.copy_with(arguments)


def _members(items: Any) -> Contents:
    return zip(repeat(AS_KEY), list(items))


CLASS = Container(_class_contents, _put_in_class)
INSTANCE = Container(_instance_contents, _put_attribute)
# Something written in C, which only the garbage collector can look into.
OPAQUE = Container(lambda container: enumerate(gc.get_referents(container)), _refuse, is_level=True)
_LIST = Container(lambda items: enumerate(list(items)), _put_in_list, is_level=True)
_ALIAS = Container(lambda alias: enumerate(alias.__args__), _rebuild_alias, is_rebuilt=True)

_BY_TYPE: dict[type, Container] = {
    dict: Container(_dict_contents, _put_in_dict, is_level=True),
    defaultdict: Container(_default_dict_contents, _put_in_default_dict, is_level=True),
    list: _LIST,
    deque: _LIST,
    set: Container(_members, _put_in_set, is_level=True),
    tuple: Container(enumerate, _rebuild_collection, is_level=True, is_rebuilt=True),
    frozenset: Container(_members, _rebuild_collection, is_level=True, is_rebuilt=True),
    MappingProxyType: Container(_proxy_contents, _refuse),
    FunctionType: Container(_function_contents, _put_attribute),
    CellType: Container(_cell_contents, _put_attribute),
    partial: Container(_parts("func", "args", "keywords"), _put_in_partial),
    **dict.fromkeys([partialmethod, SimpleNamespace, ChainMap, UserDict, UserList], INSTANCE),
    singledispatchmethod: INSTANCE,
    MethodType: Container(_parts("__func__", "__self__"), _rebuild_method, is_rebuilt=True),
    BuiltinMethodType: Container(_cache_control_contents, _rebuild_method, is_rebuilt=True),
    staticmethod: Container(_parts("__func__"), _rebuild_around, is_rebuilt=True),
    classmethod: Container(_parts("__func__"), _rebuild_around, is_rebuilt=True),
    property: Container(_parts("fget", "fset", "fdel"), _rebuild_property, is_rebuilt=True),
    CacheType: Container(_parts("__wrapped__"), _rebuild_cache, is_rebuilt=True),
    **dict.fromkeys([UnionType, GenericAlias, type(SupportsAbs[int])], _ALIAS),
    weakref.ref: Container(lambda reference: [(0, reference())], _rebuild_weak_reference, is_rebuilt=True),
}


def container_for(kind: type) -> Container | None:
    """For the standard containers and their subclasses."""
    return next((_BY_TYPE[base] for base in ancestors(kind) if base in _BY_TYPE), None)
