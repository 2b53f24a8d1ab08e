"""Reasons to leave a file alone: replacing it would lose something, or its new text is broken."""

import os
import re
import stat
import warnings
from pathlib import Path

from mlu_patcher import syntax
from mlu_patcher.authoring.file_text import FileText, is_python
from mlu_patcher.manifest import document
from mlu_patcher.manifest.discovery import SUFFIXES
from mlu_patcher.manifest.problems import ManifestError, Problem, short_path

_CONFLICT = re.compile(r"^<{7} .*^={7}$.*^>{7} ", re.MULTILINE | re.DOTALL)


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
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                compile(text, path.name, "exec", dont_inherit=True)
        except syntax.UNPARSABLE as error:
            return str(error)
    elif path.suffix.lower() in SUFFIXES:
        problems: list[Problem] = []
        try:
            document.parse(text, path, problems)
        except ManifestError as error:
            problems = list(error.problems)
        if problems:
            return problems[0].message
    return None
