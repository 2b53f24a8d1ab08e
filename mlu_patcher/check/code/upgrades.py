"""Splitting a project by `based_on`: its code makes one upgrade from each release that it is based on."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.code.reach import Reach
from mlu_patcher.check.code.reading.plugin import PythonFile
from mlu_patcher.check.subject import Subject
from mlu_patcher.check.workspace import Workspace
from mlu_patcher.manifest.patch import Patch


class Upgrades:
    """The upgrades to one release. `check` reports on them, and `rebase` makes them."""

    def __init__(self, project: Subject, new: Workspace, patches: Sequence[Patch], retired: Sequence[Patch]) -> None:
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

    def of(self, based_on: str | None, old: Workspace | None, drafts: Mapping[Path, str] | None = None) -> Comparison:
        """The upgrade of the code with this `based_on`, which is `old`."""
        checked = [file for patch in self.patches_on(based_on) for file in self.reach.of(patch)]
        if based_on == self.project.based_on:
            checked = [*(file for file in self.project.checked if file not in self.retired_files), *checked]
        project = self.project.with_files(checked, checked)
        replacements = list(filter(None, map(self.reach.replacement_of, self._patches)))
        return Comparison(project.with_drafts(drafts) if drafts else project, old, self.new, replacements)
