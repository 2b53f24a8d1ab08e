"""The state of every patch, as the process is now."""

from collections.abc import Container

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.report.calls import CallTracker
from mlu_patcher.runtime.report.ledger import LATE, Ledger, Outcome
from mlu_patcher.runtime.report.record import Record
from mlu_patcher.runtime.slots.registry import Registry
from mlu_patcher.runtime.slots.rivals import displacer
from mlu_patcher.runtime.slots.slot import Slot
from mlu_patcher.runtime.sources.fates import SourceFates


class Status:
    def __init__(self, ledger: Ledger, registry: Registry, sources: SourceFates, calls: CallTracker) -> None:
        self._ledger, self._registry, self._sources, self._calls = ledger, registry, sources, calls

    def records(self, unimported: Container[str]) -> list[Record]:
        return [self._record(patch, unimported) for patch in self._ledger.plan.patches]

    def outcome_of(self, patch: Patch, unimported: Container[str] = ()) -> Outcome:
        if patch.shapes_module:
            return self._sources.outcome_of(patch)
        slot = self.slot_of(patch)
        is_in = slot is not None and slot.has_applied(patch)
        is_irreversible = is_in and not patch.action.installs
        if not is_irreversible and (outcome := self._ledger.why_out(patch)):
            return outcome
        if slot is None or not is_in:
            if patch.target.module in unimported:
                return Outcome("pending", f"`{patch.target.module}` is not imported yet")
            return Outcome("pending", "the import of its target or its replacement has not ended")
        if patch.action.installs and (intruder := displacer(slot, patch)):
            return Outcome("displaced", f"overwritten by {intruder}")
        return Outcome("applied", "")

    def slot_of(self, patch: Patch) -> Slot | None:
        slots = self._registry.slots_of.get(patch)
        return slots[-1] if slots else None

    def _record(self, patch: Patch, unimported: Container[str]) -> Record:
        state, detail = self.outcome_of(patch, unimported)
        if state == "applied" and (slot := self.slot_of(patch)):
            detail = _remarks(slot, patch)
        is_accepted = state == "displaced" and "displaced" in patch.ignore
        called = None
        if state == "pending" and self._calls.wants(patch):
            called = False
        elif state in ("applied", "displaced") and not is_accepted:
            called = self._calls.was_called(patch)
        is_unported = patch in self._ledger.plan.unported and "unported" not in patch.ignore
        return Record(
            patch.id, str(patch.target), state, detail, patch.patch_set.name, is_accepted, called, is_unported
        )


def _remarks(slot: Slot, patch: Patch) -> str:
    remarks = [f"{objection.code}: {objection.message}" for objection in slot.warn_about(patch)]
    if slot.memberships[patch].is_late:
        remarks.append(LATE)
    return "; ".join(remarks)
