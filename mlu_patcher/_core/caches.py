"""Keeping vLLM's caches from serving what was made under other patches."""

import hashlib
import tempfile
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any

from mlu_patcher.runtime.process import PROCESS


def add_to_hash(original: Callable[..., str]) -> Callable[..., str]:
    @wraps(original)
    def compute_hash(*args: Any, **kwargs: Any) -> str:
        return _hash(f"{original(*args, **kwargs)} {_patches_in_force()}")

    return compute_hash


def add_to_factors(original: Callable[[], dict[str, object]]) -> Callable[[], dict[str, object]]:
    @wraps(original)
    def compile_factors() -> dict[str, object]:
        return {**original(), "mlu_patcher": _patches_in_force()}

    return compile_factors


def folder_for_these_patches(original: Callable[[], Path]) -> Callable[[], Path]:
    @wraps(original)
    def get_cache_dir() -> Path:
        # Another process inspects the model, and what a `when` will say there cannot be known here.
        is_uncertain = PROCESS.installer.selection.has_unasked_predicates()
        parent = Path(_folder_for_this_process().name) if is_uncertain else original()
        return parent / f"mlu-patcher-{_hash(_patches_in_force())[:16]}"

    return get_cache_dir


def always() -> bool:
    return True


def _patches_in_force() -> str:
    """The digest covers the plan; a `when` or a tolerated failure can still take patches out of it."""
    left_out = sorted(patch.id for patch in PROCESS.ledger.left_out())
    return ",".join([PROCESS.planner.digest(), *left_out])


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@cache
def _folder_for_this_process() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="mlu-patcher-")
