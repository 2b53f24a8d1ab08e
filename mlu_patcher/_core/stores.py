"""Telling apart what outlives a process elsewhere than VLLM_CACHE_ROOT: KV blocks, weights, snapshots and kernels."""

import dataclasses
from collections.abc import Callable
from functools import wraps
from typing import Any

from .keys import add_to, plan_key, refuse_shape, shared_key


def with_shared_key(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def make_key(*args: Any, **kwargs: Any) -> Any:
        return add_to(original(*args, **kwargs), shared_key(), original)

    return make_key


def seed_block_hashes(original: Callable[..., None]) -> Callable[..., None]:
    @wraps(original)
    def init_none_hash(hash_fn: Callable[[Any], bytes], *args: Any, **kwargs: Any) -> None:
        from vllm.v1.core import kv_cache_utils

        original(hash_fn, *args, **kwargs)
        if key := shared_key():
            seed = getattr(kv_cache_utils, "NONE_HASH", None)
            if isinstance(seed, bytes):
                kv_cache_utils.NONE_HASH = hash_fn(f"{seed.hex()} {key}")
            else:
                refuse_shape(seed, original)

    return init_none_hash


def with_suffix(original: Callable[..., str]) -> Callable[..., str]:
    @wraps(original)
    def compute_base_path(*args: Any, **kwargs: Any) -> str:
        path, key = original(*args, **kwargs), plan_key()
        return type(path)(f"{path}_mlu-patcher-{key}") if key else path

    return compute_base_path


def mark_weights(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def from_model_config(*args: Any, **kwargs: Any) -> Any:
        theirs, key = original(*args, **kwargs), shared_key()
        if key is None:
            return theirs
        if not hasattr(theirs, "vllm_version"):
            refuse_shape(theirs, original)
            return theirs
        return dataclasses.replace(theirs, vllm_version=f"{theirs.vllm_version} with mlu-patcher {key}")

    return from_model_config


def mark_snapshot(original: Callable[..., Any]) -> Callable[..., Any]:
    """A snapshot brings back whole processes, with what each `when` has said in them."""

    @wraps(original)
    def environment_identity(*args: Any, **kwargs: Any) -> Any:
        theirs, key = original(*args, **kwargs), plan_key()
        if key and isinstance(theirs, tuple):
            return (*theirs, ("mlu_patcher", key))
        return add_to(theirs, key, original)

    return environment_identity
