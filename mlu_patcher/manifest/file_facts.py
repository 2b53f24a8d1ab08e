"""What a start needs to know about one of vLLM's files, kept in the cache because parsing it is slow."""

import hashlib
import json
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mlu_patcher.cache_entries import CacheEntry, code_stamp, name_for
from mlu_patcher.cache_folder import FACTS, cache_folder
from mlu_patcher.files import AnyPath


def fact_about(source: bytes, compute: Callable[[bytes], object], file: AnyPath | None = None) -> Any:
    """What `compute`, a function of the runtime's layers, makes of the source alone, as JSON gives it back.

    The cached fact serves other users only if the source is what `file` holds, and they can read that.
    """
    content = hashlib.sha256(source).digest()
    sources = [os.fspath(file)] if file and _holds(file, source) else []
    name = name_for(compute.__module__, compute.__qualname__, sources or content)
    entry = CacheEntry(os.path.join(cache_folder(), FACTS, name), code_stamp() + content, sources)
    if stored := entry.read():
        return json.loads(zlib.decompress(stored))
    encoded = json.dumps(compute(source), separators=(",", ":")).encode()
    entry.write(zlib.compress(encoded, 1))
    return json.loads(encoded)


def _holds(file: AnyPath, source: bytes) -> bool:
    """An edited module's source also has text from manifests."""
    with suppress(OSError), open(file, "rb", buffering=0) as stream:
        return stream.readall() == source
    return False
