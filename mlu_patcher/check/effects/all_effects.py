"""Findings about a patch that would go in, but do less or more than it seems to."""

from collections.abc import Callable, Iterator

from mlu_patcher.check.effects import borrowed, classes, methods, records, used_early
from mlu_patcher.check.effects.facts import PatchFacts
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.targets import owner_of
from mlu_patcher.check.workspace import Workspace
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.source.read.symbols import Symbol

_RULES: tuple[Callable[[PatchFacts], Iterator[Finding]], ...] = (
    classes.findings,
    records.findings,
    methods.findings,
    used_early.findings,
    borrowed.findings,
)


def findings(patch: Patch, target: Symbol | None, workspace: Workspace) -> Iterator[Finding]:
    owner = owner_of(patch.target, workspace).symbol
    if owner is None:
        return
    replacement = workspace.own_code(patch.replacement, patch).symbol if patch.replacement else None
    facts = PatchFacts(patch, workspace, owner, target, replacement)
    for rule in _RULES:
        yield from rule(facts)
