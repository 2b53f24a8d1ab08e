"""Attributes that a constructor of vLLM's has begun to set, or has ceased to."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import (
    attributes_in,
    declarer_of,
    mentioned_on_self,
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

_CALLS_A_BASE = re.compile(r"\.__init__\(")
_SKIPS_TO_TORCH = re.compile(r"\bModule\.__init__\(|\bsuper\(\w[\w.]*, *self\)\.__init__\(")
_HANDS_ITSELF_ON = re.compile(r"(?<!def )\b\w*(?:orig|init|old|prev)\w*\(\s*self\b", re.IGNORECASE)


class _Constructor(NamedTuple):
    """One of the plugin's, with the class that it serves in each release."""

    file: PythonFile
    function: Symbol
    cls: Symbol
    earlier: Symbol
    is_assigned: bool  # To vLLM's own class, whose bases it may still call.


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
    was = mentioned_on_self(chain(*_code_of_bases(old.resolver, earlier)))
    still = mentioned_on_self(chain(*_code_of_bases(new.resolver, cls)))
    if not (was - still) & mentioned_on_self(lines) or not vllm_ancestors(new.resolver, cls):
        return  # This spares the parsing.
    in_constructor = "\n".join(new.resolver.lines_of(constructor)) if constructor else ""
    lost = _set_by_constructors(old.resolver, earlier) - _set_by_constructors(new.resolver, cls)
    for name in sorted(name for name in lost if any(f"self.{name}" in line for line in lines)):
        read = re.compile(rf"\bself\.{name}\b(?!\s*(:[^=\n]+)?=[^=])")
        first_use = next((line for line in in_constructor.split("\n") if re.search(rf"\bself\.{name}\b", line)), "")
        sets_it_first = bool(first_use) and not read.search(first_use)
        declarer = declarer_of(new.resolver, cls, name)
        is_vllms_still = vllm_declarer_of(new.resolver, cls, name) is not None
        reads = [number for number, line in enumerate(lines, cls.definition.first_line) if read.search(line)]
        if declarer and reads and not sets_it_first and not is_vllms_still:
            owner = declarer_of(old.resolver, vllm_ancestors(old.resolver, earlier)[0], name) or earlier
            finding = wording.attribute_missing(
                upgrade, Target(owner.module, (*owner.path, name)), file.location(reads[0])
            )
            yield finding if first_use else finding.as_warning(", and your constructor does not set it")


def _of_subclasses(upgrade: Upgrade, old: ProjectOnRelease) -> Iterator[_Constructor]:
    resolver = upgrade.new.resolver
    for file, block, cls in upgrade.classes:
        earlier = old.symbol_of(file, block) if upgrade.old_at(file, block.line) else None
        function = own_member(resolver, cls, "__init__")
        if earlier and function and not _calls_its_base("\n".join(resolver.lines_of(function)), cls):
            yield _Constructor(file, function, cls, earlier, is_assigned=False)


def _of_patches(upgrade: Upgrade, old: ProjectOnRelease) -> Iterator[_Constructor]:
    for stand_in in upgrade.stand_ins(upgrade.new):
        if stand_in.name != "__init__" or stand_in.block.is_local or stand_in.file not in upgrade.project.checked:
            continue
        function = upgrade.new.symbol_of(stand_in.file, stand_in.block)
        earlier = next((one.owner for one in upgrade.stand_ins(old) if one.is_same(stand_in)), None)
        may_call_the_original = _HANDS_ITSELF_ON.search("\n".join(stand_in.file.code_of(stand_in.block)))
        if function and earlier and earlier.kind == stand_in.owner.kind == "class" and not may_call_the_original:
            yield _Constructor(stand_in.file, function, stand_in.owner, earlier, is_assigned=True)


def _unset_attributes(upgrade: Upgrade, old: ProjectOnRelease, constructor: _Constructor) -> Iterator[Finding]:
    new, file, ours, cls = upgrade.new, constructor.file, constructor.function, constructor.cls
    theirs = vllm_member(new.resolver, cls, "__init__")
    if theirs is None or _code_of_bases(new.resolver, cls) == _code_of_bases(old.resolver, constructor.earlier):
        return
    unset = _set_by_constructors(new.resolver, cls) - _set_by_constructors(old.resolver, constructor.earlier)
    if not unset:
        return
    if constructor.is_assigned:
        unset &= attributes_in(new.resolver.lines_of(theirs))[0]
        unset -= attributes_in(new.resolver.lines_of(ours))[0]
    for ancestor in new.resolver.classes.source_ancestors(cls):
        unset -= set(ancestor.definition.members["names"]) - _annotated_only(ancestor)
        if not is_vllm(ancestor.module):
            unset -= attributes_in(new.resolver.lines_of(ancestor))[0]
    replaced = {str(new.follow(stand_in.target).symbol) for stand_in in upgrade.stand_ins(new)}
    readers = _inherited_readers(new.resolver, cls, replaced) if unset else {}
    for name in sorted(unset):
        member = Target(theirs.module, (*theirs.path[:-1], name))
        if name in readers and upgrade.gives_member(member, by_constructor=False):
            continue
        finding = Finding(
            "attribute-missing",
            f"`{wording.short(theirs)}` now sets `{name}`, and `{wording.short(ours)}` neither calls it nor sets that",
            f"vLLM's `{wording.short(readers[name])}` reads `{name}`" if name in readers else "",
            location=file.location(ours.definition.first_line),
            name=str(member),
            cause=f"`{theirs}` sets new attributes",
            related=new.release.place("defined at", theirs),
        )
        yield finding if name in readers else finding.as_warning("")


def _calls_its_base(code: str, cls: Symbol) -> bool:
    """`nn.Module.__init__(self)` and `super(Base, self).__init__()` are the ways to pass over vLLM's."""
    own_super = re.compile(rf"super\({re.escape(cls.path[-1])},")
    return bool(_CALLS_A_BASE.search(_SKIPS_TO_TORCH.sub("", own_super.sub("super(", code))))


def _set_by_constructors(resolver: Resolver, cls: Symbol) -> set[str]:
    return {name for lines in _code_of_bases(resolver, cls) for name in attributes_in(lines)[0]}


def _code_of_bases(resolver: Resolver, cls: Symbol) -> list[list[str]]:
    """The lines of each constructor of vLLM's."""
    constructors = filter(None, (own_member(resolver, base, "__init__") for base in vllm_ancestors(resolver, cls)))
    return list(map(resolver.lines_of, constructors))


def _annotated_only(cls: Symbol) -> set[str]:
    scope = Scope(cls.definition.members)
    return {name for name in scope.names if scope.get(name)[0].kind == "annotation"}


def _inherited_readers(resolver: Resolver, cls: Symbol, replaced: set[str]) -> dict[str, Symbol]:
    """For each attribute, a method of vLLM's that still runs for the class, and that reads it without setting it."""
    readers: dict[str, Symbol] = {}
    for name in sorted(resolver.classes.names(cls) - {"__init__"}):
        method = resolver.classes.member(cls, name).symbol
        if method and method.kind == "function" and is_vllm(method.module) and str(method) not in replaced:
            assigned, read = attributes_in(resolver.lines_of(method))
            readers = dict.fromkeys(read - assigned, method) | readers
    return readers
