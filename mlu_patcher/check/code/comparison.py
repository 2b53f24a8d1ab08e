"""A plugin beside the release that is checked, and beside the one that it works with today."""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from mlu_patcher.check.code.reading.facts import Block, Use
from mlu_patcher.check.code.reading.plugin import Plugin, PythonFile
from mlu_patcher.check.code.scene import Scene
from mlu_patcher.check.code.setting import Replacement, Setting
from mlu_patcher.check.workspace import is_vllm
from mlu_patcher.manifest.names import Target
from mlu_patcher.source.read.symbols import Answer, Symbol


class StandIn(NamedTuple):
    """A function or class of the plugin's that takes the place of one of vLLM's."""

    file: PythonFile
    block: Block
    owner: Symbol  # The module or class that holds the name.
    name: str
    is_by_hand: bool  # Assigned by the plugin's code, and not by a manifest.

    @property
    def target(self) -> Target:
        return Target(self.owner.module, (*self.owner.path, self.name))

    def is_same(self, other: "StandIn") -> bool:
        """In another release, where the owner may have moved."""
        return (self.file, self.block, self.name) == (other.file, other.block, other.name)


class Comparison:
    """What every rule is given. `then` is None where there is no baseline."""

    def __init__(self, plugin: Plugin, now: Setting, then: Setting | None, replacements: Sequence[Replacement]) -> None:
        self.plugin, self.replacements = plugin, replacements
        self.now = Scene(plugin, now, then.workspace if then else None)
        self.then = Scene(plugin, then, now.workspace) if then else None
        self.stand_ins = cache(self._stand_ins)
        self.writes = cache(lambda scene: list(self._writes(scene)))

    def earlier(self, file: PythonFile, line: int, column: int = 1 << 30) -> Scene | None:
        """The baseline, if this code runs there. Whatever is wrong with other code is new."""
        column = min(column, max(0, len(file.lines[line - 1].encode()) - 1))
        return self.then if self.then and self.then.runs(file, line, column) else None

    @cached_property
    def classes(self) -> list[tuple[PythonFile, Block, Symbol]]:
        """The classes of the checked files that have a base."""
        blocks = [(file, block) for file in self.plugin.checked for block in file.facts.blocks if block.kind == "class"]
        symbols = [(file, block, self.now.symbol_of(file, block)) for file, block in blocks]
        return [(file, block, symbol) for file, block, symbol in symbols if symbol and symbol.definition.bases]

    def _writes(self, scene: Scene) -> Iterator[tuple[PythonFile, Use, Symbol]]:
        """The plugin's assignments into vLLM's modules and classes, each with the module or class."""
        for file in self.plugin.files.values():
            for use in file.facts.uses:
                if use.is_write and scene.runs(file, use.line, use.column):
                    owner = scene.lookup(file, use.chain.rpartition(".")[0], use.scope).symbol
                    if owner and is_vllm(owner.module) and owner.kind in ("module", "class"):
                        yield file, use, owner

    def _stand_ins(self, scene: Scene) -> list[StandIn]:
        found = [one for replacement in self.replacements for one in self._by_manifest(scene, replacement)]
        for file, use, owner in self.writes(scene):
            if place := self._assigned(scene, file, use):
                found.append(StandIn(*place, owner, use.chain.rpartition(".")[2], is_by_hand=True))
        return found

    def _by_manifest(self, scene: Scene, replacement: Replacement) -> Iterator[StandIn]:
        file, target = self.plugin.by_path.get(replacement.file), replacement.target
        owner = scene.follow(Target(target.module, target.path[:-1])).symbol
        if file is None or owner is None or owner.kind not in ("module", "class"):
            return
        for block in file.facts.blocks:
            if replacement.decorates:
                takes_the_place = tuple(block.path[:-1]) == replacement.path and _is_returned(file, block)
            else:
                takes_the_place = tuple(block.path) == replacement.path
            if takes_the_place:
                yield StandIn(file, block, owner, target.name, is_by_hand=False)

    def _assigned(self, scene: Scene, file: PythonFile, use: Use) -> tuple[PythonFile, Block] | None:
        """The plugin's own function or class that an assignment names."""
        around = [block.path for block in file.blocks_at(use.line)]
        for block in reversed(file.facts.blocks):
            if block.is_local and block.path[-1] == use.value and block.path[:-1] in around:
                return file, block
        answer = scene.lookup(file, use.value, 0) if use.value else Answer("missing")
        if answer.state == "missing" and use.value and around:
            answer = scene.lookup(file, use.value, file.blocks_at(use.line)[-1].first_line)
        holder = self.plugin.files.get(answer.symbol.module) if answer.symbol else None
        if holder is None or answer.symbol is None:
            return None
        line = answer.symbol.definition.first_line
        return next(((holder, block) for block in holder.facts.blocks if block.first_line == line), None)


def _is_returned(file: PythonFile, inner: Block) -> bool:
    """Whether a decorator's own lines return this function, as opposed to using it as a helper."""
    decorator = file.blocks_at(inner.line)[-2]
    after = file.lines[inner.last_line : decorator.last_line]
    return any(line.lstrip().startswith("return ") and inner.path[-1] in line for line in after)
