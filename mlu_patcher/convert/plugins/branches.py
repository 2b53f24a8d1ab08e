"""What a test says about the code under it: a condition that a guard can keep, or an obstacle."""

import ast
from dataclasses import replace

from mlu_patcher.analysis.files.version_tests import expand
from mlu_patcher.convert.plugins import exits
from mlu_patcher.convert.plugins.context import Condition, Context, names_in
from mlu_patcher.convert.plugins.state import State
from mlu_patcher.pycode import syntax

_MOST_NODES = 200  # Names defined by each other could double in size at every step.


def under(test: ast.expr, context: Context, state: State) -> Context:
    """The context of code that runs only if the test is true."""
    module, function = context.unit.module, context.unit.function
    if function and exits.is_first_call(test, function, module):
        return context
    written, test = syntax.equivalent_text(test), _without_locals(test, context)
    truth = syntax.fixed_truth(test)
    if truth is False:
        return replace(context.obstructed(f"`{written}` is false when the plugin runs"), is_dead=True)
    if truth:
        return context
    if _depends_on_the_moment(test, context):
        return context.obstructed(f"its condition `{written}` depends on a variable")
    if changed := state.read_by(expand(test, module.meanings), context) or state.read_by(test, context):
        return context.obstructed(f"its condition `{written}` reads `{changed}`, which the plugin sets itself")
    local_imports = tuple(pair for pair in context.local_imports.items() if pair[0] in names_in(test))
    condition = Condition(module, syntax.equivalent_text(test), local_imports=local_imports)
    return replace(context, conditions=(*context.conditions, condition))


def _without_locals(test: ast.expr, context: Context) -> ast.expr:
    """The test with each local name that is assigned only once replaced by its value."""
    function = context.unit.function
    if function is None:
        return test
    for _ in range(len(context.local_names)):
        known = {name: context.constants[name] for name in names_in(test) & context.local_names & {*context.constants}}
        if not known or len(list(ast.walk(test))) > _MOST_NODES:
            break
        bindings = context.unit.module.scopes[function].bindings
        stable = {name: one for name, one in known.items() if len(bindings.get(name, ())) <= 1 and _is_scalar(one)}
        if not stable:
            break
        # Parsed anew, since the expansion shares its nodes with the module's tree.
        test = ast.parse(syntax.equivalent_text(expand(test, stable)), mode="eval").body
    return test


def _is_scalar(value: ast.expr) -> bool:
    """A collection may have been filled since it was assigned."""
    return not isinstance(value, ast.List | ast.Dict | ast.Set)


def _depends_on_the_moment(test: ast.expr, context: Context) -> bool:
    """A predicate is asked at another time, and sees a module's names as they are once it has run."""
    module, names = context.unit.module, names_in(test)
    if names & module.variables or names & context.local_names - context.local_imports.keys():
        return True
    if "sys.modules" in (context.full_name(part) for part in ast.walk(test) if isinstance(part, ast.expr)):
        return True
    line = getattr(test, "lineno", 0)
    return any(module.is_rebound_after(name, line) for name in names if context.unit.function is None)
