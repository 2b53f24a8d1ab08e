"""Making a slot hold the patches that it should: the one way in, and the one way out."""

import threading
from typing import Any

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.copies import rebind_variables
from mlu_patcher.runtime.imports import NotReady
from mlu_patcher.runtime.layers import run_once
from mlu_patcher.runtime.log import logger
from mlu_patcher.runtime.refusal import Refusal
from mlu_patcher.runtime.registry import Registry
from mlu_patcher.runtime.selection import Selection
from mlu_patcher.runtime.slot import Slot

# A decorator may import what another thread is importing; rather run it twice than wait for ever.
_LOCK_PATIENCE = 2.0


class Round:
    """Settles any number of slots, with one sweep of all modules at the end."""

    def __init__(self, selection: Selection, registry: Registry) -> None:
        self.selection, self.registry, self.ledger = selection, registry, selection.ledger
        self.has_installed = False

    def settle(self, slot: Slot, *, despite_failure: bool = False) -> None:
        while not slot.settled and (despite_failure or not self.ledger.fatal):
            try:
                self._load_and_install(slot)
            except Refusal as refusal:
                slot.settled = False
                self.ledger.fail(refusal)

    def follow_changes(self) -> None:
        """Take out the patches that have gone out, and bring back those that they had kept out."""
        ledger, slots_of = self.ledger, self.registry.slots_of
        while ledger.changed:
            changed, ledger.changed = ledger.changed, []
            slots = {slot: None for patch in changed for slot in slots_of.get(patch, ())}
            for patch in filter(ledger.is_gone, changed):
                slots_of.pop(patch, None)
            for slot in slots:
                self._resettle(slot)

    def sweep(self) -> None:
        with self.registry.lock:
            moves, self.registry.moves = self.registry.moves, []
        rebind_variables(moves)

    def _resettle(self, slot: Slot) -> None:
        slot.patches = [patch for patch in slot.patches if not self.ledger.is_gone(patch)]
        slot.called.intersection_update(slot.patches)
        wanted = [patch for patch in slot.patches if not self.ledger.is_out(patch)]
        if wanted and not slot.settled and not slot.layers:
            return  # Its turn is still to come.
        for patch in (layer.patch for layer in slot.layers if layer.patch in slot.patches):
            if self.ledger.is_out(patch) and "needs" in (detail := self.ledger.outcomes[patch].detail):
                logger.warning("%s: the patch on `%s` is taken back: it %s", patch.location, patch.target, detail)
        slot.settled = False
        for patch in wanted:
            slot.arm(patch)
        try:
            self.settle(slot, despite_failure=True)
        except NotReady:
            self.registry.unsettled.add(slot)

    def _load_and_install(self, slot: Slot) -> None:
        if threading.get_ident() in slot.builders:
            raise NotReady("its replacement is still being loaded")
        slot.builders.add(threading.get_ident())
        try:
            slot.inherit_added()
            loaded = [(patch, self.selection.loader.replacement(patch)) for patch in self.selection.choose(slot)]
            locked = slot.lock.acquire(timeout=_LOCK_PATIENCE)
            try:
                if not slot.settled:
                    self._install(slot, loaded)
            finally:
                if locked:
                    slot.lock.release()
        except NotReady:
            slot.late = True
            raise
        finally:
            slot.builders.discard(threading.get_ident())

    def _install(self, slot: Slot, loaded: list[tuple[Patch, Any]]) -> None:
        if slot.was_installed:  # Earlier moves must land before they are moved again.
            self.sweep()
        moves = slot.install([(patch, value) for patch, value in loaded if patch.action != "call"])
        with self.registry.lock:
            self.registry.moves += moves
        self.has_installed = True
        self.registry.note_values(slot)
        for patch, replacement in loaded:
            if patch.action == "call" and patch not in slot.called:
                run_once(patch, replacement, slot.place.get())
                slot.called.add(patch)
        # Loading a replacement can import a module that names the same target.
        slot.settled = all(self.ledger.is_out(p) or any(p is q for q, _ in loaded) for p in slot.patches)
