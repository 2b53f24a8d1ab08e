"""Refusing a connector that may keep KV blocks or encoder outputs under keys that lack the digest."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from mlu_patcher.runtime.log import warn_once
from mlu_patcher.runtime.process import PROCESS

from .keys import folder_in, patches_with_when, shared_key
from .stopping import stop_if_relied_on

# They move tensors between live processes, or only write.
KEEP_NOTHING = {
    *("NixlConnector", "NixlPullConnector", "NixlPushConnector", "P2pNcclConnector", "MoRIIOConnector"),
    *("MooncakeConnector", "MooncakePullConnector", "HiSparseConnector", "ECCPUConnector"),
    *("DecodeBenchConnector", "PrefillBenchConnector", "ExampleHiddenStatesConnector"),
}
# Each with the patch that puts the digest into its keys.
KEYED_BY = {
    **dict.fromkeys(["OffloadingConnector", "SimpleCPUOffloadConnector"], "kv-block-hashes"),
    **dict.fromkeys(["MooncakeStoreConnector", "UMBPStoreConnector"], "kv-block-hashes"),
    "HF3FSKVConnector": "hf3fs-key",
    "ECTieringConnector": "encoder-files-key",
}
# They keep files below `shared_storage_path`.
USE_A_FOLDER = {"SharedStorageConnector", "ExampleConnector", "ECSharedStorageConnector", "ECExampleConnector"}


def check_what_is_made(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def create_connector(*args: Any, **kwargs: Any) -> Any:
        connector = original(*args, **kwargs)
        if key := shared_key():
            _check(connector, key)
        return connector

    return create_connector


def _check(connector: Any, key: str) -> None:
    kind = type(connector)
    name = kind.__name__ if kind.__module__.startswith("vllm.") else f"{kind.__module__}:{kind.__name__}"
    if name in KEEP_NOTHING:
        return
    if name == "MultiConnector" and hasattr(connector, "_connectors"):
        for part in connector._connectors:
            _check(part, key)
        return
    if name in USE_A_FOLDER and hasattr(connector, "_storage_path"):
        connector._storage_path = folder_in(connector._storage_path, key)
    elif not _is_on(KEYED_BY.get(name)):
        stop_if_relied_on(
            f"the connector `{name}` may serve tensors that were stored under other patches",
            advice="if it stores nothing, or only services with these patches use its store, "
            "set MLU_PATCHER_DISABLE=kv-connectors, or encoder-connectors for that kind",
        )
        return
    if ids := patches_with_when():
        warn_once(f"`{name}` shares nothing with other processes, since a `when` decides `{'`, `'.join(ids)}`")


def _is_on(patch_id: str | None) -> bool:
    patches = (patch for patch in PROCESS.planner.plan.active if patch.patch_set.is_core and patch.id == patch_id)
    return any(PROCESS.status.outcome_of(patch).state in ("applied", "pending") for patch in patches)
