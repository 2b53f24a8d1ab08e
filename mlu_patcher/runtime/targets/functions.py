"""The targets that are functions, methods or properties, whose replacements can be loaded late."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from traceback import walk_tb
from types import CodeType, FunctionType
from typing import Any

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.names import mangle
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.problem import Problem
from mlu_patcher.runtime.objects import descriptors
from mlu_patcher.runtime.objects.classes import bypassed_mixins, is_builtin_method, next_in_order
from mlu_patcher.runtime.objects.descriptors import (
    CACHE_CONTROLS,
    CacheType,
    inner,
    is_function,
    live_mismatches,
    takes_same_arguments,
    with_function,
)
from mlu_patcher.runtime.objects.forwarding import (
    Redirect,
    give_second_name,
    is_forwarding,
    new_forwarder,
    redirect_for,
)
from mlu_patcher.runtime.objects.places import MISSING, LivePlace, namespace
from mlu_patcher.runtime.references.search import has_unknown_holders
from mlu_patcher.runtime.references.sweep import Followers, ReferenceUpdate
from mlu_patcher.runtime.targets import used_early
from mlu_patcher.runtime.targets.base import Layer, LiveTarget, TargetHost, with_inner


class StandInFunction:
    """A function that holds a place until its patches are loaded, where the original itself must not change.

    Whoever takes a reference meanwhile gets the stand-in, so it goes on forwarding for good.
    """

    def __init__(self, original: Any, place: LivePlace, first_call: Callable[..., Any]) -> None:
        self._forwarder = new_forwarder(inner(original))
        self._forwarder.aim(first_call, looks_like=inner(original))
        self.raw = with_function(original, self._forwarder.function, place)
        self.is_kept_as_original = False

    def aim(self, destination: Callable[..., Any]) -> None:
        if not self.is_kept_as_original:
            self._forwarder.aim(destination)

    def keep_as_original(self, pristine: Callable[..., Any]) -> None:
        self.aim(pristine)
        self.is_kept_as_original = True

    def update_to(self, successor: Any, module: str, followers: Followers, own_form_ids: set[int]) -> ReferenceUpdate:
        """An update that gives the stand-in's holders its successor.

        Its holders are not the target's followers: with `scope: module`, they do not change again.
        """
        own_followers = Followers()
        own_followers.exempt = followers.exempt
        update = ReferenceUpdate(inner(self.raw), successor, module, own_followers, own_form_ids)
        update.is_still_held = self._is_still_held
        return update

    def _is_still_held(self, update: ReferenceUpdate) -> bool:
        descriptors = [] if self.raw is update.old else [self.raw]
        return has_unknown_holders([update.old], [vars(update), vars(self), vars(self._forwarder), *descriptors])


class DeferringTarget(LiveTarget):
    """The part of function and entry targets that lets their replacements load late, behind a stand-in."""

    def __init__(self, place: LivePlace, patch: Patch, host: TargetHost) -> None:
        super().__init__(place, patch, host)
        self._stand_in: StandInFunction | None = None

    @property
    def can_wait(self) -> bool:
        return self._stand_in is not None

    def saved_forms(self, beneath: Any) -> list[tuple[Any, Any]]:
        stand_ins = with_inner(self._stand_in.raw, beneath) if self._stand_in else []
        return super().saved_forms(beneath) + stand_ins

    def stop_forwarding(self) -> bool:
        if self._stand_in is None or self._stand_in.is_kept_as_original:
            return False
        self._stand_in.keep_as_original(inner(self.pristine))
        return True

    def is_copy_of_it(self, value: object) -> bool:
        return super().is_copy_of_it(value) or (self.place.in_module and self._is_stand_in(value))

    def leads_to_patches(self, value: object) -> bool:
        return super().leads_to_patches(value) or self._is_stand_in(value)

    def publish(self, layers: Sequence[Layer], *, is_fresh: bool) -> None:
        stand_in = self._stand_in
        was_standing_in = stand_in is not None and self._last_put is stand_in.raw
        super().publish(layers, is_fresh=is_fresh)
        if stand_in is None:
            return
        stand_in.aim(self._destination(self.top, self.original))
        successor = self.top.shown if self.top else self.original
        if was_standing_in and takes_same_arguments(self.original, successor, self.place):
            update = stand_in.update_to(inner(successor), self.name.module, self.followers, self._own_forms())
            self.host.sweeper.queue(self.followers, update)

    def _put_stand_in(self) -> None:
        if self._stand_in is None and not self.published:
            self._stand_in = StandInFunction(self.original, self.place, self._call_through_stand_in)
            self._put(self._stand_in.raw)

    def _is_stand_in(self, value: object) -> bool:
        return self._stand_in is not None and value is inner(self._stand_in.raw)

    def _call_through_stand_in(self, /, *args: Any, **kwargs: Any) -> Any:
        self.host.load_patches()
        return self._destination(self.top, self.original)(*args, **kwargs)


class FunctionTarget(DeferringTarget):
    """A function, method or property.

    Its name gets the replacement itself, so a call by name costs nothing extra. The old function object
    is made to forward, so a reference that was taken earlier reaches the patch too.
    """

    is_known_by_identity = True

    @staticmethod
    def claims(place: LivePlace, original: Any, patch: Patch) -> bool:
        return is_function(inner(original)) or (place.in_class and is_builtin_method(original))

    def __init__(self, place: LivePlace, patch: Patch, host: TargetHost) -> None:
        super().__init__(place, patch, host)
        # Read now, while the function's name still leads to it.
        self._links = descriptors.decorator_chain(inner(self.original))
        self._registered_links = _held_outside_their_chain(self._links)
        self._is_only_here = self._belongs_to_this_place()
        self._redirect: Redirect | None = None
        self._may_forward = True
        is_inherited = place.in_class and place.own() is MISSING
        self._pristine = next_in_order(self.original, place) if is_inherited else self.original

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

    def mismatches(self, patch: Patch, value: Any, beneath: Any) -> list[Problem]:
        """How the value does not fit the function.

        Beneath a decorator that does not say what it wraps, fitting the `def` will do as well.
        """
        model = self._pristine if self._redirect else self.original
        options = {"in_class": self.place.in_class, "is_wrapper": patch.action.decorates}
        found = live_mismatches(model, value, **options)
        if not found or len(self._links) == 1:
            return found
        definition = self._redirect.twin_of(self._links[-1]) if self._redirect else self._links[-1]
        if definition in descriptors.functions_beneath(inner(model)):
            return found
        return live_mismatches(descriptors.with_function(self.original, definition, self.place), value, **options)

    def problems(self, patch: Patch, value: Any, beneath: Any) -> Iterator[Problem]:
        yield from super().problems(patch, value, beneath)
        if "no-effect" not in patch.ignore:
            yield from used_early.as_function(self.place)

    def present(self, layer: Layer) -> None:
        """Show the layer with the original's attributes too, since vLLM goes on reading those that it set."""
        super().present(layer)
        function = inner(layer.shown)
        marks = {name: value for name, value in self._marks.items() if not hasattr(function, name)}
        if marks and type(function) is FunctionType:
            copy = function if layer.is_exclusive else self._show_copy(layer)
            copy.__dict__ = {**marks, **copy.__dict__}  # The author's own function gains no attribute.
        elif marks and type(namespace(function)) is dict:
            namespace(function).update(marks)

    def later_problems(self, patch: Patch) -> Iterator[Problem]:
        if self._unpatched is MISSING and type(self.original) is staticmethod and patch.action.decorates:
            yield from bypassed_mixins(self.place)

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
        has_changed = self._redirect is not None and self._may_forward
        self._may_forward = False
        return super().stop_forwarding() or has_changed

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
        return self._redirect is not None and self._may_forward and self.top_everywhere is not None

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
        """Where to send each inner link that a decorator has registered elsewhere.

        What a lower decorator registered never ran the decorators above it, and must not under a `wrap` either.
        """
        destinations = {}
        if layers[0].patch.action.decorates:
            for link in (link for link in self._registered_links if link in redirect.links):
                destinations[link] = reduce(lambda below, layer: layer.around(below), layers, redirect.twin_of(link))
        return destinations

    def _call_through_original(self, /, *args: Any, **kwargs: Any) -> Any:
        self.host.load_patches()
        return self._destination(self.top_everywhere, self.original)(*args, **kwargs)

    def _prepare_first_update(self, update: ReferenceUpdate) -> None:
        super()._prepare_first_update(update)
        update.needs_search = self._is_only_here
        if self._forwards_original:
            update.is_still_held = self._has_unknown_holders
            update.when_done = self._keep_picklable

    def _keep_picklable(self, update: ReferenceUpdate) -> None:
        if self._forwards_original and update.may_be_held():
            give_second_name(update.old)

    def _has_unknown_holders(self, update: ReferenceUpdate | None = None) -> bool:
        """Whether other code refers to the original.

        Our own references to the original are the attributes of these few objects, and the place.
        """
        ours: list[Any] = [vars(self), self._links]
        if self._redirect:
            ours += [self._redirect.links, *map(vars, self._redirect.forwarders)]
        if update:
            ours.append(vars(update))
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


class CachedFunctionTarget(FunctionTarget):
    """A function under `functools.cache` or the like. vLLM goes on calling `cache_clear` on whatever replaces it."""

    @staticmethod
    def claims(place: LivePlace, original: Any, patch: Patch) -> bool:
        return is_function(inner(original)) and hasattr(inner(original), "cache_clear")

    def __init__(self, place: LivePlace, patch: Patch, host: TargetHost) -> None:
        super().__init__(place, patch, host)
        self._clearers: list[Callable[[], None]] = []
        self._lent: list[tuple[dict[str, Any], str, Any]] = []  # Attributes that we have set, with what they were.

    def await_patch(self, patch: Patch) -> None:
        """Use a stand-in for a `wrap` where nothing else holds the cache.

        A cache that need not forward can lie beneath a `wrap` as it is, with all that it remembers.
        """
        is_held = self._redirect is not None or self._registered_links or self._has_unknown_holders()
        if patch.action.decorates and (self._stand_in or not is_held):
            self._put_stand_in()
        else:
            super().await_patch(patch)

    def present(self, layer: Layer) -> None:
        super().present(layer)
        if type(inner(layer.shown)) is FunctionType and not layer.is_exclusive:
            copy = self._show_copy(layer)
            copy.__dict__ = dict(copy.__dict__)  # The author's own function gains no attribute.

    def publish(self, layers: Sequence[Layer], *, is_fresh: bool) -> None:
        self._take_controls_back()
        super().publish(layers, is_fresh=is_fresh)
        if not layers:
            return
        # A call can pass through several caches: that of an earlier reference, of each layer, and of the original.
        caches = [inner(form) for form in (self.original, self.pristine, *(layer.raw for layer in layers))]
        caches = [cached for cached in caches if hasattr(cached, "cache_clear")]
        self._clearers = [cached.cache_clear for cached in caches]
        controls = {name: getattr(caches[-1], name) for name in CACHE_CONTROLS if hasattr(caches[-1], name)}
        controls["cache_clear"] = self._clear_all
        for layer in filter(None, (self.top_everywhere, self.top)):
            self._lend(controls, inner(layer.shown))
        if self._forwards_original and type(inner(self.original)) is CacheType:
            self._lend(controls, inner(self.original))

    def _clear_all(self) -> None:
        for clear in self._clearers:
            clear()

    def _lend(self, controls: dict[str, Any], borrower: object) -> None:
        attributes = namespace(borrower)
        for name, control in controls.items() if type(attributes) is dict else ():
            self._lent.append((attributes, name, attributes.get(name, MISSING)))
            attributes[name] = control

    def _take_controls_back(self) -> None:
        while self._lent:
            attributes, name, before = self._lent.pop()
            if before is MISSING:
                del attributes[name]
            else:
                attributes[name] = before


# A replacement that reaches itself through the old function. Only the call shows it, as no search can see into C.


class PatchRecursionError(PatchError, RecursionError):
    """A patch calls itself without end. Code that handles RecursionError goes on doing so."""


def explain_recursion(patch: Patch, error: RecursionError, forwarding: CodeType) -> None:
    """Raises if the calls have gone round through the old function, which has this code now."""
    passes = Counter(id(frame.f_code) for frame, _ in walk_tb(error.__traceback__))[id(forwarding)]
    if passes > 2 and not isinstance(error, PatchError):
        raise PatchRecursionError(
            f"{patch.location}: the patch on `{patch.target}` calls itself without end, through a reference to the "
            "old function, which leads to the patch: an original that was handed to another package is one\n"
            "  help: use `action: wrap`, and hand on the original that the decorator is given"
        ) from None
