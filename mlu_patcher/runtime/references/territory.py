"""Which modules the sweep looks into. A vLLM process has thousands, and few can hold a given target."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from types import FunctionType
from typing import NamedTuple

from mlu_patcher.runtime.objects.modules import LIBRARIES, Scope, scopes_of
from mlu_patcher.runtime.objects.places import ancestors, is_class, is_module, namespace
from mlu_patcher.runtime.references.moves import Move


class Territory(NamedTuple):
    scopes: list[Scope]
    # Their code has no name for the target, so it is in none of their defaults. It can be in their registries.
    tables_only: list[Scope]


def wanted_by(moves: Sequence[Move]) -> set[int]:
    return {id(move.old) for move in moves} | {id(move.new) for move in moves if move.new_is_known}


def near(moves: Sequence[Move], modules: Iterable[str]) -> list[Scope]:
    """Those modules of the targets' packages that have a name for a target, or for a way to it."""
    packages, homes = {move.package for move in moves}, {move.module for move in moves}
    ways = {id(value) for move in moves for value in (move.old, move.new, *move.reached_through)}
    for home in homes:
        parts = home.split(".")
        ways.update(id(sys.modules.get(".".join(parts[:length]), home)) for length in range(1, len(parts) + 1))
    own = scopes_of(name for name in modules if name.partition(".")[0] in packages)
    return [scope for scope in own if scope.get("__name__") in homes or _has_variable(scope, ways)]


def whole(moves: Sequence[Move], modules: Sequence[str], *, searched: Sequence[str]) -> Territory:
    """The targets' packages first, then the program itself and whoever else has a target in a variable."""
    packages, wanted = {move.package for move in moves}, wanted_by(moves)
    all_forward = all(move.forwards for move in moves)
    passed_over = LIBRARIES if all_forward and packages == {"vllm"} else ()
    own, others = [], []
    for name in modules:
        package = name.partition(".")[0]
        if package in packages:
            own.append(name)
        elif package not in passed_over:
            others.append(name)
    users = [scope for scope in scopes_of(others) if _has_variable(scope, wanted) or _is_program(scope)]
    if not all_forward:
        return Territory([*scopes_of(own), *users], [])
    # A reference that is missed still forwards, so a function is only looked for where it is likely to be.
    nearby = near(moves, own)
    named = {str(scope.get("__name__")) for scope in nearby}
    suppliers = {name for scope in [*nearby, *users] for name in _suppliers(scope) if type(name) is str}
    suppliers.intersection_update(own)
    return Territory([*scopes_of(sorted(named.difference(searched))), *users], list(scopes_of(suppliers - named)))


def _suppliers(scope: Scope) -> Iterator[object]:
    """The modules that this one has imported something from, and so may have registered something with."""
    for value in list(scope.values()):
        if is_module(value):
            yield namespace(value).get("__name__")
        elif type(value) is FunctionType:
            yield value.__globals__.get("__name__")
        else:
            for cls in ancestors(value if is_class(value) else type(value)):
                yield namespace(cls).get("__module__")


def _has_variable(scope: Scope, ids: set[int]) -> bool:
    # One C-level expression, so no other thread can resize the dict under it.
    return not ids.isdisjoint(map(id, scope.values()))


def _is_program(scope: Scope) -> bool:
    return scope.get("__name__") in ("__main__", "__mp_main__")
