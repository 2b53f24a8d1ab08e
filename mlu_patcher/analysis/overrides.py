"""The project's methods that take the place of vLLM's: in subclasses, their mixins, and replacement classes."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from mlu_patcher.analysis.concerns import Concern, Names, first_found
from mlu_patcher.analysis.files.facts import Block
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import called_like, own_member, vllm_ancestors, vllm_member
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Symbol, shape_of
from mlu_patcher.analysis.project_on_release import ProjectOnRelease
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import StandIn, Upgrade
from mlu_patcher.pycode import signatures
from mlu_patcher.pycode.signatures import Shape

_OWN_BUSINESS = ("__new__", "__init_subclass__")


class Override(NamedTuple):
    """A method of the project's, with vLLM's method of that name in each release, where there is one."""

    file: PythonFile
    block: Block
    ours: Symbol
    new: Symbol | None
    old: Symbol | None  # Also None where there is nothing to compare with.
    cls: Symbol  # The class whose methods it is compared with, in the new release.


@dataclass(frozen=True)
class OverrideFit(Concern):
    """How the function is called whose place ours takes."""

    names: Names
    ours: Shape

    def state(self, vllm: Resolver) -> Shape | None:
        symbol = first_found(vllm, self.names)
        return shape_of(symbol.definition) if symbol and symbol.kind == "function" else None

    def is_broken_by(self, before: Shape, after: Shape) -> bool:
        return bool(self._misfits(after) - self._misfits(before))

    def _misfits(self, theirs: Shape) -> set[object]:
        misfits = signatures.parameter_mismatches(theirs, self.ours, in_class=bool(self.names[0].path[1:]))
        return {*filter(None, [signatures.kind_mismatch(theirs, self.ours)]), *map(str, misfits)}


def overrides_in(upgrade: Upgrade) -> list[Override]:
    found: list[Override] = []
    subclasses = set()
    for file, block, cls in upgrade.classes:
        if vllm_ancestors(upgrade.new.resolver, cls):
            subclasses.add((file, block.line))
            old = upgrade.old_at(file, block.line)
            earlier = old.symbol_of(file, block) if old else None
            for holder, holder_block in [(file, block), *_mixins_of(upgrade, cls)]:
                found += _methods_of(upgrade, holder, holder_block, cls, earlier)
    for stand_in in upgrade.stand_ins(upgrade.new):
        file, block = stand_in.file, stand_in.block
        if block.kind == "class" and file in upgrade.project.checked and (file, block.line) not in subclasses:
            theirs, before = upgrade.new.follow(stand_in.target).symbol, earlier_stand_in(stand_in, upgrade)
            earlier = upgrade.old.follow(before.target).symbol if upgrade.old and before else None
            if theirs and theirs.kind == "class":
                earlier = earlier if earlier and earlier.kind == "class" else None
                found += _methods_of(upgrade, file, block, theirs, earlier)
    return found


def replaced_in(upgrade: Upgrade, old: ProjectOnRelease) -> Iterator[tuple[PythonFile, Block, Symbol]]:
    """The project's definitions that are assigned into the old release or override its methods, each with that."""
    for stand_in in upgrade.stand_ins(old):
        if stand_in.is_by_hand and (symbol := old.follow(stand_in.target).symbol) and is_vllm(symbol.module):
            yield stand_in.file, stand_in.block, symbol
    for override in upgrade.once(overrides_in):
        if override.old and override.old.path[-1] == override.block.path[-1]:
            yield override.file, override.block, override.old


def earlier_stand_in(stand_in: StandIn, upgrade: Upgrade) -> StandIn | None:
    """The same replacement on the old release, where its owner may have been elsewhere."""
    old = upgrade.old_at(stand_in.file, stand_in.block.line)
    return next((one for one in upgrade.stand_ins(old) if one.is_same(stand_in)), None) if old else None


def _methods_of(
    upgrade: Upgrade, file: PythonFile, holder: Block, cls: Symbol, earlier_class: Symbol | None
) -> Iterator[Override]:
    """Those that `holder` defines. They take the place of the members of `cls`."""
    new, own_class = upgrade.new, upgrade.new.symbol_of(file, holder)
    for block in file.facts.blocks:
        name = block.path[-1]
        is_member = block.path[:-1] == holder.path and holder.line < block.line <= holder.last_line
        ours = own_member(new.resolver, own_class, name) if own_class and is_member else None
        if ours is None or ours.kind != "function" or ours.definition.first_line != block.first_line:
            continue
        theirs, old = vllm_member(new.resolver, cls, name), upgrade.old_at(file, block.line)
        earlier = vllm_member(old.resolver, earlier_class, name) if old and earlier_class else None
        if theirs and earlier and old and earlier_class:
            theirs, earlier = called_like(new.resolver, cls, theirs), called_like(old.resolver, earlier_class, earlier)
        if (theirs or earlier) and name not in _OWN_BUSINESS:
            yield Override(file, block, ours, theirs, earlier, cls)


def _mixins_of(upgrade: Upgrade, cls: Symbol) -> Iterator[tuple[PythonFile, Block]]:
    """The plugin's classes that come before vLLM's among its bases, and have no base in vLLM themselves."""
    resolver = upgrade.new.resolver
    for base in takewhile(lambda base: not is_vllm(base.module), resolver.classes.source_ancestors(cls)[1:]):
        file = upgrade.project.files.get(base.module)
        if file and file in upgrade.project.checked and not vllm_ancestors(resolver, base):
            yield from ((file, block) for block in file.facts.blocks if block.first_line == base.definition.first_line)
