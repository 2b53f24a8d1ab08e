"""Which of the patches on one target go in, now that the target is there to look at."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from mlu_patcher.edits.outcomes import EditOutcome
from mlu_patcher.manifest import effects
from mlu_patcher.manifest.names import Reference, Target
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.relations import variant_group
from mlu_patcher.runtime.hook.loading import PatchLoader
from mlu_patcher.runtime.objects.descriptors import MAX_DECORATORS, functions_beneath, inner, is_function
from mlu_patcher.runtime.objects.modules import LIBRARIES, OUR_PACKAGE, top_package_of, top_package_of_scope
from mlu_patcher.runtime.objects.places import MISSING, is_class, is_module, member, namespace
from mlu_patcher.runtime.refusal import PatchRefusal, refuse
from mlu_patcher.runtime.report.states import PatchStates
from mlu_patcher.runtime.slots.layers import raise_or_warn
from mlu_patcher.runtime.slots.slot import NoSuchOwner, TargetSlot
from mlu_patcher.runtime.targets.base import LiveTarget

EditsIn = Callable[[str], Mapping[Patch, EditOutcome]]  # The edits that are in force in a module.


class HiddenEdits:
    """Finds the edits that a replacement would hide. An edit goes in before its targets exist, so it has no slot."""

    def __init__(self, states: PatchStates, edits_in: EditsIn) -> None:
        self._states, self._edits_in = states, edits_in
        self._replaced: dict[Target, Patch] = {}  # By the name under which its source defines it.

    def edits_on(self, name: Target) -> list[Patch]:
        return [patch for patch in self._edits_in(name.module) if patch.target == name]

    def note_replaced(self, name: Target, patch: Patch) -> None:
        """Refuses an edit of a class or module that changes what this patch replaces."""
        self._replaced[name] = patch
        for edit, outcome in self._edits_in(name.module).items():
            is_inside = name.path in outcome.touched and name.path != edit.target.path  # On the same, they conflict.
            if is_inside and self._states.applies(edit):
                raise_or_warn(edit, [effects.hidden_edit(".".join(name.path), patch.full_id)])

    def reconsider(self) -> None:
        """Have the replaced targets checked again, since an edit that came late may be on one of them."""
        self._replaced = {name: patch for name, patch in self._replaced.items() if self._states.is_planned(patch)}
        self._states.changed += [patch for name, patch in self._replaced.items() if self._edits_in(name.module)]


# Choosing patches


class Selection:
    """Decides which patches go in, by their predicates, their targets' presence and their conflicts."""

    def __init__(self, states: PatchStates, loader: PatchLoader, hidden_edits: HiddenEdits) -> None:
        self.states, self.loader, self.hidden_edits = states, loader, hidden_edits
        self._conditions_met: set[Patch] = set()
        self._chosen_variants: set[Patch] = set()

    def keep_only(self, active: Sequence[Patch]) -> None:
        self._conditions_met.intersection_update(active)

    def has_unasked_predicates(self) -> bool:
        """Whether a user's patch has a `when` that is still to be asked.

        The shipped ones do not count: they ask only about the machine, and change no model's class.
        """
        users = (patch for patch in self.states.plan.active if not patch.is_shipped)
        guarded = (patch for patch in users if patch.predicates and self.states.applies(patch))
        return not self._conditions_met.issuperset(guarded)

    def is_decided(self, patch: Patch) -> bool:
        """Whether no predicate that is still to be asked can take it out."""
        if patch in self._conditions_met:
            return True
        needed = (other for group in self.states.plan.relations.needs.get(patch, {}).values() for other in group)
        return not patch.predicates and all(map(self.is_decided, filter(self.states.applies, needed)))

    def choose(self, slot: TargetSlot) -> list[Patch]:
        """The slot's patches that go in, in order. The others are marked as skipped or failed."""
        self._yield_to_other_plugins(slot)
        candidates = self._candidates(slot.patches)
        self._check_presence(candidates, exists=slot.target.original is not MISSING)
        name = slot.defining_name
        edits = self.hidden_edits.edits_on(name) if name else []
        self._resolve_competing([*edits, *candidates])
        for patch in self._applying(candidates):
            if name and patch.action.discards_upstream:
                self.hidden_edits.note_replaced(name, patch)
        return self._applying(candidates)

    def choose_edits(self, patches: Sequence[Patch]) -> list[Patch]:
        """Those of one module's edits that go in, in order."""
        candidates = self._candidates(patches)
        by_target: dict[Target, list[Patch]] = defaultdict(list)
        for patch in candidates:
            by_target[patch.target].append(patch)
        for competing in by_target.values():
            if len(competing) > 1 or competing[0].is_variant:
                self._settle_or_fail(competing)
        return self._applying(candidates)

    def choose_module(self, patches: Sequence[Patch], *, exists: bool) -> Patch | None:
        """The patch whose module is served, of those on one module and the edits in it."""
        serving = self._candidates([patch for patch in patches if not patch.action.edits_source])
        try:
            self._check_presence(serving, exists=exists)
        except PatchRefusal as refusal:
            self.states.fail(refusal)
        if self._applying(serving):
            self._settle_or_fail(self._candidates(patches))
        return next(reversed(self._applying(serving)), None)

    def conditions_hold(self, patch: Patch) -> bool:
        """Ask the `when` predicates of the patch and of those it needs, each patch once."""
        if self.states.applies(patch) and patch not in self._conditions_met:
            for alternatives in self.states.plan.relations.needs.get(patch, {}).values():
                for needed in alternatives:
                    self.conditions_hold(needed)
            self._ask_predicates(patch)
            self._conditions_met.add(patch)
        return self.states.applies(patch)

    def skip_or_refuse(self, patch: Patch, code: str, message: str) -> None:
        if self.conditions_hold(patch):
            refuse(patch, code, message)
            self.states.drop(patch, "skipped", f"{message} (ignore: {code})")

    def _candidates(self, patches: Sequence[Patch]) -> list[Patch]:
        """The patches whose predicates hold, in order. One that cannot be loaded refuses only its own patch."""
        candidates = []
        for patch in patches:
            try:
                if self.conditions_hold(patch):
                    candidates.append(patch)
            except PatchRefusal as refusal:
                self.states.fail(refusal)
        return sorted(candidates, key=self.states.plan.relations.order.__getitem__)

    def _resolve_competing(self, patches: Sequence[Patch]) -> None:
        """Apply `overrides` among the patches on one target, and raise for a conflict that remains."""
        relations = self.states.plan.relations
        competing = sorted(self._applying(patches), key=relations.order.__getitem__)
        self.states.supersede(relations.superseded(competing, lambda _: None))
        self._refuse_conflicts(self._applying(competing))

    def _settle_or_fail(self, patches: Sequence[Patch]) -> None:
        while True:
            try:
                return self._resolve_competing(patches)
            except PatchRefusal as refusal:
                self.states.fail(refusal)

    def _ask_predicates(self, patch: Patch) -> None:
        for reference in patch.predicates:
            if not self.states.applies(patch):
                return
            if not self._holds(patch, reference):
                # In a file that is one change, the same predicate must not hold for another patch.
                affected = self.states.plan.patches if patch.all_or_none else [patch]
                for other in affected:
                    if other.manifest == patch.manifest and reference in other.predicates:
                        self.states.drop(other, "skipped", f"`when: {reference}` is false")

    def _holds(self, patch: Patch, reference: Reference) -> bool:
        predicate = inner(self.loader.load(patch, reference, "replacement-missing"))
        return self.loader.run(patch, f"the predicate `{reference}`", lambda: bool(predicate()))

    def _yield_to_other_plugins(self, slot: TargetSlot) -> None:
        yielding = [patch for patch in slot.patches if "displaced" in patch.ignore and slot.memberships[patch].is_late]
        if yielding and not slot.layers and (package := package_that_patched(slot.target)):
            for patch in yielding:
                self.states.drop(patch, "skipped", f"`{package}` patched the target first")

    def _check_presence(self, patches: Sequence[Patch], *, exists: bool) -> None:
        is_added = False
        for patch in patches:
            code = self.states.plan.relations.presence_problem(patch, exists=exists, added=is_added)
            if code is None:
                is_added = is_added or patch.action.creates_target
            else:
                state = "already exists" if code == "target-exists" else "does not exist"
                self.skip_or_refuse(patch, code, f"`{str(patch.target).partition(':')[2] or patch.target}` {state}")

    def _applying(self, patches: Sequence[Patch]) -> list[Patch]:
        return list(filter(self.states.applies, patches))

    def _refuse_conflicts(self, patches: list[Patch]) -> None:
        competing = [*self._variants_chosen_elsewhere(patches), *patches]
        if len(competing) > 1:
            # All of `patches` are on one target, and each of the others is on one of its own.
            for conflict in self.states.plan.relations.conflicts(competing, lambda patch: patch in patches or patch):
                if "conflict" not in conflict.later.ignore:
                    raise PatchRefusal(conflict.later, "conflict", f"{conflict.message}; {conflict.help}")
        self._chosen_variants.update(patch for patch in patches if patch.is_variant)

    def _variants_chosen_elsewhere(self, patches: list[Patch]) -> list[Patch]:
        found = []
        for patch in patches:
            for other in self.states.plan.relations.by_name[patch.full_id] if patch.is_variant else ():
                is_chosen = other in self._chosen_variants and self.states.applies(other)
                if is_chosen and other not in patches and variant_group(other) == variant_group(patch):
                    found.append(other)
        return found


# Other code that patches the same targets by hand, before us or after.


def package_that_patched(target: LiveTarget) -> str | None:
    """The package that wrote the function, if the target's module neither is it nor imports from it."""
    owner = target.place.owner
    module = sys.modules.get(owner.__module__) if is_class(owner) else owner
    expected = {target.name.package, OUR_PACKAGE, *LIBRARIES}
    for value in list(namespace(module).values()):
        if is_module(value):
            expected.add(top_package_of_scope(namespace(value)))
        elif (is_class(value) or is_function(value)) and value is not target.original:
            expected.add(top_package_of(value.__module__))
    authors = (top_package_of_scope(function.__globals__) for function in functions_beneath(inner(target.pristine)))
    return next((author for author in authors if author not in expected), None)


def overwriter_of(slot: TargetSlot, patch: Patch) -> str | None:
    """What has overwritten a patch. Code that wraps it and says so, as `functools.wraps` does, has not."""
    target, route = slot.target, slot.memberships[patch].route
    found = target.place.own()
    if patch.target.path[0] in namespace(route.module):  # Its class or table may have been exchanged as a whole.
        try:
            place = route.place()
        except NoSuchOwner:
            return "the removal of what held it"
        if place.owner is not target.place.owner and not place.in_module:
            found = place.visible()
    if target.is_in_force_in(found) or any(map(target.leads_to_patches, _wrapped_by(found))):
        return None
    chain = functions_beneath(inner(found))
    return f"`{chain[0].__globals__.get('__name__')}.{chain[0].__code__.co_name}`" if chain else "other code"


def _wrapped_by(value: Any) -> Iterator[Any]:
    for _ in range(MAX_DECORATORS):
        value = inner(value)
        # Looked up without the object's help first, so that no lazy proxy is woken.
        if "__wrapped__" in namespace(value) or member(type(value), "__wrapped__") is not MISSING:
            value = getattr(value, "__wrapped__", None)
        elif not (value := namespace(value).get("fn")):  # Triton keeps a kernel's function there.
            return
        yield inner(value)
