"""Reading a module's `__getattr__` when it is no more than a look-up in tables."""

import ast
from collections.abc import Iterator, Mapping
from typing import Any

from mlu_patcher.analysis.names.symbols import Definition
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.syntax import dotted, text_of

_Names = Mapping[str, list[Definition]]
_OPEN_ENDED = "it has a `__getattr__`"


def lazy_exports(tree: ast.Module, names: _Names, package: str) -> dict[str, Any]:
    """The names that it serves, each with the reference behind it if that is known."""
    top_level = list(syntax.walk_scope(tree.body))
    function = _last_getattr(top_level)
    if function is None or not function.args.args:
        return {"unknown": _OPEN_ENDED}
    parameter = function.args.args[0].arg
    inner = list(ast.walk(function))
    # Such modules usually repeat the real imports for type checkers.
    declared = _imported_names([*top_level, *inner], package)
    tables = list(dict.fromkeys(_tables_used(inner, parameter)))
    calls_import = _calls_import(inner)

    served: dict[str, str | None] = {}
    for name, text in _entries(tables, names):
        reference = _reference(text, name, package) if calls_import else None
        served[name] = reference or declared.get(name)
    for name in _names_spelled_out(inner, parameter):
        served[name] = declared.get(name)
    is_closed = _only_serves_listed(function.body, parameter, names)
    return {"lazy": served, "lazy_tables": tables, "unknown": None if is_closed else _OPEN_ENDED}


def _last_getattr(nodes: list[ast.AST]) -> ast.FunctionDef | None:
    for node in reversed(nodes):
        if isinstance(node, ast.FunctionDef) and node.name == "__getattr__":
            return node
    return None


def _imported_names(nodes: list[ast.AST], package: str) -> dict[str, str]:
    references = {}
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                references[alias.asname or alias.name] = f"{syntax.absolute_module(node, package)}:{alias.name}"
    return references


def _calls_import(nodes: list[ast.AST]) -> bool:
    """Without a call such as `import_module`, the texts in a table are not the names of modules."""
    return any("import" in (dotted(node.func) or "") for node in nodes if isinstance(node, ast.Call))


def _tables_used(nodes: list[ast.AST], parameter: str) -> Iterator[str]:
    for node in nodes:
        match node:
            case ast.Compare(left=ast.Name(id=key), comparators=[table, *_]) if key == parameter:
                yield dotted(table) or ""
            case ast.Subscript(value=table, slice=ast.Name(id=key)) if key == parameter:
                yield dotted(table) or ""
            case ast.Call(func=method, args=[ast.Name(id=key), *_]) if key == parameter:
                yield (dotted(method) or "").removesuffix(".get")


def _entries(tables: list[str], names: _Names) -> Iterator[tuple[str, str | None]]:
    for table in tables:
        yield from (_contents(table, names) or {}).items()


def _names_spelled_out(nodes: list[ast.AST], parameter: str) -> Iterator[str]:
    """Those that an `if` compares with directly, and not through a table."""
    for node in nodes:
        if isinstance(node, ast.If):
            yield from _names_tested(node.test, parameter, {}) or ()


def _contents(table: str, names: _Names) -> dict[str, str | None] | None:
    """A literal dict's or list's names, each with its text if it has one. None for anything else."""
    items = names[table][0].items if len(names.get(table, ())) == 1 else None
    if isinstance(items, dict):
        return {ast.literal_eval(key): text for key, text in items.items() if key[0] in "'\""}
    return None if items is None else dict.fromkeys(items)


def _reference(text: str | None, name: str, package: str) -> str | None:
    """What a table's text, such as `.engine:Engine` or `vllm.engine`, stands for."""
    if not text:
        return None
    written_module, _, attribute = text.partition(":")
    module = written_module.lstrip(".")
    if not all(part.isidentifier() for part in module.split(".")):
        return None
    if not attribute and "." not in written_module:  # A lone word could be anything.
        return None
    level = len(written_module) - len(module)
    return f"{syntax.absolute_module(ast.ImportFrom(module, [], level), package)}:{attribute or name}"


def _names_tested(test: ast.expr, parameter: str, names: _Names) -> list[str] | None:
    """The names for which `name == "x"` or `name in TABLE` holds."""
    if not isinstance(test, ast.Compare) or dotted(test.left) != parameter or len(test.ops) > 1:
        return None
    other = test.comparators[0]
    if isinstance(test.ops[0], ast.Eq | ast.NotEq) and (text := text_of(other)):
        return [text]
    if isinstance(other, ast.Tuple | ast.List | ast.Set):
        return [text for text in map(text_of, other.elts) if text]
    return _all_keys(dotted(other), names)


def _all_keys(table: str | None, names: _Names) -> list[str] | None:
    """None unless every key of the table is written out as text."""
    if table is None:
        return None
    contents = _contents(table, names)
    if contents is None or len(contents) < len(names[table][0].items):
        return None
    return list(contents)


def _only_serves_listed(body: list[ast.stmt], parameter: str, names: _Names) -> bool:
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
