"""What every kind of target can do. As it stands, that is to set a name and let `from` imports follow.

A slot takes a target through these steps, and a kind overrides those that differ for it:

1. `await_patch`, when a patch has been found for it but the replacement is not loaded yet.
2. `mismatches`, `problems` and `present`, for each layer that is built.
3. `publish`, whenever the layers have changed. With no layers it puts everything back.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any, Protocol

from mlu_patcher.manifest import effects
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.problem import Problem
from mlu_patcher.runtime.objects import descriptors
from mlu_patcher.runtime.objects.classes import (
    is_undeclared_validator,
    is_validator,
    problems_outside_class,
    refresh_validator,
)
from mlu_patcher.runtime.objects.descriptors import inner, live_mismatches
from mlu_patcher.runtime.objects.forwarding import Forwarder, give_second_name, named_copy, pickle_methods_by_attribute
from mlu_patcher.runtime.objects.modules import LIBRARIES, authors_of, top_package_of_scope
from mlu_patcher.runtime.objects.places import MISSING, LivePlace, namespace, subclasses
from mlu_patcher.runtime.references.importers import Rebinding
from mlu_patcher.runtime.references.sweep import Followers, ReferenceUpdate, Sweeper


class Layer:
    """One patch's value, on top of what was there before it."""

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
    def is_made_for_patch(self) -> bool:
        """Whether `raw` was made for this patch, by its decorator or by us."""
        return self.patch.action.decorates or self.is_tracked

    @property
    def author(self) -> str | None:
        """The set or package that wrote the value, unless the patch only borrows it from vLLM or a library."""
        if not callable(inner(self.shown)):
            return None
        top_packages = authors_of(self.shown) - LIBRARIES - {self.patch.target.package}
        return min(filter(sys.modules.__contains__, top_packages), default=None)


class TargetHost(Protocol):
    """What a target needs from its slot."""

    @property
    def sweeper(self) -> Sweeper: ...

    def load_patches(self) -> None:
        """Load the patches now, because someone uses the target."""

    def report_problem(self, patch: Patch, problem: Problem) -> None:
        """Refuse or warn of a patch, for a problem that only shows after it has gone in."""


class LiveTarget:
    """A target in this process: its place, its original value, and the layers that it shows."""

    # Whether a reference to one of its values is a copy of the target. Not so for a number, say.
    is_known_by_identity = False

    @staticmethod
    def claims(place: LivePlace, original: Any, patch: Patch) -> bool:
        """Whether the place, where `patch` is the first to arrive, holds a target of this kind."""
        raise NotImplementedError

    def __init__(self, place: LivePlace, patch: Patch, host: TargetHost) -> None:
        self.place = place
        self.name = patch.target
        self.host = host
        self.original = place.visible()
        self.followers = Followers()
        self.top: Layer | None = None  # What the place holds.
        self.top_everywhere: Layer | None = (
            None  # What other modules' copies hold: the top one with `scope: everywhere`.
        )
        self._unpatched = self._last_put = place.own()
        self.published: dict[Layer, Forwarder | None] = {}  # With what makes it forward once it is out of date.

    @property
    def pristine(self) -> Any:
        """What the first layer lies on. It goes on behaving as upstream wrote it."""
        return self.original

    @property
    def is_intact(self) -> bool:
        """Whether the place still holds what we last put there."""
        return self.place.own() is self._last_put

    # Waiting for a replacement

    def await_patch(self, patch: Patch) -> None:
        """Make the target's users wait for the patch, in a kind that can. It then says `can_wait`."""

    @property
    def can_wait(self) -> bool:
        return False

    # Building a layer

    def mismatches(self, patch: Patch, value: Any, beneath: Any) -> list[Problem]:
        model = beneath if self.original is MISSING else self.pristine
        return live_mismatches(model, value, in_class=self.place.in_class, is_wrapper=patch.action.decorates)

    def problems(self, patch: Patch, value: Any, beneath: Any) -> Iterator[Problem]:
        """Why putting `value` in the place would not have the whole effect."""
        if not self.place.in_class:
            return
        if is_undeclared_validator(value):
            yield effects.NEW_VALIDATOR
        for function in descriptors.functions_beneath(inner(value)):
            if top_package_of_scope(function.__globals__) != self.name.package:
                yield from problems_outside_class(function, self.place.owner)

    def problems_of_call(self) -> Iterator[Problem]:
        """Why changing the target itself, as a `call` does, would not have the whole effect."""
        yield from ()

    def later_problems(self, patch: Patch) -> Iterator[Problem]:
        """Those that any later module can bring about. They are looked for whenever an outermost import ends."""
        yield from ()

    def present(self, layer: Layer) -> None:
        """Decide what the layer shows in the place."""
        function = inner(layer.raw)
        if type(function) is not FunctionType:
            return
        if layer.is_made_for_patch and not descriptors.has_own_name(function):
            self._show_copy(layer)
        if self.place.in_class and inner(layer.shown).__name__ != self.place.name:
            pickle_methods_by_attribute()

    def _show_copy(self, layer: Layer) -> FunctionType:
        """Show a copy of the function, which is ours to name after the target and to make forward when out of date."""
        copy = named_copy(inner(layer.raw), self.name.module, [*self.name.path[:-1], self.place.name])
        if self.place.in_class:
            copy.__name__ = self.place.name
        layer.shown, layer.is_exclusive = descriptors.with_function(layer.raw, copy, self.place), True
        return copy

    # Saved originals

    def saved_forms(self, beneath: Any) -> list[tuple[Any, Any]]:
        """Each object that a replacement may have saved as the original, with what it should hold instead."""
        return with_inner(self.original, beneath) if self.is_known_by_identity and self.original is not MISSING else []

    def forms(self) -> list[Any]:
        """Every object that is or was the target. The target keeps them alive, so their ids stay their own."""
        shown = [layer.shown for layer in self.published if callable(inner(layer.shown))]
        return [*(form for form, _ in self.saved_forms(None)), *shown, *map(inner, shown)]

    def may_be_saved(self) -> bool:
        return True

    def stop_forwarding(self) -> bool:
        """Leave the original unchanged, for a replacement that cannot let go of it. Returns whether it forwarded."""
        return False

    def is_copy_of_it(self, value: object) -> bool:
        """Whether a module's variable that holds this value is another name for the target."""
        if not (self.is_known_by_identity and self.place.in_module):
            return False
        return value is self.original or (self.top_everywhere is not None and value is self.top_everywhere.shown)

    # Putting layers in and taking them out

    def publish(self, layers: Sequence[Layer], *, is_fresh: bool) -> None:
        """Put the layers in the place, and have the copies follow.

        `is_fresh`: the target's module has only just ended, and this is the first time.
        """
        self.host.sweeper.finish_with(self.followers)
        if self.is_intact:
            self._put(self._for_the_place(layers))
        was_patched, previous = self.top is not None, self.top_everywhere
        self.top = layers[-1] if layers else None
        self.top_everywhere = next((layer for layer in reversed(layers) if layer.patch.scope == "everywhere"), None)
        for layer in filter(None, (self.top, self.top_everywhere)):
            self.published.setdefault(layer, None)
            if callable(inner(layer.shown)):
                self.host.sweeper.note_replacement(inner(layer.shown), self.followers)
        self._aim_earlier_forms()
        if self.place.in_class and (was_patched or (layers and not self._forwards_original)):
            refresh_validator(self.place.owner, self.place.name)
        if self.top_everywhere is not previous:
            self._follow(previous, is_fresh=is_fresh)

    def is_in_force_in(self, found: Any) -> bool:
        """Whether the place, with `found` in it, still leads to the patches."""
        return self.top is not None and found is self.top.shown

    def leads_to_patches(self, value: object) -> bool:
        """Whether code that wraps this value keeps the patches in force."""
        return any(value is inner(layer.shown) for layer in self.published)

    @property
    def _forwards_original(self) -> bool:
        return False

    def _for_the_place(self, layers: Sequence[Layer]) -> Any:
        return layers[-1].shown if layers else self._unpatched

    def _put(self, raw: Any) -> None:
        if raw is not self.place.own():
            self.place.put(raw)
        self._last_put = self.place.own()

    def _destination(self, layer: Layer | None, model: Any) -> Callable[..., Any]:
        """What runs the layer, or the unpatched target, for the callers of the function inside `model`."""
        return descriptors.called_like(model, layer.shown if layer else self.pristine, self.place)

    def _aim_earlier_forms(self) -> None:
        """Make the copies that we showed before forward to what is shown now."""
        for layer, forwarder in self.published.items():
            function = inner(layer.shown)
            successor = self.top_everywhere if layer.patch.scope == "everywhere" else self.top
            if layer is successor or (successor is None and self.original is MISSING):
                if forwarder:
                    forwarder.restore()
            elif layer.is_exclusive and type(function) is FunctionType:
                forwarder = self.published[layer] = forwarder or Forwarder(function)
                # The original, not its pristine twin: it will forward in turn if it is patched again.
                shown = successor.shown if successor else self.original
                forwarder.aim(descriptors.called_like(layer.shown, shown, self.place))
                give_second_name(function)

    def _follow(self, previous: Layer | None, *, is_fresh: bool) -> None:
        """Have other modules' copies change from the previous layer, or the original, to the present one."""
        old = previous.shown if previous else self.original
        new = self.top_everywhere.shown if self.top_everywhere else self.original
        if old is new:
            return
        update = self._reference_update(previous, old, new) if self.is_known_by_identity else None
        if update:
            update.new_is_known = (
                not is_fresh and self.top_everywhere is not None and not self.top_everywhere.is_exclusive
            )
            self.host.sweeper.queue(self.followers, update)
        if self.place.in_module and (update is None or not update.needs_search or update.old_author):
            variables = [(namespace(self.place.owner), self.place.name), *self.followers.variables()]
            for scope, name in variables:
                rebinding = Rebinding(scope, name, old, new, self.followers.exempt, is_fresh)
                self.host.sweeper.queue(self.followers, rebinding)

    def _reference_update(self, previous: Layer | None, old: Any, new: Any) -> ReferenceUpdate | None:
        if old is MISSING or new is MISSING or not callable(inner(old)):
            return None
        if self.place.in_class and descriptors.binding_of(old) != descriptors.binding_of(new):
            return None  # A bound method could not take the other function.
        update = ReferenceUpdate(inner(old), inner(new), self.name.module, self.followers, self._own_forms())
        # Pydantic's schemas hold a validator for good, and no other module names one.
        if self.place.in_class and not is_validator(self.place.owner, self.place.name):
            update.reached_through = [self.place.owner, *subclasses(self.place.owner)]
        if previous is None:
            self._prepare_first_update(update)
        elif not previous.is_exclusive:
            update.old_author = previous.author
            update.needs_search = bool(update.old_author) and self.host.sweeper.targets_served_by(update.old) == 1
        return update

    def _prepare_first_update(self, update: ReferenceUpdate) -> None:
        """Set up the update that takes references away from the original."""
        update.needs_search = self.place.in_module
        update.when_done = self._report_problem_stale_references

    def _own_forms(self) -> set[int]:
        forms = [self.original, *(form for layer in self.published for form in (layer.raw, layer.shown))]
        return {id(inner(form)) for form in forms}

    def _report_problem_stale_references(self, update: ReferenceUpdate) -> None:
        layer = self.top_everywhere
        for holder, problem in update.stale:
            if layer and top_package_of_scope(holder.scope) != layer.author:  # Its author knows what it holds.
                self.host.report_problem(layer.patch, problem)
                return


def with_inner(form: Any, instead: Any) -> list[tuple[Any, Any]]:
    """The pairs of form and substitute, for a descriptor as a whole and for the function in it. Either can be saved."""
    if inner(form) is form:
        return [(form, inner(instead))]
    return [(form, instead), (inner(form), inner(instead))]
