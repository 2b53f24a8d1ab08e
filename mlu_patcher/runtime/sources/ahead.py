"""Matching edits at start-up, so that one in a module which loads later does not wait for a request to fail."""

from collections.abc import Iterator, Sequence

from mlu_patcher.editing.outcomes import Remark
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.slots.selection import Selection
from mlu_patcher.runtime.sources.edited_module import EditedModule


def certain_refusal(
    module: EditedModule, planned: Sequence[Patch], selection: Selection
) -> tuple[Patch, Remark] | None:
    """An edit that fails whatever the other patches' predicates will say, since those are asked when the module loads.

    Its own predicate has yet to be asked.
    """
    ledger = selection.ledger
    overrides = ledger.plan.relations.overrides
    may_give_way = {earlier for later in filter(ledger.applies, overrides) for earlier in overrides[later]}
    patches = [patch for patch in planned if ledger.applies(patch) and patch not in may_give_way]
    for trial, subjects in _trials(patches, [patch for patch in patches if selection.is_decided(patch)]):
        refused = module.first_refusal(trial)
        if refused is None or refused[0] not in subjects:
            continue
        with_all = [patch for patch in planned[: planned.index(refused[0]) + 1] if ledger.applies(patch)]
        if set(with_all) <= set(trial) or module.first_refusal(with_all):
            return refused
    return None


def _trials(patches: list[Patch], decided: list[Patch]) -> Iterator[tuple[list[Patch], list[Patch]]]:
    """Each list of patches to try together, with those that it is about."""
    if decided:
        yield decided, decided
    by_condition: dict[object, list[Patch]] = {}
    for patch in (patch for patch in patches if patch not in decided):
        by_condition.setdefault((*patch.predicates, *patch.needs), []).append(patch)
    for group in by_condition.values():
        yield [patch for patch in patches if patch in decided or patch in group], group
