"""Scratch copies of vLLM and of a plugin, so that a run changes neither, and unwritten files can be tried."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from mlu_patcher.writing.file_text import decode, encode

_LARGE = 1 << 20  # Libraries and other large files are linked.


class ScratchCopies:
    """Each copy lies below `root` at its own absolute path."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def path_of(self, path: Path) -> Path:
        return self.root / path.relative_to(path.anchor)

    def as_real(self, text: str) -> str:
        return text.replace(str(self.root), "")

    def add(self, paths: list[Path]) -> None:
        """The two folders above each get links to what else they hold, such as the project's files."""
        for path in (path for path in paths if path.exists()):
            self.path_of(path).parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                options = {"dirs_exist_ok": True, "ignore_dangling_symlinks": True}
                shutil.copytree(path, self.path_of(path), copy_function=_copy, ignore=_not_to_copy, **options)
            else:
                _copy(str(path), str(self.path_of(path)))
        for folder in {folder for path in paths for folder in path.parents[:2] if self.path_of(folder).is_dir()}:
            for other in folder.iterdir() if os.access(folder, os.R_OK) else ():
                if not os.path.lexists(self.path_of(other)) and not any(one.is_relative_to(other) for one in paths):
                    self.path_of(other).symlink_to(other)

    def put(self, drafts: Mapping[Path, str], earlier: Iterable[Path]) -> None:
        """These drafts take the place of the `earlier` ones."""
        for path in (path for path in earlier if self.path_of(path).parent.resolve().is_relative_to(self.root)):
            self._restore(path)
        for path, text in drafts.items():
            copy = self.path_of(path)
            if not copy.parent.resolve().is_relative_to(self.root):  # A link leads to the real folder.
                continue
            copy.parent.mkdir(parents=True, exist_ok=True)
            data = encode(path, text, decode(path, path.read_bytes())) if path.exists() else text.encode()
            copy.unlink(missing_ok=True)
            copy.write_bytes(data)
            shutil.rmtree(copy.parent / "__pycache__", ignore_errors=True)

    def changed_in(self, folder: Path) -> Iterator[Path]:
        """The files whose copies a run has written or removed."""
        copy = self.path_of(folder)
        for name in sorted({*_files_in(folder), *_files_in(copy)}):
            real, ours = folder / name, copy / name
            if not (real.exists() and ours.exists()) or (
                real.stat().st_mtime_ns != ours.stat().st_mtime_ns and real.read_bytes() != ours.read_bytes()
            ):
                yield real

    def restore(self, folder: Path) -> None:
        for real in list(self.changed_in(folder)):
            self._restore(real)

    def _restore(self, real: Path) -> None:
        self.path_of(real).unlink(missing_ok=True)
        shutil.rmtree(self.path_of(real).parent / "__pycache__", ignore_errors=True)
        if real.exists():
            _copy(str(real), str(self.path_of(real)))


def _copy(source: str, copy: str) -> None:
    if os.path.lexists(copy):
        return
    if not os.path.isfile(source) or (os.path.getsize(source) > _LARGE and not source.endswith(".py")):
        os.symlink(source, copy)
    else:
        os.chmod(shutil.copy2(source, copy), os.stat(source).st_mode | 0o200)


def _not_to_copy(folder: str, names: list[str]) -> list[str]:
    """What is hidden, and links that lead back up."""
    here = Path(folder).resolve()
    return [name for name in names if name[0] == "." or here.is_relative_to((here / name).resolve())]


def _files_in(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name[0] != "." and name != "__pycache__"]
        yield from (os.path.relpath(os.path.join(parent, name), folder) for name in files if name[0] != ".")
