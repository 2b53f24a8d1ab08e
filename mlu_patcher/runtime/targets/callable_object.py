"""Something to call that is no Python function: a kernel, a partial, a builtin.

It cannot be made to forward, so the references to it are looked for and exchanged.
"""

from types import GenericAlias
from typing import Any

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.objects.places import Place
from mlu_patcher.runtime.targets.base import LiveTarget


class CallableTarget(LiveTarget):
    is_known_by_identity = True

    @staticmethod
    def claims(place: Place, original: Any, patch: Patch) -> bool:
        return callable(original) and place.in_module and not _is_type_alias(original)


def _is_type_alias(value: object) -> bool:
    """Such as `Literal["auto"]`. Python lets it be called, and shares one object among all that are equal."""
    return type(value) is GenericAlias or type(value).__module__ in ("typing", "typing_extensions")
