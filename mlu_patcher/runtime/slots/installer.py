"""Making each slot hold the patches that apply to its target."""

import threading
import time
from typing import Any, cast

from mlu_patcher.manifest import effects
from mlu_patcher.manifest.names import Reference
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.problem import Problem
from mlu_patcher.runtime.hook import imports
from mlu_patcher.runtime.hook.imports import NotReady
from mlu_patcher.runtime.hook.loading import PatchLoader
from mlu_patcher.runtime.log import logger
from mlu_patcher.runtime.objects.modules import top_package_of_scope
from mlu_patcher.runtime.objects.places import LivePlace, namespace
from mlu_patcher.runtime.references.originals import OriginalsFinder
from mlu_patcher.runtime.references.sweep import Sweeper
from mlu_patcher.runtime.refusal import PatchRefusal
from mlu_patcher.runtime.report.states import CallTracker, PatchStates
from mlu_patcher.runtime.slots.layers import LayerBuilder, raise_or_warn
from mlu_patcher.runtime.slots.selection import EditsIn, HiddenEdits, Selection
from mlu_patcher.runtime.slots.slot import (
    Arrival,
    Membership,
    NoSuchOwner,
    Route,
    SlotRegistry,
    SlotServices,
    TargetSlot,
    other_package_defining,
)
from mlu_patcher.runtime.targets.kinds import PendingAttribute

# A decorator may import what another thread is importing; rather run it twice than wait for ever.
_LOCK_PATIENCE = 2.0
_IMPORT_PATIENCE = 120.0


class SlotInstaller:
    """Finds each patch's slot, loads its replacement, and installs it or takes it out."""

    def __init__(
        self, states: PatchStates, loader: PatchLoader, calls: CallTracker, edits_in: EditsIn = lambda _: {}
    ) -> None:
        self.states, self.loader = states, loader
        self.sweeper = Sweeper()
        self.originals = OriginalsFinder()
        builder = LayerBuilder(self.originals, calls, loader.replacement)
        self.registry = SlotRegistry(SlotServices(self.sweeper, builder, self.load_now, states.fail), states.is_planned)
        self.selection = Selection(states, loader, HiddenEdits(states, edits_in))
        self._unsettled: list[TargetSlot] = []
        self._on_static_methods: list[tuple[TargetSlot, Patch]] = []

    def find_slot(self, patch: Patch, arrival: Arrival) -> TargetSlot | None:
        """Find the patch's target and add the patch to its slot. None if the patch is skipped."""
        try:
            route = Route(arrival.module, patch.target, self._key_of(patch))
            place = self.loader.run(patch, "looking for the target", lambda: self._look_at(route, patch))
        except PatchRefusal as refusal:
            if refusal.code != "target-missing":
                raise
            self.selection.skip_or_refuse(patch, refusal.code, refusal.reason)
            return None
        self._settle_base_that_gains(place)
        with self.sweeper.lock:
            slot = self.registry.slot_for(patch, place)
            if patch not in slot.patches:
                self._join(slot, patch, route, arrival)
        return slot

    def settle(self, slot: TargetSlot, *, can_wait: bool = False, despite_failure: bool = False) -> None:
        """Load and install the slot's patches, leaving out those that are refused. Can raise NotReady."""
        while not slot.is_settled and (despite_failure or not self.states.fatal):
            try:
                self._load_and_install(slot, can_wait=can_wait)
            except PatchRefusal as refusal:
                self.states.fail(refusal)
                slot.reopen([])

    def load_now(self, slot: TargetSlot) -> None:
        """Load a slot's patches at once, because its target is being called."""
        importer = next(reversed(imports.stack()), None)
        deadline = time.monotonic() + _IMPORT_PATIENCE
        while not slot.is_settled and not self.states.fatal:
            try:
                self.settle(slot)
            except NotReady as error:
                if _is_authors_own_call(importer):
                    break  # The replacement waits for the very import that calls, so the original must do.
                if importer or time.monotonic() > deadline:
                    self._fail_cycle(slot, importer or "another thread's import", error)
                time.sleep(0.01)
        self.follow_changes()
        if importer is None:  # Otherwise the copies forward until the import ends.
            self.sweeper.run()
        if failure := self.states.error_for(slot.target.name.package):
            raise failure

    def follow_changes(self) -> None:
        """Take out the patches that have gone out, and bring back those that they had kept out."""
        slots_of = self.registry.slots_of
        while changed := self.states.take_changes():
            slots = {slot: None for patch in changed for slot in slots_of.get(patch, ())}
            for patch in filter(self.states.is_dropped, changed):
                slots_of.pop(patch, None)
            for slot in slots:
                self._resettle(slot)

    def take_unsettled(self) -> list[TargetSlot]:
        """The slots that changed in the middle of an import, and need another turn."""
        slots, self._unsettled = self._unsettled, []
        return [slot for slot in slots if slot.patches]

    def recheck_static_methods(self) -> None:
        for slot, patch in self._on_static_methods:
            for problem in slot.target.later_problems(patch) if self.states.applies(patch) else ():
                slot.report_problem(patch, problem)
                break

    def helper_finished(self, name: str) -> None:
        forms = self.originals.forms_held_in(name)
        for slot in {slot: None for form in forms for slot in self.registry.slots_with_form(form)}:
            slot.collect_saved_originals_in(name)

    def after_fork(self) -> None:
        """Renew the locks, which another thread of the parent may have held."""
        self.sweeper.lock = threading.RLock()
        for slot in self.registry.all_slots():
            slot.after_fork()

    def _settle_base_that_gains(self, place: LivePlace) -> None:
        """Install first the patch that adds this attribute to a base class.

        The target may be inherited from a base that a patch is still adding it to. Its kind depends on that.
        """
        inherited = place.visible()
        if type(inherited) is PendingAttribute and inherited is not place.own():
            self.settle(cast(TargetSlot, inherited.target.host))

    def _key_of(self, patch: Patch) -> Any:
        key = patch.target.key
        return self.loader.load(patch, key, "target-missing") if isinstance(key, Reference) else key

    @staticmethod
    def _look_at(route: Route, patch: Patch) -> LivePlace:
        try:
            place = route.place()
        except NoSuchOwner as error:
            raise PatchRefusal(patch, "target-missing", str(error)) from None
        place.visible()  # A lazy export is imported here, where that can be retried.
        return place

    def _join(self, slot: TargetSlot, patch: Patch, route: Route, arrival: Arrival) -> None:
        warnings = raise_or_warn(patch, self._problems_of_route(slot, patch, route))
        self.registry.slots_of.setdefault(patch, []).append(slot)
        if type(slot.target.original) is staticmethod:
            self._on_static_methods = [pair for pair in self._on_static_methods if self.states.is_planned(pair[1])]
            self._on_static_methods.append((slot, patch))
        slot.join(patch, Membership(route, arrival.began_at is None, warnings))
        self.originals.watch(self._note_forms(slot), existing_since=arrival.began_at or 0)

    def _problems_of_route(self, slot: TargetSlot, patch: Patch, route: Route) -> list[Problem]:
        passed = list(route.owners())
        if slot.target.place.in_module and patch.scope == "everywhere" and callable(slot.target.original):
            passed.append(slot.target.original)
        serving = top_package_of_scope(namespace(route.module))  # Another patch's, if its module stands in.
        for value in passed if patch.action.installs else ():
            package = other_package_defining(value, patch.target.package)
            if package and package != serving and not self.sweeper.targets_served_by(value):
                return [effects.borrowed_from(package)]
        return []

    def _note_forms(self, slot: TargetSlot) -> list[object]:
        forms = slot.target.forms()
        self.registry.note_forms(slot, forms)
        return forms

    def _resettle(self, slot: TargetSlot) -> None:
        dropped = list(filter(self.states.is_dropped, slot.patches))
        self._warn_of_withdrawals(slot)
        slot.leave(dropped)
        wanted = list(filter(self.states.applies, slot.patches))
        if wanted and not slot.is_settled and not slot.layers:
            return  # Its turn is still to come.
        try:
            slot.reopen(wanted)
            self.settle(slot, despite_failure=True)
        except PatchRefusal as refusal:
            self.states.fail(refusal)
        except NotReady:
            self._unsettled.append(slot)

    def _warn_of_withdrawals(self, slot: TargetSlot) -> None:
        for patch in filter(slot.has_applied, slot.patches):
            subject = f"{patch.location}: the patch on `{patch.target}`"
            if not patch.action.installs and self.states.is_turned_off(patch):
                logger.warning("%s is turned off, but what its `%s` did stays", subject, patch.action)
            elif patch.action.installs and (need := self.states.unmet_need(patch)):
                logger.warning("%s is taken back: it %s", subject, need)

    def _load_and_install(self, slot: TargetSlot, *, can_wait: bool) -> None:
        thread = threading.get_ident()
        if thread in slot.loading_threads:
            raise NotReady("its replacement is still being loaded")
        slot.loading_threads.add(thread)
        try:
            loaded = [(patch, self.loader.replacement(patch)) for patch in self.selection.choose(slot)]
            for patch, replacement in loaded:
                if patch.action.receives_original and not slot.has_applied(patch):
                    self.loader.import_ahead_for(patch, replacement)
                if self.loader.resolve_lazy_imports(patch):
                    self.originals.forget_searches()
            self._wait_for_unfinished_helpers([patch for patch, _ in loaded], can_wait=can_wait)
            is_locked = slot.lock.acquire(timeout=_LOCK_PATIENCE)
            try:
                if not slot.is_settled:
                    slot.install(loaded, self.states.applies)
            finally:
                if is_locked:
                    slot.lock.release()
        finally:
            slot.loading_threads.discard(thread)
        self.originals.watch_fresh(self._note_forms(slot))

    def _wait_for_unfinished_helpers(self, patches: list[Patch], *, can_wait: bool) -> None:
        """Wait for half-imported helpers to save the original, or else look at what they have saved once they end."""
        for helper in (helper for patch in patches for helper in self.loader.unfinished_helpers(patch)):
            if can_wait:
                self.loader.wait_for(helper)
                raise NotReady(f"`{helper.__name__}` is still being imported")
            imports.when_finished(helper.__spec__, self.helper_finished)

    def _fail_cycle(self, slot: TargetSlot, user: str, error: NotReady) -> None:
        for patch in filter(self.states.applies, list(slot.patches)):
            cycle = f"import cycle: `{user}` uses the target while it is imported, but {error}"
            advice = f"move `{patch.replacement}` to a module that does not import `{user}`"
            self.states.fail(PatchRefusal(patch, None, f"{cycle}; {advice}"))


def _is_authors_own_call(importer: str | None) -> bool:
    """Whether the call comes from a replacement that we are loading, or from an import outside the patched packages."""
    if importer is None:
        return bool(imports.locked_by_this_thread())
    return importer == imports.PATCH_CODE
