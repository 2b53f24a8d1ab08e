"""What a start needs to know about one of vLLM's files, kept in the cache because parsing it is slow."""

import hashlib
import json
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from mlu_patcher.cache_folder import FACTS, cache_folder


def fact_about(source: bytes, compute: Callable[[bytes], object]) -> Any:
    """What `compute` makes of the source, as JSON gives it back. It must depend on nothing else."""
    key = hashlib.sha256(_version_of(compute) + source).hexdigest()[:32]
    entry = cache_folder() / FACTS / key
    with suppress(OSError, ValueError, zlib.error):
        return json.loads(zlib.decompress(entry.read_bytes()))
    from mlu_patcher.files import write_atomically

    encoded = json.dumps(compute(source), separators=(",", ":")).encode()
    with suppress(OSError):
        write_atomically(entry, zlib.compress(encoded, 1))
    return json.loads(encoded)


@cache
def _version_of(compute: Callable[[bytes], object]) -> bytes:
    files = (Path(compute.__code__.co_filename), Path(__file__).parent.parent / "syntax.py")
    names = f"{sys.version_info[:2]} {compute.__qualname__}".encode()
    return hashlib.sha256(b"".join([names, *map(Path.read_bytes, files)])).digest()
