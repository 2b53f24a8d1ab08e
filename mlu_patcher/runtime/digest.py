"""A fingerprint of patches, and of the files that they may run."""

import hashlib
from collections.abc import Iterable

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.snapshots import Snapshot


def digest_of_patch(patch: Patch, snapshots: Iterable[Snapshot]) -> str:
    """Paths, comments in manifests and what is imported so far do not count, so that processes agree.

    Nor does `ignore`: where it matters, it shows in whether the patch is applied.
    """
    code = [(key, str(reference)) for key, reference in patch.keyed_references]
    edits = [edit.meaning for edit in patch.edits], [name for name, _ in patch.using]
    files = [snapshot.digest for snapshot in snapshots]
    return combined((patch.id, str(patch.target), patch.action, patch.scope, patch.value, code, edits, files))


def combined(parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
