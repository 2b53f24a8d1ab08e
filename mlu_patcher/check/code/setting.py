"""What a check of code is given: a release as the patches leave it, and what the manifests say of the code."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.check.uses import Uses
from mlu_patcher.check.workspace import Workspace
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import Edit
from mlu_patcher.source.cache import fingerprint


class Replacement(NamedTuple):
    """A function or class that a manifest puts in a target's place."""

    file: Path
    path: tuple[str, ...]
    target: Target
    decorates: bool  # It is the functions inside it that take the place.


class EditedModule(NamedTuple):
    text: str
    edits: Sequence[Edit]


@dataclass(frozen=True)
class Setting:
    uses: Uses  # It knows the patched release, and what patches add to it.
    edited: Mapping[str, EditedModule]
    served: Mapping[str, Path]  # The user's files that stand in for vLLM's modules.

    @property
    def workspace(self) -> Workspace:
        return self.uses.workspace

    @property
    def key(self) -> str:
        release = self.workspace.release
        added = sorted(map(repr, [*self.uses.added, *self.uses.added_keys]))
        identity = self.workspace.resolver.trees["vllm"].identity
        return fingerprint(identity, release.label, ascii([self.edited, self.served, added]))
