"""Which files in the cache folder are ours. The folder may be shared, so a file's path and its content must fit."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mlu_patcher.cache_folder import (
    ANALYSES,
    ARCHIVES,
    EDITS,
    ENTRY_MARK,
    FACTS,
    RELEASES,
    SCRATCH_PREFIX,
    SETS,
    cache_folder,
)
from mlu_patcher.errors import PatchError

_MARK = re.escape(ENTRY_MARK)
# For each folder: the paths in it, and how such a file starts. After `|` is how release 0.1.0 started it.
_FORMS = {
    RELEASES: (r"[0-9a-f]{12}/[^/]+\.pack|answers/[0-9a-f]{32}", rb"mlupack\d|" + _MARK),
    ARCHIVES: (r"[0-9a-f]{32,64}\.pack", rb"mlupack\d"),
    ANALYSES: (r"[0-9a-f]/[0-9a-f]{32}", _MARK + rb"|\x78\x01"),
    SETS: (r"[0-9a-f]{32}", _MARK + rb"|.{32}\x80.*mlu_patcher\.manifest\.patch"),
    EDITS: (r"[0-9a-f]{24,32}/compiled", _MARK + rb"|.{4}[\x29\xa9]\x05"),
    FACTS: (r"[0-9a-f]{32}", _MARK),
}
_HALF_WRITTEN = re.compile(r"\.(.+)\.[0-9a-f]{12}\.tmp")


def our_files(part: str) -> Iterator[Path]:
    """In one of the cache's folders. Links are never ours."""
    top = Path(cache_folder(), part)
    for parent, _, names in os.walk(top, topdown=False):  # An edited module comes before the entry that vouches for it.
        for path in (Path(parent, name) for name in sorted(names, key="compiled".__eq__)):
            with suppress(FileNotFoundError, PermissionError):
                if path.is_file() and not path.is_symlink() and _is_ours(path, top):
                    yield path


def clear() -> None:
    """Our files go, and the folders that this leaves empty."""
    root = Path(cache_folder())
    try:
        for path in [path for part in _FORMS for path in our_files(part)]:
            path.unlink(missing_ok=True)
            _remove_empty_folders(path, root)
        for folder in list(_scratch_folders(root)):
            shutil.rmtree(folder)
            _remove_empty_folders(folder, root)
    except OSError as error:
        raise PatchError(f"cannot remove {error.filename} from the cache: {error.strerror}") from None


def _is_ours(path: Path, top: Path) -> bool:
    half_written = _HALF_WRITTEN.fullmatch(path.name)
    inside = path.with_name(half_written[1] if half_written else path.name).relative_to(top)
    paths, start = _FORMS[top.name]
    if top.name == EDITS and inside.name != "compiled":  # It is plain source, and the entry beside it has its path.
        entry = top / inside.parts[0] / "compiled"
        is_vouched_for = inside.suffix == ".py" and entry.is_file() and _is_ours(entry, top)
        return is_vouched_for and os.fsencode(inside) in entry.read_bytes()
    if not re.fullmatch(paths, inside.as_posix()):
        return False
    with path.open("rb") as stream:
        return bool(half_written or re.match(start, stream.read(256), re.DOTALL))


def _scratch_folders(root: Path) -> Iterator[Path]:
    """A check that is killed leaves one. Release 0.1.0 had them in `scratch`."""
    for folder in [*root.glob(f"{SCRATCH_PREFIX}{'?' * 8}"), *root.glob(f"scratch/tmp{'?' * 8}")]:
        signs = (folder / "project/ty.toml", folder / "environment/Lib/site-packages")
        if not folder.is_symlink() and all(map(os.path.exists, signs)):
            yield folder


def _remove_empty_folders(removed: Path, root: Path) -> None:
    with suppress(OSError):
        for folder in removed.relative_to(root).parents[:-1]:
            (root / folder).rmdir()
