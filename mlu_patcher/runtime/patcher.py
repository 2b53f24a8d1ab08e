"""Deciding when each patch goes in.

A function can forward, so its replacement is loaded when the outermost import ends and nothing is half
loaded, or on the first call if that comes sooner. Anything else is loaded as soon as its module ends,
and tried again as the imports around it finish.
"""

import sys
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from mlu_patcher.manifest.names import Reference
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.plan import Plan
from mlu_patcher.runtime import imports
from mlu_patcher.runtime.copies import Move, rebind_variables
from mlu_patcher.runtime.imports import NotReady
from mlu_patcher.runtime.layers import run_once
from mlu_patcher.runtime.ledger import Ledger
from mlu_patcher.runtime.loading import Loader
from mlu_patcher.runtime.places import NoSuchOwner, find_place
from mlu_patcher.runtime.refusal import Refusal
from mlu_patcher.runtime.registry import Registry
from mlu_patcher.runtime.selection import Selection
from mlu_patcher.runtime.slot import Slot

# A decorator may import what another thread is importing; rather run it twice than wait for ever.
_LOCK_PATIENCE = 2.0
_IMPORT_PATIENCE = 120.0


@dataclass(eq=False)
class Job:
    """A patch whose module is there."""

    patch: Patch
    module: object
    late: bool
    thread: int | None
    slot: Slot | None = None
    retry_below: int = sys.maxsize
    busy: bool = False


class Patcher:
    def __init__(self, ledger: Ledger, loader: Loader) -> None:
        self.ledger, self.loader = ledger, loader
        self.registry = Registry(self.demand)
        self.selection = Selection(ledger, loader)
        self.waiting: dict[str, list[Patch]] = {}  # By module, until it is imported.
        self.jobs: dict[Job, None] = {}
        self._by_module: dict[str, list[Patch]] = {}
        self._retry_below = 0

    def has_patches_for(self, module: str) -> bool:
        return module in self._by_module

    def adopt(self, plan: Plan, *, warn_only: bool) -> list[Patch]:
        """Switch to another plan. Returns the patches that are new."""
        before, after = set(self.ledger.plan.active), plan.active
        self.ledger.adopt(plan, warn_only=warn_only)
        gone = before.difference(after)
        self.ledger.newly_dropped += gone
        self.selection.conditions_met -= gone
        self.ledger.drop_dependents()
        added = [patch for patch in after if patch not in before]
        still_waiting = {patch for patches in self.waiting.values() for patch in patches}.union(added)
        by_module, waiting = defaultdict(list), defaultdict(list)
        for patch in after:
            by_module[patch.target.module].append(patch)
            if patch in still_waiting:
                waiting[patch.target.module].append(patch)
        self._by_module, self.waiting = dict(by_module), dict(waiting)
        return added

    def module_ready(self, name: str, module: object, *, as_main: bool = False) -> None:
        if not as_main:
            self.waiting.pop(name, None)
        self._enqueue(self._by_module.get(name, []), module, late=False)

    def catch_up(self, finishing: str | None) -> None:
        """Take on the modules that were imported out of our sight, or before their patches came."""
        for name in list(self.waiting.keys() & sys.modules.keys()):
            module = sys.modules.get(name)
            if module is None or name == finishing or imports.is_watched(name):
                continue
            if imports.is_unfinished(module):
                self.loader.wait_for(module)
            else:
                self._enqueue(self.waiting.pop(name, []), module, late=True)

    def advance(self) -> None:
        """Do all that can be done at this depth of imports."""
        depth, thread = len(imports.stack()), threading.get_ident()
        if depth and depth >= self._retry_below:
            return
        moves: list[Move] = []
        tried: set[Job] = set()
        try:
            while True:
                self._withdraw_dropped(moves)
                jobs = [job for job in list(self.jobs) if job.thread in (thread, None) and not job.busy]
                due = [job for job in jobs if job not in tried and depth < job.retry_below]
                if self.ledger.fatal or not due:
                    break
                tried.update(self._run(due, depth, moves) or due)
        finally:
            rebind_variables(moves)
            self._retry_below = max((job.retry_below for job in list(self.jobs)), default=0)

    def demand(self, slot: Slot) -> None:
        """Someone calls a target whose replacement is not loaded yet."""
        importing = imports.stack()[-1:]
        moves: list[Move] = []
        deadline = time.monotonic() + _IMPORT_PATIENCE
        while not slot.settled and not self.ledger.fatal:
            try:
                self._settle(slot, moves)
            except NotReady as error:
                if importing == [imports.OUR_OWN] or (not importing and any(imports.running_modules())):
                    break  # It is the replacement's own module that asks, so it means the original.
                if importing or time.monotonic() > deadline:
                    self._fail_cycle(slot, next(iter(importing), "another thread's import"), error)
                time.sleep(0.01)
        self._withdraw_dropped(moves)
        rebind_variables(moves)
        if failure := self.ledger.error_for(slot.package):
            raise failure

    def _fail_cycle(self, slot: Slot, user: str, error: NotReady) -> None:
        for patch in [patch for patch in slot.patches if not self.ledger.is_out(patch)]:
            cycle = f"import cycle: `{user}` uses the target while it is imported, but {error}"
            advice = f"move `{patch.replacement}` to a module that does not import `{user}`"
            self.ledger.fail(Refusal(patch, None, f"{cycle}; {advice}"))

    def _enqueue(self, patches: list[Patch], module: object, *, late: bool) -> None:
        for patch in patches:
            self.jobs[Job(patch, module, late, threading.get_ident())] = None
            self._retry_below = sys.maxsize

    def _run(self, due: list[Job], depth: int, moves: list[Move]) -> list[Job]:
        """Give every job its slot first, so that a slot is built once. Returns those that had their turn."""
        order = self.ledger.plan.relations.order
        due.sort(key=lambda job: order.get(job.patch, 0))
        unfinished = {(id(job.module), job.patch.target.path) for job in list(self.jobs) if job not in due}
        turn = []
        for job in due:
            target = job.patch.target
            owners = range(1, len(target.path) + (target.key is not None))
            if job.slot or not any((id(job.module), target.path[:length]) in unfinished for length in owners):
                turn.append(job)
            if target.key is None:
                unfinished.add((id(job.module), target.path))
        for job in turn:
            self._attempt(job, depth, lambda job=job: self._bind(job))
        for job in turn:
            if job.slot is None or job not in self.jobs or self.ledger.fatal:
                continue
            if depth and job.slot.can_wait:
                job.retry_below = 1
            elif self._attempt(job, depth, lambda job=job: self._settle(job.slot, moves)):
                self.jobs.pop(job, None)
        return turn

    def _attempt(self, job: Job, depth: int, step: Any) -> bool:
        job.busy = True
        try:
            step()
        except NotReady:
            job.retry_below = max(depth, 1)
            job.thread = job.thread if depth else None  # Whoever ends the import in the way takes it over.
            return False
        except Refusal as refusal:
            self.ledger.fail(refusal)
            return False
        finally:
            job.busy = False
        return True

    def _bind(self, job: Job) -> None:
        patch = job.patch
        if job.slot is not None or self.ledger.is_out(patch):
            return
        key: Any = patch.target.key
        try:
            if isinstance(key, Reference):
                key = self.loader.load(patch, key, "target-missing")
            with self.loader.guarding(patch, "looking for the target"):
                try:
                    place = find_place(job.module, patch.target, key)
                except NoSuchOwner as error:
                    raise Refusal(patch, "target-missing", str(error)) from None
                place.visible()  # A lazy export is imported here, where that can be retried.
        except Refusal as refusal:
            if refusal.code != "target-missing":
                raise
            self.selection.skip_or_refuse(patch, refusal.code, refusal.reason)
        else:
            job.slot = self.registry.join(patch, place, late=job.late)

    def _settle(self, slot: Slot, moves: list[Move]) -> None:
        while not slot.settled and not self.ledger.fatal:
            try:
                self._install(slot, moves)
            except Refusal as refusal:
                slot.settled = False
                self.ledger.fail(refusal)

    def _install(self, slot: Slot, moves: list[Move]) -> None:
        if threading.get_ident() in slot.builders:
            raise NotReady("its replacement is still being loaded")
        slot.builders.add(threading.get_ident())
        try:
            loaded = [(patch, self.loader.replacement(patch)) for patch in self.selection.choose(slot)]
            locked = slot.lock.acquire(timeout=_LOCK_PATIENCE)
            try:
                self._put_in(slot, loaded, moves)
            finally:
                if locked:
                    slot.lock.release()
        except NotReady:
            slot.late = True
            raise
        finally:
            slot.builders.discard(threading.get_ident())

    def _put_in(self, slot: Slot, loaded: list[tuple[Patch, Any]], moves: list[Move]) -> None:
        if slot.settled:
            return
        if slot.layers:  # Earlier moves of this round must land before they are moved again.
            rebind_variables(moves)
            moves.clear()
        moves += slot.install([(patch, value) for patch, value in loaded if patch.action != "call"])
        self.registry.note_values(slot)
        for patch, replacement in loaded:
            if patch.action == "call" and patch not in slot.called:
                run_once(patch, replacement, slot.place.get())
                slot.called.add(patch)
        # Loading a replacement can import a module that names the same target.
        slot.settled = all(self.ledger.is_out(p) or any(p is q for q, _ in loaded) for p in slot.patches)

    def _withdraw_dropped(self, moves: list[Move]) -> None:
        """Take out what is no longer wanted. It loads nothing, so it works after a failure too."""
        if not self.ledger.newly_dropped:
            return
        dropped, self.ledger.newly_dropped = self.ledger.newly_dropped, []
        self.jobs = {job: None for job in list(self.jobs) if not self.ledger.is_out(job.patch)}
        for slot in {slot: None for patch in dropped for slot in self.registry.slots_of.pop(patch, [])}:
            slot.patches = [patch for patch in slot.patches if not self.ledger.is_out(patch)]
            slot.called.intersection_update(slot.patches)
            kept = [(layer.patch, layer.replacement) for layer in slot.layers if layer.patch in slot.patches]
            if len(kept) < len(slot.layers) or not slot.patches:
                rebind_variables(moves)
                was_settled = slot.settled or not slot.patches
                moves[:] = slot.install(kept)
                slot.settled = was_settled
                self.registry.note_values(slot)
