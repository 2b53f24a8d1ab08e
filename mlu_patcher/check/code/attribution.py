"""Checking the user's code on one release, against the right baselines, and telling each patch of its share."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from mlu_patcher.check.code.code_check import check_code
from mlu_patcher.check.code.reach import Reach
from mlu_patcher.check.code.reading.plugin import Plugin, PythonFile
from mlu_patcher.check.code.setting import Setting
from mlu_patcher.check.findings import Finding, PatchResult, worst
from mlu_patcher.check.subject import Subject
from mlu_patcher.check.workspace import Baselines, Workspace
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.syntax import last_name


class Attribution:
    def __init__(
        self,
        subject: Subject,
        files: Sequence[PythonFile],
        results: Sequence[PatchResult],
        now: Setting,
        setting_of: Callable[[Workspace], Setting],
    ) -> None:
        """`files` are those around the subject's paths. A skipped patch that fits counts for its widest guard."""
        self._subject, self._files, self._now, self._setting_of = subject, files, now, setting_of
        self._results = [one for one in results if (one.fits or not one.skipped) and not _lacks_its_code(one)]
        self._active = [result.patch for result in results if not result.skipped]
        self._skipped = [result.patch for result in results if result.skipped]
        self._reach = Reach(now.uses, files)

    def findings(self, baselines: Baselines) -> list[Finding]:
        """Those in the user's Python. The patches' results gain theirs."""
        groups: dict[str | None, list[PatchResult]] = {self._subject.based_on: []} if self._subject.based_on else {}
        for result in self._results:
            groups.setdefault(result.patch.based_on, []).append(result)
        found: dict[object, Finding] = {}
        for based_on, results in groups.items():
            opened = baselines.named(based_on)
            baseline = opened if isinstance(opened, Workspace) else None
            is_whole = based_on is not None and based_on == self._subject.based_on
            of_group = (
                self._of_whole_plugin(results, baseline) if is_whole else self._of_patches(based_on, results, baseline)
            )
            for finding in of_group:
                key = (finding.location, finding.code, finding.name, finding.severity != "note" and finding.within)
                found[key] = worst([found.get(key, finding), finding])
        return sorted(found.values(), key=lambda finding: (finding.location, finding.code, finding.name))

    def _of_whole_plugin(self, results: list[PatchResult], baseline: Workspace | None) -> Iterator[Finding]:
        reached = [file for result in results for file in self._reach.of(result.patch)]
        chosen = [file for file in self._files if self._subject.covers(file.path)]
        plugin = Plugin(dict.fromkeys([*self._files, *reached]), dict.fromkeys([*chosen, *reached]))
        retired = self._reach.retired(plugin, self._skipped, self._active)
        for finding in self._checked(plugin, [*self._active, *(one.patch for one in results)], baseline):
            if self._is_covered_by_drift(finding, self._subject.based_on):
                continue
            carried, file = self._hand_out(finding, self._reaching(finding)), _file_of(finding, plugin)
            if file and carried:
                yield replace(finding, own_severity=worst(carried).severity)
            elif file and file not in retired and not self._is_in_skipped_replacement(finding):
                yield finding

    def _of_patches(
        self, based_on: str | None, results: list[PatchResult], baseline: Workspace | None
    ) -> Iterator[Finding]:
        """Those that share a `based_on`."""
        if baseline and _identity(baseline) == _identity(self._now.workspace):
            return
        reached = dict.fromkeys(file for result in results for file in self._reach.of(result.patch))
        plugin = Plugin(reached, reached)
        for finding in self._checked(plugin, [result.patch for result in results], baseline):
            if self._is_covered_by_drift(finding, based_on):
                continue
            carried = self._hand_out(
                finding, [one for one in self._reaching(finding) if one.patch.based_on == based_on]
            )
            if carried and _file_of(finding, plugin):
                yield replace(finding, own_severity=worst(carried).severity)

    def _checked(self, plugin: Plugin, patches: list[Patch], baseline: Workspace | None) -> list[Finding]:
        replacements = list(filter(None, map(self._reach.replacement_of, dict.fromkeys(patches))))
        return check_code(plugin, self._now, self._setting_of(baseline) if baseline else None, replacements)

    def _reaching(self, finding: Finding) -> list[PatchResult]:
        assert finding.location is not None
        in_the_file = self._by_file.get(finding.location.file, ())
        return [result for result in in_the_file if self._reach.includes(result.patch, finding)]

    @cached_property
    def _by_file(self) -> dict[Path, list[PatchResult]]:
        """The patches that load each file. A manifest holds the code of its edits."""
        found = defaultdict(list)
        for result in self._results:
            for path in [result.patch.manifest, *(file.path for file in self._reach.of(result.patch))]:
                found[path].append(result)
        return found

    def _hand_out(self, finding: Finding, results: list[PatchResult]) -> list[Finding]:
        """The finding as each patch that applies and reaches it now has it."""
        carried = []
        for result in results:
            if result.skipped:
                is_harmless = finding.severity == "note" or finding.code in result.patch.ignore
                result.fits = result.fits and is_harmless
            else:
                own = next((one for one in result.findings if _says_the_same(one, finding)), None)
                carried.append(own or result.accepted(finding))
                result.add([] if own else [finding])
                result.fits = result.fits and carried[-1].severity == "note"
        return carried

    def _is_covered_by_drift(self, finding: Finding, based_on: str | None) -> bool:
        """A patch's copy of its own target has `upstream-changed`, and a copy of another release is not this one's."""
        if finding.code != "copy-stale":
            return False
        patches = [result.patch for result in self._reaching(finding)]
        if patches and all(patch.based_on != based_on for patch in patches):
            return True
        return any(self._lies_in_target(finding.name, patch) for patch in patches if patch.action.discards_upstream)

    def _lies_in_target(self, name: str, patch: Patch) -> bool:
        workspace = self._now.workspace.upstream or self._now.workspace
        targets = {str(patch.target), str(workspace.target(patch.target, patch).symbol)}
        return any(f"{name}.".startswith((f"{target}.", f"{target}:")) for target in targets)

    def _is_in_skipped_replacement(self, finding: Finding) -> bool:
        replacements = filter(None, map(self._reach.replacement_of, self._skipped))
        assert finding.location is not None
        return any(
            one.file == finding.location.file and finding.within[: len(one.path)] == one.path for one in replacements
        )


def _file_of(finding: Finding, plugin: Plugin) -> PythonFile | None:
    """None for a finding in an edit, which only its patch carries."""
    assert finding.location is not None
    return plugin.by_path.get(finding.location.file)


def _lacks_its_code(result: PatchResult) -> bool:
    return any(finding.code == "replacement-missing" for finding in result.findings)


def _identity(workspace: Workspace) -> str:
    return workspace.resolver.trees["vllm"].identity


def _says_the_same(of_patch: Finding, finding: Finding) -> bool:
    """A patch's own check has followed its imports, and the names after them."""
    is_absence = finding.code in ("import-missing", "attribute-missing")
    has_followed_it = of_patch.code in ("import-missing", "unresolved") and bool(of_patch.name)
    return is_absence and has_followed_it and last_name(of_patch.name) == last_name(finding.name)
