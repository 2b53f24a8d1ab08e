"""Derived edits never put a statement that upstream adds later under the wrong header."""

import ast
import random
from pathlib import Path
from textwrap import indent

import pytest

from mlu_patcher.edits.deriving.derive import edits_by_definition
from mlu_patcher.edits.engine import ModuleEditor
from mlu_patcher.manifest.patch import PatchSet
from mlu_patcher.manifest.reader import read_manifest
from mlu_patcher.writing.yaml_writing import new_manifest


def function(body):
    return "def f():\n" + indent(body, "    ") + "\n"


def edited(old, new, later):
    """`later` with the edits from `old` to `new`, or None if they do not match."""
    entries = [{"target": "m:f", "edits": edits} for edits in edits_by_definition(old, new).values()]
    (patch,) = read_manifest(new_manifest(entries), Path("set/all.yaml"), PatchSet("set", Path("set"), ()))
    editor = ModuleEditor(later)
    return None if editor.apply(patch).refusal else ast.unparse(editor.source.tree)


# Upstream later puts a statement in the place of the comment.
REFUSED = {
    "if around if": ("if a.x:\n  s(a.x)\n  #", "if n:\n  if a.x:\n    s(a.x)"),
    "around changed code": ("if a.x:\n  s(a.x)\n  #", "if n:\n  if a.x > 1:\n    s(a.x, 1)"),
    "with around with": ("with a.x:\n  s(a.x)\n  #", "with n:\n  with a.x:\n    s(a.x)"),
    "for around for": ("for i in a.x:\n  s(i)\n  #", "for j in n:\n  for i in a.x:\n    s(i)"),
    "try around try": (
        "try:\n  s(1)\n  #\nfinally:\n  t(1)",
        "try:\n  try:\n    s(1)\n  finally:\n    t(1)\nexcept E:\n  u()",
    ),
    "around all of a block": ("if a.x:\n  s(1)\n  t(1)\n  #", "if a.x:\n  with n:\n    s(1)\n    t(1)"),
    "around two statements": ("s(1)\n#\nif a.x:\n  t(a.x)", "if n:\n  s(2)\n  if a.x:\n    t(a.x)"),
    "outer removed": ("if a.x:\n  if b.x:\n    s(1)\n  #", "if b.x:\n  s(1)"),
    "exchanged": ("if a.x:\n  if b.x:\n    s(1)\n  #", "if b.x:\n  if a.x:\n    s(1)"),
    "condition split": ("if a.x and b.x:\n  s(1)\n  t(1)\n  u(1)\n  #", "if a.x:\n  s(1)\n  t(1)\n  if b.x:\n    u(1)"),
    "branch in front": ("if a.x:\n  s(1)\n  #", "if n:\n  s(1)\nelif a.x:\n  s(1)"),
    "first branch removed": ("if a.x:\n  s(1)\n  #\nelif b.x:\n  s(2)", "if b.x:\n  s(2)"),
    "branches swapped": ("if a.x:\n  s(1)\n  #\nelse:\n  s(2)", "if not a.x:\n  s(2)\nelse:\n  s(1)"),
    "taken out": ("with a.x:\n  s(1)\n  t(1)\n  #", "with a.x:\n  s(1)\nt(1)"),
    "taken out and changed": ("with a.x:\n  s(1)\n  y = t(1)\n  #", "with a.x:\n  s(1)\ny = t(2)"),
    "taken in": ("with a.x:\n  s(1)\n#\nt(1)", "with a.x:\n  s(1)\n  t(1)"),
}
CARRIED = {
    "another condition": ("if a.x:\n  s(1)\n  #", "if a.x and n:\n  s(1)\n  #"),
    "and a small change": ("if a.x:\n  s(1)\n  t(1)\n  u(1)\n  #", "if n:\n  s(2)\n  t(1)\n  u(1)\n  #"),
    "a later branch": ("if a.x:\n  s(1)\nelse:\n  t(1)\n  #", "if a.x:\n  s(1)\nelif n:\n  u(1)\nelse:\n  t(1)\n  #"),
    "a move within a block": ("s(1)\nt(1)\n#\nu(1)", "t(1)\n#\nu(1)\ns(1)"),
}


@pytest.mark.parametrize("name", [*REFUSED, *CARRIED])
def test_a_statement_that_upstream_adds(name):
    old, new = (function(f"first()\n{body}\nlast()") for body in {**REFUSED, **CARRIED}[name])
    assert edited(old, new, old) == ast.unparse(ast.parse(new))
    merged = ast.unparse(ast.parse(new.replace("#", "added()"))) if name in CARRIED else None
    assert edited(old, new, old.replace("#", "added()")) == merged


def random_header(rng):
    return rng.choice(["if c.a{}:", "if c.a{}:", "with c.a{}:", "for i in c.a{}:"]).format(rng.randrange(10**6))


def random_block(rng, depth=0):
    """A list of statements and of [header, block]."""
    return [
        [random_header(rng), random_block(rng, depth + 1)]
        if depth < 3 and rng.random() < 0.45
        else f"s{rng.randrange(10**6)}(c, i)"
        for _ in range(rng.randint(1, 3))
    ]


def text_of(block):
    return "\n".join(one if isinstance(one, str) else f"{one[0]}\n{indent(text_of(one[1]), '    ')}" for one in block)


def blocks_in(block):
    return [block, *(inner for one in block if isinstance(one, list) for inner in blocks_in(one[1]))]


def change_a_header(rng, body):
    """As a vendor would. Upstream's later statements are there as comments, so they go where a merge would put them."""
    block = rng.choice([one for one in blocks_in(body) if any(part != "#" for part in one)])
    places = [index for index, one in enumerate(block) if one != "#"]
    first, last = sorted(rng.choices(places, k=2))
    chosen, kind = block[first], rng.choice(["add", "remove", "exchange", "replace"])
    if kind == "add" or isinstance(chosen, str):
        first, last = (0, len(block)) if (first, last) == (places[0], places[-1]) else (first, last)
        block[first : last + 1] = [[random_header(rng), block[first : last + 1]]]
    elif kind == "remove":
        block[first : first + 1] = chosen[1]
    elif kind == "exchange" and (inner := [one for one in chosen[1] if isinstance(one, list)]):
        chosen[0], inner[0][0] = inner[0][0], chosen[0]
    else:
        chosen[0] = random_header(rng)


@pytest.mark.parametrize("seed", range(4))
def test_edits_fail_to_match_or_agree_with_a_merge(seed):
    rng, outcomes = random.Random(seed), set()
    for _ in range(100):
        body = random_block(rng)
        block = rng.choice(blocks_in(body))
        block.insert(rng.randint(0, len(block)), "#")
        old = function(text_of(body))
        change_a_header(rng, body)
        new = function(text_of(body))
        result = edited(old, new, old.replace("#", "added()"))
        assert result in (None, ast.unparse(ast.parse(new.replace("#", "added()")))), f"{old}\n{new}"
        outcomes.add(result is None)
    assert outcomes == {True, False}
