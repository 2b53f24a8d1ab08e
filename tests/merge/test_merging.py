"""The three-way merge of one function."""

from textwrap import dedent, indent

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlu_patcher.merge.merger import Merger
from mlu_patcher.merge.planning import MergeConflict
from mlu_patcher.merge.statements import Side
from mlu_patcher.merge.texts import is_merged_already


def merged(base, ours, theirs):
    base, ours, theirs = (Side(text).definition_at(1) for text in (base, ours, theirs))
    merger = Merger(base, ours, theirs)
    merger.function()
    return ours.source.spliced(merger.splices)


def function(body):
    return body + "\n" if body.startswith(("def ", "@")) else "def f(a):\n" + indent(dedent(body), "    ") + "\n"


MERGES = {
    "neighbouring lines": ("x = 1\ny = 2", "x = 10\ny = 2", "x = 1\ny = 20", "x = 10\ny = 20"),
    "other arguments of one call": ("g(a, b=1)", "g(a, b=1, own=2)", "g(a, b=3, c=4)", "g(a, b=3, c=4, own=2)"),
    "the copy's layout": (
        "g(a, b=1)",
        "g(\n  a,\n  b=1,  # Why.\n)",
        "g(a, b=1, c=2)",
        "g(\n  a,\n  b=1,  # Why.\n  c=2,\n)",
    ),
    "a removed keyword": ("g(a, b=1, c=2)", "g(a, b=1, c=5)", "g(a, c=2)", "g(a, c=5)"),
    "a parameter that both have added": (
        "def f(a):\n    g(a)",
        "def f(a, b=None):\n    g(a)",
        "def f(a, b: Config | None = None):\n    g(a, b)",
        "def f(a, b=None):\n    g(a, b)",
    ),
    "a parameter": (
        "def f(a, b: Optional[int] = None):\n    g(a)",
        "def mine(a, b=None, own=1):\n    g(a)",
        "def f(a, new: int, b: int | None = None) -> int:\n    g(a, new)",
        "def mine(a, new: int, b=None, own=1) -> int:\n    g(a, new)",
    ),
    "independent additions": (
        "x = 1",
        "x = 1\nself.own = 2",
        "x = 1\nself.new = 3",
        "x = 1\nself.new = 3\nself.own = 2",
    ),
    "a dropped part": ("x = 1\ncuda(1)\ny = 2", "x = 1\ny = 2", "x = 1\ncuda(1, 2)\ny = 3", "x = 1\ny = 3"),
    "inside a branch": (
        "if a:\n    x = 1\nelif b:\n    x = 2",
        "if a and own:\n    x = 1\nelif b:\n    x = 2",
        "if a:\n    x = 1\nelif c:\n    x = 2\n    y = 3",
        "if a and own:\n    x = 1\nelif c:\n    x = 2\n    y = 3",
    ),
    "the author's comment on a line that goes": ("x = 1\nold()", "x = 1\nold()  # Mine.", "x = 1", "x = 1\n# Mine."),
    "upstream's comment": ("x = 1", "x = 2", "x = 1\n# Why.\nnew()", "x = 2\n# Why.\nnew()"),
    "a decorator": (
        "def f():\n    x = 1",
        "def f():\n    x = 2",
        "@cache\ndef f():\n    x = 1",
        "@cache\ndef f():\n    x = 2",
    ),
    "an assignment beside an assertion": ("x = 1", "x = 1\nassert a", "x = 1\ny = 2", "x = 1\ny = 2\nassert a"),
    "a new first branch": (
        "if a:\n    x = 1\nelif b:\n    x = 2",
        "if a:\n    x = 1\n    own()\nelif b:\n    x = 2",
        "if n:\n    x = 0\nelif a:\n    x = 1\nelif b:\n    x = 2",
        "if n:\n    x = 0\nelif a:\n    x = 1\n    own()\nelif b:\n    x = 2",
    ),
    "a first branch that goes": (
        "if a:\n    x = 1\nelif b:\n    y = 2",
        "if a:\n    x = 1\nelif b:\n    y = 20",
        "if b:\n    y = 2",
        "if b:\n    y = 20",
    ),
    "a new handler and a `finally`": (
        "try:\n    g(a)\nexcept KeyError:\n    x = 1",
        "try:\n    g(a, own)\nexcept KeyError:\n    x = 1",
        "try:\n    g(a)\nexcept OSError:\n    raise\nexcept KeyError:\n    x = 1\nfinally:\n    h()",
        "try:\n    g(a, own)\nexcept OSError:\n    raise\nexcept KeyError:\n    x = 1\nfinally:\n    h()",
    ),
    "a new case": (
        "match a:\n    case 1:\n        x = 1\n    case _:\n        x = 2",
        "match a:\n    case 1:\n        x = 10\n    case _:\n        x = 2",
        "match a:\n    case (0):\n        g()\n    case 1:\n        x = 1\n    case _:\n        x = 2",
        "match a:\n    case (0):\n        g()\n    case 1:\n        x = 10\n    case _:\n        x = 2",
    ),
    "a function that becomes a coroutine": (
        "def f(a):\n    x = 1",
        "def mine(a):\n    x = 2",
        "@g\nasync def f(a):\n    x = 1",
        "@g\nasync def mine(a):\n    x = 2",
    ),
    "a part of upstream's addition": ("x = [a, b]", "x = [a, b, d]", "x = [a, b, c, d, e]", "x = [a, b, c, d, e]"),
    "a keyword's value for another callee": ("ops.run(n=a)", "vendor.run(n=a)", "ops.run(n=b)", "vendor.run(n=b)"),
    "a comment that goes to a new line": (
        "x = 1\n\n# Why.\ng(a)",
        "x = 2\n\n# Why.\ng(a)",
        "x = 1\n\n# Why.\ny = 2\ng(a)",
        "x = 2\n\n# Why.\ny = 2\ng(a)",
    ),
    "a comment on a line that becomes another": (
        "x = 1\n# Why.\ny = g(a)",
        "x = 2\n# Mine.\n# Why.\ny = g(a)",
        "x = 1\n# Why.\ny: int = g(a)",
        "x = 2\n# Why.\ny: int = g(a)\n# Mine.",
    ),
    "changed comments and a docstring": (
        '"Old."\n# Old.\nx = 1  # Old.\ny = 1',
        '"Old."\n# Mine.\n# Old.\nx = 2  # Old.\ny = 1',
        '"New."\n# New.\nx = 1  # New.\ny = 2',
        '"New."\n# Mine.\n# New.\nx = 2  # New.\ny = 2',
    ),
    "comments that the author has changed": (
        '"Old."\n# Old.\nx = 1  # Old.',
        '"Mine."\n# Mine.\nx = 1  # Mine.',
        '"New."\n# New.\nx = 2  # New.',
        '"Mine."\n# Mine.\nx = 2  # Mine.',
    ),
    "a dropped line that upstream has moved": (
        "for b in a:\n    wait()\n    g(b)",
        "for b in a:\n    g(b)",
        "wait()\nfor b in a:\n    g(b, 1)",
        "for b in a:\n    g(b, 1)",
    ),
    "comments alone": ("# Old.\nx = 1", "# Old.\nx = 2", "# New.\nx = 1", "# Old.\nx = 2"),
    "a tuple that shrinks": ("x = (a, b)", "x = (a, b)", "x = (a,)", "x = (a,)"),
}
CONFLICTS = {
    "one value": ("x = 1", "x = 2", "x = 3"),
    "an operator's reach": ("x = a + b", "x = a + b + own", "x = a if c else b"),
    "arguments for another callee": ("x = ops.run(a)", "x = vendor.run(a)", "x = ops.run(a, b)"),
    "additions that depend on each other": ("x = 1", "x = 1\ny = x", "x = 1\nx += 1"),
    "an addition beside an exit": ("x = 1", "x = 1\nif a:\n    return", "x = 1\ncount()"),
    "a line that the copy has replaced": ("x = 1\ncuda(a)", "x = 1\nwith own:\n    npu()", "x = 1\ncuda(a, 2)"),
    "a line that the copy has moved": ("x = 1\ng(a)\ny = 2", "if own:\n    g(a)\nx = 1\ny = 2", "x = 1\ny = 2"),
    "a removed line that the copy has changed": ("x = 1\ng(a, 1)", "x = 1\ng(a, 2)", "x = 1"),
    "an addition beside a test that raises": ("x = 1", "x = 1\nif a:\n    raise Error", "x = 1\nb.launch()"),
    "a call beside an assertion": ("x = 1", "x = 1\nassert a", "x = 1\nlaunch()"),
    "two calls on `self`": ("x = 1", "x = 1\nself.to_mlu()", "x = 1\nself.capture()"),
    "an object and its attribute": ("x = 1", "x = 1\nself.cfg.n = 4", "x = 1\ny = build(self.cfg)"),
    "one key from both": ("x = {'a': 1}", "x = {'d': 2, 'a': 1}", "x = {'a': 1, 'd': 3}"),
    "an addition after the copy's last exit": (
        "if a:\n    return 1",
        "if a:\n    return 1\nelse:\n    return 2",
        "if a:\n    return 1\ncount()",
    ),
    "branches that upstream has made early returns": (
        "if a:\n    return 1\nelif b:\n    return 2",
        "if a:\n    return 1\nelse:\n    return 2",
        "if a:\n    return 1\nif b:\n    return 2",
    ),
    "a new branch after a test of the author's": (
        "if a:\n    x = 1",
        "if a and own:\n    x = 1",
        "if a:\n    x = 1\nelse:\n    x = 2",
    ),
    "an `else` that the copy has made an early return": (
        "if a:\n    return 1\nelse:\n    g(a)",
        "if a:\n    return 1\ng(a, own)",
        "if a:\n    return 1\nelse:\n    h(b)",
    ),
    "a changed line whose place a look-alike has taken": (
        "if a:\n    g(x, 1)\nelse:\n    g(x, 2)",
        "if a:\n    g(own, 1)\nelse:\n    g(x, 2)",
        "if not a:\n    g(x, 2)\nelse:\n    g(x, 1)",
    ),
    "a line beside one that upstream has put under a test": ("x = g(a)", "x = g(a)\nown(x)", "if a:\n    x = g(a)"),
    "one more of a line that the copy has dropped": (
        "x = 1\ny = 2\nwait()\nz = 3",
        "x = 1\ny = 2\nz = 3",
        "x = 1\nwait()\ny = 2\nwait()\nz = 3",
    ),
    "one line that both have added, in different places": (
        "x = 1\ny = 2\nz = 3",
        "x = 1\ncount()\ny = 2\nz = 3",
        "x = 1\ny = 2\ncount()\nz = 3",
    ),
    "two additions by position": ("g(a)", "g(a, own)", "g(a, new)"),
    "a tuple that would stop being one": ("x = (a, g(b))", "x = (a, g(b, 1))", "x = (g(b),)"),
}


@pytest.mark.parametrize("case", MERGES)
def test_what_merges(case):
    *sides, expected = map(function, MERGES[case])
    assert merged(*sides) == expected


@pytest.mark.parametrize("case", CONFLICTS)
def test_what_needs_a_person(case):
    with pytest.raises(MergeConflict):
        merged(*map(function, CONFLICTS[case]))


def test_a_copy_has_taken_a_change_only_if_it_has_all_of_it():
    base, theirs = function("g(a, b=1)\nh(a)"), function("g(a, b=1, c=2)\nh(a, d=3)")
    assert is_merged_already(base, function("g(a, own=0, b=1, c=2)\nh(a, d=3, own=0)"), theirs)
    for lacking in ("g(a, own=0, b=1, c=2)\nh(a)", "g(a, b=1, c=2)", "g(a, b=1, c=3)\nh(a, d=2)", "g(a, b=1)\nh(a)"):
        assert not is_merged_already(base, function(lacking), theirs)


def test_a_string_keeps_its_lines_at_another_depth():
    base, theirs = "def f():\n    x = 1\n", 'def f():\n    x = 1\n    text = """a\n    b"""\n'
    ours = Side("class C:\n    def f():\n        x = 2\n").definition_at(2)
    merger = Merger(Side(base).definition_at(1), ours, Side(theirs).definition_at(1))
    merger.function()
    assert ours.source.spliced(merger.splices).endswith('        x = 2\n        text = """a\n    b"""\n')


SIMPLE = st.builds(
    "{} = {}({})".format,
    st.sampled_from("xyz"),
    st.sampled_from(["g", "h", "self.run"]),
    st.builds(
        lambda one, other: ", ".join([*one, *other]),
        st.lists(st.sampled_from("abc"), max_size=2),
        st.lists(st.sampled_from(["k=1", "m=(1, 2)"]), unique=True),
    ),
)
BODIES = st.recursive(
    st.lists(SIMPLE, min_size=1, max_size=3).map("\n".join),
    lambda inner: st.one_of(
        st.builds("{}\n{}".format, inner, inner),
        st.builds(
            lambda head, body: f"{head}:\n{indent(body, '    ')}",
            st.sampled_from(["if a", "if b", "for x in a"]),
            inner,
        ),
    ),
    max_leaves=4,
).map(function)


@given(BODIES, BODIES)
def test_an_unchanged_copy_becomes_upstream_and_an_unchanged_upstream_changes_nothing(first, second):
    assert merged(first, first, second) == second
    assert merged(first, second, first) == merged(first, second, second) == second
