"""Stopping a service that would not run its patches."""

from functools import cache

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.versions import installed_version
from mlu_patcher.runtime.log import logger, warn_once
from mlu_patcher.runtime.process import PROCESS


def planned_patches() -> list[Patch]:
    """Without the `core` set, which changes no answer of a model, and follows settings such as call tracking."""
    return [patch for patch in PROCESS.planner.plan.active if not patch.patch_set.is_core]


def has_patches() -> bool:
    """Without torch_mlu, the `mlu` set does not count: merely installing mlu-patcher must leave a service as it was."""
    patches = planned_patches()
    return any(not patch.is_shipped for patch in patches) or (bool(patches) and _has_torch_mlu())


def users_patches() -> list[Patch]:
    return [patch for patch in planned_patches() if not patch.is_shipped and PROCESS.ledger.applies(patch)]


def stop(*reasons: str, advice: str) -> None:
    """Logged as well as raised, since vLLM may swallow the exception or show another process's."""
    if PROCESS.planner.settings.warn_on_error:
        for reason in reasons:
            warn_once(reason)
    elif reasons:
        for reason in reasons:
            logger.error("%s", reason)
        raise PatchError("\n".join([*reasons, f"  help: {advice}"]))


def stop_if_relied_on(reason: str, *, advice: str) -> None:
    """For what mlu-patcher cannot do here. The shipped sets alone stop no service for that."""
    if users_patches():
        stop(reason, advice=advice)
    elif has_patches():
        warn_once(reason)


@cache
def _has_torch_mlu() -> bool:
    return installed_version("torch_mlu") is not None
