"""Pointing the references that a replacement saved at what lies beneath that replacement.

`references.originals` says which references those are.
"""

import sys
from types import FunctionType
from typing import Any, NamedTuple

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.hook import imports
from mlu_patcher.runtime.hook.set_modules import home_of
from mlu_patcher.runtime.objects.descriptors import has_own_name, inner
from mlu_patcher.runtime.objects.modules import helpers_of
from mlu_patcher.runtime.objects.pickling import named_copy
from mlu_patcher.runtime.references.originals import Originals, Saver, holder_of_attribute
from mlu_patcher.runtime.references.search import Holder
from mlu_patcher.runtime.targets.base import LiveTarget, with_inner


class Exchange(NamedTuple):
    holder: Holder
    before: Any
    after: Any


class Savings:
    """What we have exchanged in the modules of one patch's author, for as long as its layer is in."""

    def __init__(self, patch: Patch, beneath: Any, target: LiveTarget, originals: Originals) -> None:
        self.home = home_of(patch)
        self.exchanges: list[Exchange] = []
        self.unchangeable: list[Holder] = []
        self._patch, self._beneath, self._target, self._originals = patch, beneath, target, originals

    def collect(self, replacement: Any, lower: list["Savings"], *, helper: str | None = None) -> None:
        """In the replacement's module and its helpers, or in one `helper` that has been imported since."""
        if self.home is None or not self._target.may_be_saved():
            return
        pairs = self._target.saved_forms(self._beneath)
        for shown in self._shown_before(helper or self.home):
            pairs += with_inner(shown, self._beneath)
        instead = {id(form): other for form, other in pairs}
        forms = list({id(form): form for form, _ in pairs}.values())
        saver = Saver(replacement, self.home, self._target.place, self._target.name.module)
        if helper:
            holders = self._originals.saved_in(helper, saver, forms)
        else:
            holders = self._originals.saved_by(saver, forms, now=imports.now())
        # A helper that two patches share saved it for the first of them.
        taken = {exchange.holder.address for savings in [*lower, self] for exchange in savings.exchanges}
        for holder in holders:
            if holder.address not in taken and id(holder.value) in instead:
                self._exchange(holder, instead[id(holder.value)])

    def name_replacement(self, replacement: Any) -> Any:
        """No name leads to a closure or a lambda, so it would not pickle. A copy with a name takes its place."""
        reference, target = self._patch.replacement, self._target.name
        if type(replacement) is not FunctionType or not self.home or not reference or len(reference.path) > 1:
            return replacement
        will_be_found = (replacement.__module__, replacement.__qualname__) == (target.module, ".".join(target.path))
        holder = holder_of_attribute(sys.modules[self.home], reference.path[0])
        if will_be_found or has_own_name(replacement) or holder.value is not replacement:
            return replacement
        self._exchange(holder, named_copy(replacement, self.home, reference.path))
        return holder.value

    def redo(self) -> None:
        for holder, before, after in self.exchanges:
            if holder.value is before:
                holder.put(after)

    def undo(self) -> None:
        for holder, before, after in reversed(self.exchanges):
            if holder.value is after:
                holder.put(before)

    def _shown_before(self, module: str) -> list[Any]:
        """The values that the target has shown, but for those that `module` can have from their author."""
        layers = [layer for layer in self._target.published if callable(inner(layer.shown))]
        helpers = helpers_of(module) if layers else []
        return [layer.shown for layer in layers if layer.is_exclusive or home_of(layer.patch) not in helpers]

    def _exchange(self, holder: Holder, after: Any) -> None:
        before = holder.value
        self._target.followers.exempt.add(holder.address)
        try:
            if inner(after) is not inner(before):
                holder.put(after)
        except Exception:  # A container can refuse in any way.
            self.unchangeable.append(holder)
        else:
            self._target.followers.exempt.add(holder.address)  # A tuple that was rebuilt has another.
            self.exchanges.append(Exchange(holder, before, holder.value))
