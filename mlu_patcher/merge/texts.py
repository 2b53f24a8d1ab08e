"""Merging whole texts, and telling whether a copy has upstream's change already."""

from mlu_patcher.merge.merger import Merger
from mlu_patcher.merge.own_lines import kept_removals, require_independent
from mlu_patcher.merge.planning import MergeConflict
from mlu_patcher.merge.statements import Statement, standing_alone, whole_module
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.scopes import global_names


def merge(base: str, ours: str, theirs: str) -> str:
    """Of three texts with no margin. Raises MergeConflict where a person is needed."""
    try:
        old, mine, new = map(whole_module, (base, ours, theirs))
        merger = Merger(old, mine, new)
        merger.whole_text()
        merged = mine.source.spliced(merger.splices)
        lost = global_names(merged) - global_names(ours) - global_names(theirs)
    except syntax.UNPARSABLE as error:
        raise MergeConflict(f"the merged code would not parse: {getattr(error, 'msg', error)}") from None
    if merger.dropped_changes:
        raise MergeConflict(
            f"part of upstream's change, `{merger.dropped_changes[0]}`, is in code that your copy has dropped"
        )
    if lost:
        raise MergeConflict(f"the merged code would use `{min(lost)}` without setting it")
    if all(isinstance(node, syntax.Function) for node in mine.node.body):
        for versions in zip(*(syntax.parse(text).body for text in (base, ours, theirs, merged)), strict=False):
            require_independent(*versions)
    return merged


def is_merged_already(base: str, ours: str, theirs: str) -> bool:
    """Of three functions: whether taking the change out of the copy, and merging it again, gives the copy back."""
    try:
        old, mine, new = map(standing_alone, (base, ours, theirs))
        if kept_removals(old.node, mine.node, new.node):  # Else one more of them could be put in and taken out.
            return False
        without = _merged_function(new, mine, old)
        return without.key != mine.key and _merged_function(old, without, new).key == mine.key
    except (MergeConflict, *syntax.UNPARSABLE):
        return False


def _merged_function(base: Statement, ours: Statement, theirs: Statement) -> Statement:
    merger = Merger(base, ours, theirs)
    merger.function()
    if merger.dropped_changes:
        raise MergeConflict("the copy lacks a part that has changed")
    return standing_alone(ours.source.spliced(merger.splices)[ours.source.start_of_line(ours.start) :])
