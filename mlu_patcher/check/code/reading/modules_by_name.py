"""vLLM's modules where code gets them by their name, as from `import_module("vllm.a")` or `sys.modules["vllm.a"]`."""

import ast
from collections import Counter
from keyword import iskeyword

from mlu_patcher import syntax
from mlu_patcher.check.workspace import is_vllm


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
