"""The state of every patch, as the process is now."""

from collections.abc import Iterator
from dataclasses import dataclass

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime import kinds
from mlu_patcher.runtime.ledger import Outcome, State
from mlu_patcher.runtime.patcher import Patcher
from mlu_patcher.runtime.places import NoSuchOwner, find_place, namespace
from mlu_patcher.runtime.slot import Slot


@dataclass(frozen=True)
class Record:
    id: str
    target: str
    state: State
    detail: str
    set: str
    ignored: bool = False  # Displaced, which the patch says it accepts.

    @property
    def is_problem(self) -> bool:
        return self.state in ("failed", "displaced") and not self.ignored


def records(patcher: Patcher) -> Iterator[Record]:
    for patch in patcher.ledger.plan.patches:
        state, detail = outcome_of(patch, patcher)
        ignored = state == "displaced" and "displaced" in patch.ignore
        yield Record(patch.id, str(patch.target), state, detail, patch.patch_set.name, ignored)


def outcome_of(patch: Patch, patcher: Patcher) -> Outcome:
    ledger = patcher.ledger
    slot = next(reversed(patcher.registry.slots_of.get(patch, [])), None)
    if patch in ledger.outcomes and not (slot and patch in slot.called):
        return ledger.outcomes[patch]
    if patch in ledger.plan.skipped:
        return Outcome("skipped", ledger.plan.skipped[patch])
    if slot is None or not (patch in slot.called or any(layer.patch is patch for layer in slot.layers)):
        if patch.target.module in patcher.waiting:
            return Outcome("pending", f"`{patch.target.module}` is not imported yet")
        return Outcome("pending", "the import of its target or its replacement has not ended")
    if patch.action != "call" and (intruder := displaced_by(slot, patch)):
        return Outcome("displaced", f"overwritten by {intruder}")
    return Outcome("applied", "applied late: what was computed before then is unchanged" if slot.late else "")


def displaced_by(slot: Slot, patch: Patch) -> str | None:
    """Code that wraps our value and says so, as `functools.wraps` does, leaves the patch in force."""
    found = slot.place.own()
    module, key = slot.reached_from.get(patch, (None, None))
    if patch.target.path[0] in namespace(module):  # Its class or table may have been exchanged as a whole.
        try:
            place = find_place(module, patch.target, key)
        except NoSuchOwner:
            return "the removal of what held it"
        found = found if place.identity[0] == id(slot.place.owner) or place.in_module else place.visible()
    ours = [kinds.inner(raw) for raw in (slot.layers[-1].raw, slot.stand_in, slot.forwarding) if raw is not None]
    chain = kinds.functions_beneath(kinds.inner(found))
    if found is slot.layers[-1].raw or any(link is value for link in chain[1:] for value in ours):
        return None
    return f"`{chain[0].__globals__.get('__name__')}.{chain[0].__code__.co_name}`" if chain else "other code"
