"""A file's bytes as plain text, edited text as bytes in that file's own form, and the reasons to leave a file alone."""

import codecs
import difflib
import os
import re
import stat
import tokenize
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest import document
from mlu_patcher.manifest.discovery import SUFFIXES
from mlu_patcher.manifest.errors import ManifestError, ManifestProblem, short_path
from mlu_patcher.pycode import syntax

_LINE_ENDING = re.compile(r"\r\n|\r|\n")
# UTF-32 comes first, since its little-endian mark starts with that of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_CONFLICT = re.compile(r"^<{7} .*^={7}$.*^>{7} ", re.MULTILINE | re.DOTALL)


class FileText(NamedTuple):
    """A file as it was read. `data` is None if it did not exist, and `text` has LF and no byte order mark."""

    data: bytes | None = None
    text: str = ""
    mark: bytes = b""
    endings: tuple[str, ...] = ()  # One for each LF of `text`.


def is_python(path: Path) -> bool:
    return path.suffix.lower() in (".py", ".pyi")


def with_lf(text: str) -> str:
    """Python and YAML both read every line ending as LF, even inside a string."""
    return _LINE_ENDING.sub("\n", text) if "\r" in text else text


def decode(path: Path, data: bytes) -> FileText:
    mark = next((mark for mark in _BYTE_ORDER_MARKS if data.startswith(mark)), b"")
    try:
        text = data[len(mark) :].decode(_encoding(path, mark, data))
    except (SyntaxError, UnicodeError, LookupError) as error:
        raise PatchError(f"{short_path(path)} cannot be decoded: {error}") from None
    return FileText(data, with_lf(text), mark, tuple(_LINE_ENDING.findall(text)))


def encode(path: Path, text: str, original: FileText) -> bytes:
    """Bytes that read back as exactly this text."""
    name = short_path(path)
    try:
        # The new text's own declaration counts: it may have lost the old one, or be a copy of a file that has one.
        encoding = _encoding(path, original.mark, original.mark + text.encode(errors="replace"))
        data = original.mark + _with_endings_of(original, text).encode(encoding)
    except UnicodeEncodeError as error:
        character = ascii(error.object[error.start])
        raise PatchError(f"{name} cannot hold {character} in {encoding}: save it as UTF-8") from None
    except (SyntaxError, LookupError) as error:
        raise PatchError(f"{name} cannot be encoded: {error}") from None
    if decode(path, data).text != text:
        raise PatchError(f"{name} would not read back as it was written in {encoding}: save it as UTF-8")
    return data


def _encoding(path: Path, mark: bytes, data: bytes) -> str:
    if not is_python(path):
        return _BYTE_ORDER_MARKS.get(mark, "utf-8")
    if mark not in (b"", codecs.BOM_UTF8):
        raise SyntaxError(f"Python does not read {_BYTE_ORDER_MARKS[mark]}")
    # Unlike the compiler, `tokenize` wants LF, and UTF-8 in the lines that declare another encoding.
    lines = [line.decode(errors="replace").encode() + b"\n" for line in data.splitlines()[:2]]
    return tokenize.detect_encoding(iter(lines).__next__)[0].removesuffix("-sig")


def _with_endings_of(original: FileText, text: str) -> str:
    """A line that stays keeps its ending, and a new line gets the file's most common one."""
    counts = Counter(original.endings)
    usual = counts.most_common(1)[0][0] if counts else "\n"
    if len(counts) < 2:
        return text.replace("\n", usual)
    *lines, unended = text.split("\n")
    endings = [usual] * len(lines)
    matcher = difflib.SequenceMatcher(None, original.text.split("\n")[:-1], lines, autojunk=False)
    for old, new, size in matcher.get_matching_blocks():
        endings[new : new + size] = original.endings[old : old + size]
    for index in range(1, len(lines)):
        if endings[index - 1] == "\r" and not lines[index] and endings[index] == "\n":
            endings[index] = "\r"  # The two would read as one CRLF.
    return "".join(line + ending for line, ending in zip(lines, endings, strict=True)) + unended


def against_replacing(path: Path, *, is_removal: bool) -> str | None:
    """What speaks against it, as words that follow the file's name."""
    if path.is_symlink() and not path.exists():
        return "is a link to a file that does not exist"
    if path.is_symlink() and is_removal:
        return "would be removed, but is a link to a file that others may use"
    if path.exists():
        status = path.stat()
        # Root may write anything, so the mode is asked too.
        if not (status.st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH) and os.access(path, os.W_OK)):
            return "is read-only"
        if status.st_nlink > 1:
            return "has other hard links, which may or may not be meant to change: replace it with a copy"
    folder = nearest_existing(path.resolve().parent)
    if not folder.is_dir():
        return f"would be in {short_path(folder)}, which is not a folder"
    if not os.access(folder, os.W_OK):
        return "is in a read-only folder"
    return None


def against_text(path: Path, text: str, original: FileText) -> str | None:
    """A file must not stop parsing, unless it is given conflict markers for a person to resolve."""
    mistake = _mistake_in(path, text)
    if mistake is None or _CONFLICT.search(text) or _mistake_in(path, original.text):
        return None
    return f"would not parse after the change ({mistake})"


def nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.parents) if place.exists())


def _mistake_in(path: Path, text: str) -> str | None:
    if is_python(path):
        mistake = syntax.compile_error(text, path.name)
        return str(mistake) if mistake else None
    if path.suffix.lower() in SUFFIXES:
        problems: list[ManifestProblem] = []
        try:
            document.parse(text, path, problems)
        except ManifestError as error:
            problems = list(error.problems)
        if problems:
            return problems[0].message
    return None
