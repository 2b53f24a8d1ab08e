"""Which references mean the original.

The rule: whatever a replacement's module, or a helper that it imports from its own set or package, saved
or derived while it was imported. A plain `from vllm.x import f` saves nothing, so it follows the patch,
unless the replacement itself uses that name.
"""

import logging
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType, CoroutineType, FrameType, FunctionType, GeneratorType, ModuleType
from typing import Any, NamedTuple

from mlu_patcher.runtime.objects.modules import (
    OUR_PACKAGE,
    Variables,
    authors_of,
    family_of,
    family_of_class,
    family_of_scope,
    from_imports,
    helpers_of,
    modules_named_in,
    scopes_of,
)
from mlu_patcher.runtime.objects.places import Address, Attribute, Place, is_class, is_module, namespace
from mlu_patcher.runtime.references import containers, sweep
from mlu_patcher.runtime.references.containers import Container
from mlu_patcher.runtime.references.search import Holder, Search
from mlu_patcher.syntax import nested_code

MAX_DEPTH = 16
# They lead to the rest of the process, and nobody saves a function in them.
_NEVER_ENTERED = (ModuleType, CodeType, FrameType, GeneratorType, CoroutineType, logging.Logger)


class Saver(NamedTuple):
    """A replacement, which may have saved the original of the target at `place`."""

    replacement: Any
    home: str  # The module that it is in.
    place: Place
    target_module: str


class Originals:
    def __init__(self) -> None:
        self._watched: set[int] = set()  # The ids of the forms of every target. The targets keep them alive.
        self._found: dict[str, dict[int, list[Holder]]] = {}  # By a replacement's module.
        self._attributes: dict[int, dict[int, list[str]]] = {}  # By the id of a target's class or module.
        self._searched_at = -1

    def watch(self, forms: Iterable[object], *, existing_since: int) -> None:
        """A module that was searched before these objects were made cannot have saved them."""
        self._watched.update(map(id, forms))
        if existing_since <= self._searched_at:
            self.forget_searches()

    def watch_fresh(self, forms: Iterable[object]) -> None:
        """For objects that no replacement has seen yet."""
        self._watched.update(map(id, forms))

    def unwatch(self, forms: Iterable[object]) -> None:
        self._watched.difference_update(map(id, forms))

    def forms_held_in(self, module: str) -> list[int]:
        """The ids of the watched objects that a module leads to."""
        search = Search(self._watched, MAX_DEPTH, lambda value: _container_in_helper(value, family_of(module)))
        search.run(scopes_of([module]))
        return list(search.holders)

    def forget_searches(self) -> None:
        self._found.clear()
        self._attributes.clear()

    def saved_by(self, saver: Saver, forms: Sequence[object], *, now: int) -> list[Holder]:
        """Where the replacement and its helpers keep these forms of the target."""
        self._searched_at = now
        if saver.home not in self._found:
            self._found[saver.home] = self._search(helpers_of(saver.home), self._watched, saver)
        found = [holder for form in forms for holder in self._found[saver.home].get(id(form), ())]
        return _without_plain_imports(found, saver) + self._saved_on_owner(saver, forms)

    def saved_in(self, helper: str, saver: Saver, forms: Sequence[object]) -> list[Holder]:
        """The same for one helper, which was imported after the patch went in."""
        found = self._search([helper], set(map(id, forms)), saver)
        return _without_plain_imports([holder for holders in found.values() for holder in holders], saver)

    def _search(self, helpers: list[str], wanted: set[int], saver: Saver) -> dict[int, list[Holder]]:
        family = family_of(saver.home)
        search = Search(wanted, MAX_DEPTH, lambda value: _container_in_helper(value, family))
        search.run(scopes_of(helpers))
        holders = [holder for found in search.holders.values() for holder in found]
        holders = [holder for holder in holders if not holder.lies_within(wanted) and not _is_in_our_own_code(holder)]
        if not all(holder.is_variable for holder in holders):
            upstream = _containers_of(family_of(saver.target_module), but=family)
            holders = [holder for holder in holders if not _is_upstreams(holder, upstream, family)]
        by_form = defaultdict(list)
        for holder in holders:
            by_form[id(holder.value)].append(holder)
        return by_form

    def _saved_on_owner(self, saver: Saver, forms: Sequence[object]) -> list[Holder]:
        """As in `Class.old_method = Class.method`. Only its use by the replacement tells that from vLLM's own alias."""
        owners = {id(owner): owner for owner in (saver.place.owner, sys.modules.get(saver.target_module))}
        holders = [
            holder_of_attribute(owner, name)
            for owner in owners.values()
            if is_class(owner) or is_module(owner)
            for form in forms
            for name in self._attributes_of(owner).get(id(form), ())
            if Attribute(owner, name).address != saver.place.address
        ]
        used = _Reach(saver).names if holders else set()
        return [holder for holder in holders if holder.position in used]

    def _attributes_of(self, owner: Any) -> dict[int, list[str]]:
        """The names under which it has watched objects, by their ids."""
        if id(owner) not in self._attributes:
            found: dict[int, list[str]] = defaultdict(list)
            for name, raw in list(namespace(owner).items()):
                if id(raw) in self._watched:
                    found[id(raw)].append(name)
            self._attributes[id(owner)] = found
        return self._attributes[id(owner)]


def holder_of_attribute(owner: Any, name: str) -> Holder:
    root = Holder(owner if is_class(owner) else namespace(owner), None, None, 0)
    if is_class(owner):
        root.container = containers.CLASS
    return Holder(namespace(owner).get(name), root, name, 0)


def _container_in_helper(value: Any, family: str) -> Container | None:
    """Any object can hold what a helper derived, but only the family's own classes."""
    if is_class(value):
        return sweep.container_within([family], value)
    kind = type(value)
    if issubclass(kind, _NEVER_ENTERED) or family_of_class(kind) == OUR_PACKAGE:
        return None
    has_attributes = type(namespace(value)) is dict or hasattr(kind, "__slots__")
    return containers.INSTANCE if has_attributes else containers.OPAQUE


def _is_in_our_own_code(holder: Holder) -> bool:
    functions = (ancestor.value for ancestor in holder.ancestors() if type(ancestor.value) is FunctionType)
    return any(family_of_scope(function.__globals__) == OUR_PACKAGE for function in functions)


def _containers_of(package: str, *, but: str) -> set[int]:
    """The ids of all that the package's own modules lead to."""
    search = Search((), sweep.MAX_DEPTH, lambda value: sweep.container_within([package], value))
    search.run(scopes_of([name for name in list(sys.modules) if family_of(name) == package != but]))
    return set(search.entered)


def _is_upstreams(holder: Holder, upstream: set[int], family: str) -> bool:
    """Whether it is in something that the helper only imported, such as one of vLLM's tables."""
    containers_above = [ancestor.value for ancestor in holder.ancestors()][:-1]
    if any(family in authors_of(value) for value in containers_above):
        return False
    return any(id(value) in upstream for value in containers_above)


def _without_plain_imports(holders: list[Holder], saver: Saver) -> list[Holder]:
    imported = [holder for holder in holders if _is_plain_import(holder)]
    used = _Reach(saver).variables if imported else set()
    return [holder for holder in holders if holder not in imported or holder.address in used]


def _is_plain_import(holder: Holder) -> bool:
    imports = from_imports(holder.scope) if holder.is_variable else None
    if any(name == alias == holder.position for _, name, alias in imports or ()):
        return True
    star_sources = scopes_of(origin for origin, name, _ in imports or () if name == "*")
    return any(holder.position in source for source in star_sources)


class _Reach:
    """The names and variables that a replacement's code uses, with the code of its family that it can call."""

    def __init__(self, saver: Saver) -> None:
        self.names: set[str] = set()
        self.variables: set[Address] = set()
        self._family = family_of(saver.home)
        self._functions: set[FunctionType] = set()
        self._search = Search((), MAX_DEPTH, lambda value: _container_in_helper(value, self._family))
        waiting = [saver.replacement]
        while waiting:
            functions = self._new_functions_in(waiting)
            waiting = [value for function in functions for value in self._read(function)]

    def _new_functions_in(self, values: list[Any]) -> list[FunctionType]:
        values = values + [base for value in values if is_class(value) for base in value.__mro__]
        self._search.run([{"values": values}])
        found = set(self._search.functions) - self._functions
        self._functions |= found
        return [function for function in found if self._is_ours(function.__globals__)]

    def _read(self, function: FunctionType) -> Iterator[Any]:
        """The values of the variables that it names, in its own module and in the helpers that it names."""
        parts = list(nested_code(function.__code__))
        names = {name for part in parts for name in (*part.co_names, *part.co_consts) if type(name) is str}
        self.names |= names
        waiting = [function.__globals__, *scopes_of(modules_named_in(function.__code__, function.__globals__))]
        seen = set()
        while waiting:
            scope = waiting.pop()
            if id(scope) in seen or not self._is_ours(scope):
                continue
            seen.add(id(scope))
            for name in names & scope.keys():
                self.variables.add((id(scope), name))
                if is_module(scope[name]):
                    waiting.append(namespace(scope[name]))
                else:
                    yield scope[name]

    def _is_ours(self, scope: Variables) -> bool:
        return family_of_scope(scope) == self._family
