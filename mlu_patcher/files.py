"""Writing files so that a reader, or a kill, never finds half of one."""

import os
import shutil
from pathlib import Path


def write_atomically(path: Path, *chunks: bytes) -> None:
    path = path.resolve()  # Write through a link rather than replacing it.
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")
    try:
        with scratch.open("xb") as stream:
            stream.writelines(chunks)
        if path.exists():
            shutil.copymode(path, scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
