"""One patch's state, as `status()` and the reports give it."""

from dataclasses import dataclass

from mlu_patcher.runtime.report.ledger import State


@dataclass(frozen=True)
class Record:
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
