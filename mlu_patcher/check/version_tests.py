"""Recognising the ways in which plugin code asks which vLLM it runs on."""

import ast
import copy
import re
from collections.abc import Mapping

from packaging.version import Version

from mlu_patcher.manifest.versions import admits, parse_guard, parse_version
from mlu_patcher.source.read import syntax

_OPERATORS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
_NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_VLLM_VERSION = re.compile(r"vllm(\.version)?\.__version|version\('vllm'\)|vllm_version", re.IGNORECASE)


def meanings(tree: ast.Module) -> dict[str, ast.expr]:
    """What the module's vLLM imports and its once-assigned names stand for."""
    bound = list(syntax.bound_names(tree.body))
    found: dict[str, ast.expr] = {}
    for node in syntax.walk_scope(tree.body):
        if isinstance(node, ast.ImportFrom) and node.module in (
            "vllm",
            "vllm.version",
            "os",
            "importlib.util",
            "importlib.metadata",
        ):
            found.update(
                {a.asname or a.name: _expression(f"{node.module}.{a.name}") for a in node.names if a.name != "*"}
            )
        elif isinstance(node, ast.Import):
            found.update({alias.asname: _expression(alias.name) for alias in node.names if alias.asname})
        elif (
            isinstance(node, ast.Assign) and isinstance(name := node.targets[0], ast.Name) and bound.count(name.id) == 1
        ):
            value = expand(node.value, found)
            if len(list(ast.walk(value))) < 100:  # Names defined by each other could double at every step.
                found[name.id] = value
    return found


def expand(test: ast.expr, known: Mapping[str, ast.expr]) -> ast.expr:
    class Expander(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return known.get(node.id, node)

    if not any(isinstance(node, ast.Name) and node.id in known for node in ast.walk(test)):
        return test
    expanded: ast.expr = Expander().visit(copy.deepcopy(test))
    return expanded


def mentions_version(test: ast.expr) -> bool:
    return bool(_VLLM_VERSION.search(ast.unparse(test)))


def as_guard(test: ast.expr) -> str | None:
    """The specifier that a test of vLLM's version amounts to."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        clause = re.fullmatch(r"([<>=!]=?)([^,]*)", as_guard(test.operand) or "")
        return _NEGATED[clause[1]] + clause[2] if clause else None
    if isinstance(test, ast.Call) and len(test.args) == 1 and mentions_version(test.func):
        callee, release = ast.unparse(test.func), _release(test.args[0])
        if release and callee.endswith(".startswith"):
            return f"=={release}.*"
        return f"=={release}" if release and callee.endswith("version_is") else None
    if not isinstance(test, ast.Compare):
        return None
    sides = [test.left, *test.comparators]
    clauses = [_clause(left, op, right) for left, op, right in zip(sides, test.ops, sides[1:], strict=False)]
    return None if None in clauses else ",".join(filter(None, clauses))


def truth_for(test: ast.expr, version: Version | None) -> bool | None:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        inner = truth_for(test.operand, version)
        return None if inner is None else not inner
    if isinstance(test, ast.BoolOp):
        values, decisive = [truth_for(value, version) for value in test.values], isinstance(test.op, ast.Or)
        return decisive if decisive in values else None if None in values else not decisive
    guard = as_guard(test)
    return admits(parse_guard(guard), version) if guard and version else syntax.fixed_truth(test)


def _clause(left: ast.expr, op: ast.cmpop, right: ast.expr) -> str | None:
    operator = _OPERATORS.get(type(op))
    if operator and mentions_version(right):
        left, operator, right = right, _MIRRORED[operator], left
    release = _release(right)
    if operator is None or release is None or not mentions_version(left):
        return None
    if isinstance(left, ast.Attribute) and left.attr in ("major", "minor", "micro"):
        return None
    if isinstance(right, ast.Tuple) and len(right.elts) == 2 and isinstance(left, ast.Subscript):
        following = f"{release.rpartition('.')[0]}.{int(release.rpartition('.')[2]) + 1}"
        by_series = {"==": f"=={release}.*", "!=": f"!={release}.*", "<=": f"<{following}", ">": f">={following}"}
        return by_series.get(operator, operator + release)
    return operator + release


def _release(node: ast.expr) -> str | None:
    if isinstance(node, ast.Call) and len(node.args) == 1:
        return _release(node.args[0])
    text = ".".join(map(ast.unparse, node.elts)) if isinstance(node, ast.Tuple) else syntax.text_of(node)
    return text.rstrip(".").removeprefix("v") if text and "+" not in text and parse_version(text.rstrip(".")) else None


def _expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body
