"""One patch's value, on top of what was there before it."""

import sys
from collections.abc import Callable
from typing import Any

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.objects.descriptors import inner
from mlu_patcher.runtime.objects.modules import LIBRARIES, authors_of


class Layer:
    def __init__(self, patch: Patch, beneath: Any, raw: Any, *, is_tracked: bool = False) -> None:
        self.patch = patch
        self.beneath = beneath  # The `raw` of the layer below, or the pristine target.
        self.raw = raw  # What the patch makes of it, and what the next layer gets.
        self.shown = raw  # What goes in the target's place: `raw`, or a copy of it that only this target has.
        self.is_exclusive = False  # Whoever holds `shown` has got it from the target.
        self.is_tracked = is_tracked  # `raw` notes that it is called.
        # What the patch would make of another function beneath it.
        self.around: Callable[[Any], Any] = lambda _: inner(raw)

    @property
    def is_made_to_order(self) -> bool:
        """Whether `raw` was made for this patch, by its decorator or by us."""
        return self.patch.action.decorates or self.is_tracked

    @property
    def author(self) -> str | None:
        """The set or package that wrote the value, unless the patch only borrows it from vLLM or a library."""
        if not callable(inner(self.shown)):
            return None
        families = authors_of(self.shown) - LIBRARIES - {self.patch.target.package}
        return min(filter(sys.modules.__contains__, families), default=None)
