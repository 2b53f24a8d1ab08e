"""One module that has edits: its edited source, which edits it runs with, and changing that after it has run."""

import ast
import atexit
import hashlib
import marshal
import os
import sys
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib.machinery import SourceFileLoader
from importlib.util import decode_source
from types import CodeType
from typing import TYPE_CHECKING, Any, NamedTuple

from mlu_patcher.cache_entries import CacheEntry, code_stamp, name_for
from mlu_patcher.cache_folder import EDITS, cache_folder
from mlu_patcher.edits.outcomes import EditOutcome, EditProblem, EditSite, cache_key, never_run, using_variable
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.pycode import syntax
from mlu_patcher.runtime.objects.modules import Variables, show_source
from mlu_patcher.runtime.refusal import describe
from mlu_patcher.runtime.sources.live import RunEvidence, foreign_name, value_at

if TYPE_CHECKING:
    from mlu_patcher.runtime.sources.in_place import VersionHistory

_UNREADABLE = (SyntaxError, ValueError, RecursionError, MemoryError)

_ENTRY = "compiled"


# A module's source with some patches' edits in it, compiled, through a cache that processes share.
#
# vLLM's own files and their `.pyc` are never written. Edited source is a file in the cache, and its code names
# that file, so that every tool which reads source by a frame's file name shows what runs.


class UpstreamModule(NamedTuple):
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


class EditedSource(NamedTuple):
    """A module's edited text and code, each unpacked only when it is asked for. Most processes never read the text."""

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


def edited_source_of(upstream: UpstreamModule, patches: Sequence[Patch], to_track: Collection[Patch]) -> EditedSource:
    """The module's source with these edits, from the cache if it is there.

    Raises what the parser does if upstream's own source is no Python.
    """
    root = os.path.abspath(os.path.join(cache_folder(), EDITS))
    tracked = [using_variable(patch) if patch in to_track else None for patch in patches]  # The text calls on these.
    inputs = (code_stamp(), sys.flags.optimize, root, upstream.relative_file, cache_key(patches), tracked)
    name = name_for(inputs, hashlib.sha256(upstream.data).digest())
    # The same edits in another manifest give the same file, but a remark may name their ids and lines.
    places = ascii([(patch.full_id, [edit.location for edit in patch.edits]) for patch in patches]).encode()
    sources = [upstream.file, *{str(patch.manifest) for patch in patches}]
    if edited_source := _load(CacheEntry(os.path.join(root, name, _ENTRY), places, sources)):
        return edited_source
    folder = _writable_folder(root, name)
    edited_source = _make(upstream, patches, to_track, os.path.join(folder, upstream.relative_file))
    refusals = "".join(str(outcome.refusal or "") for outcome in edited_source.outcomes)
    # One that names a manifest does so from the working directory.
    if not any(patch.manifest.name in refusals for patch in patches):
        _store(edited_source, CacheEntry(os.path.join(folder, _ENTRY), places, sources))
    return edited_source


def _make(upstream: UpstreamModule, patches: Sequence[Patch], to_track: Collection[Patch], file: str) -> EditedSource:
    from mlu_patcher.edits.engine import ModuleEditor  # A start that finds all in the cache does without it.

    with syntax.without_collecting():
        editor = ModuleEditor(upstream.text(), file)
        outcomes = editor.apply_all(patches)
        tracked = [patch in to_track and editor.track_calls(patch) for patch in patches]
        code, outcomes = editor.to_run(patches, outcomes)
        edited_source = EditedSource(file, editor.source.text.encode(), marshal.dumps(code), outcomes, tracked)
        del editor  # Before the collector would have to look at its trees.
    return edited_source


def _load(entry: CacheEntry) -> EditedSource | None:
    if stored := entry.read():
        file, checksum, code, outcomes, tracked = marshal.loads(stored)
        with suppress(OSError), open(file, "rb", buffering=0) as stream:
            if zlib.crc32(text := stream.readall()) == checksum:
                return EditedSource(file, text, code, list(map(EditOutcome.from_data, outcomes)), tracked)
    return None


def _store(edited_source: EditedSource, entry: CacheEntry) -> None:
    """Write it to the cache. Each file appears whole, and processes that write at once write the same text."""
    file, text, code, outcomes, tracked = edited_source
    data = marshal.dumps((file, zlib.crc32(text), code, [outcome.as_data() for outcome in outcomes], tracked))
    entry.write(data, beside=(file, text))


def _writable_folder(root: str, key: str) -> str:
    """A folder in the cache, or else one that lasts as long as this process. With neither, the text stays in memory."""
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


# The module


class NoSource(Exception):
    """Why the module's source cannot be edited."""


class Overwriter(NamedTuple):
    """A function or class that has taken the place of an edited one."""

    value: Any
    name: str


class LiveEditedModule:
    """A module of this process that has edits, and the edits that are in force in it."""

    def __init__(self, name: str, loader: Any, wants_tracking: Callable[[Patch], bool]) -> None:
        # Other import hooks stand in for a loader too, and pass on what they do not handle.
        self._loader: Any = getattr(getattr(loader, "get_source", None), "__self__", None)
        if not isinstance(self._loader, SourceFileLoader):
            raise NoSource(f"`{name}` is not loaded from a Python source file")
        try:
            self.upstream = UpstreamModule(name, self._loader.path, self._loader.get_data(self._loader.path))
        except OSError as error:
            raise NoSource(f"the source of `{name}` cannot be read: {describe(error)}") from error
        self.name = name
        self.scope: Variables = {}
        self.patches: dict[Patch, EditOutcome] = {}  # Those in force, in order.
        self.tracked: list[Patch] = []
        self.late: set[Patch] = set()
        self._wants_tracking = wants_tracking
        self._request: object = self._request_for([])
        self._edited_sources: dict[object, EditedSource] = {}
        self._ran_as = (self.upstream.text, self.upstream.file)
        self._history: VersionHistory | None = None
        self._made: dict[tuple[str, ...], Any] = {}  # What the edited definitions were when the module ended.
        self._ran_with: Sequence[Patch] = ()
        self._evidence = RunEvidence(())

    @property
    def file_that_ran(self) -> str:
        return self._ran_as[1]

    def reuse_edited_sources_of(self, other: "LiveEditedModule") -> None:
        if other.upstream.data == self.upstream.data:
            self._edited_sources = other._edited_sources

    def is_running_with(self, patches: Sequence[Patch]) -> bool:
        return self._request == self._request_for(patches)

    def first_refusal(self, patches: Sequence[Patch]) -> tuple[Patch, EditProblem] | None:
        try:
            edited_source = self._edited_source(patches)
        except _UNREADABLE as error:
            return patches[0], EditProblem(
                "edit-missing", f"`{self.name}` does not compile as it is: {describe(error)}"
            )
        for patch, outcome in zip(patches, edited_source.outcomes, strict=True):
            if outcome.refusal:
                return patch, outcome.refusal
        for patch, outcome in zip(patches, edited_source.outcomes, strict=True):
            is_new = patch not in self.patches and patch not in self._ran_with
            if is_new and (remark := never_run(outcome.sites, partial(self._why_not_late, edited_source))):
                return patch, remark
        return None

    def run_with(self, patches: Sequence[Patch]) -> None:
        """Make the loader give the edited code, before the module runs. A loader serves only one module."""
        edited_source = self._edited_source(patches)
        evidence = self._evidence = RunEvidence(site for outcome in edited_source.outcomes for site in outcome.sites)
        vars(self._loader).update(
            get_code=lambda _: evidence.watching(edited_source.code()), get_source=lambda _: edited_source.text()
        )
        show_source(self.upstream.file, edited_source.text)
        self._ran_as, self._ran_with = (edited_source.text, edited_source.file), patches
        self._adopt(edited_source, patches)

    def tree_to_run(self) -> ast.Module:
        """The edited syntax tree, for `python -m`, which compiles the module itself."""
        from mlu_patcher.edits.sites import reporting  # Most processes need none of the editor.
        from mlu_patcher.pycode.text import Source

        source = Source(self._ran_as[0]())
        return reporting(source, [site for one in self.patches.values() for site in one.sites]) or source.tree

    def remember_definitions(self) -> None:
        self._made = {path: value_at(self.scope, path) for patch in self.patches for path in self._paths_of(patch)}

    def never_run(self) -> Iterator[tuple[Patch, EditProblem]]:
        """Once the module has run: the patches with an edit that nothing in it has."""
        self._evidence.read_markers(self.scope)
        for patch, outcome in self.patches.items():
            if remark := never_run(outcome.sites, partial(self._evidence.why_not, scope=self.scope)):
                yield patch, remark

    def obstacle_to(self, patches: Sequence[Patch]) -> str | None:
        """Why the module, which has run, cannot go on with these patches in place of its own."""
        if refused := self.first_refusal(patches):
            return f"`{refused[0].full_id}` would then fail: {refused[1].message}"
        edited_source = self._edited_source(patches)
        return self._changes().obstacle_to(edited_source.text(), edited_source.file)

    def why_irreversible(self, leaving: Collection[Patch]) -> dict[Patch, str]:
        """Those of these patches that it could no longer do without."""
        kept, reasons = list(self.patches), {}
        if self.obstacle_to([patch for patch in kept if patch not in leaving]):
            for patch in (patch for patch in reversed(self.patches) if patch in leaving):
                without = [other for other in kept if other is not patch]
                if reason := self.obstacle_to(without):
                    reasons[patch] = reason
                else:
                    kept = without
        return reasons

    def change_to(self, patches: Sequence[Patch], *, before: Callable[[], None]) -> None:
        """Switch to these patches, which `obstacle_to` has accepted.

        Where there is no obstacle. `before` runs when the patches are known, and before their code can.
        """
        edited_source = self._edited_source(patches)
        self.late.update(patch for patch in patches if patch not in self.patches and patch not in self._ran_with)
        self._adopt(edited_source, patches)
        before()
        self._changes().change_to(edited_source.text(), edited_source.file)

    def overwriters(self, patch: Patch) -> list[Overwriter]:
        """What has taken the place of the functions and classes that the patch changes, and does not lead to them."""
        found = ((path, value_at(self.scope, path)) for path in self._paths_of(patch))
        changed = (value for path, value in found if value is not self._made.get(path))
        return [Overwriter(value, name) for value in changed if (name := foreign_name(value, self.scope))]

    def _why_not_late(self, edited_source: EditedSource, site: EditSite) -> str:
        if (
            self.scope
            and site.function
            and self._changes().lacks_function(edited_source.text(), edited_source.file, site.heading)
        ):
            return f"the module has run, and has no function from that definition of `{'.'.join(site.function)}`"
        return ""

    def _paths_of(self, patch: Patch) -> list[tuple[str, ...]]:
        touched = self.patches[patch].touched if patch in self.patches else ()
        return list(filter(None, dict.fromkeys([patch.target.path, *touched])))

    def _request_for(self, patches: Sequence[Patch]) -> object:
        return tuple((patch, self._wants_tracking(patch)) for patch in patches)

    def _edited_source(self, patches: Sequence[Patch]) -> EditedSource:
        request = self._request_for(patches)
        if request not in self._edited_sources:
            edited_source = edited_source_of(self.upstream, patches, list(filter(self._wants_tracking, patches)))
            self._edited_sources = {
                request: edited_source
            }  # The last is asked for again and again, and the others are on disk.
        return self._edited_sources[request]

    def _adopt(self, edited_source: EditedSource, patches: Sequence[Patch]) -> None:
        show_source(edited_source.file, edited_source.text)
        self._request = self._request_for(patches)
        self.patches = dict(zip(patches, edited_source.outcomes, strict=True))
        self.tracked = [patch for patch, is_tracked in zip(patches, edited_source.tracked, strict=True) if is_tracked]

    def _changes(self) -> "VersionHistory":
        from mlu_patcher.runtime.sources.in_place import VersionHistory  # Most processes need none of it.

        text, file = self._ran_as
        self._history = self._history or VersionHistory(self.scope, text(), file)
        return self._history
