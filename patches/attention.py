"""What the MLU's attention kernels can do."""

from collections.abc import Callable
from functools import wraps


def also_512(original: Callable[[type], list[int]]) -> Callable[[type], list[int]]:
    @wraps(original)
    def get_supported_head_sizes(cls: type) -> list[int]:
        sizes = original(cls)
        return sorted({*sizes, 512}) if sizes else sizes  # To vLLM, no sizes means any size.

    return get_supported_head_sizes
