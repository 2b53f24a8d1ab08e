"""Making other modules' references to a target follow it.

A pass over the modules is slow, so targets queue their changes here and one pass serves them all.
"""

import sys
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType
from typing import Any

from mlu_patcher.manifest import effects
from mlu_patcher.runtime.objects.descriptors import CacheType
from mlu_patcher.runtime.objects.modules import (
    LIBRARIES,
    OUR_PACKAGE,
    family_of,
    family_of_class,
    family_of_scope,
    from_imports,
)
from mlu_patcher.runtime.objects.places import Address, is_class
from mlu_patcher.runtime.references import containers, territory
from mlu_patcher.runtime.references.containers import Container
from mlu_patcher.runtime.references.importers import Rebinding, follow_imports
from mlu_patcher.runtime.references.moves import Followers, Move
from mlu_patcher.runtime.references.search import Holder, Search
from mlu_patcher.runtime.references.territory import Territory

MAX_DEPTH = 6  # Of tables, lists and tuples in one another. An object's attributes count as a table.
_VARIABLES_ONLY = -1
_CODE = (FunctionType, classmethod, staticmethod, property)


class Sweeper:
    def __init__(self) -> None:
        self.lock = threading.RLock()  # Never held across an import, so it cannot deadlock with one.
        self.reserved: set[Address] = set()  # Places that have patches of their own.
        # Originals that no module leads to any more, but that still run beneath their patches.
        self.hidden: dict[int, Any] = {}
        self._moves: dict[Followers, list[Move]] = defaultdict(list)
        self._rebindings: list[Rebinding] = []
        self._changed: set[Followers] = set()
        self._older_modules = 0  # How many there were before the import that is under way.
        self._users: dict[int, set[Followers]] = defaultdict(set)  # By the id of a replacement.

    def note_replacement(self, replacement: object, followers: Followers) -> None:
        """The target must keep the replacement alive from now on."""
        self._users[id(replacement)].add(followers)

    def forget(self, forms: Iterable[object], followers: Followers) -> None:
        """For a target that is about to go, with the objects that it has kept alive."""
        for form in forms:
            self.hidden.pop(id(form), None)
            if id(form) in self._users:
                self._users[id(form)].discard(followers)

    def targets_served_by(self, value: object) -> int:
        return len(self._users.get(id(value), ()))

    def queue(self, followers: Followers, change: Move | Rebinding) -> None:
        with self.lock:
            self._changed.add(followers)
            if isinstance(change, Move):
                self._moves[followers].append(change)
            else:
                self._rebindings.append(change)

    def note_end_of_import(self) -> None:
        self._older_modules = len(sys.modules)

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
        recent = territory.in_packages_of(moves, modules[self._older_modules :])
        # A function is mostly held by the modules that came with it, in variables. Then the rest needs no look.
        functions = [move for move in moves if move.forwards and not move.new_is_known]
        if held := _worth_a_search(functions):
            self._search(held, Territory(territory.importers(held, recent), []), _VARIABLES_ONLY)
        if held := _worth_a_search(functions):
            self._search(held, Territory(territory.near(held, recent), []), MAX_DEPTH)
        if held := _worth_a_search(moves):
            searched = recent if set(held) <= set(functions) else []
            whole = territory.whole(held, modules, searched=searched)
            whole.scopes.append({"hidden": list(self.hidden.values())})
            self._search(held, whole, MAX_DEPTH)

    def _search(self, moves: list[Move], where: Territory, depth: int) -> None:
        packages = {move.package for move in moves}
        families = (set(map(family_of_scope, where.scopes)) - LIBRARIES - {OUR_PACKAGE}) | packages
        search = Search(territory.wanted_by(moves), depth, partial(container_within, families))
        search.run(where.scopes)
        search.run(where.tables_only, leaving_out=_CODE)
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
        return containers.CLASS if family_of_class(value) in families else None
    return containers.INSTANCE if family_of_class(type(value)) in families else None


def _worth_a_search(moves: list[Move]) -> list[Move]:
    return [move for move in moves if move.is_worth_a_search()]


def _update_known_followers(move: Move) -> None:
    for holder in move.followers.holders:
        if holder.value is move.old:
            with suppress(Exception):  # The search finds it again, and says why.
                holder.put(move.new)
    for cached in move.followers.caches:
        cached.cache_clear()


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
