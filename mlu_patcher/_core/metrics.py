"""The gauge `mlu_patcher_patches` of `/metrics`."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any
from weakref import WeakSet

from mlu_patcher.runtime.process import PROCESS

from .inventories import state_of

_registries: "WeakSet[Any]" = WeakSet()


class _Collector:
    """Counts when it is scraped. With several API servers, a `Gauge` would leave files that outlive its patches."""

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import GaugeMetricFamily

        counts = Counter((patch.patch_set.name, state_of(patch)) for patch in PROCESS.planner.plan.patches)
        counts.update((record.set, record.state) for record in (hijack.record() for hijack in PROCESS.hijacks))
        gauge = GaugeMetricFamily("mlu_patcher_patches", "Patches in each state.", labels=["set", "state", "digest"])
        for labels, count in sorted(counts.items()):
            gauge.add_metric([*labels, PROCESS.planner.digest()], count)
        yield gauge


def with_our_gauge(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def get_prometheus_registry(*args: Any, **kwargs: Any) -> Any:
        registry = original(*args, **kwargs)
        if registry not in _registries:
            registry.register(_Collector())
            _registries.add(registry)
        return registry

    return get_prometheus_registry
