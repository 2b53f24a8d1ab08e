"""Recognising the ways in which plugin code asks which vLLM it runs on."""

import ast
import copy
import operator
import re
from collections.abc import Iterator, Mapping

from packaging.version import Version

from mlu_patcher.manifest.versions import admits, parse_guard, parse_version
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.scopes import LexicalScope, global_names

_OPERATORS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_ORDERS = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
_NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_MODULES_IN_TESTS = ("vllm", "vllm.version", "os", "importlib.util", "importlib.metadata")
_MOST_NODES = 100  # Names defined by each other could double in size at every step.
_VLLM_VERSION = re.compile(r"vllm(\.version)?\.__version|version\('vllm'\)|vllm_version", re.IGNORECASE)


def meanings(module: LexicalScope) -> dict[str, ast.expr]:
    """What the module's vLLM imports and its once-assigned names stand for."""
    constant = {name for name, bindings in module.bindings.items() if len(bindings) == 1} - module.assigned_globals
    found: dict[str, ast.expr] = {}
    for node in syntax.nodes_in_scope(syntax.split_scope(module.node)[1]):
        if isinstance(node, ast.Import | ast.ImportFrom):
            found.update(_imported_meanings(node))
        elif isinstance(node, ast.Assign):
            name = node.targets[0]
            if isinstance(name, ast.Name) and name.id in constant:
                value = expand(node.value, found)
                if len(list(ast.walk(value))) < _MOST_NODES:
                    found[name.id] = value
    return found


def _imported_meanings(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, ast.expr]]:
    for alias in node.names:
        if isinstance(node, ast.Import):
            if alias.asname:
                yield alias.asname, _expression(alias.name)
        elif node.module in _MODULES_IN_TESTS and alias.name != "*":
            yield alias.asname or alias.name, _expression(f"{node.module}.{alias.name}")


def expand(test: ast.expr, known: Mapping[str, ast.expr]) -> ast.expr:
    """The test with each known name replaced by what it stands for. The original is left as it is."""
    if not any(isinstance(node, ast.Name) and node.id in known for node in ast.walk(test)):
        return test
    own = set(map(syntax.name_bound_by, ast.walk(test)))  # Of a lambda or a comprehension. They hide other names.

    class Expander(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            value = known.get(node.id, node)
            return node if node.id in own or own & global_names(value) else value

    expanded: ast.expr = Expander().visit(copy.deepcopy(test))
    return expanded


def mentions_version(test: ast.expr) -> bool:
    return bool(_VLLM_VERSION.search(syntax.equivalent_text(test)))


def as_guard(test: ast.expr) -> str | None:
    """The specifier that a test of vLLM's version amounts to."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        # Only a single clause has an opposite that a specifier can state.
        clause = re.fullmatch(r"([<>=!]=?)([^,]*)", as_guard(test.operand) or "")
        return _NEGATED[clause[1]] + clause[2] if clause else None
    if isinstance(test, ast.Call):
        return _call_as_guard(test)
    if isinstance(test, ast.Compare):
        return _comparison_as_guard(test)
    return None


def _call_as_guard(call: ast.Call) -> str | None:
    """For `vllm.__version__.startswith("0.11")` and `vllm_version_is("0.11.2")`."""
    if len(call.args) != 1 or not mentions_version(call.func):
        return None
    callee, release = ast.unparse(call.func), _release(call.args[0])
    if release and callee.endswith(".startswith") and re.fullmatch(r"[\d.]+", release):
        return f"=={release}.*"
    if release and callee.endswith("version_is"):
        return f"=={release}"
    return None


def _comparison_as_guard(comparison: ast.Compare) -> str | None:
    """A chain such as `a <= version < b` gives a clause for each operator."""
    clauses = []
    left = comparison.left
    for sign, right in zip(comparison.ops, comparison.comparators, strict=True):
        clause = _clause(left, sign, right)
        if clause is None:
            return None
        clauses.append(clause)
        left = right
    return ",".join(clauses)


def truth_for(test: ast.expr, version: Version | None) -> bool | None:
    """What the test gives on this version of vLLM, or None if source cannot tell."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        inner = truth_for(test.operand, version)
        return None if inner is None else not inner
    if isinstance(test, ast.BoolOp):
        return _combined_truth(test, version)
    if version and (truth := _truth_of_text(test, str(version))) is not None:
        return truth
    guard = as_guard(test)
    if guard and version:
        return admits(parse_guard(guard), version)
    return syntax.fixed_truth(test)


def _truth_of_text(test: ast.expr, version: str) -> bool | None:
    """For a test of the version as a string, where "0.13.0" starts with "0.1" and comes before "0.9.0"."""
    match test:
        case ast.Call(ast.Attribute(text, "startswith"), [ast.Constant(str(prefix))]) if _is_the_text(text):
            return version.startswith(prefix)
        case ast.Compare(text, [order], [ast.Constant(str(other))]) if _is_the_text(text) and type(order) in _ORDERS:
            return bool(_ORDERS[type(order)](version, other))
    return None


def _is_the_text(node: ast.expr) -> bool:
    is_asked = isinstance(node, ast.Call) and ast.unparse(node) == "importlib.metadata.version('vllm')"
    return is_asked or syntax.dotted(node) in ("vllm.__version__", "vllm.version.__version__")


def _combined_truth(test: ast.BoolOp, version: Version | None) -> bool | None:
    """One true operand settles an `or`, and one false operand an `and`, whatever the others are."""
    values = [truth_for(value, version) for value in test.values]
    decisive = isinstance(test.op, ast.Or)
    if decisive in values:
        return decisive
    if None in values:
        return None
    return not decisive


def _clause(left: ast.expr, op: ast.cmpop, right: ast.expr) -> str | None:
    sign = _OPERATORS.get(type(op))
    if sign and mentions_version(right):
        left, sign, right = right, _MIRRORED[sign], left
    release = _release(right)
    if sign is None or release is None or not mentions_version(left):
        return None
    if isinstance(left, ast.Attribute) and left.attr in ("major", "minor", "micro"):
        return None
    if _compares_series(left, right):
        return _series_clause(sign, release)
    if syntax.last_name(syntax.dotted(left) or "") == "__version_tuple__" and release.count(".") == 1:
        # A longer tuple is greater than one that it starts with, and never equal to it.
        return {">": ">=", ">=": ">=", "<": "<", "<=": "<"}[sign] + release if sign not in ("==", "!=") else None
    return sign + release


def _compares_series(version: ast.expr, release: ast.expr) -> bool:
    """As `version_tuple[:2] <= (0, 11)` does, which holds for all of 0.11."""
    return isinstance(version, ast.Subscript) and isinstance(release, ast.Tuple) and len(release.elts) == 2


def _series_clause(sign: str, series: str) -> str:
    major, _, minor = series.rpartition(".")
    following = f"{major}.{int(minor) + 1}"
    clauses = {"==": f"=={series}.*", "!=": f"!={series}.*", "<=": f"<{following}", ">": f">={following}"}
    return clauses.get(sign, sign + series)


def _release(node: ast.expr) -> str | None:
    """The release that a string or a tuple names, looking through a call such as `Version(...)`."""
    if isinstance(node, ast.Call) and len(node.args) == 1:
        return _release(node.args[0])
    text = ".".join(map(ast.unparse, node.elts)) if isinstance(node, ast.Tuple) else syntax.text_of(node)
    if not text or "+" in text:
        return None
    text = text.rstrip(".")
    return text.removeprefix("v") if parse_version(text) else None


def _expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body
