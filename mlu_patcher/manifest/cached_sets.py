"""Reading a set through the cache, so that a service's many processes need not each parse and validate it."""

import hashlib
import io
import os
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlu_patcher.cache_entries import CacheEntry, code_stamp, name_for
from mlu_patcher.cache_folder import SETS, cache_folder
from mlu_patcher.manifest.patch import Patch, PatchSet

_LARGEST_REMEMBERED = 4 << 20  # The reader refuses a larger manifest, and says why.
# A cache can be shared, so an entry may make nothing but a patch's own data.
_PLAIN_DATA = {
    "mlu_patcher.manifest.names": {"Reference", "Target"},
    "mlu_patcher.manifest.patch": {"Edit", "Guards", "Patch", "PatchSet", "action_named"},
    "mlu_patcher.manifest.errors": {"Location", "ManifestProblem"},
    "datetime": {"date", "datetime", "timedelta", "timezone"},
    type(Path()).__module__: {type(Path()).__name__},
}


def read_set(patch_set: PatchSet) -> list[Patch]:
    """As `reader.read_sets`. A cache that is missing, damaged or read-only only costs time."""
    key = _key_of(patch_set)
    # One file for each set, so that editing a manifest leaves no old entry behind.
    path = os.path.join(cache_folder(), SETS, name_for(patch_set.name, patch_set.folder))
    entry = CacheEntry(path, key or b"", patch_set.manifests)
    if key and (stored := entry.read()):
        with suppress(pickle.UnpicklingError):
            return list(_PlainDataUnpickler(io.BytesIO(stored)).load())
    from mlu_patcher.manifest.reader import read_sets  # It brings the schema with it, which is slow to build.

    patches = read_sets([patch_set])
    if key and patches and key == _key_of(patch_set):  # No manifest has been edited meanwhile.
        entry.write(pickle.dumps(patches))
    return patches


def _key_of(patch_set: PatchSet) -> bytes | None:
    """Covers all that the patches are made from. None if a manifest cannot be read."""
    key = hashlib.sha256(code_stamp() + ascii(patch_set).encode())
    for manifest in patch_set.manifests:
        try:
            with open(manifest, "rb") as stream:
                content = stream.read() if os.fstat(stream.fileno()).st_size <= _LARGEST_REMEMBERED else None
        except OSError:
            return None
        if content is None:
            return None
        key.update(hashlib.sha256(content).digest())
    return key.digest()


class _PlainDataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _PLAIN_DATA.get(module, ()):
            raise pickle.UnpicklingError(f"{module}.{name} is no part of a patch")
        return super().find_class(module, name)
