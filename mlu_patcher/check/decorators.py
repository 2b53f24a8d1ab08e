"""What the decorator of a `wrap` returns, as far as its source shows."""

import ast
from typing import NamedTuple

from mlu_patcher import syntax
from mlu_patcher.check.workspace import Workspace
from mlu_patcher.editing.definitions import decorator_names
from mlu_patcher.manifest.fit import Shape
from mlu_patcher.source.read.code import statement_of
from mlu_patcher.source.read.outliner import function_definition
from mlu_patcher.source.read.symbols import Symbol, shape_of

_KEEP_THE_SIGNATURE = ("wraps", "update_wrapper", "cache", "lru_cache")


class Offer(NamedTuple):
    shape: Shape
    hands_on: bool = False


Outcome = Offer | None  # None where source cannot tell.


class Decorator:
    """A function that takes one argument, the target."""

    def __init__(self, symbol: Symbol, workspace: Workspace) -> None:
        self._module, self._workspace = symbol.module, workspace
        self._target = symbol.definition.signature[0].name
        self._body = _plain_body(statement_of(workspace.resolver.lines_of(symbol)))
        self._inside = list(syntax.walk_scope(self._body))
        self._returned = [one.value for one in self._inside if isinstance(one, ast.Return)]

    @property
    def returns_nothing(self) -> bool:
        return bool(self._body) and all(map(syntax.is_none_or_absent, self._returned))

    @property
    def may_return_nothing(self) -> bool:
        if not self._body:
            return False
        return any(map(syntax.is_none_or_absent, self._returned)) or not _always_leaves(self._body)

    def functions(self) -> list[Outcome]:
        """What it may put in the place of a function."""
        if not self._body:
            return [None]
        return [outcome for value in self._new_things() for outcome in self._functions_in(value)]

    def constructors(self) -> list[Outcome]:
        """Those of the subclasses that it may put in the place of a class. One that inherits its own is left out."""
        if not self._body:
            return [None]
        return [outcome for value in self._new_things() for outcome in self._constructors_in(value)]

    def _new_things(self) -> list[ast.expr]:
        """What it returns besides the target itself."""
        values = [_unwrapped(value) for value in self._returned if value and not syntax.is_none_or_absent(value)]
        return [value for value in values if not self._is_the_target(value)]

    def _is_the_target(self, value: ast.expr) -> bool:
        name = self._target
        return syntax.dotted(value) == name and not self._definitions_of(name) and not self._is_reassigned(name)

    def _definitions_of(self, name: str) -> list[syntax.Defining]:
        return [one for one in self._inside if isinstance(one, syntax.Defining) and one.name == name]

    def _is_reassigned(self, name: str) -> bool:
        """`name = wraps(target)(name)` does not count."""
        assignments = [one for one in self._inside if isinstance(one, ast.Assign)]
        harmless = [one for one in assignments if syntax.dotted(_unwrapped(one.value)) == name]
        explained = list(syntax.bound_names([*harmless, *self._definitions_of(name)]))
        return list(syntax.bound_names(self._body)).count(name) > explained.count(name)

    def _functions_in(self, value: ast.expr) -> list[Outcome]:
        if isinstance(value, ast.Lambda):
            return [Offer(Shape(syntax.signature_of(value.args)), hands_on=True)]
        name = syntax.dotted(value)
        if name is None or self._is_reassigned(name):
            return [None]
        if found := self._definitions_of(name):
            return [self._offer(one) if isinstance(one, syntax.Function) else None for one in found]
        outside = self._workspace.resolver.reference(self._module, name).symbol
        return [Offer(shape_of(outside.definition), hands_on=True) if outside and outside.kind == "function" else None]

    def _constructors_in(self, value: ast.expr) -> list[Outcome]:
        name = syntax.dotted(value) or ""
        match self._definitions_of(name):
            case [ast.ClassDef(bases=[base, *_], decorator_list=[], body=members)] if self._is_the_target(base):
                return [None] if self._is_reassigned(name) else self._constructor_among(members)
        return [None]

    def _constructor_among(self, members: list[ast.stmt]) -> list[Outcome]:
        """The last statement that binds it counts, as after `@overload`s."""
        match [member for member in members if "__init__" in syntax.bound_names([member])]:
            case []:
                return []
            case [*_, ast.FunctionDef() as last] if set(decorator_names(last)) <= {"wraps"}:
                return [self._offer(last)]
        return [None]

    def _offer(self, function: syntax.Function) -> Offer:
        definition = function_definition(function, list(map(_callee_in, function.decorator_list)))
        results = [one.value for one in syntax.walk_scope(function.body) if isinstance(one, ast.Return)]
        hands_on = any(isinstance(one, ast.Call) and syntax.dotted(one.func) == self._target for one in results)
        return Offer(shape_of(definition), hands_on)


def _plain_body(node: ast.AST | None) -> list[ast.stmt]:
    """Empty unless a call gives what the body returns, which it does not for a coroutine or beneath a decorator."""
    if not isinstance(node, ast.FunctionDef) or set(decorator_names(node)) - {"staticmethod", "cache", "lru_cache"}:
        return []
    is_a_generator = any(isinstance(one, ast.Yield | ast.YieldFrom) for one in syntax.walk_scope(node.body))
    return [] if is_a_generator else node.body


def _always_leaves(block: list[ast.stmt]) -> bool:
    """By a `return` or a `raise`, so that it never runs off its end."""
    match block[-1:]:
        case [ast.If(body=body, orelse=orelse)]:
            return _always_leaves(body) and _always_leaves(orelse)
        case [ast.With(body=body)]:
            return _always_leaves(body)
        case [ast.Try(body=body, orelse=orelse, handlers=handlers)]:
            return _always_leaves(orelse or body) and all(_always_leaves(handler.body) for handler in handlers)
        case [ast.Return() | ast.Raise()]:
            return True
    return False


def _unwrapped(value: ast.expr) -> ast.expr:
    """`wraps(original)(inner)` and `cache(inner)` keep the signature beneath them."""
    while isinstance(value, ast.Call) and value.args:
        if syntax.last_name(_callee_in(value.func)) not in _KEEP_THE_SIGNATURE:
            break
        value = value.args[0]
    return value


def _callee_in(decorator: ast.expr) -> str:
    """`a.b`, for both `a.b` and `a.b(options)`."""
    return syntax.dotted(decorator.func if isinstance(decorator, ast.Call) else decorator) or "?"
