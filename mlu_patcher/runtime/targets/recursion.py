"""A replacement that reaches itself through the old function. Only the call shows it, as no search can see into C."""

from collections import Counter
from traceback import walk_tb
from types import CodeType

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.patch import Patch


class PatchRecursionError(PatchError, RecursionError):
    """Code that handles deep recursion goes on doing so."""


def explain_recursion(patch: Patch, error: RecursionError, forwarding: CodeType) -> None:
    """Raises if the calls have gone round through the old function, which has this code now."""
    passes = Counter(id(frame.f_code) for frame, _ in walk_tb(error.__traceback__))[id(forwarding)]
    if passes > 2 and not isinstance(error, PatchError):
        raise PatchRecursionError(
            f"{patch.location}: the patch on `{patch.target}` calls itself without end, through a reference to the "
            "old function, which leads to the patch: an original that was handed to another package is one\n"
            "  help: use `action: wrap`, and hand on the original that the decorator is given"
        ) from None
