"""Following a helper's statements. Where source does not decide what it does, the site is left."""

import ast
from typing import NamedTuple

from mlu_patcher.convert.plugins.helpers import expressions
from mlu_patcher.convert.plugins.helpers.expressions import Expressions
from mlu_patcher.convert.plugins.helpers.objects import (
    Class,
    Effect,
    Function,
    HelperScope,
    Instance,
    Objects,
    Opaque,
    Outside,
    Raised,
    Value,
    function_of,
)
from mlu_patcher.convert.plugins.lookup import Defined, Definitions
from mlu_patcher.convert.plugins.plugin import Context, Module, Unconvertible
from mlu_patcher.convert.plugins.statements import defaults_of, has_no_effect
from mlu_patcher.manifest.names import mangle
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.imports import origins_in

_MOST_STEPS, _MOST_DEPTH = 20_000, 20
_CAUGHT_AS = {"ModuleNotFoundError": "ImportError", "KeyError": "LookupError", "IndexError": "LookupError"}


class Jump(NamedTuple):
    """How a block ended early."""

    statement: type[ast.stmt]
    value: Value = None


class Follower(Expressions):
    """Follows one use of a helper, which is at `context`."""

    def __init__(self, context: Context, definitions: Definitions, objects: Objects) -> None:
        super().__init__(definitions, objects)
        self.context = context
        self.classes: list[ast.ClassDef] = []  # Those that the site names.
        self.instantiated: list[ast.ClassDef] = []  # The class of the helper and its bases, if it is an instance.
        self._steps = self._depth = 0

    def given(self, node: ast.expr) -> Value:
        """An expression at the site, which keeps its text, since that is what a manifest will name."""
        context = self.context
        if isinstance(node, ast.Name) and node.id in context.unknown_locals:
            value = context.constants.get(node.id)
            node = value if isinstance(value, ast.Name | ast.Constant) else node
        if (text := context.text(node)) is not None:
            return text
        if isinstance(node, ast.Constant):
            return node.value
        if found := self.definitions.at(node, context):
            return self.made_by(found, node)
        if context.is_vllms(node):
            return Outside(context.full_name(node) or "", node)
        return Opaque(node)

    def use(self, node: ast.expr) -> Value:
        """Follow the calls in `helper(a)(b)`, `Donor.apply()` or `Helper[Target]` at the site."""
        if isinstance(node, ast.Call):
            if any(isinstance(one, ast.Starred) for one in node.args) or any(not one.arg for one in node.keywords):
                raise Unconvertible("its arguments are computed")
            keywords = {keyword.arg or "": self.given(keyword.value) for keyword in node.keywords}
            return self.call(self.use(node.func), list(map(self.given, node.args)), keywords)
        if isinstance(node, ast.Subscript):
            return self.item(self.use(node.value), self.given(node.slice))
        if isinstance(node, ast.Attribute) and not self.definitions.at(node, self.context):
            return self.objects.get(self.use(node.value), node.attr)
        if made := self.definitions.instance_at(node, self.context):
            return self._instance(*made)
        return self.given(node)

    def _instance(self, module: Module, call: ast.Call) -> Instance:
        """For `patcher = Patcher(...)` at the top of a module."""
        scope, first = HelperScope(module), len(self.classes)
        made = self.value(call.func, scope)
        if not isinstance(made, Class) or any(one.decorator_list for one in self.classes[first:]):
            raise Unconvertible("it calls something that source does not show")
        instance = Instance(made)
        if made.find("__init__"):
            keywords = {keyword.arg or "": self.value(keyword.value, scope) for keyword in call.keywords}
            self.call(self.objects.get(instance, "__init__"), [self.value(one, scope) for one in call.args], keywords)
        if self.objects.effects:
            raise Unconvertible(f"making a `{made.name}` patches too")
        instance.is_made = True
        self.instantiated = self.classes[first:]
        return instance

    def defined(self, found: Defined) -> Value:
        is_at_the_site = found.module is self.context.unit.module and found.node.name not in self.context.local_names
        return self.made_by(found, ast.Name(found.node.name, ast.Load()) if is_at_the_site else None)

    def made_by(self, found: Defined, expression: ast.expr | None, *, is_new: bool = False) -> Value:
        """With `is_new` the site is the definition itself, so what making a class does is its effect."""
        module, node = found
        if not isinstance(node, ast.ClassDef):
            return function_of(node, HelperScope(module), expression)
        scope, effects = HelperScope(module), len(self.objects.effects)
        self.classes.append(node)
        bases = [base for base in (self.value(one, scope) for one in node.bases) if isinstance(base, Class)]
        made = Class(node.name, bases, {"__module__": module.name, "__doc__": None}, expression)
        for statement in node.body:
            self._add_member(made, statement, scope)
        keywords = {keyword.arg or "": self.value(keyword.value, scope) for keyword in node.keywords}
        if "metaclass" in keywords:
            raise Unconvertible(f"`{node.name}` has a metaclass")
        if holder := Class("", bases, {}).find("__init_subclass__"):
            self.call(holder.members["__init_subclass__"], [made], keywords)
        if not is_new:
            del self.objects.effects[effects:]
        return made

    def _add_member(self, made: Class, node: ast.stmt, scope: HelperScope) -> None:
        if has_no_effect(node) or (isinstance(node, ast.AnnAssign) and not node.value):
            return
        names = list(syntax.bound_names([node]))
        if len(names) != 1 or not isinstance(node, syntax.Function | ast.Assign | ast.AnnAssign):
            raise Unconvertible(f"the body of `{made.name}` has more than functions and assignments")
        name = mangle(names[0], made.name)
        is_mangled = name != names[0]
        expression = ast.Attribute(made.expression, name, ast.Load()) if made.expression and not is_mangled else None
        if isinstance(node, syntax.Function):
            is_accessor = isinstance(made.members.get(name), Function) and bool(node.decorator_list)
            if not is_accessor:  # A property's setter belongs to the property.
                made.members[name] = function_of(node, scope, expression)
        elif isinstance(node.value, ast.Constant):
            made.members[name] = node.value.value
        else:
            value = self.value(node.value, scope) if node.value and syntax.dotted(node.value) else None
            made.members[name] = Outside(value.name, expression) if isinstance(value, Outside) else Opaque(expression)

    def call(self, function: Value, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        if isinstance(function, Outside) and not keywords:
            return expressions.call(function.name, arguments, self.objects)
        if function == Outside("builtins.__import__"):
            return expressions.call("__import__", [arguments[0], None, None, keywords.get("fromlist")], self.objects)
        if not isinstance(function, Function) or function.is_decorated or self._depth > _MOST_DEPTH:
            raise Unconvertible("it calls something that source does not show")
        node = function.node
        self.followed.append((function.scope.module, node))
        variables = self._parameters(function, [*function.first_argument, *arguments], keywords)
        scope = HelperScope(function.scope.module, function.scope.variables.new_child(variables))
        self._depth += 1
        try:
            if isinstance(node, ast.Lambda):
                return self.value(node.body, scope)
            jump = self._block(node.body, scope)
            return jump.value if jump else None
        finally:
            self._depth -= 1

    def _parameters(self, function: Function, arguments: list[Value], keywords: dict[str, Value]) -> dict[str, Value]:
        parameters = function.node.args
        positional = [one.arg for one in [*parameters.posonlyargs, *parameters.args]]
        named = [*positional, *(one.arg for one in parameters.kwonlyargs)]
        variables = {name: self.value(node, function.scope) for name, node in defaults_of(parameters).items()}
        variables.update(zip(positional, arguments, strict=False))
        variables.update((name, value) for name, value in keywords.items() if name in named)
        if parameters.vararg:
            variables[parameters.vararg.arg] = tuple(arguments[len(positional) :])
        if parameters.kwarg:
            variables[parameters.kwarg.arg] = {name: value for name, value in keywords.items() if name not in named}
        if not variables.keys() >= set(named):
            raise Raised("TypeError")
        return variables

    def _block(self, statements: list[ast.stmt], scope: HelperScope) -> Jump | None:
        for node in statements:
            self._steps += 1
            if self._steps > _MOST_STEPS:
                raise Unconvertible("it does not seem to end")
            if jump := self._statement(node, scope):
                return jump
        return None

    def _statement(self, node: ast.stmt, scope: HelperScope) -> Jump | None:
        if isinstance(node, ast.If):
            return self._block(self._branch_taken(node, scope), scope)
        if isinstance(node, ast.For):
            return self._loop(node, scope)
        if isinstance(node, ast.Try):
            return self._attempt(node, scope)
        if isinstance(node, ast.Return | ast.Break | ast.Continue):
            return Jump(type(node), self.value(getattr(node, "value", None), scope))
        if isinstance(node, ast.Raise):
            raise Raised(syntax.dotted(getattr(node.exc, "func", node.exc or node)) or "Exception")
        if isinstance(node, ast.Expr):
            self.value(node.value, scope)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            value = self.value(node.value, scope)
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self._assign(target, value, scope)
        elif isinstance(node, ast.FunctionDef):
            scope.variables[node.name] = function_of(node, scope, None)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias, origin in origins_in(node, scope.module.package):
                scope.variables[alias] = Outside(alias if alias == origin.package else origin.full_name)
        elif not isinstance(node, ast.Pass | ast.Assert):
            raise Unconvertible(f"line {node.lineno} of {scope.module.path.name} cannot be followed")
        return None

    def _branch_taken(self, node: ast.If, scope: HelperScope) -> list[ast.stmt]:
        """The plugin works, so a branch that only raises is not taken."""
        truth = self.truth(node.test, scope)
        if truth is not None:
            return node.body if truth else node.orelse
        if _only_refuses(node.body):
            return node.orelse
        if _only_refuses(node.orelse):
            return node.body
        if all(map(has_no_effect, [*node.body, *node.orelse])):
            return []
        raise Unconvertible(f"it depends on `{ast.unparse(node.test)}`")

    def _loop(self, node: ast.For, scope: HelperScope) -> Jump | None:
        if _updates_copies(node):
            return None
        items = self.value(node.iter, scope)
        if not isinstance(items, list | tuple | dict):
            raise Unconvertible(f"it loops over `{ast.unparse(node.iter)}`")
        for item in list(items):
            self._assign(node.target, item, scope)
            jump = self._block(node.body, scope)
            if jump and jump.statement is not ast.Continue:
                return jump if jump.statement is ast.Return else None
        return self._block(node.orelse, scope)

    def _attempt(self, node: ast.Try, scope: HelperScope) -> Jump | None:
        if node.finalbody:
            raise Unconvertible("it has a `finally`")
        try:
            jump = self._block(node.body, scope)
        except Raised as error:
            kinds = {error.kind, _CAUGHT_AS.get(error.kind), "Exception"}
            for handler in node.handlers:
                if not handler.type or any(syntax.dotted(part) in kinds - {None} for part in ast.walk(handler.type)):
                    scope.variables[handler.name or ""] = Opaque()
                    return self._block(handler.body, scope)
            raise
        return jump or self._block(node.orelse, scope)

    def _assign(self, target: ast.expr, value: Value, scope: HelperScope) -> None:
        if isinstance(target, ast.Name):
            scope.variables[target.id] = value
        elif isinstance(target, ast.Attribute):
            self.objects.set(self.value(target.value, scope), target.attr, value)
        elif isinstance(target, ast.Subscript):
            self._set_item(self.value(target.value, scope), self.value(target.slice, scope), value)
        elif isinstance(target, ast.Tuple | ast.List):
            self._unpack(target.elts, list(value), scope)

    def _set_item(self, owner: Value, key: Value, value: Value) -> None:
        if owner == Outside("sys.modules") and isinstance(key, str):
            self.objects.effects.append(Effect(key, None, value))
        elif isinstance(owner, dict):
            owner[key] = value
        else:
            raise Unconvertible("it changes a table that source does not show")

    def _unpack(self, targets: list[ast.expr], values: list[Value], scope: HelperScope) -> None:
        for position, target in enumerate(targets):
            if isinstance(target, ast.Starred):
                end = len(values) - (len(targets) - position - 1)
                values[position:end] = [values[position:end]]
        if len(values) != len(targets):
            raise Raised("ValueError")
        for target, value in zip(targets, values, strict=True):
            self._assign(target.value if isinstance(target, ast.Starred) else target, value, scope)


def _only_refuses(block: list[ast.stmt]) -> bool:
    return bool(block) and isinstance(block[-1], ast.Raise) and all(map(has_no_effect, block[:-1]))


def _updates_copies(loop: ast.For) -> bool:
    """A loop over the loaded modules that looks for the old object. The runtime does that for every patch."""
    compares_identity = any(
        isinstance(node, ast.Compare)
        and isinstance(node.ops[0], ast.Is)
        and not isinstance(node.comparators[0], ast.Constant)
        for node in ast.walk(loop)
    )
    return compares_identity and "sys.modules" in ast.unparse(loop.iter)
