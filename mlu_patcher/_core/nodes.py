"""At start-up, an engine asks its workers which patches they have, and stops if they differ from its own.

It may be told to go on, and then vLLM's calls leave little room:

- After a call that fails or times out, the other workers' answers stay in their queues, and the engine takes them for
  those of its next call. So no call has a time limit, and none may raise in a worker.
- A callable would travel as bytecode, which a vendor's executor or another Python may not take. So calls go by name.
- A worker that lacks the method would raise. So the first call is `__dir__`, which every object has.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from typing import Any

from mlu_patcher.errors import PatchError
from mlu_patcher.runtime.log import logger

from .inventories import (
    ADVICE,
    TELLING_METHOD,
    Inventory,
    describe_differences,
    describe_silence,
    describe_unevenness,
    expected_of_workers,
    inventory_of_this_process,
    note_states_in,
)
from .stopping import has_patches, stop, stop_if_relied_on

_WORKER_IS_THE_ENGINES_PROCESS = ("uni", "external_launcher")


def tell_inventory(self: object) -> str:
    """Runs in a worker. Text needs no class of ours to arrive."""
    try:
        return inventory_of_this_process().as_json()
    except Exception as error:
        logger.warning("cannot tell the engine which patches this worker has: %r", error)
        return ""


def compare_with_workers(original: Callable[..., Any]) -> Callable[..., Any]:
    """The workers are up by now, and have not yet run the model together."""

    @wraps(original)
    def initialize_kv_caches(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            _compare_workers(self.model_executor)
        except PatchError:
            self.model_executor.shutdown()  # Older vLLMs shut down only an engine that they have finished making.
            raise
        return original(self, *args, **kwargs)

    return initialize_kv_caches


def _compare_workers(executor: Any) -> None:
    try:
        layout = executor.parallel_config
        if layout.distributed_executor_backend in _WORKER_IS_THE_ENGINES_PROCESS:
            return
        can_tell = [TELLING_METHOD in names for names in executor.collective_rpc("__dir__")]
        answers = executor.collective_rpc(TELLING_METHOD) if all(can_tell) else []
    except Exception as error:
        _cannot_ask(repr(error))
        return
    if not any(can_tell):  # Even on the engine's own node, so the executor has a wrapper of its own.
        _cannot_ask(f"no worker of {type(executor).__name__} tells them")
        return
    ours = inventory_of_this_process()
    silent = {rank: describe_silence(ours) for rank, told in enumerate(answers or can_tell) if not told}
    workers = {rank: Inventory.from_json(answer) for rank, answer in enumerate(answers) if answer}
    expected = expected_of_workers(ours, workers.get(0))
    working = {digest for theirs in workers.values() for digest in theirs.applied()}
    different = {rank: describe_differences(expected, one, working, "the engine") for rank, one in workers.items()}
    uneven = {rank: describe_unevenness(theirs, working) for rank, theirs in workers.items()}
    for line in _by_node(layout, workers, uneven if has_patches() else uneven | silent):
        logger.warning("%s", line)
    stop(*_by_node(layout, workers, different | silent if has_patches() else different), advice=ADVICE)
    for theirs in workers.values():
        note_states_in(theirs)


def _cannot_ask(why: str) -> None:
    advice = "MLU_PATCHER_DISABLE=compare-nodes goes without; `mlu-patcher status --from` can compare them instead"
    stop_if_relied_on(f"the workers' patches cannot be compared: {why}", advice=advice)


def _by_node(layout: Any, workers: dict[int, Inventory], remarks: dict[int, str]) -> list[str]:
    """One line for the workers of a node that have the same remark."""
    ranks_by_line: dict[tuple[str, str], list[str]] = defaultdict(list)
    for rank, text in sorted(remarks.items()):
        if text:
            host = workers[rank].host if rank in workers else None
            ranks_by_line[_name_of_node(layout, rank, host), text].append(str(rank))
    return [
        f"{node} ({'workers' if len(ranks) > 1 else 'worker'} {', '.join(ranks)}) {text}"
        for (node, text), ranks in ranks_by_line.items()
    ]


def _name_of_node(layout: Any, rank: int, host: str | None) -> str:
    """Nodes have numbers only under `--nnodes`, which vLLM 0.11.0 lacks."""
    if getattr(layout, "nnodes", 1) == 1:
        return f"the node {host}" if host else "a node"
    number = layout.node_rank + rank // layout.local_world_size
    return f"node {number} on {host}" if host else f"node {number}"
