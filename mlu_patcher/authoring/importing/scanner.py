"""Walking a module as Python would run it, to find its sites, its imports and their conditions."""

import ast
import sys
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from mlu_patcher.authoring.importing.plugin import Module
from mlu_patcher.authoring.importing.sites import SOME_MODULE, Condition, Context, Site, sites_in
from mlu_patcher.authoring.python_text import origins_in
from mlu_patcher.source.read import syntax
from mlu_patcher.source.read.syntax import dotted, text_of


class Imported(NamedTuple):
    module: str
    conditions: tuple[Condition, ...]
    is_deferred: bool


Event = Site | Imported


class Scanner:
    def __init__(self, module: Module, is_foreign: Callable[[str], bool], helpers: Container[str]) -> None:
        self.module, self.is_foreign, self.helpers = module, is_foreign, helpers
        self.functions = {node.name: node for node in module.tree.body if isinstance(node, ast.FunctionDef)}
        self.inlined: set[ast.AST] = set()
        self.deferred: list[tuple[syntax.Function, Context]] = []

    def events(self) -> Iterator[Event]:
        top = Context({}, obstacle="it is in a test" if self.module.is_test else "")
        yield from self.block(self.module.tree.body, top)
        for function, outer in self.deferred:
            if function not in self.inlined:
                obstacle = (
                    f"it is in the function `{function.name}`, and only running the plugin tells when that is called"
                )
                yield from self.block(
                    function.body, replace(self.inside(function, outer), obstacle=obstacle, is_deferred=True)
                )

    def block(self, statements: Sequence[ast.stmt], context: Context) -> Iterator[Event]:
        for node in statements:
            yield from self.statement(node, context)
            if isinstance(node, ast.If) and not node.orelse and isinstance(node.body[-1], ast.Return):
                context = self.under(ast.UnaryOp(ast.Not(), node.test), context)

    def statement(self, node: ast.stmt, context: Context) -> Iterator[Event]:
        for decorator in getattr(node, "decorator_list", ()):
            use = ast.copy_location(ast.Expr(decorator), decorator)
            yield from (s for s in sites_in(self.module, use, context, self.helpers) if self.is_foreign(s.owner))
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias, origin in origins_in(node, self.module.package):
                is_root = origin.name is None and origin.statement(alias) == f"import {origin.module}"
                context.aliases[alias] = alias if is_root else ".".join(filter(None, origin[:2]))
                yield Imported(".".join(filter(None, origin[:2])), context.conditions, context.is_deferred)
        elif isinstance(node, ast.If):
            for test, body in ((node.test, node.body), (ast.UnaryOp(ast.Not(), node.test), node.orelse)):
                events = self.block(body, self.under(test, context))
                yield from (e for e in events if isinstance(e, Site) or syntax.fixed_truth(test) is not False)
        elif attempt := syntax.try_parts(node):
            yield from self.attempt(attempt, context)
        elif isinstance(node, ast.For):
            yield from self.loop(node, context)
        elif isinstance(node, syntax.Function):
            context.aliases.pop(node.name, None)
            self.deferred.append((node, context))
        elif blocks := [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.stmt | ast.match_case)]:
            context.aliases.pop(getattr(node, "name", ""), None)
            inner = replace(
                context,
                obstacle=context.obstacle
                or f"it is inside a `{type(node).__name__.removesuffix('Def').lower()}` block",
            )
            inner = replace(inner, aliases=dict(inner.aliases)) if isinstance(node, ast.ClassDef) else inner
            yield from self.block(
                [s for b in blocks for s in (b.body if isinstance(b, ast.match_case) else [b])], inner
            )
        else:
            yield from self.simple_statement(node, context)

    def under(self, test: ast.expr, context: Context) -> Context:
        truth, text = syntax.fixed_truth(test), ast.unparse(test)
        names = {node.id for node in ast.walk(test) if isinstance(node, ast.Name)}
        if truth is False:
            return replace(context, obstacle=context.obstacle or f"`{text}` is false when the module is imported")
        if names & (context.local_names - context.aliases.keys() | self.module.variables):
            return replace(context, obstacle=context.obstacle or f"its condition `{text}` depends on a variable")
        return context if truth else replace(context, conditions=(*context.conditions, Condition(self.module, text)))

    def attempt(self, node: ast.Try, context: Context) -> Iterator[Event]:
        imported = [
            origin.module for statement in node.body for _, origin in origins_in(statement, self.module.package)
        ]
        own = self.module.name.partition(".")[0]
        tops = {module.partition(".")[0] for module in imported} - {own, "", *sys.stdlib_module_names}
        forgives = any(not isinstance(handler.body[-1], ast.Raise) for handler in node.handlers)
        needs = [Condition(self.module, imports=top) for top in sorted(tops) if forgives]
        yield from self.block([*node.body, *node.orelse], replace(context, conditions=(*context.conditions, *needs)))
        for handler in node.handlers:
            aliases = dict(context.aliases)
            yield from self.block(
                handler.body, replace(context, aliases=aliases, obstacle="it runs only after an error")
            )
            context.aliases.update({**aliases, **context.aliases})
        yield from self.block(node.finalbody, context)

    def loop(self, node: ast.For, context: Context) -> Iterator[Event]:
        """A loop over a literal is unrolled."""
        is_plain = not any(
            isinstance(inner, ast.If | ast.Break | ast.Continue) for inner in syntax.walk_scope(node.body)
        )
        if isinstance(node.iter, ast.Tuple | ast.List) and isinstance(node.target, ast.Name) and is_plain:
            for item in node.iter.elts:
                inner = replace(context, local_names=context.local_names | set(syntax.bound_names([node])))
                self.assign_name(node.target.id, item, inner)
                yield from self.block(node.body, inner)
            return
        mentioned = [context.full_name(n) or text_of(n) or "" for n in ast.walk(node.iter) if isinstance(n, ast.expr)]
        for name in syntax.bound_names([node.target]):
            context.aliases.pop(name, None)
            if not context.is_deferred and any(text.startswith(("vllm.", "sys.modules")) for text in mentioned):
                context.aliases[name] = SOME_MODULE
        yield from self.block(
            [*node.body, *node.orelse], replace(context, obstacle=context.obstacle or "it is in a loop")
        )

    def inside(self, function: syntax.Function, outer: Context) -> Context:
        parameters = {parameter.name for parameter in syntax.signature_of(function.args)}
        aliases = {name: meaning for name, meaning in outer.aliases.items() if name not in parameters}
        own_names = frozenset([*parameters, *syntax.bound_names(function.body)])
        return replace(
            outer, aliases=aliases, constants=dict(outer.constants), local_names=outer.local_names | own_names
        )

    def simple_statement(self, node: ast.stmt, context: Context) -> Iterator[Event]:
        sites = list(
            sites_in(
                self.module,
                node,
                replace(context, aliases=dict(context.aliases), constants=dict(context.constants)),
                self.helpers,
            )
        )
        is_hijack = "apply_hijack(" in self.module.editor.source(node)
        yield from (site for site in sites if is_hijack or self.is_foreign(site.owner))
        value = getattr(node, "value", None)
        for target in node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]:
            if isinstance(target, ast.Name) and value is not None:
                self.assign_name(target.id, value, context)
        if isinstance(node, ast.Expr) and isinstance(value, ast.Call):
            if context.full_name(value.func) == "importlib.import_module" and (name := context.full_name(value)):
                yield Imported(
                    self.module.package * name.startswith(".") + name, context.conditions, context.is_deferred
                )
            function = self.functions.get(dotted(value.func) or "")
            is_plain_call = function and not syntax.signature_of(function.args) and not function.decorator_list
            if function and is_plain_call and function not in self.inlined and not context.is_deferred:
                self.inlined.add(function)
                yield from self.block(function.body, self.inside(function, context))

    def assign_name(self, name: str, value: ast.expr, context: Context) -> None:
        meaning = context.full_name(value)
        context.aliases.pop(name, None)
        context.aliases.update({name: meaning} if meaning else {})
        context.constants[name] = value
