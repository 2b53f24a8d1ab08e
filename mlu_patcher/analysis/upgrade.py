"""An upgrade: a project beside the release that it works with today, and beside a new one."""

import ast
import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from mlu_patcher.analysis.code import statement_of
from mlu_patcher.analysis.files.facts import Block, Facts, Use
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import attributes_in
from mlu_patcher.analysis.names.symbols import Answer, Symbol
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.project_on_release import ProjectOnRelease
from mlu_patcher.analysis.reach import Reach, Replacement
from mlu_patcher.analysis.release import Release, is_vllm
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.syntax import last_name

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


class Upgrade:
    """What every rule is given. `old` is None where there is no baseline."""

    def __init__(
        self,
        project: Project,
        old: Release | None,
        new: Release,
        replacements: Sequence[Replacement] = (),
        based_on: str | None = None,
    ) -> None:
        """`based_on` is the name of `old`."""
        self.project, self.replacements, self.based_on = project, replacements, based_on
        self.new = ProjectOnRelease(project, new, old)
        self.old = ProjectOnRelease(project, old, new) if old else None
        self.is_from_the_lock = False  # Else `old` is a `based_on`.
        self._results: dict[object, Any] = {}
        self.stand_ins = cache(self._stand_ins)
        self.writes = cache(lambda view: list(self._writes(view, lambda facts: facts.uses)))
        self.mocks = cache(lambda view: list(self._writes(view, lambda facts: facts.mocks)))  # They add no name.

    def with_checked(self, files: Iterable[PythonFile]) -> "Upgrade":
        """The same upgrade with other files to report on. No name has to be looked up again."""
        project = self.project.with_files((), files)
        if project.checked == self.project.checked:
            return self
        other = copy.copy(self)
        other.project, other._results = project, {}
        return other

    def once(self, analysis: Callable[["Upgrade"], _Result]) -> _Result:
        """The result of an analysis that several rules share."""
        if analysis not in self._results:
            self._results[analysis] = analysis(self)
        result: _Result = self._results[analysis]
        return result

    def old_at(self, file: PythonFile, line: int, column: int = 1 << 30) -> ProjectOnRelease | None:
        """The baseline, if this code runs there. Whatever is wrong with other code is new."""
        column = min(column, max(0, len(file.lines[line - 1].encode()) - 1))
        return self.old if self.old and self.old.runs(file, line, column) else None

    @property
    def classes(self) -> list[tuple[PythonFile, Block, Symbol]]:
        """The classes of the checked files that have a base."""
        return self.once(Upgrade._classes)

    def _classes(self) -> list[tuple[PythonFile, Block, Symbol]]:
        blocks = [
            (file, block) for file in self.project.checked for block in file.facts.blocks if block.kind == "class"
        ]
        symbols = [(file, block, self.new.symbol_of(file, block)) for file, block in blocks]
        return [(file, block, symbol) for file, block, symbol in symbols if symbol and symbol.definition.bases]

    @cached_property
    def assigned(self) -> dict[Target, tuple[PythonFile, int]]:
        """The names of vLLM's that the project's code sets, each with the file and the line that first does.

        A test counts only if no other code does.
        """
        found: dict[Target, tuple[PythonFile, int]] = {}
        for file, use, owner in sorted(self.writes(self.new), key=lambda write: write[0].is_for_tests):
            found.setdefault(Target(owner.module, (*owner.path, last_name(use.chain))), (file, use.line))
        return found

    def class_holding(self, member: Target) -> Symbol | None:
        """The class that a member's name leads through, in the new release."""
        owner = self.new.follow(Target(member.module, member.path[:-1])).symbol
        return owner if owner and owner.kind == "class" else None

    def gives_member(self, member: Target, *, by_constructor: bool = True) -> bool:
        """Whether a patch or an assignment gives it to its class or a base, or a replaced `__init__` sets it."""
        new, owner = self.new, self.class_holding(member)
        if owner is None:
            return False
        added = (one for one in new.release.added if one.key is None and one.path[-1:] == member.path[-1:])
        given_to = [new.follow(Target(one.module, one.path[:-1])).symbol for one in added]
        given_to += [holder for _, use, holder in self.writes(new) if last_name(use.chain) == member.name]
        for one in self.stand_ins(new) if by_constructor else ():
            if one.name == "__init__" and member.name in attributes_in(one.file.code_of(one.block)).assigned:
                given_to.append(one.owner)
        return not {str(cls) for cls in new.resolver.classes.source_ancestors(owner)}.isdisjoint(map(str, given_to))

    def _writes(
        self, view: ProjectOnRelease, among: Callable[[Facts], list[Use]]
    ) -> Iterator[tuple[PythonFile, Use, Symbol]]:
        """The plugin's assignments into vLLM's modules and classes, each with the module or class."""
        for file in self.project.files.values():
            for use in among(file.facts):
                if use.is_write and view.runs(file, use.line, use.column):
                    owner = view.lookup(file, use.chain.rpartition(".")[0], use.scope).symbol
                    if owner and is_vllm(owner.module) and owner.kind in ("module", "class"):
                        yield file, use, owner

    def _stand_ins(self, view: ProjectOnRelease) -> list[StandIn]:
        found = [one for replacement in self.replacements for one in self._by_manifest(view, replacement)]
        for file, use, owner in [*self.writes(view), *self.mocks(view)]:
            if place := self._assigned(view, file, use):
                found.append(StandIn(*place, owner, use.chain.rpartition(".")[2], is_by_hand=True))
        return found

    def _by_manifest(self, view: ProjectOnRelease, replacement: Replacement) -> Iterator[StandIn]:
        file, target = self.project.by_path.get(replacement.file), replacement.target
        owner = view.follow(Target(target.module, target.path[:-1])).symbol
        if file is None or owner is None or owner.kind not in ("module", "class"):
            return
        for block in file.facts.blocks:
            if replacement.decorates:
                takes_the_place = tuple(block.path[:-1]) == replacement.path and _is_returned(file, block)
            else:
                takes_the_place = tuple(block.path) == replacement.path
            if takes_the_place:
                yield StandIn(file, block, owner, target.name, is_by_hand=False)

    def _assigned(self, view: ProjectOnRelease, file: PythonFile, use: Use) -> tuple[PythonFile, Block] | None:
        """The plugin's own function or class that an assignment names."""
        around = [block.path for block in file.blocks_at(use.line)]
        for block in reversed(file.facts.blocks):
            if block.is_local and block.path[-1] == use.value and block.path[:-1] in around:
                return file, block
        answer = view.lookup(file, use.value, 0) if use.value else Answer("missing")
        if answer.state == "missing" and use.value and around:
            answer = view.lookup(file, use.value, file.blocks_at(use.line)[-1].first_line)
        holder = self.project.files.get(answer.symbol.module) if answer.symbol else None
        if holder is None or answer.symbol is None:
            return None
        line = answer.symbol.definition.first_line
        return next(((holder, block) for block in holder.facts.blocks if block.first_line == line), None)


def _is_returned(file: PythonFile, inner: Block) -> bool:
    """Whether a decorator returns this function, as opposed to using it as a helper."""
    decorator = statement_of(file.code_of(file.blocks_at(inner.line)[-2]))
    returns = (node for node in syntax.walk_scope(getattr(decorator, "body", ())) if isinstance(node, ast.Return))
    return any(syntax.dotted(node) == inner.path[-1] for statement in returns for node in ast.walk(statement))


class Upgrades:
    """The upgrades to one release. `check` reports on them, and `rebase` makes them."""

    def __init__(self, project: Project, new: Release, patches: Sequence[Patch], retired: Sequence[Patch]) -> None:
        """`patches` are those whose code counts, and `retired` those that serve other releases. `new` is patched."""
        self.project, self.new, self._patches, self._retired = project, new, patches, retired
        self.reach = Reach(project, new)

    @property
    def baselines(self) -> list[str | None]:
        """Each `based_on`, that of the whole project first."""
        whole = [self.project.based_on] if self.project.based_on else []
        return list(dict.fromkeys([*whole, *(patch.based_on for patch in self._patches)]))

    @cached_property
    def retired_files(self) -> set[PythonFile]:
        """Those that are kept for other releases."""
        return self.reach.retired(self._retired, [patch for patch in self._patches if patch not in self._retired])

    def patches_on(self, based_on: str | None) -> list[Patch]:
        return [patch for patch in self._patches if patch.based_on == based_on]

    def of(self, based_on: str | None, old: Release | None, drafts: Mapping[Path, str] | None = None) -> Upgrade:
        """The upgrade of the code with this `based_on`, which is `old`."""
        checked = [file for patch in self.patches_on(based_on) for file in self.reach.of(patch)]
        if based_on == self.project.based_on:
            checked = [*(file for file in self.project.checked if file not in self.retired_files), *checked]
        project = self.project.with_files(checked, checked)
        replacements = list(filter(None, map(self.reach.replacement_of, self._patches)))
        return Upgrade(project.with_drafts(drafts) if drafts else project, old, self.new, replacements, based_on)

    def from_earlier(self, name: str, old: Release) -> Upgrade:
        """The upgrade of the files that the lock compares with this vLLM."""
        whole = self.of(self.project.based_on, old)
        files = [file for file in whole.project.checked if file.path in self.project.earlier_baselines[name]]
        upgrade = Upgrade(whole.project.with_files((), files), old, self.new, whole.replacements, name)
        upgrade.is_from_the_lock = True
        return upgrade
