"""The global names that a module reads and does not have, or does not have yet."""

import ast
from collections.abc import Iterator
from functools import lru_cache

from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import is_builtin
from mlu_patcher.pycode.scopes import LexicalScope


@lru_cache(maxsize=256)
def unbound_names(text: str) -> list[tuple[int, str, str]]:
    """The reads that would raise NameError, each with its line, its name and why."""
    tree = syntax.parse_shared(text)
    running = [
        part
        for node in tree.body
        for part in (node.orelse if isinstance(node, ast.If) and syntax.fixed_truth(node.test) is False else [node])
    ]
    bound_at: dict[str, int] = dict.fromkeys(syntax.declared_global(tree), 0)
    for node in running:
        for name in syntax.bound_names([node]):
            bound_at.setdefault(
                name,
                syntax.first_line(node)
                if hasattr(node, "orelse") or isinstance(node, ast.With)
                else (node.end_lineno or 0) + 1,
            )
    if "*" in bound_at:
        return []
    module = LexicalScope(ast.Module(running, []), without=set(_unevaluated(tree)))
    lacking = ((node, name) for node, name in _exported(running) if name not in bound_at)
    found = [(node.lineno, name, "is in `__all__`, but is not defined") for node, name in lacking]
    for scope in module.walk():
        is_at_import = _runs_at_import(scope)
        for name, reads in scope.reads.items():
            if scope.owner_of(name) or is_builtin(name) or name.startswith("__"):
                continue
            if name not in bound_at:
                found += [(read.lineno, name, "is not defined when it is needed") for read in reads]
            elif is_at_import:
                found += [
                    (read.lineno, name, "is used before it is defined")
                    for read in reads
                    if read.lineno < bound_at[name]
                ]
    return found


def _exported(statements: list[ast.stmt]) -> Iterator[tuple[ast.stmt, str]]:
    for node in statements:
        if isinstance(node, ast.Assign | ast.AugAssign) and "__all__" in syntax.bound_names([node]):
            yield from ((node, name) for name in map(syntax.text_of, ast.walk(node.value)) if name)


def _runs_at_import(scope: LexicalScope | None) -> bool:
    return scope is None or (not isinstance(scope.node, syntax.Function | ast.Lambda) and _runs_at_import(scope.parent))


def _unevaluated(tree: ast.Module) -> Iterator[ast.expr]:
    """The annotations that no supported Python evaluates."""
    futures = (node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__")
    is_postponed = any(alias.name == "annotations" for node in futures for alias in node.names)
    for node in syntax.walk(tree):
        if isinstance(node, syntax.Function):
            yield from syntax.annotations_of(node) if is_postponed else ()
            yield from (one.annotation for one in syntax.statements_in(node) if isinstance(one, ast.AnnAssign))
        elif isinstance(node, ast.AnnAssign) and is_postponed:
            yield node.annotation
