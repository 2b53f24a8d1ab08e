"""What MLU code expects of a model's configuration."""

import copy
from collections.abc import Callable
from functools import wraps
from typing import Any


def is_embedding_task(self: Any) -> bool:
    return bool(self.runner_type == "pooling")


def prefer_num_heads(original: Callable[[Any], int]) -> Callable[[Any], int]:
    """Ask vLLM again, about a config whose `num_attention_heads` is its `num_heads`.

    Only vLLM's last resort reads that field, so all its other rules keep their priority.
    """

    @wraps(original)
    def get_head_size(self: Any) -> int:
        num_heads = getattr(self.hf_text_config, "num_heads", None)
        if not isinstance(num_heads, int) or num_heads <= 0:
            return original(self)
        twin = copy.copy(self)
        twin.hf_text_config = _WithHeadCount(self.hf_text_config, num_heads)
        return original(twin)

    return get_head_size


class _WithHeadCount:
    """A view, not a copy: a config that derives `head_dim` from the head count must keep its answer."""

    def __init__(self, config: object, num_heads: int) -> None:
        self._config = config
        self.num_attention_heads = num_heads

    def __getattr__(self, name: str) -> Any:
        return getattr(self._config, name)
