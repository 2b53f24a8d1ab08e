"""An operator made by `torch.library.custom_op`.

Callers reach it through `torch.ops` as well as by name, so the operator stays and its kernels change.
It keeps its schema and its fake and backward functions, and `torch.compile` still does not look into it.
"""

import sys
from collections.abc import Sequence
from typing import Any

from mlu_patcher.manifest.fit import Misfit
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.objects import shapes
from mlu_patcher.runtime.objects.forwarding import new_forwarder
from mlu_patcher.runtime.objects.places import Place
from mlu_patcher.runtime.targets.base import Host, LiveTarget
from mlu_patcher.runtime.targets.layer import Layer


class OperatorTarget(LiveTarget):
    @staticmethod
    def claims(place: Place, original: Any, patch: Patch) -> bool:
        custom_ops = sys.modules.get("torch._library.custom_ops")
        return custom_ops is not None and type(original) is custom_ops.CustomOpDef and patch.scope == "everywhere"

    def __init__(self, place: Place, patch: Patch, host: Host) -> None:
        super().__init__(place, patch, host)
        self._kernels: dict[str | None, Any] = self.original._backend_fns  # Looked up on every call, by device.
        self._upstream_kernels = dict(self._kernels)
        self._our_kernels = dict(self._kernels)
        forwarder = new_forwarder(self.original._init_fn)
        forwarder.aim(self._call_upstream, looks_like=self.original._init_fn)
        self._pristine = forwarder.function

    @property
    def pristine(self) -> Any:
        return self._pristine

    def misfits(self, patch: Patch, value: Any, beneath: Any) -> list[Misfit]:
        return shapes.misfits(self.original, value, in_class=False, is_wrapper=patch.action.decorates)

    def present(self, layer: Layer) -> None:
        """The name goes on leading to the operator."""

    def saved_forms(self, beneath: Any) -> list[tuple[Any, Any]]:
        overload = self.original._opoverload
        return [(form, beneath) for form in (self.original, overload, overload.overloadpacket)]

    def is_copy_of_it(self, value: object) -> bool:
        return value is self.original

    def publish(self, layers: Sequence[Layer], *, is_fresh: bool) -> None:
        super().publish(layers, is_fresh=is_fresh)
        self._our_kernels = dict(self._upstream_kernels)
        if self.spread:
            kernel = sys.modules["torch"]._disable_dynamo(self.spread.shown)
            self._our_kernels = dict.fromkeys(self._upstream_kernels, kernel)
        self._kernels.update(self._our_kernels)

    def is_in_force_in(self, found: Any) -> bool:
        return found is self._last_put and self._kernels == self._our_kernels

    def _for_the_place(self, layers: Sequence[Layer]) -> Any:
        return layers[-1].shown if layers and layers[-1].patch.scope == "module" else self._unpatched

    def _follow(self, previous: Layer | None, *, is_fresh: bool) -> None:
        """Every copy is still the operator."""

    def _call_upstream(self, /, *args: Any, **kwargs: Any) -> Any:
        devices = (argument.device.type for argument in (*args, *kwargs.values()) if hasattr(argument, "device"))
        default = self._upstream_kernels.get(None, self.original._init_fn)
        return self._upstream_kernels.get(next(devices, None), default)(*args, **kwargs)
