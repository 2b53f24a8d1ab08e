"""One patched place: what it held, what it holds now, and the way from one to the other."""

import sys
import threading
from collections.abc import Callable, Sequence
from types import CodeType, FrameType, FunctionType
from typing import Any

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime import fields, kinds
from mlu_patcher.runtime.containers import ContainerSweep
from mlu_patcher.runtime.copies import Exempt, Move, follow_star_imports, rebind_importers
from mlu_patcher.runtime.forwarding import Forwarder, duplicate
from mlu_patcher.runtime.layers import Layer, build_layer, keep_saved_originals
from mlu_patcher.runtime.loading import home_module
from mlu_patcher.runtime.places import MISSING, Place, namespace
from mlu_patcher.runtime.refusal import Refusal, describe, refuse

# A replacement calls its saved original directly or through a few helpers.
_CALLER_FRAMES = 12


class Slot:
    def __init__(self, place: Place, package: str, demand: Callable[["Slot"], None]) -> None:
        self.place = place
        self.package = package
        self.original = place.visible()
        self.was_own = place.own() is not MISSING
        self.pristine = self.original  # Behaves as upstream, even once the original forwards.
        self.current = place.own()  # What we last saw or put in the place.
        self.spread = self.original  # What other modules' copies should be.
        self.patches: list[Patch] = []
        self.layers: list[Layer] = []
        self.reached_from: dict[Patch, tuple[object, Any]] = {}  # The module and key that led here.
        self.called: set[Patch] = set()
        self.exempt: Exempt = set()
        self.settled = self.late = self.was_installed = self.shares_value = False
        self.lock = threading.RLock()
        self.builders: set[int] = set()  # The threads that are loading its replacements.
        self.stand_in: Any = None
        self._demand = demand
        self._forwarder: Forwarder | None = None
        self._callers: dict[CodeType, Any] = {}

    @property
    def is_intact(self) -> bool:
        return self.place.own() is self.current

    @property
    def forwarding(self) -> FunctionType | None:
        return self._forwarder.function if self._forwarder else None

    @property
    def spreads_by_identity(self) -> bool:
        return self.place.in_module and callable(self.original)

    @property
    def can_wait(self) -> bool:
        """Whether everyone who reaches for the target meanwhile will still get the patch."""
        if any(patch.action == "call" or patch.replacement is None for patch in self.patches):
            return False
        return not self.was_installed and (self.stand_in is not None or self._forwarder is not None)

    def arm(self, patch: Patch) -> None:
        """Make the target forward to a patch whose replacement is not loaded yet."""
        self.settled = False
        if patch.action == "call" or self.layers:
            return
        function = kinds.inner(self.original)
        if self._forwarder is None and patch.scope == "everywhere" and self._owns(function):
            self._forwarder = Forwarder(function, self._forward_copies)
            self.pristine = kinds.in_kind_of(self.original, self._forwarder.pristine, self.place)
        elif self.stand_in is None and kinds.is_function(function) and (patch.scope == "module" or not self._forwarder):
            self.stand_in = duplicate(kinds.functions_beneath(function)[0])
            Forwarder(self.stand_in, self._forward_home)
            for name in ("cache_clear", "cache_info"):
                if hasattr(function, name):
                    setattr(self.stand_in, name, getattr(function, name))
            self._put(patch, kinds.in_kind_of(self.original, self.stand_in, self.place))
        elif self.stand_in is None and self.place.in_class and (self.original is MISSING or type(function) is _Awaited):
            self.stand_in = _Awaited(self)
            self._put(patch, self.stand_in)

    def inherit_added(self) -> None:
        """The target is inherited from a base that another patch is still adding it to."""
        if type(self.original) is _Awaited:
            base = self.original.slot
            base.ensure_settled()
            self.original = self.pristine = self.spread = base.layers[-1].raw if base.layers else MISSING

    def install(self, wanted: Sequence[tuple[Patch, Any]]) -> list[Move]:
        """Make these patches the place's layers. Returns what is left for a sweep of all modules."""
        layers = self._build(wanted)
        dropped = [layer for layer in self.layers if layer not in layers]
        for layer in dropped:
            for holder in layer.saved:
                holder.put(kinds.inner(self.original))
            layer.saved.clear()
        earlier = [self.original, self.stand_in, *(layer.raw for layer in self.layers)]
        fresh = [layer for layer in layers if layer not in self.layers]
        keep_saved_originals(fresh, earlier, self.layers, self.place)
        self.exempt.update(holder.identity for layer in fresh for holder in layer.saved)
        before, was_patched = self.layers, bool(self.layers)
        everywhere = [layer for layer in layers if layer.patch.scope == "everywhere"]
        if self.is_intact:
            unpatched = self.original if self.was_own else MISSING
            self._put(layers[-1].patch if layers else None, layers[-1].raw if layers else unpatched)
        self.layers, self.settled, self.was_installed = layers, True, True
        old, self.spread = self.spread, everywhere[-1].raw if everywhere else self.original
        self._callers = {
            function.__code__: layer.beneath
            for layer in layers
            if layer.patch.action != "wrap"
            for function in layer.own_functions()
        }
        if self._forwarder and not everywhere:
            self._forwarder.restore()
            self._forwarder, self.pristine = None, self.original
        if layers or was_patched:
            fields.refresh(self.place, validator_forwards=self.was_own and not was_patched and bool(self._forwarder))
        return self._follow(old, [*before, *layers])

    def _build(self, wanted: Sequence[tuple[Patch, Any]]) -> list[Layer]:
        layers: list[Layer] = []
        for index, (patch, replacement) in enumerate(wanted):
            if patch.scope == "everywhere" and patch.action == "wrap" and layers and layers[-1].patch.scope == "module":
                refuse(
                    patch,
                    "conflict",
                    f"it would spread `{layers[-1].patch.full_id}`, which has `scope: module`",
                )
            if layers == self.layers[:index] and [layer.patch for layer in self.layers[index : index + 1]] == [patch]:
                layers.append(self.layers[index])
            else:
                beneath = layers[-1].raw if layers else self.pristine
                layers.append(build_layer(patch, replacement, beneath, self.pristine, self.place))
        return layers

    def _follow(self, old_raw: Any, layers: list[Layer]) -> list[Move]:
        """Move the copies of the old value to the new one, by the means that suit it."""
        old, new = kinds.inner(old_raw), kinds.inner(self.spread)
        moves = []
        if type(self.stand_in) is FunctionType and self.place.in_module:
            moves.append(Move(self.stand_in, self.layers[-1].raw if self.layers else self.original, self.exempt))
        if old is new:
            return moves
        if old is MISSING or new is MISSING:
            if self.place.in_module and (self.late or new is MISSING):
                follow_star_imports(self.place.owner, self.place.name, old, new)
            return moves
        move = Move(old, new, self.exempt, None if new is self.original else self.package)
        is_ours = old_raw is not self.original
        borrowed = is_ours and (
            self.shares_value or any(layer.raw is old_raw and layer.is_borrowed for layer in layers)
        )
        if not self.place.in_module:
            cannot_forward = is_ours or (self.was_own and type(old) is not FunctionType)
            if self.place.in_class and cannot_forward and not borrowed and kinds.is_function(old):
                self._sweep_containers(move, layers)
            return moves
        if self.layers and self.layers[-1].raw is not self.spread:
            self.exempt.add((id(namespace(self.place.owner)), self.place.name))
        if not self.spreads_by_identity or borrowed:
            rebind_importers(self.place.owner, self.place.name, move, under_any_name=self.late or is_ours)
            return moves
        if is_ours or self._forwarder is None:
            self._sweep_containers(move, layers)
            return [*moves, move]
        return [*moves, move._replace(forwards=True)]

    def _sweep_containers(self, move: Move, layers: list[Layer]) -> None:
        spared = [link for layer in layers for link in [layer.raw, *kinds.functions_beneath(kinds.inner(layer.raw))]]
        sweep = ContainerSweep(move, self.package, [*spared, self.original])
        sweep.run(except_modules=[home_module(layer.patch) for layer in layers], variables_too=self.place.in_class)
        if sweep.stale and move.old is kinds.inner(self.original):
            refuse(self.layers[-1].patch, "stale-reference", sweep.stale[0])

    def _owns(self, function: object) -> bool:
        """Whether changing this function object changes this target and no other."""
        if type(function) is not FunctionType or function.__code__.co_filename.startswith("<mlu-patcher"):
            return False
        if not self.place.in_class:
            return self.place.in_module
        home, _, name = function.__qualname__.rpartition(".")
        written_here = home == self.place.owner.__qualname__ and self.place.name.endswith(name)
        return self.was_own and written_here

    def _put(self, patch: Patch | None, raw: Any) -> None:
        try:
            self.place.put(raw)
        except Exception as error:
            if patch is None:
                raise
            raise Refusal(patch, None, f"the target cannot be changed: {describe(error)}") from error
        self.current = self.place.own()

    def _forward_copies(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.ensure_settled()
        return self._call(self.pristine if self.spread is self.original else self.spread, args, kwargs)

    def _forward_home(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.ensure_settled()
        return self._call(self.layers[-1].raw if self.layers else self.pristine, args, kwargs)

    def ensure_settled(self) -> None:
        if not self.settled:
            self._demand(self)

    def _call(self, raw: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # A replacement may keep the original where we cannot rebind it. Its own calls must not come back.
        frame: FrameType | None = sys._getframe(3) if self._callers else None
        for _ in range(_CALLER_FRAMES):
            if frame is not None and frame.f_code in self._callers:
                raw = self._callers[frame.f_code]
                break
            if frame is None or frame.f_globals.get("__name__", "").partition(".")[0] == self.package:
                break
            frame = frame.f_back
        return kinds.call_as(self.original, raw, self.place, args, kwargs)


class _Awaited:
    """Stands for a class attribute that a patch adds, whose kind is not known until it is loaded."""

    def __init__(self, slot: Slot) -> None:
        self.slot = slot

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        self.slot.ensure_settled()
        if not self.slot.layers:
            raise AttributeError(self.slot.place.name)
        raw = self.slot.layers[-1].raw
        return raw.__get__(instance, owner) if hasattr(type(raw), "__get__") else raw
