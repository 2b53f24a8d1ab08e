"""Whether a copy has upstream's change already, though its own edits lie right beside that."""

from mlu_patcher.merge.merger import Merger
from mlu_patcher.merge.planning import MergeConflict
from mlu_patcher.merge.statements import Statement, standing_alone
from mlu_patcher.pycode import syntax


def is_merged_already(base: str, ours: str, theirs: str) -> bool:
    """Of three functions: whether taking the change out of the copy, and merging it again, gives the copy back."""
    try:
        old, mine, new = map(standing_alone, (base, ours, theirs))
        without = _merged(new, mine, old)
        return without.key != mine.key and _merged(old, without, new).key == mine.key
    except (MergeConflict, *syntax.UNPARSABLE):
        return False


def _merged(base: Statement, ours: Statement, theirs: Statement) -> Statement:
    merger = Merger(base, ours, theirs)
    merger.function()
    if merger.moot:
        raise MergeConflict("the copy lacks a part that has changed")
    return standing_alone(ours.source.spliced(merger.splices)[ours.source.start_of_line(ours.start) :])
