"""What it takes to get past a test or a statement that may fail: a condition that a guard can keep, or an obstacle."""

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from mlu_patcher.analysis.files.version_tests import expand
from mlu_patcher.analysis.import_effects import aliases_of, called_name, is_harmless_function, is_logging
from mlu_patcher.convert.plugins import statements
from mlu_patcher.convert.plugins.lookup import Definitions, Lookup
from mlu_patcher.convert.plugins.plugin import Condition, Context, Failure, Module, Unit, names_in
from mlu_patcher.convert.plugins.sites import MUTATORS, changed_by, sites_in
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.imports import Origin, origins_in

_VARIABLE = re.compile("[A-Z][A-Z0-9_]+")
_MOST_NODES = 200  # Names defined by each other could double in size at every step.
_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError"}
_ALWAYS_THERE = {"", "vllm", "torch", "mlu_patcher", *sys.stdlib_module_names}
_MAKERS = ("__new__", "__init__", "__post_init__")
_LOOKING_OUTSIDE = ("importlib.util.", "ctypes.", "subprocess.")
_NO_PROBES = {"setattr", "isinstance", "issubclass", "callable", "type", "update", "items", "apply_hijack", *MUTATORS}


class _Use(NamedTuple):
    node: ast.expr
    may_be_called: bool
    full_name: str = ""
    text: str | None = None  # If it is a string, or a name for one.
    runs: syntax.Defining | None = None  # The plugin's function or class, if source shows all that a call runs.


_UsesIn = Callable[[ast.AST], Iterator[_Use]]


class ChangingState:
    """What a plugin changes as it runs. A test of that has another answer when a guard asks it."""

    def __init__(self, definitions: Definitions, lookup: Lookup) -> None:
        self._definitions, self._lookup = definitions, lookup
        self._modules = [module for module in definitions.modules.values() if not module.is_test]

    def read_by(self, test: ast.expr, context: Context) -> str | None:
        """A name that the test reads, also in the functions that it names, and that other code changes."""
        return self._changed_under(test, context, _all_names)

    def read_for(self, value: ast.expr, context: Context) -> str | None:
        """The same for computing a value. To name a function is not to run it, nor to name a table to read it."""
        return None if isinstance(value, ast.Name) else self._changed_under(value, context, _names_evaluated)

    def asked_by(self, code: ast.expr, context: Context, *, with_attributes: bool = True) -> str | None:
        """A call or an attribute in it whose answer may depend on what has been set up by then."""
        uses = list(self._uses_under(code, context, _names_evaluated))
        reads_variables = any(use.full_name in ("os.getenv", "os.environ") for use in uses)
        for use in uses:
            is_a_variable = use.full_name.startswith("vllm.envs.")
            text = syntax.last_name(use.full_name) if is_a_variable else use.text
            if (is_a_variable or reads_variables) and text in self._variables_set:
                return text
            is_standard = _is_standard(use.full_name) and not use.full_name.startswith(_LOOKING_OUTSIDE)
            if use.runs or is_a_variable or is_standard:
                continue
            if use.may_be_called and not is_harmless_function(use.node):
                return ast.unparse(use.node)
            if with_attributes and isinstance(use.node, ast.Attribute) and not use.may_be_called:
                symbol = self._lookup.symbol(use.full_name)
                if symbol is None or symbol.kind not in ("module", "class", "function"):
                    return ast.unparse(use.node)
        return None

    def _changed_under(self, start: ast.expr, context: Context, uses_in: _UsesIn) -> str | None:
        uses = list(self._uses_under(start, context, uses_in))
        variables = (use.text for use in uses if use.text in self._variables_set)
        # What its own code sets is a cache, which gives the same answer at any time.
        code = {use.runs for use in uses}
        names = (use.full_name for use in uses if self._changers.get(use.full_name, set()) - code)
        return next(variables, None) or next(names, None)

    def _uses_under(self, start: ast.expr, context: Context, uses_in: _UsesIn) -> Iterator[_Use]:
        """Those in an expression, and in the plugin's functions that it may call."""
        code: dict[ast.AST, Module] = {start: context.unit.module}
        waiting: list[ast.AST] = [start]
        while waiting:
            module = code[node := waiting.pop()]
            for use in uses_in(node):
                name = syntax.dotted(use.node) or ""
                full_name = name and ((node is start and context.full_name(use.node)) or _full_name(name, module))
                use = use._replace(full_name=full_name, text=syntax.text_of(module.assigned.get(name, use.node)))
                found = self._definitions.named(full_name) if use.may_be_called else None
                if found and not getattr(found.node, "bases", None):
                    use = use._replace(runs=found.node)
                    makers = [one for one in found.node.body if getattr(one, "name", "") in _MAKERS]
                    for function in makers if isinstance(found.node, ast.ClassDef) else [found.node]:
                        waiting += [] if function in code else [function]
                        code[function] = found.module
                yield use

    @cached_property
    def _changers(self) -> dict[str, set[ast.AST]]:
        """For each of the plugin's variables, tables and attributes, the functions and modules that change it."""
        changers: dict[str, set[ast.AST]] = defaultdict(set)
        for module in self._modules:
            for scope in [module.tree, *module.functions]:
                nodes, names = list(syntax.walk_scope(scope.body)), module.scopes[scope]
                local = aliases_of(pair for node in nodes for pair in origins_in(node, module.package))
                changed = (syntax.dotted(one) or "" for one in map(changed_by, nodes) if one)
                for name in [*names.declared_global & names.bindings.keys(), *changed]:
                    root, dot, rest = name.partition(".")
                    full_name = local[root] + dot + rest if root in local else _full_name(name, module)
                    if full_name.partition(".")[0] == module.name.partition(".")[0]:
                        changers[full_name].add(scope)
        return changers

    @cached_property
    def _variables_set(self) -> set[str]:
        """The environment variables that the plugin sets or removes."""
        names: set[str] = set()
        for module in self._modules:
            nodes = module.nodes if "environ" in module.editor.text else []
            written = {name for node in nodes for name in _variables_set_by(node)}
            names.update(filter(None, written))
            if None in written:  # A computed name may be any that the module spells out.
                names.update(text for text in map(syntax.text_of, nodes) if text and _VARIABLE.fullmatch(text))
        return names


def _is_standard(full_name: str) -> bool:
    """Whether it is Python's own, or a local name."""
    return full_name.partition(".")[0] in ("", *sys.stdlib_module_names)


def may_set_up(node: ast.stmt, context: Context) -> bool:
    """Whether it sets an environment variable, or is a call that is made for its effect."""
    changed = (context.full_name(one) for one in map(changed_by, ast.walk(node)) if one)
    if any(name in ("os.environ", "sys.path") for name in changed):
        return True
    if not isinstance(node, ast.Expr) or not isinstance(call := node.value, ast.Call):
        return False
    return not (is_logging(call) or is_harmless_function(call.func) or called_name(call) in _NO_PROBES)


def _all_names(code: ast.AST) -> Iterator[_Use]:
    return (_Use(node, may_be_called=True) for node in ast.walk(code) if isinstance(node, ast.expr))


def _names_evaluated(code: ast.AST) -> Iterator[_Use]:
    """The expressions that code evaluates: not those in the functions and lambdas that it only defines."""
    nodes = list(syntax.walk_scope(code.body if isinstance(code, syntax.Function) else [code]))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    return (_Use(node, node in called) for node in nodes if isinstance(node, ast.expr))


def _full_name(name: str, module: Module) -> str:
    root, dot, rest = name.partition(".")
    if root in module.origins or (root in module.aliases and not module.bindings[root]):
        return module.aliases[root] + dot + rest
    return f"{module.name}.{name}" if module.bindings[root] or root in module.variables else ""


def _variables_set_by(node: ast.AST) -> Iterator[str | None]:
    if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
        if syntax.last_name(syntax.dotted(node.value) or "") == "environ":
            yield syntax.text_of(node.slice)
    elif isinstance(node, ast.Call):
        method = (syntax.dotted(node.func) or "").partition("environ.")[2]
        if method in ("setdefault", "pop", "update"):
            yield from (keyword.arg for keyword in node.keywords)
            for first in node.args[:1]:
                yield from map(syntax.text_of, first.keys if isinstance(first, ast.Dict) else [first])


def under(test: ast.expr, context: Context, state: ChangingState) -> Context:
    """The context of code that runs only if the test is true."""
    module, function = context.unit.module, context.unit.function
    if function and statements.is_first_call_test(test, function, module):
        return context
    written, test = syntax.equivalent_text(test), _without_locals(test, context)
    truth = syntax.fixed_truth(test)
    if truth is False:
        return replace(context.obstructed(f"`{written}` is false when the plugin runs"), is_dead=True)
    if truth:
        return context
    if _depends_on_the_moment(test, context):
        return context.obstructed(f"its condition `{written}` depends on a variable")
    if changed := state.read_by(expand(test, module.meanings), context) or state.read_by(test, context):
        return context.obstructed(f"its condition `{written}` reads `{changed}`, which the plugin sets itself")
    local_imports = tuple(pair for pair in context.local_imports.items() if pair[0] in names_in(test))
    condition = Condition(module, syntax.equivalent_text(test), local_imports=local_imports)
    return replace(context, conditions=(*context.conditions, condition))


def _without_locals(test: ast.expr, context: Context) -> ast.expr:
    """The test with each local name that is assigned only once replaced by its value."""
    function = context.unit.function
    if function is None:
        return test
    for _ in range(len(context.local_names)):
        known = {name: context.constants[name] for name in names_in(test) & context.local_names & {*context.constants}}
        if not known or len(list(ast.walk(test))) > _MOST_NODES:
            break
        bindings = context.unit.module.scopes[function].bindings
        stable = {name: one for name, one in known.items() if len(bindings.get(name, ())) <= 1 and _is_scalar(one)}
        if not stable:
            break
        # Parsed anew, since the expansion shares its nodes with the module's tree.
        test = ast.parse(syntax.equivalent_text(expand(test, stable)), mode="eval").body
    return test


def _is_scalar(value: ast.expr) -> bool:
    """Whether it is no collection, which may have been filled since it was assigned."""
    return not isinstance(value, ast.List | ast.Dict | ast.Set)


def _depends_on_the_moment(test: ast.expr, context: Context) -> bool:
    """Whether a predicate, which is asked later and sees a module's final names, could get another answer."""
    module, names = context.unit.module, names_in(test)
    if names & module.variables or names & context.local_names - context.local_imports.keys():
        return True
    if "sys.modules" in (context.full_name(part) for part in ast.walk(test) if isinstance(part, ast.expr)):
        return True
    line = getattr(test, "lineno", 0)
    return any(module.is_rebound_after(name, line) for name in names if context.unit.function is None)


def caught_by(node: ast.Try) -> set[Failure]:
    """The failures after which the program goes on. The plugin may raise an error of any class."""
    caught: set[Failure] = set()
    for handler in node.handlers:
        if not isinstance(handler.body[-1], ast.Raise):
            caught |= {Failure.CHECK, Failure.IMPORT}
            classes = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
            if not all(one and syntax.dotted(one) in _IMPORT_ERRORS for one in classes):
                caught.add(Failure.PROBE)
    return caught


class Failures:
    """The ways in which the plugin's code may fail. Each function and module is read once."""

    def __init__(self, definitions: Definitions, lookup: Lookup) -> None:
        self._definitions, self._lookup = definitions, lookup
        self._of_units: dict[Unit, set[Failure]] = {}

    def of(self, code: Sequence[ast.AST], context: Context) -> set[Failure]:
        """How it may fail, also in the plugin's functions that it calls and in its modules that it imports."""
        return {failure for node in code for failure in self._of_node(node, context)}

    def _of_node(self, node: ast.AST, context: Context) -> Iterator[Failure]:
        for decorator in getattr(node, "decorator_list", ()):
            yield from self._of_call(getattr(decorator, "func", decorator), context)
        if isinstance(node, syntax.Function | ast.Lambda):
            return
        if attempt := syntax.try_parts(node):
            yield from self.of(attempt.body, context) - caught_by(attempt)
            yield from self.of([*attempt.handlers, *attempt.orelse, *attempt.finalbody], context)
            return
        if isinstance(node, ast.If) and syntax.fixed_truth(node.test) is False:
            yield from self.of(node.orelse, context)
            return
        if isinstance(node, ast.Raise | ast.Assert):
            yield Failure.CHECK
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for _, origin in origins_in(node, context.unit.module.package):
                yield from self._of_import(origin.full_name, context)
        elif isinstance(node, ast.Call):
            yield from self._of_call(node.func, context)
            yield from self._of_import(statements.imported_by(node, context) or "", context)
        elif _reads_what_may_be_unset(node, context):
            yield Failure.PROBE
        children = [] if isinstance(node, ast.Name | ast.Constant) else list(ast.iter_child_nodes(node))
        # No guard stands for an import inside a block.
        if not isinstance(node, ast.expr) and self._import_may_fail(children, context.unit.module):
            yield Failure.IMPORT
        for child in children:
            yield from self._of_node(child, context)

    def _of_import(self, full_name: str, context: Context) -> Iterator[Failure]:
        for module in self._lookup.run_by_import(full_name, context.unit.module):
            yield from self.of_unit(Unit(module))

    def _of_call(self, callee: ast.expr, context: Context) -> Iterator[Failure]:
        """To make one of the plugin's classes, or to call a method on that, may run any of its methods."""
        found, call = self._definitions.at(callee, context), ast.Call(callee, [], [])
        if found is None and called_name(call) in ("exit", "quit"):
            yield Failure.CHECK
        elif found is None and called_name(call) not in _NO_PROBES:
            if not is_harmless_function(callee) and not is_logging(call):
                yield Failure.PROBE
            found = self._definitions.at(callee.value, context) if isinstance(callee, ast.Attribute) else None
        if found:
            for one in found.node.body if isinstance(found.node, ast.ClassDef) else [found.node]:
                yield from self.of_unit(Unit(found.module, one)) if isinstance(one, syntax.Function) else ()

    def of_unit(self, unit: Unit) -> set[Failure]:
        if unit not in self._of_units:
            self._of_units[unit] = set()  # For code that uses itself.
            aliases = {name: one for name, one in unit.module.aliases.items() if name not in unit.module.definitions}
            failures = self.of(unit.body, Context(Unit(unit.module), aliases))
            # A module's own imports are not counted, since they become guards.
            if unit.function and self._import_may_fail(unit.body, unit.module):
                failures.add(Failure.IMPORT)
            self._of_units[unit] = failures
        return self._of_units[unit]

    def _import_may_fail(self, nodes: Sequence[ast.AST], module: Module) -> bool:
        imports = (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom))
        return any(self._may_be_absent(origin) for node in imports for _, origin in origins_in(node, module.package))

    def _may_be_absent(self, origin: Origin) -> bool:
        is_optional = origin.package not in _ALWAYS_THERE and origin.package not in self._lookup.own_packages
        return is_optional or self._lookup.who_lacks(origin.full_name) is not None


def _reads_what_may_be_unset(node: ast.AST, context: Context) -> bool:
    if not isinstance(node, ast.Subscript) or not isinstance(node.ctx, ast.Load):
        return False
    return context.full_name(node.value) in ("os.environ", "sys.modules")


def past_what_may_fail(node: ast.stmt, context: Context, definitions: Definitions, lookup: Lookup) -> Context:
    """The context after a statement in a `try` that forgives, where it is a condition of those after it."""
    module = context.unit.module
    if isinstance(node, ast.Import | ast.ImportFrom):
        packages = {origin.package for _, origin in origins_in(node, module.package)}
        optional = sorted(packages - {"", *lookup.own_packages, *sys.stdlib_module_names})
        needs = (Condition(module, imports=package) for package in optional)
        parts = (
            Condition(module, imports=origin.package, statement=origin.statement(alias))
            for alias, origin in origins_in(node, module.package)
            if origin.package in optional and origin.full_name != origin.package and alias != "*"
        )
        return replace(context, conditions=(*context.conditions, *needs, *parts))
    if _is_probe(node, context, definitions, lookup):
        return context.obstructed(f"it runs only if line {node.lineno} raises no error")
    return context


def _is_probe(node: ast.stmt, context: Context, definitions: Definitions, lookup: Lookup) -> bool:
    """Whether a statement may be there to find out if it fails."""
    if not isinstance(node, ast.Expr | ast.Assign) or any(sites_in(node, context)):
        return False
    if not isinstance(node.value, ast.Call):
        name = context.full_name(node.value) or ""
        is_absent = name.startswith("vllm.") and lookup.answer(name).state == "missing"
        return is_absent or (isinstance(node, ast.Expr) and not syntax.is_text_statement(node))
    if definitions.at(node.value.func, context):
        return False  # `Failures` reads the plugin's own functions.
    is_own_import = (context.full_name(node.value) or "").partition(".")[0] in ("vllm", *lookup.own_packages)
    return not is_own_import and "log" not in ast.unparse(node.value.func).lower()


def only_tries_imports(node: ast.Try) -> bool:
    if node.orelse or node.finalbody or not all(statements.always_leaves(handler.body) for handler in node.handlers):
        return False
    return all(isinstance(statement, ast.Import | ast.ImportFrom) for statement in node.body)
