"""Editing a function in an excerpt gives what editing it in its whole module does."""

import gc
import random
import weakref

import pytest
import yaml

from mlu_patcher.edits.engine import ModuleEditor
from mlu_patcher.edits.excerpts import EditedText
from tests.support.edits import edit, read

MODULE = """\
LIMIT = 1
# About f.
@decorated
def f(x, y=1):
    a = x + 1  # é
    return a
    # Below f.
def g(x): a = x + 1; return a
class C:
    # About m.
    @decorated
    def m(self, x, y=1):
        a = x + 1
        return a
    class D:
        def n(self, x):
            a = x + 1
            return '''
# text'''
if LIMIT:
    def h(x):
        a = x + 1
        return a
def cut(x):
    return x + 1, 'text\\
# c'
def last(x):
    a = x + 1
    return a"""
TARGETS = ["m", "m:f", "m:g", "m:C", "m:C.m", "m:C.D.n", "m:h", "m:cut", "m:last", "m:renamed"]
EDITS = [
    {"find": "x + 1", "replace": "x - 1"},
    {"find": "x - 1", "replace": "x * 2"},
    {"find": "a = x + 1", "replace": ""},
    {"find": "a = x + 1", "before": "return 0"},
    {"find": "a = x + 1", "after": "break"},
    {"find": "return a", "before": "a += LIMIT"},
    {"find": "y=1", "replace": "y=2"},
    {"find": "y=1", "replace": "y"},
    {"find": "@decorated", "replace": ""},
    {"find": "@decorated", "before": "@other"},
    {"find": "def g(x):", "replace": "def renamed(x):"},
    {"find": "def g(x):", "before": "def f(x): ..."},
    {"append": "z = 1"},
]


def outcome_of(patches):
    editor = ModuleEditor(MODULE)
    outcomes = editor.apply_all(patches)
    return editor.source.text, outcomes, editor.to_run(patches, outcomes)[1]


@pytest.mark.parametrize("seed", range(4))
def test_an_excerpt_makes_no_difference(seed, monkeypatch):
    chance, made = random.Random(seed), 0
    for _ in range(60):
        entries = [
            edit(chance.choice(TARGETS), *chance.sample(EDITS, chance.choice([1, 1, 2])), id=f"p{number}")
            for number in range(8)
        ]
        patches = read(yaml.safe_dump({"patches": entries}))
        with monkeypatch.context() as patched:
            patched.setattr(EditedText, "narrowed", lambda *_: None)
            expected = outcome_of(patches)
        assert outcome_of(patches) == expected, entries
        made += sum(not outcome.refusal for outcome in expected[1])
    assert made > 60


def test_the_trees_from_before_each_edit_are_not_kept():
    editor = ModuleEditor("X = 0")
    first = weakref.ref(editor.source.tree)
    editor.apply_all(read(yaml.safe_dump({"patches": [edit("m:X", ("0", "1"), ("1", "2"))]})))
    gc.collect()
    assert editor.source.text == "X = 2" and first() is None
