"""Building one patch's layer: pointing its saved originals beneath it, calling its decorator and checking the fit."""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest import effects
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.problem import Problem
from mlu_patcher.runtime.hook import imports
from mlu_patcher.runtime.hook.imports import NotReady
from mlu_patcher.runtime.hook.set_modules import replacement_module_of
from mlu_patcher.runtime.objects import descriptors
from mlu_patcher.runtime.objects.descriptors import has_own_name, inner
from mlu_patcher.runtime.objects.forwarding import named_copy
from mlu_patcher.runtime.objects.modules import helpers_of
from mlu_patcher.runtime.objects.places import LivePlace
from mlu_patcher.runtime.references.originals import OriginalsFinder, SavingReplacement, holder_of_attribute
from mlu_patcher.runtime.references.search import ObjectHolder
from mlu_patcher.runtime.refusal import PatchRefusal, describe, refuse
from mlu_patcher.runtime.report.states import CallTracker
from mlu_patcher.runtime.targets.base import Layer, LiveTarget, with_inner

# Pointing the references that a replacement saved at what lies beneath that replacement.
#
# `references.originals` says which references those are.


class SavedReference(NamedTuple):
    """One saved original that we have exchanged, with its value before and after."""

    holder: ObjectHolder
    before: Any
    after: Any


class SavedOriginals:
    """What we have exchanged in the modules of one patch's author, for as long as its layer is in."""

    def __init__(self, patch: Patch, beneath: Any, target: LiveTarget, originals: OriginalsFinder) -> None:
        self.replacement_module = replacement_module_of(patch)
        self.exchanges: list[SavedReference] = []
        self.unchangeable: list[ObjectHolder] = []
        self._patch, self._beneath, self._target, self._originals = patch, beneath, target, originals

    def collect(self, replacement: Any, lower: list["SavedOriginals"], *, helper: str | None = None) -> None:
        """Exchange the originals saved in the replacement's module and helpers, or in one `helper` imported since."""
        if self.replacement_module is None or not self._target.may_be_saved():
            return
        pairs = self._target.saved_forms(self._beneath)
        for shown in self._shown_before(helper or self.replacement_module):
            pairs += with_inner(shown, self._beneath)
        instead = {id(form): other for form, other in pairs}
        forms = list({id(form): form for form, _ in pairs}.values())
        saving = SavingReplacement(replacement, self.replacement_module, self._target.place, self._target.name.module)
        if helper:
            holders = self._originals.saved_in(helper, saving, forms)
        else:
            holders = self._originals.saved_by(saving, forms, now=imports.now())
        # A helper that two patches share saved it for the first of them.
        taken = {
            exchange.holder.address for saved_originals in [*lower, self] for exchange in saved_originals.exchanges
        }
        for holder in holders:
            if holder.address not in taken and id(holder.value) in instead:
                self._exchange(holder, instead[id(holder.value)])

    def name_replacement(self, replacement: Any) -> Any:
        """The replacement, or a named copy if it is a closure or lambda, which would not pickle."""
        reference, target = self._patch.replacement, self._target.name
        if (
            type(replacement) is not FunctionType
            or not self.replacement_module
            or not reference
            or len(reference.path) > 1
        ):
            return replacement
        will_be_found = (replacement.__module__, replacement.__qualname__) == (target.module, ".".join(target.path))
        holder = holder_of_attribute(sys.modules[self.replacement_module], reference.path[0])
        if will_be_found or has_own_name(replacement) or holder.value is not replacement:
            return replacement
        self._exchange(holder, named_copy(replacement, self.replacement_module, reference.path))
        return holder.value

    def redo(self) -> None:
        for holder, before, after in self.exchanges:
            if holder.value is before:
                holder.put(after)

    def undo(self) -> None:
        for holder, before, after in reversed(self.exchanges):
            if holder.value is after:
                holder.put(before)

    def _shown_before(self, module: str) -> list[Any]:
        """The values that the target has shown, but for those that `module` can have from their author."""
        layers = [layer for layer in self._target.published if callable(inner(layer.shown))]
        helpers = helpers_of(module) if layers else []
        return [
            layer.shown for layer in layers if layer.is_exclusive or replacement_module_of(layer.patch) not in helpers
        ]

    def _exchange(self, holder: ObjectHolder, after: Any) -> None:
        before = holder.value
        self._target.followers.exempt.add(holder.address)
        try:
            if inner(after) is not inner(before):
                holder.put(after)
        except Exception:  # A container can refuse in any way.
            self.unchangeable.append(holder)
        else:
            self._target.followers.exempt.add(holder.address)  # A tuple that was rebuilt has another.
            self.exchanges.append(SavedReference(holder, before, holder.value))


# Building layers


class BuiltLayer(NamedTuple):
    """A layer, with what building it has changed and found."""

    layer: Layer
    replacement: Any
    saved_originals: SavedOriginals
    warnings: list[Problem]
    under_tracking: bool


class LayerBuilder(NamedTuple):
    """Builds a patch's layer on top of those beneath it."""

    originals: OriginalsFinder
    calls: CallTracker
    load_replacement: Callable[[Patch], Any]

    def build(self, patch: Patch, replacement: Any, target: LiveTarget, lower: list[BuiltLayer]) -> BuiltLayer:
        beneath = lower[-1].layer.raw if lower else target.pristine
        saved_originals = SavedOriginals(patch, beneath, target, self.originals)
        try:
            return self._build(
                patch, replacement, target, beneath, saved_originals, [built.saved_originals for built in lower]
            )
        except BaseException:
            saved_originals.undo()
            raise

    def _build(
        self,
        patch: Patch,
        replacement: Any,
        target: LiveTarget,
        beneath: Any,
        saved_originals: SavedOriginals,
        lower: list[SavedOriginals],
    ) -> BuiltLayer:
        saved_originals.collect(replacement, lower)
        if saved_originals.exchanges:  # The replacement itself may be among what was derived from the original.
            replacement = self.load_replacement(patch)
        if patch.action.receives_original:
            value = call_replacement(patch, replacement, inner(beneath))
            if beneath is target.original:  # The decorator has had the very object whose copies are to change.
                self.originals.forget_searches()
                saved_originals.collect(replacement, lower)
        else:
            value = saved_originals.name_replacement(replacement)
        raise_or_warn(patch, target.mismatches(patch, value, beneath))
        warnings = raise_or_warn(patch, target.problems(patch, value, beneath))
        if saved_originals.unchangeable and target.stop_forwarding():
            warnings += raise_or_warn(patch, [effects.original_kept_in(str(saved_originals.unchangeable[0]))])
        raw = _in_kind_of_target(patch, value, beneath, target)
        tracked = self.calls.tracked(patch, raw, target.place)
        layer = Layer(patch, beneath, raw if tracked is None else tracked, is_tracked=tracked is not None)
        if patch.action.receives_original:
            layer.around = partial(self._around, patch, replacement, target.place, {})
        target.present(layer)
        return BuiltLayer(layer, replacement, saved_originals, warnings, self.calls.is_on)

    def _around(self, patch: Patch, replacement: Any, place: LivePlace, made: dict[Any, Any], function: Any) -> Any:
        if function not in made:
            wrapper = inner(call_replacement(patch, replacement, function))
            made[function] = self.calls.tracked(patch, wrapper, place) or wrapper
        return made[function]


def raise_or_warn(patch: Patch, problems: Iterable[Problem]) -> list[Problem]:
    """Raise for a problem that refuses the patch, and return the others as warnings. `ignore` accepts either."""
    warnings = []
    for problem in problems:
        if problem.refuses:
            refuse(patch, problem.code, str(problem))
        elif problem.code not in patch.ignore:
            warnings.append(problem)
    return warnings


def call_replacement(patch: Patch, replacement: Any, argument: Any) -> Any:
    """Call the replacement of a `wrap` or a `call`. It is not retried, since it may have done half its work."""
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
        raise PatchRefusal(patch, None, message) from error


def _in_kind_of_target(patch: Patch, value: Any, beneath: Any, target: LiveTarget) -> Any:
    place = target.place
    raw = descriptors.in_kind_of(beneath, value, place, any_callable=patch.action.decorates)
    is_custom_descriptor = descriptors.binding_of(raw) is None and hasattr(type(raw), "__set_name__")
    if place.in_class and is_custom_descriptor:
        raw.__set_name__(place.owner, place.name)
    return raw
