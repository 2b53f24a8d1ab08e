"""At start-up, an engine asks its workers which patches they have, and logs those that differ from its own.

A service must start whatever comes of this, and vLLM's calls leave little room:

- After a call that fails or times out, the other workers' answers stay in their queues, and the engine takes them for
  those of its next call. So no call has a time limit, and none may raise in a worker.
- A callable would travel as bytecode, which a vendor's executor or another Python may not take. So calls go by name.
- A worker that lacks the method would raise. So the first call is `__dir__`, which every object has.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from mlu_patcher.runtime.log import logger
from mlu_patcher.runtime.objects.shapes import WatchedAttribute

from .inventories import (
    Inventory,
    describe_differences,
    describe_silence,
    describe_unevenness,
    expected_of_workers,
    inventory_of_this_process,
)

# As core.yaml names it. It is private, or a user's class that replaces the wrapper would have to have it.
_TELLING_METHOD = "_mlu_patcher_inventory"
_WORKER_IS_THE_ENGINES_PROCESS = ("uni", "external_launcher")


class _Remark(NamedTuple):
    level: int
    rank: int
    host: str | None
    text: str  # Empty if there is nothing to say.


def tell_inventory(self: object) -> str:
    """Runs in a worker. Text needs no class of ours to arrive."""
    try:
        return inventory_of_this_process().as_json()
    except Exception as error:
        logger.warning("cannot tell the engine which patches this worker has: %r", error)
        return ""


def _get_executor(engine: object) -> Any:
    try:
        return vars(engine)["model_executor"]
    except KeyError:
        raise AttributeError(f"{type(engine).__name__!r} object has no attribute 'model_executor'") from None


def _set_executor(engine: object, executor: Any) -> None:
    is_starting = vars(engine).get("model_executor") is None  # Later, the workers may be busy with requests.
    vars(engine)["model_executor"] = executor
    if executor is None or not is_starting:
        return
    try:
        _compare_workers(executor)
    except Exception as error:
        logger.warning("the workers' patches are not compared: %r", error)


def _delete_executor(engine: object) -> None:
    _get_executor(engine)
    del vars(engine)["model_executor"]


# An engine sets this once its workers are up, and before they first run the model together.
model_executor = WatchedAttribute(_get_executor, _set_executor, _delete_executor)


def _compare_workers(executor: Any) -> None:
    layout = executor.parallel_config
    if layout.distributed_executor_backend in _WORKER_IS_THE_ENGINES_PROCESS:
        return
    attributes = executor.collective_rpc("__dir__")
    silent = [rank for rank, names in enumerate(attributes) if _TELLING_METHOD not in names]
    if len(silent) == len(attributes):  # Even on the engine's own node, so the executor has a wrapper of its own.
        logger.warning("the workers' patches are not compared: no worker of %s tells them", type(executor).__name__)
        return

    ranks_by_line: dict[tuple[int, str, str], list[int]] = defaultdict(list)
    for level, rank, host, text in _remarks_on_silence(silent) if silent else _remarks_on_answers(executor):
        if text:
            ranks_by_line[level, _name_of_node(layout, rank, host), text].append(rank)
    for (level, node, text), ranks in ranks_by_line.items():
        noun = "workers" if len(ranks) > 1 else "worker"
        logger.log(level, "%s (%s %s) %s", node, noun, ", ".join(map(str, ranks)), text)


def _remarks_on_silence(ranks: list[int]) -> list[_Remark]:
    ours = inventory_of_this_process()
    level = logging.ERROR if ours.items else logging.WARNING
    return [_Remark(level, rank, None, describe_silence(ours)) for rank in ranks]


def _remarks_on_answers(executor: Any) -> Iterator[_Remark]:
    workers = {}
    for rank, answer in enumerate(executor.collective_rpc(_TELLING_METHOD)):
        if answer:
            workers[rank] = Inventory.from_json(answer)
        else:
            yield _Remark(logging.WARNING, rank, None, "is not compared, and its own log says why")
    ours = inventory_of_this_process()
    expected = expected_of_workers(ours, workers.get(0))
    applied_by_workers = {digest for theirs in workers.values() for digest in theirs.applied()}
    applied_by_any = applied_by_workers | ours.applied()
    for rank, theirs in workers.items():
        yield _Remark(logging.ERROR, rank, theirs.host, describe_differences(expected, theirs, applied_by_any))
        yield _Remark(logging.WARNING, rank, theirs.host, describe_unevenness(theirs, applied_by_workers))


def _name_of_node(layout: Any, rank: int, host: str | None) -> str:
    """Nodes have numbers only under `--nnodes`, which vLLM 0.11.0 lacks."""
    if getattr(layout, "nnodes", 1) == 1:
        return f"the node {host}" if host else "a node"
    number = layout.node_rank + rank // layout.local_world_size
    return f"node {number} on {host}" if host else f"node {number}"
