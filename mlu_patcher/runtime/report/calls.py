"""MLU_PATCHER_TRACK_CALLS: noting which patches this process has called. When it is off, nothing is added."""

from collections.abc import Callable
from itertools import count
from types import FunctionType
from typing import Any

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.objects import descriptors
from mlu_patcher.runtime.objects.forwarding import new_forwarder
from mlu_patcher.runtime.objects.places import Place

# A tracking function knows its patch by a number, which `torch.compile` can take as a constant.
_numbers = count()
_first_call_listeners: dict[int, Callable[[], None]] = {}


class CallTracker:
    def __init__(self, on_first_call: Callable[[], None]) -> None:
        self.is_on = False
        self._on_first_call = on_first_call
        self._numbers: dict[Patch, int] = {}

    def wants(self, patch: Patch) -> bool:
        """Whether the patch is tracked, should its value turn out to be a function."""
        has_code = patch.action.edits_source or (patch.action.installs and patch.replacement is not None)
        has_code = has_code and not patch.target.is_module
        return self.is_on and has_code and "uncalled" not in patch.ignore

    def tracked(self, patch: Patch, raw: Any, place: Place) -> Any:
        """A value like `raw` that notes its first call, or None where that is off or has no meaning."""
        function = descriptors.inner(raw)
        if not self.wants(patch) or type(function) not in (FunctionType, descriptors.CacheType):
            return None
        forwarder = new_forwarder(function)
        forwarder.aim(_noting(self._number_of(patch), function), looks_like=function)
        return descriptors.with_function(raw, forwarder.function, place)

    def noter_for(self, patch: Patch) -> Callable[[], None]:
        """What an edited function calls."""
        number = self._number_of(patch)
        return lambda: _note_call(number)

    def was_called(self, patch: Patch) -> bool | None:
        if not self.is_on or patch not in self._numbers:
            return None
        return self._numbers[patch] not in _first_call_listeners

    def start_afresh(self) -> None:
        """A forked process has called nothing yet."""
        _first_call_listeners.update(dict.fromkeys(self._numbers.values(), self._on_first_call))

    def _number_of(self, patch: Patch) -> int:
        if patch not in self._numbers:
            self._numbers[patch] = next(_numbers)
            _first_call_listeners[self._numbers[patch]] = self._on_first_call
        return self._numbers[patch]


def _noting(number: int, function: Callable[..., Any]) -> Callable[..., Any]:
    def note_and_call(*args: Any, **kwargs: Any) -> Any:
        _note_call(number)
        return function(*args, **kwargs)

    return note_and_call


def _note_call(number: int) -> None:
    if listener := _first_call_listeners.pop(number, None):
        listener()


# What `torch.compiler.assume_constant_result` does: the compiler runs it while tracing, and leaves it out of the graph.
vars(_note_call)["_dynamo_marked_constant"] = True
