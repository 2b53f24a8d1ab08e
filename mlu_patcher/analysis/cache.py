"""The results of analyses, kept in the cache. They mix users' code with vLLM's, so only their owner can read them."""

import io
import json
import pickle
import zlib
from collections.abc import Callable
from dataclasses import is_dataclass
from pathlib import PurePath
from typing import Any

from mlu_patcher.cache_entries import CacheEntry, code_stamp, fingerprint
from mlu_patcher.cache_folder import ANALYSES, cache_folder


def remember(key: tuple[str, ...], compute: Callable[[], object]) -> Any:
    """Compute a result once for all runs. `key` must cover every input.

    The result is as JSON gives it back, whether it was cached or not.
    """
    entry = JsonEntry(*key)
    try:
        return entry.read()
    except LookupError:
        pass
    return entry.write(compute())


class JsonEntry:
    """One result in the cache, for a caller that computes many at once, or keeps only some."""

    def __init__(self, *key: str) -> None:
        self._name = fingerprint(code_stamp(), *key)
        self._entry = CacheEntry(f"{cache_folder()}/{ANALYSES}/{self._name[0]}/{self._name}")

    def read(self) -> Any:
        """Raises LookupError if it is absent or damaged."""
        if stored := self._entry.read():
            return self._decode(zlib.decompress(stored))
        raise LookupError(self._name)

    def write(self, result: object) -> Any:
        """Gives back what `read` will."""
        encoded = self._encode(result)
        self._entry.write(zlib.compress(encoded, 1))
        return self._decode(encoded)

    def _encode(self, result: object) -> bytes:
        return json.dumps(result, separators=(",", ":"), check_circular=False).encode()

    def _decode(self, data: bytes) -> Any:
        return json.loads(data)


class ObjectEntry(JsonEntry):
    """A result that is made of our own records, such as findings."""

    def _encode(self, result: object) -> bytes:
        return pickle.dumps(result)

    def _decode(self, data: bytes) -> Any:
        return _RecordUnpickler(io.BytesIO(data)).load()


class _RecordUnpickler(pickle.Unpickler):
    """A cache can be shared, so an entry may make nothing but paths and records of ours."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] in ("mlu_patcher", "pathlib"):
            found = super().find_class(module, name)
            if isinstance(found, type) and (is_dataclass(found) or issubclass(found, tuple | PurePath)):
                return found
        raise LookupError(f"{module}.{name}")
