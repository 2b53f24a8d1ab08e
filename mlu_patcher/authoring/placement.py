"""The set that new entries go into, and the patches that they have to live with there."""

from collections.abc import Callable
from pathlib import Path

from mlu_patcher.check.loading import load_subject
from mlu_patcher.check.subject import Subject
from mlu_patcher.check.targets import target_key
from mlu_patcher.check.workspace import Workspace
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.discovery import manifests_in, set_name
from mlu_patcher.manifest.patch import Patch, PatchSet
from mlu_patcher.manifest.plan import source_mismatch


class Destination:
    """A set's folder, which need not exist yet, and the vLLM that new entries are written for."""

    def __init__(self, folder: Path, workspace: Workspace, warn: Callable[[str], None]) -> None:
        self.folder, self.workspace = folder.expanduser().resolve(), workspace
        if self.folder.exists() and not self.folder.is_dir():
            raise PatchError(f"{folder} is not a folder")
        self.manifests = manifests_in(self.folder) if self.folder.exists() else ()
        self.subject: Subject = load_subject([self.folder] if self.manifests else [], warn, default=False)
        fresh = PatchSet(set_name(self.folder), self.folder, ())
        self.patch_set = self.subject.patches[0].patch_set if self.subject.patches else fresh

    @property
    def next_number(self) -> int:
        """For the name of a manifest that is to apply after the numbered ones."""
        return 10 + max((int(head) for path in self.manifests if (head := path.name[:4]).isdecimal()), default=0)

    def is_for_this_vllm(self, patch: Patch) -> bool:
        """On a vLLM of unknown version, any patch may be."""
        admits = self.workspace.version is None or patch.admits(self.workspace.version)
        return admits and not source_mismatch(patch, self.workspace.stock)

    def rivals(self, patch: Patch) -> list[Patch]:
        """The patches that already claim this one's target on this vLLM, in order."""
        key = target_key(patch, self.workspace)
        found = []
        for other in self.subject.with_neighbours:
            if not (other.action.installs or other.action.edits_source) or other.target.name != patch.target.name:
                continue
            if not other.is_outermost and self.is_for_this_vllm(other) and target_key(other, self.workspace) == key:
                found.append(other)
        return found

    def reference_to(self, rival: Patch) -> str:
        """How `overrides` in this set names that patch."""
        return rival.id if rival.patch_set == self.patch_set else rival.full_id


def guard_for(workspace: Workspace) -> str | None:
    """A new entry admits only the release that it was written for."""
    return f"=={workspace.version.base_version}" if workspace.version else None


def baseline_remarks(workspace: Workspace) -> list[str]:
    """A warning if `based_on` cannot name exactly this vLLM."""
    release, advice = workspace.release, "use `--vllm git:REV` to base it on a commit"
    if release.as_baseline is None:
        return [f"This vLLM is no release, so there is no `based_on`: {advice}."]
    is_own_build = release.origin not in ("", "installed") and not release.commit
    if is_own_build:
        return [f"`based_on` means the index's {release.as_baseline}. If your build differs from that, {advice}."]
    return []
