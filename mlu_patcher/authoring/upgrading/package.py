"""The user's code as the upgrade has drafted it so far, beside the old release and the new."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.authoring.changes import Changes
from mlu_patcher.authoring.upgrading.outcome import Mend, Unmerged, Upgrade
from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.code.reach import Reach
from mlu_patcher.check.code.reading.plugin import Plugin, PythonFile
from mlu_patcher.check.code.setting import Replacement
from mlu_patcher.check.report import files_of, setting_in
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
        self._subject, self._baselines, self._changes = subject, baselines, changes
        self._now = setting_in(workspace, subject, baselines)
        self._files = files_of(subject)
        self._reach = Reach(self._now.uses, self._files)
        self._reached = {patch: list(self._reach.of(patch)) for patch in subject.patches}
        self._replacements = {
            patch: replacement
            for patch in [*subject.patches, *retired]
            if (replacement := self._reach.replacement_of(patch))
        }
        self._retired = self._reach.retired(Plugin(self._files, ()), retired, subject.patches) if retired else set()
        names = dict.fromkeys([*(patch.based_on for patch in subject.patches), subject.based_on])
        opened = {name: baselines.named(name) for name in names}
        self._earlier = {
            name: setting_in(baseline, subject, baselines)
            for name, baseline in opened.items()
            if isinstance(baseline, Workspace)
        }

    def shares(self) -> Iterator[Share]:
        """Each is read when its turn comes, so it has the drafts of those before it."""
        for based_on, then in self._earlier.items():
            patches = [patch for patch in self._subject.patches if patch.based_on == based_on]
            checked = [file for patch in patches for file in self._reached[patch]]
            if based_on == self._subject.based_on:
                checked += [one for one in self._files if self._subject.covers(one.path) and one not in self._retired]
            drafted = {file: file.as_drafted(self._changes.drafts) for file in dict.fromkeys([*self._files, *checked])}
            plugin = Plugin(
                drafted.values(), [drafted[file] for file in dict.fromkeys(checked) if self._is_writable(file)]
            )
            own = [self._replacements[patch] for patch in patches if patch in self._replacements]
            foreign = list(set(self._replacements.values()) - set(own))
            active = [self._replacements[patch] for patch in self._subject.patches if patch in self._replacements]
            yield Share(Comparison(plugin, self._now, then, active), own, foreign)

    def up_to_date_among(self, patches: Iterable[Patch], upgrade: Upgrade) -> set[Patch]:
        """Those whose replacement is a copy of its target, all of which now has upstream's changes."""
        merged = _with_holders(mend for mend in upgrade.mends if mend.kind == "copy")
        unmerged, workspace = _with_holders(upgrade.unmerged), self._now.workspace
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
