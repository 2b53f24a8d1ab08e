"""Imports that no top-level statement shows: through `global`, `import_module` or `sys.modules`."""

import ast
from collections import Counter
from keyword import iskeyword

from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.scopes import LexicalScope


def importers_in(module: LexicalScope) -> dict[str, int]:
    """For each global that is otherwise only given `None`, the first line of the function that imports it."""
    functions = {scope.node: scope.declared_global for scope in module.walk() if scope.declared_global}
    binders = Counter(_names_given_something(module.node) if functions else ())
    for function, shared in functions.items():
        binders.update(shared & _names_given_something(function))
    return {
        name: syntax.first_line(function)
        for function, shared in functions.items()
        if isinstance(function, syntax.Function) and _only_imports(shared, function)
        for name in shared
        if binders[name] == 1
    }


def _only_imports(shared: set[str], function: syntax.Function) -> bool:
    """A flag that it sets, or an import that it may skip, can guard the uses in ways that are not followed."""
    inside = list(syntax.walk_scope(function.body))
    imports = [node for node in inside if isinstance(node, ast.Import | ast.ImportFrom)]
    return shared.issubset(syntax.bound_names(imports)) and not any(map(syntax.try_parts, inside))


def _names_given_something(scope: ast.AST) -> set[str]:
    body = syntax.split_scope(scope)[1]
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


def literal_import_in(call: ast.Call) -> str | None:
    """The name that `import_module` gets. One with leading dots is taken to be relative to the calling file."""
    return syntax.text_of(call.args[0]) if call.args and _calls_import_module(call) else None


def variables_in(scope: LexicalScope) -> dict[str, str]:
    """The module of each variable that is given one, and never anything else."""
    modules = {}
    for node in syntax.nodes_in_scope(syntax.split_scope(scope.node)[1]):
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) | ast.NamedExpr(ast.Name(id=name), value):
                if module := module_given_by(value):
                    modules[name] = module
    given_once = (name for name in modules if len(scope.bindings[name]) == 1 and name not in scope.assigned_globals)
    return {name: modules[name] for name in given_once}


def _calls_import_module(call: ast.Call) -> bool:
    return syntax.last_name(syntax.dotted(call.func) or "") == "import_module"
