"""The user's code as the upgrade has drafted it so far, beside the old release and the new."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.patching import as_patched
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.reach import Replacement
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.analysis.upgrade import Upgrade, Upgrades
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.rebase.result import Mend, RebaseResult, Unmerged
from mlu_patcher.writing.changes import Changes


class Share(NamedTuple):
    """The code that goes with one baseline."""

    upgrade: Upgrade
    own: list[Replacement]  # Of the patches that are based on it.
    foreign: list[Replacement]  # Of all other patches. No change since this baseline may be merged into those.


class Package:
    """`project` has the patches that are carried over, with no version guards. `retired` serve other releases."""

    def __init__(
        self, project: Project, retired: Sequence[Patch], release: Release, baselines: Baselines, changes: Changes
    ) -> None:
        self._project, self._changes = project, changes
        self._upgrades = Upgrades(project, as_patched(release, project), project.patches, retired)
        self._replacements = {
            patch: replacement
            for patch in [*project.patches, *retired]
            if (replacement := self._upgrades.reach.replacement_of(patch))
        }
        opened = {name: baselines.opened(name) for name in self._upgrades.baselines}
        self._earlier = {name: as_patched(old, project) for name, old in opened.items() if old}

    def shares(self) -> Iterator[Share]:
        """Each is read when its turn comes, so it has the drafts of those before it."""
        for based_on, old in self._earlier.items():
            whole = self._upgrades.of(based_on, old, self._changes.drafts)
            writable = whole.project.with_files((), filter(self._is_writable, whole.project.checked))
            patches = self._upgrades.patches_on(based_on)
            own = [self._replacements[patch] for patch in patches if patch in self._replacements]
            foreign = list(set(self._replacements.values()) - set(own))
            yield Share(Upgrade(writable, old, self._upgrades.new, whole.replacements), own, foreign)

    def up_to_date_among(self, patches: Iterable[Patch], outcome: RebaseResult) -> set[Patch]:
        """Those whose replacement is a copy of its target, all of which now has upstream's changes."""
        merged = _with_holders(mend for mend in outcome.mends if mend.kind == "copy")
        unmerged, release = _with_holders(outcome.unmerged), self._upgrades.new
        found = set()
        for patch in patches:
            if not (patch.replacement and patch.action.discards_upstream):
                continue
            if symbol := release.own_code(patch.replacement, patch).symbol:
                place = release.resolver.location(symbol.module, 1).file, symbol.path
                is_whole = symbol.kind == "function" or place in outcome.whole_copies
                if is_whole and place in merged and place not in unmerged:
                    found.add(patch)
        return found

    def _is_writable(self, file: PythonFile) -> bool:
        """A replacement may come from another installed package, which is not the user's to change here."""
        return not file.facts.problem and (self._project.covers(file.path) or "site-packages" not in file.path.parts)


def _with_holders(copies: Iterable[Mend | Unmerged]) -> set[tuple[Path, tuple[str, ...]]]:
    """The place of each copy, and of the classes and the file around it."""
    return {(copy.file, copy.within[:depth]) for copy in copies for depth in range(len(copy.within) + 1)}
