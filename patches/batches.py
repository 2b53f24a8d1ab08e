"""The worker's per-batch bookkeeping."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch


def int32_slot_mapping(original: Callable[..., None]) -> Callable[..., None]:
    @wraps(original)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        self.slot_mapping = self._make_buffer(len(self.slot_mapping.cpu), dtype=torch.int32)

    return __init__


def split_decodes_and_prefills(self: Any) -> tuple[int, int]:
    count = self.num_reqs
    prefills = int((self.num_computed_tokens_cpu[:count] < self.num_prompt_tokens[:count]).sum())
    return count - prefills, prefills
