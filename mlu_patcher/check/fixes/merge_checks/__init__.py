"""The reasons to refuse a merge whose syntax goes together. One module for each kind."""

from functools import lru_cache
from typing import NamedTuple

from mlu_patcher.analysis.code import statements_of
from mlu_patcher.analysis.copies import Stale
from mlu_patcher.pycode.attributes import AttributeUse, attribute_uses


class Merge(NamedTuple):
    """One merge. Each text is a whole function, class or file, with no margin."""

    stale: Stale
    before: str
    after: str
    base: str
    theirs: str


@lru_cache(maxsize=256)
def uses_in(text: str) -> list[AttributeUse]:
    """The attributes that a definition or a file reads and sets."""
    return list(attribute_uses(statements_of(text.split("\n"))))


def on_self(text: str, *, is_write: bool) -> set[str]:
    return {use.name for use in uses_in(text) if use.owner == "self" and use.is_write == is_write}
