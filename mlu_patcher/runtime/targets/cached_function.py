"""A function under `functools.cache` or the like. vLLM goes on calling `cache_clear` on whatever replaces it."""

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.objects.descriptors import CACHE_CONTROLS, CacheType, inner, is_function
from mlu_patcher.runtime.objects.places import MISSING, Place, namespace
from mlu_patcher.runtime.targets.base import Host
from mlu_patcher.runtime.targets.function import FunctionTarget
from mlu_patcher.runtime.targets.layer import Layer


class CachedFunctionTarget(FunctionTarget):
    @staticmethod
    def claims(place: Place, original: Any, patch: Patch) -> bool:
        return is_function(inner(original)) and hasattr(inner(original), "cache_clear")

    def __init__(self, place: Place, patch: Patch, host: Host) -> None:
        super().__init__(place, patch, host)
        self._clearers: list[Callable[[], None]] = []
        self._lent: list[tuple[dict[str, Any], str, Any]] = []  # Attributes that we have set, with what they were.

    def await_patch(self, patch: Patch) -> None:
        """A cache that need not forward can lie beneath a `wrap` as it is, with all that it remembers."""
        is_held = self._redirect is not None or self._registered_links or self._has_unknown_holders()
        if patch.action.decorates and (self._stand_in or not is_held):
            self._put_stand_in()
        else:
            super().await_patch(patch)

    def present(self, layer: Layer) -> None:
        super().present(layer)
        if type(inner(layer.shown)) is FunctionType and not layer.is_exclusive:
            copy = self._show_copy(layer)
            copy.__dict__ = dict(copy.__dict__)  # The author's own function gains no attribute.

    def publish(self, layers: Sequence[Layer], *, is_fresh: bool) -> None:
        self._take_controls_back()
        super().publish(layers, is_fresh=is_fresh)
        if not layers:
            return
        # A call can pass through several caches: that of an earlier reference, of each layer, and of the original.
        caches = [inner(form) for form in (self.original, self.pristine, *(layer.raw for layer in layers))]
        caches = [cached for cached in caches if hasattr(cached, "cache_clear")]
        self._clearers = [cached.cache_clear for cached in caches]
        controls = {name: getattr(caches[-1], name) for name in CACHE_CONTROLS if hasattr(caches[-1], name)}
        controls["cache_clear"] = self._clear_all
        for layer in filter(None, (self.spread, self.top)):
            self._lend(controls, inner(layer.shown))
        if self._forwards_original and type(inner(self.original)) is CacheType:
            self._lend(controls, inner(self.original))

    def _clear_all(self) -> None:
        for clear in self._clearers:
            clear()

    def _lend(self, controls: dict[str, Any], borrower: object) -> None:
        attributes = namespace(borrower)
        for name, control in controls.items() if type(attributes) is dict else ():
            self._lent.append((attributes, name, attributes.get(name, MISSING)))
            attributes[name] = control

    def _take_controls_back(self) -> None:
        while self._lent:
            attributes, name, before = self._lent.pop()
            if before is MISSING:
                del attributes[name]
            else:
                attributes[name] = before
