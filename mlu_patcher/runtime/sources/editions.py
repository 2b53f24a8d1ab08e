"""A module's source with some patches' edits in it, compiled, through a cache that processes share.

vLLM's own files and their `.pyc` are never written. An edition is a file of its own in the cache, and its code names
that file, so that every tool which reads source by a frame's file name shows what runs.
"""

import atexit
import hashlib
import marshal
import os
import sys
import zlib
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import decode_source
from types import CodeType
from typing import NamedTuple

from mlu_patcher import syntax
from mlu_patcher.cache_entries import CacheEntry, code_stamp, name_for
from mlu_patcher.cache_folder import EDITS, cache_folder
from mlu_patcher.editing.outcomes import EditOutcome, cache_key, using_variable
from mlu_patcher.manifest.patch import Patch

_ENTRY = "compiled"


class Upstream(NamedTuple):
    """A module as its package has it."""

    name: str
    file: str
    data: bytes

    def text(self) -> str:
        return decode_source(self.data)

    @property
    def relative_file(self) -> str:
        depth = self.name.count(".") + 1 + self.file.endswith("__init__.py")
        return os.sep.join(self.file.split(os.sep)[-depth:])


class Edition(NamedTuple):
    """Its text and code are unpacked only when they are asked for. Most processes never read the text."""

    file: str
    encoded_text: bytes
    marshalled_code: bytes
    outcomes: list[EditOutcome]  # One for each patch.
    tracked: list[bool]  # For each patch: whether its target notes that it is called.

    def text(self) -> str:
        return self.encoded_text.decode()

    def code(self) -> CodeType:
        code: CodeType = marshal.loads(self.marshalled_code)
        return code


def edition_of(upstream: Upstream, patches: Sequence[Patch], to_track: Collection[Patch]) -> Edition:
    """Raises what the parser does if upstream's own source is no Python."""
    root = os.path.abspath(os.path.join(cache_folder(), EDITS))
    tracked = [using_variable(patch) if patch in to_track else None for patch in patches]  # The text calls on these.
    inputs = (code_stamp(), sys.flags.optimize, root, upstream.relative_file, cache_key(patches), tracked)
    name = name_for(inputs, hashlib.sha256(upstream.data).digest())
    # The same edits in another manifest give the same file, but a remark may name their ids and lines.
    places = ascii([(patch.full_id, [edit.location for edit in patch.edits]) for patch in patches]).encode()
    sources = [upstream.file, *{str(patch.manifest) for patch in patches}]
    if edition := _load(CacheEntry(os.path.join(root, name, _ENTRY), places, sources)):
        return edition
    folder = _writable_folder(root, name)
    edition = _make(upstream, patches, to_track, os.path.join(folder, upstream.relative_file))
    refusals = "".join(str(outcome.refusal or "") for outcome in edition.outcomes)
    # One that names a manifest does so from the working directory.
    if not any(patch.manifest.name in refusals for patch in patches):
        _store(edition, CacheEntry(os.path.join(folder, _ENTRY), places, sources))
    return edition


def _make(upstream: Upstream, patches: Sequence[Patch], to_track: Collection[Patch], file: str) -> Edition:
    from mlu_patcher.editing.engine import ModuleEditor  # A start that finds all in the cache does without it.

    with syntax.without_collecting():
        editor = ModuleEditor(upstream.text(), file)
        outcomes = editor.apply_all(patches)
        tracked = [patch in to_track and editor.track_calls(patch) for patch in patches]
        code, outcomes = editor.to_run(patches, outcomes)
        edition = Edition(file, editor.source.text.encode(), marshal.dumps(code), outcomes, tracked)
        del editor  # Before the collector would have to look at its trees.
    return edition


def _load(entry: CacheEntry) -> Edition | None:
    if stored := entry.read():
        file, checksum, code, outcomes, tracked = marshal.loads(stored)
        with suppress(OSError), open(file, "rb", buffering=0) as stream:
            if zlib.crc32(text := stream.readall()) == checksum:
                return Edition(file, text, code, list(map(EditOutcome.from_data, outcomes)), tracked)
    return None


def _store(edition: Edition, entry: CacheEntry) -> None:
    """Each file appears whole, and processes that write at the same time write the same text."""
    file, text, code, outcomes, tracked = edition
    data = marshal.dumps((file, zlib.crc32(text), code, [outcome.as_data() for outcome in outcomes], tracked))
    entry.write(data, beside=(file, text))


def _writable_folder(root: str, key: str) -> str:
    """In the cache, or else one that lasts as long as this process. With neither, the text is only in memory."""
    folder = os.path.join(root, key)
    with suppress(OSError):
        os.makedirs(folder, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    with suppress(OSError):
        return os.path.join(_private_root(), key)
    return folder


@cache
def _private_root() -> str:
    import shutil
    import tempfile

    root, owner = tempfile.mkdtemp(prefix="mlu-patcher-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # Not in a forked child, whose parent still needs it.
            shutil.rmtree(root, ignore_errors=True)

    return root
