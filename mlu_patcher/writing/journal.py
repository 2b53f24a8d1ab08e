"""Writing several files as one step.

A journal with the old contents lies beside the files for as long as they are being written. A write that fails is
undone at once, and one that is killed is undone by the next command, which then starts from what the first one saw.
"""

import base64
import hashlib
import json
import os
import shutil
import stat
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.writing.file_text import is_python, nearest_existing

_PREFIX = ".mlu-patcher-undo-"


class _FileStep(NamedTuple):
    """One file's change. None stands for a file that does not exist."""

    path: Path
    old: bytes | None
    new_digest: str | None
    mode: int = 0
    owner: tuple[int, int] = (0, 0)


class _Journal(NamedTuple):
    file: Path
    steps: list[_FileStep]
    new_folders: list[Path]

    def scratch_for(self, path: Path) -> Path:
        """Beside the real file, so that a link is written through. The name is one that `undo` can find again."""
        real = path.resolve()
        tag = hashlib.sha256(os.fsencode(self.file.name + real.name)).hexdigest()[:16]
        return real.with_name(f".mlu-patcher-{tag}.tmp")

    def undo(self) -> None:
        """It can itself be killed and run again."""
        written = [step for step in self.steps if _contents(step.path) != step.old]
        for step in written:
            if _digest(_contents(step.path)) != step.new_digest:
                raise PatchError(
                    f"an earlier command was interrupted while writing, and {short_path(step.path)} has changed since\n"
                    f"move that change aside to have the command undone, or delete {short_path(self.file)} "
                    "to keep all files as they are"
                )
        for step in self.steps:
            self.scratch_for(step.path).unlink(missing_ok=True)
        for step in reversed(written):
            if step.old is None:
                step.path.unlink()
            else:
                self.stage(step, step.old)
                self.scratch_for(step.path).replace(step.path.resolve())
        for folder in sorted(self.new_folders, reverse=True):
            with suppress(OSError):  # It was not made yet, or holds someone else's files by now.
                folder.rmdir()

    def stage(self, step: _FileStep, data: bytes) -> None:
        """Write the scratch file, with the mode, owner and extended attributes of the one that it will replace."""
        scratch = self.scratch_for(step.path)
        scratch.parent.mkdir(parents=True, exist_ok=True)
        with _create(scratch, 0o666 if step.old is None else 0o600) as stream:
            _write_durably(stream, data)
        if step.old is None:
            return
        status = scratch.stat()
        if sys.platform != "win32" and (status.st_uid, status.st_gid) != step.owner:
            try:
                os.chown(scratch, *step.owner)
            except OSError:
                raise PatchError(
                    f"{short_path(step.path)} would lose its owner or group, so nothing was written"
                ) from None
        if step.path.exists():
            shutil.copystat(step.path, scratch)
            os.utime(scratch)  # With the old time, Python could take its cached bytecode for current.
        else:
            scratch.chmod(step.mode)

    def as_bytes(self) -> bytes:
        """One line. Paths are relative, since the next command may see the project under another name."""
        base = self.file.parent
        steps = []
        for step in self.steps:
            old = None if step.old is None else base64.b64encode(step.old).decode()
            steps.append([os.path.relpath(step.path, base), old, step.new_digest, step.mode, step.owner])
        folders = [os.path.relpath(folder, base) for folder in self.new_folders]
        return json.dumps({"steps": steps, "new_folders": folders}).encode() + b"\n"


def write_together(files: Mapping[Path, bytes | None]) -> None:
    """Give each file its bytes, in this order, or remove it for None. On any error all are as they were."""
    contents = {_absolute(path): data for path, data in files.items()}
    steps = [_step(path, data) for path, data in contents.items()]
    new_folders = {folder for path in contents for folder in path.parents if not folder.exists()}
    journal = _Journal(_folder_for(list(contents)) / f"{_PREFIX}{os.urandom(6).hex()}", steps, sorted(new_folders))
    with _create(journal.file, 0o600) as stream:
        _lock(stream)
        try:
            _write_durably(stream, journal.as_bytes())
            _carry_out(journal, contents)
        except BaseException:
            journal.undo()
            _discard(journal.file, stream)
            raise
        _discard(journal.file, stream)


def _carry_out(journal: _Journal, contents: Mapping[Path, bytes | None]) -> None:
    """All that is likely to fail, such as a full disk, does so before the first file is replaced."""
    try:
        for step in journal.steps:
            if (data := contents[step.path]) is not None:
                journal.stage(step, data)
        for step in journal.steps:
            if contents[step.path] is None:
                step.path.unlink()
            else:
                journal.scratch_for(step.path).replace(step.path.resolve())
    except OSError as error:
        raise PatchError(
            f"{short_path(step.path)} cannot be written: {error.strerror}\nall files are as they were"
        ) from None


def undo_interrupted(places: Sequence[Path]) -> list[Path]:
    """Take back each killed write that concerns these files and folders. Returns the files that it was to change."""
    places = _with_linked_folders(places)
    undone: list[Path] = []
    for file in sorted({file for place in places for file in _journals_around(place)}):
        with suppress(FileNotFoundError), file.open("rb") as stream:
            undone += _undo_from(file, stream, places)
    return undone


def _undo_from(file: Path, stream: BinaryIO, places: list[Path]) -> list[Path]:
    is_abandoned = _lock(stream)
    data = stream.read()
    if not data.endswith(b"\n"):  # No file is touched before the journal is whole.
        if is_abandoned:
            _discard(file, stream)
        return []
    journal = _parse(file, data)
    paths = [step.path for step in journal.steps]
    if not _is_in(file, places) and not any(_is_in(path, places) or _is_in(path.resolve(), places) for path in paths):
        return []
    if not is_abandoned:
        raise PatchError(f"another command is writing {short_path(paths[0])}: run this one again when it has ended")
    if os.fstat(stream.fileno()).st_nlink == 0:  # Its command ended well, just after the file was opened here.
        return []
    for path in [*paths, *journal.new_folders]:
        # A journal may have come with someone else's project, so it has no say over other places.
        if not _is_in(path, [file.parent, *places]) and not any(path in place.parents for place in places):
            raise PatchError(
                f"{short_path(file)} is from an interrupted command that also wrote {path}\n"
                "name that path too to have the command undone, or delete the first file to keep all as it is"
            )
    journal.undo()
    _discard(file, stream)
    return paths


def _parse(file: Path, data: bytes) -> _Journal:
    def located(name: str) -> Path:
        return Path(os.path.normpath(file.parent / name))

    try:
        record, steps = json.loads(data), []
        for name, old, digest, mode, (user, group) in record["steps"]:
            steps.append(
                _FileStep(located(name), old if old is None else base64.b64decode(old), digest, mode, (user, group))
            )
        return _Journal(file, steps, list(map(located, record["new_folders"])))
    except (ValueError, LookupError, TypeError):
        message = f"{short_path(file)} is from an interrupted command, and is damaged: check your files, and delete it"
        raise PatchError(message) from None


def _with_linked_folders(places: Sequence[Path]) -> list[Path]:
    """A set's manifests are also those in the folders that it links to."""
    found: list[Path] = []
    queue = deque(place.expanduser().resolve() for place in places)
    while queue:
        place = queue.popleft()
        if not _is_in(place, found):
            found.append(place)
            queue.extend(path.resolve() for path in _folders_and_journals(place) if path.is_symlink() and path.is_dir())
    return found


def _folders_and_journals(place: Path) -> Iterator[Path]:
    """No command writes in hidden folders, such as those of git and of virtual environments."""
    for parent, folders, files in os.walk(place):
        folders[:] = [name for name in folders if name[0] != "."]
        yield from (Path(parent, name) for name in folders)
        yield from (Path(parent, name) for name in files if name.startswith(_PREFIX))


def _journals_around(place: Path) -> Iterator[Path]:
    """A journal is in a folder above its files, so it is above or below any place that holds one of them."""
    for folder in place.parents:
        with suppress(OSError):
            # A folder such as /tmp also holds other people's.
            yield from (file for file in folder.glob(f"{_PREFIX}*") if _is_own(file))
    yield from (path for path in _folders_and_journals(place) if path.name.startswith(_PREFIX))


def _folder_for(paths: list[Path]) -> Path:
    """The folder that holds all the files, or else that of a manifest, which the command's arguments lead to."""
    with suppress(ValueError):  # Windows has no folder above two drives.
        common = nearest_existing(Path(os.path.commonpath([path.parent for path in paths])))
        if common != common.parent and os.access(common, os.W_OK):
            return common
    return nearest_existing(min(paths, key=is_python).parent)


def _absolute(path: Path) -> Path:
    return path.parent.resolve() / path.name


def _step(path: Path, new: bytes | None) -> _FileStep:
    if not path.exists():
        return _FileStep(path, None, _digest(new))
    status = path.stat()
    return _FileStep(
        path, path.read_bytes(), _digest(new), stat.S_IMODE(status.st_mode), (status.st_uid, status.st_gid)
    )


def _contents(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _digest(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()


def _is_in(path: Path, places: Sequence[Path]) -> bool:
    return any(path.is_relative_to(place) for place in places)


def _is_own(file: Path) -> bool:
    return sys.platform == "win32" or file.stat().st_uid == os.geteuid()


def _create(path: Path, mode: int) -> BinaryIO:
    return open(path, "xb", buffering=0, opener=lambda name, flags: os.open(name, flags, mode))


def _write_durably(stream: BinaryIO, data: bytes) -> None:
    while data:
        data = data[stream.write(data) :]
    os.fsync(stream.fileno())


def _discard(file: Path, stream: BinaryIO) -> None:
    if sys.platform == "win32":  # It cannot delete an open file. Elsewhere the lock has to outlast the name.
        stream.close()
    file.unlink(missing_ok=True)


def _lock(stream: BinaryIO) -> bool:
    """False if a living process has the lock. The system frees it when that process ends, however it ends."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # Some network file systems have no locks at all.
            return not isinstance(error, BlockingIOError)
    return True
