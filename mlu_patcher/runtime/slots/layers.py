"""Building one patch's layer: calling its decorator, and refusing what does not fit."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest import effects
from mlu_patcher.manifest.effects import Objection
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.hook import imports
from mlu_patcher.runtime.hook.imports import NotReady
from mlu_patcher.runtime.objects import descriptors
from mlu_patcher.runtime.objects.descriptors import inner
from mlu_patcher.runtime.objects.places import Place
from mlu_patcher.runtime.references.originals import Originals
from mlu_patcher.runtime.refusal import Refusal, describe, refuse
from mlu_patcher.runtime.report.calls import CallTracker
from mlu_patcher.runtime.slots.savings import Savings
from mlu_patcher.runtime.targets.base import LiveTarget
from mlu_patcher.runtime.targets.layer import Layer


class Built(NamedTuple):
    layer: Layer
    replacement: Any
    savings: Savings
    warnings: list[Objection]
    under_tracking: bool


class LayerBuilder(NamedTuple):
    originals: Originals
    calls: CallTracker
    load_replacement: Callable[[Patch], Any]

    def build(self, patch: Patch, replacement: Any, target: LiveTarget, lower: list[Built]) -> Built:
        beneath = lower[-1].layer.raw if lower else target.pristine
        savings = Savings(patch, beneath, target, self.originals)
        try:
            return self._build(patch, replacement, target, beneath, savings, [built.savings for built in lower])
        except BaseException:
            savings.undo()
            raise

    def _build(
        self, patch: Patch, replacement: Any, target: LiveTarget, beneath: Any, savings: Savings, lower: list[Savings]
    ) -> Built:
        savings.collect(replacement, lower)
        if savings.exchanges:  # The replacement itself may be among what was derived from the original.
            replacement = self.load_replacement(patch)
        if patch.action.receives_original:
            value = call_replacement(patch, replacement, inner(beneath))
            if beneath is target.original:  # The decorator has had the very object whose copies are to change.
                self.originals.forget_searches()
                savings.collect(replacement, lower)
        else:
            value = savings.name_replacement(replacement)
        for code, message in target.misfits(patch, value, beneath):
            refuse(patch, code, message)
        warnings = weigh(patch, target.objections(patch, value, beneath))
        if savings.unchangeable and target.stop_forwarding():
            warnings += weigh(patch, [effects.original_kept_in(str(savings.unchangeable[0]))])
        raw = _in_kind_of_target(patch, value, beneath, target)
        tracked = self.calls.tracked(patch, raw, target.place)
        layer = Layer(patch, beneath, raw if tracked is None else tracked, is_tracked=tracked is not None)
        if patch.action.receives_original:
            layer.around = partial(self._around, patch, replacement, target.place, {})
        target.present(layer)
        return Built(layer, replacement, savings, warnings, self.calls.is_on)

    def _around(self, patch: Patch, replacement: Any, place: Place, made: dict[Any, Any], function: Any) -> Any:
        if function not in made:
            wrapper = inner(call_replacement(patch, replacement, function))
            made[function] = self.calls.tracked(patch, wrapper, place) or wrapper
        return made[function]


def weigh(patch: Patch, objections: Iterable[Objection]) -> list[Objection]:
    """Raise for one that refuses the patch, and return those that are warnings. Its author can accept either."""
    warnings = []
    for objection in objections:
        if objection.refuses:
            refuse(patch, objection.code, str(objection))
        elif objection.code not in patch.ignore:
            warnings.append(objection)
    return warnings


def call_replacement(patch: Patch, replacement: Any, argument: Any) -> Any:
    """For a `wrap` or a `call`. It is not retried, since it may have done half its work."""
    try:
        with imports.UnderWay(imports.PATCH_CODE):
            return inner(replacement)(argument)
    except PatchError:
        raise
    except Exception as error:
        message = f"`{patch.replacement}` raised {describe(error)}"
        if imports.stack() and isinstance(error, ImportError | AttributeError | NotReady):
            message += (
                f"; it was called while `{imports.stack()[0]}` was half loaded, so import what it needs "
                "at the top of its module, where that is tried again"
            )
        raise Refusal(patch, None, message) from error


def _in_kind_of_target(patch: Patch, value: Any, beneath: Any, target: LiveTarget) -> Any:
    place = target.place
    raw = descriptors.in_kind_of(beneath, value, place, any_callable=patch.action.decorates)
    is_custom_descriptor = descriptors.binding_of(raw) is None and hasattr(type(raw), "__set_name__")
    if place.in_class and is_custom_descriptor:
        raw.__set_name__(place.owner, place.name)
    return raw
