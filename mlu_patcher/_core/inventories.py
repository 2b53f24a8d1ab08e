"""Which patches a process has, in a form that can be sent to another, and how two processes differ."""

import json
import socket
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from mlu_patcher.runtime.process import PROCESS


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
    def from_json(text: str) -> "Inventory":
        """A later release may send more keys."""
        sent = json.loads(text)
        return Inventory(sent["host"], [Item(*(item[key] for key in Item._fields)) for item in sent["items"]])


def inventory_of_this_process() -> Inventory:
    """Without the `core` set, which changes no answer of a model, and follows settings such as call tracking."""
    items = [
        Item(patch.patch_set.name, patch.id, digest, PROCESS.status.outcome_of(patch).state)
        for patch, digest in PROCESS.planner.digests.items()
        if not patch.patch_set.is_core
    ]
    return Inventory(socket.gethostname(), items)


def expected_of_workers(engine: Inventory, first_worker: Inventory | None) -> Inventory:
    """The engine's patches, and those that the worker beside it has too: a worker's module may call `apply()`."""
    if first_worker and first_worker.host == engine.host:
        in_engine = {item.digest for item in engine.items}
        shared = [item.digest for item in first_worker.items if item.digest in in_engine]
        if shared == [item.digest for item in engine.items]:
            return first_worker
    return engine


def describe_differences(expected: Inventory, worker: Inventory, working: Container[str]) -> str:
    """Empty if they agree. `working` has the digests of the patches that some process has applied.

    Each process imports other modules, so a patch that is still pending in one of them is no difference.
    """
    lacking, extra = _surplus(expected.items, worker.items), _surplus(worker.items, expected.items)
    changed_ids = {item.id for item in lacking} & {item.id for item in extra}
    groups = {
        "it lacks": [item for item in lacking if item.id not in changed_ids],
        "only it has": [item for item in extra if item.id not in changed_ids],
        "it has another version of": [item for item in lacking if item.id in changed_ids],
        "it failed to apply": [item for item in worker.items if item.state == "failed" and item.digest in working],
    }
    if not lacking and not extra:
        pairs = zip(expected.items, worker.items, strict=True)
        groups["it has another order of"] = [ours for ours, theirs in pairs if ours.digest != theirs.digest]
    found = "; ".join(f"{label} {_listed(items)}" for label, items in groups.items() if items)
    if not found:
        return ""
    return f"does not have the engine's patches, so answers may be wrong: {found}"


def describe_unevenness(worker: Inventory, working: Container[str]) -> str:
    """What a `when` or other code has taken out in this worker alone, which may be meant. Empty if nothing."""
    out = [item for item in worker.items if item.state in ("skipped", "displaced") and item.digest in working]
    return f"goes without {_listed(out)}, which another worker has applied" if out else ""


def describe_silence(engine: Inventory) -> str:
    """For a worker that cannot be asked."""
    risk = f". Answers may be wrong if it lacks {_listed(engine.items)}" if engine.items else ""
    return (
        "does not say which patches it has, so no worker is compared: "
        f"mlu-patcher or its `core` set is missing, off or older there{risk}"
    )


def _surplus(items: Sequence[Item], others: Sequence[Item]) -> list[Item]:
    """Counted, since the same `wrap` twice is not the same as once."""
    extra = Counter(item.digest for item in items) - Counter(item.digest for item in others)
    return [item for item in items if item.digest in extra]


def _listed(items: Iterable[Item]) -> str:
    return ", ".join(dict.fromkeys(f"`{item.set}/{item.id}`" for item in items))
