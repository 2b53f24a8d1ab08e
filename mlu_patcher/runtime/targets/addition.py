"""A name that a patch adds to a module, class or object."""

import enum
from collections.abc import Iterator
from typing import Any

from mlu_patcher.manifest import effects
from mlu_patcher.manifest.effects import Objection
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.objects import records
from mlu_patcher.runtime.objects.descriptors import is_plain_data
from mlu_patcher.runtime.objects.places import MISSING, Place, namespace
from mlu_patcher.runtime.targets.base import LiveTarget


class AdditionTarget(LiveTarget):
    is_known_by_identity = True

    @staticmethod
    def claims(place: Place, original: Any, patch: Patch) -> bool:
        return original is MISSING

    @property
    def can_wait(self) -> bool:
        return type(self._last_put) is Awaited

    def await_patch(self, patch: Patch) -> None:
        if self.place.in_class and self._last_put is MISSING:
            self._put(Awaited(self))

    def objections(self, patch: Patch, value: Any, beneath: Any) -> Iterator[Objection]:
        yield from super().objections(patch, value, beneath)
        if not self.place.in_class or beneath is not MISSING:
            return
        owner, name = self.place.owner, self.place.name
        if name == "__post_init__" and "__dataclass_fields__" in namespace(owner):
            yield effects.ADDED_POST_INIT
        if not is_plain_data(value) or name.startswith("_"):  # Python's rule for what is no member or field.
            return
        if isinstance(owner, enum.EnumMeta):
            yield effects.ADDED_ENUM_MEMBER
        elif record := records.record_kind(owner):
            yield effects.to_added_value(record, is_field=records.field_of(owner, name) is not None)


class Awaited:
    """Stands for a class attribute that a patch adds. Its kind is not known until the replacement is loaded."""

    def __init__(self, target: AdditionTarget) -> None:
        self.target = target

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        self.target.host.load_patches()
        if self.target.top is None:
            raise AttributeError(self.target.place.name)
        raw = self.target.top.shown
        return raw.__get__(instance, owner) if hasattr(type(raw), "__get__") else raw
