import ast

import pytest

from mlu_patcher.manifest.early_uses import early_uses, first_call, first_use_of_contents, first_use_of_value


def uses_in(source):
    return early_uses(ast.parse(source))


@pytest.mark.parametrize(
    ("source", "is_used"),
    [
        ("Y = X + 1", True),
        ("def f(n=X): ...", True),
        ("class C:\n    field: list[X] | None = None", True),
        ("def f(): return g()\ndef g(): return X\nY = f()", True),
        ("def register(f): return X\n@register\ndef g(): ...", True),
        ("def f(n: X) -> X: return X", False),
        ("Y: X = 1", False),
        ("Y = lambda: X", False),
        ("Y = [X for X in range(3)]", False),
        ("Y = [X for n in range(3)]", True),
        ("assert X > 0", False),
        ("def f(X): return X\nY = f(1)", False),
        ("class C:\n    X = 2\n    Y = X", False),
        ("X['k'] = 1\nX[key] = 1\nX.append(1)", False),
        ("if TYPE_CHECKING:\n    Y = X\nif __name__ == '__main__':\n    print(X)", False),
    ],
)
def test_a_value(source, is_used):
    assert bool(first_use_of_value(uses_in(source), "X")) is is_used


@pytest.mark.parametrize(
    ("source", "is_used"),
    [
        *((f"Y = {copy}", True) for copy in ("{**T}", "dict(T)", "T | U", "[k for k in T]", "f(*T)", "T.copy()")),
        ("U.update(T)", True),
        ("A = T\nB: dict = A\nY = {**B}", True),
        ("A = T\nT = A\nA['k'] = 1", False),
        ("Y = Literal[tuple(T.keys())]", True),
        ("Y = T['k']", True),
        ("Y = T.get('k')", True),
        ("Y = T['other'], T.get('other', 1)", False),
        ("Y = T\nZ = MappingProxyType(T)\ndef f(table=T): ...", False),
        ("T.update(U)", False),
    ],
)
def test_a_tables_contents(source, is_used):
    assert bool(first_use_of_contents(uses_in(source), "T", "k")) is is_used


def test_names_in_classes_and_calls():
    uses = uses_in("class C:\n    X = 1\n    Y = X\nHELD = [f]\nZ = g()")
    assert first_use_of_value(uses, "C.X").line == 3
    assert first_call(uses, "f") is None and first_call(uses, "g").line == 5
