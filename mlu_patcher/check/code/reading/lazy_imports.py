"""Names that one function imports for the whole module, with `global`."""

import ast
from collections import Counter

from mlu_patcher import syntax


def importers_in(tree: ast.Module, text: str) -> dict[str, int]:
    """The first line of that function, for each name that is otherwise only given `None`."""
    if "global " not in text:
        return {}
    importers = {}
    binders = Counter(_names_given_something(tree.body))
    for function in (node for node in ast.walk(tree) if isinstance(node, syntax.Function)):
        inside = list(syntax.walk_scope(function.body))
        shared = {name for node in inside if isinstance(node, ast.Global) for name in node.names}
        imported = set(syntax.bound_names(node for node in inside if isinstance(node, ast.Import | ast.ImportFrom)))
        binders.update(shared & _names_given_something(function.body))
        importers.update(dict.fromkeys(shared & imported, syntax.first_line(function)))
    return {name: line for name, line in importers.items() if binders[name] == 1}


def _names_given_something(body: list[ast.stmt]) -> set[str]:
    placeholders = (node for node in syntax.walk_scope(body) if _is_a_placeholder(node))
    return set(Counter(syntax.bound_names(body)) - Counter(syntax.bound_names(placeholders)))


def _is_a_placeholder(node: ast.AST) -> bool:
    """`name = None`, or an annotation alone."""
    if not isinstance(node, ast.Assign | ast.AnnAssign):
        return False
    return node.value is None or (isinstance(node.value, ast.Constant) and node.value.value is None)
