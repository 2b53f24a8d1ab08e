"""Working out the state of every patch as the process is now, and reporting it unasked."""

import os
import sys
import threading
from collections.abc import Callable, Container
from pathlib import Path

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.log import warn_once
from mlu_patcher.runtime.report.states import LATE, CallTracker, Outcome, PatchStates, Record
from mlu_patcher.runtime.slots.selection import Selection, overwriter_of
from mlu_patcher.runtime.slots.slot import SlotRegistry, TargetSlot
from mlu_patcher.runtime.sources.edited_module import LiveEditedModule
from mlu_patcher.runtime.sources.edits import SourceEdits
from mlu_patcher.runtime.sources.served import ServedModules

# Looking at every patch after every import would cost their product.
_LOOKED_AT_PER_IMPORT = 256


class EditStatus:
    """The state of the patches that decide a module's source."""

    def __init__(self, edits: SourceEdits, served: ServedModules, selection: Selection, registry: SlotRegistry) -> None:
        self._edits, self._served, self._selection, self._registry = edits, served, selection, registry
        self._states: PatchStates = selection.states

    def outcome_of(self, patch: Patch) -> Outcome:
        if module := self._edits.module_with(patch):
            return self._of_edits(patch, module)
        if outcome := self._states.why_out(patch):
            return outcome
        name = patch.target.module
        if self._served.in_force.get(name) is patch:
            return Outcome("applied", "") if self._served.is_intact(name) else Outcome("displaced", _OVERWRITTEN)
        if name in sys.modules:
            return Outcome("pending", "the import of its target has not ended")
        return Outcome("pending", f"`{name}` is not imported yet")

    def _of_edits(self, patch: Patch, module: LiveEditedModule) -> Outcome:
        why_out = self._states.why_out(patch)
        if why_out and why_out.state == "failed":
            return why_out
        for overwriter in module.overwriters(patch):
            if not self._registry.holds(overwriter.value):
                return Outcome("displaced", f"overwritten by {overwriter.name}")
        remarks = []
        if why_out:
            remarks.append(f"its edits cannot be taken back, although it would be skipped: {why_out.detail}")
        if patch in module.late:
            remarks.append(LATE)
        return Outcome("applied", "; ".join(remarks))


_OVERWRITTEN = "overwritten by other code"


# The status of all patches


class Status:
    """Tells each patch's state from what its target holds now."""

    def __init__(self, states: PatchStates, registry: SlotRegistry, sources: EditStatus, calls: CallTracker) -> None:
        self._states, self._registry, self._sources, self._calls = states, registry, sources, calls

    def records(self, unimported: Container[str]) -> list[Record]:
        return [self._record(patch, unimported) for patch in self._states.plan.patches]

    def outcome_of(self, patch: Patch, unimported: Container[str] = ()) -> Outcome:
        if patch.shapes_module:
            return self._sources.outcome_of(patch)
        slot = self.slot_of(patch)
        is_in = slot is not None and slot.has_applied(patch)
        is_irreversible = is_in and not patch.action.installs
        if not is_irreversible and (outcome := self._states.why_out(patch)):
            return outcome
        if slot is None or not is_in:
            if patch.target.module in unimported:
                return Outcome("pending", f"`{patch.target.module}` is not imported yet")
            return Outcome("pending", "the import of its target or its replacement has not ended")
        if patch.action.installs and (overwriter := overwriter_of(slot, patch)):
            return Outcome("displaced", f"overwritten by {overwriter}")
        return Outcome("applied", "")

    def slot_of(self, patch: Patch) -> TargetSlot | None:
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
        is_unported = patch in self._states.plan.unported and "unported" not in patch.ignore
        return Record(
            patch.id, str(patch.target), state, detail, patch.patch_set.name, is_accepted, called, is_unported
        )


def _remarks(slot: TargetSlot, patch: Patch) -> str:
    remarks = [f"{problem.code}: {problem.message}" for problem in slot.warn_about(patch)]
    if slot.memberships[patch].is_late:
        remarks.append(LATE)
    return "; ".join(remarks)


class Reporter:
    """Telling the user unasked: a warning for each displaced patch, and the file in MLU_PATCHER_REPORT_DIR."""

    def __init__(
        self, states: PatchStates, status: Status, records: Callable[[], list[Record]], digest: Callable[[], str]
    ) -> None:
        self._states, self._status, self._records, self._digest = states, status, records, digest
        self._error: str | None = None
        self._next_in_turn = 0
        self._last_written: object = None
        self._lock = threading.RLock()

    def warn_of_displaced(self, *, all_patches: bool) -> None:
        patches = self._states.plan.patches
        if not all_patches:
            start = self._next_in_turn if self._next_in_turn < len(patches) else 0
            self._next_in_turn = start + _LOOKED_AT_PER_IMPORT
            patches = patches[start : self._next_in_turn]
        for patch in patches:
            slot = self._status.slot_of(patch)
            # An intact target may belong to a class that has been exchanged as a whole.
            may_be_displaced = all_patches or (slot and not slot.target.is_intact)
            if may_be_displaced and "displaced" not in patch.ignore:
                state, detail = self._status.outcome_of(patch)
                if state == "displaced":
                    warn_once(f"{patch.location}: the patch on `{patch.target}` was {detail}")

    def note_planning_error(self, error: str | None) -> None:
        """Record why planning failed and write the report, since the process may die with no patch to report on."""
        self._error = error
        if error:
            self.write_file()

    def write_file(self) -> None:
        """Write the report whenever something has changed, since a worker is often killed without warning."""
        folder = os.environ.get("MLU_PATCHER_REPORT_DIR")
        if not folder:
            return
        from mlu_patcher.runtime.report.reports import (
            report_now,  # Most processes need none of it.
            write_report,  # Most processes need none of it.
        )

        with self._lock:  # So that an older report never overwrites a newer one.
            report = report_now(self._states.plan.version, self._digest(), self._records(), self._error)
            contents = (folder, report.pid, report.process, report.digest, report.patches, report.error)
            if contents == self._last_written:
                return
            self._last_written = contents
            try:
                write_report(report, Path(folder))
            except OSError as error:
                warn_once(f"cannot write a report to MLU_PATCHER_REPORT_DIR ({folder}): {error.strerror}")

    def after_fork(self) -> None:
        self._lock = threading.RLock()
