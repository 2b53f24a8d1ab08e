"""One module that has edits: which of them it runs with, and changing that after it has run."""

from collections.abc import Callable, Collection, Sequence
from importlib.machinery import SourceFileLoader
from types import FunctionType
from typing import TYPE_CHECKING, Any

from mlu_patcher.editing.outcomes import Outcome, Remark
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.objects.descriptors import functions_beneath, inner
from mlu_patcher.runtime.objects.modules import Variables
from mlu_patcher.runtime.objects.places import MISSING
from mlu_patcher.runtime.refusal import describe
from mlu_patcher.runtime.sources import shown_text
from mlu_patcher.runtime.sources.editions import Edition, Upstream, edition_of
from mlu_patcher.runtime.sources.live import links_from, value_at

if TYPE_CHECKING:
    from mlu_patcher.runtime.sources.in_place import History

_UNREADABLE = (ImportError, SyntaxError, ValueError, RecursionError, MemoryError)


class NoSource(Exception):
    """Why the module's source cannot be edited."""


class EditedModule:
    def __init__(self, name: str, loader: Any, wants_tracking: Callable[[Patch], bool]) -> None:
        # Other import hooks stand in for a loader too, and pass on what they do not handle.
        self._loader: Any = getattr(getattr(loader, "get_source", None), "__self__", None)
        if not isinstance(self._loader, SourceFileLoader):
            raise NoSource(f"`{name}` is not loaded from a Python source file")
        try:
            self.upstream = Upstream(name, self._loader.path, SourceFileLoader.get_source(self._loader, name) or "")
        except _UNREADABLE as error:
            raise NoSource(f"the source of `{name}` cannot be read: {describe(error)}") from error
        self.name = name
        self.scope: Variables = {}
        self.patches: dict[Patch, Outcome] = {}  # Those in force, in order.
        self.tracked: list[Patch] = []
        self.late: set[Patch] = set()
        self._wants_tracking = wants_tracking
        self._request: object = self._request_for([])
        self._editions: dict[object, Edition] = {}
        self._ran_as = (self.upstream.text, self.upstream.file)
        self._history: History | None = None
        self._made: dict[Patch, Any] = {}  # What each patch's target was when the module ended.

    @property
    def file_that_ran(self) -> str:
        return self._ran_as[1]

    def is_running_with(self, patches: Sequence[Patch]) -> bool:
        return self._request == self._request_for(patches)

    def warnings_about(self, patch: Patch) -> list[Remark]:
        return [remark for remark in self.patches[patch].warnings if remark.code not in patch.ignore]

    def first_refusal(self, patches: Sequence[Patch]) -> tuple[Patch, Remark] | None:
        try:
            outcomes = self._edition(patches).outcomes
        except _UNREADABLE as error:
            return patches[0], Remark("edit-missing", f"`{self.name}` does not compile as it is: {describe(error)}")
        refusals = ((patch, outcome.refusal) for patch, outcome in zip(patches, outcomes, strict=True))
        return next(((patch, remark) for patch, remark in refusals if remark), None)

    def run_with(self, patches: Sequence[Patch]) -> None:
        """Before the module runs. A loader serves one module, and this one now gives the edited code."""
        edition = self._edition(patches)
        vars(self._loader).update(get_code=lambda _: edition.code, get_source=lambda _: edition.text)
        shown_text.show(self.upstream.file, edition.text)
        self._ran_as = (edition.text, edition.file)
        self._adopt(edition, patches)

    def note_what_it_made(self) -> None:
        self._made = {patch: self.value_of(patch) for patch in self.patches}

    def obstacle_to(self, patches: Sequence[Patch]) -> str | None:
        """Why the module, which has run, cannot go on with these patches in place of its own."""
        if refused := self.first_refusal(patches):
            return f"`{refused[0].full_id}` would then fail: {refused[1].message}"
        edition = self._edition(patches)
        return self._changes().obstacle_to(edition.text, edition.file)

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
        self.late.update(patch for patch in patches if patch not in self.patches and patch not in self._made)
        self._adopt(edition, patches)
        before()
        self._changes().change_to(edition.text, edition.file)

    def intruder(self, patch: Patch) -> str | None:
        """The function that has taken the place of the patch's target, and that does not lead to it."""
        found = self.value_of(patch)
        functions = functions_beneath(inner(found))
        if not functions or found is self._made.get(patch):
            return None
        if any(type(link) is FunctionType and link.__globals__ is self.scope for link in links_from(found)):
            return None
        return f"`{functions[0].__globals__.get('__name__')}.{functions[0].__code__.co_name}`"

    def value_of(self, patch: Patch) -> Any:
        return MISSING if patch.target.is_module else value_at(self.scope, patch.target.path)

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

        self._history = self._history or History(self.scope, *self._ran_as)
        return self._history
