"""The set that new entries go into, and the patches that they have to live with there."""

from collections.abc import Callable
from pathlib import Path

from mlu_patcher.analysis.loading import load_project
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Release
from mlu_patcher.check.patches.targets import target_key
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.discovery import manifests_in, set_name
from mlu_patcher.manifest.patch import Patch, PatchSet
from mlu_patcher.manifest.plan import source_mismatch


class Destination:
    """A set's folder, which need not exist yet, and the vLLM that new entries are written for."""

    def __init__(self, folder: Path, release: Release, warn: Callable[[str], None]) -> None:
        self.folder, self.release = folder.expanduser().resolve(), release
        if self.folder.exists() and not self.folder.is_dir():
            raise PatchError(f"{folder} is not a folder")
        self.manifests = manifests_in(self.folder) if self.folder.exists() else ()
        self.project: Project = load_project([self.folder] if self.manifests else [], warn, default=False)
        fresh = PatchSet(set_name(self.folder), self.folder, ())
        self.patch_set = self.project.patches[0].patch_set if self.project.patches else fresh

    @property
    def next_number(self) -> int:
        """The number for a manifest that is to apply after the numbered ones."""
        return 10 + max((int(head) for path in self.manifests if (head := path.name[:4]).isdecimal()), default=0)

    def is_for_this_vllm(self, patch: Patch) -> bool:
        """Whether the patch applies to this vLLM. On one of unknown version, any patch may."""
        admits = self.release.version is None or patch.admits(self.release.version)
        return admits and not source_mismatch(patch, self.release.stock)

    def rivals(self, patch: Patch) -> list[Patch]:
        """The patches that already claim this one's target on this vLLM, in order."""
        key = target_key(patch, self.release)
        found = []
        for other in self.project.all_patches:
            if not (other.action.installs or other.action.edits_source) or other.target.name != patch.target.name:
                continue
            if not other.is_outermost and self.is_for_this_vllm(other) and target_key(other, self.release) == key:
                found.append(other)
        return found

    def reference_to(self, rival: Patch) -> str:
        """How `overrides` in this set names that patch."""
        return rival.id if rival.patch_set == self.patch_set else rival.full_id


def guard_for(release: Release) -> str | None:
    """The version guard of a new entry, which admits only the release that it was written for."""
    return f"=={release.version.base_version}" if release.version else None


def baseline_remarks(release: Release) -> list[str]:
    """A warning if `based_on` cannot name exactly this vLLM."""
    source, advice = release.source, "use `--vllm git:REV` to base it on a commit"
    if source.as_baseline is None:
        return [f"This vLLM is no release, so there is no `based_on`: {advice}."]
    is_own_build = source.origin not in ("", "installed") and not source.commit
    if is_own_build:
        return [f"`based_on` means the index's {source.as_baseline}. If your build differs from that, {advice}."]
    return []
