"""A plugin's expressions moved into modules of their own, such as the predicates that `when` names."""

import ast
import re
from collections.abc import Callable

from mlu_patcher import syntax
from mlu_patcher.authoring.import_text import Origin
from mlu_patcher.authoring.importing.plugin import Module
from mlu_patcher.authoring.importing.sites import Condition
from mlu_patcher.authoring.python_text import global_names, snake_case

Generate = Callable[[str, str], str]  # Takes a module's name and text; returns how a manifest names the module.


def imports_for(code: str, module: Module, name_of: Callable[[Module], str]) -> list[tuple[str, Origin]]:
    """What makes an expression of the plugin's mean the same in another module."""
    names = global_names(code)
    imports = []
    for alias, origin in module.origins():
        # A name that is bound twice has to come from the plugin, which knows the binding that won.
        if alias in names and (module.bindings[alias] <= 1 or not origin.name):
            imports.append((alias, origin))
    for name in sorted(names - dict(imports).keys()):
        if module.bindings[name]:
            imports.append((name, Origin(name_of(module), name)))
    return imports


def predicate_for(
    all_of: list[Condition], any_of: list[list[Condition]], name_of: Callable[[Module], str], generate: Generate
) -> str:
    """A `when` that holds if every condition in `all_of` does, and every one in some list of `any_of`."""
    if len(all_of) == 1 and not any_of and (existing := _existing_predicate(all_of[0], name_of)):
        return existing
    first_test = (all_of or any_of[0])[0].test
    # A word in capitals is probably an environment variable, which makes the best name.
    variable = re.search(r"[A-Z][A-Z_0-9]{3,}", first_test)
    topic = snake_case(variable[0] if variable else first_test)[:40]
    return generate(f"when_{topic}", _predicate_module(all_of, any_of, name_of)) + ":holds"


def _existing_predicate(condition: Condition, name_of: Callable[[Module], str]) -> str | None:
    """A test that only calls a function with no arguments can name that function."""
    test = condition.parse()
    if not isinstance(test, ast.Call) or test.args or test.keywords:
        return None
    root, _, rest = (syntax.dotted(test.func) or "").partition(".")
    origin = dict(imports_for(root, condition.module, name_of)).get(root)
    if origin is None or (origin.name is None and "." in rest):
        return None
    return f"{origin.module}:{'.'.join(filter(None, [origin.name, rest]))}"


def _predicate_module(all_of: list[Condition], any_of: list[list[Condition]], name_of: Callable[[Module], str]) -> str:
    conditions = list(all_of)
    for way in any_of:
        conditions += way
    heading = _import_lines(conditions, name_of)
    terms = [_expression(condition) for condition in all_of]
    if either := _either(any_of):
        terms.append(f"({either})")
    test = ast.unparse(syntax.parse(" and ".join(terms)))  # Drops the brackets that are not needed.
    return f"{heading}\n\ndef holds():\n    return bool({test})\n".lstrip()


def _import_lines(conditions: list[Condition], name_of: Callable[[Module], str]) -> str:
    statements = set()
    for condition in conditions:
        if condition.test:
            for alias, origin in imports_for(condition.test, condition.module, name_of):
                statements.add(origin.statement(alias))
        if condition.imports:
            statements.add("from importlib.util import find_spec")
    return "".join(f"{statement}\n" for statement in sorted(statements, reverse=True))


def _either(any_of: list[list[Condition]]) -> str:
    """The ways joined by `or`, without those that only add conditions to another."""
    ways = [list(dict.fromkeys(map(_expression, way))) for way in any_of]
    simplest = []
    for way in ways:
        if not any(set(other) < set(way) for other in ways):
            simplest.append(" and ".join(way))
    return " or ".join(dict.fromkeys(simplest))


def _expression(condition: Condition) -> str:
    return f"({condition.test})" if condition.test else f"find_spec({condition.imports!r})"
