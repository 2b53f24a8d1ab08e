"""This process's patches: the parts of the runtime, and what they do when a module loads or the plan changes."""

import atexit
import logging
import os
import sys
import threading
from collections.abc import Collection, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.locate import start_up_file_has_run
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.plan import Plan
from mlu_patcher.pycode import syntax
from mlu_patcher.runtime.hook import imports
from mlu_patcher.runtime.hook.finder import PLATFORM_MODULE, Ask, Quarantine, Watcher, watch_platform_choice
from mlu_patcher.runtime.hook.imports import NotReady
from mlu_patcher.runtime.hook.loading import PatchLoader
from mlu_patcher.runtime.hook.scheduler import Scheduler
from mlu_patcher.runtime.hook.set_modules import replacement_module_of
from mlu_patcher.runtime.log import warn_once
from mlu_patcher.runtime.planner import ProcessPlanner, certain_conflicts, patches_run_by_path, patches_without_module
from mlu_patcher.runtime.refusal import PatchRefusal
from mlu_patcher.runtime.report.states import CallTracker, PatchStates, Record
from mlu_patcher.runtime.report.status import EditStatus, Reporter, Status
from mlu_patcher.runtime.slots.installer import SlotInstaller
from mlu_patcher.runtime.slots.slot import Arrival
from mlu_patcher.runtime.sources.edited_module import LiveEditedModule
from mlu_patcher.runtime.sources.edits import SourceEdits
from mlu_patcher.runtime.sources.served import ServedModules

_retired_fork_servers: list[int] = []


class Process:
    """Owns the parts of the runtime, and calls them in order as modules load and the plan changes."""

    def __init__(self) -> None:
        self.planner = ProcessPlanner()
        self.states = PatchStates()
        self.watcher = Watcher(self)
        self.calls = CallTracker(on_first_call=lambda: self.reporter.write_file())
        loader = PatchLoader(retry=lambda _: self.catch_up())
        self.installer: SlotInstaller = SlotInstaller(
            self.states, loader, self.calls, lambda name: self.edits.in_force_in(name)
        )
        self.scheduler = Scheduler(self.installer)
        selection, registry = self.installer.selection, self.installer.registry
        self.edits: SourceEdits = SourceEdits(selection, self.calls)
        self.served = ServedModules(selection)
        self.status = Status(
            self.states, registry, EditStatus(self.edits, self.served, selection, registry), self.calls
        )
        self.reporter: Reporter = Reporter(self.states, self.status, self.records, self.planner.digest)
        self.started_by_vllm = False
        self.started_by_user = False
        self.hijacks: list[Any] = []  # Of `compat`: each has a `record()`.
        self._quarantine = Quarantine()
        self._unchecked: list[Patch] = []  # Their modules have not been looked at.
        self._loaded: dict[int, list[str]] = {}  # By thread, during its outermost import.
        self._about_to_run: dict[str, LiveEditedModule | None] = {}  # Under `python -m`.
        self._starters = {"vllm"}  # The packages whose import starts the runtime.
        self.has_seen_first_import = False
        self._planning = threading.RLock()  # Safe to hold: planning imports nothing that is watched.

    @property
    def is_started(self) -> bool:
        return self.started_by_vllm or self.started_by_user

    @property
    def ledger(self) -> PatchStates:
        """`states`, as the `core` set names it. Any change to that set's files would change the digest."""
        return self.states

    def sync(self) -> None:
        """Make the patches in force those that the environment asks for now."""
        added = self._replan()
        try:
            self.catch_up()
        except PatchError:
            # The modules were handed out already, so the rest of these patches must not stay in them.
            self.states.roll_back(added)
            self._advance()
            self.report()
            raise

    def catch_up(self) -> None:
        """`refresh`, and raise if a patch has failed."""
        self.refresh()
        if failure := self.states.error_for():
            raise failure

    def refresh(self, finishing: str | None = None) -> None:
        """Put in every patch that can go in now. `finishing` is the module whose import is just ending."""
        if imports.stack():
            self.scheduler.advance()
            self.states.enforce_all_or_none()
            return
        self._look_ahead()
        self.states.enforce_all_or_none()
        self.served.catch_up()
        self.edits.catch_up()  # First, since the other patches lie on what the edits leave.
        self.scheduler.catch_up(finishing)
        self._advance()
        self.report(all_patches=finishing is None)

    def why_irreversible(self, leaving: Collection[Patch]) -> dict[Patch, str]:
        """Those of these patches that have shaped a module for good."""
        return self.edits.why_irreversible(leaving) | self.served.why_irreversible(leaving)

    def records(self) -> list[Record]:
        return [*self.status.records(self.scheduler.waiting), *(hijack.record() for hijack in self.hijacks)]

    def report(self, *, all_patches: bool = True) -> None:
        if self.is_started:
            self.reporter.warn_of_displaced(all_patches=all_patches)
            self.reporter.write_file()

    # What the import hook calls

    def start_with(self, package: str) -> None:
        """Watch a package that is being looked for: vLLM, or one that may have patches and is imported before it."""
        self._starters.add(package)
        self.watcher.watch([package], ())
        self.watcher.install()
        # A patch may supply that package. But this holds Python's import lock, which another planning thread needs.
        if package != "vllm" and threading.active_count() == 1:
            self._plan_first_time()

    def find_module(self, name: str, path: Sequence[str] | None, ask: Ask) -> ModuleSpec | None:
        return self.served.find_spec(name, path, ask)

    def run_module(self, name: str, module: ModuleType, loader: Any) -> None:
        package = name.partition(".")[0]
        # Another thread can import a submodule while `vllm` itself is still being imported.
        if name == "vllm" or (package in self._starters and not self.has_seen_first_import):
            self._plan_first_time()
        if failure := self.states.error_for(package):
            self.report()
            raise failure
        is_outermost = not imports.stack()
        loaded = self._loaded.setdefault(threading.get_ident(), [])
        first = len(loaded)
        loaded.append(name)
        began_at = imports.now()
        try:
            with imports.UnderWay(name):
                self._execute(name, module, loader)
            module = sys.modules.get(name, module)
            if name == PLATFORM_MODULE and "__getattr__" not in self.scheduler.names_patched_in(name):
                watch_platform_choice(vars(module), self._after_choice_of_platform)
            imports.bind_on_parent(name, module)
            self.scheduler.module_ready(name, Arrival(module, began_at))
        finally:
            try:
                # Also after an ordinary ImportError: the modules that did load must not stay unpatched.
                self.refresh(finishing=name)
            finally:
                if is_outermost:
                    self._loaded.pop(threading.get_ident(), None)
            if failure := self.states.error_for(package):
                targeted = [refusal.patch.target.module for refusal in self.states.fatal]
                self._quarantine.take([*loaded[first:], *targeted], failing=name)
                raise failure

    def code_to_run_as_main(self, name: str, loader: Any) -> CodeType | None:
        from mlu_patcher.runtime.hook.main_module import code_with_hook

        patched, edited = self.scheduler.names_patched_in(name), self._prepare_edits(name, loader)
        source = loader.get_source(name) if (patched or edited) and hasattr(loader, "get_source") else None
        if source is None:
            return loader.get_code(name)  # type: ignore[no-any-return]
        self._about_to_run[name] = edited
        process = f"__import__('sys').modules[{__name__!r}].PROCESS"
        opening, hook = f"{process}.starts_as_main({name!r}, globals())", f"{process}.ran_as_main({name!r}, globals())"
        file = edited.file_that_ran if edited else loader.get_filename(name)
        tree = edited.tree_to_run() if edited else syntax.parse(source)
        return code_with_hook(tree, file, patched, opening, hook, f"{process}.ends_as_main({name!r})")

    def starts_as_main(self, name: str, variables: dict[str, Any]) -> None:
        if edited := self._about_to_run.get(name):
            self.edits.start(edited, variables)

    def ran_as_main(self, name: str, variables: dict[str, Any]) -> None:
        from mlu_patcher.runtime.hook.main_module import module_with

        self.scheduler.module_ready(name, Arrival(module_with(variables), began_at=0), as_main=True)
        self.catch_up()

    def ends_as_main(self, name: str) -> None:
        if edited := self._about_to_run.get(name):
            self.edits.confirm(edited)
            self.catch_up()

    def helper_finished(self, name: str) -> None:
        self.installer.helper_finished(name)

    def _after_choice_of_platform(self) -> None:
        self.refresh()
        if failure := self.states.error_for("vllm"):
            raise failure

    def _execute(self, name: str, module: ModuleType, loader: Any) -> None:
        if edited := self._prepare_edits(name, loader):
            with self.edits.running(edited, vars(module)):
                loader.exec_module(module)
        else:
            loader.exec_module(module)

    def _prepare_edits(self, name: str, loader: Any) -> LiveEditedModule | None:
        """The module with its edits, if it has any. Raises if they are refused, so that it does not run at all."""
        edited = self.edits.prepare(name, loader)
        if failure := self.states.error_for(name.partition(".")[0]):
            raise failure
        return edited

    def _advance(self) -> None:
        """Run jobs until nothing changes.

        Loading one patch's code can import modules that others are waiting for, and a failure takes others out.
        """
        self.scheduler.advance()
        self.installer.recheck_static_methods()
        self.states.enforce_all_or_none()
        while not imports.stack() and (self.edits.catch_up() or self.states.changed):
            self.scheduler.advance()
            self.states.enforce_all_or_none()

    # Forking

    def after_fork(self) -> None:
        """Drop the locks and unfinished work of the other threads, which a fork does not copy."""
        imports.forget_other_threads()
        self._planning = threading.RLock()
        for part in (self.installer, self.scheduler, self.edits, self.reporter):
            part.after_fork()
        self.calls.start_afresh()
        self.report()
        if multiprocessing := sys.modules.get("multiprocessing.util"):
            multiprocessing.register_after_fork(self, Process._report_as_worker)

    def _report_as_worker(self) -> None:
        """Report now and at exit.

        `multiprocessing` names a forked process only after the fork, and ends it without running `atexit`.
        """
        self.report()
        sys.modules["multiprocessing.util"].Finalize(None, self.report, exitpriority=0)

    # Planning

    def _plan_first_time(self) -> None:
        self.started_by_vllm = self.started_by_vllm or start_up_file_has_run()
        if self.is_started:
            self._replan()
        self.has_seen_first_import = True

    def _replan(self) -> list[Patch]:
        """Plan again, and return the patches that are new."""
        with self._planning:
            try:
                plan = self.planner.replan() if self.is_started else self.planner.stop()
            except PatchError as error:
                warn_once(str(error), logging.ERROR)
                self.reporter.note_planning_error(str(error))
                raise
            self.reporter.note_planning_error(None)
            return [] if plan is None else self._adopt(plan)

    def _adopt(self, plan: Plan) -> list[Patch]:
        active, settings = plan.active, self.planner.settings
        self.watcher.watch(
            {patch.target.package for patch in active}, set(filter(None, map(replacement_module_of, active)))
        )
        self.watcher.install()
        _retire_fork_server()
        added = self.states.adopt(plan, warn_only=settings.warn_on_error, is_all_off=settings.all_off)
        if self.calls.is_on != settings.tracks_calls:  # As on a Ray worker, which gets its variables late.
            self.calls.is_on = settings.tracks_calls
            self.states.changed += active
        self.installer.selection.keep_only(active)
        self.installer.originals.forget_searches()  # A set that has left may have had the same name as a new one.
        self.scheduler.adopt([patch for patch in active if not patch.shapes_module], added)
        self.edits.adopt(active)
        self.served.adopt(active)
        self._unchecked += added
        for refusal in certain_conflicts(plan):
            if self.states.applies(refusal.patch):
                self.states.fail(refusal)
        self.states.enforce_all_or_none()
        if not self.states.fatal:
            self._quarantine.release()
        return added

    def _look_ahead(self) -> None:
        """Refuse at start-up what would otherwise fail only when its module is imported, or never."""
        if not self._unchecked or "vllm" not in sys.modules:
            return
        due, self._unchecked = self._unchecked, []
        for patch, message in patches_without_module(list(filter(self.states.applies, due)), self.served.may_supply):
            try:
                self.installer.selection.skip_or_refuse(patch, "target-missing", message)
            except PatchRefusal as refusal:
                self.states.fail(refusal)
            except NotReady:
                self._unchecked.append(patch)
        for unreached in patches_run_by_path(list(filter(self.states.applies, due))):
            self.states.fail(unreached)
        edited = dict.fromkeys(patch.target.module for patch in due if patch.edits)
        self.edits.match_ahead(name for name in edited if not self.served.may_replace(name))


PROCESS = Process()
atexit.register(PROCESS.report)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=PROCESS.after_fork)


# A fork server keeps the variables and the modules that it started with, and gives them to every child.


def _retire_fork_server() -> None:
    """Have `multiprocessing` start a new fork server for the next child. The old one ends with its last child."""
    for pid in list(_retired_fork_servers):
        with suppress(ChildProcessError):
            if os.waitpid(pid, os.WNOHANG) == (0, 0):
                continue
        _retired_fork_servers.remove(pid)
    server = getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None)
    if server is None or server._forkserver_pid is None:
        return
    with server._lock:  # Its own `_stop` would wait for those children.
        _retired_fork_servers.append(server._forkserver_pid)
        os.close(server._forkserver_alive_fd)
        server._forkserver_pid = server._forkserver_alive_fd = server._forkserver_address = None
