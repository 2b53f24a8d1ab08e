"""Statements that one side has indented anew, and the other has changed."""

from textwrap import indent

import pytest

from mlu_patcher.merge.nesting import nested_alike
from mlu_patcher.merge.planning import MergeConflict
from mlu_patcher.merge.statements import Side
from tests.merge.test_behaviour import rebased
from tests.merge.test_merging import function

FLAT = "load(a, dim=1)\nstep(a)\nfinish(a)"
CHANGED = FLAT.replace("dim=1", "dim=2")
NESTED = {
    "with": "with guard():\n    load(a, dim=1)\n    step(a)\nfinish(a)",
    "if": "if ready:\n    load(a, dim=1)\n    step(a)\nfinish(a)",
    "try": "try:\n    load(a, dim=1)\n    step(a)\nfinally:\n    close()\nfinish(a)",
}
WITH_ELSE = "if ready:\n    load(a, dim=1)\n    step(a)\nelse:\n    other(a)\nfinish(a)"


def assert_merges(base, ours, theirs, expected):
    assert rebased(*map(function, (base, ours, theirs))).after.strip() == function(expected).strip()


def assert_is_refused(*versions):
    with pytest.raises(MergeConflict):
        rebased(*map(function, versions))


@pytest.mark.parametrize("nested", NESTED.values(), ids=NESTED)
def test_either_side_adds_a_heading(nested):
    expected = nested.replace("dim=1", "dim=2")
    assert_merges(FLAT, CHANGED, nested, expected)
    assert_merges(FLAT, nested, CHANGED, expected)


@pytest.mark.parametrize("nested", NESTED.values(), ids=NESTED)
def test_upstream_removes_a_heading(nested):
    assert_merges(nested, nested.replace("dim=1", "dim=2"), FLAT, CHANGED)


def test_a_heading_that_the_copy_has_changed_is_not_removed():
    assert_is_refused(NESTED["with"], NESTED["with"].replace("guard()", "guard(own)"), FLAT)


def test_a_heading_is_added_within_a_block():
    base, nested = (f"for _ in a:\n{indent(text, '    ')}" for text in (FLAT, NESTED["with"]))
    assert_merges(base, base.replace("dim=1", "dim=2"), nested, nested.replace("dim=1", "dim=2"))


def test_own_lines_and_comments_among_the_statements_are_indented_too():
    ours = "# Why.\nload(a, dim=1)\nown(1)\nstep(a)\nfinish(a)"
    expected = "with guard():\n    # Why.\n    load(a, dim=1)\n    own(1)\n    step(a)\nfinish(a)"
    assert_merges(FLAT, ours, NESTED["with"], expected)


def test_an_own_line_among_statements_that_upstream_has_also_changed_stays_among_them():
    ours, theirs = FLAT.replace("step(a)", "own(1)\nstep(a)"), NESTED["with"].replace("(a, ", "(a, 0, ")
    theirs = theirs.replace("step(a)", "step(a, 0)")
    assert_merges(FLAT, ours, theirs, theirs.replace("step(", "own(1)\n    step("))


@pytest.mark.parametrize("added", ["own(1)\n" + CHANGED, CHANGED.replace("finish", "own(1)\nfinish")])
def test_a_line_added_at_an_edge_may_belong_on_either_side_of_it(added):
    assert_is_refused(FLAT, added, NESTED["if"])
    assert_is_refused(FLAT, NESTED["if"], added)


def test_so_may_one_beside_a_statement_that_is_wrapped_and_changed():
    ours = FLAT.replace("step(a)", "own(1)\nstep(a)")
    assert_is_refused(FLAT, ours, "if ready:\n    load(a, dim=2)\nstep(a)\nfinish(a)")


def test_upstreams_change_would_miss_the_copys_own_else():
    assert_is_refused(FLAT, WITH_ELSE, CHANGED)


def test_versions_with_no_new_heading_are_left_as_they_are():
    texts = FLAT, CHANGED, FLAT.replace("step(a)", "step(a, 3)")
    versions = tuple(Side(function(text)).definition_at(1) for text in texts)
    assert nested_alike(*versions) == versions
