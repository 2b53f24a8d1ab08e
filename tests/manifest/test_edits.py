"""Edits and whole modules, as a manifest has them."""

import json

import jsonschema
import pytest
import yaml

from mlu_patcher.manifest.errors import ManifestError
from mlu_patcher.runtime.snapshots import digest_of_patch
from tests.support.edits import read
from tests.support.world import ROOT

HEAD = "patches:\n  - target: vllm.m:f\n    edits:\n      - find: x\n        replace: "


@pytest.mark.parametrize(
    ("written", "code"),
    [
        *((code, code) for code in ["0x10", "1e3", "1_0.50", "on", "null", "None", "[a,b]", "{a: 1, 'b': [2]}", "{a}"]),
        ("'\"int8\"'", '"int8"'),
        ("x + 1  # A comment of YAML's.", "x + 1"),
        ("&shared [1]", "[1]"),
        (
            "\n          level: int = 0\n          other: str\n      # Of the next.\n      - append: y",
            "level: int = 0\nother: str",
        ),
        ("\n          a = 1\n          if a: b", None),
        ("\n          a = 1\n          b = 2", "a = 1\nb = 2"),
        ("|\n          if a:\n              b\n", "if a:\n    b"),
        ("[\n          1,\n          2]", "[\n          1,\n          2]"),
        ('""', ""),
        (">\n          a = 1 +\n          2\n", "a = 1 + 2"),
        (">-\n          f(a,\n          '#')  # Why.\n\n          g()", "f(a, '#')  # Why.\ng()"),
        ("'# Why.\n\n          a = f(1,\n          2)'", "# Why.\na = f(1, 2)"),
        ('"# A long\\\n          \\ comment.\\nf()"', "# A long comment.\nf()"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_code_is_read_as_it_was_written(written, code, newline):
    text = (HEAD + written + "\n").replace("\n", newline)
    if code is None:
        with pytest.raises(ManifestError):
            read(text)
    else:
        assert read(text)[0].edits[0].code == code


@pytest.mark.parametrize(
    ("written", "place", "words"),
    [
        (">\n          # Why.\n          a = 5", (5, 18), "YAML joins the lines of `replace`"),
        (">\n          a = 4  # Why.\n          a +=\n          1", (5, 18), "YAML joins the lines"),
        ('>\n          a: str = "x"\n          """Doc."""', (5, 18), "YAML joins the lines"),
        ("&a >2\n          f()  # Why.\n          g()", (5, 18), "YAML joins the lines"),
        ("'f()  # Why.\n          g()'", (5, 18), "YAML joins the lines"),
        ('"a = f\n          (b)"', (5, 18), "write `replace: |`"),
        (">\n          a = 1\n          b = 2", None, "write `replace: |`"),
        ("if a: b", (5, 18), "put quotes around it, as in 'if a: b'"),
        ("if a:", (5, 18), "as in 'if a:'"),
        ("@cache", (5, 18), "as in '@cache'"),
        ('"a" + b', (5, 18), """as in '"a" + b'"""),
        ("[a] + 'b'", (5, 18), "as in '[a] + ''b'''"),
        ("*args", (5, 18), "put quotes around"),
        ('f("a #b")', (5, 20), "write `replace: |`"),
        ("f(a b)", (5, 20), "is not valid Python"),
        ("|\n          a = 1\n          b = = 2", (7, 15), "is not valid Python"),
        ("a) + (b", (5, 19), "is not valid Python"),
        ("(" * 500 + ")" * 500, None, "is not valid Python"),
        ("\n          - a\n          - b", (6, 11), "not a YAML list"),
        ("", (4, 9), '`replace: ""` deletes'),
        ("y\n        after: z", (6, 9), "not both"),
        ("y\n        count: 0", (6, 16), "a whole number from 1"),
        ("y\n        cuont: 2", (6, 9), "did you mean `count`?"),
        ("y\n      - {find: f(a, b), replace: y}", (6, 21), "put quotes around code that has a comma"),
        ("y\n      - {find: a, append: y}", (6, 10), "`append` takes no `find`"),
        ("y\n      - before: y", (6, 9), "needs a `find`"),
        ("y\n    replacement: .mine:f", (4, 7), "`replacement` or `edits`, not both"),
        ("y\n    action: wrap", (6, 13), "cannot go with `action: wrap`"),
        ("y\n    scope: module", (6, 12), "holds under every name"),
        ("y\n    using: {a-b: '.mine:f'}", None, "not a name that code could use"),
    ],
)
def test_a_mistake_has_its_place_and_its_fix(written, place, words):
    with pytest.raises(ManifestError) as error:
        read(HEAD + written + "\n")
    (problem,) = error.value.problems
    assert words in str(problem) and place in (None, problem.location[1:])


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("{target: vllm.m.C.f, replacement: '.mine:f'}", "did you mean `vllm.m:C.f`?"),
        ("{target: 'vllm.m:f', replacement: .mine.f}", "did you mean `.mine:f`?"),
        ("{target: vllm.m.LIMIT, value: 1}", "did you mean `vllm.m:LIMIT`?"),
        ("{target: vllm.m.f, replacement: .mine.f, action: wrap}", "did you mean `vllm.m:f`?"),
        ("{target: 'vllm.m:T[1]', edits: [append: x]}", "edit `vllm.m:T`"),
        ("{target: 'vllm.m:f', replacement: '.mine:f', action: edit}", "needs `edits`"),
        ("{target: 'vllm.m:f', replacement: '.mine:f', using: {a: '.mine:a'}}", "this patch has none"),
    ],
)
def test_keys_that_do_not_go_together(entry, words):
    with pytest.raises(ManifestError) as error:
        read(f"patches: [{entry}]")
    assert words in str(error.value)


@pytest.mark.parametrize(
    ("edits", "is_valid"),
    [
        ("[{find: a, replace: 1, count: 2}, {append: [1]}]", True),
        ("[{find: a}]", False),
        ("[{find: a, before: b, after: c}]", False),
        ("[{find: a, append: b}]", False),
        ("[{append: b, what: c}]", False),
        ("[]", False),
    ],
)
def test_the_schema_agrees_with_the_reader(edits, is_valid):
    text = f"patches: [{{target: vllm.m, using: {{a: '.mine:a'}}, edits: {edits}}}]"
    validator = jsonschema.Draft202012Validator(json.loads((ROOT / "schema.json").read_text()))
    assert validator.is_valid(yaml.safe_load(text)) == is_valid
    if is_valid:
        assert read(text)[0].action == "edit"
    else:
        with pytest.raises(ManifestError):
            read(text)


def test_the_digest_follows_an_edits_meaning_and_not_its_place():
    digests = [digest_of_patch(*read(text), []) for text in (HEAD + "1", "# Moved.\n" + HEAD + "1", HEAD + "2")]
    assert digests[0] == digests[1] != digests[2]
