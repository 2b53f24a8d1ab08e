"""What the decorator of a `wrap` returns, as far as its source shows."""

import ast
from typing import NamedTuple

from mlu_patcher import syntax
from mlu_patcher.check.workspace import Workspace
from mlu_patcher.manifest.fit import Shape
from mlu_patcher.source.read.code import statement_of
from mlu_patcher.source.read.outliner import function_definition
from mlu_patcher.source.read.symbols import Symbol, shape_of


class Offer(NamedTuple):
    shape: Shape
    hands_on: bool = False


class Decorator:
    """A plain function that takes one argument, the target."""

    def __init__(self, symbol: Symbol, workspace: Workspace) -> None:
        self._module, self._workspace = symbol.module, workspace
        self._target = symbol.definition.signature[0].name
        node = statement_of(workspace.resolver.lines_of(symbol))
        self._is_read = isinstance(node, syntax.Function)
        self._body = node.body if isinstance(node, syntax.Function) else []
        self._inside = list(syntax.walk_scope(self._body))
        self._results = [_unwrapped(one.value) for one in self._inside if isinstance(one, ast.Return) and one.value]

    @property
    def returns_nothing(self) -> bool:
        return self._is_read and not self._results

    def functions(self) -> list[Offer | None]:
        """What it may put in the place of a function. None stands for one that is computed."""
        return [offer for value in self._new_things() for offer in self._functions_named(value)]

    def constructors(self) -> list[Offer | None]:
        """Those that its subclasses of the target define. None stands for anything else that it may return."""
        return [offer for value in self._new_things() for offer in self._constructors_of(value)]

    def _new_things(self) -> list[ast.expr | None]:
        """What it returns besides the target itself."""
        if not self._is_read:
            return [None]
        return [value for value in self._results if not self._is_the_target(value)]

    def _is_the_target(self, value: ast.expr) -> bool:
        return syntax.dotted(value) == self._target and self._target not in syntax.bound_names(self._body)

    def _definitions_of(self, value: ast.expr | None) -> list[syntax.Defining]:
        """Empty if the name is also given something else, such as a decorated version of itself."""
        name = value.id if isinstance(value, ast.Name) else ""
        found = [one for one in self._inside if isinstance(one, syntax.Defining) and one.name == name]
        rebound = (one for one in self._inside if isinstance(one, ast.Assign) and name in syntax.bound_names([one]))
        return found if all(syntax.dotted(_unwrapped(one.value)) == name for one in rebound) else []

    def _functions_named(self, value: ast.expr | None) -> list[Offer | None]:
        if isinstance(value, ast.Lambda):
            return [Offer(Shape(syntax.signature_of(value.args)), hands_on=True)]
        if found := self._definitions_of(value):
            return [self._offer(one) if isinstance(one, syntax.Function) else None for one in found]
        name = syntax.dotted(value) if value else None
        if name is None or name in syntax.bound_names(self._body):
            return [None]
        outside = self._workspace.resolver.reference(self._module, name).symbol
        return [Offer(shape_of(outside.definition), hands_on=True) if outside and outside.kind == "function" else None]

    def _constructors_of(self, value: ast.expr | None) -> list[Offer | None]:
        definitions = self._definitions_of(value)
        offers: list[Offer | None] = [] if definitions else [None]
        for found in definitions:
            if isinstance(found, ast.ClassDef) and found.bases and self._is_the_target(found.bases[0]):
                members = [one for one in syntax.walk_scope(found.body) if isinstance(one, syntax.Function)]
                offers += [self._offer(one) for one in members if one.name == "__init__"]
            else:
                offers.append(None)
        return offers

    def _offer(self, function: syntax.Function) -> Offer:
        callees = (one.func if isinstance(one, ast.Call) else one for one in function.decorator_list)
        definition = function_definition(function, [syntax.dotted(callee) or "?" for callee in callees])
        results = [one.value for one in syntax.walk_scope(function.body) if isinstance(one, ast.Return)]
        hands_on = any(isinstance(one, ast.Call) and syntax.dotted(one.func) == self._target for one in results)
        return Offer(shape_of(definition), hands_on)


def _unwrapped(value: ast.expr) -> ast.expr:
    """`wraps(original)(inner)` and `cache(inner)` keep the signature beneath them."""
    while isinstance(value, ast.Call) and value.args and _keeps_signature(value):
        value = value.args[0]
    return value


def _keeps_signature(call: ast.Call) -> bool:
    callee = call.func.func if isinstance(call.func, ast.Call) else call.func
    return syntax.last_name(syntax.dotted(callee) or "") in ("wraps", "update_wrapper", "cache", "lru_cache")
