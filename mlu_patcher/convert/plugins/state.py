"""What a plugin changes as it runs. A test of that has another answer when a guard asks it."""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from mlu_patcher.convert.plugins.context import Context
from mlu_patcher.convert.plugins.definitions import Definitions
from mlu_patcher.convert.plugins.plugin import Module
from mlu_patcher.convert.plugins.sites import MUTATORS
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.imports import origins_in

_VARIABLE = re.compile("[A-Z][A-Z0-9_]+")


class _Use(NamedTuple):
    node: ast.expr
    may_be_called: bool


class State:
    def __init__(self, definitions: Definitions) -> None:
        self._definitions = definitions
        self._modules = [module for module in definitions.modules.values() if not module.is_test]

    def read_by(self, test: ast.expr, context: Context) -> str | None:
        """A name that the test reads, also in the functions that it names, and that other code changes."""
        return self._changed_under(test, context, _all_names)

    def read_for(self, value: ast.expr, context: Context) -> str | None:
        """The same for computing a value. To name a function is not to run it, nor to name a table to read it."""
        return None if isinstance(value, ast.Name) else self._changed_under(value, context, _names_evaluated)

    def _changed_under(
        self, start: ast.expr, context: Context, uses_in: Callable[[ast.AST], Iterator[_Use]]
    ) -> str | None:
        waiting: list[tuple[Module, ast.AST]] = [(context.unit.module, start)]
        code: set[ast.AST] = set()
        read: list[str] = []
        while waiting:
            module, node = waiting.pop()
            for part, may_be_called in uses_in(node):
                name = syntax.dotted(part)
                if (text := syntax.text_of(module.assigned.get(name or "", part))) in self._variables_set:
                    return text
                if not name:
                    continue
                full_name = (context.full_name(part) if node is start else None) or _full_name(name, module)
                read.append(full_name)
                found = self._definitions.named(full_name) if may_be_called else None
                if found and isinstance(found.node, syntax.Function) and found.node not in code:
                    code.add(found.node)
                    waiting.append(found)
        # What its own code sets is a cache, which gives the same answer at any time.
        return next((name for name in read if self._changers.get(name, set()) - code), None)

    @cached_property
    def _changers(self) -> dict[str, set[ast.AST]]:
        """For each of the plugin's variables, tables and attributes, the functions and modules that change it."""
        changers: dict[str, set[ast.AST]] = defaultdict(set)
        for module in self._modules:
            for scope in [module.tree, *module.functions]:
                nodes, names = list(syntax.walk_scope(scope.body)), module.scopes[scope]
                local = dict(pair for node in nodes for pair in origins_in(node, module.package))
                for name in [*names.declared_global & names.bindings.keys(), *_changed_among(nodes)]:
                    root, dot, rest = name.partition(".")
                    full_name = local[root].full_name + dot + rest if root in local else _full_name(name, module)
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


def _all_names(code: ast.AST) -> Iterator[_Use]:
    return (_Use(node, may_be_called=True) for node in ast.walk(code) if isinstance(node, ast.expr))


def _names_evaluated(code: ast.AST) -> Iterator[_Use]:
    """Not those in the functions and lambdas that it only defines."""
    nodes = list(syntax.walk_scope(code.body if isinstance(code, syntax.Function) else [code]))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    return (_Use(node, node in called) for node in nodes if isinstance(node, ast.expr))


def _full_name(name: str, module: Module) -> str:
    root, dot, rest = name.partition(".")
    if origin := module.origins.get(root):
        return name if root == origin.package else origin.full_name + dot + rest
    return f"{module.name}.{name}" if module.bindings[root] or root in module.variables else ""


def _changed_among(nodes: list[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            yield syntax.dotted(node if isinstance(node, ast.Attribute) else node.value) or ""
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("update", *MUTATORS):
            yield (syntax.dotted(node.func) or "").rpartition(".")[0]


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
