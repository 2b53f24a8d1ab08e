import ast

import pytest

from mlu_patcher.analysis.code import same_code, without_prose
from mlu_patcher.pycode.shapes import Shapes
from mlu_patcher.pycode.text import OverlapError, spliced


def test_insertions_go_before_a_replacement_that_starts_with_them():
    assert spliced("abcd", [(1, 3, "X"), (1, 1, "<"), (3, 3, ">")]) == "a<X>d"


def test_an_overlap_is_an_error_unless_the_inner_change_is_to_be_dropped():
    changes = [(0, 3, "X"), (1, 2, "y")]
    assert spliced("abcd", changes, drops_inner=True) == "Xd"
    with pytest.raises(OverlapError):
        spliced("abcd", changes)


@pytest.mark.parametrize(
    ("options", "other", "is_same"),
    [
        ({}, "def f(a: Optional[int]):\n  return (1)  # one", True),
        ({}, "def f(a: Optional[int]): return True", False),
        ({}, "def f(a: Optional[int]): 'Doc.'; return 1", False),
        ({"with_filler": False}, "def f(a: Optional[int]): 'Doc.'; pass; return 1", True),
        ({}, "def f(a: None | int): return 1", False),
        ({"annotations": "as types"}, "def f(a: None | int): return 1", True),
        ({"annotations": "as types"}, "def f(a: int): return 1", False),
        ({"annotations": "ignored"}, "def f(a) -> int: return 1", True),
    ],
)
def test_what_counts_as_the_same_code(options, other, is_same):
    assert Shapes(**options).same(ast.parse("def f(a: Optional[int]): return 1"), ast.parse(other)) is is_same


def test_a_hash_in_a_string_starts_no_comment():
    assert without_prose("a = '#' + b  # it's \"c\"\n'''d'''") == "a = '#' + b  \n"
    assert not same_code(["a = '#' + b"], ["a = '#' + c"])
