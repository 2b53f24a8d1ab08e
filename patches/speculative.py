"""Speculative decoding's configuration."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

_SHARED = (
    "data_parallel_size",
    "data_parallel_size_local",
    "data_parallel_master_ip",
    "data_parallel_rpc_port",
)


def share_data_parallelism(original: Callable[[Any, int], Any]) -> Callable[[Any, int], Any]:
    @wraps(original)
    def create_draft_parallel_config(target_parallel_config: Any, speculative_draft_tensor_parallel_size: int) -> Any:
        draft = original(target_parallel_config, speculative_draft_tensor_parallel_size)
        # Constructed anew, not assigned to: `__post_init__` derives ports and sizes from these.
        return replace(draft, **{name: getattr(target_parallel_config, name) for name in _SHARED})

    return create_draft_parallel_config


def default_to_mtp(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @wraps(original)
    def __post_init__(self: Any) -> Any:
        if self.num_speculative_tokens is not None and self.model is None and self.method is None:
            self.method = "mtp"
        return original(self)

    return __post_init__
