"""Names that one function imports for the whole module, with `global`."""

import ast
import math
import re
from collections import Counter
from collections.abc import Iterator

from mlu_patcher import syntax

_GLOBAL = re.compile(r"(^|[:;])\s*global \w")


def importers_in(tree: ast.Module, lines: list[str]) -> dict[str, int]:
    """The first line of that function, for each name that is otherwise only given `None`."""
    declaring = [number for number, line in enumerate(lines, 1) if "global " in line and _GLOBAL.search(line)]
    functions = {function: _globals_of(function) for function in _functions_around(declaring, tree)}
    importers = {
        name: syntax.first_line(function)
        for function, shared in functions.items()
        for name in shared.intersection(syntax.bound_names(_imports_in(function)))
    }
    if not importers:
        return {}
    binders = Counter(_names_given_something(tree.body))
    for function, shared in functions.items():
        binders.update(shared & _names_given_something(function.body))
    return {name: line for name, line in importers.items() if binders[name] == 1}


def _functions_around(lines: list[int], node: ast.AST) -> Iterator[syntax.Function]:
    """Walking whole files would cost a first check several percent."""
    for child in ast.iter_child_nodes(node):
        first, last = getattr(child, "lineno", 1), getattr(child, "end_lineno", math.inf)
        if inside := [line for line in lines if first <= line <= last]:
            if isinstance(child, syntax.Function):
                yield child
            yield from _functions_around(inside, child)


def _globals_of(function: syntax.Function) -> set[str]:
    return {name for node in syntax.walk_scope(function.body) if isinstance(node, ast.Global) for name in node.names}


def _imports_in(function: syntax.Function) -> list[ast.AST]:
    return [node for node in syntax.walk_scope(function.body) if isinstance(node, ast.Import | ast.ImportFrom)]


def _names_given_something(body: list[ast.stmt]) -> set[str]:
    placeholders = (node for node in syntax.walk_scope(body) if _is_a_placeholder(node))
    return set(Counter(syntax.bound_names(body)) - Counter(syntax.bound_names(placeholders)))


def _is_a_placeholder(node: ast.AST) -> bool:
    """`name = None`, or an annotation alone."""
    if not isinstance(node, ast.Assign | ast.AnnAssign):
        return False
    return node.value is None or (isinstance(node.value, ast.Constant) and node.value.value is None)
