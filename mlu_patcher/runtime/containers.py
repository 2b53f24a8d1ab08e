"""Rebinding what cannot forward, such as a class or a kernel, inside tables, defaults and class attributes."""

import gc
from collections.abc import Sequence
from functools import partial, singledispatchmethod
from types import CellType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from mlu_patcher.runtime import kinds
from mlu_patcher.runtime.copies import Move, module_scopes
from mlu_patcher.runtime.places import is_class, namespace

MAX_DEPTH = 4


class ContainerSweep:
    def __init__(self, move: Move, package: str, spared: Sequence[object]) -> None:
        self.old, self.new, self.exempt = move[:3]
        self.package = package
        self.seen = {id(move.old), id(move.new), *map(id, spared)}
        self.found = False
        self.stale: list[str] = []  # What keeps the old object and cannot be changed.

    def run(self, except_modules: Sequence[ModuleType | None], *, variables_too: bool) -> None:
        """A module-level target's plain copies are left to `rebind_variables`."""
        excepted = {id(namespace(module)) for module in except_modules if module}
        for scope in module_scopes():
            related = str(scope.get("__name__")).partition(".")[0] in (self.package, "__main__")
            if id(scope) in excepted or not (related or id(self.old) in map(id, scope.values())):
                continue
            self.run_in(scope, variables_too=related and variables_too)

    def run_in(self, scope: dict[str, Any], *, variables_too: bool = False) -> None:
        self.module = str(scope.get("__name__"))
        for name, value in list(scope.items()):
            self.where = f"{self.module}:{name}"
            if str(name).startswith("__") or (value is self.old and not variables_too):
                continue
            try:
                if (new := self.visit(value, 0)) is not value:
                    scope[name] = new
            except Exception as error:  # A container can refuse in any way.
                self.stale.append(f"`{self.where}` holds the old object and cannot be changed ({error})")

    def visit(self, value: Any, depth: int) -> Any:
        """Change a mutable value in place; return the value that should stand in its place."""
        kind = type(value)
        if value is self.old:
            self.found = True
            return self.new
        if kind is MethodType and value.__func__ is self.old:
            return MethodType(self.new, value.__self__)
        if kind is self.old:
            self.stale.append(f"`{self.where}` already holds an instance of the old class")
        if depth > MAX_DEPTH or kind in (str, int, float, bool) or id(value) in self.seen:
            return value
        if kind in (tuple, frozenset) or (issubclass(kind, tuple) and hasattr(kind, "_make")):
            items = [self.visit(item, depth + 1) for item in value]
            return value if _same(items, value) else getattr(kind, "_make", kind)(items)
        self.seen.add(id(value))
        if issubclass(kind, dict):
            self._visit_mapping(value, depth)
        elif kind is MappingProxyType:
            self.visit(gc.get_referents(value)[0], depth)
        elif kind in (list, set):
            before = list(value)
            if not _same(items := [self.visit(item, depth + 1) for item in before], before):
                value.clear()
                (value.extend if kind is list else value.update)(items)
        elif kind is partial:
            function, args, keywords = (self.visit(part, depth) for part in (value.func, value.args, value.keywords))
            if function is not value.func or args is not value.args:
                value.__setstate__((function, args, keywords, value.__dict__))
        elif kind is singledispatchmethod:
            self.visit(value.dispatcher, depth)
        elif type(function := kinds.inner(value)) is FunctionType:
            self._visit_function(function, depth)
        elif is_class(value):
            self._visit_class(value, depth)
        elif str(kind.__module__).partition(".")[0] in (self.package, self.module.partition(".")[0]):
            self.visit(namespace(value), depth)
        return value

    def _visit_mapping(self, table: dict[Any, Any], depth: int) -> None:
        pairs = list(dict.items(table))
        keys = [self.visit(key, MAX_DEPTH) for key, _ in pairs]
        values = [self.visit(value, depth + 1) for _, value in pairs]
        if not _same(keys, [key for key, _ in pairs]):
            kept = [(k, v) for k, v, (was, _) in zip(keys, values, pairs, strict=True) if k is was or k not in table]
            table.clear()
            table.update(kept)
        else:
            for (key, was), value in zip(pairs, values, strict=True):
                if value is not was:
                    table[key] = value

    def _visit_class(self, cls: type, depth: int) -> None:
        if namespace(cls).get("__module__") != self.module:
            self.seen.discard(id(cls))
            return
        for name, raw in list(namespace(cls).items()):
            is_machinery = name.startswith("__") and type(raw) is not FunctionType
            if not is_machinery and (new := self.visit(raw, depth + 1)) is not raw:
                setattr(cls, name, new)

    def _visit_function(self, function: FunctionType, depth: int) -> None:
        if (defaults := self.visit(function.__defaults__, MAX_DEPTH - 1)) is not function.__defaults__:
            function.__defaults__ = defaults
        if "dispatch" in function.__dict__:  # functools.singledispatch
            self.visit(function.__dict__.get("registry"), depth)
        if function.__kwdefaults__:
            self.visit(function.__kwdefaults__, MAX_DEPTH - 1)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            is_free = name != "__class__" and (id(cell), None) not in self.exempt and cell != CellType()
            if is_free and depth <= 1 and cell.cell_contents is self.old:
                cell.cell_contents = self.new


def rebind_in_own_containers(module: ModuleType, move: Move, package: str) -> None:
    """Within one module, leaving alone the tables that it only imports from the package."""
    search = ContainerSweep(move._replace(new=move.old), module.__name__, [])
    search.run_in(namespace(module))
    if search.found:
        scopes = (scope for scope in module_scopes() if str(scope.get("__name__")).partition(".")[0] == package)
        theirs = [value for scope in scopes for value in list(scope.values())]
        theirs += [raw for value in theirs if is_class(value) for raw in namespace(value).values()]
        ContainerSweep(move, module.__name__, theirs).run_in(namespace(module))


def _same(first: Any, second: Any) -> bool:
    return all(a is b for a, b in zip(first, second, strict=True))
