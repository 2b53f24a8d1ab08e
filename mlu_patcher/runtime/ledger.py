"""What has become of each planned patch in this process."""

from typing import Literal, NamedTuple

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.plan import Plan
from mlu_patcher.runtime.log import logger
from mlu_patcher.runtime.refusal import Refusal

State = Literal["applied", "pending", "skipped", "failed", "displaced"]


class Outcome(NamedTuple):
    state: State
    detail: str


class Ledger:
    def __init__(self) -> None:
        self.plan = Plan([], None)
        self.warn_only = False
        self.outcomes: dict[Patch, Outcome] = {}
        self.newly_dropped: list[Patch] = []
        self.fatal: list[Refusal] = []
        self._for_good: list[Refusal] = []

    def adopt(self, plan: Plan, *, warn_only: bool) -> None:
        self.plan, self.warn_only = plan, warn_only
        active = set(plan.active)
        self.outcomes = {patch: outcome for patch, outcome in self.outcomes.items() if patch in active}
        self.fatal = [r for r in self.fatal if not warn_only and (r.patch in active or r in self._for_good)]

    def is_out(self, patch: Patch) -> bool:
        return patch in self.outcomes or patch in self.plan.skipped or patch not in self.plan.relations.order

    def drop(self, patch: Patch, state: State, detail: str) -> None:
        """Take a patch out, and with it those that need it."""
        if self.is_out(patch):
            return
        self.outcomes[patch] = Outcome(state, detail)
        self.newly_dropped.append(patch)
        self.drop_dependents()

    def drop_dependents(self) -> None:
        relations = self.plan.relations
        for patch in relations.needs_first:
            if not self.is_out(patch) and (need := relations.unmet_need(patch, self.is_out)):
                self.outcomes[patch] = Outcome("skipped", f"needs `{need}`, which did not apply")
                self.newly_dropped.append(patch)

    def fail(self, refusal: Refusal) -> None:
        """Said on stderr at once, since vLLM may swallow the exception."""
        self.drop(refusal.patch, "failed", str(refusal))
        if self.warn_only:
            logger.warning("going on without a patch: %s", refusal.as_error())
        else:
            logger.error("%s", refusal.as_error())
            self.fatal.append(refusal)

    def fail_for_good(self, refusal: Refusal) -> None:
        """For a patch that has left the plan but not the process."""
        self._for_good.append(refusal)
        self.outcomes[refusal.patch] = Outcome("failed", str(refusal))
        self.fail(refusal)

    def error_for(self, package: str | None = None) -> PatchError | None:
        """The failure that bars a package. Any failure bars vLLM."""
        refusals = [r for r in self.fatal if package in (None, "vllm", r.patch.target.package)]
        return refusals[0].as_error() if refusals else None
