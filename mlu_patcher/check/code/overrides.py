"""The project's methods that take the place of vLLM's: in subclasses, their mixins, and replacement classes."""

from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from mlu_patcher.check.code.comparison import Comparison, StandIn
from mlu_patcher.check.code.members import (
    called_like,
    own_member,
    vllm_ancestors,
    vllm_member,
)
from mlu_patcher.check.code.reading.facts import Block
from mlu_patcher.check.code.reading.plugin import PythonFile
from mlu_patcher.check.workspace import is_vllm
from mlu_patcher.source.read.symbols import Symbol

_OWN_BUSINESS = ("__new__", "__init_subclass__", "__post_init__")


class Override(NamedTuple):
    """A method of the project's, with vLLM's method of that name in each release, where there is one."""

    file: PythonFile
    block: Block
    ours: Symbol
    now: Symbol | None
    then: Symbol | None  # Also None where there is nothing to compare with.
    cls: Symbol  # The class whose methods it is compared with, in the new release.


def overrides_in(comparison: Comparison) -> list[Override]:
    found: list[Override] = []
    subclasses = set()
    for file, block, cls in comparison.classes:
        if vllm_ancestors(comparison.now.resolver, cls):
            subclasses.add((file, block.line))
            then = comparison.earlier(file, block.line)
            earlier = then.symbol_of(file, block) if then else None
            for holder, holder_block in [(file, block), *_mixins_of(comparison, cls)]:
                found += _methods_of(comparison, holder, holder_block, cls, earlier)
    for stand_in in comparison.stand_ins(comparison.now):
        file, block = stand_in.file, stand_in.block
        if block.kind == "class" and file in comparison.plugin.checked and (file, block.line) not in subclasses:
            theirs, before = comparison.now.follow(stand_in.target).symbol, earlier_stand_in(stand_in, comparison)
            earlier = comparison.then.follow(before.target).symbol if comparison.then and before else None
            if theirs and theirs.kind == "class":
                earlier = earlier if earlier and earlier.kind == "class" else None
                found += _methods_of(comparison, file, block, theirs, earlier)
    return found


def earlier_stand_in(stand_in: StandIn, comparison: Comparison) -> StandIn | None:
    """The same replacement on the old release, where its owner may have been elsewhere."""
    then = comparison.earlier(stand_in.file, stand_in.block.line)
    return next((one for one in comparison.stand_ins(then) if one.is_same(stand_in)), None) if then else None


def _methods_of(
    comparison: Comparison, file: PythonFile, holder: Block, cls: Symbol, earlier_class: Symbol | None
) -> Iterator[Override]:
    """Those that `holder` defines. They take the place of the members of `cls`."""
    now, own_class = comparison.now, comparison.now.symbol_of(file, holder)
    for block in file.facts.blocks:
        name = block.path[-1]
        is_member = block.path[:-1] == holder.path and holder.line < block.line <= holder.last_line
        ours = own_member(now.resolver, own_class, name) if own_class and is_member else None
        if ours is None or ours.kind != "function" or ours.definition.first_line != block.first_line:
            continue
        theirs, then = vllm_member(now.resolver, cls, name), comparison.earlier(file, block.line)
        earlier = vllm_member(then.resolver, earlier_class, name) if then and earlier_class else None
        if theirs and earlier and then and earlier_class:
            theirs, earlier = called_like(now.resolver, cls, theirs), called_like(then.resolver, earlier_class, earlier)
        if (theirs or earlier) and name not in _OWN_BUSINESS:
            yield Override(file, block, ours, theirs, earlier, cls)


def _mixins_of(comparison: Comparison, cls: Symbol) -> Iterator[tuple[PythonFile, Block]]:
    """The plugin's classes that come before vLLM's among its bases, and have no base in vLLM themselves."""
    resolver = comparison.now.resolver
    for base in takewhile(lambda base: not is_vllm(base.module), resolver.classes.source_ancestors(cls)[1:]):
        file = comparison.plugin.files.get(base.module)
        if file and file in comparison.plugin.checked and not vllm_ancestors(resolver, base):
            yield from ((file, block) for block in file.facts.blocks if block.first_line == base.definition.first_line)
