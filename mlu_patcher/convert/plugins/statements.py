"""What one statement does: whether it returns, the rounds of a loop, and what a call runs."""

import ast

from mlu_patcher.convert.plugins.lookup import Defined, Definitions
from mlu_patcher.convert.plugins.plugin import Context, Module, Unit
from mlu_patcher.pycode import syntax

Variables = dict[str, ast.expr]


def heading_of(node: ast.stmt) -> list[ast.AST]:
    """The parts that run as the statement itself, and not as those in its blocks."""
    if isinstance(node, syntax.Defining):
        return [*node.decorator_list, *getattr(node, "bases", ()), *getattr(node, "keywords", ())]
    return [one for one in ast.iter_child_nodes(node) if isinstance(one, ast.expr | ast.withitem)]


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


def is_first_call_test(test: ast.expr, function: syntax.Function, module: Module) -> bool:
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


def rounds_of(loop: ast.For, context: Context, definitions: Definitions) -> list[Variables] | None:
    """The loop's variables in each round, if source shows them and every round runs the whole body."""
    if loop.orelse or any(
        isinstance(node, ast.If | ast.Break | ast.Continue | ast.Return) for node in syntax.walk_scope(loop.body)
    ):
        return None
    items = _items(loop.iter, context, definitions)
    if items is None:
        return None
    rounds = []
    for item in items:
        variables = _unpacked(loop.target, item)
        if variables is None:
            return None
        rounds.append(variables)
    return rounds


def _items(node: ast.expr, context: Context, definitions: Definitions) -> list[ast.expr] | None:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "items":
        table = _literal(node.func.value, context, definitions)
        if not isinstance(table, ast.Dict) or None in table.keys:
            return None
        return [ast.Tuple([key, value]) for key, value in zip(table.keys, table.values, strict=True) if key]
    literal = _literal(node, context, definitions)
    if isinstance(literal, ast.Tuple | ast.List) and not any(isinstance(item, ast.Starred) for item in literal.elts):
        return literal.elts
    return None


def _literal(node: ast.expr, context: Context, definitions: Definitions) -> ast.expr | None:
    """The literal behind an expression. A named list or table counts only if nothing else uses, and may change, it."""
    if not isinstance(node, ast.Name):
        return node
    value = context.constants.get(node.id)
    return value if isinstance(value, ast.Tuple) or definitions.is_used_once(node.id, context.unit.module) else None


def _unpacked(target: ast.expr, item: ast.expr) -> Variables | None:
    if isinstance(target, ast.Name):
        return {target.id: item}
    if not isinstance(target, ast.Tuple) or not isinstance(item, ast.Tuple | ast.List):
        return None
    names = [part.id for part in target.elts if isinstance(part, ast.Name)]
    return dict(zip(names, item.elts, strict=True)) if len(names) == len(target.elts) == len(item.elts) else None


def is_over_vllm(loop: ast.For, context: Context) -> bool:
    """Whether it may go over vLLM's modules or classes: by their names, in strings, or by way of `sys.modules`."""
    named = [context.constants.get(node.id) for node in ast.walk(loop.iter) if isinstance(node, ast.Name)]
    literals = [value for value in named if isinstance(value, ast.Tuple | ast.List | ast.Set | ast.Dict)]
    for expression in [loop.iter, *literals]:
        for node in ast.walk(expression):
            if isinstance(node, ast.expr) and (context.is_vllms(node) or context.full_name(node) == "sys.modules"):
                return True
    return False


def arguments_of(call: ast.Call, function: ast.FunctionDef) -> Variables:
    """Each parameter's argument or default. Nothing is known of a call with `*` or `**`."""
    if any(isinstance(node, ast.Starred) for node in call.args) or any(not keyword.arg for keyword in call.keywords):
        return {}
    given = {parameter.arg: default for parameter, default in syntax.with_defaults(function) if default}
    positional = [parameter.arg for parameter in [*function.args.posonlyargs, *function.args.args]]
    given.update(zip(positional, call.args, strict=False))
    given.update((keyword.arg, keyword.value) for keyword in call.keywords if keyword.arg)
    return given


def callee_of(call: ast.Call, context: Context, definitions: Definitions) -> Unit | None:
    """The plain function of the plugin's that a call runs, with the arguments that source shows."""
    found = definitions.at(call.func, context)
    if found is None or not _runs_when_called(found):
        return None
    assert isinstance(found.node, ast.FunctionDef)
    rebound = set(syntax.bound_names(found.node.body))
    arguments = arguments_of(call, found.node).items()
    literals = [(name, one) for name, one in arguments if isinstance(one, ast.Constant) and name not in rebound]
    return Unit(found.module, found.node, tuple((name, ast.unparse(value)) for name, value in literals))


def imported_by(call: ast.Call, context: Context) -> str | None:
    if context.full_name(call.func) == "importlib.import_module":
        return context.full_name(call)
    return context.text(call.args[0]) if syntax.dotted(call.func) == "__import__" and call.args else None


def _runs_when_called(found: Defined) -> bool:
    """Whether a call runs its body. A generator's does not, and a decorator other than a cache may do anything."""
    if not isinstance(found.node, ast.FunctionDef):
        return False
    decorators = [ast.unparse(getattr(node, "func", node)) for node in found.node.decorator_list]
    if not all(syntax.last_name(name) in ("cache", "lru_cache") for name in decorators):
        return False
    return found.node not in found.module.generators
