"""A new default for which `LLM()`, the command line or a request passes a value of its own."""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from mlu_patcher import syntax
from mlu_patcher.check.effects.as_edit import as_python, as_yaml, own_name
from mlu_patcher.check.effects.defaults.calls import Calls, Holder
from mlu_patcher.check.effects.defaults.origins import Slot, field_of
from mlu_patcher.check.effects.defaults.tracing import NEW_VALUE, Shadow, Trace
from mlu_patcher.check.findings import Finding, Related, listed
from mlu_patcher.check.targets import owner_of
from mlu_patcher.check.workspace import Workspace, is_vllm
from mlu_patcher.editing.outcomes import Default, using_variable
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.source.cache import remember


class ShadowedDefaults:
    def __init__(self, workspace: Workspace, patches: Sequence[Patch]) -> None:
        """`workspace` has the edits of `patches` in it."""
        self._workspace = workspace
        self._setting_names = [patch for patch in patches if not patch.shapes_module]
        self._notes: dict[str, Patch] = {}  # Each goes to the first patch that it concerns.

    def of_field(self, patch: Patch) -> Iterator[Finding]:
        """For a patch that sets a name, if that is a field's."""
        action, target = patch.action, patch.target
        if action.installs and not action.creates_target and target.key is None and len(target.path) > 1:
            cls = owner_of(target, self._workspace).symbol
            if cls and field_of(Calls(self._workspace.resolver), cls, target.name):
                reference = patch.replacement
                using = {own_name(reference): str(reference)} if reference and not action.decorates else {}
                code = next(iter(using), "YOUR_VALUE") if reference else as_python(patch.value)
                yield from self._findings(patch, Slot(Holder(cls.module, cls.path), target.name), code, using)

    def of_edits(self, patch: Patch, defaults: Sequence[Default]) -> Iterator[Finding]:
        for owner, name, code in defaults:
            using = {name: str(one) for name, one in patch.using if f"{using_variable(patch)}.{name}" in code}
            slot = Slot(Holder(patch.target.module, tuple(owner)), name)
            yield from self._findings(patch, slot, code.replace(f"{using_variable(patch)}.", ""), using)

    def _findings(self, patch: Patch, slot: Slot, code: str, using: dict[str, str]) -> Iterator[Finding]:
        shadows = [one for one in self._unedited(slot) if not _is_same(one.code, code) and not self._is_set(one, slot)]
        default = f"the new default of `{slot.name}`"
        for shadow in filter(lambda shadow: shadow.code, shadows):
            message = f"{default} does not arrive through {shadow.caller}, which passes its own `{shadow.code}`"
            fix = as_yaml(shadow.target, using, find=shadow.find, replace=shadow.replace.replace(NEW_VALUE, code))
            where = Related("passed from", self._workspace.resolver.location(_module(shadow), shadow.line))
            yield Finding("no-effect", message, f"add this patch: {fix}", related=(where,))
        if computing := [shadow.caller.strip("`") for shadow in shadows if not shadow.code]:
            message = f"{default} does not apply where the value is computed: in {listed(dict.fromkeys(computing))}"
            if self._notes.setdefault(message, patch) is patch:
                yield Finding("no-effect", message, "edit that code too, if it should", own_severity="note")

    def _unedited(self, slot: Slot) -> list[Shadow]:
        """Those of upstream's that the edits leave as they are."""
        if not is_vllm(slot.holder.module):
            return []
        upstream = self._workspace.upstream
        stock, read = _traced(upstream, slot)
        edited = [text for one in read if (text := self._workspace.resolver.text(one)) != upstream.resolver.text(one)]
        if not stock or not edited:
            return stock
        known = {shadow._replace(line=0, find="", replace="") for shadow in stock}
        shadows = _traced(self._workspace, slot, *edited)[0]
        return [shadow for shadow in shadows if shadow._replace(line=0, find="", replace="") in known]

    def _is_set(self, shadow: Shadow, slot: Slot) -> bool:
        """Whether a patch gives the caller's field a value, or the caller a replacement that speaks of the name."""
        for patch in (patch for patch in self._setting_names if patch.target.name in shadow.target):
            symbol = self._workspace.target(patch.target, patch).symbol
            if symbol is None or not f"{shadow.target}.".startswith(f"{symbol}."):
                continue
            own = self._workspace.own_code(patch.replacement, patch).symbol if patch.replacement else None
            if symbol.kind not in ("function", "class") or own is None:
                return True
            if re.search(rf"\b{slot.name}\b", "\n".join(self._workspace.resolver.lines_of(own))):
                return True
        return False


def _traced(workspace: Workspace, slot: Slot, *edited: str) -> tuple[list[Shadow], list[str]]:
    """With the modules that were read. `edited` has the texts of those that patches change."""

    def trace() -> object:
        calls = Calls(workspace.resolver)
        return Trace(calls, slot).shadows(), sorted(calls.sources)

    shadows, read = remember(("shadows", workspace.resolver.trees["vllm"].identity, repr(slot), *edited), trace)
    return [Shadow(*fields) for fields in shadows], read


def _module(shadow: Shadow) -> str:
    return shadow.target.partition(":")[0]


def _is_same(first: str, second: str) -> bool:
    with suppress(*syntax.UNPARSABLE):
        return ast.dump(syntax.parse(first)) == ast.dump(syntax.parse(second))
    return False
