"""Which modules the sweep looks into. A vLLM process has thousands, and few can hold a given target."""

import sys
from collections.abc import Container, Iterable, Iterator, Sequence
from types import FunctionType
from typing import NamedTuple

from mlu_patcher.runtime.objects.modules import LIBRARIES, Variables, scopes_of
from mlu_patcher.runtime.objects.places import ancestors, is_class, is_module, namespace
from mlu_patcher.runtime.references.moves import Move

_PROGRAM = ("__main__", "__mp_main__")


class Territory(NamedTuple):
    scopes: list[Variables]
    # Their code has no name for the target, so it is in none of their defaults. It can be in their registries.
    tables_only: list[Variables]


def wanted_by(moves: Sequence[Move]) -> set[int]:
    return {id(move.old) for move in moves} | {id(move.new) for move in moves if move.new_is_known}


def importers(moves: Sequence[Move], modules: Iterable[str]) -> list[Variables]:
    """Those of the modules that have a target in a variable."""
    wanted = wanted_by(moves)
    return [scope for scope in scopes_of(modules) if _has_variable(scope, wanted)]


def near(moves: Sequence[Move], modules: Iterable[str]) -> list[Variables]:
    """Those of the modules that have a name for a target, or for a way to it."""
    homes = {move.module for move in moves}
    ways = {id(value) for move in moves for value in (move.old, move.new, *move.reached_through)}
    for home in homes:
        parts = home.split(".")
        ways.update(id(sys.modules.get(".".join(parts[:length]), home)) for length in range(1, len(parts) + 1))
    return [scope for scope in scopes_of(modules) if scope.get("__name__") in homes or _has_variable(scope, ways)]


def whole(moves: Sequence[Move], modules: Sequence[str], *, searched: Sequence[str]) -> Territory:
    """The targets' packages first, then the program itself and whoever else has a target in a variable."""
    packages = {move.package for move in moves}
    all_forward = all(move.forwards for move in moves)
    own, others = _split(modules, packages, passed_over=LIBRARIES if all_forward and packages == {"vllm"} else ())
    users = _users(others, wanted_by(moves))
    if not all_forward:
        return Territory([*scopes_of(own), *users], [])
    # A reference that is missed still forwards, so a function is only looked for where it is likely to be.
    done = set(searched)
    nearby = near(moves, [name for name in own if name not in done])
    return Territory([*nearby, *users], _possible_registries(moves, users, own))


def _split(modules: Iterable[str], packages: set[str], *, passed_over: Container[str]) -> tuple[list[str], list[str]]:
    """The modules of these packages, and the others."""
    own, others = [], []
    for name in modules:
        package = name.partition(".")[0]
        if package in packages:
            own.append(name)
        elif package not in passed_over:
            others.append(name)
    return own, others


def _users(modules: Iterable[str], wanted: set[int]) -> list[Variables]:
    holding = [scope for scope in scopes_of(modules) if _has_variable(scope, wanted)]
    return holding + [scope for scope in scopes_of(_PROGRAM) if not _has_variable(scope, wanted)]


def _possible_registries(moves: Sequence[Move], users: list[Variables], modules: list[str]) -> list[Variables]:
    """Those of the modules that code with a name for a target may have handed it to."""
    callers = [*scopes_of({move.module for move in moves}), *users]
    for move in moves:
        callers += [scope for scope, _ in move.followers.variables()]
    suppliers = {name for scope in callers for name in _suppliers(scope) if type(name) is str}
    return list(scopes_of(filter(suppliers.__contains__, modules)))


def _suppliers(scope: Variables) -> Iterator[object]:
    """The modules that this one has imported something from, and so may have registered something with."""
    for value in list(scope.values()):
        if is_module(value):
            yield namespace(value).get("__name__")
        elif type(value) is FunctionType:
            yield value.__globals__.get("__name__")
        else:
            for cls in ancestors(value if is_class(value) else type(value)):
                yield namespace(cls).get("__module__")


def in_packages_of(moves: Sequence[Move], modules: Iterable[str]) -> list[str]:
    packages = {move.package for move in moves}
    prefixes = tuple(f"{package}." for package in packages)
    return [name for name in modules if name.startswith(prefixes) or name in packages]


def _has_variable(scope: Variables, ids: set[int]) -> bool:
    # One C-level expression, so no other thread can resize the dict under it.
    return not ids.isdisjoint(map(id, scope.values()))
