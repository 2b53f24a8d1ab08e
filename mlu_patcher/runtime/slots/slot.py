"""A slot is one target with the patches that have been found for it. Here are the way to it and the table of all."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, NamedTuple, TypeVar

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.problem import Problem
from mlu_patcher.pycode import signatures
from mlu_patcher.runtime.hook.imports import NotReady
from mlu_patcher.runtime.log import logger, warn_once
from mlu_patcher.runtime.objects.descriptors import has_own_name, inner
from mlu_patcher.runtime.objects.modules import helpers_of, top_package_of
from mlu_patcher.runtime.objects.places import (
    MISSING,
    Address,
    AttributePlace,
    EntryPlace,
    LivePlace,
    is_module,
    namespace,
)
from mlu_patcher.runtime.references.sweep import Sweeper
from mlu_patcher.runtime.refusal import PatchRefusal, describe
from mlu_patcher.runtime.slots.layers import BuiltLayer, LayerBuilder, call_replacement, raise_or_warn
from mlu_patcher.runtime.targets import used_early
from mlu_patcher.runtime.targets.base import Layer
from mlu_patcher.runtime.targets.kinds import kind_of

_T = TypeVar("_T")


# The way from a module to the place that a patch names.


class Arrival(NamedTuple):
    """A module that is there to be patched."""

    module: object
    began_at: int | None  # When its import began. None if others may have used it since: the patch is late.


class NoSuchOwner(Exception):
    """The class or table that would hold the target is not there."""


class Route(NamedTuple):
    """A module and a target's name in it, which can be followed to the place at any time."""

    module: object
    target: Target
    key: Hashable  # The object itself, where the target's key names one.

    def place(self) -> LivePlace:
        *_, owner = self.module, *self.owners()
        attribute = AttributePlace(owner, self.target.name)
        if self.target.key is None:
            return attribute
        entry = EntryPlace(attribute, self.key)
        table = entry.owner
        if table is MISSING:
            raise NoSuchOwner(f"`{self.target.module}` has no `{'.'.join(self.target.path)}`")
        if not isinstance(table, Mapping) and not (hasattr(table, "__setitem__") and hasattr(table, "keys")):
            raise NoSuchOwner(f"`{self.target.name}` is a {type(table).__name__}, not a mapping")
        return entry

    def owners(self) -> Iterator[Any]:
        """The classes, objects and modules between the module and the last name."""
        owner = self.module
        for depth, name in enumerate(self.target.path[:-1], 1):
            owner = _attribute_or_submodule(owner, name)
            if owner is MISSING:
                raise NoSuchOwner(f"`{self.target.module}` has no `{'.'.join(self.target.path[:depth])}`")
            yield owner


def defining_name(place: LivePlace, patch: Patch) -> Target | None:
    """The name under which an edit would have the same target. Read before any patch has changed the place."""
    if place.in_class:
        return Target(str(place.owner.__module__), (*place.owner.__qualname__.split("."), patch.target.name))
    if not place.in_module:
        return None
    value = place.visible()
    if patch.scope == "everywhere" and callable(value) and has_own_name(value):
        return Target(value.__module__, tuple(value.__qualname__.split(".")))
    return Target(str(namespace(place.owner).get("__name__")), (patch.target.name,))


def other_package_defining(value: Any, package: str) -> str | None:
    """The package that defines a module, or a class or function with a name of its own, unless it is `package`."""
    if is_module(value):
        defining = top_package_of(namespace(value).get("__name__"))
        return defining if defining != package else None
    defining = top_package_of(getattr(value, "__module__", package)) if callable(value) else package
    return defining if defining != package and has_own_name(value) else None


def _attribute_or_submodule(owner: Any, name: str) -> Any:
    found = AttributePlace(owner, name).get()
    is_package = is_module(owner) and "__path__" in namespace(owner)
    if found is MISSING and is_package and find_spec(f"{owner.__name__}.{name}"):
        return import_module(f"{owner.__name__}.{name}")
    return found


# Slots


class SlotServices(NamedTuple):
    """What all slots share."""

    sweeper: Sweeper
    builder: LayerBuilder
    load_now: Callable[["TargetSlot"], None]
    fail: Callable[[PatchRefusal], None]


class Membership(NamedTuple):
    """How one patch came to the slot."""

    route: Route
    is_late: bool  # Other code may have used the target before the patch was there.
    warnings: list[Problem]


class TargetSlot:
    """One target, the patches that have been found for it, and the layers that are in force."""

    def __init__(self, place: LivePlace, first: Patch, services: SlotServices) -> None:
        self.sweeper, self._services = services.sweeper, services
        self.target = kind_of(place, first)(place, first, self)
        self.defining_name = defining_name(place, first)
        self.patches: list[Patch] = []
        self.is_settled = False  # The layers are those that the patches ask for.
        self.lock = threading.RLock()
        self.loading_threads: set[int] = set()
        # These outlast a patch's absence, so that it comes back from `disabled()` just as it was.
        self.memberships: dict[Patch, Membership] = {}
        self._built: dict[Patch, BuiltLayer] = {}
        self._calls_made: set[Patch] = set()
        self._returned: set[Patch] = set()
        self._delayed: set[Patch] = set()  # They came in time, but could not go in when their module ended.
        self._stack: list[BuiltLayer] = []  # What the target shows, bottom first.
        self._has_been_installed = False
        self._is_fresh = True

    @property
    def layers(self) -> list[Layer]:
        return [built.layer for built in self._stack]

    @property
    def can_wait(self) -> bool:
        """Whether everyone who reaches for the target meanwhile will still get the patches."""
        needs_loading = all(patch.action.installs and patch.replacement for patch in self.patches)
        return needs_loading and not self._has_been_installed and self.target.can_wait

    def has_applied(self, patch: Patch) -> bool:
        return patch in self._calls_made or any(built.layer.patch is patch for built in self._stack)

    def warn_about(self, patch: Patch) -> list[Problem]:
        """The warnings about a patch that is in. Each is logged the first time."""
        warnings = list(self.memberships[patch].warnings)
        if built := self._built.get(patch):
            warnings += built.warnings
        for problem in warnings:
            warn_once(f"{patch.location}: the patch on `{patch.target}`: {problem.code}: {problem}")
        return warnings

    def load_patches(self) -> None:
        if not self.is_settled:
            self._services.load_now(self)

    def report_problem(self, patch: Patch, problem: Problem) -> None:
        if patch in self._returned:
            self._warn_instead(patch, [problem])
            return
        try:
            raise_or_warn(patch, [problem])
        except PatchRefusal as refusal:
            self._services.fail(refusal)

    def join(self, patch: Patch, membership: Membership) -> None:
        self.patches.append(patch)
        self.memberships.setdefault(patch, membership)
        self._is_fresh = self._is_fresh and not membership.is_late
        self.reopen([patch])

    def leave(self, patches: Sequence[Patch]) -> None:
        self.patches = [patch for patch in self.patches if patch not in patches]

    def reopen(self, expected: Sequence[Patch]) -> None:
        """The layers are to be worked out again, probably with these patches."""
        self.is_settled = False
        for patch in expected:
            if patch.action.installs:
                self.sweeper.reserved.add(self.target.place.address)
                _refusing_on_error(patch, self.target.await_patch, patch)

    def note_delay(self) -> None:
        """The patches could not go in when their module ended."""
        self._is_fresh = False
        if not self.can_wait:
            for patch in self.patches:
                if not self.has_applied(patch):
                    if not self.memberships[patch].is_late:
                        self._delayed.add(patch)
                    self.memberships[patch] = self.memberships[patch]._replace(is_late=True)

    def install(self, loaded: Sequence[tuple[Patch, Any]], applies: Callable[[Patch], bool]) -> None:
        """Make these patches, with their replacements, the ones in force."""
        for patch in (patch for patch, _ in loaded if patch in self._delayed):
            self._delayed.remove(patch)
            if not (self.target.is_known_by_identity and patch.action.installs):  # Those are exchanged where they are.
                raise_or_warn(patch, used_early.by_other_modules(patch, self.memberships[patch].route.module))
        stack = self._build_stack([(patch, value) for patch, value in loaded if patch.action.installs])
        self._publish(stack)
        self._stack, self._has_been_installed, self.is_settled = stack, True, True
        if not stack:
            self.sweeper.reserved.discard(self.target.place.address)
        for patch, replacement in loaded:
            if not patch.action.installs and patch not in self._calls_made:
                self._call(patch, replacement)
            self.warn_about(patch)
        # Loading a replacement can import a module that names the same target.
        installed = [patch for patch, _ in loaded]
        self.is_settled = all(patch in installed or not applies(patch) for patch in self.patches)

    def after_fork(self) -> None:
        self.lock = threading.RLock()
        self.loading_threads &= {threading.get_ident()}

    def collect_saved_originals_in(self, helper: str) -> None:
        """Exchange what a helper has saved. It was imported while the patches were in, so it saved their value."""
        for index, built in enumerate(self._stack):
            replacement_module = built.saved_originals.replacement_module
            if replacement_module and helper != replacement_module and helper in helpers_of(replacement_module):
                lower = [below.saved_originals for below in self._stack[:index]]
                built.saved_originals.collect(built.replacement, lower, helper=helper)

    def _build_stack(self, wanted: Sequence[tuple[Patch, Any]]) -> list[BuiltLayer]:
        """The layers for these patches, bottom first.

        A layer is built once for what lies beneath it, since its decorator expects to be called once.
        """
        stack: list[BuiltLayer] = []
        for patch, _ in wanted:
            if (known := self._reusable(patch, stack)) is None:
                break
            stack.append(known)
        for built in reversed(self._built.values()):
            if not any(built is kept for kept in stack):
                built.saved_originals.undo()
        for built in stack:
            built.saved_originals.redo()
            if built.layer not in self.layers:
                self._recheck_reenabled(built.layer)
        for patch, replacement in wanted[len(stack) :]:
            self._built[patch] = _refusing_on_error(
                patch, self._services.builder.build, patch, replacement, self.target, stack
            )
            stack.append(self._built[patch])
        return stack

    def _recheck_reenabled(self, layer: Layer) -> None:
        """Warn of what happened while a patch was disabled, such as a new subclass of the old class."""
        self._returned.add(layer.patch)
        problems = self.target.problems(layer.patch, layer.raw, layer.beneath)
        self._warn_instead(layer.patch, [problem for problem in problems if problem.refuses])

    def _warn_instead(self, patch: Patch, problems: list[Problem]) -> None:
        """Log these problems as warnings. A patch that has been in is not refused for what a test did without it."""
        known = self.memberships[patch].warnings
        warnings = raise_or_warn(patch, [problem._replace(refuses=False) for problem in problems])
        known += [warning for warning in warnings if warning not in known]
        self.warn_about(patch)

    def _reusable(self, patch: Patch, lower: list[BuiltLayer]) -> BuiltLayer | None:
        built = self._built.get(patch)
        beneath = lower[-1].layer.raw if lower else self.target.pristine
        if built and built.layer.beneath is beneath and built.under_tracking == self._services.builder.calls.is_on:
            return built
        return None

    def _publish(self, stack: list[BuiltLayer]) -> None:
        layers = [built.layer for built in stack]
        try:
            self.target.publish(layers, is_fresh=self._is_fresh and not self._has_been_installed)
        except Exception as error:  # The class or table that holds the target can refuse in any way.
            if layers:
                raise _cannot_change(layers[-1].patch, error) from error
            logger.warning("`%s` cannot be put back: %s", self.target.name, describe(error))

    def _call(self, patch: Patch, replacement: Any) -> None:
        self.memberships[patch].warnings.extend(raise_or_warn(patch, self.target.problems_of_call()))
        result = call_replacement(patch, replacement, self.target.place.get())
        if isinstance(result, CoroutineType | GeneratorType | AsyncGeneratorType):
            getattr(result, "close", lambda: None)()
            raise_or_warn(patch, [signatures.NEVER_RUNS])
        self._calls_made.add(patch)


def _refusing_on_error(patch: Patch, step: Callable[..., _T], *arguments: Any) -> _T:
    """Run a step, and turn whatever goes wrong with the target into a refusal that names the patch's line."""
    try:
        return step(*arguments)
    except (PatchRefusal, NotReady, PatchError):
        raise
    except Exception as error:
        raise _cannot_change(patch, error) from error


def _cannot_change(patch: Patch, error: Exception) -> PatchRefusal:
    return PatchRefusal(patch, None, f"the target cannot be changed: {describe(error)}")


class SlotRegistry:
    """One slot for each target, under whichever of its names it is reached."""

    def __init__(self, services: SlotServices, is_planned: Callable[[Patch], bool]) -> None:
        self.slots_of: dict[Patch, list[TargetSlot]] = {}  # Several where its module was reloaded, the newest last.
        self._services, self._is_planned = services, is_planned
        self._by_address: dict[Address, TargetSlot] = {}
        self._by_form: dict[int, dict[TargetSlot, None]] = defaultdict(dict)  # By the id of what a target is or was.

    def slot_for(self, patch: Patch, place: LivePlace) -> TargetSlot:
        known = self._by_address.get(place.address)
        if known and not known.target.is_intact:  # Its module was reloaded, or other code has overwritten it.
            known = None
        if known and known.patches:
            return known
        if patch.scope == "everywhere" and place.in_module and (source := self._slot_copied_to(place)):
            return source
        if known and not any(map(self._is_planned, known.memberships)):
            self._discard(known)
        elif known and known.target.original is place.visible():  # Its patches are only disabled.
            return known
        self._by_address[place.address] = TargetSlot(place, patch, self._services)
        return self._by_address[place.address]

    def slots_with_form(self, form_id: int) -> list[TargetSlot]:
        return list(self._by_form.get(form_id, ()))

    def holds(self, value: object) -> bool:
        """Whether one of our own patches has put this value in a target's place."""
        targets = (slot.target for slot in self._by_address.values() if slot.patches)
        return any(target.is_intact and target.place.own() is value for target in targets)

    def note_forms(self, slot: TargetSlot, forms: Iterable[object]) -> None:
        for form in forms:
            self._by_form[id(form)][slot] = None

    def all_slots(self) -> list[TargetSlot]:
        return list(self._by_address.values())

    def _discard(self, slot: TargetSlot) -> None:
        """Forget a slot, so that a test suite's many `applied()` do not pile up."""
        forms = [*slot.target.forms(), inner(slot.target.pristine)]
        for form in forms:
            self._by_form.get(id(form), {}).pop(slot, None)
        self._services.builder.originals.unwatch(form for form in forms if not self._by_form.get(id(form)))
        self._services.sweeper.forget(forms, slot.target.followers)

    def _slot_copied_to(self, place: LivePlace) -> TargetSlot | None:
        """The slot whose value this variable is a copy of."""
        value = place.visible()
        sources = [slot for slot in self.slots_with_form(id(value)) if _has_copy_at(slot, place, value)]
        same_name = [slot for slot in sources if slot.target.place.name == place.name]
        if same_name:
            return same_name[0]
        # Under another name, a replacement that serves two targets or is borrowed may be there in its own right.
        return sources[0] if len(sources) == 1 and not _is_borrowed(sources[0], value) else None


def _has_copy_at(slot: TargetSlot, place: LivePlace, value: Any) -> bool:
    target = slot.target
    if place.address == target.place.address or place.address in target.followers.exempt:
        return False
    return target.is_copy_of_it(value) and any(patch.scope == "everywhere" for patch in slot.patches)


def _is_borrowed(slot: TargetSlot, value: Any) -> bool:
    layer = slot.target.top_everywhere
    return layer is not None and value is inner(layer.shown) and not layer.is_exclusive and layer.author is None
