"""Edits to users' files, gathered first so that they can be checked and shown before any is written."""

import difflib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.writing import file_text, journal
from mlu_patcher.writing.file_text import FileText, decode, encode, is_python, with_lf


class Changes:
    """Drafts of files, by path. Nothing reaches the disk before `write`."""

    def __init__(self) -> None:
        self.drafts: dict[Path, str] = {}
        self._originals: dict[Path, FileText] = {}
        self._removed: set[Path] = set()

    def read(self, path: Path) -> str:
        """The file as it will be, with LF and no byte order mark. It gets its own back when it is written."""
        return self.drafts[path] if path in self.drafts else self._original(path).text

    def put(self, path: Path, text: str) -> None:
        """Draft a file. What is there now is remembered, so that `write` can tell if it changes."""
        self._original(path)
        self.drafts[path] = with_lf(text)
        self._removed.discard(path)

    def remove(self, path: Path) -> None:
        self.put(path, "")
        self._removed.add(path)

    def create(self, folder: Path, stem: str, text: str, suffix: str = ".py") -> Path:
        """A file with this text, under the first name that no other has taken."""
        for number in count(1):
            path = folder / (f"{stem}{suffix}" if number == 1 else f"{stem}_{number}{suffix}")
            is_free = not os.path.lexists(path) and path not in self.drafts
            if not path.with_suffix("").exists() and (is_free or self._holds(path, text)):
                break
        self.put(path, text)
        return path

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """All that a failed attempt has drafted is dropped."""
        drafts, removed = dict(self.drafts), set(self._removed)
        try:
            yield
        except Exception:
            self.drafts.clear()  # Workspaces hold this very dict.
            self.drafts.update(drafts)
            self._removed = removed
            raise

    @property
    def changed(self) -> list[Path]:
        return list(filter(self._is_changed, self.drafts))

    def diffs(self, paths: Iterable[Path] | None = None) -> Iterator[str]:
        for path in self.changed if paths is None else paths:
            old, name = self._originals[path], short_path(path)
            old_name = "/dev/null" if old.data is None else name
            before, after = _lines(old.text), _lines(self.drafts[path])
            new_name = "/dev/null" if path in self._removed else name
            yield "\n".join(difflib.unified_diff(before, after, old_name, new_name, lineterm=""))

    def write(self) -> None:
        """Write every changed file, or none. If the process is killed, the next command undoes what it had written."""
        files: dict[Path, bytes | None] = {}
        first_names: dict[str, Path] = {}
        reasons = []
        for path in sorted(self.changed, key=self._writing_order):
            try:
                data = self._checked_bytes(path)
            except PatchError as reason:
                reasons.append(str(reason))
                continue
            first = first_names.setdefault(os.path.realpath(path), path)
            if files.setdefault(first, data) != data:
                reasons.append(f"{short_path(path)} and {short_path(first)} are one file, with two different changes")
        if reasons:
            raise PatchError("\n".join(reasons))
        if files:
            journal.write_together(files)

    def _checked_bytes(self, path: Path) -> bytes | None:
        """What the file is to hold, or None if it is to go."""
        original, text, is_removal = self._originals[path], self.drafts[path], path in self._removed
        on_disk = path.read_bytes() if path.exists() else None
        if on_disk != original.data:
            raise PatchError(f"{short_path(path)} changed in the meantime, so nothing was written")
        reason = file_text.against_replacing(path, is_removal=is_removal) or file_text.against_text(
            path, text, original
        )
        if reason:
            raise PatchError(f"nothing was written, because {short_path(path)} {reason}")
        return None if is_removal else encode(path, text, original)

    def _is_changed(self, path: Path) -> bool:
        original = self._originals[path]
        if path in self._removed:
            return original.data is not None
        return original.data is None or self.drafts[path] != original.text

    def _holds(self, path: Path, text: str) -> bool:
        try:
            return (path in self.drafts or path.is_file()) and self.read(path) == with_lf(text)
        except PatchError:
            return False

    def _writing_order(self, path: Path) -> int:
        """New code, then manifests, then old code, so that no manifest ever names code that is not there."""
        if not is_python(path):
            return 1
        is_new = self._originals[path].data is None
        return 0 if is_new else 2

    def _original(self, path: Path) -> FileText:
        if path not in self._originals:
            self._originals[path] = decode(path, path.read_bytes()) if path.exists() else FileText()
        return self._originals[path]


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []
