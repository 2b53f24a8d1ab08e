"""The project's assignments into vLLM's modules, classes and objects, as they are on one release."""

from collections.abc import Iterator
from typing import NamedTuple

from mlu_patcher.analysis.files.facts import Assignment
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import vllm_ancestors
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.project_on_release import ProjectOnRelease
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode.syntax import last_name


class MonkeyPatch(NamedTuple):
    file: PythonFile
    line: int
    column: int
    owner: Symbol  # The module or class, or the class of the object.
    name: str
    root: str  # The name that the assignment's target starts with.

    @property
    def target(self) -> Target:
        return Target(self.owner.module, (*self.owner.path, self.name))

    @property
    def holder(self) -> tuple[PythonFile, tuple[str, ...] | None]:
        """Its file, and the function whose call makes it."""
        return self.file, self.file.run_by(self.line, self.column)

    @property
    def place(self) -> tuple[PythonFile, int, int]:
        return self.file, self.line, self.column


def monkey_patches(upgrade: Upgrade, view: ProjectOnRelease) -> Iterator[MonkeyPatch]:
    """Those that run there. Of an object, only the methods count."""
    for file, use, owner in [*upgrade.writes(view), *upgrade.mocks(view)]:
        yield MonkeyPatch(file, use.line, use.column, owner, last_name(use.chain), use.chain.partition(".")[0])
    for file in upgrade.project.checked:
        for one in file.facts.assignments:
            cls = declared_class(view, file, one) if one.name and view.runs(file, one.line, one.column) else None
            for base in vllm_ancestors(view.resolver, cls)[:1] if cls else ():
                method = view.resolver.classes.member(base, one.name).symbol
                if method and method.kind == "function" and is_vllm(method.module):
                    yield MonkeyPatch(file, one.line, one.column, base, one.name, one.owner)


def declared_class(view: ProjectOnRelease, file: PythonFile, assignment: Assignment) -> Symbol | None:
    """The class of the object, where its annotation or the call that made it tells."""
    symbol = view.lookup(file, assignment.owner_type, assignment.scope).symbol if assignment.owner_type else None
    return symbol if symbol and symbol.kind == "class" else None
