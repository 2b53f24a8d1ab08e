"""The user's code as the upgrade has drafted it so far, beside the old release and the new."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.authoring.changes import Changes
from mlu_patcher.authoring.upgrading.outcome import Mend, Unmerged, Upgrade
from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.code.reach import Replacement
from mlu_patcher.check.code.reading.plugin import PythonFile
from mlu_patcher.check.code.upgrades import Upgrades
from mlu_patcher.check.sources.edited import as_patched
from mlu_patcher.check.subject import Subject
from mlu_patcher.check.workspace import Baselines, Workspace
from mlu_patcher.manifest.patch import Patch


class Share(NamedTuple):
    """The code that goes with one baseline."""

    comparison: Comparison
    own: list[Replacement]  # Of the patches that are based on it.
    foreign: list[Replacement]  # Of all other patches. No change since this baseline may be merged into those.


class Package:
    """`subject` has the patches that are carried over, with no version guards. `retired` serve other releases."""

    def __init__(
        self, subject: Subject, retired: Sequence[Patch], workspace: Workspace, baselines: Baselines, changes: Changes
    ) -> None:
        self._subject, self._changes = subject, changes
        self._upgrades = Upgrades(subject, as_patched(workspace, subject), subject.patches, retired)
        self._replacements = {
            patch: replacement
            for patch in [*subject.patches, *retired]
            if (replacement := self._upgrades.reach.replacement_of(patch))
        }
        opened = {name: baselines.opened(name) for name in self._upgrades.baselines}
        self._earlier = {name: as_patched(old, subject) for name, old in opened.items() if old}

    def shares(self) -> Iterator[Share]:
        """Each is read when its turn comes, so it has the drafts of those before it."""
        for based_on, then in self._earlier.items():
            whole = self._upgrades.of(based_on, then, self._changes.drafts)
            writable = whole.plugin.with_files((), filter(self._is_writable, whole.plugin.checked))
            patches = self._upgrades.patches_on(based_on)
            own = [self._replacements[patch] for patch in patches if patch in self._replacements]
            foreign = list(set(self._replacements.values()) - set(own))
            yield Share(Comparison(writable, then, self._upgrades.new, whole.replacements), own, foreign)

    def up_to_date_among(self, patches: Iterable[Patch], upgrade: Upgrade) -> set[Patch]:
        """Those whose replacement is a copy of its target, all of which now has upstream's changes."""
        merged = _with_holders(mend for mend in upgrade.mends if mend.kind == "copy")
        unmerged, workspace = _with_holders(upgrade.unmerged), self._upgrades.new
        found = set()
        for patch in patches:
            if not (patch.replacement and patch.action.discards_upstream):
                continue
            if symbol := workspace.own_code(patch.replacement, patch).symbol:
                place = workspace.resolver.location(symbol.module, 1).file, symbol.path
                is_whole = symbol.kind == "function" or place in upgrade.whole_copies
                if is_whole and place in merged and place not in unmerged:
                    found.add(patch)
        return found

    def _is_writable(self, file: PythonFile) -> bool:
        """A replacement may come from another installed package, which is not the user's to change here."""
        return not file.facts.problem and (self._subject.covers(file.path) or "site-packages" not in file.path.parts)


def _with_holders(copies: Iterable[Mend | Unmerged]) -> set[tuple[Path, tuple[str, ...]]]:
    """The place of each copy, and of the classes and the file around it."""
    return {(copy.file, copy.within[:depth]) for copy in copies for depth in range(len(copy.within) + 1)}
