"""This process's patches: starting, following the environment, failing loudly and reporting."""

import atexit
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from mlu_patcher import _startup
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime import imports, preflight, status
from mlu_patcher.runtime.finder import WATCHER
from mlu_patcher.runtime.imports import NotReady
from mlu_patcher.runtime.ledger import Ledger
from mlu_patcher.runtime.loading import Loader
from mlu_patcher.runtime.log import logger
from mlu_patcher.runtime.patcher import Patcher
from mlu_patcher.runtime.planner import Planner
from mlu_patcher.runtime.refusal import Refusal
from mlu_patcher.runtime.status import Record


class Process:
    def __init__(self) -> None:
        self.planner = Planner()
        self.ledger = Ledger()
        self.patcher = Patcher(self.ledger, Loader(retry=self.carry_on))
        self.started_by_vllm = False
        self.started_by_user = False
        self.hijacks: list[Any] = []  # Of `compat`: each has a `record()`.
        self._unchecked: list[Patch] = []  # Whose modules have not been looked for.
        self._loaded: dict[int, list[str]] = {}  # By thread, during its outermost import.
        self._evicted: dict[str, ModuleType] = {}
        self._has_met_vllm = False
        self._planning = threading.RLock()  # Safe to hold: planning imports nothing that is watched.
        self._reported: object = None
        self._said: set[str] = set()

    @property
    def is_started(self) -> bool:
        return self.started_by_vllm or self.started_by_user

    def sync(self) -> None:
        """Make the patches in force those that the environment asks for now."""
        added = self._adopt_plan()
        try:
            self.carry_on()
        except PatchError:
            # The modules were handed out already, so the rest of these patches must not stay in them.
            for patch in added:
                self.ledger.drop(patch, "skipped", "taken back, because another patch failed")
            self.patcher.advance()
            self.report()
            raise

    def carry_on(self) -> None:
        self.refresh()
        if failure := self.ledger.error_for():
            raise failure

    @contextmanager
    def importing(self, name: str, module: ModuleType) -> Iterator[None]:
        """Wraps the execution of every module of a patched package."""
        package = name.partition(".")[0]
        # Another thread can import a submodule while `vllm` itself is still being imported.
        if name == "vllm" or (package == "vllm" and not self._has_met_vllm):
            self.started_by_vllm |= _startup.is_installed()
            if self.is_started:
                self._adopt_plan()
            self._has_met_vllm = True
        if failure := self.ledger.error_for(package):
            self.report()
            raise failure
        is_outermost = not imports.stack()
        loaded = self._loaded.setdefault(threading.get_ident(), [])
        first = len(loaded)
        loaded.append(name)
        try:
            with imports.under_way(name):
                yield
            imports.bind_on_parent(name, module)
            self.patcher.module_ready(name, sys.modules.get(name, module))
        finally:
            try:
                # Also after an ordinary ImportError: the modules that did load must not stay unpatched.
                self.refresh(finishing=name)
            finally:
                if is_outermost:
                    self._loaded.pop(threading.get_ident(), None)
            if failure := self.ledger.error_for(package):
                self._take_away(loaded[first:], name)
                raise failure

    def ran_as_main(self, name: str, variables: dict[str, Any]) -> None:
        module: Any = sys.modules.get(variables["__name__"])
        if module is None or vars(module) is not variables:
            module = _Variables()
            module.__dict__ = variables
        self.patcher.module_ready(name, module, as_main=True)
        self.carry_on()

    def records(self) -> list[Record]:
        return [*status.records(self.patcher), *(hijack.record() for hijack in self.hijacks)]

    def report(self) -> None:
        """Warn of displaced patches, and keep the report file current."""
        if not self.is_started:
            return
        folder = os.environ.get("MLU_PATCHER_REPORT_DIR")
        for patch, slots in list(self.patcher.registry.slots_of.items()):
            if slots and not slots[-1].is_intact and "displaced" not in patch.ignore:
                state, detail = status.outcome_of(patch, self.patcher)
                if state == "displaced":
                    self._say_once(f"{patch.location}: the patch on `{patch.target}` was {detail}")
        if not folder:
            return
        from mlu_patcher.runtime.reports import report_now, write_report

        report = report_now(self.ledger.plan.version, self.planner.digest(), self.records())
        if self._reported != (seen := (folder, report.pid, report.process, report.digest, report.patches)):
            self._reported = seen
            try:
                write_report(report, Path(folder))
            except OSError as error:
                self._say_once(f"cannot write a report to MLU_PATCHER_REPORT_DIR ({folder}): {error.strerror}")

    def after_fork(self) -> None:
        imports.forget_other_threads()
        self.patcher.registry.lock, self._planning = threading.RLock(), threading.RLock()
        for job in self.patcher.jobs:
            job.thread, job.busy = None, False
        self.report()

    def _adopt_plan(self) -> list[Patch]:
        with self._planning:
            return self._replan()

    def _replan(self) -> list[Patch]:
        try:
            plan = self.planner.replan() if self.is_started else self.planner.stop()
        except PatchError as error:
            self._say_once(str(error), is_error=True)
            raise
        if plan is None:
            return []
        WATCHER.packages.update(patch.target.package for patch in plan.active)
        WATCHER.install()
        added = self.patcher.adopt(plan, warn_only=self.planner.warn_only)
        self._unchecked += added
        for refusal in preflight.certain_conflicts(plan):
            if not self.ledger.is_out(refusal.patch):
                self.ledger.fail(refusal)
        if not self.ledger.fatal:
            self._give_back()
        return added

    def refresh(self, finishing: str | None = None) -> None:
        if imports.stack():
            self.patcher.advance()
            return
        self.patcher.catch_up(finishing)
        self._look_for_modules()
        self.patcher.advance()
        self.report()

    def _look_for_modules(self) -> None:
        if not self._unchecked or "vllm" not in sys.modules:
            return
        due, self._unchecked = self._unchecked, []
        for patch in preflight.without_module([patch for patch in due if not self.ledger.is_out(patch)]):
            message = f"there is no module `{patch.target.module}`"
            try:
                self.patcher.selection.skip_or_refuse(patch, "target-missing", message)
            except Refusal as refusal:
                self.ledger.fail(refusal)
            except NotReady:
                self._unchecked.append(patch)

    def _take_away(self, names: list[str], failing: str) -> None:
        """A module that stays in `sys.modules` would be handed out by the next import, half patched."""
        for name in {*names, *(refusal.patch.target.module for refusal in self.ledger.fatal)}:
            if imports.is_watched(name):  # Its own import is about to fail.
                continue
            module = imports.evict(name)
            if module is not None and name != failing:
                self._evicted[name] = module

    def _give_back(self) -> None:
        """Running a module twice would register its operators twice."""
        for name in sorted(self._evicted):
            if name.rpartition(".")[0] in sys.modules and name not in sys.modules:
                sys.modules[name] = self._evicted[name]
                imports.bind_on_parent(name, sys.modules[name])
        self._evicted.clear()

    def _say_once(self, message: str, *, is_error: bool = False) -> None:
        if message not in self._said:
            self._said.add(message)
            (logger.error if is_error else logger.warning)("%s", message)


class _Variables:
    """Stands for a module that `runpy` runs without making one."""


PROCESS = Process()
atexit.register(PROCESS.report)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=PROCESS.after_fork)
