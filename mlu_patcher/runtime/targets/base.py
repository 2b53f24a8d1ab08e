"""What every kind of target can do. As it stands, that is to set a name and let `from` imports follow.

A slot takes a target through these steps, and a kind overrides those that differ for it:

1. `await_patch`, when a patch has been found for it but the replacement is not loaded yet.
2. `misfits`, `objections` and `present`, for each layer that is built.
3. `publish`, whenever the layers have changed. With no layers it puts everything back.
"""

from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any, Protocol

from mlu_patcher.manifest import effects
from mlu_patcher.manifest.effects import Objection
from mlu_patcher.manifest.fit import Misfit
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.objects import descriptors, methods, pickling, pydantic_models, shapes
from mlu_patcher.runtime.objects.descriptors import inner
from mlu_patcher.runtime.objects.forwarding import Forwarder
from mlu_patcher.runtime.objects.modules import family_of_scope
from mlu_patcher.runtime.objects.places import MISSING, Place, namespace, subclasses
from mlu_patcher.runtime.references.importers import Rebinding
from mlu_patcher.runtime.references.moves import Followers, Move
from mlu_patcher.runtime.references.sweep import Sweeper
from mlu_patcher.runtime.targets.layer import Layer


class Host(Protocol):
    """What a target needs from its slot."""

    @property
    def sweeper(self) -> Sweeper: ...

    def load_patches(self) -> None:
        """Someone uses the target now, so its patches cannot wait any longer."""

    def object_to(self, patch: Patch, objection: Objection) -> None:
        """For what only shows after the patch has gone in."""


class LiveTarget:
    # Whether a reference to one of its values is a copy of the target. Not so for a number, say.
    is_known_by_identity = False

    @staticmethod
    def claims(place: Place, original: Any, patch: Patch) -> bool:
        """Whether the place, where `patch` is the first to arrive, holds a target of this kind."""
        raise NotImplementedError

    def __init__(self, place: Place, patch: Patch, host: Host) -> None:
        self.place = place
        self.name = patch.target
        self.host = host
        self.original = place.visible()
        self.followers = Followers()
        self.top: Layer | None = None  # What the place holds.
        self.spread: Layer | None = None  # What other modules' copies hold: the top one with `scope: everywhere`.
        self._unpatched = self._last_put = place.own()
        self.published: dict[Layer, Forwarder | None] = {}  # With what makes it forward once it is out of date.

    @property
    def pristine(self) -> Any:
        """What the first layer lies on. It goes on behaving as upstream wrote it."""
        return self.original

    @property
    def is_intact(self) -> bool:
        """No other code has written to the place."""
        return self.place.own() is self._last_put

    # Waiting for a replacement

    def await_patch(self, patch: Patch) -> None:
        """A kind that can make its users wait for the patch does so here, and then says `can_wait`."""

    @property
    def can_wait(self) -> bool:
        return False

    # Building a layer

    def misfits(self, patch: Patch, value: Any, beneath: Any) -> list[Misfit]:
        model = beneath if self.original is MISSING else self.pristine
        return shapes.misfits(model, value, in_class=self.place.in_class, is_wrapper=patch.action.decorates)

    def objections(self, patch: Patch, value: Any, beneath: Any) -> Iterator[Objection]:
        """Why putting `value` in the place would not have the whole effect."""
        if not self.place.in_class:
            return
        if pydantic_models.is_undeclared_validator(value):
            yield effects.NEW_VALIDATOR
        for function in descriptors.functions_beneath(inner(value)):
            if family_of_scope(function.__globals__) != self.name.package:
                yield from methods.objections_outside_class(function, self.place.owner)

    def objections_to_call(self) -> Iterator[Objection]:
        """Why changing the target itself, as a `call` does, would not have the whole effect."""
        yield from ()

    def later_objections(self, patch: Patch) -> Iterator[Objection]:
        """Those that any later module can bring about. They are looked for whenever an outermost import ends."""
        yield from ()

    def present(self, layer: Layer) -> None:
        """Decide what the layer shows in the place."""
        function = inner(layer.raw)
        if type(function) is not FunctionType:
            return
        if layer.is_made_to_order and not descriptors.has_own_name(function):
            self._show_copy(layer)
        if self.place.in_class and inner(layer.shown).__name__ != self.place.name:
            pickling.pickle_methods_by_attribute()

    def _show_copy(self, layer: Layer) -> FunctionType:
        """A copy is ours to name after the target, and to make forward when it is out of date."""
        copy = pickling.named_copy(inner(layer.raw), self.name.module, [*self.name.path[:-1], self.place.name])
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
        """Leave the original object as it is, for a replacement that holds it for good. True if that is news."""
        return False

    def is_copy_of_it(self, value: object) -> bool:
        """Whether a module's variable that holds this value is another name for the target."""
        if not (self.is_known_by_identity and self.place.in_module):
            return False
        return value is self.original or (self.spread is not None and value is self.spread.shown)

    # Putting layers in and taking them out

    def publish(self, layers: Sequence[Layer], *, is_fresh: bool) -> None:
        """`is_fresh`: the target's module has only just ended, and this is the first time."""
        self.host.sweeper.finish_with(self.followers)
        if self.is_intact:
            self._put(self._for_the_place(layers))
        was_patched, previous = self.top is not None, self.spread
        self.top = layers[-1] if layers else None
        self.spread = next((layer for layer in reversed(layers) if layer.patch.scope == "everywhere"), None)
        for layer in filter(None, (self.top, self.spread)):
            self.published.setdefault(layer, None)
            if callable(inner(layer.shown)):
                self.host.sweeper.note_replacement(inner(layer.shown), self.followers)
        self._aim_earlier_forms()
        if self.place.in_class and (was_patched or (layers and not self._forwards_original)):
            pydantic_models.refresh_validator(self.place.owner, self.place.name)
        if self.spread is not previous:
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
            successor = self.spread if layer.patch.scope == "everywhere" else self.top
            if layer is successor or (successor is None and self.original is MISSING):
                if forwarder:
                    forwarder.restore()
            elif layer.is_exclusive and type(function) is FunctionType:
                forwarder = self.published[layer] = forwarder or Forwarder(function)
                # The original, not its pristine twin: it will forward in turn if it is patched again.
                shown = successor.shown if successor else self.original
                forwarder.aim(descriptors.called_like(layer.shown, shown, self.place))
                pickling.give_second_name(function)

    def _follow(self, previous: Layer | None, *, is_fresh: bool) -> None:
        """Have other modules' copies change from the previous layer, or the original, to the present one."""
        old = previous.shown if previous else self.original
        new = self.spread.shown if self.spread else self.original
        if old is new:
            return
        move = self._move(previous, old, new) if self.is_known_by_identity else None
        if move:
            move.new_is_known = not is_fresh and self.spread is not None and not self.spread.is_exclusive
            self.host.sweeper.queue(self.followers, move)
        if self.place.in_module and (move is None or not move.needs_search or move.old_author):
            variables = [(namespace(self.place.owner), self.place.name), *self.followers.variables()]
            for scope, name in variables:
                rebinding = Rebinding(scope, name, old, new, self.followers.exempt, is_fresh)
                self.host.sweeper.queue(self.followers, rebinding)

    def _move(self, previous: Layer | None, old: Any, new: Any) -> Move | None:
        if old is MISSING or new is MISSING or not callable(inner(old)):
            return None
        if self.place.in_class and descriptors.binding_of(old) != descriptors.binding_of(new):
            return None  # A bound method could not take the other function.
        move = Move(inner(old), inner(new), self.name.module, self.followers, self._own_forms())
        # Pydantic's schemas hold a validator for good, and no other module names one.
        if self.place.in_class and not pydantic_models.is_validator(self.place.owner, self.place.name):
            move.reached_through = [self.place.owner, *subclasses(self.place.owner)]
        if previous is None:
            self._prepare_first_move(move)
        elif not previous.is_exclusive:
            move.old_author = previous.author
            move.needs_search = bool(move.old_author) and self.host.sweeper.targets_served_by(move.old) == 1
        return move

    def _prepare_first_move(self, move: Move) -> None:
        """For the move away from the original."""
        move.needs_search = self.place.in_module
        move.when_done = self._object_to_stale_references

    def _own_forms(self) -> set[int]:
        forms = [self.original, *(form for layer in self.published for form in (layer.raw, layer.shown))]
        return {id(inner(form)) for form in forms}

    def _object_to_stale_references(self, move: Move) -> None:
        layer = self.spread
        for holder, objection in move.stale:
            if layer and family_of_scope(holder.scope) != layer.author:  # Its author knows what it holds.
                self.host.object_to(layer.patch, objection)
                return


def with_inner(form: Any, instead: Any) -> list[tuple[Any, Any]]:
    """A descriptor can be saved whole, or just the function in it."""
    if inner(form) is form:
        return [(form, inner(instead))]
    return [(form, instead), (inner(form), inner(instead))]
