"""Whether the functions that edits have changed still accept the calls that they did."""

import ast
from collections.abc import Collection, Iterator

from mlu_patcher import syntax
from mlu_patcher.editing.definitions import Path, decorator_names, definitions_of, is_overload
from mlu_patcher.editing.outcomes import Remark
from mlu_patcher.manifest import fit
from mlu_patcher.manifest.fit import Binding, Flavour, Shape

_BINDINGS: tuple[Binding, ...] = ("staticmethod", "classmethod", "property", "cached_property")
_MANAGERS: dict[str, Flavour] = {"contextmanager": "context manager", "asynccontextmanager": "async context manager"}


def misfits(before: ast.Module, after: ast.Module, touched: Collection[Path]) -> Iterator[Remark]:
    for path in touched:
        # A function that an edit removes or adds has no counterpart.
        for old, new in zip(_shapes(before, path), _shapes(after, path), strict=False):
            for code, message in fit.misfits(old, new, in_class=len(path) > 1) if old != new else ():
                message = message.replace("the replacement", "the edited function")
                advice = f"keep the calls of `{'.'.join(path)}` working, or edit them too and say `ignore: [{code}]`"
                yield Remark(code, message, advice)


def _shapes(tree: ast.Module, path: Path) -> list[Shape]:
    functions = (node for node in definitions_of(tree, path) if isinstance(node, syntax.Function))
    return [_shape(function) for function in functions if not is_overload(function)]


def _shape(function: syntax.Function) -> Shape:
    decorators = decorator_names(function)
    flavour: Flavour = "async" if isinstance(function, ast.AsyncFunctionDef) else "plain"
    flavour = next((_MANAGERS[name] for name in decorators if name in _MANAGERS), flavour)
    binding: Binding = next((binding for binding in _BINDINGS if binding in decorators), "function")
    return Shape(syntax.signature_of(function.args), flavour, binding)
