"""The worker's per-batch bookkeeping."""

from typing import Any


def split_decodes_and_prefills(self: Any) -> tuple[int, int]:
    count = self.num_reqs
    prefills = int((self.num_computed_tokens_cpu[:count] < self.num_prompt_tokens[:count]).sum())
    return count - prefills, prefills


def split_by_prefill_flags(self: Any) -> tuple[int, int]:
    """The second model runner's batch says of each request whether it is a prefill."""
    prefills = int(self.is_prefilling_np[: self.num_reqs].sum())
    return self.num_reqs - prefills, prefills
