"""A field of a record, such as a dataclass. What a patch changes is the field's default."""

from collections.abc import Iterator, Sequence
from typing import Any

from mlu_patcher.manifest import effects
from mlu_patcher.manifest.effects import Objection
from mlu_patcher.manifest.fit import Misfit
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.objects import records
from mlu_patcher.runtime.objects.places import Place, namespace
from mlu_patcher.runtime.targets import used_early
from mlu_patcher.runtime.targets.base import Host, LiveTarget
from mlu_patcher.runtime.targets.layer import Layer


class FieldTarget(LiveTarget):
    @staticmethod
    def claims(place: Place, original: Any, patch: Patch) -> bool:
        return place.in_class and records.field_of(place.owner, place.name) is not None

    def __init__(self, place: Place, patch: Patch, host: Host) -> None:
        super().__init__(place, patch, host)
        field = records.field_of(place.owner, place.name)
        assert field is not None
        self._obstacle, self._record = effects.to_new_default(field), field.record
        self._shares_default = "__pydantic_fields__" not in namespace(place.owner)  # Pydantic copies it.
        # With slots, the class attribute is what reads each instance's own value.
        self._class_holds_default = not _governs_instances(self.original)
        self._default = self.original
        if not self._obstacle and not self._class_holds_default:
            self._default = records.default_of(place.owner, place.name)

    @property
    def pristine(self) -> Any:
        return self._default

    def misfits(self, patch: Patch, value: Any, beneath: Any) -> list[Misfit]:
        return super().misfits(patch, value, beneath) if self._class_holds_default else []

    def objections(self, patch: Patch, value: Any, beneath: Any) -> Iterator[Objection]:
        if self._obstacle and not _governs_instances(value):
            yield self._obstacle
        elif self._shares_default and type(value).__hash__ is None:  # What a dataclass takes for mutable.
            yield effects.shared_default(self._record)
        yield from used_early.as_value(self.place)
        yield from used_early.as_constructor(self.place)

    def present(self, layer: Layer) -> None:
        """A default is used as it is."""

    def publish(self, layers: Sequence[Layer], *, is_fresh: bool) -> None:
        if not self._obstacle and (layers or self.top):
            default = layers[-1].shown if layers else self._default
            if self._class_holds_default or not _governs_instances(default):
                records.set_default(self.place.owner, self.place.name, default)
        super().publish(layers, is_fresh=is_fresh)

    def is_in_force_in(self, found: Any) -> bool:
        return found is self._last_put

    def _for_the_place(self, layers: Sequence[Layer]) -> Any:
        keeps_accessor = not self._class_holds_default and not self._obstacle
        if keeps_accessor and layers and not _governs_instances(layers[-1].shown):
            return self._unpatched
        return super()._for_the_place(layers)


def _governs_instances(raw: object) -> bool:
    """A slot or a property: every instance's value goes through it."""
    return hasattr(type(raw), "__set__")
