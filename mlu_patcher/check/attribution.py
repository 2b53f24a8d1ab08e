"""Checking a project's Python on one release, and giving each patch the findings in the code that it runs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from mlu_patcher.analysis.lock import LOCK_NAME
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Release
from mlu_patcher.analysis.upgrade import Upgrade, Upgrades
from mlu_patcher.check.accepting import key_of
from mlu_patcher.check.findings import Finding, InLoadedCode, MissingName, PatchResult, worst
from mlu_patcher.check.running import findings_of, missing_names_in
from mlu_patcher.manifest.errors import Location, Related
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.pycode.syntax import last_name


class Attribution:
    def __init__(
        self,
        project: Project,
        results: Sequence[PatchResult],
        new: Release,
        old_for: Callable[[str | None], Release | None],
    ) -> None:
        """A skipped patch that fits is followed too, for its widest guard. `old_for` opens a `based_on`."""
        self._project, self._new, self._old_for = project, new, old_for
        self._results = [one for one in results if (one.fits or not one.skipped) and not _lacks_its_code(one)]
        self._skipped = [result.patch for result in results if result.skipped]
        self._upgrades = Upgrades(project, new, [result.patch for result in self._results], self._skipped)
        self._reach = self._upgrades.reach

    def findings(self) -> list[Finding]:
        """Those in the project's Python. The patches' results gain theirs."""
        self._add_absent_siblings()
        found: dict[object, Finding] = {}
        of_baselines = map(self._of_baseline, self._upgrades.baselines)
        for findings in [*of_baselines, *map(self._of_earlier, self._project.earlier_baselines)]:
            for finding in findings:
                within = finding.severity != "note" and finding.within
                key = (finding.location, finding.code, finding.name, within, finding.subjects)
                found[key] = worst([found.get(key, finding), finding])
        return sorted(found.values(), key=lambda finding: (finding.location, finding.code, finding.name))

    def add_missing_names(self) -> None:
        """The quick part alone: each patch gains the names that its code needs and cannot have."""
        self._add_absent_siblings()
        for based_on in self._upgrades.baselines:
            upgrade = self._upgrades.of(based_on, self._old_for(based_on))
            for finding in missing_names_in(upgrade):
                self._hand_out(finding, self._reaching(finding, upgrade))

    def _of_baseline(self, based_on: str | None) -> Iterator[Finding]:
        old = self._old_for(based_on)
        is_whole = based_on is not None and based_on == self._project.based_on
        is_unchanged = not is_whole and old is not None and old.search.tree.identity == self._new.search.tree.identity
        upgrade = self._upgrades.of(based_on, None if is_unchanged else old)
        return self._placed(missing_names_in(upgrade) if is_unchanged else findings_of(upgrade), upgrade, based_on)

    def _of_earlier(self, name: str) -> Iterator[Finding]:
        """What the lock remembers from before the baseline: the stale copies, and what `rebase` has left."""
        old, lock = self._old_for(name), self._project.lock
        if old is None:
            file = min(self._project.earlier_baselines[name])
            message = f"what the lock file has from vLLM `{name}` is not checked, because that cannot be had"
            where = Location(lock.folder_of(file) / LOCK_NAME)
            yield Finding("unresolved", message, location=where, name=name, headline=message, own_severity="error")
            return
        if self._new.is_before(old):
            return
        left = {key for key, since in lock.left if since == name}
        # Not by the name at fault, since vLLM may have moved that since.
        places = {key[:3] for key in left}
        unfinished = {key.file for key in left}  # Work by hand there may bring other errors to light.
        renamed = {(key.code, last_name(key.name)) for key in left if self._project.has_lost(key.file, key.within)}
        upgrade, unchecked = self._upgrades.from_earlier(name, old), lock.unchecked

        def is_remembered(finding: Finding) -> bool:
            key = key_of(finding)
            is_left = key[:3] in places or key.file in unchecked or (key.code, last_name(key.name)) in renamed
            is_left = is_left or (key.file in unfinished and finding.severity == "error")
            return is_left or finding.code == "copy-stale" or finding.went_unchecked

        found = findings_of(upgrade, () if left else ["copy-stale"])
        yield from self._placed(filter(is_remembered, found), upgrade, self._project.based_on)

    def _placed(self, findings: Iterable[Finding], upgrade: Upgrade, based_on: str | None) -> Iterator[Finding]:
        """Those to report. The patches with this `based_on` that run into one gain it."""
        is_whole = based_on is not None and based_on == self._project.based_on
        for finding in (replace(one, since=upgrade.based_on) for one in findings):
            reaching = self._reaching(finding, upgrade)
            if self._is_covered_by_drift(finding, based_on, [result.patch for result in reaching]):
                continue
            carried = self._hand_out(finding, [one for one in reaching if is_whole or one.patch.based_on == based_on])
            if _place_of(finding).file not in upgrade.project.by_path:
                continue  # It is in an edit, which only its patch carries.
            if carried:
                yield replace(finding, own_severity=worst(carried).severity)
            elif is_whole and self._stands_alone(finding):
                yield finding

    def _reaching(self, finding: Finding, upgrade: Upgrade) -> list[PatchResult]:
        where = _place_of(finding)
        file = upgrade.project.by_path.get(where.file)

        def reaches(patch: Patch) -> bool:
            if file is None:
                return patch.location == finding.of_patch
            if isinstance(finding.details, MissingName):
                return self._reach.runs(patch, file.path, file.run_by(where.line, file.column_of(where)))
            return self._reach.runs(patch, file.path, finding.within)

        return [result for result in self._by_file.get(where.file, ()) if reaches(result.patch)]

    @cached_property
    def _by_file(self) -> dict[Path, list[PatchResult]]:
        """The patches that load each file. A manifest holds the code of its edits."""
        found = defaultdict(list)
        for result in self._results:
            for path in [result.patch.manifest, *(file.path for file in self._reach.of(result.patch))]:
                found[path].append(result)
        return found

    def _add_absent_siblings(self) -> None:
        for result in self._results:
            for file, imported in self._reach.absent_siblings(result.patch):
                name = f"{imported.relative}:{imported.name}" if imported.path else imported.relative
                finding = Finding("import-missing", "", location=file.location(imported.line), name=name)
                self._hand_out(_of_replacement(finding), [result])

    @staticmethod
    def _hand_out(finding: Finding, results: list[PatchResult]) -> list[Finding]:
        """Gives the finding to each patch that applies, and returns it as each now has it."""
        if isinstance(finding.details, MissingName):
            finding = _of_replacement(finding)
        carried = []
        for result in results:
            as_carried = result.given_ignores(finding)
            result.fits = result.fits and as_carried.severity == "note"
            if not result.skipped:
                result.add([finding])
                carried.append(as_carried)
        return carried

    def _stands_alone(self, finding: Finding) -> bool:
        """Whether to report a finding that no patch carries: it is new, and not in code for another release."""
        if isinstance(finding.details, MissingName) and not finding.details.is_new:
            return False
        path = _place_of(finding).file
        if any(file.path == path for file in self._upgrades.retired_files):
            return False
        replacements = filter(None, map(self._reach.replacement_of, self._skipped))
        return not any(one.file == path and finding.within[: len(one.path)] == one.path for one in replacements)

    def _is_covered_by_drift(self, finding: Finding, based_on: str | None, patches: list[Patch]) -> bool:
        """A patch's copy of its own target has `upstream-changed`, and a copy of another release is not this one's."""
        if finding.code != "copy-stale":
            return False
        if patches and all(patch.based_on != based_on for patch in patches):
            return True
        return any(self._lies_in_target(finding.name, patch) for patch in patches if patch.action.discards_upstream)

    def _lies_in_target(self, name: str, patch: Patch) -> bool:
        targets = {str(patch.target), str(self._new.upstream.target(patch.target, patch).symbol)}
        return any(f"{name}.".startswith((f"{target}.", f"{target}:")) for target in targets)


def _of_replacement(finding: Finding) -> Finding:
    """A missing name as a patch has it: at its `replacement`, and `unresolved` where it may do no harm."""
    where = _place_of(finding)
    related = (Related("used at", Location(where.file, where.line)),)
    of_patch = replace(finding, key="replacement", location=None, related=related, details=InLoadedCode(where))
    if finding.code == "unresolved" or finding.severity == "warning":
        return replace(of_patch, code="unresolved")
    return replace(
        of_patch, code="import-missing", message=f"the replacement uses `{finding.name}`, which does not exist"
    )


def _place_of(finding: Finding) -> Location:
    assert finding.location is not None
    return finding.location


def _lacks_its_code(result: PatchResult) -> bool:
    return any(finding.code == "replacement-missing" for finding in result.findings)
