"""Walking from modules' variables, through containers, to the places that hold certain objects."""

import gc
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from types import FunctionType
from typing import Any
from weakref import ReferenceType

from mlu_patcher.runtime.objects.modules import Variables
from mlu_patcher.runtime.objects.places import Address, is_class
from mlu_patcher.runtime.references import containers
from mlu_patcher.runtime.references.containers import Container, Contents


class Holder:
    """One position in one container, and the way to it from a module."""

    __slots__ = ("container", "depth", "first", "parent", "position", "twins", "value")

    def __init__(self, value: Any, parent: "Holder | None", position: Hashable, depth: int) -> None:
        self.value = value
        self.parent = parent  # Holds the container that this position is in. None for a module's variables.
        self.position = position
        self.depth = depth
        self.container: Container = _VARIABLES  # The kind of container that `value` is, once it is entered.
        self.first: Any = None  # What `value` was before it was ever rebuilt.
        self.twins: tuple[Holder, ...] = ()  # Other holders of the same value, in case it must be rebuilt.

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

    def ancestors(self) -> Iterator["Holder"]:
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
        for twin in self.twins:
            twin.put(new)

    def _put_rebuilt(self, rebuilt: Any) -> None:
        """A container that is back to what it held at first becomes the very same object again."""
        if self.first is None:
            self.first = self.value
        now, at_first = ([id(item) for _, item in self.container.contents(one)] for one in (rebuilt, self.first))
        self.put(self.first if now == at_first else rebuilt)


class Search:
    """`choose` says as which container an object that is no standard one is entered, if at all.

    It is asked once for each class, and once for all the instances of a class.
    """

    def __init__(self, wanted: Collection[int], max_depth: int, choose: Callable[[Any], Container | None]) -> None:
        self.holders: dict[int, list[Holder]] = defaultdict(list)  # By the id of the wanted object.
        self.instance_holders: dict[int, list[Holder]] = defaultdict(list)  # By the id of a wanted class.
        self.functions: list[FunctionType] = []  # All that were met, some more than once.
        self.entered: dict[int, Holder] = {}
        self._wanted, self._max_depth, self._choose = wanted, max_depth, choose
        self._by_type: dict[int, Container | None] = {}  # By the id of a type.

    def run(self, scopes: Iterable[Variables], *, leaving_out: Collection[type] = ()) -> None:
        """Breadth first, so that everything is reached by its shortest way."""
        waiting = deque(Holder(scope, None, None, 0) for scope in scopes)
        unentered = set(map(id, leaving_out))
        while waiting:
            with suppress(Exception):  # One odd object, or one that another thread is changing, must not end it.
                self._look_into(waiting.popleft(), waiting, unentered)

    def _look_into(self, parent: Holder, waiting: deque[Holder], unentered: set[int]) -> None:
        wanted, is_tracked = self._wanted, gc.is_tracked
        for position, value in parent.container.contents(parent.value):
            if id(value) in wanted:
                self.holders[id(value)].append(Holder(value, parent, position, parent.depth))
            elif id(type(value)) in wanted:
                self.instance_holders[id(type(value))].append(Holder(value, parent, position, parent.depth))
            # What is not tracked is a number, a text, or a table of such.
            if not is_tracked(value) or id(type(value)) in unentered:
                continue
            if type(value) is FunctionType:
                self.functions.append(value)
                if _is_bare(value):
                    continue
            if holder := self._enter(value, parent, position):
                waiting.append(holder)

    def _enter(self, value: Any, parent: Holder, position: Hashable) -> Holder | None:
        """None if there is nothing new to find in it."""
        if first := self.entered.get(id(value)):
            if first.container.is_rebuilt:
                first.twins += (Holder(value, parent, position, parent.depth),)
            return None
        container = self._container_of(value)
        if container is None or parent.depth + container.is_level > self._max_depth or _holds_only_data(value):
            return None
        holder = self.entered[id(value)] = Holder(value, parent, position, parent.depth + container.is_level)
        holder.container = container
        return holder

    def _container_of(self, value: Any) -> Container | None:
        if is_class(value):
            return self._choose(value)
        kind = id(type(value))
        if kind not in self._by_type:
            self._by_type[kind] = containers.container_for(type(value)) or self._choose(value)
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
    """Most functions hold nothing but their class, for `super()`, and defaults such as None."""
    if function.__dict__ or (function.__closure__ and function.__code__.co_freevars != ("__class__",)):
        return False
    return not any(map(gc.is_tracked, (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())))


def _holds_only_data(value: object) -> bool:
    """Asking the garbage collector is ten times as quick as entering a container. It lists an instance's class."""
    tracked = list(islice(filter(gc.is_tracked, gc.get_referents(value)), 2))
    return all(referent is type(value) for referent in tracked) and type(value) is not ReferenceType


def _variables(scope: Variables) -> Contents:
    """Names such as `__builtins__` and `__spec__` belong to Python's machinery."""
    variables = scope.copy()
    for name in [name for name in variables if type(name) is str and name[:2] == "__" == name[-2:]]:
        del variables[name]
    return variables.items()


def _put_variable(scope: Variables, name: str, old: Any, new: Any) -> Variables:
    if name in scope and scope[name] is old:
        scope[name] = new
    return scope


_VARIABLES = Container(_variables, _put_variable)
