"""Which of the plugin's code a call runs."""

import ast

from mlu_patcher.convert.plugins import loops
from mlu_patcher.convert.plugins.context import Context, Unit
from mlu_patcher.convert.plugins.definitions import Defined, Definitions
from mlu_patcher.convert.plugins.sites import Site
from mlu_patcher.pycode import syntax


def callee_of(call: ast.Call, context: Context, definitions: Definitions) -> Unit | None:
    """The plain function of the plugin's that a call runs, with the arguments that source shows."""
    found = definitions.at(call.func, context)
    if found is None or not _runs_when_called(found):
        return None
    assert isinstance(found.node, ast.FunctionDef)
    rebound = set(syntax.bound_names(found.node.body))
    literals, objects = [], []
    for name, value in loops.arguments_of(call, found.node).items():
        is_default = value not in ast.walk(call)
        if isinstance(value, ast.Constant) and name not in rebound:
            literals.append((name, ast.unparse(value)))
        elif not is_default and f"{context.full_name(value)}.".startswith("vllm.") and name not in rebound:
            objects.append((name, context.full_name(value) or ""))
    return Unit(found.module, found.node, tuple(literals), tuple(objects))


def is_for_its_arguments(callee: Unit, helper_sites: list[Site], definitions: Definitions) -> bool:
    """Whether to read a function's own statements as the sites, as it is called in this one place."""
    assert callee.function is not None
    if definitions.mentions[callee.function.name] > 1:
        return False
    return not helper_sites or _assigns_attributes(callee.function)


def imported_by(call: ast.Call, context: Context) -> str | None:
    if context.full_name(call.func) == "importlib.import_module":
        return context.full_name(call)
    return context.text(call.args[0]) if syntax.dotted(call.func) == "__import__" and call.args else None


def _runs_when_called(found: Defined) -> bool:
    """A generator does not, and a decorator other than a cache may do anything."""
    if not isinstance(found.node, ast.FunctionDef):
        return False
    decorators = [ast.unparse(getattr(node, "func", node)) for node in found.node.decorator_list]
    if not all(syntax.last_name(name) in ("cache", "lru_cache") for name in decorators):
        return False
    return found.node not in found.module.generators


def _assigns_attributes(function: syntax.Function) -> bool:
    return any(
        isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) for node in syntax.walk_scope(function.body)
    )
