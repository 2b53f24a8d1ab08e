"""What the plugin's other code relies on in a copy: what it sets, which settings it reads, and its class's flags."""

import ast
from collections import Counter
from collections.abc import Iterator, Mapping

from mlu_patcher.analysis.copies import Stale
from mlu_patcher.analysis.members import attributes_in, own_member, vllm_ancestors, vllm_member
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.own_code import OwnCode
from mlu_patcher.analysis.release import Release, is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.fixes.copies.merging import Merge
from mlu_patcher.check.fixes.copies.own_parts import (
    CONTAINER_METHODS,
    OwnParts,
    calls_by_name,
    member_reads,
    member_writes,
    name_reads,
    values_set,
)
from mlu_patcher.check.fixes.copies.registrations import changed_registrations
from mlu_patcher.edits.definitions import decorator_names
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.merge.flow import global_reads
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.attributes import attribute_uses

_PLATFORM = "vllm.platforms.interface:Platform"


class OwnUses:
    """Crashes are left to the verification of the draft. These are the faults that would run."""

    def __init__(self, upgrade: Upgrade, own: OwnCode, parts: OwnParts, merges: Mapping[int, Merge]) -> None:
        self._upgrade, self._own, self._parts, self._merges = upgrade, own, parts, merges
        self._resolver = upgrade.new.resolver

    def problems(self, merge: Merge) -> Iterator[str]:
        copy = merge.stale.copy
        cls = self._own.class_of_self(copy.file, copy.block) if copy.block else None
        if cls and isinstance(merge.ours.node, ast.ClassDef):
            yield from _new_bases(merge, is_a_fork=self._parts.is_a_copied_file(copy.file))
            yield from self._new_members(merge, cls)
        yield from changed_registrations(merge)
        yield from self._unread_names(merge)
        yield from _lost_stand_ins(merge)
        if cls:
            yield from self._unread_members(merge, cls)
        yield from self._redefined(merge, cls)

    def _new_members(self, merge: Merge, cls: Symbol) -> Iterator[str]:
        """One that vLLM reads says what the class supports, and one that a base of the plugin's has hides that."""
        had, stale = set(syntax.bound_names(merge.ours.node.body)), merge.stale
        # Outside a copied file, a class may only share its original's name. A platform is for another device.
        is_a_platform = _PLATFORM in map(str, vllm_ancestors(self._resolver, cls))
        is_a_fork = self._parts.is_a_copied_file(stale.copy.file) and not is_a_platform
        for node in merge.merged.node.body:
            for name in sorted(set(syntax.bound_names([node])) - had):
                inherited, value = self._resolver.classes.member(cls, name).symbol, getattr(node, "value", None)
                for _, setter in self._parts.own_settings(cls, _may_forbid(name, node, merge)):
                    yield f"upstream's new `{name}` may not allow what own lines of `{setter}` set"
                if inherited and not is_vllm(inherited.module) and self._parts.is_own_member(inherited, stale):
                    yield f"upstream's new `{name}` would hide your own, in `{inherited.path[-2]}`"
                elif asked := next(_asked_of_other_objects(node, merge), None):
                    yield f"upstream's new `{name}` calls `{asked}` on an object that may be yours, and may lack it"
                elif vllm_member(self._resolver, cls, name):
                    if isinstance(value, ast.Constant) and isinstance(value.value, bool):
                        yield f"upstream now sets the flag `{name}`, which may not hold for your class"
                    elif not is_a_fork:
                        yield f"`{stale.copy.original.name}` has gained `{name}`, which your class may or may not want"

    def _unread_names(self, merge: Merge) -> Iterator[str]:
        """Upstream may stop using something in whose place the copy's file has put its own."""
        stale = merge.stale
        others = [one for one in self._merges.values() if one.stale.copy.file is stale.copy.file]
        for name in sorted(global_reads(merge.ours.node) - global_reads(merge.merged.node)):
            has_moved = (name in global_reads(one.merged.node) - global_reads(one.ours.node) for one in others)
            if self._parts.is_own_name(name, stale) and not any(has_moved):
                yield f"upstream no longer uses `{name}`, of which your file has its own"

    def _unread_members(self, merge: Merge, cls: Symbol) -> Iterator[str]:
        """A setting or an override of the plugin's would be passed by."""
        unread = member_reads(merge.ours.node).keys() - member_reads(merge.merged.node).keys()
        family = self._own.family_of(cls) if unread else []
        modules = {one.module for one in family}
        near = [one for one in self._merges.values() if one.stale.copy.file.module in modules]
        moved = {name for one in near for name in member_reads(one.merged.node) - member_reads(one.ours.node)}
        for name in sorted(unread - moved):
            if any(name in self._newly_read_by(base, merge.stale) for base in vllm_ancestors(self._resolver, cls)):
                continue
            for _, setter in self._parts.own_settings(cls, {name}):
                yield f"upstream no longer reads `{name}` here, and own lines of `{setter}` set it"
            for where in self._set_from_outside(name):
                yield f"upstream no longer reads `{name}` here, and {where} sets an attribute of that name"
            for member in filter(None, (own_member(self._resolver, one, name) for one in family)):
                if self._parts.is_own_member(member, merge.stale):
                    yield f"upstream no longer reads `{name}` here, and your `{member.path[-2]}` has its own"

    def _set_from_outside(self, name: str) -> Iterator[str]:
        files = self._upgrade.project.files.values()
        for file in (one for one in files if name in one.facts.stored):
            uses = (use for use in attribute_uses([syntax.parse_shared(file.text)]) if use.name == name)
            for use in (use for use in uses if use.is_write and use.owner != "self"):
                if self._parts.copy_with(file, use.node) is None:
                    yield f"{short_path(file.path)}:{use.node.lineno}"

    def _newly_read_by(self, base: Symbol, stale: Stale) -> set[str]:
        """By methods that vLLM's class has gained, to which the read may have moved."""
        old = stale.old.release.resolver
        earlier = old.resolve(base.module, base.path).symbol
        had = earlier.definition.members["names"] if earlier and earlier.kind == "class" else {}
        methods = (
            own_member(self._resolver, base, name) for name in base.definition.members["names"] if name not in had
        )
        return {name for one in methods if one for name in attributes_in(self._resolver.lines_of(one)).read}

    def _redefined(self, merge: Merge, cls: Symbol | None) -> Iterator[str]:
        """An attribute or a constant that gets another value, where own lines in other functions read it."""
        is_function = isinstance(merge.ours.node, syntax.Function)
        before, after = (values_set(flow, is_function=is_function) for flow in merge.changed_parts)
        changed = {name for name in before.keys() & after.keys() if before[name] != after[name]}
        file, block = merge.stale.copy.file, merge.stale.copy.block
        functions = self._parts.methods_near(cls) if cls else ((file, one) for one in file.facts.blocks if not block)
        for holder, other in functions if changed else ():
            if other.kind == "function" and other is not block and not other.is_local:
                reads = self._parts.only_in_own_lines(member_reads if cls else name_reads, holder, other)
                for name in sorted(changed & reads):
                    yield f"upstream has changed what `{name}` holds, and own lines of `{other.path[-1]}` read it"


def _asked_of_other_objects(member: ast.stmt, merge: Merge) -> Iterator[str]:
    """The methods of vLLM's that a new one calls on what its object holds, and that the copy's file does not call.

    Such an object's class may come from vLLM's registry, where the plugin has put its own.
    """
    if not isinstance(member, syntax.Function):
        return
    known = {*calls_by_name(merge.ours.source.tree), *syntax.bound_names(merge.merged.node.body)} - {member.name}
    given = global_reads(member) | {one.arg for one in syntax.parameters_of(member)} | {"super()"}
    callees = {node.func for node in syntax.walk(member) if isinstance(node, ast.Call)}
    for owner, name, _, node in attribute_uses([member]):
        is_held = owner.startswith("self.") or owner.partition(".")[0] not in given
        is_new = node in callees and name not in known and name not in CONTAINER_METHODS
        if is_held and is_new:
            old, new = (_classes_with(name, one.release) for one in (merge.stale.old, merge.stale.new))
            # If it is not new and only one class has it, the object is of that class.
            yield from [name] if new and (len(old), len(new)) != (1, 1) else []


def _classes_with(method: str, release: Release) -> list[str]:
    return [path[0] for _, path in release.search.catalog.files_defining(method) if path[1:]]


def _may_forbid(name: str, member: ast.stmt, merge: Merge) -> set[str]:
    """The attributes that can no longer be set once a class has this member."""
    if name == "__slots__":
        return set(member_writes(merge.ours.node))
    return {name} if "property" in decorator_names(member) else set()


def _lost_stand_ins(merge: Merge) -> Iterator[str]:
    """Where the copy has a name of its own in the place of vLLM's, upstream's next choice may not take that place."""
    before, after = (Counter(name.partition(".")[0] for name in one.names.elements()) for one in merge.changed_parts)
    own = global_reads(merge.ours.node).difference(merge.base.words)
    for name in sorted(own.intersection(before - after)):
        yield f"upstream has replaced or removed the code in which you use your own `{name}`"


def _new_bases(merge: Merge, *, is_a_fork: bool) -> Iterator[str]:
    """A base says what a class supports. Only one in a copied file, with all the old bases, is sure to do the same."""
    versions = merge.base, merge.ours, merge.merged
    old, mine, merged = ([ast.unparse(base) for base in getattr(one.node, "bases", ())] for one in versions)
    if (gained := set(merged) - set(mine)) and (not is_a_fork or len(mine) < len(old)):
        yield f"upstream's class has gained the base `{min(gained)}`, which may not hold for yours"
