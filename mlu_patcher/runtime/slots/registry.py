"""One slot for each target, under whichever of its names it is reached."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.objects.descriptors import inner
from mlu_patcher.runtime.objects.places import Address, Place
from mlu_patcher.runtime.slots.slot import Services, Slot


class Registry:
    def __init__(self, services: Services, is_planned: Callable[[Patch], bool]) -> None:
        self.slots_of: dict[Patch, list[Slot]] = {}  # Several where its module was reloaded, the newest last.
        self._services, self._is_planned = services, is_planned
        self._by_address: dict[Address, Slot] = {}
        self._by_form: dict[int, dict[Slot, None]] = defaultdict(dict)  # By the id of what a target is or was.

    def slot_for(self, patch: Patch, place: Place) -> Slot:
        known = self._by_address.get(place.address)
        if known and not known.target.is_intact:  # Its module was reloaded, or other code has overwritten it.
            known = None
        if known and known.patches:
            return known
        if patch.scope == "everywhere" and place.in_module and (home := self._slot_copied_to(place)):
            return home
        if known and not any(map(self._is_planned, known.memberships)):
            self._discard(known)
        elif known and known.target.original is place.visible():  # Its patches are only disabled.
            return known
        self._by_address[place.address] = Slot(place, patch, self._services)
        return self._by_address[place.address]

    def slots_with_form(self, form_id: int) -> list[Slot]:
        return list(self._by_form.get(form_id, ()))

    def holds(self, value: object) -> bool:
        """Whether one of our own patches has put this value in a target's place."""
        targets = (slot.target for slot in self._by_address.values() if slot.patches)
        return any(target.is_intact and target.place.own() is value for target in targets)

    def note_forms(self, slot: Slot, forms: Iterable[object]) -> None:
        for form in forms:
            self._by_form[id(form)][slot] = None

    def all_slots(self) -> list[Slot]:
        return list(self._by_address.values())

    def _discard(self, slot: Slot) -> None:
        """So that a test suite's many `applied()` do not pile up."""
        forms = [*slot.target.forms(), inner(slot.target.pristine)]
        for form in forms:
            self._by_form.get(id(form), {}).pop(slot, None)
        self._services.builder.originals.unwatch(form for form in forms if not self._by_form.get(id(form)))
        self._services.sweeper.forget(forms, slot.target.followers)

    def _slot_copied_to(self, place: Place) -> Slot | None:
        """The slot whose value this variable is a copy of."""
        value = place.visible()
        homes = [slot for slot in self.slots_with_form(id(value)) if _has_copy_at(slot, place, value)]
        namesakes = [slot for slot in homes if slot.target.place.name == place.name]
        if namesakes:
            return namesakes[0]
        # Under another name, a replacement that serves two targets or is borrowed may be there in its own right.
        return homes[0] if len(homes) == 1 and not _is_borrowed(homes[0], value) else None


def _has_copy_at(slot: Slot, place: Place, value: Any) -> bool:
    target = slot.target
    if place.address == target.place.address or place.address in target.followers.exempt:
        return False
    return target.is_copy_of_it(value) and any(patch.scope == "everywhere" for patch in slot.patches)


def _is_borrowed(slot: Slot, value: Any) -> bool:
    layer = slot.target.spread
    return layer is not None and value is inner(layer.shown) and not layer.is_exclusive and layer.author is None
