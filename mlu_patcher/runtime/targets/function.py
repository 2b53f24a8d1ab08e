"""A function, method or property.

Its name gets the replacement itself, so a call by name costs nothing extra. The old function object
is made to forward, so a reference that was taken earlier reaches the patch too.
"""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from types import FunctionType
from typing import Any

from mlu_patcher.manifest.effects import Objection
from mlu_patcher.manifest.fit import Misfit
from mlu_patcher.manifest.names import mangle
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.objects import descriptors, methods, pickling, shapes
from mlu_patcher.runtime.objects.descriptors import inner, is_function
from mlu_patcher.runtime.objects.forwarding import is_forwarding
from mlu_patcher.runtime.objects.places import MISSING, Place, namespace
from mlu_patcher.runtime.objects.redirect import Redirect, redirect_for
from mlu_patcher.runtime.references.moves import Move
from mlu_patcher.runtime.references.search import has_unknown_holders
from mlu_patcher.runtime.targets import used_early
from mlu_patcher.runtime.targets.base import Host
from mlu_patcher.runtime.targets.deferring import DeferringTarget
from mlu_patcher.runtime.targets.layer import Layer
from mlu_patcher.runtime.targets.recursion import explain_recursion


class FunctionTarget(DeferringTarget):
    is_known_by_identity = True

    @staticmethod
    def claims(place: Place, original: Any, patch: Patch) -> bool:
        return is_function(inner(original)) or (place.in_class and methods.is_builtin_method(original))

    def __init__(self, place: Place, patch: Patch, host: Host) -> None:
        super().__init__(place, patch, host)
        # Read now, while the function's name still leads to it.
        self._links = descriptors.decorator_chain(inner(self.original))
        self._registered_links = _held_outside_their_chain(self._links)
        self._is_only_here = self._belongs_to_this_place()
        self._redirect: Redirect | None = None
        self._may_forward = True
        is_inherited = place.in_class and place.own() is MISSING
        self._pristine = methods.next_in_order(self.original, place) if is_inherited else self.original

    @property
    def pristine(self) -> Any:
        return self._pristine

    @property
    def can_wait(self) -> bool:
        return self._redirect is not None or super().can_wait

    def await_patch(self, patch: Patch) -> None:
        is_everywhere = patch.scope == "everywhere"
        if is_everywhere and self._is_only_here and self._redirect is None:
            self._start_redirect()
        if self.top is not None:
            return
        if is_everywhere and self._redirect and self._may_forward:
            self._redirect.divert(self._call_through_original)
        elif is_function(inner(self.original)):
            self._put_stand_in()

    def misfits(self, patch: Patch, value: Any, beneath: Any) -> list[Misfit]:
        """Beneath a decorator that does not say what it wraps, fitting the `def` will do as well."""
        model = self._pristine if self._redirect else self.original
        options = {"in_class": self.place.in_class, "is_wrapper": patch.action.decorates}
        found = shapes.misfits(model, value, **options)
        if not found or len(self._links) == 1:
            return found
        definition = self._redirect.twin_of(self._links[-1]) if self._redirect else self._links[-1]
        if definition in descriptors.functions_beneath(inner(model)):
            return found
        return shapes.misfits(descriptors.with_function(self.original, definition, self.place), value, **options)

    def objections(self, patch: Patch, value: Any, beneath: Any) -> Iterator[Objection]:
        yield from super().objections(patch, value, beneath)
        if "no-effect" not in patch.ignore:
            yield from used_early.as_function(self.place)

    def present(self, layer: Layer) -> None:
        """vLLM may have marked the function with attributes, and goes on asking its name for them."""
        super().present(layer)
        function = inner(layer.shown)
        marks = {name: value for name, value in self._marks.items() if not hasattr(function, name)}
        if marks and type(function) is FunctionType:
            copy = function if layer.is_exclusive else self._show_copy(layer)
            copy.__dict__ = {**marks, **copy.__dict__}  # The author's own function gains no attribute.
        elif marks and type(namespace(function)) is dict:
            namespace(function).update(marks)

    def later_objections(self, patch: Patch) -> Iterator[Objection]:
        if self._unpatched is MISSING and type(self.original) is staticmethod and patch.action.decorates:
            yield from methods.bypassed_mixins(self.place)

    def saved_forms(self, beneath: Any) -> list[tuple[Any, Any]]:
        forms = super().saved_forms(beneath)
        if self._redirect:
            return forms + list(zip(self._redirect.links[1:], self._redirect.twins[1:], strict=True))
        if self.place.in_module or self._is_only_here:
            return forms
        # The function is another place's as well, so who holds it may mean that one.
        return [(form, instead) for form, instead in forms if inner(form) is not inner(self.original)]

    def may_be_saved(self) -> bool:
        is_simple = self._redirect is not None and len(self._links) == 1 and not self._stand_in and not self.published
        return not is_simple or self._has_unknown_holders()

    def stop_forwarding(self) -> bool:
        is_news = self._redirect is not None and self._may_forward
        self._may_forward = False
        return super().stop_forwarding() or is_news

    def leads_to_patches(self, value: object) -> bool:
        return super().leads_to_patches(value) or (self._forwards_original and value is inner(self.original))

    def publish(self, layers: Sequence[Layer], *, is_fresh: bool) -> None:
        spread = [layer for layer in layers if layer.patch.scope == "everywhere"]
        if self._redirect and spread and self._may_forward:
            for forwarder in self._redirect.forwarders:
                forwarder.on_recursion = partial(explain_recursion, spread[-1].patch)
            destination = self._destination(spread[-1], self.original)
            self._redirect.aim(destination, self._destinations_of_registered_links(self._redirect, spread))
        elif self._redirect:
            self._redirect.restore()
        super().publish(layers, is_fresh=is_fresh)

    @property
    def _marks(self) -> dict[str, Any]:
        """The original's attributes, but for those that describe its own code to Python and to torch.compile."""
        attributes = namespace(inner(self.original)).items()
        about_the_code = ("__", "_torchdynamo", "_dynamo", *descriptors.CACHE_CONTROLS)
        return {
            name: value
            for name, value in attributes
            if not name.startswith(about_the_code) and not any(value is link for link in self._links)
        }

    @property
    def _forwards_original(self) -> bool:
        return self._redirect is not None and self._may_forward and self.spread is not None

    def _belongs_to_this_place(self) -> bool:
        """Whether changing this function object changes this target and no other."""
        function, owner = inner(self.original), self.place.owner
        if is_forwarding(function) or self.host.sweeper.targets_served_by(function):
            return False
        if not self.place.in_class:
            return self.place.in_module  # Another module's name for it is a copy.
        if self.place.own() is MISSING:
            return False
        class_name, _, name = getattr(self._links[-1], "__qualname__", "").rpartition(".")
        # Not so where it was only assigned, as in `forward_cuda = forward`.
        return (class_name, mangle(name, owner.__name__)) == (owner.__qualname__, self.place.name)

    def _start_redirect(self) -> None:
        self._redirect = None if is_forwarding(inner(self.original)) else redirect_for(self._links)
        if self._redirect:
            twin = self._redirect.twins[0]
            self._pristine = descriptors.with_function(self.original, twin, self.place)
            self.host.sweeper.hidden[id(twin)] = twin

    def _destinations_of_registered_links(self, redirect: Redirect, layers: Sequence[Layer]) -> dict[Any, Any]:
        """What a lower decorator registered never ran the decorators above it, and must not under a `wrap` either."""
        destinations = {}
        if layers[0].patch.action.decorates:
            for link in (link for link in self._registered_links if link in redirect.links):
                destinations[link] = reduce(lambda below, layer: layer.around(below), layers, redirect.twin_of(link))
        return destinations

    def _call_through_original(self, /, *args: Any, **kwargs: Any) -> Any:
        self.host.load_patches()
        return self._destination(self.spread, self.original)(*args, **kwargs)

    def _prepare_first_move(self, move: Move) -> None:
        super()._prepare_first_move(move)
        move.needs_search = self._is_only_here
        if self._forwards_original:
            move.is_still_held = self._has_unknown_holders
            move.when_done = self._keep_picklable

    def _keep_picklable(self, move: Move) -> None:
        if self._forwards_original and move.may_be_held():
            pickling.give_second_name(move.old)

    def _has_unknown_holders(self, move: Move | None = None) -> bool:
        """Our own references to the original are the attributes of these few objects, and the place."""
        ours: list[Any] = [vars(self), self._links]
        if self._redirect:
            ours += [self._redirect.links, *map(vars, self._redirect.forwarders)]
        if move:
            ours.append(vars(move))
        if has_unknown_holders([self.original], ours, more_known=int(self.place.own() is self.original)):
            return True
        is_descriptor = inner(self.original) is not self.original
        return is_descriptor and has_unknown_holders([inner(self.original)], [*ours, self.original])


def _held_outside_their_chain(links: list[Any]) -> list[Any]:
    """The levels beneath the outermost that something else holds too, such as a decorator's registry."""
    if len(links) == 1:
        return []
    chain: list[Any] = [links, *map(namespace, links)]
    chain += [link for link in links if type(link) is not FunctionType]
    chain += [cell for link in links if type(link) is FunctionType for cell in link.__closure__ or ()]
    return [links[index] for index in range(1, len(links)) if has_unknown_holders([links[index]], chain)]
