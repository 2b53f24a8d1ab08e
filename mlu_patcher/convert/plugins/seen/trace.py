"""A run's lines as the plugin's statements, and which of those depend on the machine or its settings."""

import ast
import re
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

from mlu_patcher.analysis.import_effects import called_name, has_no_effect
from mlu_patcher.convert.plugins.lookup import Lookup
from mlu_patcher.convert.plugins.plugin import Module, Unit
from mlu_patcher.convert.plugins.sites import MUTATORS, changed_by
from mlu_patcher.convert.plugins.statements import heading_of
from mlu_patcher.convert.probing.probe import FileLine, ProbeRun
from mlu_patcher.pycode import syntax

# With one vLLM, these give the same on any machine. Any other package may not.
_FIXED = (
    *("vllm", "mlu_patcher", "importlib", "inspect", "functools", "types", "typing", "packaging", "re", "operator"),
    *("itertools", "logging", "dataclasses", "collections", "abc", "contextlib", "enum", "copy", "wrapt", "builtins"),
    *("sys.modules", "sys.meta_path", "pkgutil", "pydoc", "unittest", "warnings", "__future__"),
)
_NOT_FIXED = ("vllm.envs", "vllm.platforms", "importlib.util.find_spec", "open", "input")
_COMPARED = ("vllm", "importlib", "functools")  # The effects of these show in what a run compares.
_SETTERS = {"setattr", "delattr", "__setattr__", "__init__", "__init_subclass__", "update", *MUTATORS}  # Likewise.
_OUTSIDE, _SETTING = "<outside>", "<setting>"  # The second is for a line that has waited for a variable to be read.
_Flow = tuple[set[object], list[object]]  # From what a statement reads to what it sets.


class Placed(NamedTuple):
    """A statement with its module and the function that it is in."""

    node: ast.stmt
    unit: Unit

    @property
    def module(self) -> Module:
        return self.unit.module


@cache
def _statements_by_line(module: Module) -> dict[int, list[Placed]]:
    found: dict[int, list[Placed]] = {}
    for function in [None, *module.functions]:
        nodes = list(syntax.walk_scope((function or module.tree).body))
        members = (one for node in nodes if isinstance(node, ast.ClassDef) for one in node.body)
        for node in [*nodes, *(one for one in members if isinstance(one, ast.If))]:
            if isinstance(node, ast.stmt):
                parts = (getattr(one, "context_expr", one) for one in heading_of(node))
                last = max([node.lineno, *(getattr(one, "end_lineno", 0) for one in parts)])
                for line in range(syntax.first_line(node), last + 1 if hasattr(node, "body") else _end(node) + 1):
                    found.setdefault(line, []).append(Placed(node, Unit(module, function)))
    return found


def _end(node: ast.stmt) -> int:
    return node.end_lineno or node.lineno


class RunTrace:
    def __init__(self, run: ProbeRun, lookup: Lookup) -> None:
        self.run, self._own_packages, self._by_name = run, lookup.own_packages, lookup.modules
        self._modules = {str(module.path): module for module in lookup.modules.values()}
        self.executed = dict.fromkeys(one for line in run.data["executed"] for one in self.all_at(line))
        self._reading_settings = {tuple(line) for line in run.data["reading_settings"]}
        self._callers = {tuple(callee): lines for callee, lines in run.data["callers"]}
        self._calling = {one for lines in self._callers.values() for line in lines for one in self.all_at(line)}
        stacks = run.data["elsewhere"]
        self.changes_elsewhere = {
            one.node: target for target, stack in stacks for line in stack for one in self.all_at(line)
        }

    def module_at(self, file: object) -> Module | None:
        return self._modules.get(str(file))

    def all_at(self, line: FileLine) -> list[Placed]:
        """The innermost comes last."""
        module = self.module_at(line[0])
        return _statements_by_line(module).get(line[1], []) if module else []

    def callers_of(self, unit: Unit) -> list[Placed]:
        """For a module, its importers."""
        first_line = syntax.first_line(unit.function) if unit.function else 0
        lines = self._callers.get((str(unit.module.path), first_line), ())
        return [one for line in lines for one in self.all_at(line)[-1:]]

    def has_run(self, unit: Unit) -> bool:
        return (str(unit.module.path), syntax.first_line(unit.function) if unit.function else 0) in self._callers

    def run_within(self, functions: Iterable[Unit]) -> list[Placed]:
        """The statements that have run in these functions, and in those of the plugin's that they have called."""
        units = set(functions)
        while fresh := {one for one in self._functions - units if any(by.unit in units for by in self.callers_of(one))}:
            units |= fresh
        return [one for one in self.executed if one.unit in units]

    def acts_unseen(self, placed: Placed) -> bool:
        """Whether it may have an effect that no comparison shows, as a call of compiled code has."""
        node, unit = placed
        value = node.value if isinstance(node, ast.Expr) and not has_no_effect(node) else None
        changed = filter(None, [value, *map(changed_by, syntax.walk_scope(heading_of(node)))])
        names = [unit.module.aliases.get(re.split(r"\W", ast.unparse(one))[0]) for one in changed]
        if any(names):
            return any(name and name.partition(".")[0] not in (*_COMPARED, *self._own_packages) for name in names)
        return isinstance(value, ast.Call) and called_name(value) not in _SETTERS and placed not in self._calling

    def varies(self, parts: Iterable[ast.AST], unit: Unit) -> bool:
        """Whether code reads what could be otherwise in another run, directly or through the plugin's names."""
        return not self._varying.isdisjoint(self._reads(parts, unit))

    def chooses(self, placed: Placed, callee: Unit | None, *, is_helper: bool) -> bool:
        """Whether it could pick another target, value or callee. What a helper is given is its caller's choice."""
        foreign = {name for name, origin in placed.module.origins.items() if origin.package not in self._own_packages}
        parts = heading_of(placed.node)
        if isinstance(placed.node, syntax.Defining):  # Another package's decorator is a part of the definition.
            parts = [one for one in parts if ast.unparse(one).partition(".")[0].partition("(")[0] not in foreign]
        reads = set(self._reads(parts, placed.unit)) - {_SETTING, callee and callee.function and callee.function.name}
        return not reads.isdisjoint(self._varying_by_itself if is_helper else self._varying)

    def may_go_otherwise(self, placed: Placed) -> bool:
        """Whether its own test, arguments or attempt could have another outcome in another run."""
        return not self._varying.isdisjoint(self._flow_of(placed)[0])

    def is_varying(self, attribute: str) -> bool:
        return attribute in self._varying

    @cached_property
    def _varying(self) -> set[object]:
        return _spread([*self._flows, *(flow for unit in self._functions for flow in self._flows_into(unit))])

    @cached_property
    def _varying_by_itself(self) -> set[object]:
        return _spread(self._flows)

    @cached_property
    def _functions(self) -> set[Unit]:
        return {one.unit for one in self.executed if one.unit.function}

    @cached_property
    def _flows(self) -> list[_Flow]:
        return list(map(self._flow_of, self.executed))

    def _flow_of(self, placed: Placed) -> _Flow:
        """What is set beneath a test or a loop varies with that. So does a name that a handler may bind instead."""
        node, unit = placed
        parts = [] if has_no_effect(node) or isinstance(node, syntax.Defining) else heading_of(node)
        reads, nodes = set(self._reads(parts, unit)), list(syntax.walk_scope(parts))
        if attempt := syntax.try_parts(node):
            inside = (one for one in syntax.nodes_in_scope(attempt.body) if isinstance(one, ast.stmt))
            tried = [one for one in inside if not has_no_effect(one)]
            imports = any(isinstance(one, ast.Import | ast.ImportFrom) for one in tried)
            reads = {
                *self._reads([part for one in tried for part in heading_of(one)], unit),
                _OUTSIDE if imports else None,
            }
            return reads, [self._variable(name, unit) for name in syntax.bound_names(attempt.handlers)]
        nodes += syntax.nodes_in_scope([node]) if isinstance(node, ast.If | ast.While | ast.For) else []
        stored = [one for one in nodes if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)]
        names = [self._key(one, unit) for one in [*stored, *map(changed_by, nodes)] if one]
        # A definition or an import varies only beside another of its name, or as a member, which may be absent.
        bindings = unit.module.scopes[unit.function or unit.module.tree].bindings
        defined = syntax.bound_names(one for one in nodes if isinstance(one, syntax.Defining | ast.alias))
        names += [self._variable(name, unit) for name in defined if len(bindings.get(name, ())) != 1]
        decides = any(isinstance(one, ast.Return | ast.Raise | ast.Assert) for one in [node, *nodes])
        return reads, [*names, *([unit.function.name] if unit.function and decides else [])]

    def _flows_into(self, unit: Unit) -> Iterator[_Flow]:
        assert unit.function is not None
        names = (one.arg for one in syntax.parameters_of(unit.function) if one.arg != "self")
        parameters = [self._variable(name, unit) for name in names]
        for caller in self.callers_of(unit):
            calls = (one for one in syntax.walk_scope(heading_of(caller.node)) if isinstance(one, ast.Call))
            arguments = [part for call in calls for part in [*call.args, *call.keywords]]
            yield set(self._reads(arguments, caller.unit)) - {_SETTING}, parameters

    def _variable(self, name: str, unit: Unit) -> object:
        return self._key(ast.Name(name), unit)

    def _key(self, node: ast.AST, unit: Unit) -> object:
        """A function's variable is its own. Other names and attributes are known by their word alone."""
        name = str(getattr(node, "id", "")) or getattr(node, "attr", "")
        owner = unit.module.scopes[unit.function].owner_of(name) if unit.function and hasattr(node, "id") else None
        return (owner.node, name) if owner and owner.parent else name

    def _reads(self, parts: Iterable[ast.AST], unit: Unit) -> Iterator[object]:
        nodes = [one for part in parts for one in ast.walk(part) if isinstance(getattr(one, "ctx", None), ast.Load)]
        if any((str(unit.module.path), getattr(one, "lineno", 0)) in self._reading_settings for one in nodes):
            yield _SETTING
        inner = {one.value for one in nodes if isinstance(one, ast.Attribute)}
        for node in nodes:
            root, dot, rest = (syntax.dotted(node) or "").partition(".")
            imported = unit.module.aliases.get(root, root if root in _NOT_FIXED else None)
            if imported is None or imported.partition(".")[0] in self._own_packages:
                yield from (self._key(node, unit), syntax.last_name(imported) if imported and not dot else None)
                owner = self._by_name.get(imported or "") if dot else None
                yield "__getattr__" if owner and not owner.bindings[rest.partition(".")[0]] else None
            elif node not in inner:
                name = f"{imported}{dot}{rest}."
                is_fixed, is_not = (name.startswith(tuple(f"{one}." for one in some)) for some in (_FIXED, _NOT_FIXED))
                yield _OUTSIDE if is_not or not is_fixed else None


def _spread(flows: list[_Flow]) -> set[object]:
    varying: set[object] = {_OUTSIDE, _SETTING}
    while (
        fresh := {name for reads, names in flows if not reads.isdisjoint(varying) for name in names if name} - varying
    ):
        varying |= fresh
    return varying
