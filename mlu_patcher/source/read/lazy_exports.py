"""Reading a module's `__getattr__` when it is no more than a look-up in tables."""

import ast
from collections.abc import Iterator, Mapping
from typing import Any

from mlu_patcher.source.read import syntax
from mlu_patcher.source.read.outline import Definition
from mlu_patcher.source.read.syntax import dotted, text_of


def lazy_exports(tree: ast.Module, names: Mapping[str, list[Definition]], package: str) -> dict[str, Any]:
    """The names that it serves, each with the reference behind it if that is known."""
    nodes = list(syntax.walk_scope(tree.body))
    function = next((n for n in reversed(nodes) if isinstance(n, ast.FunctionDef) and n.name == "__getattr__"), None)
    if function is None or not function.args.args:
        return {"unknown": "it has a `__getattr__`"}
    parameter = function.args.args[0].arg
    inner = list(ast.walk(function))
    imports = any("import" in (dotted(node.func) or "") for node in inner if isinstance(node, ast.Call))
    # Such modules usually repeat the real imports for type checkers.
    declared = {
        alias.asname or alias.name: f"{syntax.absolute_module(node, package)}:{alias.name}"
        for node in [*nodes, *inner]
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    served: dict[str, str | None] = {}
    tables = list(dict.fromkeys(_tables_used(inner, parameter)))
    for table in tables:
        for name, text in (_contents(table, names) or {}).items():
            served[name] = (_reference(text, name, package) if imports and text else None) or declared.get(name)
    for node in inner:
        if isinstance(node, ast.If):
            served.update({name: declared.get(name) for name in _names_tested(node.test, parameter, {}) or ()})
    is_closed = _only_serves_listed(function.body, parameter, names)
    return {"lazy": served, "lazy_tables": tables, "unknown": None if is_closed else "it has a `__getattr__`"}


def _tables_used(nodes: list[ast.AST], parameter: str) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Compare) and dotted(node.left) == parameter:
            yield dotted(node.comparators[0]) or ""
        elif isinstance(node, ast.Subscript) and dotted(node.slice) == parameter:
            yield dotted(node.value) or ""
        elif isinstance(node, ast.Call) and node.args and dotted(node.args[0]) == parameter:
            yield (dotted(node.func) or "").removesuffix(".get")


def _contents(table: str, names: Mapping[str, list[Definition]]) -> dict[str, str | None] | None:
    items = names[table][0].items if len(names.get(table, ())) == 1 else None
    if isinstance(items, dict):
        return {ast.literal_eval(key): text for key, text in items.items() if key[0] in "'\""}
    return None if items is None else dict.fromkeys(items)


def _reference(text: str, name: str, package: str) -> str | None:
    module, _, attribute = text.partition(":")
    if not all(part.isidentifier() for part in module.lstrip(".").split(".")) or not (attribute or "." in module):
        return None
    level = len(module) - len(module.lstrip("."))
    return f"{syntax.absolute_module(ast.ImportFrom(module.lstrip('.'), [], level), package)}:{attribute or name}"


def _names_tested(test: ast.expr, parameter: str, names: Mapping[str, list[Definition]]) -> list[str] | None:
    """The names for which `name == "x"` or `name in TABLE` holds."""
    if not isinstance(test, ast.Compare) or dotted(test.left) != parameter or len(test.ops) > 1:
        return None
    other = test.comparators[0]
    if isinstance(test.ops[0], ast.Eq | ast.NotEq) and (text := text_of(other)):
        return [text]
    if isinstance(other, ast.Tuple | ast.List | ast.Set):
        return [text for text in map(text_of, other.elts) if text]
    table = dotted(other) or ""
    contents = _contents(table, names)
    return None if contents is None or len(contents) < len(names[table][0].items) else list(contents)


def _only_serves_listed(body: list[ast.stmt], parameter: str, names: Mapping[str, list[Definition]]) -> bool:
    """Whether a name that passes none of the tests reaches a `raise`."""
    for index, node in enumerate(body):
        if isinstance(node, ast.If):
            if not isinstance(node.test, ast.Compare) or _names_tested(node.test, parameter, names) is None:
                return False
            taken = node.body if isinstance(node.test.ops[0], ast.NotIn | ast.NotEq) else node.orelse
            return _only_serves_listed([*taken, *body[index + 1 :]], parameter, names)
        if not isinstance(node, ast.Import | ast.ImportFrom | ast.Global | ast.Expr):
            return isinstance(node, ast.Raise)
    return False
