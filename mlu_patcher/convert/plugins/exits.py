"""Early returns, and the tests that only keep a function from patching twice."""

import ast

from mlu_patcher.convert.plugins.plugin import Module
from mlu_patcher.pycode import syntax


def returns_in(statements: list[ast.stmt]) -> bool:
    compound = (node for node in statements if not isinstance(node, ast.Assign | ast.Expr))  # These are most.
    return any(isinstance(node, ast.Return) for node in syntax.nodes_in_scope(compound))


def always_leaves(statements: list[ast.stmt]) -> bool:
    return bool(statements) and isinstance(statements[-1], ast.Return | ast.Raise)


def negation(test: ast.expr) -> ast.expr:
    return ast.copy_location(ast.UnaryOp(ast.Not(), test), test)


def condition_after(node: ast.stmt) -> ast.expr | None:
    """For an `if` of which one branch always leaves and the other never does: what holds after it."""
    if not isinstance(node, ast.If):
        return None
    if always_leaves(node.body) and not returns_in(node.orelse):
        return negation(node.test)
    if always_leaves(node.orelse) and not returns_in(node.body):
        return node.test
    return None


def is_first_call(test: ast.expr, function: syntax.Function, module: Module) -> bool:
    """Whether the test is that a flag is not yet set, where nothing but this function sets it."""
    if not isinstance(test, ast.UnaryOp) or not isinstance(test.op, ast.Not):
        return False
    flag = test.operand
    if isinstance(flag, ast.Name):
        return _is_own_global_flag(flag.id, function, module)
    if isinstance(flag, ast.Call) and syntax.dotted(flag.func) in ("getattr", "hasattr") and len(flag.args) > 1:
        marked = [target for target in _set_to_true(function) if isinstance(target, ast.Attribute)]
        nested = {node.name for node in syntax.walk_scope(function.body) if isinstance(node, syntax.Defining)}
        name = syntax.text_of(flag.args[1])
        return any(target.attr == name and syntax.dotted(target.value) in nested for target in marked)
    return False


def _is_own_global_flag(name: str, function: syntax.Function, module: Module) -> bool:
    initial = module.assigned.get(name)
    if not isinstance(initial, ast.Constant) or initial.value or name not in module.scopes[function].assigned_globals:
        return False
    stores = [node for scope in module.scopes.values() for node in scope.bindings.get(name, ())]
    return len(stores) == 2 and any(target in stores for target in _set_to_true(function))


def _set_to_true(function: syntax.Function) -> list[ast.expr]:
    return [
        node.targets[0]
        for node in syntax.walk_scope(function.body)
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant) and node.value.value is True
    ]
