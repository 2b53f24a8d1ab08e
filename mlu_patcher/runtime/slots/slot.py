"""One target and the patches that have been found for it."""

import threading
from collections.abc import Callable, Sequence
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, NamedTuple, TypeVar

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest import fit
from mlu_patcher.manifest.effects import Objection
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.hook.imports import NotReady
from mlu_patcher.runtime.log import logger, warn_once
from mlu_patcher.runtime.objects.modules import helpers_of
from mlu_patcher.runtime.objects.places import Place
from mlu_patcher.runtime.references.sweep import Sweeper
from mlu_patcher.runtime.refusal import Refusal, describe, refuse
from mlu_patcher.runtime.slots.layers import Built, LayerBuilder, call_replacement, weigh
from mlu_patcher.runtime.slots.route import Route, defining_name
from mlu_patcher.runtime.targets import used_early
from mlu_patcher.runtime.targets.kinds import kind_of
from mlu_patcher.runtime.targets.layer import Layer

_T = TypeVar("_T")


class Services(NamedTuple):
    """What all slots share."""

    sweeper: Sweeper
    builder: LayerBuilder
    load_now: Callable[["Slot"], None]
    fail: Callable[[Refusal], None]


class Membership(NamedTuple):
    """How one patch came to the slot."""

    route: Route
    is_late: bool  # Other code may have used the target before the patch was there.
    warnings: list[Objection]


class Slot:
    def __init__(self, place: Place, first: Patch, services: Services) -> None:
        self.sweeper, self._services = services.sweeper, services
        self.target = kind_of(place, first)(place, first, self)
        self.defining_name = defining_name(place, first)
        self.patches: list[Patch] = []
        self.is_settled = False  # The layers are those that the patches ask for.
        self.lock = threading.RLock()
        self.loading_threads: set[int] = set()
        # These outlast a patch's absence, so that it comes back from `disabled()` just as it was.
        self.memberships: dict[Patch, Membership] = {}
        self._built: dict[Patch, Built] = {}
        self._calls_made: set[Patch] = set()
        self._returned: set[Patch] = set()
        self._delayed: set[Patch] = set()  # They came in time, but could not go in when their module ended.
        self._stack: list[Built] = []  # What the target shows, bottom first.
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

    def warn_about(self, patch: Patch) -> list[Objection]:
        """The warnings about a patch that is in. Each is logged the first time."""
        warnings = list(self.memberships[patch].warnings)
        if built := self._built.get(patch):
            warnings += built.warnings
        for objection in warnings:
            warn_once(f"{patch.location}: the patch on `{patch.target}`: {objection.code}: {objection}")
        return warnings

    def load_patches(self) -> None:
        if not self.is_settled:
            self._services.load_now(self)

    def object_to(self, patch: Patch, objection: Objection) -> None:
        if patch in self._returned:
            self._warn_instead(patch, [objection])
            return
        try:
            weigh(patch, [objection])
        except Refusal as refusal:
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
                _blaming(patch, self.target.await_patch, patch)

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
                weigh(patch, used_early.by_other_modules(patch, self.memberships[patch].route.module))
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

    def collect_savings_in(self, helper: str) -> None:
        """A module has been imported while the patches were in, so what it saved is their value."""
        for index, built in enumerate(self._stack):
            home = built.savings.home
            if home and helper != home and helper in helpers_of(home):
                lower = [below.savings for below in self._stack[:index]]
                built.savings.collect(built.replacement, lower, helper=helper)

    def _build_stack(self, wanted: Sequence[tuple[Patch, Any]]) -> list[Built]:
        """A layer is built once for what lies beneath it, since its decorator expects to be called once."""
        stack: list[Built] = []
        for patch, _ in wanted:
            if (known := self._reusable(patch, stack)) is None:
                break
            stack.append(known)
        for built in reversed(self._built.values()):
            if not any(built is kept for kept in stack):
                built.savings.undo()
        for built in stack:
            built.savings.redo()
            if built.layer not in self.layers:
                self._welcome_back(built.layer)
        for patch, replacement in wanted[len(stack) :]:
            self._built[patch] = _blaming(patch, self._services.builder.build, patch, replacement, self.target, stack)
            stack.append(self._built[patch])
        return stack

    def _welcome_back(self, layer: Layer) -> None:
        """While it was out, the program may have subclassed the old class, say."""
        self._returned.add(layer.patch)
        objections = self.target.objections(layer.patch, layer.raw, layer.beneath)
        self._warn_instead(layer.patch, [objection for objection in objections if objection.refuses])

    def _warn_instead(self, patch: Patch, objections: list[Objection]) -> None:
        """A patch that has been in is not refused for what a test did without it."""
        known = self.memberships[patch].warnings
        warnings = weigh(patch, [objection._replace(refuses=False) for objection in objections])
        known += [warning for warning in warnings if warning not in known]
        self.warn_about(patch)

    def _reusable(self, patch: Patch, lower: list[Built]) -> Built | None:
        built = self._built.get(patch)
        beneath = lower[-1].layer.raw if lower else self.target.pristine
        if built and built.layer.beneath is beneath and built.under_tracking == self._services.builder.calls.is_on:
            return built
        return None

    def _publish(self, stack: list[Built]) -> None:
        layers = [built.layer for built in stack]
        try:
            self.target.publish(layers, is_fresh=self._is_fresh and not self._has_been_installed)
        except Exception as error:  # The class or table that holds the target can refuse in any way.
            if layers:
                raise _cannot_change(layers[-1].patch, error) from error
            logger.warning("`%s` cannot be put back: %s", self.target.name, describe(error))

    def _call(self, patch: Patch, replacement: Any) -> None:
        self.memberships[patch].warnings.extend(weigh(patch, self.target.objections_to_call()))
        result = call_replacement(patch, replacement, self.target.place.get())
        if isinstance(result, CoroutineType | GeneratorType | AsyncGeneratorType):
            getattr(result, "close", lambda: None)()
            refuse(patch, *fit.NEVER_RUNS)
        self._calls_made.add(patch)


def _blaming(patch: Patch, step: Callable[..., _T], *arguments: Any) -> _T:
    """Whatever goes wrong with a target is a refusal of the patch, which names its line."""
    try:
        return step(*arguments)
    except (Refusal, NotReady, PatchError):
        raise
    except Exception as error:
        raise _cannot_change(patch, error) from error


def _cannot_change(patch: Patch, error: Exception) -> Refusal:
    return Refusal(patch, None, f"the target cannot be changed: {describe(error)}")
