"""What has become of each planned patch in this process: its state, and whether it has been called."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from types import FunctionType
from typing import Any, Literal, NamedTuple

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.plan import PARTLY_APPLIED_HELP, Plan, Skip, UnmetNeed, consequent_skips
from mlu_patcher.manifest.versions import installed_version
from mlu_patcher.runtime.log import logger
from mlu_patcher.runtime.objects import descriptors
from mlu_patcher.runtime.objects.forwarding import new_forwarder
from mlu_patcher.runtime.objects.places import LivePlace
from mlu_patcher.runtime.refusal import PatchRefusal

State = Literal["applied", "pending", "skipped", "failed", "displaced"]
LATE = "applied late: what was computed before then is unchanged"

# A tracking function knows its patch by a number, which `torch.compile` can take as a constant.
_numbers = count()
_first_call_listeners: dict[int, Callable[[], None]] = {}


class Outcome(NamedTuple):
    """A patch's state, with the reason or remark that goes with it."""

    state: State
    detail: str


class PatchStates:
    """Which planned patches still apply, and why the others do not.

    Only a patch's own outcome is stored. Being overridden or lacking a need is derived, so it can end.
    """

    def __init__(self) -> None:
        self.plan = Plan([], None)
        self.changed: list[Patch] = []  # They went out or came back, and their slots have yet to follow.
        self.generation = 0  # Grows whenever that happens, or the plan changes.
        self.fatal: list[PatchRefusal] = []
        self._warn_only = self._is_all_off = False
        self._active: set[Patch] = set()
        self._dropped: dict[Patch, Outcome] = {}
        self._rolled_back: set[Patch] = set()
        self._overriders: dict[Patch, Patch] = {}
        self._consequences: dict[Patch, Skip] = {}
        self._irreversible_failures: list[PatchRefusal] = []
        self._whole_at = 0  # The last generation in which no `all_or_none` file was half in.

    def adopt(self, plan: Plan, *, warn_only: bool, is_all_off: bool = False) -> list[Patch]:
        """Switch to another plan. Returns the patches that are new."""
        self._is_all_off = is_all_off
        before, active = self._active - self._rolled_back, set(plan.active)
        self.changed += [patch for patch in self.plan.active if patch not in active]
        self.plan, self._active, self._warn_only = plan, active, warn_only
        staying = active - self._rolled_back
        self._dropped = {patch: outcome for patch, outcome in self._dropped.items() if patch in staying}
        self._rolled_back = set()
        if warn_only:
            self.fatal = []
        self.fatal = [
            failure for failure in self.fatal if failure.patch in active or failure in self._irreversible_failures
        ]
        self._overriders = {old: new for old, new in self._overriders.items() if old in active and new in active}
        self._overriders.update(plan.sure_overrides())
        self._derive()
        return [patch for patch in plan.active if patch not in before]

    def applies(self, patch: Patch) -> bool:
        """Whether the patch applies, as far as is known so far."""
        return patch in self._active and patch not in self._dropped and patch not in self._consequences

    def is_dropped(self, patch: Patch) -> bool:
        """Whether the patch is out for a reason of its own, whatever becomes of other patches."""
        return patch not in self._active or patch in self._dropped

    def is_planned(self, patch: Patch) -> bool:
        return patch in self.plan.relations.order

    def is_turned_off(self, patch: Patch) -> bool:
        return patch in self.plan.skipped

    def unmet_need(self, patch: Patch) -> UnmetNeed | None:
        skip = self._consequences.get(patch)
        return skip if isinstance(skip, UnmetNeed) else None

    def why_out(self, patch: Patch) -> Outcome | None:
        if patch in self._dropped:
            return self._dropped[patch]
        reason = self._consequences.get(patch) or self.plan.skipped.get(patch)
        return Outcome("skipped", str(reason)) if reason else None

    def left_out(self) -> list[Patch]:
        """The patches that the plan has, but that this process goes without."""
        return [*self._dropped, *self._consequences]

    def take_changes(self) -> list[Patch]:
        changed, self.changed = self.changed, []
        return changed

    def drop(self, patch: Patch, state: State, detail: str) -> None:
        if self.is_dropped(patch):
            return
        self._dropped[patch] = Outcome(state, detail)
        self._consequences.pop(patch, None)
        self.changed.append(patch)
        self.generation += 1
        if self.plan.relations.affects_others(patch):
            self._derive()

    def roll_back(self, patches: list[Patch]) -> None:
        """Take these patches back.

        They get another chance with the next plan, which may be without the patch that failed.
        """
        for patch in patches:
            if not self.is_dropped(patch):
                self.drop(patch, "skipped", "taken back, because another patch failed")
                self._rolled_back.add(patch)

    def supersede(self, overriders: dict[Patch, Patch]) -> None:
        if not overriders.items() <= self._overriders.items():
            self._overriders.update(overriders)
            self._derive()

    def fail(self, refusal: PatchRefusal) -> None:
        """Mark a patch as failed, and log that at once, since vLLM may swallow the exception."""
        self.drop(refusal.patch, "failed", str(refusal))
        if self._warn_only or self._can_do_without(refusal.patch):
            logger.warning("going on without a patch: %s", refusal.as_error())
        else:
            logger.error("%s", refusal.as_error())
            self.fatal.append(refusal)

    def enforce_all_or_none(self) -> None:
        """Where a file that says `all_or_none` has lost a patch, the rest of it fails too."""
        # One file at a time, since another such file may have needed the patches that fail here.
        while not self.fatal and self._whole_at != self.generation:
            partial = next(self.plan.partly_applied(lambda patch: not self.applies(patch)), None)
            if partial is None:
                self._whole_at = self.generation
                return
            message = partial.describe(lambda patch: (self.why_out(patch) or Outcome("skipped", "")).detail)
            first, *rest = partial.remaining
            self.fail(PatchRefusal(first, "partly-applied", f"{message}; {PARTLY_APPLIED_HELP}"))
            for patch in rest:
                self.drop(patch, "failed", f"partly-applied: {message}")
            self._rolled_back.update(partial.remaining)

    def fail_permanently(self, refusal: PatchRefusal) -> None:
        """Fail a patch that has left the plan but not the process. No later plan clears that."""
        self._irreversible_failures.append(refusal)
        self._dropped[refusal.patch] = Outcome("failed", str(refusal))
        self.fail(refusal)

    def error_for(self, package: str | None = None) -> PatchError | None:
        """The failure that bars a package. Any failure bars vLLM."""
        for refusal in self.fatal:
            if package in (None, "vllm", refusal.patch.target.package):
                return refusal.as_error()
        return None

    def _can_do_without(self, patch: Patch) -> bool:
        """Whether the patch's failure is only a warning.

        Merely installing mlu-patcher must not stop a vLLM that its own patches do not fit.
        """
        if patch not in self._active or not patch.is_shipped:
            return False
        if self._is_all_off:  # Even if the one patch that stays on is broken.
            return True
        users = [other for other in self._active if not other.is_shipped]
        needs = (group for other in users for group in self.plan.relations.needs.get(other, {}).values())
        is_relied_on = bool(users) if patch.patch_set.is_core else any(patch in group for group in needs)
        return not is_relied_on and installed_version("torch_mlu") is None

    def _derive(self) -> None:
        consequences = consequent_skips(self.plan.relations, self.is_dropped, self._overriders)
        self.changed += consequences.keys() ^ self._consequences.keys()
        self._consequences = consequences
        self.generation += 1


@dataclass(frozen=True)
class Record:
    """One patch's state, as `status()` and the reports give it."""

    id: str
    target: str
    state: State
    detail: str
    set: str
    ignored: bool = False  # Displaced, which the patch says it accepts.
    called: bool | None = None  # None where it is not tracked, or has no meaning.
    unported: bool = False  # Skipped only because its `vllm` guard has ended, which it does not accept.

    @property
    def is_problem(self) -> bool:
        return self.state in ("failed", "displaced") and not self.ignored


# MLU_PATCHER_TRACK_CALLS: noting which patches this process has called. When it is off, nothing is added.


class CallTracker:
    """Records the first call of each patch in this process."""

    def __init__(self, on_first_call: Callable[[], None]) -> None:
        self.is_on = False
        self._on_first_call = on_first_call
        self._numbers: dict[Patch, int] = {}

    def wants(self, patch: Patch) -> bool:
        """Whether the patch is tracked, should its value turn out to be a function."""
        has_code = patch.action.edits_source or (patch.action.installs and patch.replacement is not None)
        has_code = has_code and not patch.target.is_module
        return self.is_on and has_code and "uncalled" not in patch.ignore

    def tracked(self, patch: Patch, raw: Any, place: LivePlace) -> Any:
        """A value like `raw` that notes its first call, or None where that is off or has no meaning."""
        function = descriptors.inner(raw)
        if not self.wants(patch) or type(function) not in (FunctionType, descriptors.CacheType):
            return None
        forwarder = new_forwarder(function)
        forwarder.aim(_recording_calls(self._number_of(patch), function), looks_like=function)
        return descriptors.with_function(raw, forwarder.function, place)

    def call_recorder_for(self, patch: Patch) -> Callable[[], None]:
        """What an edited function calls."""
        number = self._number_of(patch)
        return lambda: _note_call(number)

    def was_called(self, patch: Patch) -> bool | None:
        if not self.is_on or patch not in self._numbers:
            return None
        return self._numbers[patch] not in _first_call_listeners

    def start_afresh(self) -> None:
        """Mark every patch as not called, for a process that has just been forked."""
        _first_call_listeners.update(dict.fromkeys(self._numbers.values(), self._on_first_call))

    def _number_of(self, patch: Patch) -> int:
        if patch not in self._numbers:
            self._numbers[patch] = next(_numbers)
            _first_call_listeners[self._numbers[patch]] = self._on_first_call
        return self._numbers[patch]


def _recording_calls(number: int, function: Callable[..., Any]) -> Callable[..., Any]:
    def note_and_call(*args: Any, **kwargs: Any) -> Any:
        _note_call(number)
        return function(*args, **kwargs)

    return note_and_call


def _note_call(number: int) -> None:
    if listener := _first_call_listeners.pop(number, None):
        listener()


# What `torch.compiler.assume_constant_result` does: the compiler runs it while tracing, and leaves it out of the graph.
vars(_note_call)["_dynamo_marked_constant"] = True
