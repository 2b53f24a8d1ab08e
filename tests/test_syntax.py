import ast

import pytest

from mlu_patcher.syntax import fixed_truth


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
