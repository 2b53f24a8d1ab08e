"""Which of the patches on one place go in, now that the target is there to look at."""

import sys
from collections.abc import Sequence
from types import ModuleType

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.relations import variant_group
from mlu_patcher.runtime import kinds
from mlu_patcher.runtime.ledger import Ledger
from mlu_patcher.runtime.loading import Loader
from mlu_patcher.runtime.places import MISSING, is_class, namespace
from mlu_patcher.runtime.refusal import Refusal, refuse
from mlu_patcher.runtime.slot import Slot


class Selection:
    def __init__(self, ledger: Ledger, loader: Loader) -> None:
        self.ledger, self.loader = ledger, loader
        self.conditions_met: set[Patch] = set()
        self.chosen_variants: set[Patch] = set()

    def choose(self, slot: Slot) -> list[Patch]:
        ledger, relations = self.ledger, self.ledger.plan.relations
        if not slot.layers and slot.late and (author := _foreign_author(slot)):
            for patch in slot.patches:
                if "displaced" in patch.ignore:
                    ledger.drop(patch, "skipped", f"`{author}` patched the target first")
        candidates = sorted((p for p in slot.patches if self.conditions_hold(p)), key=relations.order.__getitem__)
        added = False
        for patch in candidates:
            if code := relations.presence_problem(patch, exists=slot.original is not MISSING, added=added):
                state = "already exists" if code == "target-exists" else "does not exist"
                self.skip_or_refuse(patch, code, f"`{'.'.join(patch.target.path)}` {state}")
            else:
                added = added or patch.action == "add"
        ledger.supersede(relations.superseded(self._still_in(candidates), lambda _: slot))
        self._refuse_conflicts(self._still_in(candidates))
        return self._still_in(candidates)

    def conditions_hold(self, patch: Patch) -> bool:
        """Ask the `when` predicates of the patch and of those it needs, each patch once."""
        if self.ledger.is_out(patch) or patch in self.conditions_met:
            return not self.ledger.is_out(patch)
        for alternatives in self.ledger.plan.relations.needs.get(patch, {}).values():
            for needed in alternatives:
                self.conditions_hold(needed)
        for reference in patch.predicates:
            if not self.ledger.is_out(patch):
                predicate = kinds.inner(self.loader.load(patch, reference, "replacement-missing"))
                with self.loader.guarding(patch, f"the predicate `{reference}`"):
                    if not predicate():
                        self.ledger.drop(patch, "skipped", f"`when: {reference}` is false")
        self.conditions_met.add(patch)
        return not self.ledger.is_out(patch)

    def skip_or_refuse(self, patch: Patch, code: str, message: str) -> None:
        if self.conditions_hold(patch):
            refuse(patch, code, message)
            self.ledger.drop(patch, "skipped", f"{message} (ignore: {code})")

    def _still_in(self, patches: Sequence[Patch]) -> list[Patch]:
        return [patch for patch in patches if not self.ledger.is_out(patch)]

    def _refuse_conflicts(self, patches: list[Patch]) -> None:
        """Variants may sit on different targets, so those chosen elsewhere count too."""
        relations = self.ledger.plan.relations
        elsewhere = [
            other
            for patch in patches
            if patch.is_variant
            for other in relations.by_name[patch.full_id]
            if other in self.chosen_variants and other not in patches and variant_group(other) == variant_group(patch)
        ]
        for conflict in relations.conflicts([*self._still_in(elsewhere), *patches], lambda p: p in patches or p):
            if "conflict" not in conflict.later.ignore:
                raise Refusal(conflict.later, "conflict", f"{conflict.message}; {conflict.help}")
        self.chosen_variants.update(patches)


def _foreign_author(slot: Slot) -> str | None:
    """The package that set this function by hand, if it is not the module's own or a library that it uses."""
    chain = kinds.functions_beneath(kinds.inner(slot.pristine))
    owner = slot.place.owner
    module = sys.modules.get(owner.__module__) if is_class(owner) else owner
    used = {
        str(value.__name__ if type(value) is ModuleType else getattr(value, "__module__", "")).partition(".")[0]
        for value in list(namespace(module).values())
        if (type(value) is ModuleType or is_class(value) or kinds.is_function(value)) and value is not slot.original
    }
    authors = (link.__globals__.get("__name__", "").partition(".")[0] for link in chain)
    return next((a for a in authors if a not in {slot.package, "torch", *used, *sys.stdlib_module_names}), None)
