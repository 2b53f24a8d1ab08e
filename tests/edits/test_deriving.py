"""The edits that are worked out from two texts."""

import ast
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlu_patcher.edits.deriving.derive import edits_by_definition
from mlu_patcher.edits.engine import ModuleEditor
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import PatchSet
from mlu_patcher.manifest.reader import read_manifest
from mlu_patcher.writing.yaml_writing import new_manifest

FUNCTION = "class C:\n    def f(self):\n        a = g(1)\n        {}\n        return a // self.config.heads\n"
CHAIN = "def f():\n    if a:\n        g()\n{}    else:\n        h()\n"
# The old text, the new, the target and its edits.
SMALLEST = [
    (
        FUNCTION.format("b()"),
        FUNCTION.format("b()").replace("heads", "count"),
        "C.f",
        [("self.config.heads", 1, "replace", "self.config.count")],
    ),
    (
        FUNCTION.format("b()"),
        FUNCTION.format("b()\n        # Why.\n        c = 1"),
        "C.f",
        [("b()", 1, "after", "# Why.\nc = 1")],
    ),
    (FUNCTION.format("b()"), FUNCTION.format(""), "C.f", [("b()", 1, "replace", "")]),
    (
        FUNCTION.format("a = g(1)"),
        FUNCTION.format("a = g(1)").replace("g(1)", "g(2)"),
        "C.f",
        [("g(1)", 2, "replace", "g(2)")],
    ),
    (CHAIN.format(""), CHAIN.format("    elif b:\n        k()\n"), "f", [("else:", 1, "before", "elif b:\n    k()")]),
    ("X = Literal['a']", "X = Literal['a', 'b']", "X", [(None, 1, "append", "'b'")]),
    (
        "def f():\n    g(\n        a=1,\n    )",
        "def f():\n    g(\n        a=1,\n        b=2,\n    )",
        "f",
        [("a=1", 1, "after", "b=2")],
    ),
    ("class C:\n    a: int", "class C:\n    a: int\n    b: int = 0", "C", [(None, 1, "append", "b: int = 0")]),
    ("import a\nx = 1", "import a\nimport b\nx = 1", "", [("x = 1", 1, "before", "import b")]),
    ("def f(): ...", "@cache\ndef f(): ...", "f", [("def f():", 1, "before", "@cache")]),
]


@pytest.mark.parametrize(("old", "new", "path", "expected"), SMALLEST)
def test_the_smallest_edit_on_the_innermost_definition(old, new, path, expected):
    found = {".".join(path): [one.meaning for one in edits] for path, edits in edits_by_definition(old, new).items()}
    assert found == {path: expected}


EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "b.c", "1", "'x: #y'", '"""é\n  z"""', "f'{a}'", "()"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            ["({} + {})", "g({}, k={})", "[{},\n {}]", "{{{}: {}}}", "a[{}, {}]", "(lambda p, q=({}): {})"]
        ),
        inner,
        inner,
    ),
    max_leaves=3,
)
SIMPLE = st.builds(
    str.format, st.sampled_from(["{}", "x = {}", "y: int = {}", "a; z = {}", "# c\nassert {}"]), EXPRESSIONS
)
COMPOUND = ["if {0}:\n{1}", "if {0}:\n{1}\nelif b:\n{2}", "if a:\n{1}\nelse:\n{2}", "try:\n{1}\nexcept E:\n{2}"]
COMPOUND += ["def f(p={0}):\n{1}", "@d\ndef f(*, p={0}):\n{1}", "class C:\n{1}", "@d\nclass C(B):\n{1}\n{2}"]


def compound(template, expression, first, second):
    blocks = ("\n".join(f"    {line}" for line in "\n".join(block).split("\n")) for block in (first, second))
    return template.format(expression, *blocks)


def blocks(statements):
    return st.lists(statements, min_size=1, max_size=3)


STATEMENTS = st.recursive(
    SIMPLE,
    lambda inner: st.builds(compound, st.sampled_from(COMPOUND), EXPRESSIONS, blocks(inner), blocks(inner)),
    max_leaves=5,
)


@settings(max_examples=150)
@given(st.lists(STATEMENTS, max_size=3), st.lists(STATEMENTS, max_size=3))
def test_derived_edits_give_the_new_tree_after_a_trip_through_yaml(first, second):
    old, new = ("".join(f"{one}\n" for one in [*part, "end = 0"]) for part in (first, second))
    entries = [
        {"target": str(Target("m", path)), "edits": edits, "ignore": ["signature-mismatch"]}
        for path, edits in edits_by_definition(old, new).items()
    ]
    editor = ModuleEditor(old)
    for patch in read_manifest(new_manifest(entries), Path("set/all.yaml"), PatchSet("set", Path("set"), ())):
        assert editor.apply(patch).refusal is None
    assert ast.dump(editor.source.tree) == ast.dump(ast.parse(new))


def test_a_renamed_method_gains_its_parameter_and_the_class_nothing():
    method = "class C:\n    def {}:\n        return self.size(1, 2, 3) + self.more\n"
    (edits,) = edits_by_definition(method.format("f(self)"), method.format("g(self, x: int)")).values()
    assert "append" not in [edit.operation for edit in edits]
