"""A variable or attribute that holds data: a number, a table, a type alias."""

import enum
from collections.abc import Iterator
from typing import Any

from mlu_patcher.manifest import effects
from mlu_patcher.manifest.effects import Objection
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.objects.places import Place, is_module
from mlu_patcher.runtime.targets import used_early
from mlu_patcher.runtime.targets.base import LiveTarget


class ValueTarget(LiveTarget):
    @staticmethod
    def claims(place: Place, original: Any, patch: Patch) -> bool:
        return True

    def objections(self, patch: Patch, value: Any, beneath: Any) -> Iterator[Objection]:
        yield from super().objections(patch, value, beneath)
        if isinstance(self.place.owner, enum.EnumMeta) and self.place.name in self.place.owner.__members__:
            yield effects.REPLACED_ENUM_MEMBER
        elif self._is_submodule():
            yield effects.replaced_submodule(self.original.__name__)
        elif value is not beneath:
            yield from used_early.as_value(self.place)
        elif patch.action.decorates:  # It has changed the value in place.
            yield from self.objections_to_call()

    def objections_to_call(self) -> Iterator[Objection]:
        return used_early.as_table(self.place)

    def _is_submodule(self) -> bool:
        if not (self.place.in_module and is_module(self.original)):
            return False
        return bool(self.original.__name__ == f"{self.place.owner.__name__}.{self.place.name}")
