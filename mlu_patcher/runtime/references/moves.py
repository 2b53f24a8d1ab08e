"""What a target asks the sweep to do, and what the sweep has learnt about it."""

from collections.abc import Callable, Collection
from typing import Any

from mlu_patcher.manifest.effects import Objection
from mlu_patcher.runtime.objects.modules import Variables
from mlu_patcher.runtime.objects.places import Address
from mlu_patcher.runtime.references.search import Holder


class Followers:
    """What is known of the references to one target."""

    def __init__(self) -> None:
        self.holders: list[Holder] = []  # They follow every change from now on.
        self.caches: list[Any] = []  # They remember what the target has returned.
        self.exempt: set[Address] = set()  # They hold the same object, but not as a copy of the target.

    def variables(self) -> list[tuple[Variables, str]]:
        return [(holder.scope, str(holder.position)) for holder in self.holders if holder.is_variable]


class Move:
    """References to `old` are to become references to `new`."""

    def __init__(self, old: Any, new: Any, module: str, followers: Followers, spared: Collection[int]) -> None:
        self.old, self.new = old, new
        self.module = module  # The one that the target is named in.
        self.package = module.partition(".")[0]
        self.followers = followers
        self.spared = spared  # The ids of the target's own forms: what they hold stays.
        self.reached_through: list[object] = []  # What else code can have a name for, such as a method's class.
        self.needs_search = True  # Otherwise only the known followers move.
        self.old_author: str | None = None  # The set or package that has `old` as its own.
        self.new_is_known = False  # Other code may have `new` already, and not as a copy of the target.
        # Given when `old` forwards to `new`, so that a reference which is missed still behaves.
        self.is_still_held: Callable[[Move], bool] | None = None
        self.when_done: Callable[[Move], None] | None = None
        self.stale: list[tuple[Holder, Objection]] = []
        self._is_released = False

    @property
    def forwards(self) -> bool:
        return self.is_still_held is not None

    def is_worth_a_search(self) -> bool:
        return self.needs_search and (self.new_is_known or self.may_be_held())

    def may_be_held(self) -> bool:
        """Whether anything but the target may still refer to `old`."""
        if self.is_still_held is not None and not self._is_released:
            self._is_released = not self.is_still_held(self)
        return not self._is_released
