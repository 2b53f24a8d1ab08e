"""One module that has edits: which of them it runs with, and changing that after it has run."""

import ast
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from importlib.machinery import SourceFileLoader
from typing import TYPE_CHECKING, Any, NamedTuple

from mlu_patcher.editing.outcomes import EditOutcome, Remark, Site, never_run
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.objects.modules import Variables
from mlu_patcher.runtime.refusal import describe
from mlu_patcher.runtime.sources import shown_text
from mlu_patcher.runtime.sources.editions import Edition, Upstream, edition_of
from mlu_patcher.runtime.sources.live import foreign_name, value_at
from mlu_patcher.runtime.sources.witness import Witness

if TYPE_CHECKING:
    from mlu_patcher.runtime.sources.in_place import History

_UNREADABLE = (SyntaxError, ValueError, RecursionError, MemoryError)


class NoSource(Exception):
    """Why the module's source cannot be edited."""


class Intruder(NamedTuple):
    value: Any
    name: str


class EditedModule:
    def __init__(self, name: str, loader: Any, wants_tracking: Callable[[Patch], bool]) -> None:
        # Other import hooks stand in for a loader too, and pass on what they do not handle.
        self._loader: Any = getattr(getattr(loader, "get_source", None), "__self__", None)
        if not isinstance(self._loader, SourceFileLoader):
            raise NoSource(f"`{name}` is not loaded from a Python source file")
        try:
            self.upstream = Upstream(name, self._loader.path, self._loader.get_data(self._loader.path))
        except OSError as error:
            raise NoSource(f"the source of `{name}` cannot be read: {describe(error)}") from error
        self.name = name
        self.scope: Variables = {}
        self.patches: dict[Patch, EditOutcome] = {}  # Those in force, in order.
        self.tracked: list[Patch] = []
        self.late: set[Patch] = set()
        self._wants_tracking = wants_tracking
        self._request: object = self._request_for([])
        self._editions: dict[object, Edition] = {}
        self._ran_as = (self.upstream.text, self.upstream.file)
        self._history: History | None = None
        self._made: dict[tuple[str, ...], Any] = {}  # What the edited definitions were when the module ended.
        self._ran_with: Sequence[Patch] = ()
        self._witness = Witness(())

    @property
    def file_that_ran(self) -> str:
        return self._ran_as[1]

    def reuse_editions_of(self, other: "EditedModule") -> None:
        if other.upstream.data == self.upstream.data:
            self._editions = other._editions

    def is_running_with(self, patches: Sequence[Patch]) -> bool:
        return self._request == self._request_for(patches)

    def first_refusal(self, patches: Sequence[Patch]) -> tuple[Patch, Remark] | None:
        try:
            edition = self._edition(patches)
        except _UNREADABLE as error:
            return patches[0], Remark("edit-missing", f"`{self.name}` does not compile as it is: {describe(error)}")
        for patch, outcome in zip(patches, edition.outcomes, strict=True):
            if outcome.refusal:
                return patch, outcome.refusal
        for patch, outcome in zip(patches, edition.outcomes, strict=True):
            is_new = patch not in self.patches and patch not in self._ran_with
            if is_new and (remark := never_run(outcome.sites, partial(self._why_not_late, edition))):
                return patch, remark
        return None

    def run_with(self, patches: Sequence[Patch]) -> None:
        """Before the module runs. A loader serves one module, and this one now gives the edited code."""
        edition = self._edition(patches)
        witness = self._witness = Witness(site for outcome in edition.outcomes for site in outcome.sites)
        vars(self._loader).update(
            get_code=lambda _: witness.watching(edition.code()), get_source=lambda _: edition.text()
        )
        shown_text.show(self.upstream.file, edition.text)
        self._ran_as, self._ran_with = (edition.text, edition.file), patches
        self._adopt(edition, patches)

    def tree_to_run(self) -> ast.Module:
        """For `python -m`, which compiles the module itself."""
        from mlu_patcher.editing.sites import reporting  # Most processes need none of the editor.
        from mlu_patcher.editing.text import Source

        source = Source(self._ran_as[0]())
        return reporting(source, [site for one in self.patches.values() for site in one.sites]) or source.tree

    def note_what_it_made(self) -> None:
        self._made = {path: value_at(self.scope, path) for patch in self.patches for path in self._paths_of(patch)}

    def never_run(self) -> Iterator[tuple[Patch, Remark]]:
        """Once the module has run: the patches with an edit that nothing in it has."""
        self._witness.take_notes(self.scope)
        for patch, outcome in self.patches.items():
            if remark := never_run(outcome.sites, partial(self._witness.why_not, scope=self.scope)):
                yield patch, remark

    def obstacle_to(self, patches: Sequence[Patch]) -> str | None:
        """Why the module, which has run, cannot go on with these patches in place of its own."""
        if refused := self.first_refusal(patches):
            return f"`{refused[0].full_id}` would then fail: {refused[1].message}"
        edition = self._edition(patches)
        return self._changes().obstacle_to(edition.text(), edition.file)

    def why_lasting(self, leaving: Collection[Patch]) -> dict[Patch, str]:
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
        """Where there is no obstacle. `before` runs when the patches are known, and before their code can."""
        edition = self._edition(patches)
        self.late.update(patch for patch in patches if patch not in self.patches and patch not in self._ran_with)
        self._adopt(edition, patches)
        before()
        self._changes().change_to(edition.text(), edition.file)

    def intruders(self, patch: Patch) -> list[Intruder]:
        """What has taken the place of the functions and classes that the patch changes, and does not lead to them."""
        found = ((path, value_at(self.scope, path)) for path in self._paths_of(patch))
        changed = (value for path, value in found if value is not self._made.get(path))
        return [Intruder(value, name) for value in changed if (name := foreign_name(value, self.scope))]

    def _why_not_late(self, edition: Edition, site: Site) -> str:
        if self.scope and site.function and self._changes().lacks_function(edition.text(), edition.file, site.heading):
            return f"the module has run, and has no function from that definition of `{'.'.join(site.function)}`"
        return ""

    def _paths_of(self, patch: Patch) -> list[tuple[str, ...]]:
        touched = self.patches[patch].touched if patch in self.patches else ()
        return list(filter(None, dict.fromkeys([patch.target.path, *touched])))

    def _request_for(self, patches: Sequence[Patch]) -> object:
        return tuple((patch, self._wants_tracking(patch)) for patch in patches)

    def _edition(self, patches: Sequence[Patch]) -> Edition:
        request = self._request_for(patches)
        if request not in self._editions:
            edition = edition_of(self.upstream, patches, list(filter(self._wants_tracking, patches)))
            self._editions = {request: edition}  # The last is asked for again and again, and the others are on disk.
        return self._editions[request]

    def _adopt(self, edition: Edition, patches: Sequence[Patch]) -> None:
        shown_text.show(edition.file, edition.text)
        self._request = self._request_for(patches)
        self.patches = dict(zip(patches, edition.outcomes, strict=True))
        self.tracked = [patch for patch, is_tracked in zip(patches, edition.tracked, strict=True) if is_tracked]

    def _changes(self) -> "History":
        from mlu_patcher.runtime.sources.in_place import History  # Most processes need none of it.

        text, file = self._ran_as
        self._history = self._history or History(self.scope, text(), file)
        return self._history
