"""One slot for each target, under whichever of its names it is reached."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime import kinds
from mlu_patcher.runtime.copies import Move
from mlu_patcher.runtime.places import Place, namespace
from mlu_patcher.runtime.slot import Slot


class Registry:
    def __init__(self, demand: Callable[[Slot], None]) -> None:
        self.lock = threading.RLock()  # Never held across an import, so it cannot deadlock with one.
        self.slots_of: dict[Patch, list[Slot]] = defaultdict(list)
        self.unsettled: set[Slot] = set()  # They changed in the middle of an import, and need another turn.
        self.moves: list[Move] = []  # Waiting for the next sweep of all modules.
        self._demand = demand
        self._by_place: dict[Hashable, Slot] = {}
        self._by_value: dict[int, dict[Slot, object]] = defaultdict(dict)

    def join(self, patch: Patch, place: Place, *, late: bool) -> Slot:
        fresh = Slot(place, patch.target.package, self._demand)
        with self.lock:
            slot = self._by_place.get(place.identity)
            if slot is None or not slot.is_intact or not (slot.patches or slot.layers):
                slot = (patch.scope == "everywhere" and self._alias_of(fresh)) or fresh
                if slot is fresh:
                    self._by_place[place.identity] = fresh
            if patch not in slot.patches:
                slot.patches.append(patch)
                slot.late = late
                self.slots_of[patch].append(slot)
                slot.arm(patch)
                self.note_values(slot)
        return slot

    def note_values(self, slot: Slot) -> None:
        current = kinds.inner(slot.current)
        with self.lock:
            for value in (slot.original, slot.stand_in, current) if slot.place.in_module else [current]:
                if callable(value):
                    self._by_value[id(value)][slot] = value  # Kept alive, so that the id stays its own.
            users = [other for other in self._by_value.get(id(current), ()) if kinds.inner(other.current) is current]
            if slot.layers and len(users) > 1:
                for other in users:
                    other.shares_value = True

    def _alias_of(self, fresh: Slot) -> Slot | None:
        """The slot whose value this variable is a copy of."""
        if not fresh.spreads_by_identity:
            return None
        variable = (id(namespace(fresh.place.owner)), fresh.place.name)
        homes = [
            slot
            for slot in self._by_value.get(id(fresh.original), ())
            if slot.place.in_module
            if any(patch.scope == "everywhere" for patch in slot.patches) and variable not in slot.exempt
            if slot.place.identity != fresh.place.identity and not self._defines_borrowed(slot, fresh)
        ]
        named = [slot for slot in homes if slot.place.name == fresh.place.name]
        return homes[0] if len(homes) == 1 else next(iter(named), None)

    @staticmethod
    def _defines_borrowed(slot: Slot, fresh: Slot) -> bool:
        is_replacement = fresh.original is not kinds.inner(slot.original) and fresh.original is not slot.stand_in
        borrowed = is_replacement and any(layer.is_borrowed for layer in slot.layers[-1:])
        return borrowed and slot.place.name != fresh.place.name
