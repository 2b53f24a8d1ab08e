"""A function that holds a place until its patches are loaded, where the original itself must not change."""

from collections.abc import Callable
from typing import Any

from mlu_patcher.runtime.objects.descriptors import inner, with_function
from mlu_patcher.runtime.objects.forwarding import new_forwarder
from mlu_patcher.runtime.objects.places import Place
from mlu_patcher.runtime.references.moves import Followers, Move
from mlu_patcher.runtime.references.search import has_unknown_holders


class StandIn:
    """Whoever takes a reference meanwhile gets the stand-in, so it goes on forwarding for good."""

    def __init__(self, original: Any, place: Place, first_call: Callable[..., Any]) -> None:
        self._forwarder = new_forwarder(inner(original))
        self._forwarder.aim(first_call, looks_like=inner(original))
        self.raw = with_function(original, self._forwarder.function, place)
        self.is_kept_as_original = False

    def aim(self, destination: Callable[..., Any]) -> None:
        if not self.is_kept_as_original:
            self._forwarder.aim(destination)

    def keep_as_original(self, pristine: Callable[..., Any]) -> None:
        self.aim(pristine)
        self.is_kept_as_original = True

    def move_to(self, successor: Any, module: str, followers: Followers, spared: set[int]) -> Move:
        """Its holders are not the target's followers: with `scope: module`, they do not change again."""
        own_followers = Followers()
        own_followers.exempt = followers.exempt
        move = Move(inner(self.raw), successor, module, own_followers, spared)
        move.is_still_held = self._is_still_held
        return move

    def _is_still_held(self, move: Move) -> bool:
        descriptors = [] if self.raw is move.old else [self.raw]
        return has_unknown_holders([move.old], [vars(move), vars(self), vars(self._forwarder), *descriptors])
