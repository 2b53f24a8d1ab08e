"""Finding the places that hold certain objects, by walking from modules' variables through containers."""

import gc
import sys
import weakref
from collections import ChainMap, UserDict, UserList, defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial, partialmethod, reduce, singledispatchmethod
from itertools import islice, repeat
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
from weakref import ReferenceType

from mlu_patcher.runtime.objects.descriptors import CacheType
from mlu_patcher.runtime.objects.forwarding import recached
from mlu_patcher.runtime.objects.modules import Variables
from mlu_patcher.runtime.objects.places import MISSING, Address, ancestors, is_class, members, namespace, position_of

ContainerItems = Iterable[tuple[Hashable, Any]]  # Each item with its position.
AS_KEY = object()  # The position of a dict's key or a set's member.
_AS_FACTORY = object()


# The kinds of object that can hold a reference: how to list what each holds, and how to exchange one item.
#
# `put` returns the container, or a new one in place of a container that cannot be changed.


class ContainerKind(NamedTuple):
    """How to list the items of one kind of container, and how to exchange one."""

    contents: Callable[[Any], ContainerItems]
    put: Callable[[Any, Any, Any, Any], Any]  # The container, a position, what was seen there, and the new item.
    is_level: bool = False  # It counts towards the depth of a search.
    is_rebuilt: bool = False  # It cannot be changed, so all who hold it must be given the new one.


class Unchangeable(Exception):
    """The container offers no way to exchange the item."""


def _dict_contents(table: dict[Any, Any]) -> ContainerItems:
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


def _default_dict_contents(table: defaultdict[Any, Any]) -> ContainerItems:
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


def _proxy_contents(proxy: Any) -> ContainerItems:
    is_class_namespace = "__module__" in proxy and "__doc__" in proxy
    return () if is_class_namespace else enumerate(gc.get_referents(proxy))


def _function_contents(function: FunctionType) -> ContainerItems:
    # `__class__` is how `super()` finds the class that the method was written in.
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=False)
    return [
        ("__defaults__", function.__defaults__),
        ("__kwdefaults__", function.__kwdefaults__),
        ("__dict__", function.__dict__),
        *(item for item in cells if item[0] != "__class__"),
    ]


def _cell_contents(cell: CellType) -> ContainerItems:
    try:
        return [("cell_contents", cell.cell_contents)]
    except ValueError:
        return ()


def _put_attribute(owner: Any, name: str, old: Any, new: Any) -> Any:
    if object.__getattribute__(owner, name) is old:
        object.__setattr__(owner, name, new)  # Past a frozen dataclass's guard too.
    return owner


def _class_contents(cls: type) -> ContainerItems:
    return [item for item in namespace(cls).items() if item[0][:2] != "__" or _may_hold_code(*item)]


def _may_hold_code(special_name: str, value: object) -> bool:
    """Whether a special attribute is worth a look. msgspec reads a record's annotations when it first decodes one."""
    return type(value) is FunctionType or special_name == "__annotations__"


def _put_in_class(cls: type, name: str, old: Any, new: Any) -> Any:
    if namespace(cls).get(name) is old:
        setattr(cls, name, new)
    return cls


def _instance_contents(instance: Any) -> ContainerItems:
    found = [("__dict__", namespace(instance))]
    if hasattr(type(instance), "__slots__"):
        for name, slot in members(type(instance)).items():
            if type(slot) is MemberDescriptorType:
                with suppress(AttributeError):
                    found.append((name, slot.__get__(instance)))
    return found


def _parts(*names: str) -> Callable[[Any], ContainerItems]:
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


def _cache_control_contents(method: BuiltinMethodType) -> ContainerItems:
    """The cache behind a method that was saved, as in `reset = cached.cache_clear`."""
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
    """A new `A | B`, `list[A]` or their like from `typing`, with one argument exchanged."""
    arguments = tuple(new if argument is old else argument for argument in alias.__args__)
    if type(alias) is UnionType:
        return reduce(or_, arguments)
    origin = alias.__origin__
    return GenericAlias(origin, arguments) if type(alias) is GenericAlias else alias.copy_with(arguments)


def _members(items: Any) -> ContainerItems:
    return zip(repeat(AS_KEY), list(items))


CLASS_CONTAINER = ContainerKind(_class_contents, _put_in_class)
INSTANCE_CONTAINER = ContainerKind(_instance_contents, _put_attribute)
# Something written in C, which only the garbage collector can look into.
OPAQUE_CONTAINER = ContainerKind(lambda container: enumerate(gc.get_referents(container)), _refuse, is_level=True)
_LIST = ContainerKind(lambda items: enumerate(list(items)), _put_in_list, is_level=True)
_ALIAS = ContainerKind(lambda alias: enumerate(alias.__args__), _rebuild_alias, is_rebuilt=True)

_BY_TYPE: dict[type, ContainerKind] = {
    dict: ContainerKind(_dict_contents, _put_in_dict, is_level=True),
    defaultdict: ContainerKind(_default_dict_contents, _put_in_default_dict, is_level=True),
    list: _LIST,
    deque: _LIST,
    set: ContainerKind(_members, _put_in_set, is_level=True),
    tuple: ContainerKind(enumerate, _rebuild_collection, is_level=True, is_rebuilt=True),
    frozenset: ContainerKind(_members, _rebuild_collection, is_level=True, is_rebuilt=True),
    MappingProxyType: ContainerKind(_proxy_contents, _refuse),
    FunctionType: ContainerKind(_function_contents, _put_attribute),
    CellType: ContainerKind(_cell_contents, _put_attribute),
    partial: ContainerKind(_parts("func", "args", "keywords"), _put_in_partial),
    **dict.fromkeys([partialmethod, SimpleNamespace, ChainMap, UserDict, UserList], INSTANCE_CONTAINER),
    singledispatchmethod: INSTANCE_CONTAINER,
    MethodType: ContainerKind(_parts("__func__", "__self__"), _rebuild_method, is_rebuilt=True),
    BuiltinMethodType: ContainerKind(_cache_control_contents, _rebuild_method, is_rebuilt=True),
    staticmethod: ContainerKind(_parts("__func__"), _rebuild_around, is_rebuilt=True),
    classmethod: ContainerKind(_parts("__func__"), _rebuild_around, is_rebuilt=True),
    property: ContainerKind(_parts("fget", "fset", "fdel"), _rebuild_property, is_rebuilt=True),
    CacheType: ContainerKind(_parts("__wrapped__"), _rebuild_cache, is_rebuilt=True),
    **dict.fromkeys([UnionType, GenericAlias, type(SupportsAbs[int])], _ALIAS),
    weakref.ref: ContainerKind(lambda reference: [(0, reference())], _rebuild_weak_reference, is_rebuilt=True),
}


def container_for(kind: type) -> ContainerKind | None:
    """The kind of a standard container or its subclass, or None."""
    return next((_BY_TYPE[base] for base in ancestors(kind) if base in _BY_TYPE), None)


# Searching


class ObjectHolder:
    """One position in one container, and the way to it from a module."""

    __slots__ = ("container", "depth", "first", "other_holders", "parent", "position", "value")

    def __init__(self, value: Any, parent: "ObjectHolder | None", position: Hashable, depth: int) -> None:
        self.value = value
        self.parent = parent  # Holds the container that this position is in. None for a module's variables.
        self.position = position
        self.depth = depth
        self.container: ContainerKind = _VARIABLES  # The kind of container that `value` is, once it is entered.
        self.first: Any = None  # What `value` was before it was ever rebuilt.
        self.other_holders: tuple[
            ObjectHolder, ...
        ] = ()  # Other holders of the same value, in case it must be rebuilt.

    @property
    def address(self) -> Address:
        return id(self.parent and self.parent.value), self.position

    @property
    def is_variable(self) -> bool:
        return self.parent is not None and self.parent.parent is None

    @property
    def scope(self) -> Variables:
        """The variables of the module from which it was reached."""
        scope: Variables = list(self.ancestors())[-1].value
        return scope

    def __str__(self) -> str:
        *_, variable, module = [self, *self.ancestors()]
        return f"{module.value.get('__name__')}:{variable.position}"

    def ancestors(self) -> Iterator["ObjectHolder"]:
        holder = self.parent
        while holder is not None:
            yield holder
            holder = holder.parent

    def lies_within(self, ids: Collection[int]) -> bool:
        return any(id(holder.value) in ids for holder in self.ancestors())

    def put(self, new: Any) -> None:
        """Exchange the value, unless something else has taken its place since. Can raise anything."""
        parent = self.parent
        assert parent is not None
        rebuilt = parent.container.put(parent.value, self.position, self.value, new)
        if rebuilt is not parent.value:
            parent._put_rebuilt(rebuilt)
        self.value = new
        for other in self.other_holders:
            other.put(new)

    def _put_rebuilt(self, rebuilt: Any) -> None:
        """Put a rebuilt container in place of the old one.

        A container that is back to what it held at first becomes the very same object again.
        """
        if self.first is None:
            self.first = self.value
        now, at_first = ([id(item) for _, item in self.container.contents(one)] for one in (rebuilt, self.first))
        self.put(self.first if now == at_first else rebuilt)


class HolderSearch:
    """A walk from modules' variables that collects the holders of the wanted objects.

    `choose` says as which container an object that is no standard one is entered, if at all.

    It is asked once for each class, and once for all the instances of a class.
    """

    def __init__(self, wanted: Collection[int], max_depth: int, choose: Callable[[Any], ContainerKind | None]) -> None:
        self.holders: dict[int, list[ObjectHolder]] = defaultdict(list)  # By the id of the wanted object.
        self.instance_holders: dict[int, list[ObjectHolder]] = defaultdict(list)  # By the id of a wanted class.
        self.functions: list[FunctionType] = []  # All that were met, some more than once.
        self.entered: dict[int, ObjectHolder] = {}
        self._wanted, self._max_depth, self._choose = wanted, max_depth, choose
        self._by_type: dict[int, ContainerKind | None] = {}  # By the id of a type.

    def run(self, scopes: Iterable[Variables], *, leaving_out: Collection[type] = ()) -> None:
        """Search these modules, breadth first, so that everything is reached by its shortest way."""
        waiting = deque(ObjectHolder(scope, None, None, 0) for scope in scopes)
        unentered = set(map(id, leaving_out))
        while waiting:
            with suppress(Exception):  # One odd object, or one that another thread is changing, must not end it.
                self._look_into(waiting.popleft(), waiting, unentered)

    def _look_into(self, parent: ObjectHolder, waiting: deque[ObjectHolder], unentered: set[int]) -> None:
        wanted, is_tracked = self._wanted, gc.is_tracked
        for position, value in parent.container.contents(parent.value):
            if id(value) in wanted:
                self.holders[id(value)].append(ObjectHolder(value, parent, position, parent.depth))
            elif id(type(value)) in wanted:
                self.instance_holders[id(type(value))].append(ObjectHolder(value, parent, position, parent.depth))
            # What is not tracked is a number, a text, or a table of such.
            if not is_tracked(value) or id(type(value)) in unentered:
                continue
            if type(value) is FunctionType:
                self.functions.append(value)
                if _is_bare(value):
                    continue
            if holder := self._enter(value, parent, position):
                waiting.append(holder)

    def _enter(self, value: Any, parent: ObjectHolder, position: Hashable) -> ObjectHolder | None:
        """A holder for looking inside the value. None if there is nothing new to find in it."""
        if first := self.entered.get(id(value)):
            if first.container.is_rebuilt:
                first.other_holders += (ObjectHolder(value, parent, position, parent.depth),)
            return None
        container = self._container_of(value)
        if container is None or parent.depth + container.is_level > self._max_depth or _holds_only_data(value):
            return None
        holder = self.entered[id(value)] = ObjectHolder(value, parent, position, parent.depth + container.is_level)
        holder.container = container
        return holder

    def _container_of(self, value: Any) -> ContainerKind | None:
        if is_class(value):
            return self._choose(value)
        kind = id(type(value))
        if kind not in self._by_type:
            self._by_type[kind] = container_for(type(value)) or self._choose(value)
        return self._by_type[kind]


def has_unknown_holders(values: Sequence[object], known_holders: Iterable[Any], *, more_known: int = 0) -> bool:
    """Whether anything but `known_holders`, and `more_known` others, refers to one of these.

    If nothing does, no search is needed. A reference that is left out of the account can only cause a needless search.
    """
    known = list(map(id, values))
    for holder in known_holders:
        known += map(id, holder.values() if type(holder) is dict else gc.get_referents(holder))
    # The argument of `getrefcount` is one more reference.
    return any(sys.getrefcount(values[i]) > known.count(id(values[i])) + more_known + 1 for i in range(len(values)))


def _is_bare(function: FunctionType) -> bool:
    """Whether a function holds nothing but its class, for `super()`, and defaults such as None. Most do."""
    if function.__dict__ or (function.__closure__ and function.__code__.co_freevars != ("__class__",)):
        return False
    return not any(map(gc.is_tracked, (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())))


def _holds_only_data(value: object) -> bool:
    """Whether it holds nothing that could lead to a function or class.

    Asking the garbage collector is ten times as quick as entering a container. It lists an instance's class.
    """
    tracked = list(islice(filter(gc.is_tracked, gc.get_referents(value)), 2))
    return all(referent is type(value) for referent in tracked) and type(value) is not ReferenceType


def _variables(scope: Variables) -> ContainerItems:
    """A module's variables, without Python's own such as `__builtins__` and `__spec__`."""
    variables = scope.copy()
    for name in [name for name in variables if type(name) is str and name[:2] == "__" == name[-2:]]:
        del variables[name]
    return variables.items()


def _put_variable(scope: Variables, name: str, old: Any, new: Any) -> Variables:
    if name in scope and scope[name] is old:
        scope[name] = new
    return scope


_VARIABLES = ContainerKind(_variables, _put_variable)
