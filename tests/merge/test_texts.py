"""The merge for variants, where lines would merge and the code would be wrong."""

import pytest

from mlu_patcher.merge.planning import MergeConflict
from mlu_patcher.merge.texts import merge
from tests.merge.test_merging import function

# Upstream as it was, the copy, upstream as it is, and words from the reason.
CONFLICTS = {
    "a removed variable": ("t = g(a)\nh()\nreturn 1", "t = g(a)\nh()\nreturn t", "h()\nreturn 1", "`t` without"),
    "a renamed variable": ("t = g(a)\nreturn t", "t = g(a)\nown(t)\nreturn t", "u = g(a)\nreturn u", "`t` without"),
    "the copy's new name": ("t = g(a)\nh()", "own = g(a)\nh()", "t = g(a)\nh()\nh(t)", "`t` without"),
    "the copy's variable": ("g()\nh()", "n = 7\ng(n)\nh()", "g()\nh()\nn = 100", "a variable of your own"),
    "a loop's variable": (
        "for i in a:\n    g()",
        "i = 0\nfor i in a:\n    g(i)",
        "for _ in a:\n    g()",
        "what `i` holds",
    ),
    "an import": (
        "from math import floor as r",
        "from math import floor as r, pi",
        "from math import ceil as r",
        "both changed",
    ),
    "a dropped part": ("g()\nh()\nk()", "g()\nk()", "g()\nh(1)\nk()", "has dropped"),
}


@pytest.mark.parametrize("case", CONFLICTS)
def test_what_needs_a_person(case):
    *texts, words = CONFLICTS[case]
    with pytest.raises(MergeConflict, match=words):
        merge(*map(function, texts))


def test_a_dropped_call_does_not_come_back_when_upstream_moves_it():
    base, ours, theirs = map(function, ("g()\nx = 2\nreturn x", "x = 2\nreturn x", "x = 2\ng()\nreturn x"))
    assert merge(base, ours, theirs) == ours
