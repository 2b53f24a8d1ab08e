"""Statements that may raise an error on purpose, or to find something out. What follows them may never run."""

import ast
import sys
from collections.abc import Iterator, Sequence

from mlu_patcher.convert.plugins.context import Context, Failure, Unit
from mlu_patcher.convert.plugins.definitions import Definitions
from mlu_patcher.convert.plugins.idle import is_harmless_function, is_logging
from mlu_patcher.convert.plugins.lookup import Lookup
from mlu_patcher.convert.plugins.plugin import Module
from mlu_patcher.convert.plugins.sites import MUTATORS
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.imports import Origin, origins_in

_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError"}
_ALWAYS_THERE = {"", "vllm", "torch", "mlu_patcher", *sys.stdlib_module_names}
_NO_PROBES = {"setattr", "isinstance", "issubclass", "callable", "type", "update", "items", "apply_hijack", *MUTATORS}


def caught_by(node: ast.Try) -> set[Failure]:
    """The failures after which the program goes on. The plugin may raise an error of any class."""
    caught = set()
    for handler in node.handlers:
        if not isinstance(handler.body[-1], ast.Raise):
            caught.add(Failure.RAISED)
            classes = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
            if not all(one and syntax.dotted(one) in _IMPORT_ERRORS for one in classes):
                caught.add(Failure.PROBE)
    return caught


class Failures:
    """Reads each function and module of the plugin once."""

    def __init__(self, definitions: Definitions, lookup: Lookup) -> None:
        self._definitions, self._lookup = definitions, lookup
        self._of_units: dict[Unit, set[Failure]] = {}
        self._contexts: dict[Module, Context] = {}

    def of(self, code: Sequence[ast.AST], context: Context) -> set[Failure]:
        """How it may fail, also in the plugin's functions that it calls and in its modules that it imports."""
        return {failure for node in code for failure in self._of_node(node, context)}

    def _of_node(self, node: ast.AST, context: Context) -> Iterator[Failure]:
        if isinstance(node, syntax.Defining | ast.Lambda):
            return
        if attempt := syntax.try_parts(node):
            yield from self.of(attempt.body, context) - caught_by(attempt)
            yield from self.of([*attempt.handlers, *attempt.orelse, *attempt.finalbody], context)
            return
        if isinstance(node, ast.If) and syntax.fixed_truth(node.test) is False:
            yield from self.of(node.orelse, context)
            return
        if isinstance(node, ast.Raise | ast.Assert):
            yield Failure.RAISED
        elif isinstance(node, ast.Import | ast.ImportFrom):
            yield from self._of_import(node, context)
        elif isinstance(node, ast.Call):
            yield from self._of_call(node, context)
        elif _reads_what_may_be_unset(node, context):
            yield Failure.PROBE
        children = [] if isinstance(node, ast.Name | ast.Constant) else list(ast.iter_child_nodes(node))
        # No guard stands for an import inside a block.
        if not isinstance(node, ast.expr) and self._import_may_fail(children, context.unit.module):
            yield Failure.RAISED
        for child in children:
            yield from self._of_node(child, context)

    def _of_import(self, node: ast.Import | ast.ImportFrom, context: Context) -> Iterator[Failure]:
        importer = context.unit.module
        for _, origin in origins_in(node, importer.package):
            for module in self._lookup.run_by_import(origin.full_name):
                if not f"{importer.name}.".startswith(f"{module.name}."):  # Its own packages have run already.
                    yield from self._of_unit(Unit(module))

    def _of_call(self, call: ast.Call, context: Context) -> Iterator[Failure]:
        found = self._definitions.at(call.func, context)
        if found is None:
            name = syntax.last_name(ast.unparse(call.func))
            if not is_harmless_function(call.func) and not is_logging(call) and name not in _NO_PROBES:
                yield Failure.PROBE
        elif isinstance(found.node, syntax.Function):
            failures = self._of_unit(Unit(found.module, found.node))
            # What a helper does to find and set its target is not meant to fail.
            yield from failures - {Failure.PROBE} if self._definitions.may_patch(found) else failures

    def _of_unit(self, unit: Unit) -> set[Failure]:
        if unit not in self._of_units:
            self._of_units[unit] = set()  # For code that uses itself.
            body = (unit.function or unit.module.tree).body
            failures = self.of(body, self._context_of(unit.module))
            # A module's own imports are not counted, since they become guards.
            if unit.function and self._import_may_fail(body, unit.module):
                failures.add(Failure.RAISED)
            self._of_units[unit] = failures
        return self._of_units[unit]

    def _import_may_fail(self, nodes: Sequence[ast.AST], module: Module) -> bool:
        imports = (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom))
        return any(self._may_be_absent(origin) for node in imports for _, origin in origins_in(node, module.package))

    def _may_be_absent(self, origin: Origin) -> bool:
        is_optional = origin.package not in _ALWAYS_THERE and origin.package not in self._lookup.own_packages
        return is_optional or self._lookup.who_lacks(origin.full_name) is not None

    def _context_of(self, module: Module) -> Context:
        """With the imports of all its functions too, which is near enough to tell whose code a call runs."""
        if module not in self._contexts:
            context = self._contexts[module] = Context.at_top_of(module)
            for node in module.import_statements:
                for name, origin in origins_in(node, module.package):
                    if not module.bindings[name]:
                        context.aliases[name] = name if name == origin.package else origin.full_name
        return self._contexts[module]


def _reads_what_may_be_unset(node: ast.AST, context: Context) -> bool:
    if not isinstance(node, ast.Subscript) or not isinstance(node.ctx, ast.Load):
        return False
    return context.full_name(node.value) in ("os.environ", "sys.modules")
