"""The statements that take a definition's name before anything has used it."""

import ast
from collections.abc import Iterator
from itertools import dropwhile

from mlu_patcher import syntax
from mlu_patcher.editing.definitions import decorator_names, names_defined, statements_in

_KEEP_NO_REFERENCE = {"staticmethod", "classmethod", "property", "cached_property", "cache", "lru_cache", "dataclass"}


def rebindings_of(scope: list[ast.stmt], definition: ast.stmt) -> tuple[list[ast.stmt], bool]:
    """Those among the statements of its scope; and whether a later one may use the definition before it is rebound."""
    (name,) = names_defined(definition)
    later = list(dropwhile(lambda node: node is not definition, statements_in(scope)))[1:]
    rebindings = [node for node in later if _binds(node, name)]
    if not rebindings or not _binds(definition, name):
        return [], False
    # A function that is called meanwhile may read the name.
    last_line = rebindings[-1].lineno
    earlier = (node for node in scope if node.lineno < last_line and node is not definition)
    is_mentioned = any(_reads(inner, name) for node in earlier for inner in ast.walk(node))
    found: list[ast.stmt] = []
    for node in later[: later.index(rebindings[-1]) + 1]:
        if any(_reads(one, name) or (is_mentioned and isinstance(one, ast.Call)) for one in _run_at_once(node)):
            return found, True
        if node in rebindings and not _may_act(definition):
            found.append(node)
    return found, False


def _binds(node: ast.stmt, name: str) -> bool:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return name in syntax.bound_names([node])
    is_declaration = isinstance(node, ast.AnnAssign) and node.value is None
    return name in names_defined(node) and not is_declaration


def _reads(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.AugAssign):
        return name in names_defined(node)
    return isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load)


def _may_act(definition: ast.stmt) -> bool:
    """As a decorator does that registers it, or a call in its value."""
    if isinstance(definition, syntax.Defining):
        return not _KEEP_NO_REFERENCE.issuperset(decorator_names(definition))
    is_shared = isinstance(definition, ast.Assign) and not all(isinstance(one, ast.Name) for one in definition.targets)
    return is_shared or any(isinstance(node, ast.Call) for node in _run_at_once(definition))


def _run_at_once(statement: ast.stmt) -> Iterator[ast.AST]:
    """All of it but the bodies of functions."""
    waiting: list[ast.AST] = [statement]
    while waiting:
        node = waiting.pop()
        yield node
        body = node.body if isinstance(node, syntax.Function) else []
        waiting += [child for child in ast.iter_child_nodes(node) if child not in body]
