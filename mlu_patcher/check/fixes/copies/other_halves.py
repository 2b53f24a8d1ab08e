"""Merges that rely on another part of upstream's change, in code of which the plugin has its own."""

import ast
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

from mlu_patcher.analysis import code
from mlu_patcher.analysis.members import own_member
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.own_code import OwnCode, makers_in
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.fixes.copies.merging import Merge
from mlu_patcher.check.fixes.copies.own_parts import CONTAINER_METHODS, OwnParts, calls_by_name, values_set
from mlu_patcher.check.fixes.copies.units import has_an_effect, names_in_strings
from mlu_patcher.merge.flow import Flow, Step, global_reads
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import is_builtin
from mlu_patcher.pycode.scopes import local_variables


class _ClassVersion(NamedTuple):
    """The original's class, as one release has it."""

    resolver: Resolver
    cls: Symbol


class OtherHalves:
    """A half that lies in another copy is merged or left with this one: see `units`."""

    def __init__(self, upgrade: Upgrade, own: OwnCode, parts: OwnParts) -> None:
        self._own, self._parts, self._resolver = own, parts, upgrade.new.resolver

    def problems(self, merge: Merge) -> Iterator[str]:
        file, block = merge.stale.copy.file, merge.stale.copy.block
        if block and block.kind == "function" and (cls := self._own.class_of_self(file, block)):
            yield from self._changed_in_its_class(merge, cls)
        yield from self._changed_helpers(merge)
        if block and block.kind == "function":
            yield from _dropped_calls(merge)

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
        for name, setter in self._parts.own_settings(cls, _read_on_self(merge.added_steps)):
            before, after = (_values_of(name, one.resolver.lines_of(one.cls)) for one in (old, new))
            if before != after:
                yield f"upstream has changed what `{name}` holds, and own lines of `{setter}` set it"
        for name in sorted(_read_on_self([*merge.added_steps, *merge.removed_steps])):
            versions = ((resolver, resolver.classes.member(owner, name).symbol) for resolver, owner in (old, new))
            if self._parts.is_own_function(self._resolver.classes.member(cls, name).symbol) and _differ(*versions):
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
            if ours and theirs and self._parts.is_own_function(ours):
                own_words = code.words_of(self._resolver.lines_of(ours))
                lacking = given.intersection(code.words_of(new.resolver.lines_of(theirs))).difference(own_words)
                if lacking and "super" not in own_words:
                    yield f"upstream also uses its new `{min(lacking)}` in `{name}`, of which you have your own"

    def _changed_helpers(self, merge: Merge) -> Iterator[str]:
        """A function that gets what the merge changes, where upstream changed that too and the plugin has its own."""
        stale, changed = merge.stale, set(merge.added_steps)
        getting = (one for one in merge.changed_parts[1].steps if changed & {one}.union(*one.sources.values()))
        for name in sorted({name for step in getting for name in step.sources} & global_reads(merge.merged.node)):
            if self._parts.is_own_function(self._resolver.reference(stale.copy.file.module, name).symbol):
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


def _dropped_calls(merge: Merge) -> Iterator[str]:
    """A call for its effect may now be made anywhere else. Own code may need it earlier, or never get there."""
    before, after = calls_by_name(merge.ours.node), calls_by_name(merge.merged.node)
    dropped = before - after
    for helper in _helpers_of(merge, after - before) if dropped else ():
        dropped -= calls_by_name(helper)
    old, new = (one.release.search.catalog for one in (merge.stale.old, merge.stale.new))
    for callee in _called_for_an_effect(merge):
        name = syntax.last_name(callee)
        is_gone = name in dropped and old.files_defining(name) and not new.files_defining(name)
        if name in dropped and not is_gone:
            yield f"upstream has dropped a call of `{callee}`, whose effect your code may need"


def _called_for_an_effect(merge: Merge) -> Iterator[str]:
    """Logging does not count, nor filling a container that is a variable or is now filled in another way."""
    followed = set(local_variables(merge.ours.node).assignments)
    followed.update(*(step.sets | step.changes for step in merge.added_steps))
    for callee in filter(None, map(_callee_of_statement, syntax.walk(merge.ours.node))):
        owner, _, name = callee.rpartition(".")
        fills_a_container = owner in followed and name in CONTAINER_METHODS
        if not (fills_a_container or owner == "logger" or is_builtin(callee)):
            yield callee


def _callee_of_statement(node: ast.AST) -> str | None:
    """The callee of a call that is a statement, or that a `with` enters."""
    match node:
        case ast.Expr(value) | ast.withitem(value):
            call = value.value if isinstance(value, ast.Await) else value
            return ast.unparse(call.func) if isinstance(call, ast.Call) else None
    return None


def _helpers_of(merge: Merge, names: Iterable[str]) -> Iterator[ast.stmt]:
    """The functions of these names that the new original finds in its module or its class."""
    resolver, original = merge.stale.new.release.resolver, merge.stale.new.symbols[0]
    cls = resolver.resolve(original.module, original.path[:-1]).symbol
    for name in names:
        method = resolver.classes.member(cls, name).symbol if cls and cls.kind == "class" else None
        helper = method or resolver.reference(original.module, name).symbol
        if helper and helper.kind == "function":
            yield code.shared_statement(resolver.lines_of(helper))


def _read_on_self(steps: list[Step]) -> set[str]:
    return {name.split(".")[1] for step in steps for name in step.sources if name.startswith("self.")}


def _differ(*versions: tuple[Resolver, Symbol | None]) -> bool:
    """Whether two releases both have a definition, and differ in more than its annotations."""
    old, new = (code.statement_of(resolver.lines_of(one)) if one else None for resolver, one in versions)
    return bool(old and new and has_an_effect(old, new))


def _flag(resolver: Resolver, cls: Symbol, name: str) -> bool | None:
    member = resolver.classes.member(cls, name).symbol
    statement = code.statement_of(resolver.lines_of(member)) if member and member.kind == "value" else None
    value = getattr(getattr(statement, "value", None), "value", None)
    return value if isinstance(value, bool) else None


def _values_of(name: str, cls: list[str]) -> set[object] | None:
    """What all methods of a class set an attribute to."""
    body = getattr(code.shared_statement(cls), "body", [])
    statements = (one for method in body if isinstance(method, syntax.Function) for one in method.body)
    naming = [one for one in statements if name in "".join(cls[one.lineno - 2 : (one.end_lineno or 0) - 1])]
    return values_set(Flow(ast.Module(naming, [])), is_function=True).get(name)
