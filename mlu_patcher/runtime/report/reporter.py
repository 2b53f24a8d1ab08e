"""Telling the user unasked: a warning for each displaced patch, and the file in MLU_PATCHER_REPORT_DIR."""

import os
import threading
from collections.abc import Callable
from pathlib import Path

from mlu_patcher.runtime.log import warn_once
from mlu_patcher.runtime.report.ledger import Ledger
from mlu_patcher.runtime.report.record import Record
from mlu_patcher.runtime.report.status import Status

# Looking at every patch after every import would cost their product.
_LOOKED_AT_PER_IMPORT = 256


class Reporter:
    def __init__(
        self, ledger: Ledger, status: Status, records: Callable[[], list[Record]], digest: Callable[[], str]
    ) -> None:
        self._ledger, self._status, self._records, self._digest = ledger, status, records, digest
        self._error: str | None = None
        self._next_in_turn = 0
        self._last_written: object = None
        self._lock = threading.RLock()

    def warn_of_displaced(self, *, all_patches: bool) -> None:
        patches = self._ledger.plan.patches
        if not all_patches:
            start = self._next_in_turn if self._next_in_turn < len(patches) else 0
            self._next_in_turn = start + _LOOKED_AT_PER_IMPORT
            patches = patches[start : self._next_in_turn]
        for patch in patches:
            slot = self._status.slot_of(patch)
            # An intact target may belong to a class that has been exchanged as a whole.
            may_be_displaced = all_patches or (slot and not slot.target.is_intact)
            if may_be_displaced and "displaced" not in patch.ignore:
                state, detail = self._status.outcome_of(patch)
                if state == "displaced":
                    warn_once(f"{patch.location}: the patch on `{patch.target}` was {detail}")

    def note_planning_error(self, error: str | None) -> None:
        """The process may die of it, with no patch to report on."""
        self._error = error
        if error:
            self.write_file()

    def write_file(self) -> None:
        """Whenever something has changed, since a worker is often killed and gets no last word."""
        folder = os.environ.get("MLU_PATCHER_REPORT_DIR")
        if not folder:
            return
        from mlu_patcher.runtime.report.reports import report_now, write_report  # Most processes need none of it.

        with self._lock:  # So that an older report never overwrites a newer one.
            report = report_now(self._ledger.plan.version, self._digest(), self._records(), self._error)
            contents = (folder, report.pid, report.process, report.digest, report.patches, report.error)
            if contents == self._last_written:
                return
            self._last_written = contents
            try:
                write_report(report, Path(folder))
            except OSError as error:
                warn_once(f"cannot write a report to MLU_PATCHER_REPORT_DIR ({folder}): {error.strerror}")

    def after_fork(self) -> None:
        self._lock = threading.RLock()
