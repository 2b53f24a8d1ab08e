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
        view = twin.hf_text_config = _WithHeadCount(self.hf_text_config, num_heads)
        try:
            return original(twin)
        finally:  # Whatever vLLM has written to the twin was meant for the real one.
            vars(self).update({name: value for name, value in vars(twin).items() if value is not view})

    return get_head_size


class _WithHeadCount:
    """A view, not a copy: a config that derives `head_dim` from the head count must keep its answer.

    Writes go through, since vLLM repairs some configs while it works out the head size.
    """

    def __init__(self, config: object, num_heads: int) -> None:
        vars(self).update(_config=config, num_attention_heads=num_heads)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._config, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._config, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._config, name)
