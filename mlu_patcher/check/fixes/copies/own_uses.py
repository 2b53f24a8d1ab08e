"""What the plugin's other code relies on in a copy: what it sets, which settings it reads, and its class's flags."""

import ast
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple

from mlu_patcher.analysis import code
from mlu_patcher.analysis.copies import Stale
from mlu_patcher.analysis.files.facts import Block
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import attributes_in, own_member, vllm_ancestors, vllm_member
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.own_code import OwnCode, makers_in
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.fixes.copies.merging import Merge
from mlu_patcher.check.fixes.copies.own_parts import OwnParts, member_reads, member_writes, name_reads
from mlu_patcher.check.fixes.copies.registrations import changed_registrations
from mlu_patcher.check.fixes.copies.units import has_an_effect, names_in_strings
from mlu_patcher.edits.definitions import decorator_names
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.merge.flow import Flow, Step, global_reads
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.attributes import attribute_uses

_PLATFORM = "vllm.platforms.interface:Platform"


class _ClassVersion(NamedTuple):
    """The original's class, as one release has it."""

    resolver: Resolver
    cls: Symbol


class OwnUses:
    """Crashes are left to the verification of the draft. These are the faults that would run."""

    def __init__(self, upgrade: Upgrade, own: OwnCode, parts: OwnParts, merges: Mapping[int, Merge]) -> None:
        self._upgrade, self._own, self._parts, self._merges = upgrade, own, parts, merges
        self._resolver = upgrade.new.resolver

    def problems(self, merge: Merge) -> Iterator[str]:
        copy = merge.stale.copy
        cls = self._own.class_of_self(copy.file, copy.block) if copy.block else None
        if cls and isinstance(merge.ours.node, syntax.Function):
            yield from self._changed_in_its_class(merge, cls)
        elif cls:
            yield from _new_bases(merge, is_a_fork=self._parts.is_a_copied_file(copy.file))
            yield from self._new_members(merge, cls)
        yield from self._changed_helpers(merge)
        yield from changed_registrations(merge)
        yield from self._unread_names(merge)
        yield from _lost_stand_ins(merge)
        if cls:
            yield from self._unread_members(merge, cls)
        yield from self._redefined(merge, cls)

    def _changed_in_its_class(self, merge: Merge, cls: Symbol) -> Iterator[str]:
        """A method's change may rely on one to the original's class that the copy's class does not get."""
        old, new = (one.release.resolver for one in (merge.stale.old, merge.stale.new))
        was, now = (one.symbols[0] for one in (merge.stale.old, merge.stale.new))
        before, after = old.resolve(was.module, was.path[:-1]).symbol, new.resolve(now.module, now.path[:-1]).symbol
        if not (before and after and before.kind == after.kind == "class"):
            return
        if has_an_effect(merge.ours.node, merge.merged.node):
            versions = _ClassVersion(old, before), _ClassVersion(new, after)
            yield from self._new_flags(cls, *versions)
            yield from self._changed_members(merge, cls, *versions)
            yield from self._new_uses_of_own_objects(merge, cls, versions[0])
            yield from self._halves_in_own_methods(merge, cls, *versions)

    def _new_flags(self, cls: Symbol, old: _ClassVersion, new: _ClassVersion) -> Iterator[str]:
        """One that a class only defines is its own affair. One that it overrides tells vLLM how to treat it."""
        ancestors = new.resolver.classes.source_ancestors(new.cls)
        definitions = Counter(name for one in ancestors for name in one.definition.members["names"])
        for name in (name for name, count in definitions.items() if count > 1):
            value = _flag(*new, name)
            if value is not None and value not in (_flag(*old, name), _flag(self._resolver, cls, name)):
                yield f"`{new.cls.path[-1]}` now sets the flag `{name}`, and your class does not"

    def _changed_members(self, merge: Merge, cls: Symbol, old: _ClassVersion, new: _ClassVersion) -> Iterator[str]:
        """Those that the changed lines use, that upstream has changed too, and that are the plugin's own."""
        for name, setter in self._own_settings(cls, _read_on_self(merge.added_steps)):
            before, after = (_values_of(name, one.resolver.lines_of(one.cls)) for one in (old, new))
            if before != after:
                yield f"upstream has changed what `{name}` holds, and own lines of `{setter}` set it"
        for name in sorted(_read_on_self([*merge.added_steps, *merge.removed_steps])):
            versions = ((resolver, resolver.classes.member(owner, name).symbol) for resolver, owner in (old, new))
            if self._is_own_function(self._resolver.classes.member(cls, name).symbol) and _differ(*versions):
                yield f"upstream has changed `{name}` and its use here, and you have your own `{name}`"

    def _halves_in_own_methods(
        self, merge: Merge, cls: Symbol, old: _ClassVersion, new: _ClassVersion
    ) -> Iterator[str]:
        """What the merge begins to set, upstream may use in a method that the plugin has written afresh."""
        steps = merge.added_steps
        given = {syntax.last_name(name) for step in steps for name in step.sets if "." in name}
        given.update(name for step in steps for name in names_in_strings(step))
        given.difference_update(code.words_of(old.resolver.lines_of(old.cls)) if given else ())
        classes = [cls, *self._own.subclasses_of(cls)] if given else []
        for owner, name in product(classes, new.cls.definition.members["names"]):
            ours, theirs = self._resolver.classes.member(owner, name).symbol, own_member(*new, name)
            if ours and theirs and self._is_own_function(ours):
                own_words = code.words_of(self._resolver.lines_of(ours))
                lacking = given.intersection(code.words_of(new.resolver.lines_of(theirs))).difference(own_words)
                if lacking and "super" not in own_words:
                    yield f"upstream also uses its new `{min(lacking)}` in `{name}`, of which you have your own"

    def _changed_helpers(self, merge: Merge) -> Iterator[str]:
        """A function that gets what the merge changes, where upstream changed that too and the plugin has its own."""
        stale, changed = merge.stale, set(merge.added_steps)
        getting = (one for one in merge.changed_parts[1].steps if changed & {one}.union(*one.sources.values()))
        for name in sorted({name for step in getting for name in step.sources} & global_reads(merge.merged.node)):
            if self._is_own_function(self._resolver.reference(stale.copy.file.module, name).symbol):
                found = ((one.release.resolver, one.symbols[0].module) for one in (stale.old, stale.new))
                if _differ(*((resolver, resolver.reference(module, name).symbol) for resolver, module in found)):
                    yield f"upstream has changed `{name}` and what it gets here, and you have your own `{name}`"

    def _new_uses_of_own_objects(self, merge: Merge, cls: Symbol, old: _ClassVersion) -> Iterator[str]:
        """Upstream's `self.a.b` is for the object that vLLM makes. The draft shows whether a class of yours has `b`."""
        chains = (name.split(".") for step in merge.added_steps for name in step.sources)
        for name, member in sorted({(chain[1], chain[2]) for chain in chains if chain[0] == "self" and chain[2:]}):
            if f"self.{name}.{member}" in merge.stale.copy.file.text:
                continue
            bases = old.resolver.classes.source_ancestors(old.cls)
            upstreams = {ast.unparse(one) for base in bases for one in makers_in(old.resolver.lines_of(base), name)}
            for file, maker in self._own.makers_of(cls, name):
                if (text := ast.unparse(maker)) not in upstreams and not self._own.own_class(file, maker):
                    yield f"upstream's new code uses `self.{name}.{member}`, which what your `{text}` makes may lack"

    def _is_own_function(self, symbol: Symbol | None) -> bool:
        """One that is a copy is merged, or left, along with its callers."""
        file = self._upgrade.project.files.get(symbol.module) if symbol and symbol.kind == "function" else None
        return bool(symbol and file and (file, symbol.path) not in self._parts.copies)

    def _own_settings(self, cls: Symbol, names: set[str]) -> Iterator[tuple[str, str]]:
        """Each of these attributes that own lines of a method set, with that method."""
        for file, block in self._methods_near(cls) if names else ():
            for name in sorted(names & self._parts.only_in_own_lines(member_writes, file, block)):
                yield name, ".".join(block.path[-2:])

    def _methods_near(self, cls: Symbol) -> Iterator[tuple[PythonFile, Block]]:
        """Of the plugin's classes that share objects with it."""
        for one in self._own.family_of(cls):
            file = self._upgrade.project.files[one.module]
            blocks = (block for block in file.facts.blocks if block.kind == "function")
            yield from ((file, block) for block in blocks if tuple(block.path[:-1]) == one.path)

    def _new_members(self, merge: Merge, cls: Symbol) -> Iterator[str]:
        """One that vLLM reads says what the class supports, and one that a base of the plugin's has hides that."""
        had, stale = set(syntax.bound_names(merge.ours.node.body)), merge.stale
        # Outside a copied file, a class may only share its original's name. A platform is for another device.
        is_a_platform = _PLATFORM in map(str, vllm_ancestors(self._resolver, cls))
        is_a_fork = self._parts.is_a_copied_file(stale.copy.file) and not is_a_platform
        for node in merge.merged.node.body:
            for name in sorted(set(syntax.bound_names([node])) - had):
                inherited, value = self._resolver.classes.member(cls, name).symbol, getattr(node, "value", None)
                for _, setter in self._own_settings(cls, _may_forbid(name, node, merge)):
                    yield f"upstream's new `{name}` may not allow what own lines of `{setter}` set"
                if inherited and not is_vllm(inherited.module) and self._parts.is_own_member(inherited, stale):
                    yield f"upstream's new `{name}` would hide your own, in `{inherited.path[-2]}`"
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
            for _, setter in self._own_settings(cls, {name}):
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
        before, after = (_values_set(flow, is_function=is_function) for flow in merge.changed_parts)
        changed = {name for name in before.keys() & after.keys() if before[name] != after[name]}
        file, block = merge.stale.copy.file, merge.stale.copy.block
        functions = self._methods_near(cls) if cls else ((file, one) for one in file.facts.blocks if not block)
        for holder, other in functions if changed else ():
            if other.kind == "function" and other is not block and not other.is_local:
                reads = self._parts.only_in_own_lines(member_reads if cls else name_reads, holder, other)
                for name in sorted(changed & reads):
                    yield f"upstream has changed what `{name}` holds, and own lines of `{other.path[-1]}` read it"


def _read_on_self(steps: list[Step]) -> set[str]:
    return {name.split(".")[1] for step in steps for name in step.sources if name.startswith("self.")}


def _differ(*versions: tuple[Resolver, Symbol | None]) -> bool:
    """Whether two releases both have a definition, and differ in more than its annotations."""
    old, new = (code.statement_of(resolver.lines_of(one)) if one else None for resolver, one in versions)
    return bool(old and new and has_an_effect(old, new))


def _may_forbid(name: str, member: ast.stmt, merge: Merge) -> set[str]:
    """The attributes that can no longer be set once a class has this member."""
    if name == "__slots__":
        return set(member_writes(merge.ours.node))
    return {name} if "property" in decorator_names(member) else set()


def _flag(resolver: Resolver, cls: Symbol, name: str) -> bool | None:
    member = resolver.classes.member(cls, name).symbol
    statement = code.statement_of(resolver.lines_of(member)) if member and member.kind == "value" else None
    value = getattr(getattr(statement, "value", None), "value", None)
    return value if isinstance(value, bool) else None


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


def _values_of(name: str, cls: list[str]) -> set[object] | None:
    """What all methods of a class set an attribute to."""
    body = getattr(code.shared_statement(cls), "body", [])
    statements = (one for method in body if isinstance(method, syntax.Function) for one in method.body)
    naming = [one for one in statements if name in "".join(cls[one.lineno - 2 : (one.end_lineno or 0) - 1])]
    return _values_set(Flow(ast.Module(naming, [])), is_function=True).get(name)


def _values_set(flow: Flow, *, is_function: bool) -> dict[str, set[object]]:
    """The statements that set each attribute of `self`, or each variable of a class or a module."""
    found: dict[str, set[object]] = {}
    for step in (step for step in flow.steps if step.kind == "Assign" and step.function is None):
        for name in step.sets:
            if name.startswith("self.") if is_function else "." not in name:
                found.setdefault(name.removeprefix("self."), set()).add(step.key)
    return found
