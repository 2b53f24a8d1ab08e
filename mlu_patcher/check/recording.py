"""Bringing the lock's records up to date, for `check --accept` and `rebase --in-place`."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from mlu_patcher.analysis.copy_levels import earlier_levels, releases_before
from mlu_patcher.analysis.drift import difference, locate
from mlu_patcher.analysis.files.discovery import files_below
from mlu_patcher.analysis.lock import Acceptance, CopyRecord, FindingKey, Lock
from mlu_patcher.analysis.originals import Copy, copies_of
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.reach import NamePath
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.analysis.upgrade import Upgrades
from mlu_patcher.check.accepting import key_of, records_of
from mlu_patcher.check.findings import Finding, ReleaseResult
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.discovery import manifests_in
from mlu_patcher.manifest.names import Target

_NEVER_LEFT = ("not-followed", "unresolved")  # These show with any baseline.


def with_new_copies(project: Project, baselines: Baselines, looks_back: Callable[[Copy], bool]) -> Project:
    """The project, with a lock that has a record of each copy and none of code that is gone.

    `looks_back` chooses the copies to compare with the releases before the baseline.
    """
    old = baselines.opened(project.based_on)
    if old is None:
        return project
    upgrade = Upgrades(project, old, project.patches, []).of(project.based_on, old)
    of_patches = {(one.file, one.path) for one in upgrade.replacements}  # Their manifests say all that.
    records = {
        one[:2]: one for one in project.lock.copies if not (project.covers(one.file) and project.has_lost(*one[:2]))
    }
    copies = [
        copy
        for copy in copies_of(upgrade)
        if (copy.file.path, ".".join(copy.path)) not in records and project.covers(copy.file.path)
        if not any((copy.file.path, copy.path[:depth]) in of_patches for depth in range(1, len(copy.path) + 1))
    ]
    unknown = [copy for copy in copies if not copy.level and looks_back(copy)]
    levels = earlier_levels(unknown, old, releases_before(old, baselines))
    for copy in copies:
        release, original = levels.get(id(copy), (old, copy.original))
        record = CopyRecord(copy.file.path, ".".join(copy.path), original, copy.level or _name_of(release, baselines))
        records.setdefault(record[:2], record)
    return replace(project, lock=replace(project.lock, copies=tuple(records.values())))


def after_accepting(
    project: Project, checked: Sequence[tuple[ReleaseResult, Release]], baselines: Baselines
) -> tuple[Lock, list[Acceptance]]:
    """With it come the records for what `rebase` had left. Once accepted, that is dropped, with its old baseline."""
    old, new = baselines.opened(project.based_on), checked[-1][1]
    findings = [finding for result, _ in checked for finding in result.findings]
    is_checked = _checked_files(project, findings)
    lock = _with_levels(project, old, new, baselines, findings) if old else project.lock
    accepted = [record for record in lock.accepted if not is_checked(record.key.file)]
    dropped: list[Acceptance] = []
    for record, finding in (pair for result, release in checked for pair in records_of(result, release)):
        is_left = finding.since in project.earlier_baselines and finding.code != "copy-stale"
        (dropped if is_left and finding.since not in {one.based_on for one in project.patches} else accepted).append(
            record
        )
    shows_what_is_left = old is not None and not all(release.is_before(old) for _, release in checked)
    left = tuple(record for record in lock.left if not (shows_what_is_left and is_checked(record[0].file)))
    sets_baseline = not lock.based_on or _covers_the_lock(project)
    based_on = (_name_of(old, baselines),) if old and sets_baseline else lock.based_on
    return replace(lock, based_on=based_on, left=left, accepted=tuple(accepted)), dropped


def after_rebasing(project: Project, new: Release, baselines: Baselines, findings: Collection[Finding]) -> Lock | None:
    """The plugin is now based on `new`. What is still wrong is recorded with the vLLM from before, which shows it.

    If only a part of it has been rebased, the baseline stays, and no lock is begun.
    """
    stale = [finding for finding in findings if finding.severity != "note" or finding.in_lock]
    is_stale = _stale_places(stale)
    project = with_new_copies(project, baselines, lambda copy: is_stale(copy.file.path, copy.path, copy.original))
    old = baselines.opened(project.based_on)
    if old is None or not (project.lock.based_on or _covers_the_lock(project)):
        return None
    is_checked = _checked_files(project, findings)
    lock = _with_levels(project, new, new, baselines, stale)
    if not _covers_the_lock(project):
        return lock
    left = [record for record in lock.left if not is_checked(record[0].file)]
    for finding in findings:
        since, key = baselines.opened(finding.since), key_of(finding)
        if since and finding.went_unchecked:
            left.append((FindingKey(key.file, "", "unresolved", ""), _name_of(since, baselines)))
        elif since and finding.severity != "note" and finding.code not in _NEVER_LEFT and project.covers(key.file):
            left.append((key, _name_of(since, baselines)))
    return replace(lock, based_on=(_name_of(new, baselines),), left=tuple(left))


def _covers_the_lock(project: Project) -> bool:
    """Whether all the Python that the lock speaks for is checked."""
    partly = (folder for folder in project.lock.folders if not project.covers(folder))
    return all(project.covers(file) for folder in partly for file in files_below(folder, (".py",)))


def require_earlier_releases(project: Project, baselines: Baselines) -> None:
    """Without one of them, its records would look as if nothing were wrong any more."""
    for name in project.earlier_baselines:
        if isinstance(reason := baselines.named(name), str):
            raise PatchError(f"the lock file is not written, because it names a vLLM that cannot be had: {reason}")


def _with_levels(
    project: Project, based_on: Release, new: Release, baselines: Baselines, findings: Collection[Finding]
) -> Lock:
    """A copy that is not stale is level with `new`. Where `based_on` has the same original, that is what is written."""
    is_stale, is_checked = _stale_places(findings), _checked_files(project, findings)

    def levelled(record: CopyRecord) -> CopyRecord | None:
        level = baselines.opened(record.level_with) if is_checked(record.file) else None
        path = tuple(filter(None, record.within.split(".")))
        if record.original is None or level is None or is_stale(record.file, path, record.original):
            return record
        if new.is_before(level):
            return record
        today, now = (locate(record.original, release, level) for release in (based_on, new))
        version = today if today and not (now and difference(today, now)) else now
        return version and record._replace(original=version.target, level_with=_name_of(version.release, baselines))

    return replace(project.lock, copies=tuple(filter(None, map(levelled, project.lock.copies))))


def _stale_places(findings: Iterable[Finding]) -> Callable[[Path, NamePath, Target], bool]:
    """Whether a copy has such a finding. That of a file or of an inner function has the path of another definition."""
    found: dict[Path, list[Finding]] = defaultdict(list)
    for finding in findings:
        if finding.location and finding.code == "copy-stale":
            found[finding.location.file].append(finding)

    def is_stale(file: Path, path: NamePath, original: Target) -> bool:
        named = (one for one in found[file] if one.name == str(original))
        is_near = any(not path or path[: len(one.within)] == one.within for one in named)
        return is_near or any(one.within == path for one in found[file])

    return is_stale


def _checked_files(project: Project, findings: Iterable[Finding]) -> Callable[[Path], bool]:
    """Records of other files are kept, as when only a part of the plugin is checked or a file cannot be read."""
    unchecked = {finding.location.file for finding in findings if finding.location and finding.went_unchecked}
    manifests = {patch.manifest for patch in project.patches}
    folders = {patch.patch_set.folder for patch in project.patches}
    whole = [folder for folder in folders if manifests.issuperset(manifests_in(folder))]

    def is_checked(file: Path) -> bool:
        is_named = file in manifests or project.covers(file) or any(map(file.is_relative_to, whole))
        return is_named and file not in unchecked

    return is_checked


def _name_of(release: Release, baselines: Baselines) -> str:
    name = release.name_for_lock
    baselines.provide(name, release)
    return name
