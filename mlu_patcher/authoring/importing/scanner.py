"""Walking a module as Python would run it, to find its sites, its imports and their conditions."""

import ast
import sys
from collections import deque
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from mlu_patcher import syntax
from mlu_patcher.authoring.import_text import origins_in
from mlu_patcher.authoring.importing.plugin import Module
from mlu_patcher.authoring.importing.sites import SOME_MODULE, Condition, Context, Site, sites_in
from mlu_patcher.syntax import dotted, text_of


class Imported(NamedTuple):
    """An import that the module runs. `is_deferred` if it is in a function that runs at some later time."""

    module: str
    conditions: tuple[Condition, ...]
    is_deferred: bool


Event = Site | Imported


class Scanner:
    """Finds one module's events. `helpers` names the plugin's functions that patch what they are given."""

    def __init__(self, module: Module, is_foreign: Callable[[str], bool], helpers: Container[str]) -> None:
        self.module, self.is_foreign, self.helpers = module, is_foreign, helpers
        self.functions = {node.name: node for node in module.tree.body if isinstance(node, ast.FunctionDef)}
        self.inlined: set[ast.AST] = set()
        self.deferred: deque[tuple[syntax.Function, Context]] = deque()

    def events(self) -> Iterator[Event]:
        """Those of importing the module, then those in the functions that importing it does not call."""
        top = Context({}, obstacle="it is in a test" if self.module.is_test else "")
        yield from self.block(self.module.tree.body, top)
        while self.deferred:
            function, outer = self.deferred.popleft()
            if function in self.inlined:
                continue
            obstacle = f"it is in the function `{function.name}`, and only running the plugin tells when that is called"
            context = replace(self.inside(function, outer), obstacle=obstacle, is_deferred=True)
            yield from self.block(function.body, context)

    def block(self, statements: Sequence[ast.stmt], context: Context) -> Iterator[Event]:
        for node in statements:
            yield from self.statement(node, context)
            # What follows an early return runs only if its test failed.
            if isinstance(node, ast.If) and not node.orelse and isinstance(node.body[-1], ast.Return):
                context = self.under(ast.UnaryOp(ast.Not(), node.test), context)

    def statement(self, node: ast.stmt, context: Context) -> Iterator[Event]:
        yield from self.decorators(node, context)
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from self.imports(node, context)
        elif isinstance(node, ast.If):
            yield from self.branch(node.test, node.body, context)
            yield from self.branch(ast.UnaryOp(ast.Not(), node.test), node.orelse, context)
        elif attempt := syntax.try_parts(node):
            yield from self.attempt(attempt, context)
        elif isinstance(node, ast.For):
            yield from self.loop(node, context)
        elif isinstance(node, syntax.Function):
            context.aliases.pop(node.name, None)
            self.deferred.append((node, context))
        elif body := _statements_inside(node):
            yield from self.other_block(node, body, context)
        else:
            yield from self.simple_statement(node, context)

    def decorators(self, node: ast.stmt, context: Context) -> Iterator[Site]:
        for decorator in getattr(node, "decorator_list", ()):
            use = ast.copy_location(ast.Expr(decorator), decorator)
            for site in sites_in(self.module, use, context, self.helpers):
                if self.is_foreign(site.owner):
                    yield site

    def imports(self, node: ast.Import | ast.ImportFrom, context: Context) -> Iterator[Imported]:
        for alias, origin in origins_in(node, self.module.package):
            binds_root = origin.name is None and alias == origin.package  # `import a.b` binds `a`.
            context.aliases[alias] = alias if binds_root else origin.full_name
            yield Imported(origin.full_name, context.conditions, context.is_deferred)

    def branch(self, test: ast.expr, body: list[ast.stmt], context: Context) -> Iterator[Event]:
        """In a branch that never runs, imports do not count, but sites are still reported as left."""
        can_run = syntax.fixed_truth(test) is not False
        for event in self.block(body, self.under(test, context)):
            if can_run or isinstance(event, Site):
                yield event

    def other_block(self, node: ast.stmt, body: list[ast.stmt], context: Context) -> Iterator[Event]:
        """A `class`, `with`, `while` or `match`, whose sites no manifest can stand in for."""
        keyword = type(node).__name__.removesuffix("Def").lower()
        inner = context.obstructed(f"it is inside a `{keyword}` block")
        if isinstance(node, ast.ClassDef):
            context.aliases.pop(node.name, None)
            inner = replace(inner, aliases=dict(context.aliases))  # Names bound in a class stay in it.
        yield from self.block(body, inner)

    def under(self, test: ast.expr, context: Context) -> Context:
        """The context of code that runs only if the test is true."""
        truth, text = syntax.fixed_truth(test), ast.unparse(test)
        if truth is False:
            return context.obstructed(f"`{text}` is false when the module is imported")
        names = {node.id for node in ast.walk(test) if isinstance(node, ast.Name)}
        if names & (context.unknown_locals | self.module.variables):
            return context.obstructed(f"its condition `{text}` depends on a variable")
        if truth:
            return context
        return replace(context, conditions=(*context.conditions, Condition(self.module, text)))

    def attempt(self, node: ast.Try, context: Context) -> Iterator[Event]:
        """A `try` that forgives a failed import makes its body depend on the packages that it imports."""
        conditions = context.conditions
        if any(not isinstance(handler.body[-1], ast.Raise) for handler in node.handlers):
            conditions += tuple(Condition(self.module, imports=name) for name in self.packages_imported(node.body))
        yield from self.block([*node.body, *node.orelse], replace(context, conditions=conditions))
        for handler in node.handlers:
            aliases = dict(context.aliases)
            after_error = replace(context, aliases=aliases, obstacle="it runs only after an error")
            yield from self.block(handler.body, after_error)
            for name, meaning in aliases.items():  # A fallback counts only for names that the body did not bind.
                context.aliases.setdefault(name, meaning)
        yield from self.block(node.finalbody, context)

    def packages_imported(self, statements: list[ast.stmt]) -> list[str]:
        """Those that could be absent: neither the plugin itself nor the standard library."""
        packages = set()
        for statement in statements:
            for _, origin in origins_in(statement, self.module.package):
                packages.add(origin.package)
        return sorted(packages - {self.module.name.partition(".")[0], "", *sys.stdlib_module_names})

    def loop(self, node: ast.For, context: Context) -> Iterator[Event]:
        """A loop over a literal is unrolled. In any other, sites are only reported."""
        if isinstance(node.iter, ast.Tuple | ast.List) and isinstance(node.target, ast.Name) and _runs_straight(node):
            for item in node.iter.elts:
                inner = replace(context, local_names=context.local_names | set(syntax.bound_names([node])))
                self.assign_name(node.target.id, item, inner)
                yield from self.block(node.body, inner)
            return
        is_over_vllm = not context.is_deferred and _mentions_vllm(node.iter, context)
        for name in syntax.bound_names([node.target]):
            context.aliases.pop(name, None)
            if is_over_vllm:
                context.aliases[name] = SOME_MODULE
        yield from self.block([*node.body, *node.orelse], context.obstructed("it is in a loop"))

    def inside(self, function: syntax.Function, outer: Context) -> Context:
        """The context of a function's body, in which its own names hide the module's."""
        parameters = {parameter.name for parameter in syntax.signature_of(function.args)}
        aliases = {name: meaning for name, meaning in outer.aliases.items() if name not in parameters}
        own_names = frozenset([*parameters, *syntax.bound_names(function.body)])
        return replace(
            outer, aliases=aliases, constants=dict(outer.constants), local_names=outer.local_names | own_names
        )

    def simple_statement(self, node: ast.stmt, context: Context) -> Iterator[Event]:
        # A site keeps the names as they are now, since later statements go on to change them.
        snapshot = replace(context, aliases=dict(context.aliases), constants=dict(context.constants))
        is_hijack = "apply_hijack(" in self.module.editor.source(node)
        for site in sites_in(self.module, node, snapshot, self.helpers):
            if is_hijack or self.is_foreign(site.owner):
                yield site
        value = getattr(node, "value", None)
        targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
        for target in targets:
            if isinstance(target, ast.Name) and value is not None:
                self.assign_name(target.id, value, context)
        if isinstance(node, ast.Expr) and isinstance(value, ast.Call):
            yield from self.dynamic_import(value, context)
            yield from self.own_call(value, context)

    def dynamic_import(self, call: ast.Call, context: Context) -> Iterator[Imported]:
        if context.full_name(call.func) == "importlib.import_module" and (name := context.full_name(call)):
            if name.startswith("."):
                name = self.module.package + name
            yield Imported(name, context.conditions, context.is_deferred)

    def own_call(self, call: ast.Call, context: Context) -> Iterator[Event]:
        """A plain function that the module calls as it is imported is read as if its body stood at the call."""
        function = self.functions.get(dotted(call.func) or "")
        if function is None or function in self.inlined or context.is_deferred:
            return
        if not syntax.signature_of(function.args) and not function.decorator_list:
            self.inlined.add(function)
            yield from self.block(function.body, self.inside(function, context))

    def assign_name(self, name: str, value: ast.expr, context: Context) -> None:
        meaning = context.full_name(value)
        context.aliases.pop(name, None)
        if meaning:
            context.aliases[name] = meaning
        context.constants[name] = value


def _statements_inside(node: ast.stmt) -> list[ast.stmt]:
    statements = []
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            statements.append(child)
        elif isinstance(child, ast.match_case):
            statements += child.body
    return statements


def _runs_straight(loop: ast.For) -> bool:
    """Whether every round runs the whole body."""
    return not any(isinstance(node, ast.If | ast.Break | ast.Continue) for node in syntax.walk_scope(loop.body))


def _mentions_vllm(expression: ast.expr, context: Context) -> bool:
    """By one of its names, in a string, or by way of `sys.modules`."""
    for node in ast.walk(expression):
        if isinstance(node, ast.expr):
            text = context.full_name(node) or text_of(node) or ""
            if text.startswith(("vllm.", "sys.modules")):
                return True
    return False
