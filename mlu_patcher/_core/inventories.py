"""Which patches a process has, in a form that can be sent to another, and how two processes differ."""

import json
import socket
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.process import PROCESS

from .stopping import has_patches, planned_patches, stop

# As processes.yaml names it. It is private, or a user's class that replaces vLLM's would have to have it.
TELLING_METHOD = "_mlu_patcher_inventory"
ADVICE = "give every node the same patches and MLU_PATCHER_ variables; MLU_PATCHER_ON_ERROR=warn goes on without"
_WORST_FIRST = ("failed", "displaced", "applied", "skipped", "pending")
_states_elsewhere: dict[str, set[str]] = defaultdict(set)  # By digest, in the processes that this one has asked.


class Item(NamedTuple):
    set: str  # Only for messages: a set is named after its folder, which may differ between nodes.
    id: str
    digest: str
    state: str


class Inventory(NamedTuple):
    host: str
    items: list[Item]

    def applied(self) -> set[str]:
        """The digests of the patches that are in by now."""
        return {item.digest for item in self.items if item.state == "applied"}

    def as_json(self) -> str:
        return json.dumps({"host": self.host, "items": [item._asdict() for item in self.items]})

    @staticmethod
    def from_json(text: str | bytes) -> "Inventory":
        """A later release may send more keys."""
        sent = json.loads(text)
        return Inventory(sent["host"], [Item(*(item[key] for key in Item._fields)) for item in sent["items"]])


def inventory_of_this_process(only: Container[Patch] | None = None) -> Inventory:
    patches = [patch for patch in planned_patches() if only is None or patch in only]
    items = [Item(patch.patch_set.name, patch.id, PROCESS.planner.digests[patch], state_of(patch)) for patch in patches]
    return Inventory(socket.gethostname(), items)


def note_states_in(other: Inventory) -> None:
    for item in other.items:
        _states_elsewhere[item.digest].add(item.state)


def state_of(patch: Patch) -> str:
    """Here, and in the processes that this one has asked: an API server never imports a model."""
    digest = PROCESS.planner.digests.get(patch, "")
    states = {PROCESS.status.outcome_of(patch).state, *_states_elsewhere.get(digest, ())}
    return next(state for state in _WORST_FIRST if state in states)


def require_the_same(ours: Inventory, theirs: Inventory | None, *, we: str, they: str) -> None:
    """`theirs` is None for a process that has not told."""
    if theirs is None:
        if has_patches():
            stop(f"{they} {describe_silence(ours)}", advice=ADVICE)
    elif found := describe_differences(ours, theirs, (), owner=we):
        stop(f"{they} on {theirs.host} {found}", advice=ADVICE)


def expected_of_workers(engine: Inventory, first_worker: Inventory | None) -> Inventory:
    """The engine's patches, and those that the worker beside it has too: a worker's module may call `apply()`."""
    if first_worker and first_worker.host == engine.host:
        in_engine = {item.digest for item in engine.items}
        shared = [item.digest for item in first_worker.items if item.digest in in_engine]
        if shared == [item.digest for item in engine.items]:
            return first_worker
    return engine


def describe_differences(expected: Inventory, other: Inventory, working: Container[str], owner: str) -> str:
    """Empty if they agree. `working` has the digests of the patches that a process of the same kind has applied.

    Each process imports other modules, so a patch that is still pending in one of them is no difference.
    """
    lacking, extra = _surplus(expected.items, other.items), _surplus(other.items, expected.items)
    changed_ids = {item.id for item in lacking} & {item.id for item in extra}
    elsewhere = [item for item in other.items if item.digest in working]
    groups = {
        "it lacks": [item for item in lacking if item.id not in changed_ids],
        "only it has": [item for item in extra if item.id not in changed_ids],
        "it has another version of": [item for item in lacking if item.id in changed_ids],
        "it failed to apply": [item for item in elsewhere if item.state == "failed"],
        "other code there overwrote": [item for item in elsewhere if item.state == "displaced"],
    }
    if not lacking and not extra:
        pairs = zip(expected.items, other.items, strict=True)
        groups["it has another order of"] = [ours for ours, theirs in pairs if ours.digest != theirs.digest]
    found = "; ".join(f"{label} {_listed(items)}" for label, items in groups.items() if items)
    return found and f"does not have {owner}'s patches: {found}"


def describe_unevenness(worker: Inventory, working: Container[str]) -> str:
    """What a `when` has taken out in this worker alone, which is what a `when` is for. Empty if nothing."""
    out = [item for item in worker.items if item.state == "skipped" and item.digest in working]
    return f"goes without {_listed(out)}, which another worker has applied" if out else ""


def describe_silence(ours: Inventory) -> str:
    risk = f", so it may lack {_listed(ours.items)}" if ours.items else ""
    return f"does not say which patches it has: mlu-patcher or its `core` set is missing, off or older there{risk}"


def _surplus(items: Sequence[Item], others: Sequence[Item]) -> list[Item]:
    """Counted, since the same `wrap` twice is not the same as once."""
    extra = Counter(item.digest for item in items) - Counter(item.digest for item in others)
    return [item for item in items if item.digest in extra]


def _listed(items: Iterable[Item]) -> str:
    return ", ".join(dict.fromkeys(f"`{item.set}/{item.id}`" for item in items))
