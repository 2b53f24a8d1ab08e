"""Walking a plugin's code as Python would run it, to find its sites, what else it runs, and their conditions."""

import ast
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from mlu_patcher import syntax
from mlu_patcher.authoring.import_text import origins_in
from mlu_patcher.authoring.importing import exits, hooks, loops
from mlu_patcher.authoring.importing.context import SOME_MODULE, Condition, Context, Unit, names_in
from mlu_patcher.authoring.importing.definitions import Defined, Definitions
from mlu_patcher.authoring.importing.helpers.uses import helper_sites
from mlu_patcher.authoring.importing.lookup import Lookup
from mlu_patcher.authoring.importing.plugin import Module
from mlu_patcher.authoring.importing.sites import Site, sites_in
from mlu_patcher.check.version_tests import expand

_MOST_NODES = 200  # Names defined by each other could double in size at every step.


class Runs(NamedTuple):
    """An import or a call of more of the plugin's code."""

    unit: Unit
    context: Context
    node: ast.stmt | ast.expr
    is_direct: bool = True  # The node does nothing but run the unit.


Event = Site | Runs


class Scanner:
    """Finds the events of each unit, once."""

    def __init__(self, definitions: Definitions, lookup: Lookup) -> None:
        self.definitions, self.lookup = definitions, lookup
        self._events: dict[Unit, list[Event]] = {}
        self._first_contexts: dict[Unit, Context] = {}  # Their tables of names end up as the unit leaves them.

    def events(self, unit: Unit) -> list[Event]:
        if unit not in self._events:
            context = self._first_contexts[unit] = self._context_of(unit)
            self._events[unit] = list(self.block((unit.function or unit.module.tree).body, context))
        return self._events[unit]

    def _context_of(self, unit: Unit) -> Context:
        """A function sees the names around it, but for those that its own hide."""
        module, function = unit.module, unit.function
        obstacle = "it is in a test" if module.is_test else ""
        if function is None:
            return Context(unit, obstacle=obstacle)
        around = Unit(module, module.functions[function])
        self.events(around)
        outer = self._first_contexts[around]
        parameters = [parameter.name for parameter in syntax.signature_of(function.args)]
        own_names = {*parameters, *syntax.bound_names(function.body)} - module.variables
        hidden = own_names | module.variables
        aliases = {name: meaning for name, meaning in outer.aliases.items() if name not in own_names}
        constants = {name: value for name, value in outer.constants.items() if name not in hidden}
        for name in constants.keys() - module.assigned.keys() - outer.local_names:
            del constants[name]  # It is assigned more than once, and the call may come at any time.
            if aliases.get(name, "").startswith("vllm"):
                aliases[name] = SOME_MODULE
        aliases.update(dict.fromkeys(hooks.module_parameters(function, module), SOME_MODULE))
        aliases.update(unit.objects)
        constants.update((name, ast.parse(source, mode="eval").body) for name, source in unit.literals)
        local_imports = {name: origin for name, origin in outer.local_imports.items() if name not in own_names}
        return Context(unit, aliases, constants, outer.local_names | own_names, local_imports, obstacle=obstacle)

    def block(self, statements: Sequence[ast.stmt], context: Context) -> Iterator[Event]:
        for node in statements:
            yield from self.statement(node, context)
            context = self.after(node, context)

    def after(self, node: ast.stmt, context: Context) -> Context:
        """What it takes to get past a statement."""
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = (origin.full_name for _, origin in origins_in(node, context.unit.module.package))
            return replace(context, imported=(*context.imported, *names))
        if isinstance(node, ast.Return | ast.Raise):
            return replace(context.obstructed("it comes after a `return` or `raise`"), is_dead=True)
        may_return = context.unit.function is not None and exits.returns_in([node])
        if test := exits.condition_after(node):
            inner = self.under(test, context)
            # Code that raises for a bad argument is not meant to go on without its patches.
            return inner if may_return or not inner.obstacle else context
        if not may_return:
            return context
        if (attempt := syntax.try_parts(node)) and _only_tries_imports(attempt):
            return self.forgiving(attempt, context)
        return context.obstructed(f"the `return` under line {node.lineno} may come first")

    def statement(self, node: ast.stmt, context: Context) -> Iterator[Event]:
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
        elif body := _statements_inside(node):
            keyword = type(node).__name__.lower()
            inner = context.obstructed(f"it is inside a `{keyword}` block")
            for item in getattr(node, "items", ()):
                yield from self.simple_statement(ast.copy_location(ast.Expr(item.context_expr), node), inner)
            yield from self.block(body, inner)
        else:
            yield from self.simple_statement(node, context)

    def definition(self, node: syntax.Defining, context: Context) -> Iterator[Event]:
        yield from helper_sites(node, context, self.definitions, self.lookup)
        for decorator in node.decorator_list:
            use = ast.copy_location(ast.Expr(decorator), decorator)
            yield from self.own_sites(use, context.obstructed("it is in a decorator"))
        for unit in hooks.registered_by(node, context, self.definitions):
            yield Runs(unit, context, node, is_direct=False)
        context.aliases.pop(node.name, None)
        context.constants.pop(node.name, None)
        if isinstance(node, ast.ClassDef):  # Names bound in a class stay in it.
            yield from self.block(node.body, context.obstructed("it is inside a `class` block").snapshot())

    def imports(self, node: ast.Import | ast.ImportFrom, context: Context) -> Iterator[Runs]:
        module = context.unit.module
        for alias, origin in origins_in(node, module.package):
            if alias == "*":
                for name in self.lookup.starred(origin.module, module):
                    context.aliases[name] = f"{origin.module}.{name}"
            else:
                binds_root = origin.name is None and alias == origin.package  # `import a.b` binds `a`.
                context.aliases[alias] = alias if binds_root else origin.full_name
                context.constants.pop(alias, None)
                if context.unit.function:
                    context.local_imports[alias] = origin
            yield from self.import_of(origin.full_name, context, node)
            for name in self.lookup.exported_submodules(origin.module) if alias == "*" else ():
                yield from self.import_of(name, context, node)
            context = replace(context, imported=(*context.imported, origin.full_name))

    def import_of(self, full_name: str, context: Context, node: ast.stmt) -> Iterator[Runs]:
        for module in self.lookup.run_by_import(full_name):
            if module is not context.unit.module:
                yield Runs(Unit(module), context, node)

    def branches(self, node: ast.If, context: Context) -> Iterator[Event]:
        """A name that the branches give different meanings has none after them."""
        taken, other = self.under(node.test, context), self.under(exits.negation(node.test), context)
        if not (bound := set(syntax.bound_names([node]))):
            yield from self.block(node.body, taken)
            yield from self.block(node.orelse, other)
            return
        ends = []
        for body, inner in ((node.body, taken.snapshot()), (node.orelse, other.snapshot())):
            yield from self.block(body, inner)
            if not inner.is_dead and not exits.always_leaves(body):
                ends.append(inner)
        for name in bound:
            self.join(name, ends, context)

    def join(self, name: str, ends: list[Context], context: Context) -> None:
        meanings = {end.aliases[name] for end in ends if name in end.aliases}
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

    def under(self, test: ast.expr, context: Context) -> Context:
        """The context of code that runs only if the test is true."""
        module, function = context.unit.module, context.unit.function
        if function and exits.is_first_call(test, function, module):
            return context
        written, test = ast.unparse(test), _without_locals(test, context)
        truth = syntax.fixed_truth(test)
        if truth is False:
            return replace(context.obstructed(f"`{written}` is false when the plugin runs"), is_dead=True)
        if truth:
            return context
        if _depends_on_the_moment(test, context):
            return context.obstructed(f"its condition `{written}` depends on a variable")
        strings = map(syntax.text_of, ast.walk(expand(test, module.meanings)))
        if not self.definitions.variables_set.isdisjoint(strings):
            return context.obstructed(f"its condition `{written}` reads a variable that the plugin sets itself")
        local_imports = tuple(pair for pair in context.local_imports.items() if pair[0] in names_in(test))
        condition = Condition(module, ast.unparse(test), local_imports=local_imports)
        return replace(context, conditions=(*context.conditions, condition))

    def attempt(self, node: ast.Try, context: Context) -> Iterator[Event]:
        is_forgiving = any(not isinstance(handler.body[-1], ast.Raise) for handler in node.handlers)
        inner = replace(context, is_forgiving=True) if is_forgiving else context
        for statement in [*node.body, *node.orelse]:
            yield from self.statement(statement, inner)
            inner = self.after(statement, inner)
            if is_forgiving and statement in node.body:
                inner = self.past_what_may_fail(statement, inner)
        for handler in node.handlers:
            after_error = replace(context.snapshot(), obstacle="it runs only after an error")
            yield from self.block(handler.body, after_error)
            for name in syntax.bound_names(handler.body):
                context.constants.pop(name, None)
                context.local_imports.pop(name, None)
            for name, meaning in after_error.aliases.items():  # A fallback counts for names that the body left out.
                context.aliases.setdefault(name, meaning)
        yield from self.block(node.finalbody, context)

    def past_what_may_fail(self, node: ast.stmt, context: Context) -> Context:
        """In a `try` that forgives, each statement is a condition of those after it."""
        module = context.unit.module
        if isinstance(node, ast.Import | ast.ImportFrom):
            packages = {origin.package for _, origin in origins_in(node, module.package)}
            optional = sorted(packages - {"", *self.lookup.own_packages, *sys.stdlib_module_names})
            needs = (Condition(module, imports=package) for package in optional)
            return replace(context, conditions=(*context.conditions, *needs))
        if self.is_probe(node, context):
            return context.obstructed(f"it runs only if line {node.lineno} raises no error")
        return context

    def is_probe(self, node: ast.stmt, context: Context) -> bool:
        """Whether a statement may be there to find out if it fails."""
        if isinstance(node, ast.Assert):
            return True
        if not isinstance(node, ast.Expr | ast.Assign) or any(sites_in(node, context)):
            return False
        if not isinstance(node.value, ast.Call):
            return isinstance(node, ast.Expr) and not syntax.is_text_statement(node)
        if found := self.definitions.at(node.value.func, context):
            return any(isinstance(part, ast.Raise | ast.Assert) for part in syntax.walk_scope(found.node.body))
        is_own_import = (context.full_name(node.value) or "").partition(".")[0] in ("vllm", *self.lookup.own_packages)
        return not is_own_import and "log" not in ast.unparse(node.value.func).lower()

    def forgiving(self, node: ast.Try, context: Context) -> Context:
        """What follows a `try` whose handlers return."""
        context = replace(context, is_forgiving=True)
        for statement in node.body:
            context = self.past_what_may_fail(statement, self.after(statement, context))
        return context

    def loop(self, node: ast.For, context: Context) -> Iterator[Event]:
        """A loop over a literal is unrolled. In any other, sites are only reported."""
        rounds = loops.rounds_of(node, context, self.definitions)
        if rounds is not None:
            inner = replace(context, local_names=context.local_names | set(syntax.bound_names([node])))
            for variables in rounds:
                for name, value in variables.items():
                    self.assign_name(name, value, inner)
                yield from self.block(node.body, inner)
            return
        yield from self.mentions(node.iter, context)
        is_over_vllm = loops.is_over_vllm(node, context)
        for name in syntax.bound_names([node.target]):
            context.aliases.pop(name, None)
            context.constants.pop(name, None)
            if is_over_vllm:
                context.aliases[name] = SOME_MODULE
        yield from self.block([*node.body, *node.orelse], context.obstructed("it is in a loop"))

    def simple_statement(self, node: ast.stmt, context: Context) -> Iterator[Event]:
        value = getattr(node, "value", None)
        call = value if isinstance(value, ast.Call) else None
        callee = self.callee(call, context) if call else None
        sites = list(self.own_sites(node, context))
        if not sites:
            sites = list(helper_sites(node, context, self.definitions, self.lookup))
            if callee and callee.objects and self.is_for_its_arguments(callee, sites):
                sites = []
            elif callee:
                callee = callee._replace(objects=())
        yield from sites
        yield from self.hook(node, context)
        if callee and call:
            yield Runs(callee, context, node)
        elif call and (name := _imported_by(call, context)):
            yield from self.import_of(name, context, node)
        is_for_hook = hooks.is_table_of_hook(value, context.unit.module)
        if not is_for_hook and not hooks.registered_by(node, context, self.definitions):
            for part in [*call.args, *call.keywords] if callee and call else [node]:
                yield from self.mentions(part, context)
        targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
        for target in filter(None, targets):
            if isinstance(target, ast.Name) and value is not None and not isinstance(node, ast.AugAssign):
                self.assign_name(target.id, value, context)
            else:
                for name in syntax.bound_names([target]):
                    context.aliases.pop(name, None)
                    context.constants.pop(name, None)

    def own_sites(self, node: ast.stmt, context: Context) -> Iterator[Site]:
        if any(site.is_hijack or self.lookup.is_foreign(site.owner) for site in sites_in(node, context)):
            for site in sites_in(node, context.snapshot()):
                if site.is_hijack or self.lookup.is_foreign(site.owner):
                    yield site

    def hook(self, node: ast.stmt, context: Context) -> Iterator[Event]:
        yield from hooks.sites_of(node, context, self.definitions)
        for unit in hooks.registered_by(node, context, self.definitions):
            yield Runs(unit, context, node, is_direct=False)

    def is_for_its_arguments(self, callee: Unit, helper_sites: list[Site]) -> bool:
        """Whether to read a function's own statements as the sites, as it is called in this one place."""
        assert callee.function is not None
        if self.definitions.mentions[callee.function.name] > 1:
            return False
        return not helper_sites or _assigns_attributes(callee.function)

    def callee(self, call: ast.Call, context: Context) -> Unit | None:
        """The plain function of the plugin's that a call runs, with the arguments that source shows."""
        found = self.definitions.at(call.func, context)
        if found is None or not _runs_when_called(found):
            return None
        assert isinstance(found.node, ast.FunctionDef)
        rebound = set(syntax.bound_names(found.node.body))
        literals, objects = [], []
        for name, value in loops.arguments_of(call, found.node).items():
            is_default = value not in ast.walk(call)
            if isinstance(value, ast.Constant) and name not in rebound:
                literals.append((name, ast.unparse(value)))
            elif not is_default and f"{context.full_name(value)}.".startswith("vllm.") and name not in rebound:
                objects.append((name, context.full_name(value) or ""))
        return Unit(found.module, found.node, tuple(literals), tuple(objects))

    def mentions(self, node: ast.AST, context: Context) -> Iterator[Runs]:
        """A function that is passed on, or called within an expression, may run at any time."""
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


def _statements_inside(node: ast.stmt) -> list[ast.stmt]:
    statements = []
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            statements.append(child)
        elif isinstance(child, ast.match_case):
            statements += child.body
    return statements


def _only_tries_imports(node: ast.Try) -> bool:
    if node.orelse or node.finalbody or not all(exits.always_leaves(handler.body) for handler in node.handlers):
        return False
    return all(isinstance(statement, ast.Import | ast.ImportFrom) for statement in node.body)


def _imported_by(call: ast.Call, context: Context) -> str | None:
    if context.full_name(call.func) == "importlib.import_module":
        return context.full_name(call)
    return context.text(call.args[0]) if syntax.dotted(call.func) == "__import__" and call.args else None


def _runs_when_called(found: Defined) -> bool:
    """A generator does not, and a decorator other than a cache may do anything."""
    if not isinstance(found.node, ast.FunctionDef):
        return False
    decorators = [ast.unparse(getattr(node, "func", node)) for node in found.node.decorator_list]
    if not all(syntax.last_name(name) in ("cache", "lru_cache") for name in decorators):
        return False
    return found.node not in found.module.generators


def _assigns_attributes(function: syntax.Function) -> bool:
    return any(
        isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) for node in syntax.walk_scope(function.body)
    )


def _without_locals(test: ast.expr, context: Context) -> ast.expr:
    """The test with each local name that is assigned only once replaced by its value."""
    function = context.unit.function
    if function is None:
        return test
    for _ in range(len(context.local_names)):
        known = {name: context.constants[name] for name in names_in(test) & context.local_names & {*context.constants}}
        if not known or len(list(ast.walk(test))) > _MOST_NODES:
            break
        bindings = _bindings_in(function, context.unit.module)
        stable = {name: value for name, value in known.items() if bindings[name] <= 1 and _is_scalar(value)}
        if not stable:
            break
        # Parsed anew, since the expansion shares its nodes with the module's tree.
        test = ast.parse(ast.unparse(expand(test, stable)), mode="eval").body
    return test


def _bindings_in(function: syntax.Function, module: Module) -> Counter[str]:
    if function not in module.local_bindings:
        module.local_bindings[function] = Counter(syntax.bound_names(function.body))
    return module.local_bindings[function]


def _is_scalar(value: ast.expr) -> bool:
    """A collection may have been filled since it was assigned."""
    return not isinstance(value, ast.List | ast.Dict | ast.Set)


def _depends_on_the_moment(test: ast.expr, context: Context) -> bool:
    """A predicate is asked at another time, and sees a module's names as they are once it has run."""
    module, names = context.unit.module, names_in(test)
    if names & module.variables or names & context.local_names - context.local_imports.keys():
        return True
    if "sys.modules" in (context.full_name(part) for part in ast.walk(test) if isinstance(part, ast.expr)):
        return True
    line = getattr(test, "lineno", 0)
    return any(module.is_rebound_after(name, line) for name in names if context.unit.function is None)
