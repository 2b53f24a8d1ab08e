import ast
import inspect
import typing

import pytest

from mlu_patcher.pycode.syntax import equivalent_text, fixed_truth, walk


@pytest.mark.parametrize(
    ("test", "truth"),
    [
        ('__name__ == "__main__"', False),
        ('__name__ == "plug.a"', None),
        ("not typing.TYPE_CHECKING", True),
        ("x", None),
    ],
)
def test_only_some_tests_are_decided_by_an_import(test, truth):
    assert fixed_truth(ast.parse(test, mode="eval").body) is truth


@pytest.mark.parametrize("source", ["f'a{x!r:>{width}}{{'", "f'{x=}{width:03}'", "f\"{'\x1b'!a}\"", "0x" + "f" * 5000])
def test_equivalent_text_has_the_same_value(source):
    variables = {"x": "é", "width": 7}
    assert eval(equivalent_text(ast.parse(source, mode="eval").body), variables) == eval(source, variables)


@pytest.mark.parametrize("module", [ast, inspect, typing, pytest.MonkeyPatch])
def test_the_quick_walk_leaves_out_only_operators_and_contexts(module):
    tree = ast.parse(inspect.getsource(module))
    without_code = ast.expr_context | ast.operator | ast.unaryop | ast.boolop | ast.cmpop
    assert set(walk(tree)) == {node for node in ast.walk(tree) if not isinstance(node, without_code)}
