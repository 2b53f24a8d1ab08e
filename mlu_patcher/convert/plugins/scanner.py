"""Walking a plugin's code as Python would run it, to find its sites, what else it runs, and their conditions."""

import ast
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from mlu_patcher.analysis.import_effects import aliases_of
from mlu_patcher.convert.plugins import branches
from mlu_patcher.convert.plugins.branches import ChangingState, Failures, caught_by, under
from mlu_patcher.convert.plugins.lookup import Definitions, Lookup
from mlu_patcher.convert.plugins.plugin import SOME_MODULE, Context, Module, Unit
from mlu_patcher.convert.plugins.sites import NEEDS_A_RUN, Saved, Site, saved_by, sites_in
from mlu_patcher.convert.plugins.statements import (
    always_leaves,
    callee_of,
    condition_after,
    imported_by,
    is_over_vllm,
    negation,
    returns_in,
    rounds_of,
)
from mlu_patcher.edits.definitions import blocks_of
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.imports import origins_in


class Runs(NamedTuple):
    """An import or a call of more of the plugin's code."""

    unit: Unit
    context: Context
    node: ast.stmt | ast.expr


class Offers(NamedTuple):
    """A `return` of the dotted name of one of the plugin's classes, as a platform's entry point makes."""

    context: Context


class SetsUp(NamedTuple):
    """A statement with an effect that source does not show, on which later code may rely."""

    node: ast.stmt
    context: Context


Event = Site | Runs | Saved | Offers | SetsUp


class Scanner:
    """Finds the events of each unit, once."""

    def __init__(self, definitions: Definitions, lookup: Lookup) -> None:
        self.definitions, self.lookup = definitions, lookup
        self.state = ChangingState(definitions, lookup)
        self.failures = Failures(definitions, lookup)
        self._events: dict[Unit, list[Event]] = {}
        self._first_contexts: dict[Unit, Context] = {}  # Their tables of names end up as the unit leaves them.
        self._contexts: dict[ast.stmt, Context] = {}

    def context_at(self, node: ast.stmt, unit: Unit) -> Context:
        self.events(unit)
        return self._contexts.get(node) or self._first_contexts[unit]

    def events(self, unit: Unit) -> list[Event]:
        if unit not in self._events:
            context = self._first_contexts[unit] = self._first_context(unit)
            self._events[unit] = list(self.block(unit.body, context))
        return self._events[unit]

    def _first_context(self, unit: Unit) -> Context:
        """The context at the start of a unit. A function sees the names around it, but for those that its own hide."""
        module, function = unit.module, unit.function
        obstacle = "it is in a test" if module.is_test else ""
        if function is None:
            return Context(unit, obstacle=obstacle)
        around = Unit(module, module.functions[function])
        self.events(around)
        outer = self._first_contexts[around]
        own_names = module.scopes[function].local_names
        hidden = own_names | module.variables
        aliases = {name: meaning for name, meaning in outer.aliases.items() if name not in own_names}
        constants = {name: value for name, value in outer.constants.items() if name not in hidden}
        for name in constants.keys() - module.assigned.keys() - outer.local_names:
            del constants[name]  # It is assigned more than once, and the call may come at any time.
            if aliases.get(name, "").startswith("vllm"):
                aliases[name] = SOME_MODULE
        for name in module.imported_anew & aliases.keys() - outer.local_names:
            if aliases.pop(name).startswith("vllm"):
                aliases[name] = SOME_MODULE
        constants.update((name, ast.parse(source, mode="eval").body) for name, source in unit.literals)
        local_imports = {name: origin for name, origin in outer.local_imports.items() if name not in own_names}
        local_names = outer.local_names | own_names
        return Context(unit, aliases, constants, local_names, local_imports, obstacle=obstacle)

    def block(self, statements: Sequence[ast.stmt], context: Context) -> Iterator[Event]:
        for node in statements:
            yield from self.statement(node, context)
            context = self.after(node, context)

    def after(self, node: ast.stmt, context: Context) -> Context:
        """What it takes to get past a statement."""
        if isinstance(node, ast.Return | ast.Raise):
            return replace(context.obstructed("it comes after a `return` or `raise`"), is_dead=True)
        if context.caught:
            context = branches.past_what_may_fail(node, context, self.definitions, self.lookup)
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = (origin.full_name for _, origin in origins_in(node, context.unit.module.package))
            context = replace(context, imported=(*context.imported, *names))
        may_return = context.unit.function is not None and returns_in([node])
        if isinstance(node, ast.If) and (test := condition_after(node)):
            inner = under(test, context, self.state)
            # Code that raises for a bad argument is not meant to go on without its patches.
            if may_return or not inner.obstacle:
                onward = node.orelse if always_leaves(node.body) else node.body
                return inner.past(self.failures.of([node.test, *onward], context), node.lineno)
        context = context.past(self.failures.of([node], context), node.lineno)
        if not may_return:
            return context
        if (attempt := syntax.try_parts(node)) and branches.only_tries_imports(attempt):
            return self.forgiving(attempt, context)
        return context.obstructed(f"the `return` under line {node.lineno} may come first")

    def statement(self, node: ast.stmt, context: Context) -> Iterator[Event]:
        self._contexts.setdefault(node, context)
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from self.imports(node, context)
        elif isinstance(node, ast.If):
            yield from self.mentions(node.test, context)
            yield from self.branches(node, context)
        elif attempt := syntax.try_parts(node):
            yield from self.attempt(attempt, context)
        elif isinstance(node, ast.For):
            yield from self.loop(node, context)
        elif isinstance(node, syntax.Defining):
            yield from self.definition(node, context)
        elif body := [one for block in blocks_of(node) for one in block]:
            keyword = type(node).__name__.lower()
            inner = context.obstructed(f"it is inside a `{keyword}` block")
            for item in getattr(node, "items", ()):
                yield from self.simple_statement(ast.copy_location(ast.Expr(item.context_expr), node), inner)
                for name in syntax.bound_names([item]):
                    context.forget(name)
            yield from self.block(body, inner)
        else:
            yield from self.simple_statement(node, context)

    def definition(self, node: syntax.Defining, context: Context) -> Iterator[Event]:
        bases = [ast.Call(base, [], getattr(node, "keywords", [])) for base in getattr(node, "bases", ())]
        yield from self.handed_over(node, [*node.decorator_list, *bases], context)
        for decorator in node.decorator_list:
            use = ast.copy_location(ast.Expr(decorator), decorator)
            yield from self.own_sites(use, context.obstructed("it is in a decorator"))
        context.forget(node.name)
        context.defined.add(node.name)
        if isinstance(node, ast.ClassDef):  # Names bound in a class stay in it.
            yield from self.block(node.body, context.obstructed("it is inside a `class` block").snapshot())

    def imports(self, node: ast.Import | ast.ImportFrom, context: Context) -> Iterator[Runs]:
        module, run = context.unit.module, set[Module]()
        for alias, origin in origins_in(node, module.package):
            if alias == "*":
                for name in self.lookup.starred(origin.module, module):
                    context.aliases[name] = f"{origin.module}.{name}"
            else:
                context.aliases.update(aliases_of([(alias, origin)]))
                context.constants.pop(alias, None)
                if context.unit.function:
                    context.local_imports[alias] = origin
            for name in [origin.full_name, *(self.lookup.exported_submodules(origin.module) if alias == "*" else ())]:
                context = yield from self.import_of(name, context, node, run)
            context = replace(context, imported=(*context.imported, origin.full_name))

    def import_of(
        self, name: str, context: Context, node: ast.stmt, run: set[Module]
    ) -> Generator[Runs, None, Context]:
        """Each module runs only if those before it do not fail. `run` has those that the statement has run so far."""
        for module in (one for one in self.lookup.run_by_import(name, context.unit.module) if one not in run):
            run.add(module)
            yield Runs(Unit(module), context, node)
            context = context.past(self.failures.of_unit(Unit(module)), node.lineno)
        return context

    def branches(self, node: ast.If, context: Context) -> Iterator[Event]:
        """The events of an `if`. A name that the branches give different meanings has none after them."""
        tested = context.past(self.failures.of([node.test], context), node.lineno)
        taken, other = (under(test, tested, self.state) for test in (node.test, negation(node.test)))
        if not (bound := set(syntax.bound_names([node]))):
            yield from self.block(node.body, taken)
            yield from self.block(node.orelse, other)
            return
        ends = []
        for body, inner in ((node.body, taken.snapshot()), (node.orelse, other.snapshot())):
            yield from self.block(body, inner)
            if not inner.is_dead and not always_leaves(body):
                ends.append(inner)
        for name in bound:
            self.join(name, ends, context)

    def join(self, name: str, ends: list[Context], context: Context) -> None:
        meanings = {end.aliases[name] for end in ends if name in end.aliases}
        if any(end.has_other_value(name) for end in ends):
            meanings = {SOME_MODULE for meaning in meanings if meaning.startswith("vllm")}
        origins = {end.local_imports.get(name) for end in ends}
        values = {end.constants.get(name) for end in ends}
        for table in (context.aliases, context.constants, context.local_imports):
            table.pop(name, None)
        if meaning := self.lookup.common_meaning(meanings):
            context.aliases[name] = meaning
        if len(values) == 1 and (value := values.pop()):
            context.constants[name] = value
        if len(origins) == 1 and (origin := origins.pop()):
            context.local_imports[name] = origin

    def attempt(self, node: ast.Try, context: Context) -> Iterator[Event]:
        inner = _inside(node, context)
        for statement in node.body:
            yield from self.statement(statement, inner)
            inner = self.after(statement, inner)
        yield from self.block(node.orelse, replace(inner, caught=context.caught))
        for handler in node.handlers:
            after_error = replace(context.snapshot(), obstacle="it runs only after an error")
            yield from self.block(handler.body, after_error)
            for name in set(syntax.bound_names(handler.body)):
                if not always_leaves(handler.body):
                    self.fall_back(name, after_error, context)
        yield from self.block(node.finalbody, context)

    def fall_back(self, name: str, after_error: Context, context: Context) -> None:
        """Settle a name that a handler binds. Only of an import from vLLM does source show whether it works."""
        tried, fallback = context.aliases.get(name), after_error.aliases.get(name)
        context.constants.pop(name, None)
        context.local_imports.pop(name, None)
        if tried is None or (tried.startswith("vllm.") and self.lookup.who_lacks(tried)):
            meaning = fallback or tried
        elif tried.startswith("vllm") or tried == fallback or not (fallback or after_error.has_other_value(name)):
            meaning = tried
        else:
            meaning = SOME_MODULE if (fallback or "").startswith("vllm") else None
        context.aliases.pop(name, None)
        if meaning:
            context.aliases[name] = meaning

    def forgiving(self, node: ast.Try, context: Context) -> Context:
        """What follows a `try` whose handlers return."""
        inner = _inside(node, context)
        for statement in node.body:
            inner = self.after(statement, inner)
        return replace(inner, caught=context.caught)

    def loop(self, node: ast.For, context: Context) -> Iterator[Event]:
        """The events of a loop. One over a literal is unrolled, and in any other, sites are only reported."""
        rounds = rounds_of(node, context, self.definitions)
        if rounds is not None:
            inner = replace(context, local_names=context.local_names | set(syntax.bound_names([node])))
            for variables in rounds:
                for name, value in variables.items():
                    self.assign_name(name, value, inner)
                yield from self.block(node.body, inner)
            return
        yield from self.mentions(node.iter, context)
        may_be_vllms = is_over_vllm(node, context)
        for name in syntax.bound_names([node.target]):
            context.forget(name)
            if may_be_vllms:
                context.aliases[name] = SOME_MODULE
        yield from self.block([*node.body, *node.orelse], context.obstructed("it is in a loop"))

    def simple_statement(self, node: ast.stmt, context: Context) -> Iterator[Event]:
        value = getattr(node, "value", None)
        call = value if isinstance(value, ast.Call) else None
        callee = callee_of(call, context, self.definitions) if call else None
        yield from saved_by(node, context, self.lookup)
        sites = list(self.own_sites(node, context)) or list(self.handed_over(node, [node], context))
        yield from sites
        is_followed = sites or (callee and not context.obstacle)
        if not is_followed and not context.is_dead and branches.may_set_up(node, context):
            yield SetsUp(node, context)
        if isinstance(node, ast.Return) and node.value:
            yield from self.offers(node.value, context)
        if callee and call:
            yield Runs(callee, context, node)
        elif call and (name := imported_by(call, context)):
            yield from self.import_of(name, context, node, set())
        for part in [*call.args, *call.keywords] if callee and call else [node]:
            yield from self.mentions(part, context)
        targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
        for target in filter(None, targets):
            if isinstance(target, ast.Name) and value is not None and not isinstance(node, ast.AugAssign):
                self.assign_name(target.id, value, context)
            else:
                for name in syntax.bound_names([target]):
                    context.forget(name)

    def offers(self, value: ast.expr, context: Context) -> Iterator[Offers]:
        if isinstance(value, ast.IfExp):
            yield from self.offers(value.body, under(value.test, context, self.state))
            yield from self.offers(value.orelse, under(negation(value.test), context, self.state))
        elif self.definitions.named((context.text(value) or "").replace(":", ".")):
            yield Offers(context)

    def own_sites(self, node: ast.stmt, context: Context) -> Iterator[Site]:
        if any(site.is_hijack or self.lookup.is_foreign(site.owner) for site in sites_in(node, context)):
            for site in sites_in(node, context.snapshot()):
                if site.is_hijack or self.lookup.is_foreign(site.owner):
                    failures = self.failures.of([site.value] if site.value else [], context)
                    yield replace(site, context=site.context.past(failures, node.lineno))

    def handed_over(self, node: ast.stmt, parts: list[ast.AST], context: Context) -> Iterator[Site]:
        """A module or class of vLLM's that is given to code of the plugin's which may set its attributes."""
        for call in (one for one in syntax.walk_scope(parts) if isinstance(one, ast.Call | ast.Subscript)):
            callee = call.func if isinstance(call, ast.Call) else call.value
            given = [*call.args, *(one.value for one in call.keywords)] if isinstance(call, ast.Call) else [call.slice]
            names = [context.text(one) or context.full_name(one) or "" for one in given if context.is_vllms(one)]
            symbols = filter(None, map(self.lookup.symbol, names))
            is_named = any(map(context.text, given)) or any(one.kind in ("module", "class") for one in symbols)
            if names and is_named and self.definitions.may_patch(callee, context):
                members = [f"{name}.{text}" for name in names for text in filter(None, map(context.text, given))]
                obstacle = NEEDS_A_RUN.format(f"it may patch through `{ast.unparse(callee)}`")
                yield Site(node, context.snapshot(), "vllm", obstacle=obstacle, may_patch=(*names, *members))
                return

    def mentions(self, node: ast.AST, context: Context) -> Iterator[Runs]:
        """The functions that are passed on, or called within an expression, and so may run at any time."""
        for part in ast.walk(node):
            if not isinstance(part, ast.Name | ast.Attribute):
                continue
            found = self.definitions.at(part, context)
            if found and isinstance(found.node, syntax.Function):
                inner = context.obstructed(f"`{found.node.name}` is not plainly called")
                yield Runs(Unit(found.module, found.node), inner, part)

    def assign_name(self, name: str, value: ast.expr, context: Context) -> None:
        meaning, text = context.full_name(value), context.text(value)
        context.aliases.pop(name, None)
        context.local_imports.pop(name, None)
        if meaning:
            context.aliases[name] = meaning
        context.constants[name] = value if text is None else ast.Constant(text)


def _inside(node: ast.Try, context: Context) -> Context:
    caught = caught_by(node)
    return replace(context, is_forgiving=True, caught=context.caught | caught) if caught else context
