"""Attributes that a constructor of vLLM's has begun to set, or has ceased to."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from mlu_patcher.analysis.code import shared_statement
from mlu_patcher.analysis.concerns import Concern, Names, first_found, names_of
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import (
    CONSTRUCTORS,
    attributes_in,
    declarer_of,
    mentioned_on_self,
    methods_run_by,
    own_member,
    vllm_ancestors,
    vllm_declarer_of,
    vllm_member,
)
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Scope, Symbol
from mlu_patcher.analysis.project_on_release import ProjectOnRelease
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import wording
from mlu_patcher.check.findings import Finding
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import is_builtin


class _Constructor(NamedTuple):
    """One of the plugin's, with the class that it serves in each release."""

    file: PythonFile
    function: Symbol
    cls: Symbol
    earlier: Symbol
    name: str  # One of `CONSTRUCTORS`.
    is_assigned: bool  # To vLLM's own class, whose bases it may still call.


@dataclass(frozen=True)
class _SetByConstructor(Concern):
    names: Names  # Of the class.
    attribute: str

    def state(self, vllm: Resolver) -> bool | None:
        cls = first_found(vllm, self.names)
        if cls is None or cls.kind != "class":
            return None
        naming = (lines for lines in _code_of_bases(vllm, cls) if self.attribute in mentioned_on_self(lines))
        return any(self.attribute in attributes_in(lines).assigned for lines in naming)

    def is_broken_by(self, before: bool, after: bool) -> bool:
        return after and not before


def newly_set(upgrade: Upgrade) -> Iterator[Finding]:
    """What vLLM's `__init__` has begun to set, where one of the project's runs instead."""
    if old := upgrade.old:
        for constructor in [*_of_subclasses(upgrade, old), *_of_patches(upgrade, old)]:
            yield from _unset_attributes(upgrade, old, constructor)


def no_longer_set(upgrade: Upgrade) -> Iterator[Finding]:
    for file, block, cls in upgrade.classes:
        old = upgrade.old_at(file, block.line)
        if old and (earlier := old.symbol_of(file, block)):
            yield from _no_longer_set(upgrade, old, file, cls, earlier)


def _no_longer_set(
    upgrade: Upgrade, old: ProjectOnRelease, file: PythonFile, cls: Symbol, earlier: Symbol
) -> Iterator[Finding]:
    """What the base used to set and the subclass changes, which makes ty take it for the subclass's own."""
    new = upgrade.new
    lines, constructor = new.resolver.lines_of(cls), own_member(new.resolver, cls, "__init__")
    removed = set(chain(*_code_of_bases(old.resolver, earlier))).difference(*_code_of_bases(new.resolver, cls))
    if not mentioned_on_self(removed) & mentioned_on_self(lines) or not vllm_ancestors(new.resolver, cls):
        return  # This spares the parsing.
    lost = _set_by_constructors(old.resolver, earlier) - _set_by_constructors(new.resolver, cls)
    for name in sorted(lost & mentioned_on_self(lines)):
        read = attributes_in(lines).read
        if name not in read:
            continue
        in_constructor = attributes_in(new.resolver.lines_of(constructor) if constructor else [])
        fails_at_once = name in in_constructor.read_first
        is_set_in_time = name in in_constructor.assigned and not fails_at_once
        if declarer_of(new.resolver, cls, name) and not (is_set_in_time or vllm_declarer_of(new.resolver, cls, name)):
            owner = declarer_of(old.resolver, vllm_ancestors(old.resolver, earlier)[0], name) or earlier
            where = file.location(cls.definition.first_line + read[name])
            finding = wording.attribute_missing(upgrade, Target(owner.module, (*owner.path, name)), where)
            yield finding if fails_at_once else finding.as_warning(", and your constructor does not set it")


def _of_subclasses(upgrade: Upgrade, old: ProjectOnRelease) -> Iterator[_Constructor]:
    resolver = upgrade.new.resolver
    for file, block, cls in upgrade.classes:
        earlier = old.symbol_of(file, block) if upgrade.old_at(file, block.line) else None
        for function in filter(None, (own_member(resolver, cls, name) for name in CONSTRUCTORS)):
            if earlier and function.kind == "function" and vllm_ancestors(resolver, cls):
                yield _Constructor(file, function, cls, earlier, function.path[-1], is_assigned=False)


def _of_patches(upgrade: Upgrade, old: ProjectOnRelease) -> Iterator[_Constructor]:
    for stand_in in upgrade.stand_ins(upgrade.new):
        if stand_in.name not in CONSTRUCTORS or stand_in.block.is_local or stand_in.file not in upgrade.project.checked:
            continue
        function = upgrade.new.symbol_of(stand_in.file, stand_in.block)
        earlier = next((one.owner for one in upgrade.stand_ins(old) if one.is_same(stand_in)), None)
        if function and earlier and earlier.kind == stand_in.owner.kind == "class":
            constructor = _Constructor(
                stand_in.file, function, stand_in.owner, earlier, stand_in.name, is_assigned=True
            )
            calls = _calls_in(upgrade.new.resolver, function)
            if not any(_may_be_the_original(call, constructor, upgrade) for call in calls):
                yield constructor


def _unset_attributes(upgrade: Upgrade, old: ProjectOnRelease, constructor: _Constructor) -> Iterator[Finding]:
    new, file, ours, cls = upgrade.new, constructor.file, constructor.function, constructor.cls
    theirs = vllm_member(new.resolver, cls, constructor.name)
    if theirs is None or _code_of_bases(new.resolver, cls) == _code_of_bases(old.resolver, constructor.earlier):
        return
    unset = _set_by_constructors(new.resolver, cls) - _set_by_constructors(old.resolver, constructor.earlier)
    if not unset:
        return
    passed_over = [theirs] if constructor.is_assigned else _passed_over(new.resolver, cls, constructor.name)
    unset &= {name for function in passed_over for name in _assigned_in(new.resolver, function)}
    if not unset:
        return
    if constructor.is_assigned:
        unset -= _assigned_in(new.resolver, ours)
    unset -= _given_otherwise(new.resolver, cls)
    replaced = {str(new.follow(stand_in.target).symbol) for stand_in in upgrade.stand_ins(new)}
    readers = _inherited_readers(new.resolver, cls, replaced) if unset else {}
    for name in sorted(unset):
        theirs = next(one for one in passed_over if name in _assigned_in(new.resolver, one))
        member = Target(theirs.module, (*theirs.path[:-1], name))
        if name in readers and upgrade.gives_member(member, by_constructor=False):
            continue
        finding = Finding(
            "attribute-missing",
            f"`{wording.short(theirs)}` now sets `{name}`, and `{wording.short(ours)}` neither calls it nor sets that",
            f"vLLM's `{wording.short(readers[name])}` reads `{name}`" if name in readers else "",
            location=file.location(ours.definition.first_line),
            name=str(member),
            headline=f"`{theirs}` sets new attributes",
            related=new.release.place("defined at", theirs),
            concerns=(_SetByConstructor(names_of(upgrade, Target(theirs.module, theirs.path[:-1])), name),),
        )
        yield finding if name in readers else finding.as_warning("")


def never_set(resolver: Resolver, cls: Symbol) -> set[str]:
    """What a class of the plugin's lacks, since its constructor does not call that of vLLM's."""
    skipped = methods_run_by(resolver, cls, _passed_over(resolver, cls, "__init__"))
    found = {name for one in skipped for name in _assigned_in(resolver, one)}
    if not found:
        return found
    members = (
        own_member(resolver, one, name)
        for one in _own_ancestors(resolver, cls)
        for name in one.definition.members["names"]
    )
    methods = [one for one in members if one and one.kind == "function"]
    own_constructors = [one for one in methods if one.path[-1] in CONSTRUCTORS]
    for method in [*methods, *methods_run_by(resolver, cls, own_constructors)]:
        found -= attributes_in(resolver.lines_of(method)).set_afresh
    return found - _given_by_class_bodies(resolver, cls)


def _given_otherwise(resolver: Resolver, cls: Symbol) -> set[str]:
    """By the body of any class on the way, or by a method of the plugin's."""
    assigned = (_assigned_in(resolver, one) for one in _own_ancestors(resolver, cls))
    return _given_by_class_bodies(resolver, cls).union(*assigned)


def _given_by_class_bodies(resolver: Resolver, cls: Symbol) -> set[str]:
    ancestors = resolver.classes.source_ancestors(cls)
    return {name for one in ancestors for name in set(one.definition.members["names"]) - _annotated_only(one)}


def _own_ancestors(resolver: Resolver, cls: Symbol) -> list[Symbol]:
    return [one for one in resolver.classes.source_ancestors(cls) if not is_vllm(one.module)]


def _assigned_in(resolver: Resolver, definition: Symbol) -> set[str]:
    return set(attributes_in(resolver.lines_of(definition)).assigned)


def _calls_in(resolver: Resolver, function: Symbol) -> list[ast.Call]:
    return [node for node in ast.walk(shared_statement(resolver.lines_of(function))) if isinstance(node, ast.Call)]


def _passed_over(resolver: Resolver, cls: Symbol, name: str) -> list[Symbol]:
    """The constructors of vLLM's that do not run for this class, though they would without the project's."""
    order = resolver.classes.source_ancestors(cls)
    reached: list[Symbol] = []
    waiting = [cls]
    while waiting:
        holder = waiting.pop()
        if is_vllm(holder.module):
            reached += resolver.classes.source_ancestors(holder)
        elif holder not in reached:
            reached.append(holder)
            waiting += _called_next(resolver, holder, name, order)
    skipped = (own_member(resolver, base, name) for base in order if is_vllm(base.module) and base not in reached)
    return [function for function in skipped if function and function.kind == "function"]


def _called_next(resolver: Resolver, holder: Symbol, name: str, order: list[Symbol]) -> list[Symbol]:
    """The classes whose constructor that of `holder` calls. `order` is the one that `super()` follows."""

    def after(cls: Symbol) -> list[Symbol]:
        later = order[order.index(cls) + 1 :] if cls in order else order[1:]
        return [base for base in later if own_member(resolver, base, name)][:1]

    function = own_member(resolver, holder, name)
    if function is None:
        return [base for base in resolver.classes.source_ancestors(holder) if own_member(resolver, base, name)][:1]
    called = []
    for call in _calls_in(resolver, function):
        match call.func:
            case ast.Attribute(ast.Call(ast.Name("super"), arguments), attribute) if attribute == name:
                named = (
                    resolver.reference(holder.module, syntax.dotted(arguments[0]) or "?").symbol if arguments else None
                )
                called += after(named if named and named.kind == "class" else holder)
            case ast.Attribute(base, attribute) if attribute == name:
                named = resolver.reference(holder.module, syntax.dotted(base) or "?").symbol
                if named is None or named.kind not in ("class", "external"):  # It could be any.
                    called += order[1:]
                called += [named] if named and named.kind == "class" else []
    return called


def _may_be_the_original(call: ast.Call, constructor: _Constructor, upgrade: Upgrade) -> bool:
    """Whether the call hands the object to something that source does not show to be other than vLLM's constructor."""
    new, callee = upgrade.new, syntax.dotted(call.func) or ""
    receiver = next((one.name for one in constructor.function.definition.signature.of_kind("positional", "either")), "")
    owner, _, name = callee.rpartition(".")
    if receiver and owner == receiver:  # The original may be kept on the class.
        return name in upgrade.project.stored and not declarer_of(new.resolver, constructor.cls, name)
    first = call.args[0] if call.args else None
    gets_it = syntax.dotted(first) == receiver if first and receiver else isinstance(first, ast.Starred)
    if not gets_it or is_builtin(callee):
        return False
    symbol = new.lookup(constructor.file, callee, 0).symbol if callee else None
    if symbol is None or symbol.kind not in ("function", "class", "external"):
        return True
    return str(symbol) == str(new.resolver.classes.member(constructor.cls, constructor.name).symbol)


def _set_by_constructors(resolver: Resolver, cls: Symbol) -> set[str]:
    return {name for lines in _code_of_bases(resolver, cls) for name in attributes_in(lines).assigned}


def _code_of_bases(resolver: Resolver, cls: Symbol) -> list[list[str]]:
    """The lines of each constructor of vLLM's."""
    bases = vllm_ancestors(resolver, cls)
    constructors = filter(None, (own_member(resolver, base, name) for base in bases for name in CONSTRUCTORS))
    return list(map(resolver.lines_of, constructors))


def _annotated_only(cls: Symbol) -> set[str]:
    scope = Scope(cls.definition.members)
    return {name for name in scope.names if scope.get(name)[0].kind == "annotation"}


def _inherited_readers(resolver: Resolver, cls: Symbol, replaced: set[str]) -> dict[str, Symbol]:
    """For each attribute, a method of vLLM's that still runs for the class, and that reads it without setting it."""
    readers: dict[str, Symbol] = {}
    for name in sorted(resolver.classes.names(cls).difference(CONSTRUCTORS)):
        method = resolver.classes.member(cls, name).symbol
        if method and method.kind == "function" and is_vllm(method.module) and str(method) not in replaced:
            used = attributes_in(resolver.lines_of(method))
            readers = dict.fromkeys(used.read.keys() - used.assigned, method) | readers
    return readers
