"""Upstream's change may span several functions. One half of it does harm without the other."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from mlu_patcher.analysis.code import statement_of, statements_of
from mlu_patcher.analysis.copies import Stale
from mlu_patcher.check.fixes.merge_checks import Merge, on_self, uses_in
from mlu_patcher.check.fixes.merge_checks.callers import needs_the_new_signature
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.shapes import Shapes

_OF_SEVERAL_WORDS = re.compile(r"_?[a-z]+_\w+")


class _Change(NamedTuple):
    """A function's text before it and after it."""

    old: str
    new: str


def partial_changes(merge: Merge, merges: list[Merge], unmerged: list[Stale]) -> Iterator[str]:
    """Why a merge cannot be made with only `merges`, while the file's `unmerged` copies stay as they are."""
    ours, block = _Change(merge.before, merge.after), merge.stale.copy.block
    for stale in unmerged:
        other = stale.copy.block
        if other is None or other.kind != "function":
            continue
        left = _Change(*("\n".join(version.lines) for version in (stale.old, stale.new)))
        shared = _changed_in_both(ours, left)
        if block and block.kind == "function" and block.path[:-1] == other.path[:-1]:
            shared |= (_set_otherwise(ours) & _used_otherwise(left)) | (_used_otherwise(ours) & _set_otherwise(left))
        for name in sorted(shared):
            yield f"upstream's change to `{name}` goes with that to `{other.path[-1]}`, which is not merged"
        if block and block.kind == "function" and len(block.path) == len(other.path) == 1 and _are_twins(ours, left):
            yield f"upstream has changed its parameters along with those of `{other.path[0]}`, which is not merged"
    yield from _unmerged_callees(merge, unmerged)
    yield from _moved_here(merge, merges)


def _changed_in_both(merged: _Change, left: _Change) -> set[str]:
    before, after = map(_telling_names, merged)
    old, new = map(_telling_names, left)
    is_set, is_read = (on_self(merged.new, is_write=is_write) for is_write in (True, False))
    ahead_of_need = is_set - is_read - before.keys()  # To set what nothing reads yet does no harm.
    return (before.keys() ^ after.keys()) & {*(old - new), *((new - old).keys() - ahead_of_need)}


def _set_otherwise(change: _Change) -> set[str]:
    """The attributes of `self` that now get another value, which may be of another class."""
    shapes = Shapes()
    old, new = (_values_of_attributes(text, shapes) for text in change)
    return {name for name in old.keys() & new.keys() if old[name] != new[name]}


def _values_of_attributes(text: str, shapes: Shapes) -> dict[str, set[int]]:
    values = defaultdict(set)
    for node in _nodes_of(text):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                if isinstance(target, ast.Attribute) and syntax.dotted(target.value) == "self":
                    values[target.attr].add(shapes.of(node.value))
    return values


def _used_otherwise(change: _Change) -> set[str]:
    """The attributes of `self` of which other members are now used."""
    old, new = ({use[:2] for use in uses_in(text) if use.owner.rpartition(".")[0] == "self"} for text in change)
    return {syntax.last_name(owner) for owner, _ in old ^ new}


def _are_twins(merged: _Change, left: _Change) -> bool:
    """Whether both go from the same parameters to the same others, as a custom operator and its fake do."""
    (old, new), theirs = ([_parameters(text) for text in change] for change in (merged, left))
    return old != new and [old, new] == theirs


def _parameters(text: str) -> list[str]:
    function = statement_of(text.split("\n"))
    return [one.name for one in syntax.signature_of(function.args)] if isinstance(function, syntax.Function) else []


def _unmerged_callees(merge: Merge, unmerged: list[Stale]) -> Iterator[str]:
    """By name, since the class of the object that is called is seldom known."""
    for stale in unmerged:
        if stale.copy.block and needs_the_new_signature(merge, stale):
            yield f"upstream's new call is for the new `{'.'.join(stale.copy.block.path)}`, which is not merged"


def _moved_here(merge: Merge, merges: list[Merge]) -> Iterator[str]:
    """What upstream took from another place would be done twice, unless the merges take it from there too."""
    before, after = _telling_names(merge.before), _telling_names(merge.after)
    if not any(name in merge.stale.copy.file.text for name in after.keys() - before.keys()):
        return  # This spares parsing three files.
    old, new = (
        _telling_names(one.release.resolver.text(one.symbols[0].module)) for one in (merge.stale.old, merge.stale.new)
    )
    in_the_file = _telling_names(merge.stale.copy.file.text)
    for name in sorted(after.keys() - before.keys()):
        gained = sum(_telling_names(other.after)[name] - _telling_names(other.before)[name] for other in merges)
        if new[name] <= old[name] and in_the_file[name] and gained > 0:
            yield f"upstream has moved `{name}` here, and your file has it in another place"


@cache
def _telling_names(text: str) -> Counter[str]:
    """Attributes and called functions with a name of several words, which is unlikely to recur by chance."""
    nodes = (node for node in _nodes_of(text) if isinstance(node, ast.Attribute | ast.Call))
    names = (node.attr if isinstance(node, ast.Attribute) else getattr(node.func, "id", "") for node in nodes)
    return Counter(filter(_OF_SEVERAL_WORDS.fullmatch, names))


@lru_cache(maxsize=64)
def _nodes_of(text: str) -> list[ast.AST]:
    return [node for statement in statements_of(text.split("\n")) for node in ast.walk(statement)]
