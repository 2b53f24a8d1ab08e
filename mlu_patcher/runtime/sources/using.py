"""The hidden variables through which edits' new code reaches its `using` names.

Each is a module, because `torch.compile` and Triton both follow a module's attributes. A name is loaded when the
outermost import ends, or when the new code first reads it if that is sooner.
"""

import builtins
from functools import partial
from types import ModuleType
from typing import Any

from mlu_patcher.editing.outcomes import NOTE_CALL, using_variable
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.hook.imports import NotReady
from mlu_patcher.runtime.hook.loading import Loader
from mlu_patcher.runtime.objects.modules import Variables
from mlu_patcher.runtime.refusal import Refusal
from mlu_patcher.runtime.report.calls import CallTracker
from mlu_patcher.runtime.report.ledger import Ledger


class HiddenVariables:
    def __init__(self, loader: Loader, ledger: Ledger, calls: CallTracker) -> None:
        self._loader, self._ledger, self._calls = loader, ledger, calls
        self._holders: dict[Patch, ModuleType] = {}
        self._unloaded: list[Patch] = []

    def bind(self, patch: Patch, scope: Variables, *, is_tracked: bool) -> None:
        """A variable is never taken out again, since a call that is under way may still read it."""
        if not patch.using and not is_tracked:
            return
        if patch not in self._holders:
            self._holders[patch] = ModuleType(using_variable(patch))
            vars(self._holders[patch])["__getattr__"] = partial(self._load_for_new_code, patch)
        holder = scope[using_variable(patch)] = self._holders[patch]
        # `python -m` runs a module that its package has imported already once more, out of our sight.
        vars(builtins)[using_variable(patch)] = holder
        if is_tracked:
            vars(holder).setdefault(NOTE_CALL, self._calls.noter_for(patch))
        self._unloaded.append(patch)

    def load_names(self) -> bool:
        """So that a broken one is refused at once. Returns whether any patch was dealt with."""
        waiting, self._unloaded = self._unloaded, []
        postponed = [patch for patch in waiting if not self._load_all(patch)]
        self._unloaded += postponed
        return len(postponed) < len(waiting)

    def _load_all(self, patch: Patch) -> bool:
        try:
            if self._ledger.applies(patch) and not self._ledger.fatal:
                for name, _ in patch.using:
                    self._load(patch, name)
                vars(self._holders[patch]).pop("__getattr__", None)  # Python reads a module faster without one.
        except NotReady:
            return False
        except Refusal as refusal:
            self._ledger.fail(refusal)
        return True

    def _load(self, patch: Patch, name: str) -> Any:
        names = vars(self._holders[patch])
        if name not in names:
            names[name] = self._loader.load(patch, dict(patch.using)[name], "replacement-missing")
        return names[name]

    def _load_for_new_code(self, patch: Patch, name: str) -> Any:
        reference = dict(patch.using).get(name)
        if reference is None:
            raise AttributeError(name)
        try:
            return self._load(patch, name)
        except NotReady as error:
            cause = f"import cycle: the new code needs `{name}` while vLLM is half imported, but {error}"
            refusal = Refusal(patch, None, f"{cause}; move `{reference}` to a module that imports less of vLLM")
        except Refusal as error:
            refusal = error
        self._ledger.fail(refusal)
        raise refusal.as_error()
