"""Reading a set through the cache, so that a service's many processes need not each parse and validate it."""

import hashlib
import io
import os
import pickle
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from mlu_patcher.cache_folder import SETS, cache_folder
from mlu_patcher.manifest.patch import Patch, PatchSet

_LARGEST_REMEMBERED = 4 << 20  # The reader refuses a larger manifest, and says why.
# A cache can be shared, so an entry may make nothing but a patch's own data.
_PLAIN_DATA = {
    "mlu_patcher.manifest.actions": {"action_named"},
    "mlu_patcher.manifest.names": {"Reference", "Target"},
    "mlu_patcher.manifest.patch": {"Edit", "Guards", "Patch", "PatchSet"},
    "mlu_patcher.manifest.problems": {"Location", "Problem"},
    "datetime": {"date", "datetime", "timedelta", "timezone"},
    type(Path()).__module__: {type(Path()).__name__},
}


def read_set(patch_set: PatchSet) -> list[Patch]:
    """As `reader.read_sets`. A cache that is missing, damaged or read-only only costs time."""
    key = _key_of(patch_set)
    # One file for each set, so that editing a manifest leaves no old entry behind.
    entry = cache_folder() / SETS / hashlib.sha256(os.fsencode(repr(patch_set[:2]))).hexdigest()[:32]
    if key and (patches := _load(entry, key)) is not None:
        return patches
    from mlu_patcher.files import write_atomically
    from mlu_patcher.manifest.reader import read_sets  # It brings the schema with it, which is slow to build.

    patches = read_sets([patch_set])
    if key and patches and key == _key_of(patch_set):  # No manifest has been edited meanwhile.
        data = pickle.dumps(patches)
        with suppress(OSError):
            write_atomically(entry, hashlib.sha256(key + data).digest(), data)
    return patches


def _key_of(patch_set: PatchSet) -> bytes | None:
    """Covers all that the patches are made from. None if a manifest cannot be read."""
    key = hashlib.sha256(os.fsencode(repr((patch_set, _reader_version()))))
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


@cache
def _reader_version() -> list[tuple[str, int, int]]:
    files = [file for file in os.scandir(os.path.dirname(__file__)) if file.name.endswith(".py")]
    return sorted((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files)


def _load(entry: Path, key: bytes) -> list[Patch] | None:
    with suppress(OSError, pickle.UnpicklingError):
        stored = entry.read_bytes()
        checksum, data = stored[:32], stored[32:]
        if checksum == hashlib.sha256(key + data).digest():
            patches: list[Patch] = _PlainDataUnpickler(io.BytesIO(data)).load()
            return patches
    return None


class _PlainDataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _PLAIN_DATA.get(module, ()):
            raise pickle.UnpicklingError(f"{module}.{name} is no part of a patch")
        return super().find_class(module, name)
