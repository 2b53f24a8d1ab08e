"""A plugin beside the release that is checked, and beside the one that it works with today."""

import ast
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeVar

from mlu_patcher import syntax
from mlu_patcher.check.code.members import attributes_in
from mlu_patcher.check.code.reach import Replacement
from mlu_patcher.check.code.reading.facts import Block, Use
from mlu_patcher.check.code.reading.plugin import PythonFile
from mlu_patcher.check.code.scene import Scene
from mlu_patcher.check.subject import Subject
from mlu_patcher.check.workspace import Workspace, is_vllm
from mlu_patcher.manifest.names import Target
from mlu_patcher.source.read.code import statement_of
from mlu_patcher.source.read.symbols import Answer, Symbol
from mlu_patcher.syntax import last_name

_Result = TypeVar("_Result")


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

    def __init__(
        self, plugin: Subject, then: Workspace | None, now: Workspace, replacements: Sequence[Replacement] = ()
    ) -> None:
        self.plugin, self.replacements = plugin, replacements
        self.now = Scene(plugin, now, then)
        self.then = Scene(plugin, then, now) if then else None
        self._results: dict[object, Any] = {}
        self.stand_ins = cache(self._stand_ins)
        self.writes = cache(lambda scene: list(self._writes(scene)))

    def once(self, analysis: Callable[["Comparison"], _Result]) -> _Result:
        """The result of an analysis that several rules share."""
        if analysis not in self._results:
            self._results[analysis] = analysis(self)
        result: _Result = self._results[analysis]
        return result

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

    @cached_property
    def assigned(self) -> dict[Target, tuple[PythonFile, int]]:
        """The names of vLLM's that the project's code sets, each with the file and the line that first does."""
        found: dict[Target, tuple[PythonFile, int]] = {}
        for file, use, owner in self.writes(self.now):
            found.setdefault(Target(owner.module, (*owner.path, last_name(use.chain))), (file, use.line))
        return found

    def class_holding(self, member: Target) -> Symbol | None:
        """The class that a member's name leads through, in the new release."""
        owner = self.now.follow(Target(member.module, member.path[:-1])).symbol
        return owner if owner and owner.kind == "class" else None

    def gives_member(self, member: Target, *, by_constructor: bool = True) -> bool:
        """Whether a patch or an assignment gives it to its class or a base, or a replaced `__init__` sets it."""
        now, owner = self.now, self.class_holding(member)
        if owner is None:
            return False
        added = (one for one in now.workspace.added if one.key is None and one.path[-1:] == member.path[-1:])
        given_to = [now.follow(Target(one.module, one.path[:-1])).symbol for one in added]
        given_to += [holder for _, use, holder in self.writes(now) if last_name(use.chain) == member.name]
        for one in self.stand_ins(now) if by_constructor else ():
            if one.name == "__init__" and member.name in attributes_in(one.file.code_of(one.block))[0]:
                given_to.append(one.owner)
        return not {str(cls) for cls in now.resolver.classes.source_ancestors(owner)}.isdisjoint(map(str, given_to))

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
    """Whether a decorator returns this function, as opposed to using it as a helper."""
    decorator = statement_of(file.code_of(file.blocks_at(inner.line)[-2]))
    returns = (node for node in syntax.walk_scope(getattr(decorator, "body", ())) if isinstance(node, ast.Return))
    return any(syntax.dotted(node) == inner.path[-1] for statement in returns for node in ast.walk(statement))
