"""The kinds of target. No other code asks which kind it has."""

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.objects.places import Place
from mlu_patcher.runtime.targets.addition import AdditionTarget
from mlu_patcher.runtime.targets.base import LiveTarget
from mlu_patcher.runtime.targets.cached_function import CachedFunctionTarget
from mlu_patcher.runtime.targets.callable_object import CallableTarget
from mlu_patcher.runtime.targets.classes import ClassTarget
from mlu_patcher.runtime.targets.entry import EntryTarget
from mlu_patcher.runtime.targets.field import FieldTarget
from mlu_patcher.runtime.targets.function import FunctionTarget
from mlu_patcher.runtime.targets.operator import OperatorTarget
from mlu_patcher.runtime.targets.value import ValueTarget

# The first that claims a place gets it. The last claims any.
KINDS: tuple[type[LiveTarget], ...] = (
    EntryTarget,
    AdditionTarget,
    FieldTarget,
    CachedFunctionTarget,
    FunctionTarget,
    ClassTarget,
    OperatorTarget,
    CallableTarget,
    ValueTarget,
)


def kind_of(place: Place, patch: Patch) -> type[LiveTarget]:
    original = place.visible()
    return next(kind for kind in KINDS if kind.claims(place, original, patch))
