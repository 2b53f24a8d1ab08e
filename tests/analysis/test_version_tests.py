"""What a plugin's test of vLLM's version gives, beside what Python gives."""

import ast
from itertools import product
from types import SimpleNamespace

import pytest
from packaging.version import Version

from mlu_patcher.analysis.files.version_tests import expand, truth_for

ORDERS = ("<", "<=", ">", ">=")
TESTS = [
    *(f"vllm.__version_tuple__ {sign} {other}" for sign, other in product(ORDERS, [(0, 13), (0, 13, 0), (0, 9)])),
    *(f"vllm.__version_tuple__[:2] {sign} (0, 13)" for sign in (*ORDERS, "==", "!=")),
    *(f"vllm.__version__ {sign} {other!r}" for sign, other in product(ORDERS, ["0.13", "0.13.0", "0.9.0"])),
    *(f"not vllm.__version__.startswith({prefix!r})" for prefix in ("0.1", "0.13", "0.13.0rc", "0.13.")),
]


@pytest.mark.parametrize("test", TESTS)
def test_it_is_what_python_gives(test):
    for version in map(Version, ("0.12.0", "0.13.0", "0.13.1", "0.14.0")):
        vllm = SimpleNamespace(__version__=str(version), __version_tuple__=version.release)
        assert truth_for(ast.parse(test, mode="eval").body, version) is eval(test, {"vllm": vllm}), version


@pytest.mark.parametrize("test", ["[name for name in names]", "any(map(lambda name: name, xs))", "[other for x in xs]"])
def test_a_name_of_a_lambda_or_a_comprehension_is_neither_replaced_nor_captured(test):
    known = {"name": ast.Constant("A"), "other": ast.Name("x", ast.Load())}
    assert ast.unparse(expand(ast.parse(test, mode="eval").body, known)) == test
