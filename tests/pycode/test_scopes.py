"""Local and free names, with Python's own symbol table as the judge."""

import ast
import random
import re
import symtable
import sys
import sysconfig
import tokenize
import weakref
from pathlib import Path

import pytest

from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.scopes import LexicalScope, all_statements, global_names, local_variables

# N is a name, E an expression and B a block.
EXPRESSIONS = [
    *("N", "N", "N.x", "N(E, k=E)", "(N := E)", "(lambda N, *, k=E: E)", "f'{N}'", "(E if E else E)"),
    *("[E for N in E if E]", "{E: E for N in E for N, N in E}", "(E for N in E)"),
]
STATEMENTS = [
    *("E", "N = E", "N += E", "N: N = E", "N: N", "N, *N = E", "del N", "global N", "nonlocal N", "N.x = E"),
    *("import N.x", "import x as N", "from x import N", "if E:B", "for N in E:B", "with E as N:B"),
    *("try:B\nexcept E as N:B", "match E:\n case [N, *N]: E\n case {1: x, **N}: E\n case N(k=N) if E: E"),
    *("@E\ndef N(N: N = E, *rest) -> N:B", "async def N(N, /, **N):B", "def N():B", "@E\nclass N(E, k=E):B"),
]


def generated(rng, forms, depth):
    def fill(hole):
        if hole[0] == "B":
            lines = "\n".join(generated(rng, STATEMENTS, depth - 1) for _ in range(rng.randint(1, 3)))
            return "".join(f"\n    {line}" for line in lines.split("\n"))
        return rng.choice("abcdefgh") if hole[0] == "N" else generated(rng, EXPRESSIONS, min(depth - 1, 1))

    return re.sub("[NEB]", fill, rng.choice(forms if depth > 0 else forms[:2]))


def tables_in(table):
    yield table
    for child in table.get_children():
        yield from tables_in(child)


def plain(names):
    """Without the private names, which the table mangles, and without those that the compiler adds."""
    return {name for name in names if name.isidentifier() and "__" not in name}


def assert_agrees(text):
    tables = list(tables_in(symtable.symtable(text, "<test>", "exec")))
    scopes = list(LexicalScope(syntax.parse(text)).walk())
    # From Python 3.12 the table counts a comprehension's variables as those of the scope around it.
    inlined = {name for one in scopes if isinstance(one.node, syntax.Comprehension) for name in one.local_names}
    inlined = inlined if sys.version_info >= (3, 12) else set()
    by_heading = {(table.get_name(), table.get_lineno()): table for table in tables}
    for scope in scopes:
        if isinstance(scope.node, syntax.Defining) and scope.node.name != "top":  # The module's own table is so named.
            symbols = by_heading[scope.node.name, scope.node.lineno].get_symbols()
            assert plain(scope.local_names) - inlined == plain(s.get_name() for s in symbols if s.is_local()) - inlined
            for symbol in symbols:
                if plain([symbol.get_name()]) - inlined and symbol.is_referenced():
                    assert (scope.owner_of(symbol.get_name()) is None) == symbol.is_global(), symbol
    symbols = [symbol for table in tables for symbol in table.get_symbols()]
    expected = plain(s.get_name() for s in symbols if s.is_declared_global() or (s.is_global() and s.is_referenced()))
    return expected, scopes, inlined


def test_generated_programs():
    rng, valid = random.Random(0), 0
    while valid < 1000:
        text = "\n".join(generated(rng, STATEMENTS, 4) for _ in range(2))
        try:
            symtable.symtable(text, "<test>", "exec")
        except SyntaxError:
            continue
        valid += 1
        expected, scopes, inlined = assert_agrees(text)
        # The table has no word for a name that a class may read before it sets it, nor for `+=` and `del` as reads.
        unclear = {name for one in scopes if isinstance(one.node, ast.ClassDef) for name in one.local_names}
        unclear |= inlined | scopes[0].local_names
        assert global_names(text) - unclear == expected - unclear, text


def test_files_of_the_standard_library():
    for path in random.Random(0).sample(sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")), 30):
        with tokenize.open(path) as file:
            expected, scopes, inlined = assert_agrees(file.read())
        assert expected - inlined - scopes[0].local_names <= scopes[0].free_names, path


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("def f(a: 'A.b', b: Literal['c'], c: X['in bytes']) -> 'list[B]': ...", "A B Literal X list"),
        ("class C:\n    size = size\n    date: date\n    own = 1\n    other = own", "size date"),
        ("class C:\n    a = 1\n    def f(self): return a, __class__", "a"),
        ("def f():\n    a = 1\n    def g():\n        global a\n        a = 2", "a"),
        ("a = 1\nb = 2\nb += 1\nprint(a)", "a b print"),
        ("def f():\n    nonlocal a\n    a = 1", "a"),
    ],
)
def test_global_names(text, expected):
    assert global_names(text) == set(expected.split())


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs type parameters")
def test_type_parameters_are_not_global():
    assert global_names("class C[T: Bound](Base[T]):\n    def f[U](self, a: T) -> U: return T, U") == {"Bound", "Base"}


def test_bound_names_has_captures_and_no_variable_of_a_comprehension():
    text = "match x:\n    case [a, *b] | {**c}: d = [(e := f) for f in x]"
    assert sorted(syntax.bound_names(syntax.parse(text).body)) == list("abcde")


def test_deleted_nodes_are_not_read():
    tree = syntax.parse("print(a)\ndef f(b): return b, c")
    assert LexicalScope(tree, without={tree.body[0]}).names_read == {"c"}


def test_all_statements_are_those_of_a_walk():
    tree = syntax.parse(Path(ast.__file__).read_text("utf-8") + "match a:\n case 1:\n  try: b\n  finally: c\n")
    assert all_statements(tree) == [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]


def test_local_variables():
    function = syntax.parse("def f(a):\n    global g\n    g = b = a\n    b += h\n    return [c for c in b]").body[0]
    found = local_variables(function)
    assert found.parameters == {"a"}
    assert found.assignments == {"a": 1, "b": 2, "c": 1}
    assert found.mentions == {"a": 1, "b": 3, "c": 2, "g": 1, "h": 1}


def test_a_tree_is_freed_without_the_garbage_collector():
    tree = syntax.parse("def f(a):\n    return lambda: a + b\n")
    watched = weakref.ref(tree)
    with syntax.without_collecting():
        assert LexicalScope(tree).free_names == {"b"}
        del tree
        assert watched() is None
