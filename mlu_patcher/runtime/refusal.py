"""Why one patch cannot go in."""

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.errors import Location
from mlu_patcher.manifest.patch import Patch


class PatchRefusal(Exception):
    """Why one patch cannot go in. `code` is the finding that `check` would give, if there is one."""

    def __init__(self, patch: Patch, code: str | None, reason: str, location: Location | None = None) -> None:
        super().__init__(f"{code}: {reason}" if code else reason)
        self.patch, self.code, self.reason = patch, code, reason
        self.location = location or patch.location

    def as_error(self) -> PatchError:
        patch = self.patch
        name, what = (patch.patch_set.name, "its set") if patch.all_or_none else (patch.full_id, "the patch")
        error = PatchError(
            f"{self.location}: cannot {patch.action} `{patch.target}`: {self}\n"
            f"  help: `mlu-patcher check` may say more; MLU_PATCHER_DISABLE='{name}' leaves {what} out"
        )
        error.__cause__ = self.__cause__
        return error


def refuse(patch: Patch, code: str, reason: str) -> None:
    """Raise, unless the patch's author accepts this code."""
    if code not in patch.ignore:
        raise PatchRefusal(patch, code, reason)


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
