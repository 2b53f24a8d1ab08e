"""Which references mean the original.

The rule: whatever a replacement's module, or a helper that it imports from its own set or package, saved
or derived while it was imported. A plain `from vllm.x import f` saves nothing, so it follows the patch,
unless the replacement itself uses that name.
"""

import logging
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType, CoroutineType, FrameType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any, NamedTuple

from mlu_patcher.pycode.syntax import nested_code
from mlu_patcher.runtime.objects.modules import (
    OUR_PACKAGE,
    Variables,
    authors_of,
    from_imports,
    helpers_of,
    modules_named_in,
    scopes_of,
    top_package_of,
    top_package_of_class,
    top_package_of_scope,
)
from mlu_patcher.runtime.objects.places import Address, AttributePlace, LivePlace, is_class, is_module, namespace
from mlu_patcher.runtime.references import sweep
from mlu_patcher.runtime.references.search import (
    CLASS_CONTAINER,
    INSTANCE_CONTAINER,
    OPAQUE_CONTAINER,
    ContainerKind,
    HolderSearch,
    ObjectHolder,
    container_for,
)

MAX_DEPTH = 16
# They lead to the rest of the process, and nobody saves a function in them.
_NEVER_ENTERED = (ModuleType, CodeType, FrameType, GeneratorType, CoroutineType, logging.Logger)


class SavingReplacement(NamedTuple):
    """A replacement, which may have saved the original of the target at `place`."""

    replacement: Any
    module: str  # The module that it is in.
    place: LivePlace
    target_module: str


class OriginalsFinder:
    """Finds where a replacement and its helpers have saved the original of a target."""

    def __init__(self) -> None:
        self._watched: set[int] = set()  # The ids of the forms of every target. The targets keep them alive.
        self._found: dict[str, dict[int, list[ObjectHolder]]] = {}  # By a replacement's module.
        self._attributes: dict[int, dict[int, list[str]]] = {}  # By the id of a target's class or module.
        self._searched_at = -1

    def watch(self, forms: Iterable[object], *, existing_since: int) -> None:
        """Look for these objects from now on. A search from before they were made stays valid."""
        self._watched.update(map(id, forms))
        if existing_since <= self._searched_at:
            self.forget_searches()

    def watch_fresh(self, forms: Iterable[object]) -> None:
        """Look for these objects too, which no replacement has seen yet."""
        self._watched.update(map(id, forms))

    def unwatch(self, forms: Iterable[object]) -> None:
        self._watched.difference_update(map(id, forms))

    def forms_held_in(self, module: str) -> list[int]:
        """The ids of the watched objects that a module leads to."""
        search = HolderSearch(
            self._watched, MAX_DEPTH, lambda value: _container_in_helper(value, top_package_of(module))
        )
        search.run(scopes_of([module]))
        return list(search.holders)

    def forget_searches(self) -> None:
        self._found.clear()
        self._attributes.clear()

    def saved_by(self, saving: SavingReplacement, forms: Sequence[object], *, now: int) -> list[ObjectHolder]:
        """Where the replacement and its helpers keep these forms of the target."""
        self._searched_at = now
        if saving.module not in self._found:
            self._found[saving.module] = self._search(helpers_of(saving.module), self._watched, saving)
        found = [holder for form in forms for holder in self._found[saving.module].get(id(form), ())]
        return _without_plain_imports(found, saving) + self._saved_on_owner(saving, forms)

    def saved_in(self, helper: str, saving: SavingReplacement, forms: Sequence[object]) -> list[ObjectHolder]:
        """The same for one helper, which was imported after the patch went in."""
        found = self._search([helper], set(map(id, forms)), saving)
        return _without_plain_imports([holder for holders in found.values() for holder in holders], saving)

    def _search(self, helpers: list[str], wanted: set[int], saving: SavingReplacement) -> dict[int, list[ObjectHolder]]:
        top_package = top_package_of(saving.module)
        search = HolderSearch(wanted, MAX_DEPTH, lambda value: _container_in_helper(value, top_package))
        search.run(scopes_of(helpers))
        holders = [holder for found in search.holders.values() for holder in found]
        holders = [holder for holder in holders if not holder.lies_within(wanted) and not _is_in_our_own_code(holder)]
        if not all(holder.is_variable for holder in holders):
            upstream = _containers_of(top_package_of(saving.target_module), but=top_package)
            holders = [holder for holder in holders if not _belongs_to_upstream(holder, upstream, top_package)]
        by_form = defaultdict(list)
        for holder in holders:
            by_form[id(holder.value)].append(holder)
        return by_form

    def _saved_on_owner(self, saving: SavingReplacement, forms: Sequence[object]) -> list[ObjectHolder]:
        """The originals that were saved on the target's class or module.

        As in `Class.old_method = Class.method`. Only its use by the replacement tells that from vLLM's own alias.
        """
        owners = {id(owner): owner for owner in (saving.place.owner, sys.modules.get(saving.target_module))}
        holders = [
            holder_of_attribute(owner, name)
            for owner in owners.values()
            if is_class(owner) or is_module(owner)
            for form in forms
            for name in self._attributes_of(owner).get(id(form), ())
            if AttributePlace(owner, name).address != saving.place.address
        ]
        used = _Reach(saving).names if holders else set()
        return [_of_its_function(holder) for holder in holders if holder.position in used]

    def _attributes_of(self, owner: Any) -> dict[int, list[str]]:
        """The names under which it has watched objects, by their ids."""
        if id(owner) not in self._attributes:
            found: dict[int, list[str]] = defaultdict(list)
            for name, raw in list(namespace(owner).items()):
                if (key := id(raw.__func__ if type(raw) is MethodType else raw)) in self._watched:
                    found[key].append(name)
            self._attributes[id(owner)] = found
        return self._attributes[id(owner)]


def _of_its_function(holder: ObjectHolder) -> ObjectHolder:
    """A class method is saved bound to its class."""
    if type(holder.value) is not MethodType or (container := container_for(MethodType)) is None:
        return holder
    holder.container = container
    return ObjectHolder(holder.value.__func__, holder, "__func__", 0)


def holder_of_attribute(owner: Any, name: str) -> ObjectHolder:
    root = ObjectHolder(owner if is_class(owner) else namespace(owner), None, None, 0)
    if is_class(owner):
        root.container = CLASS_CONTAINER
    return ObjectHolder(namespace(owner).get(name), root, name, 0)


def _container_in_helper(value: Any, top_package: str) -> ContainerKind | None:
    """How to enter a value that a helper holds. Any object is entered, but only its own package's classes."""
    if is_class(value):
        return sweep.container_within([top_package], value)
    kind = type(value)
    if issubclass(kind, _NEVER_ENTERED) or top_package_of_class(kind) == OUR_PACKAGE:
        return None
    has_attributes = type(namespace(value)) is dict or hasattr(kind, "__slots__")
    return INSTANCE_CONTAINER if has_attributes else OPAQUE_CONTAINER


def _is_in_our_own_code(holder: ObjectHolder) -> bool:
    functions = (ancestor.value for ancestor in holder.ancestors() if type(ancestor.value) is FunctionType)
    return any(top_package_of_scope(function.__globals__) == OUR_PACKAGE for function in functions)


def _containers_of(package: str, *, but: str) -> set[int]:
    """The ids of all that the package's own modules lead to."""
    search = HolderSearch((), sweep.MAX_DEPTH, lambda value: sweep.container_within([package], value))
    search.run(scopes_of([name for name in list(sys.modules) if top_package_of(name) == package != but]))
    return set(search.entered)


def _belongs_to_upstream(holder: ObjectHolder, upstream: set[int], top_package: str) -> bool:
    """Whether it is in something that the helper only imported, such as one of vLLM's tables."""
    containers_above = [ancestor.value for ancestor in holder.ancestors()][:-1]
    if any(top_package in authors_of(value) for value in containers_above):
        return False
    return any(id(value) in upstream for value in containers_above)


def _without_plain_imports(holders: list[ObjectHolder], saving: SavingReplacement) -> list[ObjectHolder]:
    imported = [holder for holder in holders if _is_plain_import(holder)]
    used = _Reach(saving).variables if imported else set()
    return [holder for holder in holders if holder not in imported or holder.address in used]


def _is_plain_import(holder: ObjectHolder) -> bool:
    imports = from_imports(holder.scope) if holder.is_variable else None
    if any(name == alias == holder.position for _, name, alias in imports or ()):
        return True
    star_sources = scopes_of(origin for origin, name, _ in imports or () if name == "*")
    return any(holder.position in source for source in star_sources)


class _Reach:
    """The names and variables that a replacement's code uses, with the code of its package that it can call."""

    def __init__(self, saving: SavingReplacement) -> None:
        self.names: set[str] = set()
        self.variables: set[Address] = set()
        self._top_package = top_package_of(saving.module)
        self._functions: set[FunctionType] = set()
        self._search = HolderSearch((), MAX_DEPTH, lambda value: _container_in_helper(value, self._top_package))
        waiting = [saving.replacement]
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
        return top_package_of_scope(scope) == self._top_package
