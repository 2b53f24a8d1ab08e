"""Making other modules' references to a target follow it.

A pass over the modules is slow, so targets queue their changes here and one pass serves them all.
"""

import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from types import CellType
from typing import Any

from mlu_patcher.manifest import effects
from mlu_patcher.manifest.effects import Objection
from mlu_patcher.runtime.objects.descriptors import CacheType
from mlu_patcher.runtime.objects.modules import (
    LIBRARIES,
    OUR_PACKAGE,
    Scope,
    family_of,
    family_of_scope,
    from_imports,
    scopes_of,
)
from mlu_patcher.runtime.objects.places import Address, is_class
from mlu_patcher.runtime.references import containers
from mlu_patcher.runtime.references.containers import Container
from mlu_patcher.runtime.references.importers import Rebinding, follow_imports
from mlu_patcher.runtime.references.search import Holder, Search

MAX_DEPTH = 6  # Of tables, lists and tuples in one another. An object's attributes count as a table.


class Followers:
    """What is known of the references to one target."""

    def __init__(self) -> None:
        self.holders: list[Holder] = []  # They follow every change from now on.
        self.caches: list[Any] = []  # They remember what the target has returned.
        self.exempt: set[Address] = set()  # They hold the same object, but not as a copy of the target.

    def variables(self) -> list[tuple[Scope, str]]:
        return [(holder.scope, str(holder.position)) for holder in self.holders if holder.is_variable]


@dataclass(eq=False)
class Move:
    """References to `old` are to become references to `new`."""

    old: Any
    new: Any
    package: str
    followers: Followers
    spared: Collection[int]  # The ids of the target's own forms: what they hold stays.
    needs_search: bool = True  # Otherwise only the known followers move.
    old_author: str | None = None  # The set or package that has `old` as its own.
    new_is_known: bool = False  # Other code may have `new` already, and not as a copy of the target.
    # Given when `old` forwards to `new`, so that a reference which is missed still behaves.
    is_still_held: Callable[["Move"], bool] | None = None
    when_done: Callable[["Move"], None] | None = None
    stale: list[tuple[Holder, Objection]] = field(default_factory=list)

    @property
    def forwards(self) -> bool:
        return self.is_still_held is not None

    def is_worth_a_search(self) -> bool:
        return self.needs_search and (self.new_is_known or self.is_still_held is None or self.is_still_held(self))


class Sweeper:
    def __init__(self) -> None:
        self.lock = threading.RLock()  # Never held across an import, so it cannot deadlock with one.
        self.reserved: set[Address] = set()  # Places that have patches of their own.
        # Originals that no module leads to any more, but that still run beneath their patches.
        self.hidden: dict[int, Any] = {}
        self._moves: dict[Followers, list[Move]] = defaultdict(list)
        self._rebindings: list[Rebinding] = []
        self._changed: set[Followers] = set()
        self._modules_seen = 0
        self._users: dict[int, set[Followers]] = defaultdict(set)  # By the id of a replacement.

    def note_replacement(self, replacement: object, followers: Followers) -> None:
        """The target must keep the replacement alive from now on."""
        self._users[id(replacement)].add(followers)

    def targets_served_by(self, value: object) -> int:
        return len(self._users.get(id(value), ()))

    def queue(self, followers: Followers, change: Move | Rebinding) -> None:
        with self.lock:
            self._changed.add(followers)
            if isinstance(change, Move):
                self._moves[followers].append(change)
            else:
                self._rebindings.append(change)

    def finish_with(self, followers: Followers) -> None:
        """A target's earlier changes must land before it changes again."""
        if followers in self._changed:
            self.run()

    def run(self) -> None:
        if not self._changed:
            return
        with self.lock:
            moves = [move for queued in self._moves.values() for move in queued]
            rebindings = self._rebindings
            self._moves, self._rebindings, self._changed = defaultdict(list), [], set()
            follow_imports(rebindings)
            self._sweep(moves)
        for move in moves:
            if move.when_done:
                move.when_done(move)

    def _sweep(self, moves: list[Move]) -> None:
        for move in moves:
            _update_known_followers(move)
        modules = list(sys.modules)
        older, newer = modules[: self._modules_seen], modules[self._modules_seen :]
        self._modules_seen = len(modules)
        # Most references are in the modules that came with the target. Often the others need no look at all.
        for names, extra_scopes in ((newer, []), (older, [dict(self.hidden)])):
            moves = [move for move in moves if move.is_worth_a_search()]
            if moves:
                self._sweep_modules(moves, names, extra_scopes)

    def _sweep_modules(self, moves: list[Move], names: Sequence[str], extra_scopes: list[Any]) -> None:
        wanted = {id(move.old) for move in moves} | {id(move.new) for move in moves if move.new_is_known}
        packages = {move.package for move in moves}
        scopes = _scopes_worth_a_search(names, wanted, packages, skip_libraries=_are_unknown_to_libraries(moves))
        families = (packages | set(map(family_of_scope, scopes))) - {OUR_PACKAGE} - (LIBRARIES - packages)
        search = Search(wanted, MAX_DEPTH, partial(container_within, families))
        search.run([*scopes, *extra_scopes])
        for move in moves:
            if move.new_is_known:
                _exempt_other_owners(move, search.holders.get(id(move.new), ()))
            for holder in search.holders.get(id(move.old), ()):
                if self._is_copy(holder, move):
                    _move_holder(holder, move)
            for holder in search.instance_holders.get(id(move.old), ()):
                if not holder.lies_within(move.spared):
                    move.stale.append((holder, effects.instantiated_in(str(holder))))

    def _is_copy(self, holder: Holder, move: Move) -> bool:
        if holder.address in self.reserved or holder.address in move.followers.exempt:
            return False
        if holder.lies_within(move.spared):
            return False
        return move.old_author is None or not _got_it_from_its_author(holder, move.old_author)


def container_within(families: Collection[str], value: Any) -> Container | None:
    """Classes and objects are entered if these sets or packages define them."""
    if is_class(value):
        return containers.CLASS if family_of(type.__getattribute__(value, "__module__")) in families else None
    return containers.INSTANCE if family_of(type(value).__module__) in families else None


def _update_known_followers(move: Move) -> None:
    for holder in move.followers.holders:
        if holder.value is move.old:
            with suppress(Exception):  # The search finds it again, and says why.
                holder.put(move.new)
    for cached in move.followers.caches:
        cached.cache_clear()


def _are_unknown_to_libraries(moves: list[Move]) -> bool:
    return all(move.forwards and move.package == "vllm" for move in moves)


def _scopes_worth_a_search(
    names: Iterable[str], wanted: set[int], packages: set[str], *, skip_libraries: bool
) -> list[Scope]:
    """The targets' packages first, then the program itself and whoever has a wanted object in a variable."""
    own, others = [], []
    for name in names:
        family = name.partition(".")[0]
        if family in packages:
            own.append(name)
        elif not (skip_libraries and family in LIBRARIES):
            others.append(name)
    # One C-level expression, so no other thread can resize the dict under it.
    holding = [
        scope
        for scope in scopes_of(others)
        if scope.get("__name__") == "__main__" or not wanted.isdisjoint(map(id, scope.values()))
    ]
    return [*scopes_of(own), *holding]


def _exempt_other_owners(move: Move, holders: Iterable[Holder]) -> None:
    """Who held the replacement before it went in keeps it when it comes out."""
    following = {holder.address for holder in move.followers.holders}
    for holder in holders:
        if family_of_scope(holder.scope) != move.package and holder.address not in following:
            move.followers.exempt.add(holder.address)


def _got_it_from_its_author(holder: Holder, author: str) -> bool:
    if family_of_scope(holder.scope) == author:
        return True
    imports = from_imports(holder.scope) if holder.is_variable else None
    return any(alias in (holder.position, "*") and family_of(origin) == author for origin, _, alias in imports or ())


def _move_holder(holder: Holder, move: Move) -> None:
    container: Any = holder.parent and holder.parent.value
    if move.forwards and type(container) is CacheType:
        container.cache_clear()
        move.followers.caches.append(container)
    elif not (move.forwards and type(container) is CellType):  # Decorators read their wrapper's attributes there.
        try:
            holder.put(move.new)
        except Exception as error:  # A container can refuse in any way.
            move.stale.append((holder, effects.held_for_good(str(holder), str(error))))
        else:
            move.followers.holders.append(holder)
