"""Matching names with values: the rounds of a loop over a literal, and the arguments of a call."""

import ast

from mlu_patcher.convert.plugins.context import Context
from mlu_patcher.convert.plugins.definitions import Definitions
from mlu_patcher.pycode import syntax

Variables = dict[str, ast.expr]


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
    """A named list or table counts only if nothing else uses it, since that might change it."""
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
    given = defaults_of(function.args)
    positional = [parameter.arg for parameter in [*function.args.posonlyargs, *function.args.args]]
    given.update(zip(positional, call.args, strict=False))
    given.update((keyword.arg, keyword.value) for keyword in call.keywords if keyword.arg)
    return given


def defaults_of(parameters: ast.arguments) -> Variables:
    positional = [parameter.arg for parameter in [*parameters.posonlyargs, *parameters.args]]
    defaults = dict(zip(reversed(positional), reversed(parameters.defaults), strict=False))
    for parameter, default in zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True):
        if default:
            defaults[parameter.arg] = default
    return defaults
