"""The state of the patches that decide a module's source."""

import sys

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.report.ledger import LATE, Ledger, Outcome
from mlu_patcher.runtime.slots.registry import Registry
from mlu_patcher.runtime.slots.selection import Selection
from mlu_patcher.runtime.sources.edited_module import EditedModule
from mlu_patcher.runtime.sources.edits import Edits
from mlu_patcher.runtime.sources.served import ServedModules


class SourceFates:
    def __init__(self, edits: Edits, served: ServedModules, selection: Selection, registry: Registry) -> None:
        self._edits, self._served, self._selection, self._registry = edits, served, selection, registry
        self._ledger: Ledger = selection.ledger

    def outcome_of(self, patch: Patch) -> Outcome:
        if module := self._edits.module_with(patch):
            return self._of_edits(patch, module)
        if outcome := self._ledger.why_out(patch):
            return outcome
        name = patch.target.module
        if self._served.in_force.get(name) is patch:
            return Outcome("applied", "") if self._served.is_intact(name) else Outcome("displaced", _OVERWRITTEN)
        if name in sys.modules:
            return Outcome("pending", "the import of its target has not ended")
        return Outcome("pending", f"`{name}` is not imported yet")

    def _of_edits(self, patch: Patch, module: EditedModule) -> Outcome:
        why_out = self._ledger.why_out(patch)
        if why_out and why_out.state == "failed":
            return why_out
        for intruder in module.intruders(patch):
            if not self._registry.holds(intruder.value):
                return Outcome("displaced", f"overwritten by {intruder.name}")
        remarks = []
        if why_out:
            remarks.append(f"its edits cannot be taken back, although it would be skipped: {why_out.detail}")
        if patch in module.late:
            remarks.append(LATE)
        return Outcome("applied", "; ".join(remarks))


_OVERWRITTEN = "overwritten by other code"
