"""The stale copies whose originals upstream changed together. All of such a unit are merged, or none."""

import ast
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import combinations

from mlu_patcher.analysis.code import statements_of
from mlu_patcher.analysis.copies import Stale, compared_lines, concern_of
from mlu_patcher.analysis.own_code import OwnCode
from mlu_patcher.analysis.release import Baselines
from mlu_patcher.check.causes import commits_behind
from mlu_patcher.check.fixes.copies.callees import Callees
from mlu_patcher.merge.flow import Flow, Step, flow_of, global_reads
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.attributes import attribute_uses

Link = tuple[int, int]  # Two positions in a list of stale copies.


def links_among(
    changes: Sequence["UpstreamChange"], known: Iterable[Link], baselines: Baselines
) -> dict[int, set[int]]:
    """For each copy, those that changed with it. `known` are links that calls between the copies have shown."""
    commits = _commits([change.stale for change in changes], baselines)
    links = list(known)
    with_effect = [index for index, change in enumerate(changes) if change.has_an_effect]  # Not annotations alone.
    for first, second in combinations(with_effect, 2):
        one, other = changes[first], changes[second]
        if commits.get(first) and commits.get(second):
            builds_on_it = one.is_near(other) and (one.builds_on(other) or other.builds_on(one))
            is_linked = builds_on_it or bool(commits[first] & commits[second])
        else:
            is_linked = one.is_linked(other)
        links += [(first, second)] if is_linked else []
    linked: dict[int, set[int]] = defaultdict(set)
    for first, second in links:
        linked[first].add(second)
        linked[second].add(first)
    return linked


def roots_of(left: Iterable[int], linked: Mapping[int, set[int]]) -> dict[int, int]:
    """For each copy in a unit with one that is `left`, the nearest such."""
    roots = {index: index for index in sorted(left)}
    queue = deque(roots)
    while queue:
        index = queue.popleft()
        for other in sorted(linked.get(index, set()) - roots.keys()):
            roots[other] = roots[index]
            queue.append(other)
    return roots


def unit_of(index: int, linked: Mapping[int, set[int]]) -> list[int]:
    return sorted(roots_of([index], linked))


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


class UpstreamChange:
    """What upstream did to one original."""

    def __init__(self, stale: Stale, own: OwnCode, callees: Callees) -> None:
        copy = stale.copy
        self.stale, self.file = stale, copy.file
        cls = own.class_of_self(copy.file, copy.block) if copy.block else None
        self._class = str(cls) if cls else ""
        self.family = {self._class, *map(str, own.family_of(cls))} if cls else set()
        self._is_function = bool(copy.block and copy.block.kind == "function")
        versions = [self._root(lines, stale) for lines in compared_lines(copy, stale.old, stale.new)]
        old, new = map(flow_of, versions)
        removed, added = _without(old.steps, new.steps), _without(new.steps, old.steps)
        steps = [*removed, *added]
        # An object's attribute that is given another form, and those that are now taken apart in another way.
        self._set_otherwise = _set_on_others(removed) & _set_on_others(added)
        self._indexed_otherwise = _indexed_attributes(removed) ^ _indexed_attributes(added)
        self.has_an_effect = has_an_effect(*versions)
        self._outermost = "".join(copy.path[:1])
        self._in_changed_code = {word for step in steps for name in step.names for word in name.split(".")}
        self._set_anew = {*self._definitions(steps), *copy.path[-1:]} - {"__init__"}
        modules = [_words_in(one.release.resolver.text(one.symbols[0].module)) for one in (stale.old, stale.new)]
        come_or_gone = modules[0] ^ modules[1]
        self._new_words = come_or_gone & _words_in(" ".join(step.text for step in steps))
        self._attributes = {syntax.last_name(name) for step in steps for name in step.sets if "." in name}
        self._in_strings = come_or_gone & {word for step in steps for word in names_in_strings(step)}
        self._reads = global_reads(versions[0]) if self._is_function and isinstance(versions[0], ast.stmt) else set()
        self._is_plain_function = self._is_function and len(copy.path) == 1
        self._top = copy.file, self._outermost
        self._runs = callees.of_function(copy.file, copy.block) if copy.block and self._is_function else set()
        self._outermost_runs = callees.of_definition(*self._top)
        # Such as the registration of an operator, which other code finds by a string.
        self._acts_at_import = not copy.block and any(one.kind == "Expr" and not one.function for one in steps)
        used = [_used(flow) for flow in (old, new)]
        self._lost, self._gained = (used[0] - used[1]).keys(), (used[1] - used[0]).keys()
        self._defined = self._definitions(old.steps) ^ self._definitions(new.steps)
        self._parameters = [[step.sets for step in flow.steps if step.kind == "arg"] for flow in (old, new)]
        # A call of an object does not say its class, so any code that may hold such an object may have one.
        is_called_as_an_object = self._is_function and copy.path[-1] in ("forward", "__call__")
        self._calls_are_nameless = is_called_as_an_object and self._parameters[0] != self._parameters[1]

    def _root(self, lines: list[str], stale: Stale) -> ast.AST:
        statements = statements_of(lines)
        return statements[0] if stale.copy.block and len(statements) == 1 else ast.Module(statements, [])

    def _definitions(self, steps: Iterable[Step]) -> set[str]:
        """Parameters, attributes, and the names in a class or a module."""
        return {
            syntax.last_name(name)
            for step in steps
            for name in step.sets
            if "." in name or (step.function is None and (step.kind == "arg" or not self._is_function))
        }

    def is_near(self, other: "UpstreamChange") -> bool:
        shares_objects = self._class in other.family or other._class in self.family
        return self.file is other.file or shares_objects or self._uses(other) or other._uses(self)

    def _uses(self, other: "UpstreamChange") -> bool:
        """From any file."""
        if other._calls_are_nameless and other._outermost in self.file.words:
            return True
        if self._indexed_otherwise & other._set_otherwise:
            return True
        is_called = other._is_plain_function and (other._outermost in self._reads or other._top in self._runs)
        return is_called or self._names(other)

    def _names(self, other: "UpstreamChange") -> bool:
        """Whether its changed code has that definition's name, or in a string a name that comes or goes there."""
        theirs = other._new_words if self.file is other.file else other._new_words & other._attributes
        return other._outermost in self._in_changed_code or bool(self._in_strings & theirs)

    def builds_on(self, other: "UpstreamChange") -> bool:
        """A later commit may rely on an earlier one."""
        return self._names(other) or bool(other._set_anew & self._in_changed_code)

    def is_linked(self, other: "UpstreamChange") -> bool:
        """Without a history, any two changes may be, if they are on one object or one's code uses the other's."""
        may_be = self.has_an_effect and other.has_an_effect and self.is_near(other)
        return may_be and (self._goes_with(other) or other._goes_with(self))

    def _goes_with(self, other: "UpstreamChange") -> bool:
        if self._class in other.family or self._uses(other):
            return True
        is_the_same_change = self.stale.old.target == other.stale.old.target
        is_entwined = is_the_same_change or self._acts_at_import or other._top in self._outermost_runs
        if self.file is other.file and is_entwined:
            return True
        is_moved = self._lost & other._gained
        are_twins = self._parameters[0] != self._parameters[1] and self._parameters == other._parameters
        return bool(self._defined & (other._lost | other._gained) or is_moved or are_twins)


def has_an_effect(old: ast.AST, new: ast.AST) -> bool:
    """Whether two versions of a definition differ in more than annotations."""

    def outline(definition: ast.AST) -> list[object]:
        heading = (part for name in ("decorator_list", "bases") for part in getattr(definition, name, ()))
        return [*map(ast.unparse, heading), *(step.key for step in flow_of(definition).steps)]

    return outline(old) != outline(new)


@lru_cache(maxsize=256)
def _words_in(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", text))


def names_in_strings(step: Step) -> Iterator[str]:
    """As of a weight, a key or a field. An underscore tells them from the words of a message."""
    for node in (node for part in step.parts for node in syntax.walk(part)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            text = node.value[2:].replace("-", "_") if node.value.startswith("--") else node.value  # A flag's field.
            yield from re.findall(r"\w+_\w+", text)


def _set_on_others(steps: list[Step]) -> set[str]:
    uses = attribute_uses(part for step in steps for part in step.parts)
    return {use.name for use in uses if use.is_write and use.owner != "self"}


def _indexed_attributes(steps: list[Step]) -> set[str]:
    nodes = (node for step in steps for part in step.parts for node in syntax.walk(part))
    return {one.value.attr for one in nodes if isinstance(one, ast.Subscript) and isinstance(one.value, ast.Attribute)}


def _without(steps: list[Step], others: list[Step]) -> list[Step]:
    """Also those that have only changed their place among the rest."""
    here, there = (Counter(step.key for step in some) for some in (steps, others))
    extra = [step for step in steps if here[step.key] != there[step.key]]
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
