import ast
import inspect
from itertools import chain, combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlu_patcher.pycode.signatures import Shape, mismatches
from mlu_patcher.pycode.syntax import signature_of


def fits(target, replacement, in_class=False):
    shapes = (Shape(signature_of(ast.parse(f"def f({text}): pass").body[0].args)) for text in (target, replacement))
    return not list(mismatches(*shapes, in_class=in_class))


@pytest.mark.parametrize(
    ("target", "replacement", "expected"),
    [
        ("self, a, b=1", "this, a, b=2, c=3", True),
        ("self, a", "*args, **kwargs", True),
        ("self, a, /", "self, other", True),
        ("self, a, b", "self, b, a", False),
        ("self, a, new=None", "self, a", False),
        ("self, a", "self, *args", False),
        ("self", "", False),
        ("self, a, /, b", "self, b, *args, **kwargs", False),
    ],
)
def test_examples(target, replacement, expected):
    assert fits(target, replacement, in_class=True) is expected


@st.composite
def signatures(draw):
    names = draw(st.lists(st.sampled_from("abc"), unique=True))
    positional = draw(st.integers(0, len(names)))
    required = draw(st.integers(0, positional))
    parts = [name + "=None" * (index >= required) for index, name in enumerate(names[:positional])]
    keywords = [name + "=None" * draw(st.booleans()) for name in names[positional:]]
    star = ["*args"] if draw(st.booleans()) else ["*"] * bool(keywords)
    return ", ".join([*parts, *star, *keywords, *["**kwargs"] * draw(st.booleans())])


def landings(text, count, keywords):
    """Where Python itself puts each argument of a call, or None if it refuses the call."""
    signature = inspect.signature(eval(f"lambda {text}: 0"))
    try:
        bound = signature.bind(*range(count), **{name: name for name in keywords})
    except TypeError:
        return None
    return {value: name for name, value in bound.arguments.items() if name not in ("args", "kwargs")}


@settings(max_examples=400)
@given(signatures(), signatures())
def test_a_fit_takes_every_call_on_the_same_names(target, replacement):
    own = [name for name in "abc" if name in inspect.signature(eval(f"lambda {target}: 0")).parameters]
    theirs_too = inspect.signature(eval(f"lambda {replacement}: 0")).parameters
    keyword_sets = list(chain.from_iterable(combinations([*own, "z"], size) for size in range(5)))
    calls = [(count, keywords) for count in range(6) for keywords in keyword_sets]
    pairs = [(landings(target, *call), landings(replacement, *call)) for call in calls]
    works = all(
        ours is not None and ours == {value: name for value, name in theirs.items() if name in theirs_too}
        for theirs, ours in pairs
        if theirs is not None
    )
    assert fits(target, replacement) is works
