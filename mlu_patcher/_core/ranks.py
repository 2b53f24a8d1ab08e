"""The workers that run a model together compare their patches as soon as they have met, before any weight is loaded.

No engine knows them all under `torchrun`, or where data-parallel engines share experts. And a node whose engine stops
is not told, whereas here each node stops by itself.

They use the store of torch's process group, since a collective would hang on a rank that has no mlu-patcher.
"""

import itertools
import time
from collections.abc import Callable
from functools import wraps
from typing import Any

from mlu_patcher.errors import PatchError

from .inventories import Inventory, inventory_of_this_process, require_the_same

_PATIENCE_SECONDS = 20  # All ranks have just made a group together.
_meetings = itertools.count()  # One process may make several engines.


def compare_with_other_ranks(original: Callable[..., None]) -> Callable[..., None]:
    @wraps(original)
    def init_distributed_environment(*args: Any, **kwargs: Any) -> None:
        from torch import distributed

        ours = inventory_of_this_process()  # First, since it takes time.
        original(*args, **kwargs)
        if distributed.is_initialized() and (size := distributed.get_world_size()) > 1:
            _compare(distributed.distributed_c10d._get_default_store(), ours, distributed.get_rank(), size)

    return init_distributed_environment


def _compare(store: Any, ours: Inventory, rank: int, size: int) -> None:
    prefix = f"mlu-patcher/{next(_meetings)}/"
    store.set(f"{prefix}{rank}", ours.as_json())
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for other in [0] if rank else range(1, size):
        key = f"{prefix}{other}"
        while not (has_told := store.check([key])) and time.monotonic() < deadline:
            time.sleep(0.05)
        theirs = Inventory.from_json(store.get(key)) if has_told else None
        try:
            require_the_same(ours, theirs, we=f"rank {rank}", they=f"rank {other}")
        except PatchError:
            time.sleep(2)  # The store may end with this process, and the other rank has yet to learn why.
            raise
