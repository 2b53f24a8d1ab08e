"""Names that one function imports for the whole module, with `global`."""

import ast
import math
import re
from collections import Counter
from collections.abc import Iterator

from mlu_patcher import syntax

_GLOBAL = re.compile(r"(^|[:;])\s*global \w")


def importers_in(tree: ast.Module, lines: list[str]) -> dict[str, int]:
    """For each such name that is otherwise only given `None`, the first line of the function that imports it."""
    declaring = [number for number, line in enumerate(lines, 1) if "global " in line and _GLOBAL.search(line)]
    functions = {one: syntax.globals_among(syntax.walk_scope(one.body)) for one in _functions_around(declaring, tree)}
    importers = {
        name: syntax.first_line(function)
        for function, shared in functions.items()
        if _only_imports(shared, function)
        for name in shared
    }
    if not importers:
        return {}
    binders = Counter(_names_given_something(tree.body))
    for function, shared in functions.items():
        binders.update(shared & _names_given_something(function.body))
    return {name: line for name, line in importers.items() if binders[name] == 1}


def _functions_around(lines: list[int], node: ast.AST) -> Iterator[syntax.Function]:
    """Those that hold one of the lines. Walking whole files would cost a first check several percent."""
    for child in ast.iter_child_nodes(node):
        first, last = getattr(child, "lineno", 1), getattr(child, "end_lineno", math.inf)
        if inside := [line for line in lines if first <= line <= last]:
            if isinstance(child, syntax.Function):
                yield child
            yield from _functions_around(inside, child)


def _only_imports(shared: set[str], function: syntax.Function) -> bool:
    """A flag that it sets, or an import that it may skip, can guard the uses in ways that are not followed."""
    inside = list(syntax.walk_scope(function.body))
    imports = [node for node in inside if isinstance(node, ast.Import | ast.ImportFrom)]
    return shared.issubset(syntax.bound_names(imports)) and not any(map(syntax.try_parts, inside))


def _names_given_something(body: list[ast.stmt]) -> set[str]:
    placeholders = (node for node in syntax.walk_scope(body) if _is_a_placeholder(node))
    return set(Counter(syntax.bound_names(body)) - Counter(syntax.bound_names(placeholders)))


def _is_a_placeholder(node: ast.AST) -> bool:
    """`name = None`, or an annotation alone."""
    return isinstance(node, ast.Assign | ast.AnnAssign) and syntax.is_none_or_absent(node.value)
