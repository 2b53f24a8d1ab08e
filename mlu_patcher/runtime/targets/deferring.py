"""The part of function and entry targets that lets their replacements load late, behind a stand-in."""

from collections.abc import Sequence
from typing import Any

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.objects.descriptors import inner, takes_same_arguments
from mlu_patcher.runtime.objects.places import Place
from mlu_patcher.runtime.targets.base import Host, LiveTarget, with_inner
from mlu_patcher.runtime.targets.layer import Layer
from mlu_patcher.runtime.targets.stand_in import StandIn


class DeferringTarget(LiveTarget):
    def __init__(self, place: Place, patch: Patch, host: Host) -> None:
        super().__init__(place, patch, host)
        self._stand_in: StandIn | None = None

    @property
    def can_wait(self) -> bool:
        return self._stand_in is not None

    def saved_forms(self, beneath: Any) -> list[tuple[Any, Any]]:
        stand_ins = with_inner(self._stand_in.raw, beneath) if self._stand_in else []
        return super().saved_forms(beneath) + stand_ins

    def stop_forwarding(self) -> bool:
        if self._stand_in is None or self._stand_in.is_kept_as_original:
            return False
        self._stand_in.keep_as_original(inner(self.pristine))
        return True

    def is_copy_of_it(self, value: object) -> bool:
        return super().is_copy_of_it(value) or (self.place.in_module and self._is_stand_in(value))

    def leads_to_patches(self, value: object) -> bool:
        return super().leads_to_patches(value) or self._is_stand_in(value)

    def publish(self, layers: Sequence[Layer], *, is_fresh: bool) -> None:
        stand_in = self._stand_in
        was_standing_in = stand_in is not None and self._last_put is stand_in.raw
        super().publish(layers, is_fresh=is_fresh)
        if stand_in is None:
            return
        stand_in.aim(self._destination(self.top, self.original))
        successor = self.top.shown if self.top else self.original
        if was_standing_in and takes_same_arguments(self.original, successor, self.place):
            move = stand_in.move_to(inner(successor), self.name.module, self.followers, self._own_forms())
            self.host.sweeper.queue(self.followers, move)

    def _put_stand_in(self) -> None:
        if self._stand_in is None and not self.published:
            self._stand_in = StandIn(self.original, self.place, self._call_through_stand_in)
            self._put(self._stand_in.raw)

    def _is_stand_in(self, value: object) -> bool:
        return self._stand_in is not None and value is inner(self._stand_in.raw)

    def _call_through_stand_in(self, /, *args: Any, **kwargs: Any) -> Any:
        self.host.load_patches()
        return self._destination(self.top, self.original)(*args, **kwargs)
