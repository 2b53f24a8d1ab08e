"""What each statement of a plugin hands to a variable, an attribute, a parameter or a caller."""

import ast
from collections import defaultdict
from collections.abc import Sequence

from mlu_patcher.convert.plugins.holders import (
    Argument,
    Attribute,
    HeldExpression,
    Holder,
    HolderPlace,
    HolderScope,
    Imported,
    Result,
    Variable,
    called_name,
)
from mlu_patcher.convert.plugins.loops import defaults_of
from mlu_patcher.convert.plugins.plugin import Module
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.imports import origins_in

_STORING_METHODS = ("append", "add", "insert", "setdefault")
_MOST_STARRED = 3  # How many of the arguments in a `*args` are followed.
_ANY_NAME = "**"  # The place of the arguments in an unpacked table.


class Handovers:
    """`note` each statement and each of its parts, and then ask what may be `given_to` a holder."""

    def __init__(self) -> None:
        self._given: dict[Holder, list[HolderPlace]] = defaultdict(list)
        self._heirs: dict[str, list[str]] = defaultdict(list)  # The subclasses that have no constructor of their own.

    def given_to(self, holder: Holder) -> Sequence[HolderPlace]:
        given = self._given.get(holder, [])
        if isinstance(holder, Argument):
            return given + [HolderPlace(Argument(heir, holder.place)) for heir in self._heirs.get(holder.function, ())]
        return given

    def variable(self, name: str, scope: HolderScope) -> Variable:
        """What a name means in a scope: a variable of the innermost function that binds it, or of the module."""
        function = scope.function
        while function and name not in scope.module.scopes[function].local_names:
            function = scope.module.functions[function]
        return Variable(name, HolderScope(scope.module, function))

    def note(self, node: ast.AST, scope: HolderScope) -> None:
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.NamedExpr):
            self._note_assignment(node, scope)
        elif isinstance(node, ast.For | ast.comprehension):
            self._assign(node.target, HolderPlace(HeldExpression(node.iter, scope), 1), scope)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            self._note_import(node, scope)
        elif isinstance(node, ast.Return) and node.value and scope.function:
            self._given[Result(scope.function.name)].append(HolderPlace(HeldExpression(node.value, scope)))
        elif isinstance(node, ast.Yield | ast.YieldFrom) and node.value and scope.function:
            depth = -1 if isinstance(node, ast.Yield) else 0
            self._given[Result(scope.function.name)].append(HolderPlace(HeldExpression(node.value, scope), depth))
        elif isinstance(node, ast.Call):
            self._note_call(node, scope)
        elif isinstance(node, syntax.Function):
            self._note_parameters(node, node.name, scope.module)
        elif isinstance(node, ast.ClassDef):
            self._note_class(node, scope)

    def _note_assignment(
        self, node: ast.Assign | ast.AnnAssign | ast.AugAssign | ast.NamedExpr, scope: HolderScope
    ) -> None:
        if node.value is None:
            return
        value = HolderPlace(HeldExpression(node.value, scope))
        is_in_class = node in scope.module.methods
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            if is_in_class and isinstance(target, ast.Name):
                self._given[Attribute(target.id, scope.module)].append(value)
            else:
                self._assign(target, value, scope)
            if isinstance(node.value, ast.Lambda):  # Its parameters count as variables of the scope around it.
                for position, parameter in enumerate(node.value.args.args):
                    self._take_argument(self.variable(parameter.arg, scope), ast.unparse(target), position)

    def _assign(self, target: ast.expr, value: HolderPlace, scope: HolderScope) -> None:
        if isinstance(target, ast.Name):
            self._given[self.variable(target.id, scope)].append(value)
        elif isinstance(target, ast.Attribute):
            self._given[Attribute(target.attr, scope.module)].append(value)
        elif isinstance(target, ast.Subscript):  # After `table[key] = x`, the table is a collection around `x`.
            self._assign(target.value, value.deeper(-1), scope)
        elif isinstance(target, ast.Tuple | ast.List):  # In `a, b = x`, each name may get any item of `x`.
            for part in target.elts:
                self._assign(part, value.deeper(1), scope)

    def _note_import(self, node: ast.Import | ast.ImportFrom, scope: HolderScope) -> None:
        for alias, origin in origins_in(node, scope.module.package):
            full_name = alias if alias == origin.package else origin.full_name  # `import a.b` binds `a`.
            self._given[self.variable(alias, scope)].append(HolderPlace(Imported(full_name)))

    def _note_call(self, call: ast.Call, scope: HolderScope) -> None:
        for name in _callees_of(call, scope):
            for position, argument in enumerate(call.args):
                self._given[Argument(name, position)].append(HolderPlace(HeldExpression(argument, scope)))
            for keyword in call.keywords:
                value = HolderPlace(HeldExpression(keyword.value, scope), 0 if keyword.arg else 1)
                for place in {_place_of(keyword, scope), None}:
                    self._given[Argument(name, place)].append(value)
        if isinstance(call.func, ast.Attribute) and call.func.attr in _STORING_METHODS and call.args:
            self._assign(call.func.value, HolderPlace(HeldExpression(call.args[-1], scope), -1), scope)

    def _note_parameters(self, function: syntax.Function, called_as: str, module: Module) -> None:
        scope, parameters = HolderScope(module, function), function.args
        is_static = "staticmethod" in map(syntax.dotted, function.decorator_list)
        first = -1 if function in module.methods and not is_static else 0  # No call spells out `self`.
        named = [*parameters.posonlyargs, *parameters.args, *parameters.kwonlyargs]
        for position, parameter in enumerate(named, first):
            self._take_argument(Variable(parameter.arg, scope), called_as, position)
        for name, default in defaults_of(parameters).items():
            around = HolderScope(module, module.functions[function])
            self._given[Variable(name, scope)].append(HolderPlace(HeldExpression(default, around)))
        if parameters.kwarg:
            self._given[Variable(parameters.kwarg.arg, scope)].append(HolderPlace(Argument(called_as, None), -1))
        if parameters.vararg:
            start = first + len(parameters.args)
            for position in range(start, start + _MOST_STARRED):
                self._given[Variable(parameters.vararg.arg, scope)].append(
                    HolderPlace(Argument(called_as, position), -1)
                )

    def _note_class(self, node: ast.ClassDef, scope: HolderScope) -> None:
        """Its arguments go to its constructor, or to its fields. A metaclass's second argument is the bases."""
        methods = (member for member in node.body if isinstance(member, ast.FunctionDef))
        constructors = [method for method in methods if method.name in ("__init__", "__new__")]
        for constructor in constructors:
            self._note_parameters(constructor, node.name, scope.module)
        for base in () if constructors else _base_names(node):
            self._heirs[base].append(node.name)
        fields = [member for member in node.body if isinstance(member, ast.AnnAssign)]
        for position, field in enumerate(fields):
            self._take_argument(Attribute(ast.unparse(field.target), scope.module), node.name, position)
        for keyword in node.keywords:
            if keyword.arg == "metaclass":
                bases = Argument(syntax.last_name(ast.unparse(keyword.value)), 1)
                self._given[bases] += [HolderPlace(HeldExpression(base, scope), -1) for base in node.bases]

    def _take_argument(self, taker: Variable | Attribute, function: str, position: int) -> None:
        """A call may pass it by its position or by its name."""
        for place in (position, taker.name, _ANY_NAME):
            self._given[taker].append(HolderPlace(Argument(function, place)))


def _place_of(keyword: ast.keyword, scope: HolderScope) -> str | None:
    """A function's own `**kwargs` go to no named parameter here. So many are passed on that all would lead to all."""
    own = scope.function and scope.function.args.kwarg
    return keyword.arg or (None if own and syntax.dotted(keyword.value) == own.arg else _ANY_NAME)


def _callees_of(call: ast.Call, scope: HolderScope) -> list[str]:
    """By its name alone, `super().__init__()` would reach every constructor of the plugin."""
    name, methods = called_name(call), scope.module.methods
    return _base_names(methods[scope.function]) if name == "__init__" and scope.function in methods else [name]


def _base_names(node: ast.ClassDef) -> list[str]:
    return [syntax.last_name(ast.unparse(base).partition("[")[0]) for base in node.bases]
