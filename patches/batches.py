"""The worker's per-batch bookkeeping."""

from typing import Any


def split_decodes_and_prefills(self: Any) -> tuple[int, int]:
    count = self.num_reqs
    prefills = int((self.num_computed_tokens_cpu[:count] < self.num_prompt_tokens[:count]).sum())
    return count - prefills, prefills
