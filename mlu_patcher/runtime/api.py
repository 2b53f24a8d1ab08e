"""The functions that users and vLLM call."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlu_patcher import _startup
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.discovery import set_at
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.settings import excluded_by_vllm_plugins, read_settings, running_vllm_version
from mlu_patcher.runtime import set_modules
from mlu_patcher.runtime.log import logger
from mlu_patcher.runtime.places import descendants, is_class
from mlu_patcher.runtime.process import PROCESS
from mlu_patcher.runtime.refusal import Refusal
from mlu_patcher.runtime.status import Record, outcome_of


def apply(*paths: str | os.PathLike[str]) -> None:
    """Turn on the discovered patch sets and these, here and in child processes. Harmless to repeat."""
    extra = [Path(os.path.abspath(os.path.expanduser(path))) for path in paths]
    for path in extra:
        set_at(path)
        if os.pathsep in str(path):
            raise PatchError(f"{path} has a `{os.pathsep}` in it, so MLU_PATCHER_PATH cannot carry it to children")
    before, plan = _Request(), PROCESS.planner.plan
    PROCESS.started_by_user = True
    PROCESS.planner.extra_paths = list(dict.fromkeys([*PROCESS.planner.extra_paths, *extra]))
    if excluded_by_vllm_plugins():
        os.environ["VLLM_PLUGINS"] = f"{os.environ['VLLM_PLUGINS']},mlu_patcher".lstrip(",")
    try:
        PROCESS.sync()
    except PatchError:
        if PROCESS.planner.plan is plan:  # An invalid manifest changes nothing.
            before.restore()
        raise


@contextmanager
def applied(*paths: str | os.PathLike[str]) -> Iterator[None]:
    """`apply` for the length of a test. On exit all that it changed is as it was, `call` patches aside."""
    before = _Request()
    try:
        apply(*paths)
        yield
    finally:
        before.restore()
        PROCESS.sync()
        set_modules.keep_only(PROCESS.planner.sets)


def status() -> list[Record]:
    """One record for each patch, with its `id`, `target`, `state` and `detail`."""
    if PROCESS.is_started:
        PROCESS.refresh()
        return PROCESS.records()
    _, plan = PROCESS.planner.preview(read_settings(), running_vllm_version())
    will_start = _startup.is_installed() and "vllm" not in sys.modules
    waiting = "vLLM is not imported yet" if will_start else "auto-apply has not run in this process"
    skipped = plan.forecast()
    planned = [
        Record(
            patch.id,
            str(patch.target),
            "skipped" if patch in skipped else "pending",
            skipped.get(patch, waiting),
            patch.patch_set.name,
        )
        for patch in plan.patches
    ]
    return [*planned, *PROCESS.records()]


def follow_environment() -> None:
    """Start if the start-up file did not, and honour variables that arrived after vLLM was imported."""
    PROCESS.started_by_vllm = True
    ledger = PROCESS.ledger
    in_force = {p: _why_lasting(p) for p in ledger.plan.active if outcome_of(p, PROCESS.patcher).state == "applied"}
    PROCESS.sync()
    for patch, reason in in_force.items():
        message = "the variables that turn it off arrived after it was applied"
        if ledger.is_gone(patch) and reason:
            ledger.fail_for_good(Refusal(patch, None, f"{message}, and {reason}; set them before vLLM is imported"))
        elif ledger.is_gone(patch):
            logger.warning("%s: %s; it is taken back, but what it has computed stays", patch.location, message)
    PROCESS.carry_on()


def _why_lasting(patch: Patch) -> str | None:
    for slot in PROCESS.patcher.registry.slots_of.get(patch, []):
        if patch in slot.called:
            return "a `call` cannot be undone"
        if any(layer.patch is patch and is_class(layer.raw) and descendants(layer.raw)[1:] for layer in slot.layers):
            return "its class has been subclassed since"
    return None


class _Request:
    """What the user has asked for so far."""

    def __init__(self) -> None:
        self.started, self.paths = PROCESS.started_by_user, PROCESS.planner.extra_paths
        self.variables = {name: os.environ.get(name) for name in ("MLU_PATCHER_PATH", "VLLM_PLUGINS")}

    def restore(self) -> None:
        PROCESS.started_by_user, PROCESS.planner.extra_paths = self.started, self.paths
        for name, value in self.variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
