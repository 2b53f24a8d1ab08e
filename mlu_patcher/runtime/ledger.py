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
    """Only a patch's own fate is stored. Being overridden or lacking a need is derived, so it can end."""

    def __init__(self) -> None:
        self.plan = Plan([], None)
        self.warn_only = False
        self.outcomes: dict[Patch, Outcome] = {}  # Of the planned patches that are out.
        self.changed: list[Patch] = []  # Went out or came back since the patcher last looked.
        self.fatal: list[Refusal] = []
        self._own: dict[Patch, Outcome] = {}
        self._overriders: dict[Patch, Patch] = {}
        self._for_good: list[Refusal] = []

    def adopt(self, plan: Plan, *, warn_only: bool) -> None:
        active = set(plan.active)
        self.changed += [patch for patch in self.plan.active if patch not in active]
        self.plan, self.warn_only = plan, warn_only
        self._own = {patch: outcome for patch, outcome in self._own.items() if patch in active}
        self.fatal = [r for r in self.fatal if not warn_only and (r.patch in active or r in self._for_good)]
        self._overriders = {old: new for old, new in self._overriders.items() if old in active and new in active}
        self._overriders.update(plan.sure_overrides())
        self._derive()

    def is_gone(self, patch: Patch) -> bool:
        """Out, whatever becomes of other patches."""
        return patch in self._own or patch in self.plan.skipped or patch not in self.plan.relations.order

    def is_out(self, patch: Patch) -> bool:
        return patch in self.outcomes or self.is_gone(patch)

    def drop(self, patch: Patch, state: State, detail: str) -> None:
        if not self.is_gone(patch):
            self._own[patch] = Outcome(state, detail)
            self.changed.append(patch)
            self._derive()

    def supersede(self, overriders: dict[Patch, Patch]) -> None:
        if overriders:
            self._overriders.update(overriders)
            self._derive()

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
        self._own[refusal.patch] = self.outcomes[refusal.patch] = Outcome("failed", str(refusal))
        self.fail(refusal)

    def error_for(self, package: str | None = None) -> PatchError | None:
        """The failure that bars a package. Any failure bars vLLM."""
        for refusal in self.fatal:
            if package in (None, "vllm", refusal.patch.target.package):
                return refusal.as_error()
        return None

    def _derive(self) -> None:
        outcomes = dict(self._own)

        def is_out(patch: Patch) -> bool:
            return patch in outcomes or self.is_gone(patch)

        def skip_dependents() -> None:
            for patch, need in self.plan.relations.unmet_needs(is_out):
                outcomes[patch] = Outcome("skipped", f"needs `{need}`, which did not apply")

        skip_dependents()
        standing = {old: new for old, new in self._overriders.items() if not is_out(old) and not is_out(new)}
        outcomes.update({old: Outcome("skipped", f"overridden by `{new.full_id}`") for old, new in standing.items()})
        skip_dependents()
        self.changed += outcomes.keys() ^ self.outcomes.keys()
        self.outcomes = outcomes
