"""Edits to users' files, gathered first so that they can be checked and shown before any is written."""

import difflib
import io
import tokenize
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.errors import PatchError
from mlu_patcher.files import write_atomically
from mlu_patcher.manifest.document import encoding_of
from mlu_patcher.manifest.problems import short_path


class _Original(NamedTuple):
    """A file as it was first read. `data` is None if it did not exist."""

    data: bytes | None = None
    text: str = ""
    encoding: str = "utf-8"
    newline: str = "\n"

    def differs_from(self, text: str) -> bool:
        return self.data is None or text != self.text


class Changes:
    """Drafts of files, by path. Nothing reaches the disk before `write`."""

    def __init__(self) -> None:
        self.drafts: dict[Path, str] = {}
        self._originals: dict[Path, _Original] = {}
        self._removed: set[Path] = set()

    def read(self, path: Path) -> str:
        """The file as it will be. A file with CRLF throughout is given with LF, and gets CRLF back."""
        return self.drafts[path] if path in self.drafts else self._original(path).text

    def put(self, path: Path, text: str) -> None:
        """Draft a file. What is there now is remembered, so that `write` can tell if it changes."""
        self._original(path)
        self.drafts[path] = text

    def remove(self, path: Path) -> None:
        self.put(path, "")
        self._removed.add(path)

    def create(self, folder: Path, stem: str, text: str, suffix: str = ".py") -> Path:
        """A file with this text, under the first name that no other has taken."""
        for number in count(1):
            path = folder / (f"{stem}{suffix}" if number == 1 else f"{stem}_{number}{suffix}")
            is_free = not path.exists() and path not in self.drafts
            if not path.with_suffix("").exists() and (is_free or self.read(path) == text):
                break
        self.put(path, text)
        return path

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """The files that a failed attempt has started are dropped."""
        before = set(self.drafts)
        try:
            yield
        except Exception:
            for path in self.drafts.keys() - before:
                del self.drafts[path]
            raise

    @property
    def changed(self) -> list[Path]:
        return [path for path, text in self.drafts.items() if self._originals[path].differs_from(text)]

    def diffs(self) -> Iterator[str]:
        for path in self.changed:
            old, name = self._originals[path], short_path(path)
            old_name = "/dev/null" if old.data is None else name
            before, after = _lines(old.text), _lines(self.drafts[path])
            new_name = "/dev/null" if path in self._removed else name
            yield "\n".join(difflib.unified_diff(before, after, old_name, new_name, lineterm=""))

    def write(self) -> None:
        """Write every changed file, or none if one was changed by someone else or cannot be encoded."""
        encoded = {}
        for path in self.changed:
            self._require_untouched(path)
            encoded[path] = self._encode(path)
        for path in sorted(encoded, key=self._writing_order):
            if path in self._removed:
                path.unlink()
            else:
                write_atomically(path, encoded[path])

    def _require_untouched(self, path: Path) -> None:
        on_disk = path.read_bytes() if path.exists() else None
        if on_disk != self._originals[path].data:
            raise PatchError(f"{short_path(path)} changed in the meantime, so nothing was written")

    def _encode(self, path: Path) -> bytes:
        old = self._originals[path]
        try:
            return self.drafts[path].replace("\n", old.newline).encode(old.encoding)
        except UnicodeEncodeError:
            message = f"{short_path(path)} cannot hold the new text in {old.encoding}: save it as UTF-8"
            raise PatchError(message) from None

    def _writing_order(self, path: Path) -> int:
        """New code, then manifests, then removals from old code, so that a kill between two files loses nothing."""
        if path.suffix != ".py":
            return 1
        is_new = self._originals[path].data is None
        return 0 if is_new else 2

    def _original(self, path: Path) -> _Original:
        if path not in self._originals:
            self._originals[path] = _decode(path, path.read_bytes()) if path.exists() else _Original()
        return self._originals[path]


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _decode(path: Path, data: bytes) -> _Original:
    try:
        encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0] if path.suffix == ".py" else encoding_of(data)
        text = data.decode(encoding)
    except (SyntaxError, UnicodeError) as error:
        raise PatchError(f"{short_path(path)} cannot be decoded: {error}") from None
    is_crlf = 0 < text.count("\n") == text.count("\r\n")
    if is_crlf:
        return _Original(data, text.replace("\r\n", "\n"), encoding, "\r\n")
    return _Original(data, text, encoding, "\n")
