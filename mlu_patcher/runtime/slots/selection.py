"""Which of the patches on one target go in, now that the target is there to look at."""

from collections import defaultdict
from collections.abc import Sequence

from mlu_patcher.manifest.names import Reference, Target
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.relations import variant_group
from mlu_patcher.runtime.hook.loading import Loader
from mlu_patcher.runtime.objects.descriptors import inner
from mlu_patcher.runtime.objects.places import MISSING
from mlu_patcher.runtime.refusal import Refusal, refuse
from mlu_patcher.runtime.report.ledger import Ledger
from mlu_patcher.runtime.slots.burials import Burials
from mlu_patcher.runtime.slots.rivals import package_that_patched
from mlu_patcher.runtime.slots.slot import Slot


class Selection:
    def __init__(self, ledger: Ledger, loader: Loader, burials: Burials) -> None:
        self.ledger, self.loader, self.burials = ledger, loader, burials
        self._conditions_met: set[Patch] = set()
        self._chosen_variants: set[Patch] = set()

    def keep_only(self, active: Sequence[Patch]) -> None:
        self._conditions_met.intersection_update(active)

    def has_unasked_predicates(self) -> bool:
        """The shipped ones do not count: they ask only about the machine, and change no model's class."""
        users = (patch for patch in self.ledger.plan.active if not patch.is_shipped)
        guarded = (patch for patch in users if patch.predicates and self.ledger.applies(patch))
        return not self._conditions_met.issuperset(guarded)

    def is_decided(self, patch: Patch) -> bool:
        """Whether no predicate that is still to be asked can take it out."""
        if patch in self._conditions_met:
            return True
        needed = (other for group in self.ledger.plan.relations.needs.get(patch, {}).values() for other in group)
        return not patch.predicates and all(map(self.is_decided, filter(self.ledger.applies, needed)))

    def choose(self, slot: Slot) -> list[Patch]:
        """In the order in which they apply. The ledger is told of the others."""
        self._yield_to_other_plugins(slot)
        candidates = self._candidates(slot.patches)
        self._check_presence(candidates, exists=slot.target.original is not MISSING)
        home = slot.defining_name
        edits = self.burials.edits_on(home) if home else []
        self._settle_rivalry([*edits, *candidates])
        for patch in self._applying(candidates):
            if home and patch.action.discards_upstream:
                self.burials.note_replaced(home, patch)
        return self._applying(candidates)

    def choose_edits(self, patches: Sequence[Patch]) -> list[Patch]:
        """Of the edits in one module."""
        candidates = self._candidates(patches)
        by_target: dict[Target, list[Patch]] = defaultdict(list)
        for patch in candidates:
            by_target[patch.target].append(patch)
        for rivals in by_target.values():
            if len(rivals) > 1 or rivals[0].is_variant:
                self._settle_or_fail(rivals)
        return self._applying(candidates)

    def choose_module(self, patches: Sequence[Patch], *, exists: bool) -> Patch | None:
        """The patch whose module is served, of those on one module and the edits in it."""
        serving = self._candidates([patch for patch in patches if not patch.action.edits_source])
        try:
            self._check_presence(serving, exists=exists)
        except Refusal as refusal:
            self.ledger.fail(refusal)
        if self._applying(serving):
            self._settle_or_fail(self._candidates(patches))
        return next(reversed(self._applying(serving)), None)

    def conditions_hold(self, patch: Patch) -> bool:
        """Ask the `when` predicates of the patch and of those it needs, each patch once."""
        if self.ledger.applies(patch) and patch not in self._conditions_met:
            for alternatives in self.ledger.plan.relations.needs.get(patch, {}).values():
                for needed in alternatives:
                    self.conditions_hold(needed)
            self._ask_predicates(patch)
            self._conditions_met.add(patch)
        return self.ledger.applies(patch)

    def skip_or_refuse(self, patch: Patch, code: str, message: str) -> None:
        if self.conditions_hold(patch):
            refuse(patch, code, message)
            self.ledger.drop(patch, "skipped", f"{message} (ignore: {code})")

    def _candidates(self, patches: Sequence[Patch]) -> list[Patch]:
        """A predicate that cannot be loaded refuses its own patch, and no other."""
        candidates = []
        for patch in patches:
            try:
                if self.conditions_hold(patch):
                    candidates.append(patch)
            except Refusal as refusal:
                self.ledger.fail(refusal)
        return sorted(candidates, key=self.ledger.plan.relations.order.__getitem__)

    def _settle_rivalry(self, patches: Sequence[Patch]) -> None:
        """Among the patches on one target."""
        relations = self.ledger.plan.relations
        rivals = sorted(self._applying(patches), key=relations.order.__getitem__)
        self.ledger.supersede(relations.superseded(rivals, lambda _: None))
        self._refuse_conflicts(self._applying(rivals))

    def _settle_or_fail(self, patches: Sequence[Patch]) -> None:
        while True:
            try:
                return self._settle_rivalry(patches)
            except Refusal as refusal:
                self.ledger.fail(refusal)

    def _ask_predicates(self, patch: Patch) -> None:
        for reference in patch.predicates:
            if not self.ledger.applies(patch):
                return
            if not self._holds(patch, reference):
                # In a file that is one change, the same predicate must not hold for another patch.
                fellows = self.ledger.plan.patches if patch.all_or_none else [patch]
                for other in fellows:
                    if other.manifest == patch.manifest and reference in other.predicates:
                        self.ledger.drop(other, "skipped", f"`when: {reference}` is false")

    def _holds(self, patch: Patch, reference: Reference) -> bool:
        predicate = inner(self.loader.load(patch, reference, "replacement-missing"))
        return self.loader.run(patch, f"the predicate `{reference}`", lambda: bool(predicate()))

    def _yield_to_other_plugins(self, slot: Slot) -> None:
        yielding = [patch for patch in slot.patches if "displaced" in patch.ignore and slot.memberships[patch].is_late]
        if yielding and not slot.layers and (package := package_that_patched(slot.target)):
            for patch in yielding:
                self.ledger.drop(patch, "skipped", f"`{package}` patched the target first")

    def _check_presence(self, patches: Sequence[Patch], *, exists: bool) -> None:
        is_added = False
        for patch in patches:
            code = self.ledger.plan.relations.presence_problem(patch, exists=exists, added=is_added)
            if code is None:
                is_added = is_added or patch.action.creates_target
            else:
                state = "already exists" if code == "target-exists" else "does not exist"
                self.skip_or_refuse(patch, code, f"`{str(patch.target).partition(':')[2] or patch.target}` {state}")

    def _applying(self, patches: Sequence[Patch]) -> list[Patch]:
        return list(filter(self.ledger.applies, patches))

    def _refuse_conflicts(self, patches: list[Patch]) -> None:
        rivals = [*self._variants_chosen_elsewhere(patches), *patches]
        if len(rivals) > 1:
            # All of `patches` are on one target, and each of the others is on one of its own.
            for conflict in self.ledger.plan.relations.conflicts(rivals, lambda patch: patch in patches or patch):
                if "conflict" not in conflict.later.ignore:
                    raise Refusal(conflict.later, "conflict", f"{conflict.message}; {conflict.help}")
        self._chosen_variants.update(patch for patch in patches if patch.is_variant)

    def _variants_chosen_elsewhere(self, patches: list[Patch]) -> list[Patch]:
        found = []
        for patch in patches:
            for other in self.ledger.plan.relations.by_name[patch.full_id] if patch.is_variant else ():
                is_chosen = other in self._chosen_variants and self.ledger.applies(other)
                if is_chosen and other not in patches and variant_group(other) == variant_group(patch):
                    found.append(other)
        return found
