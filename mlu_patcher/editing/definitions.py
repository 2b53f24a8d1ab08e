"""The statements that define a target in its module's source."""

import ast
from collections.abc import Iterator, Sequence

from mlu_patcher import syntax

Path = tuple[str, ...]


def definitions_of(tree: ast.Module, path: Sequence[str]) -> list[ast.AST]:
    """There are several for a property with a setter, say, or under an `if` and its `else`."""
    found: list[ast.AST] = [tree]
    for name in path:
        owners = [node for node in found if isinstance(node, ast.Module | ast.ClassDef)]
        found = [node for owner in owners for node in statements_in(owner.body) if name in names_defined(node)]
    return found


def all_definitions(owner: ast.AST, path: Path = ()) -> Iterator[tuple[Path, ast.stmt]]:
    """What a module or class defines, and what its classes do."""
    for node in statements_in(owner.body if isinstance(owner, ast.Module | ast.ClassDef) else []):
        for name in names_defined(node):
            yield (*path, name), node
            yield from all_definitions(node, (*path, name))


def statements_in(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Those of one scope, also under `if`, `try` and the like."""
    waiting = body[::-1]
    while waiting:
        node = waiting.pop()
        yield node
        if not isinstance(node, syntax.Defining):
            waiting += [inner for block in blocks_of(node) for inner in block][::-1]


def blocks_of(node: ast.AST) -> Iterator[list[ast.stmt]]:
    """The lists of statements directly inside a statement or module, in source order."""
    clauses = [*getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    bodies = [getattr(owner, "body", None) for owner in (node, *clauses)]
    yield from filter(None, [*bodies, getattr(node, "orelse", None), getattr(node, "finalbody", None)])


def names_defined(node: ast.AST) -> list[str]:
    if isinstance(node, syntax.Defining):
        return [node.name]
    targets: list[ast.AST] = []
    if isinstance(node, ast.Assign):
        targets += node.targets
    elif isinstance(node, ast.AnnAssign | ast.AugAssign):
        targets.append(node.target)
    elif type(node).__name__ == "TypeAlias":  # From Python 3.12.
        targets.append(vars(node)["name"])
    unpacked = (one for target in targets for one in getattr(target, "elts", [target]))
    return [one.id for one in unpacked if isinstance(one, ast.Name)]


def is_overload(node: ast.AST) -> bool:
    return "overload" in decorator_names(node)


def decorator_names(node: ast.AST) -> list[str]:
    """`c`, for `@a.b.c` or `@a.b.c(...)`."""
    callees = (one.func if isinstance(one, ast.Call) else one for one in getattr(node, "decorator_list", ()))
    return [syntax.last_name(syntax.dotted(callee) or "") for callee in callees]


def why_undefined(tree: ast.Module, module: str, path: Sequence[str]) -> str:
    """For a path that has no definitions."""
    depth = next(depth for depth in range(len(path)) if not definitions_of(tree, path[: depth + 1]))
    if depth:
        return f"`{'.'.join(path[:depth])}` does not define `{path[depth]}` in its own body"
    if path[0] in syntax.bound_names(tree.body):
        return f"`{module}` only imports `{path[0]}`, and an edit names the module that defines its target"
    return f"`{module}` does not define `{path[0]}`"
