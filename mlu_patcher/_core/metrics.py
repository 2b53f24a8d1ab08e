"""The gauge `mlu_patcher_patches` of `/metrics`.

It is set on a timer, and not counted at each scrape: with several API servers, a scrape reads only their files.
"""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from mlu_patcher.runtime.process import PROCESS

from .inventories import state_of

_SECONDS_BETWEEN_UPDATES = 5
_gauge: Any = None
_shown: set[tuple[str, str, str]] = set()


def with_our_gauge(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def get_prometheus_registry(*args: Any, **kwargs: Any) -> Any:
        from prometheus_client import Gauge

        global _gauge
        if _gauge is None:  # vLLM unregisters only the collectors that have its own prefix.
            labels = ["set", "state", "digest"]
            _gauge = Gauge("mlu_patcher_patches", "Patches in each state.", labels, multiprocess_mode="livemostrecent")
            _keep_updating()
        return original(*args, **kwargs)

    return get_prometheus_registry


def update_gauge() -> None:
    if _gauge is None:
        return
    states = [(patch.patch_set.name, state_of(patch)) for patch in PROCESS.planner.plan.patches]
    states += [(record.set, record.state) for record in (hijack.record() for hijack in PROCESS.hijacks)]
    counts = Counter((name, state, PROCESS.planner.digest()) for name, state in states)
    _shown.update(counts)
    for labels in _shown:  # A line cannot be removed from those files, so it goes to zero.
        _gauge.labels(*labels).set(counts[labels])


def _keep_updating() -> None:
    update_gauge()
    with suppress(RuntimeError):  # No loop runs, so nothing is being served.
        asyncio.get_running_loop().call_later(_SECONDS_BETWEEN_UPDATES, _keep_updating)
