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
from importlib.util import MAGIC_NUMBER, decode_source
from pathlib import Path
from types import CodeType
from typing import NamedTuple

from mlu_patcher import syntax
from mlu_patcher.cache_folder import EDITS, cache_folder
from mlu_patcher.editing.outcomes import EditOutcome, cache_key
from mlu_patcher.manifest.patch import Patch

_ENTRY = "compiled"
_PACKAGE = Path(__file__).parent.parent.parent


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
    inputs = (_editor_version(), root, upstream.relative_file, cache_key(patches), [p in to_track for p in patches])
    key = hashlib.sha256(ascii(inputs).encode() + upstream.data).hexdigest()[:24]
    if edition := _load(os.path.join(root, key)):
        return edition
    folder = _writable_folder(root, key)
    edition = _make(upstream, patches, to_track, os.path.join(folder, upstream.relative_file))
    if not any(outcome.refusal for outcome in edition.outcomes):  # A refusal may name lines of other manifests.
        _store(edition, folder)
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


def _load(folder: str) -> Edition | None:
    with suppress(OSError), open(os.path.join(folder, _ENTRY), "rb", buffering=0) as stream:
        checksum, data = stream.read(4), stream.readall()
        if data and checksum == zlib.crc32(data).to_bytes(4, "big") and _is_trusted(os.fstat(stream.fileno())):
            file, text, code, outcomes, tracked = marshal.loads(data)
            if os.path.getsize(file) == len(text):
                return Edition(file, text, code, list(map(EditOutcome.from_data, outcomes)), tracked)
    return None


def _store(edition: Edition, folder: str) -> None:
    """Each file appears whole, and processes that write at the same time write the same."""
    from mlu_patcher.files import write_atomically

    data = marshal.dumps((*edition[:3], [outcome.as_data() for outcome in edition.outcomes], edition.tracked))
    with suppress(OSError):
        write_atomically(Path(edition.file), edition.encoded_text)
        write_atomically(Path(folder, _ENTRY), zlib.crc32(data).to_bytes(4, "big"), data)


def _is_trusted(entry: os.stat_result) -> bool:
    """It holds code, and a cache can be shared with other users."""
    return not hasattr(os, "geteuid") or entry.st_uid in (os.geteuid(), 0)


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


@cache
def _editor_version() -> str:
    """Compiled code is only good for the Python, and the code of ours, that made it."""
    folders = [_PACKAGE / "editing", _PACKAGE / "editing" / "places"]
    files = [file.path for folder in folders for file in os.scandir(folder) if file.name.endswith(".py")]
    files += [
        __file__,
        *(os.path.join(_PACKAGE, name) for name in ("syntax.py", "manifest/snippets.py", "manifest/fit.py")),
    ]
    stamps = [(status.st_size, status.st_mtime_ns) for status in map(os.stat, sorted(files))]
    return repr((MAGIC_NUMBER, sys.implementation.cache_tag, sys.flags.optimize, stamps))
