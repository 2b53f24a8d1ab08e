"""A class. References to it are exchanged, but it cannot take its subclasses and instances with it."""

import gc
import sys
from collections.abc import Iterator
from typing import Any
from weakref import WeakSet

from mlu_patcher.manifest import effects
from mlu_patcher.manifest.effects import Objection
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.hook.set_modules import home_of
from mlu_patcher.runtime.objects import methods, pydantic_models
from mlu_patcher.runtime.objects.descriptors import has_own_name
from mlu_patcher.runtime.objects.modules import helpers_of
from mlu_patcher.runtime.objects.places import Place, is_class, subclasses
from mlu_patcher.runtime.targets.base import LiveTarget
from mlu_patcher.runtime.targets.layer import Layer

_made_by_wraps: WeakSet[type] = WeakSet()


class ClassTarget(LiveTarget):
    is_known_by_identity = True

    @staticmethod
    def claims(place: Place, original: Any, patch: Patch) -> bool:
        return is_class(original) and place.in_module

    def objections(self, patch: Patch, value: Any, beneath: Any) -> Iterator[Objection]:
        if not is_class(beneath) or value is beneath or patch.scope == "module":
            return
        if _left_behind(beneath, value, patch):
            gc.collect()  # A class from an import that failed lingers until it is collected.
        if children := _left_behind(beneath, value, patch):
            yield effects.subclassed_by(list(map(_full_name, children)))
        is_built, is_base = pydantic_models.is_built_by_pydantic(beneath), beneath in getattr(value, "__mro__", ())
        if (is_built or not is_base) and (models := pydantic_models.models_holding(beneath)):
            yield effects.compiled_into(list(map(_full_name, models)), builds_it=is_built)
        if is_base and methods.names_itself_to_super(beneath):
            yield effects.names_itself_to_super(beneath.__name__)

    def present(self, layer: Layer) -> None:
        super().present(layer)
        self.host.sweeper.hidden[id(self.original)] = self.original  # It lives on as a base.
        made = layer.raw
        if is_class(made) and layer.is_made_to_order and made is not layer.beneath and not has_own_name(made):
            # The target's is the only name that leads to it, and pickle needs one.
            made.__module__, made.__qualname__ = self.name.module, ".".join(self.name.path)
            layer.is_exclusive = True
            _made_by_wraps.add(made)


def _left_behind(old: type, new: object, patch: Patch) -> list[type]:
    """The subclasses that would keep the old class as their base, unless their author meant them to."""
    kept = getattr(new, "__mro__", ())
    children = [child for child in subclasses(old) if child not in kept and child not in _made_by_wraps]
    children = [child for child in children if child.__module__ in sys.modules]
    home = home_of(patch)
    deliberate = helpers_of(home) if home and children else []
    return [child for child in children if child.__module__ not in deliberate]


def _full_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"
