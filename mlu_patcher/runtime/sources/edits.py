"""Keeping each module's source in step with the edits that apply."""

import builtins
import sys
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

from mlu_patcher.edits.outcomes import NOTE_CALL, EditOutcome, EditProblem, using_variable
from mlu_patcher.manifest.locate import find_module
from mlu_patcher.manifest.patch import Patch, by_module
from mlu_patcher.runtime.hook import imports
from mlu_patcher.runtime.hook.imports import NotReady
from mlu_patcher.runtime.hook.loading import PatchLoader
from mlu_patcher.runtime.log import warn_once
from mlu_patcher.runtime.objects.modules import Variables, forget_source
from mlu_patcher.runtime.objects.places import namespace
from mlu_patcher.runtime.refusal import PatchRefusal
from mlu_patcher.runtime.report.states import CallTracker, PatchStates
from mlu_patcher.runtime.slots.selection import Selection
from mlu_patcher.runtime.sources.edited_module import LiveEditedModule, NoSource

TOO_LATE = "turn the patch on before that module is imported, as MLU_PATCHER_PATH does"


class SourceEdits:
    """Gives each module its edits before it runs, and follows later changes of the plan."""

    def __init__(self, selection: Selection, calls: CallTracker) -> None:
        self._selection, self._states, self._calls = selection, selection.states, calls
        self._variables = HiddenVariables(selection.loader, self._states, calls)
        self.modules: dict[str, LiveEditedModule] = {}
        self._planned: dict[str, list[Patch]] = {}
        self._matched: dict[str, LiveEditedModule] = {}  # At start-up, and not imported yet.
        self._followed: dict[str, int] = {}  # The generation of the patches' states that each module has followed.
        self._lock = threading.RLock()

    def adopt(self, active: Iterable[Patch]) -> None:
        self._planned = by_module(patch for patch in active if patch.action.edits_source)

    def module_with(self, patch: Patch) -> LiveEditedModule | None:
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
                module = self._matched[name] = LiveEditedModule(
                    name, SourceFileLoader(name, str(file)), self._calls.wants
                )
                self._refuse_mismatches_ahead(module)

    def _refuse_mismatches_ahead(self, module: LiveEditedModule) -> None:
        while not self._states.fatal:
            refused = _certain_refusal(module, self._planned[module.name], self._selection)
            if refused is None:
                return
            try:
                was_decided = self._selection.is_decided(refused[0])
                if self._selection.conditions_hold(refused[0]) and was_decided:
                    self._refuse(*refused)
            except PatchRefusal as refusal:
                self._states.fail(refusal)

    def prepare(self, name: str, loader: Any) -> LiveEditedModule | None:
        """Have the loader give the module's edited code. None if it has no edits."""
        if earlier := self.modules.pop(name, None):  # It is being reloaded.
            forget_source(earlier.upstream.file)
        self._followed.pop(name, None)
        if name not in self._planned:
            return None
        try:
            module = self._open(name, loader)
            patches = self._patches_that_fit(module) if module else []
        except NotReady:  # A `when` needs this very module, so the edits go in after it has run.
            return None
        if module is None or not patches:
            return None
        module.run_with(patches)
        return module

    def _patches_that_fit(self, module: LiveEditedModule) -> list[Patch]:
        """The module's patches whose edits all match, after refusing the others.

        Each refusal can take out the patches that need that one, or bring back one that it overrode.
        """
        while not self._states.fatal:
            patches = self._chosen(module.name)
            refused = module.first_refusal(patches) if patches else None
            if refused is None:
                return patches
            self._refuse(*refused)
        return []

    def start(self, module: LiveEditedModule, scope: Variables) -> None:
        module.scope = scope
        self.modules[module.name], self._followed[module.name] = module, self._states.generation
        self._bind_variables(module)

    @contextmanager
    def running(self, module: LiveEditedModule, scope: Variables) -> Iterator[None]:
        self.start(module, scope)
        try:
            yield
        except BaseException:
            self.modules.pop(module.name, None)
            raise
        module.remember_definitions()
        self.confirm(module)

    def confirm(self, module: LiveEditedModule) -> None:
        for patch, remark in list(module.never_run()):
            self._refuse(patch, remark)

    # After it has run

    def catch_up(self) -> bool:
        """Update the edits of modules that have run, and load `using` names. Returns whether it did anything."""
        names = self._planned.keys() | self.modules.keys()
        due = sorted(name for name in names if self._followed.get(name) != self._states.generation)
        followed = [name for name in due if self._has_run(name) and self._follow(name)]
        return self._variables.load_names() or bool(followed)

    def why_irreversible(self, leaving: Collection[Patch]) -> dict[Patch, str]:
        """Those of these patches that their modules could no longer do without."""
        reasons = {}
        for module in filter(None, dict.fromkeys(map(self.module_with, leaving))):
            reasons.update(module.why_irreversible(leaving))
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
        generation = self._states.generation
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

    def _open_late(self, name: str) -> LiveEditedModule | None:
        scope = namespace(sys.modules[name])
        module = self._open(name, getattr(scope.get("__spec__"), "loader", None))
        if module:
            module.scope, self.modules[name] = scope, module
        return module

    def _change(self, module: LiveEditedModule, wanted: list[Patch]) -> None:
        wanted = [patch for patch in wanted if patch in module.patches or not self._skip_if_overwritten(patch, module)]
        if module.obstacle_to(wanted):
            wanted = self._as_many_as_possible(module, wanted)
        is_new = not set(wanted) <= set(module.patches)
        module.change_to(wanted, before=lambda: self._bind_variables(module))
        if is_new:
            self._selection.hidden_edits.reconsider()

    def _skip_if_overwritten(self, patch: Patch, module: LiveEditedModule) -> bool:
        overwriters = module.overwriters(patch) if "displaced" in patch.ignore else []
        for overwriter in overwriters:
            self._states.drop(patch, "skipped", f"{overwriter.name} took the target's place first")
        return bool(overwriters)

    def _as_many_as_possible(self, module: LiveEditedModule, wanted: list[Patch]) -> list[Patch]:
        """The patches that must stay, with those of the wanted ones that can still go in."""
        irreversible = module.why_irreversible([patch for patch in module.patches if patch not in wanted])
        for patch, reason in irreversible.items():
            warn_once(f"{patch.location}: the patch on `{patch.target}` is turned off, but its edits stay: {reason}")
        kept = [patch for patch in module.patches if patch in wanted or patch in irreversible]
        order = self._states.plan.relations.order
        for patch in (patch for patch in wanted if patch not in module.patches):
            with_it = sorted([*kept, patch], key=lambda one: order.get(one, -1))
            refused = module.first_refusal(with_it)
            if refused and refused[0] is patch:
                self._refuse(*refused)
            elif obstacle := module.obstacle_to(with_it):
                message = f"`{module.name}` has been imported already, and {obstacle}; {TOO_LATE}"
                self._states.fail(PatchRefusal(patch, "stale-reference", message))
            else:
                kept = with_it
        return kept

    # Both

    def _chosen(self, name: str) -> list[Patch]:
        return self._selection.choose_edits(self._planned.get(name, []))

    def _open(self, name: str, loader: Any) -> LiveEditedModule | None:
        patches = self._chosen(name)
        try:
            module = LiveEditedModule(name, loader, self._calls.wants) if patches else None
        except NoSource as error:
            for patch in patches:
                self._states.fail(PatchRefusal(patch, None, str(error)))
            return None
        matched = self._matched.pop(name, None)
        if module and matched:
            module.reuse_edited_sources_of(matched)
        return module

    def _refuse(self, patch: Patch, remark: EditProblem) -> None:
        if patch.is_skipped_by(remark.code):
            self._states.drop(patch, "skipped", f"{remark.message} (ignore: {remark.code})")
        else:
            self._states.fail(PatchRefusal(patch, remark.code, str(remark), remark.location_in(patch)))

    def _bind_variables(self, module: LiveEditedModule) -> None:
        """Give the module what its new code needs."""
        for patch in module.patches:
            self._variables.bind(patch, module.scope, is_tracked=patch in module.tracked)


# Matching edits at start-up, so that one in a module which loads later does not wait for a request to fail.


def _certain_refusal(
    module: LiveEditedModule, planned: Sequence[Patch], selection: Selection
) -> tuple[Patch, EditProblem] | None:
    """An edit that fails whatever the other patches' predicates will say, since those are asked when the module loads.

    Its own predicate has yet to be asked.
    """
    states = selection.states
    overrides = states.plan.relations.overrides
    may_give_way = {earlier for later in filter(states.applies, overrides) for earlier in overrides[later]}
    patches = [patch for patch in planned if states.applies(patch) and patch not in may_give_way]
    for trial, subjects in _trials(patches, [patch for patch in patches if selection.is_decided(patch)]):
        refused = module.first_refusal(trial)
        if refused is None or refused[0] not in subjects:
            continue
        with_all = [patch for patch in planned[: planned.index(refused[0]) + 1] if states.applies(patch)]
        if set(with_all) <= set(trial) or module.first_refusal(with_all):
            return refused
    return None


def _trials(patches: list[Patch], decided: list[Patch]) -> Iterator[tuple[list[Patch], list[Patch]]]:
    """Each list of patches to try together, with those that it is about."""
    if decided:
        yield decided, decided
    by_condition: dict[object, list[Patch]] = {}
    for patch in (patch for patch in patches if patch not in decided):
        by_condition.setdefault((*patch.predicates, *patch.needs), []).append(patch)
    for group in by_condition.values():
        yield [patch for patch in patches if patch in decided or patch in group], group


class HiddenVariables:
    """The hidden variables through which edits' new code reaches its `using` names.

    Each is a module, because `torch.compile` and Triton both follow a module's attributes. A name is loaded when the
    outermost import ends, or when the new code first reads it if that is sooner.
    """

    def __init__(self, loader: PatchLoader, states: PatchStates, calls: CallTracker) -> None:
        self._loader, self._states, self._calls = loader, states, calls
        self._holders: dict[Patch, ModuleType] = {}
        self._unloaded: list[Patch] = []

    def bind(self, patch: Patch, scope: Variables, *, is_tracked: bool) -> None:
        """Give the module the patch's hidden variable.

        A variable is never taken out again, since a call that is under way may still read it.
        """
        if not patch.using and not is_tracked:
            return
        if patch not in self._holders:
            self._holders[patch] = ModuleType(using_variable(patch))
            vars(self._holders[patch])["__getattr__"] = partial(self._load_for_new_code, patch)
        holder = scope[using_variable(patch)] = self._holders[patch]
        # `python -m` runs a module that its package has imported already once more, out of our sight.
        vars(builtins)[using_variable(patch)] = holder
        if is_tracked:
            vars(holder).setdefault(NOTE_CALL, self._calls.call_recorder_for(patch))
        self._unloaded.append(patch)

    def load_names(self) -> bool:
        """Load the `using` names, so that a broken one is refused at once. Returns whether any patch was dealt with."""
        waiting, self._unloaded = self._unloaded, []
        postponed = [patch for patch in waiting if not self._load_all(patch)]
        self._unloaded += postponed
        return len(postponed) < len(waiting)

    def _load_all(self, patch: Patch) -> bool:
        try:
            if self._states.applies(patch) and not self._states.fatal:
                for name, _ in patch.using:
                    self._load(patch, name)
                vars(self._holders[patch]).pop("__getattr__", None)  # Python reads a module faster without one.
        except NotReady:
            return False
        except PatchRefusal as refusal:
            self._states.fail(refusal)
        return True

    def _load(self, patch: Patch, name: str) -> Any:
        names = vars(self._holders[patch])
        if name not in names:
            names[name] = self._loader.load(patch, dict(patch.using)[name], "replacement-missing")
        return names[name]

    def _load_for_new_code(self, patch: Patch, name: str) -> Any:
        reference = dict(patch.using).get(name)
        if reference is None:
            raise AttributeError(name)
        try:
            return self._load(patch, name)
        except NotReady as error:
            cause = f"import cycle: the new code needs `{name}` while vLLM is half imported, but {error}"
            refusal = PatchRefusal(patch, None, f"{cause}; move `{reference}` to a module that imports less of vLLM")
        except PatchRefusal as error:
            refusal = error
        self._states.fail(refusal)
        raise refusal.as_error()
