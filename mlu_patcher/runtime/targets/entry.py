"""One entry of a table. Only that entry changes, whatever it holds."""

from collections.abc import Iterator
from typing import Any

from mlu_patcher.manifest.effects import Objection
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.objects.descriptors import is_function
from mlu_patcher.runtime.objects.places import Entry, Place
from mlu_patcher.runtime.targets import used_early
from mlu_patcher.runtime.targets.deferring import DeferringTarget
from mlu_patcher.runtime.targets.layer import Layer


class EntryTarget(DeferringTarget):
    place: Entry

    @staticmethod
    def claims(place: Place, original: Any, patch: Patch) -> bool:
        return isinstance(place, Entry)

    def await_patch(self, patch: Patch) -> None:
        if is_function(self.original) and patch.replacement:
            self._put_stand_in()

    def objections(self, patch: Patch, value: Any, beneath: Any) -> Iterator[Objection]:
        return used_early.as_table(self.place.table_place, self.place.name)

    def present(self, layer: Layer) -> None:
        """No name leads to an entry, so a copy would pickle no better."""
