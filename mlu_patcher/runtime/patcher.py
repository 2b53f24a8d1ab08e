"""Deciding when each patch goes in.

A function can forward, so its replacement is loaded when the outermost import ends and nothing is half
loaded, or on the first call if that comes sooner. Anything else is loaded as soon as its module ends,
and tried again as the imports around it finish.
"""

import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from mlu_patcher.manifest.names import Reference
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.plan import Plan
from mlu_patcher.runtime import imports
from mlu_patcher.runtime.imports import NotReady
from mlu_patcher.runtime.ledger import Ledger
from mlu_patcher.runtime.loading import Loader
from mlu_patcher.runtime.places import NoSuchOwner, find_place
from mlu_patcher.runtime.refusal import Refusal
from mlu_patcher.runtime.registry import Registry
from mlu_patcher.runtime.selection import Selection
from mlu_patcher.runtime.settling import Round
from mlu_patcher.runtime.slot import Slot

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

    def names_patched_in(self, module: str) -> set[str]:
        return {patch.target.path[0] for patch in self._by_module.get(module, ())}

    def adopt(self, plan: Plan, *, warn_only: bool) -> list[Patch]:
        """Switch to another plan. Returns the patches that are new."""
        before, after = set(self.ledger.plan.active), plan.active
        self.ledger.adopt(plan, warn_only=warn_only)
        self.selection.conditions_met.intersection_update(after)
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
        work, tried = Round(self.selection, self.registry), set[Job]()
        try:
            while True:
                self._follow_changes(work)
                jobs = [job for job in list(self.jobs) if depth < job.retry_below and job not in tried]
                due = [job for job in jobs if job.thread in (thread, None) and not job.busy]
                if self.ledger.fatal or not due:
                    break
                tried.update(self._run(due, depth, work) or due)
        finally:
            if work.has_installed or not depth:
                work.sweep()
            self._retry_below = max((job.retry_below for job in list(self.jobs)), default=0)

    def demand(self, slot: Slot) -> None:
        """Someone calls a target whose replacement is not loaded yet."""
        importing = imports.stack()[-1:]
        work = Round(self.selection, self.registry)
        deadline = time.monotonic() + _IMPORT_PATIENCE
        while not slot.settled and not self.ledger.fatal:
            try:
                work.settle(slot)
            except NotReady as error:
                if importing == [imports.OUR_OWN] or (not importing and any(imports.running_modules())):
                    break  # It is the replacement's own module that asks, so it means the original.
                if importing or time.monotonic() > deadline:
                    self._fail_cycle(slot, next(iter(importing), "another thread's import"), error)
                time.sleep(0.01)
        self._follow_changes(work)
        if not importing:  # Else the copies forward until the import ends.
            work.sweep()
        if failure := self.ledger.error_for(slot.package):
            raise failure

    def _follow_changes(self, work: Round) -> None:
        if not self.ledger.changed:
            return
        work.follow_changes()
        for job in [job for job in list(self.jobs) if self.ledger.is_gone(job.patch)]:
            self.jobs.pop(job, None)
        while self.registry.unsettled:
            slot = self.registry.unsettled.pop()
            self.jobs.update({Job(patch, None, True, None, slot, retry_below=1): None for patch in slot.patches[:1]})

    def _fail_cycle(self, slot: Slot, user: str, error: NotReady) -> None:
        for patch in [patch for patch in slot.patches if not self.ledger.is_out(patch)]:
            cycle = f"import cycle: `{user}` uses the target while it is imported, but {error}"
            advice = f"move `{patch.replacement}` to a module that does not import `{user}`"
            self.ledger.fail(Refusal(patch, None, f"{cycle}; {advice}"))

    def _enqueue(self, patches: list[Patch], module: object, *, late: bool) -> None:
        for patch in patches:
            self.jobs[Job(patch, module, late, threading.get_ident())] = None
            self._retry_below = sys.maxsize

    def _run(self, due: list[Job], depth: int, work: Round) -> list[Job]:
        """Give every job its slot first, so that a slot is built once. Returns those that had their turn."""
        order = self.ledger.plan.relations.order
        due.sort(key=lambda job: order.get(job.patch, 0))
        modules = {id(job.module) for job in due}
        others = (job for job in list(self.jobs) if id(job.module) in modules and job not in due)
        unfinished = {(id(job.module), job.patch.target.path) for job in others}
        turn = []
        for job in due:
            target = job.patch.target
            owners = range(1, len(target.path) + (target.key is not None))
            if job.slot or not any((id(job.module), target.path[:length]) in unfinished for length in owners):
                turn.append(job)
            if target.key is None and not self.ledger.is_out(job.patch):
                unfinished.add((id(job.module), target.path))
        for job in turn:
            self._attempt(job, depth, partial(self._bind, job))
        for job in turn:
            if job.slot is None and self.ledger.is_gone(job.patch):
                self.jobs.pop(job, None)
            if job.slot is None or job not in self.jobs or self.ledger.fatal:
                continue
            if depth and job.slot.can_wait:
                job.retry_below = 1
            elif self._attempt(job, depth, partial(work.settle, job.slot)):
                self.jobs.pop(job, None)
        return turn

    def _attempt(self, job: Job, depth: int, step: Callable[[], None]) -> bool:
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
        if job.slot is not None or self.ledger.is_gone(patch):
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
            job.slot.reached_from[patch] = (job.module, key)
