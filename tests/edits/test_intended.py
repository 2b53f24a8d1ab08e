"""Whatever the layout, an edit gives the old code with exactly its change, or is refused."""

import ast
import random
from textwrap import indent

import pytest

from mlu_patcher.edits import matching
from mlu_patcher.edits.places import base
from mlu_patcher.edits.places.base import Unfit
from mlu_patcher.manifest.patch import Edit
from mlu_patcher.pycode.text import Source

# Each has a hole, `?`, for its kind of code.
EXPRESSIONS = ["n = ?", "n = ? * 2; m = 1", "n = -?.real", "if ?: m = 1; k = 2", "n = [? for a in b]  # c: (d"]
EXPRESSIONS += ["f(k=?, j='é#')", "n = {1: ?,\n  2: 3}", "n = lambda: ?; m = 1", "n = 1 + \\\n  ?; m = 1", "n = f'{?}'"]
ITEMS = ["n = [@]", "n = (@)", "n = {@}", "n = (  # c, d\n  @\n)", "n = [@]; m = 1", "n = @; m = 1", "n = Literal[@]"]
STATEMENTS = ["?", "a = 1; ?", "?; b = 2  # c", "if x: ?\nelse: b = 2", "a = '''\n# c'''\n?", "for a in b:\n  ?\n# c"]
HEADERS = ["?\n  a = 1", "? a = 1; b = 2", "?  # c: d\n  a = 1\nelse: b = 2", "# c\n?\n\n  # d\n  a = 1"]
AROUND = ["?", "def f():\n?\n    z = 0", "class C:\n?\nz = 0", "try:\n?\nfinally: z = 0"]
NEW_EXPRESSIONS = ["g()", "a + b", "a if b else c", "lambda: 0", "g(1,\n  2)", "a or\nb", "1", "'#'", "not a"]
NEW_STATEMENTS = ["g()", "p = 1\nq = 2", "if p: q = 1", "if p:\n  q = 1", "p = 1; q = 2", "p = 1 + \\\n2"]


def with_comments(code, chance):
    return chance.choice(["", "# Why, (.\n"]) + code + chance.choice(["", "  # Why; x", "\n# Why."])


def expression(chance):
    old, new = chance.choice(EXPRESSIONS), chance.choice(NEW_EXPRESSIONS)
    meant = ast.unparse(ast.parse(f"({new})")).replace("'", '"')
    if "f'" in old and "#" in new:
        return expression(chance)
    return old.replace("?", "old.x"), "old.x", "replace", new, old.replace("?", f"({meant})")


def item(chance):
    old, others = chance.choice(ITEMS), ["1", "(2)", "'#,'"][: chance.randint(1, 3)]
    position, operation = chance.randint(0, len(others)), chance.choice(["before", "after", "replace"])
    new = chance.choice(["7", "7, 8", *([""] if operation == "replace" and "Literal" not in old else [])])
    middle = {"before": [new, "0.5"], "after": ["0.5", new], "replace": [new] if new else []}[operation]
    comma = chance.choice([", ", *([",\n  ", ",  # c\n  "] if "= @" not in old else [])])
    listed = comma.join([*others[:position], "0.5", *others[position:]]) + chance.choice(["", ","])
    meant = ", ".join([*others[:position], *middle, *others[position:]]) + ","
    return old.replace("@", listed), "0.5", operation, new, old.replace("@", meant)


def statement(chance):
    old, new = chance.choice(STATEMENTS), chance.choice(NEW_STATEMENTS)
    operation = chance.choice(["before", "after", "replace"])
    block = {"before": f"{new}\nold = 1", "after": f"old = 1\n{new}", "replace": new}[operation]
    head, _, tail = ast.unparse(ast.parse(old.replace("?", "HOLE"))).partition("HOLE")
    meant = head + indent(ast.unparse(ast.parse(block)), head.rpartition("\n")[2]).lstrip() + tail
    return old.replace("?", "old = 1"), "old = 1", operation, new, meant


def header(chance):
    old = chance.choice(HEADERS).replace("?", chance.choice(["if old:", "if (old\n):"]))
    operation, new, meant = chance.choice(
        [
            ("replace", "while new:", "while new:"),
            ("before", "p = 1", "p = 1\nif old:"),
            ("after", "p = 1", "if old:\n    p = 1"),
        ]
    )
    return old, "if old:", operation, new, ast.unparse(ast.parse(old)).replace("if old:", meant)


def inside(around, code):
    if around == "?":
        return code + "\n"
    return around.replace("?", indent(code, "    ").replace("= '''\n    ", "= '''\n")) + "\n"


def edited(text, find, operation, code):
    search, edit = matching.search_in(Source(text), ()), Edit(find, 1, operation, code)
    return matching.edited(search, (), edit, matching.places_for(search, edit))


@pytest.mark.parametrize("make", [expression, item, statement, header])
def test_an_edit_is_exactly_its_change(make):
    chance, refused = random.Random(0), 0
    for _ in range(400):
        old, find, operation, new, meant = make(chance)
        around, new = chance.choice(AROUND), with_comments(new, chance) if new else new
        try:
            result = edited(inside(around, old), find, operation, new)
        except (Unfit, SyntaxError):
            refused += 1
        else:
            assert ast.dump(result.tree) == ast.dump(ast.parse(inside(around, meant))), (old, operation, new)
    assert refused < 40


@pytest.mark.parametrize(
    "damage",
    [
        lambda splice: splice._replace(text=splice.text + "\n    extra()"),
        lambda splice: splice._replace(text=splice.text.replace("    ", "")),
        lambda splice: splice._replace(text=splice.text.replace("c", "# c")),
        lambda splice: splice._replace(end=splice.end + len("\nb = 2")),
    ],
)
def test_a_text_that_comes_out_wrong_is_refused(damage, monkeypatch):
    splice = base._splice
    monkeypatch.setattr(base, "_splice", lambda *arguments: damage(splice(*arguments)))
    with pytest.raises(Unfit, match="other code"):
        edited("if x:\n    a = 1\nb = 2\nb = 2\n", "a = 1", "after", "c = 3")
