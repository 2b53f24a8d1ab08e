"""What edits have done to a module's callers: the defaults and the signatures that they have changed."""

import ast
from collections.abc import Collection, Iterator

from mlu_patcher.edits.definitions import Path, decorator_names, definitions_of, is_overload
from mlu_patcher.edits.outcomes import Default, EditProblem
from mlu_patcher.edits.places.items import parameters_of
from mlu_patcher.pycode import signatures, syntax
from mlu_patcher.pycode.shapes import Shapes
from mlu_patcher.pycode.signatures import Binding, Flavour, Shape

_BINDINGS: tuple[Binding, ...] = ("staticmethod", "classmethod", "property", "cached_property")
_MANAGERS: dict[str, Flavour] = {"contextmanager": "context manager", "asynccontextmanager": "async context manager"}


def changed(before: ast.Module, after: ast.Module, touched: Collection[Path]) -> Iterator[Default]:
    for path in touched:
        for old, new in zip(definitions_of(before, path), definitions_of(after, path), strict=False):
            is_function = isinstance(new, syntax.Function)
            known = defaults_in(old)
            for name, value in defaults_in(new).items() if is_function or len(path) > 1 else ():
                if not Shapes().same(known.get(name), value):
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


def mismatches(before: ast.Module, after: ast.Module, touched: Collection[Path]) -> Iterator[EditProblem]:
    for path in touched:
        # A function that an edit removes or adds has no counterpart.
        for old, new in zip(_shapes(before, path), _shapes(after, path), strict=False):
            found = signatures.mismatches(old, new, in_class=len(path) > 1, subject="the edited function")
            for code, message, *_ in found if old != new else ():
                advice = f"keep the calls of `{'.'.join(path)}` working, or edit them too and say `ignore: [{code}]`"
                yield EditProblem(code, message, advice)


def _shapes(tree: ast.Module, path: Path) -> list[Shape]:
    functions = (node for node in definitions_of(tree, path) if isinstance(node, syntax.Function))
    return [_shape(function) for function in functions if not is_overload(function)]


def _shape(function: syntax.Function) -> Shape:
    decorators = decorator_names(function)
    flavour: Flavour = "async" if isinstance(function, ast.AsyncFunctionDef) else "plain"
    flavour = next((_MANAGERS[name] for name in decorators if name in _MANAGERS), flavour)
    binding: Binding = next((binding for binding in _BINDINGS if binding in decorators), "function")
    return Shape(syntax.signature_of(function.args), flavour, binding)
