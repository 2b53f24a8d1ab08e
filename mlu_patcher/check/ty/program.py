"""Finding ty, which is not installed where it has no wheels."""

from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.releases.trees import stamp_of


class Ty(NamedTuple):
    program: Path
    identity: str  # Changes when it is upgraded.


def find_ty() -> Ty | None:
    """The one that was installed with this package, and never one that merely is on the PATH."""
    try:
        program = Path(import_module("ty").find_ty_bin())
        return Ty(program, f"{program} {stamp_of(program)}")
    except (ImportError, AttributeError, OSError):
        return None
