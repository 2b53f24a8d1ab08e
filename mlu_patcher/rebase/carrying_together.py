"""Replacements that use one another move to one new module, so that none of them goes on calling unmerged code."""

import ast
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import global_names


class Group(NamedTuple):
    """Patches, and the top-level names of their module that have to move with them."""

    patches: list[Patch]
    names: set[str]


def groups_in(text: str, paths: Mapping[Patch, Sequence[str]], rewritten: set[Patch]) -> list[Group]:
    """`paths` says where in this module each patch's replacement is, and `rewritten` which of those get new code.

    A replacement that moves well by itself is in no group.
    """
    uses = _uses(text)
    used_by: dict[str, set[str]] = defaultdict(set)
    for name, others in uses.items():
        for other in others:
            used_by[other].add(name)
    stale = _reached({paths[patch][0] for patch in rewritten}, used_by)
    moving = _reached({path[0] for path in paths.values()}, uses) & stale
    neighbours = {name: (uses.get(name, set()) | used_by[name]) & moving for name in moving}
    patches_of = defaultdict(list)
    for patch, path in paths.items():
        patches_of[path[0]].append(patch)
    groups = []
    for name in patches_of:
        if name not in moving:
            continue
        names = _reached({name}, neighbours)
        moving -= names
        patches = [patch for member in sorted(names) for patch in patches_of.get(member, ())]
        if len(names) > 1 or len({tuple(paths[patch]) for patch in patches}) > 1:
            groups.append(Group(patches, names))
    return groups


def _uses(text: str) -> dict[str, set[str]]:
    """For each top-level name, the names that its definition looks up."""
    uses: dict[str, set[str]] = defaultdict(set)
    for statement in syntax.parse(text).body:
        looked_up = global_names(ast.unparse(statement))
        for name in syntax.bound_names([statement]):
            uses[name] |= looked_up
    return dict(uses)


def _reached(start: Iterable[str], links: Mapping[str, set[str]]) -> set[str]:
    reached = set(start)
    queue = deque(reached)
    while queue:
        fresh = links.get(queue.popleft(), set()) - reached
        reached |= fresh
        queue.extend(fresh)
    return reached
