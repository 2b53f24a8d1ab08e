"""Who can read a file, and writing one so that a reader, or a kill, never finds half of it."""

import os
import stat
from contextlib import suppress
from functools import cache

AnyPath = str | os.PathLike[str]
_ALL_READ, _ALL_ENTER = stat.S_IRGRP | stat.S_IROTH, stat.S_IXGRP | stat.S_IXOTH


def write_atomically(path: AnyPath, *chunks: bytes, mode: int = 0o666) -> None:
    """The file has this mode, less the umask, from its first byte on."""
    folder, name = os.path.split(os.path.abspath(path))
    if not os.path.isdir(folder):
        os.makedirs(folder, exist_ok=True)
    scratch = os.path.join(folder, f".{name}.{os.urandom(6).hex()}.tmp")
    try:
        with open(scratch, "xb", opener=lambda file, flags: os.open(file, flags, mode)) as stream:
            stream.writelines(chunks)
        os.replace(scratch, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(scratch)
        raise


def is_public(file: AnyPath) -> bool:
    """Whether every user can read it, by its own mode and those of the folders above it."""
    try:
        real = os.path.realpath(file) if os.path.islink(file) else os.path.abspath(file)
        return _allows(real, _ALL_READ) and _is_open_folder(os.path.dirname(real))
    except OSError:
        return False


def forget_folder_modes() -> None:
    _is_open_folder.cache_clear()


@cache
def _is_open_folder(folder: str) -> bool:
    """Cached, since a start asks about many files in the same few folders."""
    parent = os.path.dirname(folder)
    if os.path.islink(folder):
        return _is_open_folder(os.path.realpath(folder))
    return _allows(folder, _ALL_ENTER) and (parent == folder or _is_open_folder(parent))


def _allows(path: str, bits: int) -> bool:
    """An access list can shut out a user whom the mode lets in."""
    with suppress(OSError):
        if hasattr(os, "listxattr") and "system.posix_acl_access" in os.listxattr(path):
            return False
    return os.stat(path).st_mode & bits == bits
