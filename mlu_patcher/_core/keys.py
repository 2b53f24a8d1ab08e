"""Putting the digest into a key of vLLM's, whatever its shape."""

import hashlib
import os
import uuid
from functools import cache
from pathlib import Path
from typing import Any

from mlu_patcher.runtime.process import PROCESS

from .stopping import has_patches, planned_patches, stop_if_relied_on


def patches_in_force() -> str:
    """For what one process makes and reads. A `when` or a tolerated failure can take patches out of the plan."""
    left_out = sorted(patch.id for patch in PROCESS.ledger.left_out() if not patch.patch_set.is_core)
    digest = PROCESS.planner.digest()
    return _hash(",".join([digest, *left_out]))[:16] if left_out else digest


def plan_key() -> str | None:
    """The same in every process of a service. None with no patches, so that stock vLLM's stores stay in use."""
    return PROCESS.planner.digest() if has_patches() else None


def shared_key() -> str | None:
    """For what another process has made. Nothing is shared if that may have gone without a patch of the plan."""
    tolerates_failures = PROCESS.planner.settings.warn_on_error and has_patches()
    return _key_of_this_process() if tolerates_failures or patches_with_when() else plan_key()


def patches_with_when() -> list[str]:
    return [patch.full_id for patch in planned_patches() if patch.predicates and not patch.is_shipped]


def add_to(theirs: Any, key: str | None, source: object) -> Any:
    """`theirs` is a hash or a table of factors, which the function `source` has returned."""
    if key is None:
        return theirs
    if isinstance(theirs, str):
        return _hash(f"{theirs} {key}")
    if isinstance(theirs, dict):
        return {**theirs, "mlu_patcher": key}
    refuse_shape(theirs, source)
    return theirs


def refuse_shape(theirs: object, source: Any) -> None:
    stop_if_relied_on(
        f"cannot put the digest into the {type(theirs).__name__} that `{source.__module__}:{source.__qualname__}` "
        "gives, so its cache would serve what was made under other patches",
        advice="upgrade mlu-patcher, or empty that cache and set MLU_PATCHER_ON_ERROR=warn",
    )


def folder_in(parent: str | os.PathLike[str], key: str | None) -> str:
    """Harmless to repeat, since a config passes through several hands."""
    name = f"mlu-patcher-{key}"
    return os.fspath(parent) if key is None or name in Path(parent).parts else os.path.join(parent, name)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@cache
def _key_of_this_process() -> str:
    return uuid.uuid4().hex[:16]
