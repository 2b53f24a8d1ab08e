"""Merges that would change what a copy does when it is imported."""

import ast
from collections import Counter
from collections.abc import Iterator

from mlu_patcher.analysis.import_effects import is_harmless_function, is_logging
from mlu_patcher.check.fixes.copies.merging import Merge
from mlu_patcher.merge.brackets import excerpt_of
from mlu_patcher.merge.statements import Statement
from mlu_patcher.pycode import syntax


def changed_registrations(merge: Merge) -> Iterator[str]:
    """What vLLM's module begins to do at import, its copy would do a second time.

    What it stops doing is usually done elsewhere now, but only for vLLM's code and not for the copy.
    """
    before, after = Counter(_effects(merge.ours)), Counter(_effects(merge.merged))
    for effect in sorted(after - before):
        yield f"upstream's new `{excerpt_of(effect)}` acts at import, which may not suit your copy"
    for effect in sorted(before - after):
        yield f"upstream has removed `{excerpt_of(effect)}`, which acts at import and which your copy may still need"


def _effects(version: Statement) -> list[str]:
    node = version.node
    if isinstance(node, ast.Module):
        return [effect for statement in syntax.statements_in(node) for effect in _effects_of(statement)]
    if isinstance(node, ast.ClassDef):  # Any option may give it other rules, as `frozen` does.
        return [f"@{text}" for text in map(ast.unparse, node.decorator_list) if text != "dataclass"]
    return [] if version.indent else _effects_of(node)  # A method's decorator serves its class.


def _effects_of(statement: ast.AST) -> list[str]:
    match statement:
        case ast.Expr(ast.Call() as call) if not is_logging(call):
            return [ast.unparse(call)]
        case ast.Assign([ast.Attribute() | ast.Subscript() | ast.Name("__all__") as target]):
            return [ast.unparse(target)]
    decorators = getattr(statement, "decorator_list", ())
    return [f"@{ast.unparse(one)}" for one in decorators if not _only_wraps(one)]


def _only_wraps(decorator: ast.expr) -> bool:
    return is_harmless_function(decorator.func if isinstance(decorator, ast.Call) else decorator)
