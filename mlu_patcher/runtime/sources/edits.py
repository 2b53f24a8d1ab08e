"""Keeping each module's source in step with the edits that the ledger says apply."""

import sys
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.machinery import SourceFileLoader
from typing import Any

from mlu_patcher.editing.outcomes import EditOutcome, Remark
from mlu_patcher.manifest.locate import find_module
from mlu_patcher.manifest.patch import Patch, by_module
from mlu_patcher.runtime.hook import imports
from mlu_patcher.runtime.hook.imports import NotReady
from mlu_patcher.runtime.log import warn_once
from mlu_patcher.runtime.objects.modules import Variables
from mlu_patcher.runtime.objects.places import namespace
from mlu_patcher.runtime.refusal import Refusal
from mlu_patcher.runtime.report.calls import CallTracker
from mlu_patcher.runtime.slots.selection import Selection
from mlu_patcher.runtime.sources import ahead, shown_text
from mlu_patcher.runtime.sources.edited_module import EditedModule, NoSource
from mlu_patcher.runtime.sources.using import HiddenVariables

TOO_LATE = "turn the patch on before that module is imported, as MLU_PATCHER_PATH does"


class Edits:
    def __init__(self, selection: Selection, calls: CallTracker) -> None:
        self._selection, self._ledger, self._calls = selection, selection.ledger, calls
        self._variables = HiddenVariables(selection.loader, self._ledger, calls)
        self.modules: dict[str, EditedModule] = {}
        self._planned: dict[str, list[Patch]] = {}
        self._matched: dict[str, EditedModule] = {}  # At start-up, and not imported yet.
        self._followed: dict[str, int] = {}  # The ledger's generation that each module has followed.
        self._lock = threading.RLock()

    def adopt(self, active: Iterable[Patch]) -> None:
        self._planned = by_module(patch for patch in active if patch.action.edits_source)

    def module_with(self, patch: Patch) -> EditedModule | None:
        """The module in which the patch is in force."""
        module = self.modules.get(patch.target.module)
        return module if module and patch in module.patches else None

    def in_force_in(self, name: str) -> Mapping[Patch, EditOutcome]:
        return self.modules[name].patches if name in self.modules else {}

    def after_fork(self) -> None:
        self._lock = threading.RLock()

    # Before a module runs

    def match_ahead(self, names: Iterable[str]) -> None:
        """Refuse now what would be refused when these modules are imported."""
        for name in (name for name in names if name in self._planned and name not in sys.modules):
            file = find_module(name)
            if file is None or not file.is_file():  # What is amiss with it shows when it is looked for.
                continue
            with suppress(NoSource, NotReady):
                module = self._matched[name] = EditedModule(name, SourceFileLoader(name, str(file)), self._calls.wants)
                self._refuse_misfits_ahead(module)

    def _refuse_misfits_ahead(self, module: EditedModule) -> None:
        while not self._ledger.fatal:
            refused = ahead.certain_refusal(module, self._planned[module.name], self._selection)
            if refused is None:
                return
            try:
                was_decided = self._selection.is_decided(refused[0])
                if self._selection.conditions_hold(refused[0]) and was_decided:
                    self._refuse(*refused)
            except Refusal as refusal:
                self._ledger.fail(refusal)

    def prepare(self, name: str, loader: Any) -> EditedModule | None:
        """Have the loader give the module's edited code. None if it has no edits."""
        if earlier := self.modules.pop(name, None):  # It is being reloaded.
            shown_text.forget(earlier.upstream.file)
        self._followed.pop(name, None)
        if name not in self._planned:
            return None
        try:
            module = self._open(name, loader)
            patches = self._that_fit(module) if module else []
        except NotReady:  # A `when` needs this very module, so the edits go in after it has run.
            return None
        if module is None or not patches:
            return None
        module.run_with(patches)
        return module

    def _that_fit(self, module: EditedModule) -> list[Patch]:
        """Each refusal can take out the patches that need that one, or bring back one that it overrode."""
        while not self._ledger.fatal:
            patches = self._chosen(module.name)
            refused = module.first_refusal(patches) if patches else None
            if refused is None:
                return patches
            self._refuse(*refused)
        return []

    def start(self, module: EditedModule, scope: Variables) -> None:
        module.scope = scope
        self.modules[module.name], self._followed[module.name] = module, self._ledger.generation
        self._equip(module)

    @contextmanager
    def running(self, module: EditedModule, scope: Variables) -> Iterator[None]:
        self.start(module, scope)
        try:
            yield
        except BaseException:
            self.modules.pop(module.name, None)
            raise
        module.note_what_it_made()
        self.confirm(module)

    def confirm(self, module: EditedModule) -> None:
        for patch, remark in list(module.never_run()):
            self._refuse(patch, remark)

    # After it has run

    def catch_up(self) -> bool:
        """Follow the ledger in the modules that have run, and load `using` names. Returns whether it did anything."""
        names = self._planned.keys() | self.modules.keys()
        due = sorted(name for name in names if self._followed.get(name) != self._ledger.generation)
        followed = [name for name in due if self._has_run(name) and self._follow(name)]
        return self._variables.load_names() or bool(followed)

    def why_lasting(self, leaving: Collection[Patch]) -> dict[Patch, str]:
        """Those of these patches that their modules could no longer do without."""
        reasons = {}
        for module in filter(None, dict.fromkeys(map(self.module_with, leaving))):
            reasons.update(module.why_lasting(leaving))
        return reasons

    def _has_run(self, name: str) -> bool:
        module = sys.modules.get(name)
        if module is None or imports.is_watched(name):
            return module is None and name in self.modules  # As `python -m` runs it.
        if imports.is_unfinished(module) and name not in self.modules:
            self._selection.loader.wait_for(module)
            return False
        return True

    def _follow(self, name: str) -> bool:
        generation = self._ledger.generation
        try:
            module = self.modules.get(name) or self._open_late(name)
            wanted = self._chosen(name)
        except NotReady:
            return False
        with self._lock:
            if module and not module.is_running_with(wanted):
                self._change(module, wanted)
        self._followed[name] = generation
        return True

    def _open_late(self, name: str) -> EditedModule | None:
        scope = namespace(sys.modules[name])
        module = self._open(name, getattr(scope.get("__spec__"), "loader", None))
        if module:
            module.scope, self.modules[name] = scope, module
        return module

    def _change(self, module: EditedModule, wanted: list[Patch]) -> None:
        wanted = [patch for patch in wanted if patch in module.patches or not self._yields(patch, module)]
        if module.obstacle_to(wanted):
            wanted = self._as_many_as_possible(module, wanted)
        is_new = not set(wanted) <= set(module.patches)
        module.change_to(wanted, before=lambda: self._equip(module))
        if is_new:
            self._selection.burials.reconsider()

    def _yields(self, patch: Patch, module: EditedModule) -> bool:
        intruders = module.intruders(patch) if "displaced" in patch.ignore else []
        for intruder in intruders:
            self._ledger.drop(patch, "skipped", f"{intruder.name} took the target's place first")
        return bool(intruders)

    def _as_many_as_possible(self, module: EditedModule, wanted: list[Patch]) -> list[Patch]:
        """The patches that must stay, with those of the wanted ones that can still go in."""
        lasting = module.why_lasting([patch for patch in module.patches if patch not in wanted])
        for patch, reason in lasting.items():
            warn_once(f"{patch.location}: the patch on `{patch.target}` is turned off, but its edits stay: {reason}")
        kept = [patch for patch in module.patches if patch in wanted or patch in lasting]
        order = self._ledger.plan.relations.order
        for patch in (patch for patch in wanted if patch not in module.patches):
            with_it = sorted([*kept, patch], key=lambda one: order.get(one, -1))
            refused = module.first_refusal(with_it)
            if refused and refused[0] is patch:
                self._refuse(*refused)
            elif obstacle := module.obstacle_to(with_it):
                message = f"`{module.name}` has been imported already, and {obstacle}; {TOO_LATE}"
                self._ledger.fail(Refusal(patch, "stale-reference", message))
            else:
                kept = with_it
        return kept

    # Both

    def _chosen(self, name: str) -> list[Patch]:
        return self._selection.choose_edits(self._planned.get(name, []))

    def _open(self, name: str, loader: Any) -> EditedModule | None:
        patches = self._chosen(name)
        try:
            module = EditedModule(name, loader, self._calls.wants) if patches else None
        except NoSource as error:
            for patch in patches:
                self._ledger.fail(Refusal(patch, None, str(error)))
            return None
        matched = self._matched.pop(name, None)
        if module and matched:
            module.reuse_editions_of(matched)
        return module

    def _refuse(self, patch: Patch, remark: Remark) -> None:
        if patch.is_skipped_by(remark.code):
            self._ledger.drop(patch, "skipped", f"{remark.message} (ignore: {remark.code})")
        else:
            self._ledger.fail(Refusal(patch, remark.code, str(remark), remark.location_in(patch)))

    def _equip(self, module: EditedModule) -> None:
        """Give the module what its new code needs."""
        for patch in module.patches:
            self._variables.bind(patch, module.scope, is_tracked=patch in module.tracked)
