"""The statements that define a target in its module's source, and those that take its name afterwards."""

import ast
from collections.abc import Iterator, Sequence
from itertools import dropwhile

from mlu_patcher.pycode import syntax

Path = tuple[str, ...]
_KEEP_NO_REFERENCE = {"staticmethod", "classmethod", "property", "cached_property", "cache", "lru_cache", "dataclass"}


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


def paths_overlap(first: Path, second: Path) -> bool:
    """Whether they are the same, or one leads into the other."""
    return first[: len(second)] == second[: len(first)]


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
