"""The stale copies whose originals upstream changed together. All of such a unit are merged, or none."""

import ast
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

from mlu_patcher.analysis.code import statements_of
from mlu_patcher.analysis.copies import Stale, compared_lines, concern_of
from mlu_patcher.analysis.own_code import OwnCode
from mlu_patcher.analysis.release import Baselines
from mlu_patcher.check.causes import commits_behind
from mlu_patcher.merge.flow import Flow, Step
from mlu_patcher.pycode import syntax

Link = tuple[int, int]  # Two positions in a list of stale copies.


def units_of(stales: Sequence[Stale], known: Iterable[Link], own: OwnCode, baselines: Baselines) -> list[set[int]]:
    """Each copy's position is in one of them. `known` are links that calls between the copies have shown."""
    changes = [_UpstreamChange(stale, own) for stale in stales]
    commits = _commits(stales, baselines)
    links = list(known)
    for first, second in _neighbours(changes):
        one, other = changes[first], changes[second]
        if commits.get(first) and commits.get(second):
            is_linked = bool(commits[first] & commits[second])
        else:
            is_linked = one.goes_with(other) or other.goes_with(one)
        links += [(first, second)] if is_linked else []
    unit_of = {index: {index} for index in range(len(stales))}
    for first, second in links:
        if unit_of[first] is not unit_of[second]:
            joined = unit_of[first] | unit_of[second]
            unit_of.update(dict.fromkeys(joined, joined))
    return list({id(unit): unit for unit in unit_of.values()}.values())


def _commits(stales: Sequence[Stale], baselines: Baselines) -> dict[int, set[str]]:
    """Those that changed each original, where there is a history."""
    by_base = defaultdict(list)
    for index, stale in enumerate(stales if baselines.releases.repo else ()):
        by_base[stale.old.release].append(index)
    found: dict[int, set[str]] = {}
    for old, indexes in by_base.items():
        concerns = [concern_of(stales[index]) for index in indexes]
        commits = commits_behind(concerns, old.source, stales[0].new.release.source, baselines)
        found.update(zip(indexes, commits or (), strict=False))
    return found


def _neighbours(changes: Sequence["_UpstreamChange"]) -> set[Link]:
    """The pairs in one file, or in classes that share objects. A change of annotations alone goes with nothing."""
    groups: dict[object, list[int]] = defaultdict(list)
    for index, change in enumerate(changes):
        for group in (change.file, *change.family) if change.steps else ():
            groups[group].append(index)
    pairs = {pair for group in groups.values() for pair in combinations(group, 2)}
    return {(one, other) for one, other in pairs if changes[one].is_near(changes[other])}


class _UpstreamChange:
    """What upstream did to one original."""

    def __init__(self, stale: Stale, own: OwnCode) -> None:
        copy = stale.copy
        self.file, self._name = copy.file, "".join(stale.old.symbols[0].path[-1:])
        cls = own.class_of_self(copy.file, copy.block) if copy.block else None
        self._class = str(cls) if cls else ""
        self.family = {self._class, *map(str, own.family_of(cls))} if cls else set()
        self._is_function = bool(copy.block and copy.block.kind == "function")
        old, new = (self._flow(lines, stale) for lines in compared_lines(copy, stale.old, stale.new))
        gone, come = _without(old.steps, new.steps), _without(new.steps, old.steps)
        self.steps = [*gone, *come]
        used = [_used(flow) for flow in (old, new)]
        self._lost, self._gained = (used[0] - used[1]).keys(), (used[1] - used[0]).keys()
        self._defined = self._definitions(old.steps) ^ self._definitions(new.steps)
        self._parameters = [[step.sets for step in flow.steps if step.kind == "arg"] for flow in (old, new)]

    def _flow(self, lines: list[str], stale: Stale) -> Flow:
        statements = statements_of(lines)
        return Flow(statements[0] if stale.copy.block and len(statements) == 1 else ast.Module(statements, []))

    def _definitions(self, steps: Iterable[Step]) -> set[str]:
        """Parameters, attributes, and the names in a class or a module."""
        return {
            syntax.last_name(name)
            for step in steps
            for name in step.sets
            if "." in name or (step.function is None and (step.kind == "arg" or not self._is_function))
        }

    def is_near(self, other: "_UpstreamChange") -> bool:
        return self.file is other.file or self._class in other.family or other._class in self.family

    def goes_with(self, other: "_UpstreamChange") -> bool:
        """Without a history: on one object, any two changes may. Others do if they are about the same name."""
        if self._class in other.family:
            return True
        is_moved = self._lost & other._gained
        are_twins = self._parameters[0] != self._parameters[1] and self._parameters == other._parameters
        return bool(self._defined & (other._lost | other._gained) or is_moved or are_twins)


def _without(steps: list[Step], others: list[Step]) -> list[Step]:
    """Also those that have only changed their place among the rest."""
    keys = Counter(step.key for step in others)
    extra = [step for step in steps if keys[step.key] != sum(one.key == step.key for one in steps)]
    is_reordered = not extra and len(steps) == len(others)
    return [one for one, other in zip(steps, others, strict=True) if one.key != other.key] if is_reordered else extra


def _used(flow: Flow) -> Counter[str]:
    """How often it passes each keyword, and uses each attribute and each name from outside."""
    return Counter(name for step in flow.steps for name in _used_by(step))


def _used_by(step: Step) -> Iterator[str]:
    for name, sources in step.sources.items():
        root, *attributes = name.split(".")
        if any(source.sets for source in sources):  # It goes through a parameter or a variable.
            yield from attributes[: 1 + (root != "self")]
        else:
            yield name
    yield from (
        node.arg for part in step.parts for node in syntax.walk(part) if isinstance(node, ast.keyword) and node.arg
    )
