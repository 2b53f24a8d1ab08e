"""Making the patches part of vLLM's compile-cache key."""

import hashlib
from collections.abc import Callable
from functools import wraps

from mlu_patcher.runtime.process import PROCESS


def _patches_in_force() -> str:
    """The digest covers the plan; a `when` or a tolerated failure can still take patches out of it."""
    dropped = sorted(patch.id for patch in PROCESS.ledger.left_out())
    return ",".join([PROCESS.planner.digest(), *dropped])


def add_to_hash(original: Callable[[], str]) -> Callable[[], str]:
    @wraps(original)
    def compute_hash() -> str:
        return hashlib.sha256(f"{original()} {_patches_in_force()}".encode()).hexdigest()

    return compute_hash


def add_to_factors(original: Callable[[], dict[str, object]]) -> Callable[[], dict[str, object]]:
    @wraps(original)
    def compile_factors() -> dict[str, object]:
        return {**original(), "mlu_patcher": _patches_in_force()}

    return compile_factors
