"""Where edits and replacements meet. An edit goes in before its targets exist, so it has no slot."""

from collections.abc import Callable, Mapping

from mlu_patcher.editing.outcomes import EditOutcome
from mlu_patcher.manifest import effects
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.report.ledger import Ledger
from mlu_patcher.runtime.slots.layers import weigh

EditsIn = Callable[[str], Mapping[Patch, EditOutcome]]  # The edits that are in force in a module.


class Burials:
    def __init__(self, ledger: Ledger, edits_in: EditsIn) -> None:
        self._ledger, self._edits_in = ledger, edits_in
        self._replaced: dict[Target, Patch] = {}  # By the name under which its source defines it.

    def edits_on(self, name: Target) -> list[Patch]:
        return [patch for patch in self._edits_in(name.module) if patch.target == name]

    def note_replaced(self, name: Target, patch: Patch) -> None:
        """Refuses an edit of a class or module that changes what this patch replaces."""
        self._replaced[name] = patch
        for edit, outcome in self._edits_in(name.module).items():
            is_inside = name.path in outcome.touched and name.path != edit.target.path  # On the same, they conflict.
            if is_inside and self._ledger.applies(edit):
                weigh(edit, [effects.buried(".".join(name.path), patch.full_id)])

    def reconsider(self) -> None:
        """An edit has come late, so it may be on a target that is replaced already."""
        self._replaced = {name: patch for name, patch in self._replaced.items() if self._ledger.is_planned(patch)}
        self._ledger.changed += [patch for name, patch in self._replaced.items() if self._edits_in(name.module)]
