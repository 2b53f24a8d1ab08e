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
    data: bytes | None = None
    text: str = ""
    encoding: str = "utf-8"
    newline: str = "\n"


class Changes:
    def __init__(self) -> None:
        self.drafts: dict[Path, str] = {}
        self._originals: dict[Path, _Original] = {}

    def read(self, path: Path) -> str:
        """The file as it will be. A file with CRLF throughout is given with LF, and gets CRLF back."""
        return self.drafts[path] if path in self.drafts else self._original(path).text

    def put(self, path: Path, text: str) -> None:
        self._original(path)
        self.drafts[path] = text

    def create(self, folder: Path, stem: str, text: str) -> Path:
        """A module with this text, under the first name that no other has taken."""
        for number in count(1):
            path = folder / (f"{stem}.py" if number == 1 else f"{stem}_{number}.py")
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
        return [path for path, text in self.drafts.items() if text != self._originals[path].text]

    def diffs(self) -> Iterator[str]:
        for path in self.changed:
            old, name = self._originals[path], short_path(path)
            before, after = (
                text.removesuffix("\n").split("\n") if text else [] for text in (old.text, self.drafts[path])
            )
            yield "\n".join(
                difflib.unified_diff(before, after, "/dev/null" if old.data is None else name, name, lineterm="")
            )

    def write(self) -> None:
        """New code first and removals last, so that a kill between two files loses nothing."""
        encoded = {}
        for path in self.changed:
            old = self._originals[path]
            if (path.read_bytes() if path.exists() else None) != old.data:
                raise PatchError(f"{short_path(path)} changed in the meantime, so nothing was written")
            try:
                encoded[path] = self.drafts[path].replace("\n", old.newline).encode(old.encoding)
            except UnicodeEncodeError:
                raise PatchError(
                    f"{short_path(path)} cannot hold the new text in {old.encoding}: save it as UTF-8"
                ) from None
        for path in sorted(
            encoded, key=lambda p: 1 if p.suffix != ".py" else 0 if self._originals[p].data is None else 2
        ):
            write_atomically(path, encoded[path])

    def _original(self, path: Path) -> _Original:
        if path not in self._originals:
            self._originals[path] = _decode(path, path.read_bytes()) if path.exists() else _Original()
        return self._originals[path]


def _decode(path: Path, data: bytes) -> _Original:
    try:
        encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0] if path.suffix == ".py" else encoding_of(data)
        text = data.decode(encoding)
    except (SyntaxError, UnicodeError) as error:
        raise PatchError(f"{short_path(path)} cannot be decoded: {error}") from None
    is_crlf = 0 < text.count("\n") == text.count("\r\n")
    return _Original(data, text.replace("\r\n", "\n") if is_crlf else text, encoding, "\r\n" if is_crlf else "\n")
