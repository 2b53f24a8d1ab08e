"""Deciding when each patch goes in.

A function can make its callers wait, so its replacement is loaded when the outermost import ends and
nothing is half loaded, or on the first call if that comes sooner. Anything else is loaded as soon as
its module ends, and tried again as the imports around it finish.
"""

import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from mlu_patcher.manifest.patch import Patch, by_module, owner_paths
from mlu_patcher.runtime.hook import imports
from mlu_patcher.runtime.hook.imports import NotReady
from mlu_patcher.runtime.refusal import PatchRefusal
from mlu_patcher.runtime.slots.installer import SlotInstaller
from mlu_patcher.runtime.slots.slot import Arrival, TargetSlot

_OUTERMOST = 1  # As `Job.retry_below`: only when no import is under way.


class Job:
    """A patch whose module is there."""

    def __init__(self, patch: Patch, arrival: Arrival | None, slot: TargetSlot | None = None) -> None:
        self.patch, self.arrival, self.slot = patch, arrival, slot
        self.thread: int | None = threading.get_ident()  # None if any thread may do it.
        self.retry_below = sys.maxsize  # The depth of imports below which it is worth another try.
        self.is_running = False


class Scheduler:
    """Keeps a job for each patch whose module has loaded, and runs it as soon as the imports allow."""

    def __init__(self, installer: SlotInstaller) -> None:
        self.installer, self.states, self.loader = installer, installer.states, installer.loader
        self.waiting: dict[str, list[Patch]] = {}  # By module, until it is imported.
        self._by_module: dict[str, list[Patch]] = {}
        self._patches_on_owner: dict[Patch, list[Patch]] = {}
        # Two queues, so that the many jobs which wait for the outermost import cost nothing until then.
        self._urgent: dict[Job, None] = {}
        self._deferred: dict[Job, None] = {}
        self._open_jobs: Counter[Patch] = Counter()

    def names_patched_in(self, module: str) -> set[str]:
        return {patch.target.path[0] for patch in self._by_module.get(module, ())}

    def adopt(self, active: list[Patch], added: list[Patch]) -> None:
        """Switch to another plan, of which `added` are new."""
        still_waiting = {patch for patches in self.waiting.values() for patch in patches}.union(added)
        self._by_module = by_module(active)
        self.waiting = by_module(patch for patch in active if patch in still_waiting)
        self._patches_on_owner = _patches_on_owners(active)

    def module_ready(self, name: str, arrival: Arrival, *, as_main: bool = False) -> None:
        if not as_main:  # That one can still be imported under its own name.
            self.waiting.pop(name, None)
        for patch in self._by_module.get(name, ()):
            self._add(Job(patch, arrival))

    def catch_up(self, finishing: str | None) -> None:
        """Take on the modules that were imported out of our sight, or before their patches came."""
        for name in list(self.waiting.keys() & sys.modules.keys()):
            module = sys.modules.get(name)
            if module is None or name == finishing or imports.is_watched(name):
                continue
            if imports.is_unfinished(module):
                self.loader.wait_for(module)
                continue
            for patch in self.waiting.pop(name, ()):
                self._add(Job(patch, Arrival(module, began_at=None)))

    def advance(self) -> None:
        """Do all that can be done at this depth of imports."""
        depth = len(imports.stack())
        if depth and not self._urgent:
            return
        tried: set[Job] = set()
        try:
            while self._step(depth, tried):
                pass
        finally:
            self.installer.sweeper.run()
            if not depth:
                self.installer.sweeper.note_end_of_import()

    def after_fork(self) -> None:
        """The threads that had jobs in hand are gone."""
        for job in [*self._urgent, *self._deferred]:
            job.thread, job.is_running = None, False

    def _step(self, depth: int, tried: set[Job]) -> bool:
        """Returns whether there may be more to do."""
        self.installer.follow_changes()
        for slot in self.installer.take_unsettled():
            job = Job(slot.patches[0], None, slot)
            job.thread = None
            self._add(job)
            self._defer(job)
        due = [] if self.states.fatal else self._due(depth, tried)
        if not due:
            self.installer.sweeper.run()  # It can find a reason to refuse a patch.
            return bool(self.states.changed)
        # The patches on a class or table go in before those on what it holds.
        turn = [job for job in due if job.slot or not self._waits_for_owner(job.patch)]
        tried.update(turn or due)
        # Every job gets its slot first, so that a slot with several patches is built once.
        for job in turn:
            self._attempt(job, depth, self._find_slot)
        for job in turn:
            self._finish(job, depth)
        return True

    def _due(self, depth: int, tried: set[Job]) -> list[Job]:
        thread, order = threading.get_ident(), self.states.plan.relations.order
        jobs = list(self._urgent) if depth else [*self._urgent, *self._deferred]
        ours = [job for job in jobs if job.thread in (thread, None) and not job.is_running]
        due = [job for job in ours if depth < job.retry_below and job not in tried]
        return sorted(due, key=lambda job: order.get(job.patch, 0))

    def _waits_for_owner(self, patch: Patch) -> bool:
        earlier = self._patches_on_owner.get(patch, ())
        return any(self._open_jobs[other] and self.states.applies(other) for other in earlier)

    def _find_slot(self, job: Job) -> None:
        if job.slot is None and job.arrival and not self.states.is_dropped(job.patch):
            job.slot = self.installer.find_slot(job.patch, job.arrival)

    def _finish(self, job: Job, depth: int) -> None:
        if job.slot is None:
            if self.states.is_dropped(job.patch):
                self._remove(job)
        elif self.states.fatal or not (job in self._urgent or job in self._deferred):
            return
        elif depth and job.slot.can_wait:
            self._defer(job)
        elif self._attempt(job, depth, self._settle):
            self._remove(job)

    def _settle(self, job: Job) -> None:
        assert job.slot is not None
        self.installer.settle(job.slot, can_wait=job.slot.can_wait)

    def _attempt(self, job: Job, depth: int, step: Callable[[Job], None]) -> bool:
        job.is_running = True
        try:
            step(job)
        except NotReady:
            self._postpone(job, depth)
            return False
        except PatchRefusal as refusal:
            self.states.fail(refusal)
            return False
        finally:
            job.is_running = False
        return True

    def _postpone(self, job: Job, depth: int) -> None:
        if job.slot:
            job.slot.note_delay()
        elif job.arrival:
            job.arrival = job.arrival._replace(began_at=None)
        if depth > _OUTERMOST:
            job.retry_below = depth
            return
        if not depth:  # Whoever ends the import that is in the way takes it over.
            job.thread = None
        self._defer(job)

    def _add(self, job: Job) -> None:
        self._urgent[job] = None
        self._open_jobs[job.patch] += 1

    def _defer(self, job: Job) -> None:
        job.retry_below = _OUTERMOST
        if job in self._urgent:
            self._deferred[job] = self._urgent.pop(job, None)

    def _remove(self, job: Job) -> None:
        for queue in (self._urgent, self._deferred):
            if job in queue:
                queue.pop(job, None)
                self._open_jobs[job.patch] -= 1


def _patches_on_owners(patches: Iterable[Patch]) -> dict[Patch, list[Patch]]:
    """For a patch on a member or an entry, the earlier patches on the class or table that has it."""
    on_name: dict[tuple[str, tuple[str, ...]], list[Patch]] = defaultdict(list)
    found = {}
    for patch in patches:
        target = patch.target
        if earlier := [other for path in owner_paths(target) for other in on_name.get((target.module, path), ())]:
            found[patch] = earlier
        if target.key is None:
            on_name[target.module, target.path].append(patch)
    return found
