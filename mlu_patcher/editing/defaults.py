"""The defaults of fields and parameters, and which of them an edit has changed."""

import ast
from collections.abc import Collection, Iterator

from mlu_patcher import syntax
from mlu_patcher.editing.definitions import Path, definitions_of
from mlu_patcher.editing.outcomes import Default
from mlu_patcher.editing.places.items import parameters_of


def changed(before: ast.Module, after: ast.Module, touched: Collection[Path]) -> Iterator[Default]:
    for path in touched:
        for old, new in zip(definitions_of(before, path), definitions_of(after, path), strict=False):
            is_function = isinstance(new, syntax.Function)
            known = {name: ast.dump(value) for name, value in defaults_in(old).items()}
            for name, value in defaults_in(new).items() if is_function or len(path) > 1 else ():
                if known.get(name) != ast.dump(value):
                    yield Default(list(path if is_function else path[:-1]), name, ast.unparse(value))


def defaults_in(node: ast.AST) -> dict[str, ast.expr]:
    """Those of a function's parameters, or that of a field."""
    if isinstance(node, syntax.Function):
        pairs = (item.nodes for item in parameters_of(node.args) if not item.stars)
        return {parameter.arg: default for parameter, default in pairs if default}
    if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name) and node.value:
        default = _unwrapped(node.value)
        return {node.target.id: default} if default else {}
    return {}


def _unwrapped(value: ast.expr) -> ast.expr | None:
    """The `1` in `Field(default=1, gt=0)`."""
    if not isinstance(value, ast.Call) or syntax.last_name(syntax.dotted(value.func) or "").lower() != "field":
        return value
    given = {keyword.arg: keyword.value for keyword in value.keywords}
    if factory := given.get("default_factory"):
        return ast.Call(factory, [], [])
    return given.get("default") or next(iter(value.args), None)
