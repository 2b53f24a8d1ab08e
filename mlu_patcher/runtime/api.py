"""The functions that users and vLLM call."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.discovery import set_at
from mlu_patcher.manifest.errors import did_you_mean_id
from mlu_patcher.manifest.locate import start_up_file_has_run
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.settings import read_settings, running_vllm_version
from mlu_patcher.runtime.hook import set_modules
from mlu_patcher.runtime.log import logger
from mlu_patcher.runtime.objects.places import is_class, subclasses
from mlu_patcher.runtime.process import PROCESS
from mlu_patcher.runtime.refusal import PatchRefusal
from mlu_patcher.runtime.report.states import Record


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
    allowed = os.environ.get("VLLM_PLUGINS")
    if not start_up_file_has_run() and allowed is not None and "mlu_patcher" not in allowed.split(","):
        os.environ["VLLM_PLUGINS"] = f"{allowed},mlu_patcher".lstrip(",")  # Children then have no other way in.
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


@contextmanager
def disabled(*names: str) -> Iterator[None]:
    """For the length of a test, these sets or patch ids are off, here and in child processes. With none, all are."""
    _require_known(names)
    before = os.environ.get("MLU_PATCHER_DISABLE")
    os.environ["MLU_PATCHER_DISABLE"] = ",".join(filter(None, [before, *(names or ["all"])]))
    try:
        _require_reversible()
        PROCESS.sync()
        yield
    finally:
        _set_variable("MLU_PATCHER_DISABLE", before)
        PROCESS.sync()


def status() -> list[Record]:
    """One record for each patch, with its `id`, `set`, `target`, `state`, `detail` and `called`."""
    if PROCESS.is_started:
        PROCESS.refresh()
        return PROCESS.records()
    _, plan = PROCESS.planner.preview(read_settings(), running_vllm_version())
    will_start = start_up_file_has_run() and "vllm" not in sys.modules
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
    states = PROCESS.states
    in_force = [patch for patch in states.plan.active if PROCESS.status.outcome_of(patch).state == "applied"]
    reasons = {patch: _why_irreversible(patch) for patch in in_force if not patch.shapes_module}
    reasons.update(PROCESS.served.why_irreversible(in_force))
    PROCESS.sync()
    message = "the variables that turn it off arrived after it was applied"
    dropped = list(filter(states.is_dropped, in_force))
    reasons.update(PROCESS.edits.why_irreversible(dropped))
    for patch in dropped:
        if reason := reasons.get(patch):
            states.fail_permanently(
                PatchRefusal(patch, None, f"{message}, and {reason}; set them before vLLM is imported")
            )
        else:
            logger.warning("%s: %s; it is taken back, but what it has computed stays", patch.location, message)
    PROCESS.catch_up()


def _why_irreversible(patch: Patch) -> str | None:
    if not patch.action.installs:
        return f"a `{patch.action}` cannot be undone"
    slot = PROCESS.status.slot_of(patch)
    values = [layer.raw for layer in slot.layers if layer.patch is patch] if slot else []
    if any(is_class(value) and subclasses(value) for value in values):
        return "its class has been subclassed since"
    return None


def _require_reversible() -> None:
    """Raise if a patch cannot be turned off. A patch that stayed in would let a test compare it with itself."""
    if not any(patch.shapes_module for patch in PROCESS.states.plan.active):
        return
    _, plan = PROCESS.planner.preview(read_settings(), running_vllm_version())
    for patch, reason in PROCESS.why_irreversible(list(filter(PROCESS.states.applies, plan.forecast()))).items():
        advice = "set MLU_PATCHER_DISABLE for a new process, or name only other patches"
        raise PatchError(
            f"{patch.location}: the patch on `{patch.target}` cannot be turned off now: {reason}; {advice}"
        )


def _require_known(names: Sequence[str]) -> None:
    """Raise for a name that is no set or patch id. With a mistyped name, a test would compare the patch with itself."""
    settings = read_settings()
    if not names or settings.all_off:
        return
    sets, plan = PROCESS.planner.preview(settings, running_vllm_version())
    known = {"all", *(patch_set.name for patch_set in sets), *(name for patch in plan.patches for name in patch.names)}
    for name in names:
        if name not in known:
            advice = did_you_mean_id(str(name), known) or "`mlu-patcher list` shows them"
            raise PatchError(f"`{name}` is no set and no patch id; {advice}")
        if "," in name:
            raise PatchError(f"`{name}` has a comma, so MLU_PATCHER_DISABLE cannot carry it: give the patch an `id`")


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


class _Request:
    """What the user has asked for so far."""

    def __init__(self) -> None:
        self.started, self.paths = PROCESS.started_by_user, PROCESS.planner.extra_paths
        self.variables = {name: os.environ.get(name) for name in ("MLU_PATCHER_PATH", "VLLM_PLUGINS")}

    def restore(self) -> None:
        PROCESS.started_by_user, PROCESS.planner.extra_paths = self.started, self.paths
        for name, value in self.variables.items():
            _set_variable(name, value)
