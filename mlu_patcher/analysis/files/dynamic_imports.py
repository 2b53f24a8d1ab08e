"""Imports that no top-level statement shows: through `global`, `import_module` or `sys.modules`."""

import ast
import math
import re
from collections import Counter
from collections.abc import Iterator
from keyword import iskeyword

from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.pycode import syntax

_GLOBAL = re.compile(r"(^|[:;])\s*global \w")


def importers_in(tree: ast.Module, lines: list[str]) -> dict[str, int]:
    """For each such name that is otherwise only given `None`, the first line of the function that imports it."""
    declaring = [number for number, line in enumerate(lines, 1) if "global " in line and _GLOBAL.search(line)]
    functions = {one: syntax.globals_among(syntax.walk_scope(one.body)) for one in _functions_around(declaring, tree)}
    importers = {
        name: syntax.first_line(function)
        for function, shared in functions.items()
        if _only_imports(shared, function)
        for name in shared
    }
    if not importers:
        return {}
    binders = Counter(_names_given_something(tree.body))
    for function, shared in functions.items():
        binders.update(shared & _names_given_something(function.body))
    return {name: line for name, line in importers.items() if binders[name] == 1}


def _functions_around(lines: list[int], node: ast.AST) -> Iterator[syntax.Function]:
    """Those that hold one of the lines. Walking whole files would cost a first check several percent."""
    for child in ast.iter_child_nodes(node):
        first, last = getattr(child, "lineno", 1), getattr(child, "end_lineno", math.inf)
        if inside := [line for line in lines if first <= line <= last]:
            if isinstance(child, syntax.Function):
                yield child
            yield from _functions_around(inside, child)


def _only_imports(shared: set[str], function: syntax.Function) -> bool:
    """A flag that it sets, or an import that it may skip, can guard the uses in ways that are not followed."""
    inside = list(syntax.walk_scope(function.body))
    imports = [node for node in inside if isinstance(node, ast.Import | ast.ImportFrom)]
    return shared.issubset(syntax.bound_names(imports)) and not any(map(syntax.try_parts, inside))


def _names_given_something(body: list[ast.stmt]) -> set[str]:
    placeholders = (node for node in syntax.walk_scope(body) if _is_a_placeholder(node))
    return set(Counter(syntax.bound_names(body)) - Counter(syntax.bound_names(placeholders)))


def _is_a_placeholder(node: ast.AST) -> bool:
    """`name = None`, or an annotation alone."""
    return isinstance(node, ast.Assign | ast.AnnAssign) and syntax.is_none_or_absent(node.value)


def may_occur_in(text: str) -> bool:
    return "import_module" in text or "sys.modules" in text


def module_given_by(node: ast.AST) -> str | None:
    name = None
    if isinstance(node, ast.Subscript) and syntax.dotted(node.value) == "sys.modules":
        name = syntax.text_of(node.slice)
    elif isinstance(node, ast.Call) and len(node.args) == 1 and syntax.dotted(node.func) == "sys.modules.get":
        name = syntax.text_of(node.args[0])
    elif isinstance(node, ast.Call) and node.args and _calls_import_module(node):
        name = relative_import_in(node) or syntax.text_of(node.args[0])
    is_a_name = name and all(part.isidentifier() and not iskeyword(part) for part in name.split("."))
    return name if name and is_a_name and is_vllm(name) else None


def relative_import_in(call: ast.Call) -> str | None:
    """`vllm.a`, for `import_module(".a", "vllm")`."""
    arguments = [syntax.text_of(one) or "" for one in [*call.args, *(keyword.value for keyword in call.keywords)]]
    if len(arguments) != 2 or not _calls_import_module(call):
        return None
    name, package = arguments
    if not name.startswith(".") or not is_vllm(package):
        return None
    dots = len(name) - len(name.lstrip("."))
    return syntax.absolute_module(ast.ImportFrom(name[dots:], [], dots), package)


def variables_in(scope: ast.Module | syntax.Function) -> dict[str, str]:
    """The module of each variable that is given one, and never anything else."""
    modules = {}
    for node in syntax.walk_scope(scope.body):
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) | ast.NamedExpr(ast.Name(id=name), value):
                if module := module_given_by(value):
                    modules[name] = module
    if not modules:
        return {}
    bindings = Counter(syntax.bound_names(scope.body))
    bindings.update(syntax.declared_global(scope))
    if not isinstance(scope, ast.Module):
        bindings.update(parameter.name for parameter in syntax.signature_of(scope.args))
    return {name: module for name, module in modules.items() if bindings[name] == 1}


def _calls_import_module(call: ast.Call) -> bool:
    return syntax.last_name(syntax.dotted(call.func) or "") == "import_module"
