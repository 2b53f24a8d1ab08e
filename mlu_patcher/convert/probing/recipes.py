"""How each value that a plugin has put into vLLM could be written as code."""

import math
import sys
from collections.abc import Iterable, Sequence
from enum import Enum
from types import FunctionType, MethodType, ModuleType
from typing import Any

from mlu_patcher.convert.probing.state import LITERALS, cells_of, inner_function, name_of, variables_of
from mlu_patcher.convert.probing.tracing import Activation, TracedChange

_MOST_ITEMS = 1000
_WRAPPERS = {classmethod: ["__func__"], staticmethod: ["__func__"], property: ["fget", "fset", "fdel"]}


class Recipes:
    """A table of values, each a list that starts with its kind. They refer to each other by their positions.

    The kinds are `literal`, `named`, `original`, `method`, `call`, `items`, `object`, `nested` and `unknown`.
    """

    def __init__(self, plugin: tuple[str, ...], changes: Sequence[TracedChange], calls: Sequence[Activation]) -> None:
        self._plugin, self._calls = plugin, calls
        displaced = (one for one in changes if callable(one.before) or type(one.before) is classmethod)
        self._supplied = {(id(one.after), one.target) for one in changes}
        self._originals = {id(getattr(one.before, "__func__", one.before)): one.target for one in displaced}
        self._names: dict[object, tuple[str, str]] = {}
        self._positions: dict[tuple[int, bool], int] = {}
        self._alive: list[object] = []  # So that no id is used twice.
        self.table: list[list[Any]] = []
        modules = [(name, variables_of(module)) for name, module in list(sys.modules.items())]
        for name, variables in modules:
            if str(variables.get("__file__")).startswith(plugin):
                self._add_names(name, "", variables)

    def _add_names(self, module: str, prefix: str, variables: dict[str, Any]) -> None:
        for name, value in variables.items():
            if not name.startswith("__") or prefix:
                self._names.setdefault(_identity(value), (module, prefix + name))
            if issubclass(type(value), type) and not prefix:
                own = variables_of(value)
                self._add_names(module, f"{name}.", own if own.get("__module__") == module else {})

    def of(self, value: Any, *, is_variable: bool = False) -> int:
        """A value that a change has displaced is the `original` of that, unless a manifest could name it."""
        target = self.original_of(value)
        is_a_replacement = _identity(value) in self._names or (id(value), target) in self._supplied
        is_original = bool(target) and (is_variable or not is_a_replacement)
        key = id(value), is_original
        if key not in self._positions:
            self._positions[key] = len(self.table)
            self._alive.append(value)
            row: list[Any] = []
            self.table.append(row)
            row += ["original", target, type(value) is MethodType] if is_original else self._recipe(value)
        return self._positions[key]

    def original_of(self, value: Any) -> str:
        return self._originals.get(id(value.__func__ if type(value) is MethodType else value), "")

    def _recipe(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if kind in LITERALS and (kind is not float or math.isfinite(value)):
            return "literal", repr(value)
        if place := self._own_name(value) or self._names.get(_identity(value)):
            return "named", *place
        if kind is MethodType:
            return "method", self.of(value.__self__), value.__name__
        if kind in _WRAPPERS:
            parts = [getattr(value, name) for name in _WRAPPERS[kind]]
            return "call", kind.__name__, [self.of(one) for one in parts[: 1 if parts[1:] == [None, None] else 3]]
        if kind in (dict, list, tuple, set) and len(value) <= _MOST_ITEMS:
            items = [part for pair in value.items() for part in pair] if kind is dict else value
            return "items", kind.__name__, list(map(self.of, items))
        if str(variables_of(sys.modules.get(kind.__module__)).get("__file__")).startswith(self._plugin):
            is_plain = not any("__new__" in vars(one) or vars(one).get("__slots__") for one in kind.__mro__[:-1])
            if is_plain and self._own_name(kind):
                return "object", self.of(kind), self._all_of(variables_of(value))
        return self._nested(value) or ("unknown", name_of(value))

    def _own_name(self, value: Any) -> tuple[str, str] | None:
        """Where it says that it is defined, if it is found there."""
        if issubclass(type(value), ModuleType):
            return name_of(value), ""
        module, _, path = name_of(value).partition(":")
        if not (callable(value) or isinstance(value, Enum)) or module not in sys.modules:
            return None
        found: Any = sys.modules[module]
        for name in path.split("."):
            found = found[name] if isinstance(found, type(Enum)) and name in found.__members__ else _member(found, name)
        return (module, path) if found is value else None

    def _nested(self, value: Any) -> Iterable[Any]:
        """A definition inside a function: its file, the line of the function, its name, and the variables around it."""
        function = value
        while function is not None and not (type(function) is FunctionType and self._is_own(function)):
            function = inner_function(function)
        for code, variables in self._calls:
            defined = {getattr(one, "co_name", None): one for one in code.co_consts}
            for name in (name for name, one in variables.items() if one is value and name in defined):
                line, around = defined[name].co_firstlineno, {**variables, **(cells_of(function) if function else {})}
                return "nested", code.co_filename, line, name, self._all_of(around), self._marks(value)
        if function is not None and function is value:
            code = function.__code__
            defining = (one.variables for one in self._calls if code in one.code.co_consts)
            holding = (variables for variables in defining if any(one is value for one in variables.values()))
            around = {**next(holding, {}), **cells_of(value)}
            return "nested", code.co_filename, code.co_firstlineno, code.co_name, self._all_of(around), {}
        return ()

    def _is_own(self, function: FunctionType) -> bool:
        return function.__code__.co_filename.startswith(self._plugin)

    def _all_of(self, variables: dict[str, object]) -> dict[str, int]:
        return {name: self.of(value, is_variable=True) for name, value in variables.items()}

    def _marks(self, value: object) -> dict[str, str]:
        """The flags that were set on a function."""
        marks = variables_of(value) if type(value) is FunctionType else {}
        return {name: repr(mark) for name, mark in marks.items() if type(mark) in LITERALS}


def _identity(value: Any) -> object:
    """A bound method is made anew each time."""
    return (id(value.__func__), id(value.__self__)) if type(value) is MethodType else id(value)


def _member(holder: object, name: str) -> object:
    found = variables_of(holder).get(name)
    return found.__func__ if type(found) in (staticmethod, classmethod) else found  # type: ignore[union-attr]
