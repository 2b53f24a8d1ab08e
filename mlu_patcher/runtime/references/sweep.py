"""Making other modules' references to a target follow it.

A pass over the modules is slow, so targets queue their changes here and one pass serves them all.
"""

import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType
from typing import Any, NamedTuple

from mlu_patcher.manifest import effects
from mlu_patcher.problem import Problem
from mlu_patcher.runtime.objects.descriptors import CacheType
from mlu_patcher.runtime.objects.modules import (
    LIBRARIES,
    OUR_PACKAGE,
    Variables,
    from_imports,
    scopes_of,
    top_package_of,
    top_package_of_class,
    top_package_of_scope,
)
from mlu_patcher.runtime.objects.places import Address, ancestors, is_class, is_module, namespace
from mlu_patcher.runtime.references.importers import Rebinding, follow_imports
from mlu_patcher.runtime.references.search import (
    CLASS_CONTAINER,
    INSTANCE_CONTAINER,
    ContainerKind,
    HolderSearch,
    ObjectHolder,
)

_PROGRAM = ("__main__", "__mp_main__")

MAX_DEPTH = 6  # Of tables, lists and tuples in one another. An object's attributes count as a table.
_VARIABLES_ONLY = -1
_CODE = (FunctionType, classmethod, staticmethod, property)


# What a target asks the sweep to do, and what the sweep has learnt about it.


class Followers:
    """What is known of the references to one target."""

    def __init__(self) -> None:
        self.holders: list[ObjectHolder] = []  # They follow every change from now on.
        self.caches: list[Any] = []  # They remember what the target has returned.
        self.exempt: set[Address] = set()  # They hold the same object, but not as a copy of the target.

    def variables(self) -> list[tuple[Variables, str]]:
        return [(holder.scope, str(holder.position)) for holder in self.holders if holder.is_variable]


class ReferenceUpdate:
    """References to `old` are to become references to `new`."""

    def __init__(self, old: Any, new: Any, module: str, followers: Followers, own_form_ids: Collection[int]) -> None:
        self.old, self.new = old, new
        self.module = module  # The one that the target is named in.
        self.package = module.partition(".")[0]
        self.followers = followers
        self.own_form_ids = own_form_ids  # The ids of the target's own forms: what they hold stays.
        self.reached_through: list[object] = []  # What else code can have a name for, such as a method's class.
        self.needs_search = True  # Otherwise only the known followers are updated.
        self.old_author: str | None = None  # The set or package that has `old` as its own.
        self.new_is_known = False  # Other code may have `new` already, and not as a copy of the target.
        # Given when `old` forwards to `new`, so that a reference which is missed still behaves.
        self.is_still_held: Callable[[ReferenceUpdate], bool] | None = None
        self.when_done: Callable[[ReferenceUpdate], None] | None = None
        self.stale: list[tuple[ObjectHolder, Problem]] = []
        self._is_released = False

    @property
    def forwards(self) -> bool:
        return self.is_still_held is not None

    def is_worth_a_search(self) -> bool:
        return self.needs_search and (self.new_is_known or self.may_be_held())

    def may_be_held(self) -> bool:
        """Whether anything but the target may still refer to `old`."""
        if self.is_still_held is not None and not self._is_released:
            self._is_released = not self.is_still_held(self)
        return not self._is_released


# Which modules to search. A vLLM process has thousands, and few can hold a given target.


class SearchScope(NamedTuple):
    """The modules that one search looks into."""

    scopes: list[Variables]
    # Their code has no name for the target, so it is in none of their defaults. It can be in their registries.
    tables_only: list[Variables]


def _wanted_by(updates: Sequence[ReferenceUpdate]) -> set[int]:
    return {id(update.old) for update in updates} | {id(update.new) for update in updates if update.new_is_known}


def _importing_scopes(updates: Sequence[ReferenceUpdate], modules: Iterable[str]) -> list[Variables]:
    """Those of the modules that have a target in a variable."""
    wanted = _wanted_by(updates)
    return [scope for scope in scopes_of(modules) if _has_variable(scope, wanted)]


def _nearby_scopes(updates: Sequence[ReferenceUpdate], modules: Iterable[str]) -> list[Variables]:
    """Those of the modules that have a name for a target, or for a way to it."""
    target_modules = {update.module for update in updates}
    ways = {id(value) for update in updates for value in (update.old, update.new, *update.reached_through)}
    for target_module in target_modules:
        parts = target_module.split(".")
        ways.update(id(sys.modules.get(".".join(parts[:length]), target_module)) for length in range(1, len(parts) + 1))
    return [
        scope for scope in scopes_of(modules) if scope.get("__name__") in target_modules or _has_variable(scope, ways)
    ]


def _whole_search_scope(
    updates: Sequence[ReferenceUpdate], modules: Sequence[str], *, searched: Sequence[str]
) -> SearchScope:
    """The targets' packages first, then the program itself and whoever else has a target in a variable."""
    packages = {update.package for update in updates}
    all_forward = all(update.forwards for update in updates)
    own, others = _split(modules, packages, passed_over=LIBRARIES if all_forward and packages == {"vllm"} else ())
    users = _users(others, _wanted_by(updates))
    if not all_forward:
        return SearchScope([*scopes_of(own), *users], [])
    # A reference that is missed still forwards, so a function is only looked for where it is likely to be.
    done = set(searched)
    nearby = _nearby_scopes(updates, [name for name in own if name not in done])
    return SearchScope([*nearby, *users], _possible_registries(updates, users, own))


def _split(modules: Iterable[str], packages: set[str], *, passed_over: Container[str]) -> tuple[list[str], list[str]]:
    """The modules of these packages, and the others."""
    own, others = [], []
    for name in modules:
        package = name.partition(".")[0]
        if package in packages:
            own.append(name)
        elif package not in passed_over:
            others.append(name)
    return own, others


def _users(modules: Iterable[str], wanted: set[int]) -> list[Variables]:
    holding = [scope for scope in scopes_of(modules) if _has_variable(scope, wanted)]
    return holding + [scope for scope in scopes_of(_PROGRAM) if not _has_variable(scope, wanted)]


def _possible_registries(
    updates: Sequence[ReferenceUpdate], users: list[Variables], modules: list[str]
) -> list[Variables]:
    """Those of the modules that code with a name for a target may have handed it to."""
    callers = [*scopes_of({update.module for update in updates}), *users]
    for update in updates:
        callers += [scope for scope, _ in update.followers.variables()]
    suppliers = {name for scope in callers for name in _suppliers(scope) if type(name) is str}
    return list(scopes_of(filter(suppliers.__contains__, modules)))


def _suppliers(scope: Variables) -> Iterator[object]:
    """The modules that this one has imported something from, and so may have registered something with."""
    for value in list(scope.values()):
        if is_module(value):
            yield namespace(value).get("__name__")
        elif type(value) is FunctionType:
            yield value.__globals__.get("__name__")
        else:
            for cls in ancestors(value if is_class(value) else type(value)):
                yield namespace(cls).get("__module__")


def _in_packages_of(updates: Sequence[ReferenceUpdate], modules: Iterable[str]) -> list[str]:
    packages = {update.package for update in updates}
    prefixes = tuple(f"{package}." for package in packages)
    return [name for name in modules if name.startswith(prefixes) or name in packages]


def _has_variable(scope: Variables, ids: set[int]) -> bool:
    # One C-level expression, so no other thread can resize the dict under it.
    return not ids.isdisjoint(map(id, scope.values()))


# Sweeping


class Sweeper:
    """Queues targets' changes, and updates the references to them all in one pass."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # Never held across an import, so it cannot deadlock with one.
        self.reserved: set[Address] = set()  # Places that have patches of their own.
        # Originals that no module leads to any more, but that still run beneath their patches.
        self.hidden: dict[int, Any] = {}
        self._updates: dict[Followers, list[ReferenceUpdate]] = defaultdict(list)
        self._rebindings: list[Rebinding] = []
        self._changed: set[Followers] = set()
        self._older_modules = 0  # How many there were before the import that is under way.
        self._users: dict[int, set[Followers]] = defaultdict(set)  # By the id of a replacement.

    def note_replacement(self, replacement: object, followers: Followers) -> None:
        """Record that a target uses this replacement. The target must keep it alive from now on."""
        self._users[id(replacement)].add(followers)

    def forget(self, forms: Iterable[object], followers: Followers) -> None:
        """Forget a target that is about to go, and the objects that it has kept alive."""
        for form in forms:
            self.hidden.pop(id(form), None)
            if id(form) in self._users:
                self._users[id(form)].discard(followers)

    def targets_served_by(self, value: object) -> int:
        return len(self._users.get(id(value), ()))

    def queue(self, followers: Followers, change: ReferenceUpdate | Rebinding) -> None:
        with self.lock:
            self._changed.add(followers)
            if isinstance(change, ReferenceUpdate):
                self._updates[followers].append(change)
            else:
                self._rebindings.append(change)

    def note_end_of_import(self) -> None:
        self._older_modules = len(sys.modules)

    def finish_with(self, followers: Followers) -> None:
        """Carry out a target's queued changes, before it changes again."""
        if followers in self._changed:
            self.run()

    def run(self) -> None:
        if not self._changed:
            return
        with self.lock:
            updates = [update for queued in self._updates.values() for update in queued]
            rebindings = self._rebindings
            self._updates, self._rebindings, self._changed = defaultdict(list), [], set()
            follow_imports(rebindings)
            self._sweep(updates)
        for update in updates:
            if update.when_done:
                update.when_done(update)

    def _sweep(self, updates: list[ReferenceUpdate]) -> None:
        for update in updates:
            _update_known_followers(update)
        modules = list(sys.modules)
        recent = _in_packages_of(updates, modules[self._older_modules :])
        # A function is mostly held by the modules that came with it, in variables. Then the rest needs no look.
        functions = [update for update in updates if update.forwards and not update.new_is_known]
        if held := _worth_a_search(functions):
            self._search(held, SearchScope(_importing_scopes(held, recent), []), _VARIABLES_ONLY)
        if held := _worth_a_search(functions):
            self._search(held, SearchScope(_nearby_scopes(held, recent), []), MAX_DEPTH)
        if held := _worth_a_search(updates):
            searched = recent if set(held) <= set(functions) else []
            whole = _whole_search_scope(held, modules, searched=searched)
            whole.scopes.append({"hidden": list(self.hidden.values())})
            self._search(held, whole, MAX_DEPTH)

    def _search(self, updates: list[ReferenceUpdate], where: SearchScope, depth: int) -> None:
        packages = {update.package for update in updates}
        top_packages = (set(map(top_package_of_scope, where.scopes)) - LIBRARIES - {OUR_PACKAGE}) | packages
        search = HolderSearch(_wanted_by(updates), depth, partial(container_within, top_packages))
        search.run(where.scopes)
        search.run(where.tables_only, leaving_out=_CODE)
        for update in updates:
            if update.new_is_known:
                _exempt_other_owners(update, search.holders.get(id(update.new), ()))
            for holder in search.holders.get(id(update.old), ()):
                if self._is_copy(holder, update):
                    _update_holder(holder, update)
            for holder in search.instance_holders.get(id(update.old), ()):
                if not holder.lies_within(update.own_form_ids):
                    update.stale.append((holder, effects.instantiated_in(str(holder))))

    def _is_copy(self, holder: ObjectHolder, update: ReferenceUpdate) -> bool:
        if holder.address in self.reserved or holder.address in update.followers.exempt:
            return False
        if holder.lies_within(update.own_form_ids):
            return False
        return update.old_author is None or not _got_it_from_its_author(holder, update.old_author)


def container_within(top_packages: Collection[str], value: Any) -> ContainerKind | None:
    """How to enter a class or object, if these sets or packages define it."""
    if is_class(value):
        return CLASS_CONTAINER if top_package_of_class(value) in top_packages else None
    return INSTANCE_CONTAINER if top_package_of_class(type(value)) in top_packages else None


def _worth_a_search(updates: list[ReferenceUpdate]) -> list[ReferenceUpdate]:
    return [update for update in updates if update.is_worth_a_search()]


def _update_known_followers(update: ReferenceUpdate) -> None:
    for holder in update.followers.holders:
        if holder.value is update.old:
            with suppress(Exception):  # The search finds it again, and says why.
                holder.put(update.new)
    for cached in update.followers.caches:
        cached.cache_clear()


def _exempt_other_owners(update: ReferenceUpdate, holders: Iterable[ObjectHolder]) -> None:
    """Exempt those who held the replacement before it went in, so that they keep it when it comes out."""
    following = {holder.address for holder in update.followers.holders}
    for holder in holders:
        if top_package_of_scope(holder.scope) != update.package and holder.address not in following:
            update.followers.exempt.add(holder.address)


def _got_it_from_its_author(holder: ObjectHolder, author: str) -> bool:
    if top_package_of_scope(holder.scope) == author:
        return True
    imports = from_imports(holder.scope) if holder.is_variable else None
    return any(
        alias in (holder.position, "*") and top_package_of(origin) == author for origin, _, alias in imports or ()
    )


def _update_holder(holder: ObjectHolder, update: ReferenceUpdate) -> None:
    container: Any = holder.parent and holder.parent.value
    if update.forwards and type(container) is CacheType:
        container.cache_clear()
        update.followers.caches.append(container)
    elif not (update.forwards and type(container) is CellType):  # Decorators read their wrapper's attributes there.
        try:
            holder.put(update.new)
        except Exception as error:  # A container can refuse in any way.
            update.stale.append((holder, effects.held_for_good(str(holder), str(error))))
        else:
            update.followers.holders.append(holder)
