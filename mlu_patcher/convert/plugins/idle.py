"""Statements that do nothing which the rest of a program could depend on."""

import ast
import re

from mlu_patcher.pycode import syntax

_LOGGING = re.compile(
    r"print|warnings\.warn|.*log\w*(\(.*\))?\.(debug|info|warn|warning|error|exception)(_once)?", re.I
)
# Calls and decorators that only make or look up a value.
_HARMLESS = {
    *("init_logger", "getLogger", "TypeVar", "ParamSpec", "getenv", "getattr", "hasattr", "import_module", "object"),
    *("bool", "dict", "float", "frozenset", "int", "len", "list", "set", "str", "tuple", "namedtuple", "partial"),
    *("staticmethod", "classmethod", "property", "setter", "cached_property", "wraps", "cache", "lru_cache", "field"),
    *("dataclass", "contextmanager", "abstractmethod", "overload", "override", "no_grad", "inference_mode"),
    *("jit", "autotune", "heuristics", "Config", "get", "lower", "strip", "Lock"),
}


def is_logging(call: ast.Call) -> bool:
    return bool(_LOGGING.fullmatch(ast.unparse(call.func)))


def is_idle(node: ast.stmt) -> bool:
    """`pass`, `...`, a docstring or a message."""
    if isinstance(node, ast.Expr):
        return is_logging(node.value) if isinstance(node.value, ast.Call) else isinstance(node.value, ast.Constant)
    return isinstance(node, ast.Pass)


def is_harmless(node: ast.expr) -> bool:
    """Whether evaluating it changes nothing."""
    calls = (part for part in syntax.walk_scope([node]) if isinstance(part, ast.Call))
    return all(is_harmless_function(call.func) for call in calls)


def is_harmless_function(node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        return is_harmless(node)
    return (node.attr if isinstance(node, ast.Attribute) else syntax.dotted(node)) in _HARMLESS
