"""Bringing the lock's records up to date, for `check --accept` and `rebase --in-place`."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from mlu_patcher.activity import announce
from mlu_patcher.analysis.copy_levels import earlier_levels
from mlu_patcher.analysis.drift import difference, locate
from mlu_patcher.analysis.lock import CopyRecord, FindingKey, Lock
from mlu_patcher.analysis.originals import copies_of
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.analysis.upgrade import Upgrades
from mlu_patcher.check.accepting import can_be_accepted, key_of
from mlu_patcher.check.findings import Finding
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.discovery import manifests_in

_MOST_EARLIER_RELEASES = 6
_FOUND_WITHOUT_A_BASELINE = ("not-followed", "unresolved")


def with_new_copies(project: Project, baselines: Baselines, *, looks_back: bool) -> Project:
    """The project, with a lock that has a record of each copy and none of code that is gone."""
    old = baselines.opened(project.based_on)
    if old is None:
        return project
    upgrade = Upgrades(project, old, project.patches, []).of(project.based_on, old)
    of_patches = {(one.file, one.path) for one in upgrade.replacements}  # Their manifests say all that.
    copies = [
        copy
        for copy in copies_of(upgrade)
        if not copy.level and project.covers(copy.file.path)
        if not any((copy.file.path, copy.path[:depth]) in of_patches for depth in range(1, len(copy.path) + 1))
    ]
    levels = earlier_levels(copies, old, _releases_before(old, baselines)) if looks_back else {}
    records = {record[:2]: record for record in project.lock.copies if _is_still_there(record, project)}
    for position, copy in enumerate(copies):
        release, original = levels.get(position, (old, copy.original))
        record = CopyRecord(copy.file.path, ".".join(copy.path), original, _name_of(release, baselines))
        records.setdefault(record[:2], record)
    return replace(project, lock=replace(project.lock, copies=tuple(records.values())))


def after_accepting(
    project: Project,
    new: Release,
    baselines: Baselines,
    findings: Collection[Finding],
    accepted: Iterable[tuple[FindingKey, str]],
) -> Lock:
    """`new` is the last release that was checked. What is accepted is no longer left."""
    old, is_checked = baselines.opened(project.based_on), _checked_files(project)
    lock = _with_levels(project, old, new, baselines, findings) if old else project.lock
    return replace(
        lock,
        based_on=(_name_of(old, baselines),) if old else (),
        left=tuple(record for record in lock.left if not is_checked(record[0].file)),
        accepted=(*(record for record in lock.accepted if not is_checked(record[0].file)), *accepted),
    )


def after_rebasing(project: Project, new: Release, baselines: Baselines, findings: Collection[Finding]) -> Lock:
    """The plugin is now based on `new`. What is still wrong is recorded with the vLLM from before, which shows it."""
    project, is_checked = with_new_copies(project, baselines, looks_back=False), _checked_files(project)
    lock = _with_levels(project, new, new, baselines, [one for one in findings if one.severity != "note"])
    left = [record for record in lock.left if not is_checked(record[0].file)]
    for finding in filter(can_be_accepted, findings):
        since = baselines.opened(finding.since)
        if (
            since
            and finding.code not in ("copy-stale", *_FOUND_WITHOUT_A_BASELINE)
            and is_checked(key_of(finding).file)
        ):
            left.append((key_of(finding), _name_of(since, baselines)))
    return replace(lock, based_on=(_name_of(new, baselines),), left=tuple(left))


def require_earlier_releases(project: Project, baselines: Baselines) -> None:
    """Without one of them, its records would look as if nothing were wrong any more."""
    for name in project.earlier_baselines:
        if isinstance(reason := baselines.named(name), str):
            raise PatchError(f"the lock file is not written, because it names a vLLM that cannot be had: {reason}")


def _with_levels(
    project: Project, based_on: Release, new: Release, baselines: Baselines, findings: Iterable[Finding]
) -> Lock:
    """A copy that is not stale is level with `new`. Where `based_on` has the same original, that is what is written."""
    stale = {(one.location.file, one.name) for one in findings if one.location and one.code == "copy-stale"}
    is_checked = _checked_files(project)

    def levelled(record: CopyRecord) -> CopyRecord:
        level = baselines.opened(record.level_with) if is_checked(record.file) else None
        if record.original is None or level is None or (record.file, str(record.original)) in stale:
            return record
        now = locate(record.original, new, level)
        if now is None or _is_before(new, level):
            return record
        today = locate(record.original, based_on, level)
        version = today if today and not difference(today, now) else now
        return record._replace(original=version.target, level_with=_name_of(version.release, baselines))

    return replace(project.lock, copies=tuple(map(levelled, project.lock.copies)))


def _is_before(release: Release, other: Release) -> bool:
    return bool(release.version and other.version and release.version < other.version)


def _checked_files(project: Project) -> Callable[[Path], bool]:
    """Records of other files are kept, as when only a part of the plugin is checked."""
    manifests = {patch.manifest for patch in project.patches}
    folders = {patch.patch_set.folder for patch in project.patches}
    whole = [folder for folder in folders if manifests.issuperset(manifests_in(folder))]

    def is_checked(file: Path) -> bool:
        return file in manifests or project.covers(file) or any(map(file.is_relative_to, whole)) or not file.exists()

    return is_checked


def _is_still_there(record: CopyRecord, project: Project) -> bool:
    file = project.by_path.get(record.file)
    if file is None or file.facts.problem:
        return record.file.exists()
    return not record.within or any(".".join(block.path) == record.within for block in file.facts.blocks)


def _name_of(release: Release, baselines: Baselines) -> str:
    name = release.name_for_lock
    baselines.provide(name, release)
    return name


def _releases_before(release: Release, baselines: Baselines) -> Iterator[Release]:
    try:
        for source in islice(baselines.releases.before(release.source), _MOST_EARLIER_RELEASES):
            announce(f"Comparing the copies with vLLM {source.label}")
            yield Release(source)
    except PatchError as error:
        baselines.releases.warn(f"copies are not compared with earlier releases, because {error}")
