"""The reasons to refuse a merge whose syntax goes together. One module for each kind."""

from typing import NamedTuple

from mlu_patcher.analysis.copies import Stale


class Merge(NamedTuple):
    """One merge. Each text is a whole function, class or file, with no margin."""

    stale: Stale
    before: str
    after: str
    base: str
    theirs: str
