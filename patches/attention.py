"""What the MLU attention kernels support."""

from collections.abc import Callable
from functools import wraps


def also_512(original: Callable[[type], list[int]]) -> Callable[[type], list[int]]:
    @wraps(original)
    def get_supported_head_sizes(cls: type) -> list[int]:
        return sorted({*original(cls), 512})

    return get_supported_head_sizes
