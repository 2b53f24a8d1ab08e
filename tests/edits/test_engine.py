"""What each kind of `find` matches, and where the new code goes."""

import ast
from textwrap import dedent

import pytest

from tests.support.edits import apply_to, edit


def at(find, operation, code, **keys):
    return {"find": find, operation: code, **keys}


def append(code):
    return {"append": code}


# The source, the edit of the whole module, and the text that it must give.
CASES = {
    "an expression": ("y = a.b * 2  # why", ("a.b", "c.d"), "y = c.d * 2  # why"),
    "brackets where it would bind otherwise": ("y = a.b * 2", ("a.b", "c + 1"), "y = (c + 1) * 2"),
    "no brackets where none are needed": ("y = f(a.b)", ("a.b", "c + 1"), "y = f(c + 1)"),
    "layout and quotes do not count": ("f(\n  'a',  # x\n  b,\n)", ('f("a", b)', "g()"), "g()"),
    "one is not true": ("f(1, True, 1.0)", ("1", "2"), "f(2, True, 1.0)"),
    "a word does not run into the next": ("def f(): return(a, b)", ("a, b", "c"), "def f(): return(c)"),
    "a bare generator": ("sum(x for x in y)", ("x for x in y", "z"), "sum(z)"),
    "a comment in the new code": ("f(a.b, c)", ("a.b", "d  # why"), "f((d  # why\n), c)"),
    "what is assigned to": ("a.b = 1", ("a.b", "a.c"), "a.c = 1"),
    "after other scripts": ("f('é😀', a.b)", ("a.b", "c"), "f('é😀', c)"),
    "inside an f-string": ('f"{a.b!r:>{a.b}} a.b"', at("a.b", "replace", "c", count=2), "f'{c!r:>{c}} a.b'"),
    "every place": ("f(a.b, a.b)", at("a.b", "replace", "c", count=2), "f(c, c)"),
    "statements": (
        "if x:\n    a = 1\n    b = 2\n    c",
        ("a = 1\nb = 2", "if y:\n  d"),
        "if x:\n    if y:\n      d\n    c",
    ),
    "a call as a statement": ("if x:\n    f()", ("f()", "a = 1\nb = 2"), "if x:\n    a = 1\n    b = 2"),
    "before, above its comment": ("# why\na = 1", at("a = 1", "before", "b"), "b\n# why\na = 1"),
    "after, past its comment": ("a = 1  # why", at("a = 1", "after", "b"), "a = 1  # why\nb"),
    "beside the statement that has it": ("y = f(x) + 1", at("f(x)", "after", "z = y"), "y = f(x) + 1\nz = y"),
    "deleting": ("a = 1\nb = 2", ("a = 1", ""), "b = 2"),
    "deleting a whole block": ("if x:\n    f()\n    f()", at("f()", "replace", "", count=2), "if x:\n    pass"),
    "a block on its header's line": ("if x: a = 1; b", at("a = 1", "after", "c"), "if x:\n    a = 1\n    c\n    b"),
    "tabs": ("if x:\n\ta = 1", at("a = 1", "after", "if y:\n    b"), "if x:\n\ta = 1\n\tif y:\n\t    b"),
    "data is not indented": (
        "if x:\n  f()",
        ("f()", 'a = """1\n2"""\n"""3\n4"""'),
        'if x:\n  a = """1\n2"""\n  """3\n  4"""',
    ),
    "a header": ("if (a and\n    b):  # c: d\n    f()", ("if a and b:", "while c:"), "while c:  # c: d\n    f()"),
    "elif is not if": ("if a:\n  f()\nelif a:\n  g()", ("elif a:", "elif b:"), "if a:\n  f()\nelif b:\n  g()"),
    "a new branch": (
        "if a:\n  f()\nelse:\n  g()",
        at("else:", "before", "elif b:\n  h()"),
        "if a:\n  f()\nelif b:\n  h()\nelse:\n  g()",
    ),
    "a whole branch": ("if a:\n  f()\nelse:\n  g()", ("else:\n    g()", ""), "if a:\n  f()"),
    "a handler": (
        "try:\n  f()\nexcept A:\n  g()",
        ("except A:", "except (A, B):"),
        "try:\n  f()\nexcept (A, B):\n  g()",
    ),
    "finally": ("try:\n  f()\nfinally:\n  g()", at("finally:", "after", "h()"), "try:\n  f()\nfinally:\n  h()\n  g()"),
    "a case": ("match a:\n  case 1:\n    f()", ("case 1:", "case 1 | 2:"), "match a:\n  case 1 | 2:\n    f()"),
    "a docstring stays first": (
        'def f(a):\n  "doc"\n  g()',
        at("def f(a):", "after", "h()"),
        'def f(a):\n  "doc"\n  h()\n  g()',
    ),
    "a def": ("@d\ndef f(a): ...", ("def f(a):", "def f(a, b=1):"), "@d\ndef f(a, b=1):\n    ..."),
    "before a def": ("@d\ndef f():\n  g()", at("def f():", "before", "a = 1"), "a = 1\n@d\ndef f():\n  g()"),
    "a new decorator": ("@d\ndef f():\n  g()", at("def f():", "before", "@e"), "@d\n@e\ndef f():\n  g()"),
    "a decorator": ("@d(1)\nclass C: ...", ("@d(1)", "@e"), "@e\nclass C: ..."),
    "no decorator": ("@d\n@e\nclass C: ...", ("@d", ""), "@e\nclass C: ..."),
    "a keyword": ("f(\n  a=1,  # why\n  b=2,\n)", at("a=1,", "after", "c=3,"), "f(\n  a=1,  # why\n  c=3,\n  b=2,\n)"),
    "a statement before a keyword": ("a = 1\nf(a=1)", ("a=1", "a = 2"), "a = 2\nf(a=1)"),
    "more arguments": ("f(a.b)", ("a.b", "a.b, c=1"), "f(a.b, c=1)"),
    "an item in brackets": ("[(a + b), c]", at("a + b", "after", "d"), "[(a + b), d, c]"),
    "a tuple stays one": ("x = (a.b, c.d)", ("c.d", ""), "x = (a.b, )"),
    "an entry": ("{'a': (1), **b}", at('"a": 1', "before", '"c": 2'), "{\"c\": 2, 'a': (1), **b}"),
    "a parameter": ("def f(a, *, b=(1)): ...", at("b=1", "after", "c=2"), "def f(a, *, b=(1), c=2): ..."),
    "a long string in an expression": ("if x:\n  y = a.b", ("a.b", '"""1\n2"""'), 'if x:\n  y = """1\n2"""'),
    "a message for an assert": ("assert a.b", ("a.b", "a.b, c"), "assert a.b, c"),
    "one more manager": ("with a as x, b.c:\n  f()", ("b.c", "b.c, d"), "with a as x, b.c, d:\n  f()"),
    "a comment before a semicolon": ("n = f(1); n += 1", ("f(1)", "g()  # why"), "n = (g()  # why\n); n += 1"),
    "a tuple keeps a comma": ("x = (a.b, c.d)", ("a.b", ""), "x = (c.d,)"),
    "a tuple with no brackets": ("a.b, c = f()", at("a.b", "after", "d"), "a.b, d, c = f()"),
    "the end of a module": ("a = 1  # why", append("b = 2"), "a = 1  # why\nb = 2"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_text_that_an_edit_gives(case):
    source, change, expected = CASES[case]
    text, (outcome,) = apply_to(source + "\n", edit("m", change))
    assert (outcome.refusal, text) == (None, expected + "\n")


APPENDS = [
    ("X = Literal['a']", '"b"', "X = Literal['a', 'b']"),
    ("X: T = typing.Literal[\n    'a',\n    'b',\n]", '"c", None', "X: T = typing.Literal['a', 'b', 'c', None]"),
    ("X = []", "1", "X = [1]"),
    ("X = ()", "1", "X = (1,)"),
    ("X = (1,)", "2", "X = (1, 2)"),
    ("X = (1), (2)", "3", "X = 1, 2, 3"),
    ("X = frozenset({1})", "2,  # why", "X = frozenset({1, 2})"),
    ("X = {\n  1: 2  # why\n}", "3: 4", "X = {1: 2, 3: 4}"),
    ("X = {}", "{3: 4}", "X = {3: 4}"),
    ("class X: pass", 'a: int = 0\n"""Doc."""', 'class X:\n pass\n a: int = 0\n """Doc."""'),
    ("def X():\n  if a:\n    b\nc", "d", "def X():\n  if a:\n    b\n  d\nc"),
    ("@overload\ndef X(): ...\ndef X(): a", "b", "@overload\ndef X(): ...\ndef X(): a; b"),
]


@pytest.mark.parametrize(("source", "code", "expected"), APPENDS)
def test_append(source, code, expected):
    text, (outcome,) = apply_to(source, edit("m:X", append(code)))
    assert (outcome.refusal, ast.dump(ast.parse(text))) == (None, ast.dump(ast.parse(expected)))


SOURCE = """
    from other import imported
    Choice = Literal["fp8"]
    LIMIT = 3
    if flag:
        def twice(): return 1
    else:
        def twice(): return 2
    class C(Base):
        def size(self, scale=1):
            total = self.config.hidden_size * scale
            log(total)
            if total > LIMIT:
                log(total)
            return total // self.config.num_attention_heads
"""
# The target, the edit, and words of its refusal.
REFUSALS = [
    ("C.size", ("self.config.num_heads", "1"), "the nearest code, on line 14, is `self.config.num_attention_heads`"),
    ("C.size", ("log(total)", "f()"), "it is on line 11, 13: say `count: 2`"),
    ("C.size", at("total > LIMIT", "replace", "x", count=2), "matches 1 place in `vllm.m:C.size`, and must match 2"),
    ("C.size", ("LIMIT = 3", "LIMIT = 4"), "matches nowhere"),
    ("C.size", ("self.config.hidden_size", "x = 1"), "the new code is no expression"),
    ("C.size", at("total > LIMIT", "after", "f()"), "part of a header"),
    ("C.size", at("total", "after", "x = 1", count=5), "not clear where the new code goes"),
    ("C.size", ("if total > LIMIT:", ""), "cannot be deleted without its block"),
    ("C.size", at("if total > LIMIT:", "after", "break"), "does not compile: 'break' outside loop"),
    ("C.size", at("if total > LIMIT:", "before", "else:\n  f()"), "does not compile"),
    (
        "C.size",
        ("def size(self, scale=1):", "def size(self, scale):"),
        "it requires `scale`, which callers may leave out",
    ),
    ("C.size", ("def size(self, scale=1):", "async def size(self, scale=1):"), "the edited function is an async"),
    ("Choice", append("int8"), """write '"int8"'"""),
    ("Choice", append('["int8"]'), "leave out the brackets"),
    ("Choice", ("fp8", '"int8"'), """write '"fp8"'"""),
    ("LIMIT", append("4"), "no list, tuple, set, dict or `Literal`"),
    ("twice", append("f()"), "defined 2 times"),
    ("imported", append("f()"), "only imports `imported`"),
    ("C.inherited", append("f()"), "`C` does not define `inherited` in its own body"),
]


@pytest.mark.parametrize(("target", "change", "words"), REFUSALS)
def test_a_refused_edit_changes_nothing(target, change, words):
    text, (outcome,) = apply_to(SOURCE, edit(f"m:{target}", change))
    assert words in str(outcome.refusal) and text == dedent(SOURCE).lstrip("\n")


def test_a_patch_goes_in_whole_or_not_at_all_and_the_others_add_up():
    text, outcomes = apply_to(
        SOURCE,
        edit("m:LIMIT", ("3", "3 + 1")),
        edit("m:C.size", ("total > LIMIT", "False"), ("absent", "1")),
        edit("m:LIMIT", ("3", "3 * 2")),
    )
    assert [outcome.refusal and outcome.refusal.edit for outcome in outcomes] == [None, 1, None]
    assert "LIMIT = 3 * 2 + 1" in text and "total > LIMIT" in text


def test_edits_that_fight_name_each_other():
    first = edit("m:C.size", ("total > LIMIT", "False"), id="first")
    _, (_, outcome) = apply_to(SOURCE, first, edit("m:C", ("if total > LIMIT:", "if True:")))
    assert "the edit of `set/first` at set/all.yaml:3:11 has changed that code" in outcome.refusal.message
    _, (_, outcome) = apply_to(SOURCE, edit("m:C", append("x = 1"), id="first"), edit("m:C", append("x: int = 2")))
    assert (outcome.refusal.code, outcome.refusal.message[:35]) == ("conflict", "`x` is already added by `set/first`")


@pytest.mark.parametrize(
    ("source", "change", "words"),
    [
        ("X, Y = [1], [2]", append("3"), "no items to `append` to"),
        ("X = (a.b, a.b, c)", at("a.b", "replace", "", count=2), "would be read as other code"),
        ("def X(a):\n match a:\n  case 1: f()", ("1", "limit"), "would be read as other code"),
        ("def X(a=1): ...", ("a=1", "a=1, /"), "cannot end with `/`"),
        ("X = {a.b}", ("a.b", ""), "the set would be a dict"),
        ("X = a.b", ("a.b", "[own for own in c]"), "a name in `using` too"),
        ("X = a.b", ("X = a.b", "own = own(1)\nX = own"), "a name in `using` too"),
    ],
)
def test_an_edit_that_would_silently_mean_something_else(source, change, words):
    _, (outcome,) = apply_to(source, edit("m:X", change, using={"own": ".mine:own"}))
    assert words in outcome.refusal.message


def test_using_names_are_the_new_codes_alone_and_later_edits_find_them_as_written():
    changes = [("self.config.hidden_size", 'log(f"{log}", log=log)'), ("log(f'{log}', log=log)", "log(0)")]
    text, _ = apply_to(SOURCE, edit("m:C.size", changes[0], using={"log": ".mine:log"}))
    assert text.count("_using_") == 3 and text.count(" log(total)") == 2 and ", log=_using_" in text
    text, (outcome,) = apply_to(SOURCE, edit("m:C.size", *changes, using={"log": ".mine:log"}))
    assert outcome.refusal is None and text.count("_using_") == 1 and ".log(0) * scale" in text


@pytest.mark.parametrize("key", ["find", "replace"])
def test_code_that_no_module_could_hold_is_refused_without_being_parsed(key):
    change = {"find": "a", "replace": "b", key: "(" + "a" * (1 << 20)}
    _, (outcome,) = apply_to("X = a", edit("m:X", change))
    assert "larger than 1 MiB" in outcome.refusal.message


def test_an_edit_with_the_largest_count():
    source = "def f(a):\n" + "    a = a + 7\n" * 10_000
    text, _ = apply_to(source, edit("m:f", at("7", "replace", "8", count=10_000)))
    assert text == source.replace("7", "8")
