"""A plugin's expressions moved into modules of their own, such as the predicates that `when` names."""

import ast
import re
from collections.abc import Callable, Iterable

from mlu_patcher.convert.plugins.context import Condition, Unconvertible
from mlu_patcher.convert.plugins.plugin import Module
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import is_builtin, snake_case
from mlu_patcher.pycode.imports import Origin
from mlu_patcher.pycode.scopes import global_names

Generate = Callable[[str, str], str]  # Takes a module's name and text; returns how a manifest names the module.
Imports = list[tuple[str, Origin]]


def imports_for(
    code: str, module: Module, name_of: Callable[[Module], str], local: Iterable[tuple[str, Origin]] = ()
) -> Imports:
    """What makes code of the plugin's mean the same in another module. `local` hides the module's own names."""
    hiding = dict(local)
    imports = []
    for name in sorted(global_names(code) - set(syntax.bound_names(syntax.parse(code).body))):
        if name in hiding:
            imports += [(name, origin) for origin in _with_submodules(name, hiding[name], module)]
        else:
            imports += [(name, origin) for origin in _origins_of(name, module, name_of)]
    return imports


def _with_submodules(name: str, origin: Origin, module: Module) -> list[Origin]:
    """`import a.b` and `import a.c` both bind `a`, and code may need either."""
    if origin.name or name != origin.package:
        return [origin]
    statements = [node for node in module.import_statements if isinstance(node, ast.Import)]
    imported = {alias.name for node in statements for alias in node.names if not alias.asname}
    return [origin, *(Origin(one) for one in sorted(imported) if one.startswith(f"{name}."))]


def _origins_of(name: str, module: Module, name_of: Callable[[Module], str]) -> list[Origin]:
    if name in module.variables or name in ("__name__", "__file__", "__package__", "__path__", "__spec__"):
        raise Unconvertible(f"it needs `{name}`, which would have another value in a generated module")
    origins = [origin for alias, origin in module.top_level_imports if alias == name]
    if name in module.for_types_only:
        return [origin._replace(for_types_only=True) for origin in origins]
    # A name that is bound in several ways has to come from the plugin, which knows the binding that won.
    is_package = all(not origin.name and origin.package == name for origin in origins)
    if origins and len(origins) == module.bindings[name] and (is_package or len(set(origins)) == 1):
        return origins
    if module.bindings[name] or (module.stars and not is_builtin(name)):
        return [Origin(name_of(module), name)]
    return []


def predicate_for(
    all_of: list[Condition], any_of: list[list[Condition]], name_of: Callable[[Module], str], generate: Generate
) -> str:
    """A `when` that holds if every condition in `all_of` does, and every one in some list of `any_of`."""
    if len(all_of) == 1 and not any_of and (existing := _existing_predicate(all_of[0], name_of)):
        return existing
    first = (all_of or any_of[0])[0]
    first_test = first.test or first.imports
    # A word in capitals is probably an environment variable, which makes the best name.
    variable = re.search(r"[A-Z][A-Z_0-9]{3,}", first_test)
    topic = snake_case(variable[0] if variable else first_test)[:40]
    return generate(f"when_{topic}", _predicate_module(all_of, any_of, name_of)) + ":holds"


def _existing_predicate(condition: Condition, name_of: Callable[[Module], str]) -> str | None:
    """A test that only calls a function with no arguments can name that function."""
    test = condition.parse() if condition.test else None
    if not isinstance(test, ast.Call) or test.args or test.keywords:
        return None
    root, _, rest = (syntax.dotted(test.func) or "").partition(".")
    origin = dict(imports_for(root, condition.module, name_of, condition.local_imports)).get(root) if root else None
    if origin is None or (origin.name is None and "." in rest):
        return None
    return f"{origin.module}:{'.'.join(filter(None, [origin.name, rest]))}"


def _predicate_module(all_of: list[Condition], any_of: list[list[Condition]], name_of: Callable[[Module], str]) -> str:
    conditions = list(dict.fromkeys([*all_of, *(condition for way in any_of for condition in way)]))
    if len(conditions) == 1 and not conditions[0].statement:
        heading = "".join(f"{line}\n" for line in _import_lines(conditions[0], name_of))
        return f"{heading}\n\ndef holds():\n    return bool({_expression(conditions[0])})\n".lstrip()
    # Each test imports for itself: an earlier one may be what makes that safe, and two modules may share a name.
    calls = {condition: f"_test_{number}()" for number, condition in enumerate(conditions, 1)}
    terms = [calls[condition] for condition in all_of]
    if any_of:
        terms.append("(" + " or ".join(" and ".join(calls[one] for one in way) for way in any_of) + ")")
    test = ast.unparse(syntax.parse(" and ".join(terms)))  # Drops the brackets that are not needed.
    functions = [f"def holds():\n    return bool({test})\n"]
    for condition, call in calls.items():
        lines = [*_import_lines(condition, name_of), f"return {_expression(condition)}"]
        functions.append(f"def {call}:\n" + "".join(f"    {line}\n" for line in lines))
    return "\n\n".join(functions)


def _import_lines(condition: Condition, name_of: Callable[[Module], str]) -> list[str]:
    if condition.statement:
        return ["try:", f"    {condition.statement}", "except ImportError:", "    return False"]
    if condition.imports:
        return ["from importlib.util import find_spec"]
    imports = imports_for(condition.test, condition.module, name_of, condition.local_imports)
    return sorted({origin.statement(alias) for alias, origin in imports}, reverse=True)


def _expression(condition: Condition) -> str:
    if condition.statement:
        return "True"
    return condition.test or f"find_spec({condition.imports!r})"
