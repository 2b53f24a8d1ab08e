"""The method that this one overrode is gone, so vLLM no longer calls it.

Likewise for an attribute that a subclass sets for its base to read.
"""

import re
from collections.abc import Iterator

from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import (
    attributes_in,
    has_unread_vllm_base,
    may_have,
    mentioned_on_self,
    vllm_ancestors,
    vllm_declarer_of,
)
from mlu_patcher.analysis.names.symbols import Scope, Symbol
from mlu_patcher.analysis.overrides import overrides_in
from mlu_patcher.analysis.project_on_release import ProjectOnRelease
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import wording
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.rule import rule
from mlu_patcher.manifest.names import Target


@rule("override-orphaned", "warning", fix=["renames"])
def find(upgrade: Upgrade) -> Iterator[Finding]:
    for file, block, _, theirs, earlier, cls in upgrade.once(overrides_in):
        is_gone = theirs is None and block.path[-1] != "__init__"
        if is_gone and earlier and not has_unread_vllm_base(upgrade.new.resolver, cls):
            gone = wording.attribute_missing(upgrade, wording.target_of(earlier), file.location(block.line))
            overrode = f"`{'.'.join(block.path[-2:])}` overrode `{wording.short(earlier)}`"
            yield gone.reworded("override-orphaned", f"{overrode}, which is gone, so vLLM no longer calls it")
    for file, block, cls in upgrade.classes:
        old = upgrade.old_at(file, block.line)
        earlier = old.symbol_of(file, block) if old else None
        if old and earlier and not has_unread_vllm_base(upgrade.new.resolver, cls):
            yield from _of_class(upgrade, old, file, cls, earlier)


def _of_class(
    upgrade: Upgrade, old: ProjectOnRelease, file: PythonFile, cls: Symbol, earlier: Symbol
) -> Iterator[Finding]:
    new = upgrade.new
    new_lines = _lines_of_bases(new, cls)
    removed_lines = _lines_of_bases(old, earlier) - new_lines
    if not removed_lines:
        return
    suspects = set(re.findall(r"\w+", "\n".join(removed_lines)))  # This only spares parsing.
    in_body = {name: line for name, line in _set_in_body(cls).items() if name in suspects}
    for name, line in (_set_on_self(new, cls, suspects) | in_body).items():
        owner = vllm_declarer_of(old.resolver, earlier, name)
        if owner is None or vllm_declarer_of(new.resolver, cls, name) or may_have(new.resolver, cls, name):
            continue
        # What a class's body sets is mostly read from outside. What is set on `self` may be for its own use.
        if name in in_body or _is_read_by_bases(old, earlier, name):
            wanted = Target(owner.module, (*owner.path, name))
            message = f"`{cls.path[-1]}` sets `{wording.short(wanted)}`, which is gone, so vLLM no longer reads it"
            gone = wording.attribute_missing(upgrade, wanted, file.location(line))
            yield gone.reworded("override-orphaned", message)


def _lines_of_bases(view: ProjectOnRelease, cls: Symbol) -> set[str]:
    return {line for base in vllm_ancestors(view.resolver, cls) for line in view.resolver.lines_of(base)}


def _set_in_body(cls: Symbol) -> dict[str, int]:
    """Each with its line."""
    scope = Scope(cls.definition.members)
    definitions = (scope.get(name)[0] for name in scope.names)
    return {one.name: one.first_line for one in definitions if one.kind in ("value", "alias")}


def _set_on_self(view: ProjectOnRelease, cls: Symbol, names: set[str]) -> dict[str, int]:
    """Those of `names`, each with the first line that sets it."""
    lines = view.resolver.lines_of(cls)
    if names.isdisjoint(mentioned_on_self(lines)):  # This spares the parsing.
        return {}
    assigned = attributes_in(lines).assigned
    return {name: cls.definition.first_line + assigned[name] for name in sorted(names & assigned.keys())}


def _is_read_by_bases(view: ProjectOnRelease, cls: Symbol, name: str) -> bool:
    bases = vllm_ancestors(view.resolver, cls)
    return any(name in attributes_in(view.resolver.lines_of(base)).read for base in bases)
