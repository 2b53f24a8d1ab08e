"""The source files of one package, wherever they are kept."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.cache_entries import fingerprint
from mlu_patcher.manifest.stock_source import InstalledFiles, StockSource

MAX_FILE_BYTES = 16 << 20
MAX_ANALYSED_BYTES = 2 << 20  # A syntax tree can take 500 times the memory of its text.
BINARY_SUFFIXES = (".so", ".pyd")


def read_source(path: Path) -> tuple[str, str]:
    """A file's text, decoded as Python would; or no text, and why."""
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_ANALYSED_BYTES + 1)
        if len(data) > MAX_ANALYSED_BYTES:
            return "", "it is larger than 2 MiB"
        return decode_source(data + b"\n" * data.endswith(b"\r")), ""  # It would drop a last CR.
    except OSError as error:
        return "", error.strerror or str(error)
    except (SyntaxError, UnicodeError, LookupError) as error:
        return "", f"Python could not decode it: {error}"


def stamp_of(file: str | Path) -> str:
    """Changes when the file does, also by an edit, a copy or a move that keeps its size and modification time."""
    status = os.stat(file)
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


class Provenance(NamedTuple):
    """Which file a release was read from, and where that was found. It holds no credentials."""

    file: str
    index_label: str  # The host of the file's address, or its folder on this machine.
    digest: str | None  # As the index states it.
    installer: str | None = None  # The one that would take this file now. None if no index was asked.


class Tree(ABC):
    """A package's files, as the readers see them.

    Paths are relative to the package, with forward slashes. A binary module is an empty file.
    """

    provenance: Provenance | None = None  # For a release from an index.

    @property
    @abstractmethod
    def paths(self) -> Collection[str]: ...

    @property
    @abstractmethod
    def identity(self) -> str:
        """Changes when any file does."""

    @abstractmethod
    def read(self, path: str) -> bytes: ...

    def content_key(self, path: str) -> str:
        """A cache key for what is learned from this file alone."""
        return fingerprint(self.read(path))

    def as_stock(self) -> StockSource:
        """For `has` and `lacks`."""
        return StockSource(self)

    def has_file(self, path: str) -> bool:
        return path in self.paths

    def has_folder(self, path: str) -> bool:
        return path in self._folders

    def has_binary(self, stem: str) -> bool:
        """Whether there is a compiled module, such as `_C.abi3.so` for the stem `_C`."""
        return stem in self._binaries

    def text(self, path: str) -> str:
        """Decoded as Python would, or as well as can be if Python could not."""
        data = self.read(path)
        try:
            return decode_source(data)
        except (SyntaxError, UnicodeError, LookupError):
            return data.decode("utf-8", "replace")

    @cached_property
    def _folders(self) -> set[str]:
        folders: set[str] = set()
        for parent in {path.rpartition("/")[0] for path in self.paths}:
            parts = parent.split("/")
            folders.update("/".join(parts[:depth]) for depth in range(len(parts) + 1))
        return folders

    @cached_property
    def _binaries(self) -> set[str]:
        return {path.partition(".")[0] for path in self.paths if path.endswith(BINARY_SUFFIXES)}


class Folder(Tree):
    """A package on disk. `root` may be a lone module's file. `drafts` stand in for files that are not written yet."""

    def __init__(self, root: Path, drafts: Mapping[Path, str] | None = None) -> None:
        self.root = root
        self.drafts = drafts if drafts is not None else {}
        self.is_lone_module = root.suffix == ".py" and not root.is_dir()

    def as_stock(self) -> StockSource:
        return StockSource(InstalledFiles(self.root))

    def file(self, path: str) -> Path:
        return self.root if self.is_lone_module else self.root / path

    @cached_property
    def paths(self) -> list[str]:
        if self.is_lone_module:
            return ["__init__.py"]
        return [path for path in self._listing if not path.endswith("/")]

    @cached_property
    def identity(self) -> str:
        stamps = []
        for path in self.paths:
            with suppress(OSError):
                stamps.append(f"{path} {stamp_of(os.path.join(self.root, path))}")  # Reading every file would be slow.
        return fingerprint(str(self.root), *self._listing, *stamps)

    @cached_property
    def _listing(self) -> list[str]:
        return sorted(_modules_below(str(self.root), frozenset()))

    def has_file(self, path: str) -> bool:
        if self.is_lone_module:
            return path == "__init__.py"
        return self.root / path in self.drafts or (self.root / path).is_file()

    def has_folder(self, path: str) -> bool:
        folder = self.root / path
        inside = f"{folder}{os.sep}"  # Comparing paths is slow, and a rebase may have a thousand drafts.
        return folder.is_dir() or any(str(draft).startswith(inside) for draft in self.drafts)

    def has_binary(self, stem: str) -> bool:
        near = self.root / stem
        return any(path.suffix in BINARY_SUFFIXES for path in near.parent.glob(f"{near.name}.*"))

    def text(self, path: str) -> str:
        # A draft may declare an encoding other than the UTF-8 that `read` gives it.
        return self.drafts[self.file(path)] if self.file(path) in self.drafts else super().text(path)

    def read(self, path: str) -> bytes:
        file = self.file(path)
        if file in self.drafts:
            return self.drafts[file].encode()
        if path.endswith(BINARY_SUFFIXES) or not file.is_file():
            return b""
        with file.open("rb") as stream:
            return stream.read(MAX_FILE_BYTES + 1)  # One more, so that a reader can tell that it is too large.


def _modules_below(folder: str, above: frozenset[str]) -> Iterator[str]:
    """Files, and folders with a slash, since an empty one imports too. Links are followed, unless they make a loop."""
    if (real := os.path.realpath(folder)) in above:
        return
    with suppress(OSError):
        for entry in list(os.scandir(folder)):
            if not (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()):
                yield from [entry.name] if entry.name.endswith((".py", *BINARY_SUFFIXES)) else ()
            elif entry.name[0] != "." and entry.name != "__pycache__":
                yield from (f"{entry.name}/{path}" for path in ["", *_modules_below(entry.path, above | {real})])


class Overlay(Tree):
    """A tree with some files exchanged or added."""

    def __init__(self, base: Tree, texts: Mapping[str, str]) -> None:
        self.base, self.texts = base, texts

    @cached_property
    def paths(self) -> Collection[str]:
        return dict.fromkeys([*self.base.paths, *self.texts])

    @cached_property
    def identity(self) -> str:
        return fingerprint(self.base.identity, *self.texts, *self.texts.values())

    def read(self, path: str) -> bytes:
        return self.texts[path].encode("utf-8", "replace") if path in self.texts else self.base.read(path)

    def text(self, path: str) -> str:
        return self.texts[path] if path in self.texts else self.base.text(path)

    def content_key(self, path: str) -> str:
        return super().content_key(path) if path in self.texts else self.base.content_key(path)


class Empty(Tree):
    """The base for an overlay that is all there is."""

    paths = ()
    identity = ""

    def read(self, path: str) -> bytes:
        return b""
