"""What a start needs to know about one of vLLM's files, kept in the cache because parsing it is slow."""

import hashlib
import json
import os
import zlib
from collections.abc import Callable
from typing import Any

from mlu_patcher.cache_entries import CacheEntry, code_stamp, name_for
from mlu_patcher.cache_folder import FACTS, cache_folder
from mlu_patcher.files import AnyPath


def fact_about(source: bytes, compute: Callable[[bytes], object], file: AnyPath | None = None) -> Any:
    """What `compute`, a function of the runtime's layers, makes of the source alone, as JSON gives it back.

    Name the `file` that it was read from, or the cached fact serves no other user.
    """
    content = hashlib.sha256(source).digest()
    name = name_for(compute.__module__, compute.__qualname__, os.fspath(file) if file else content)
    entry = CacheEntry(os.path.join(cache_folder(), FACTS, name), code_stamp() + content, [file] if file else ())
    if stored := entry.read():
        return json.loads(zlib.decompress(stored))
    encoded = json.dumps(compute(source), separators=(",", ":")).encode()
    entry.write(zlib.compress(encoded, 1))
    return json.loads(encoded)
