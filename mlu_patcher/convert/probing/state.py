"""What vLLM's modules hold: their variables, and those of their classes, functions, objects and tables."""

import dataclasses
import dis
import gc
import json
import os
import re
import sys
from collections import ChainMap, UserDict, deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from enum import Enum
from functools import cache, cached_property, partial
from operator import is_
from types import (
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any
from zlib import crc32

from mlu_patcher.convert.probing.stand_ins import StandInObject

LITERALS = (type(None), bool, int, float, str, bytes)
ABSENT = object()
DEEPEST = 4
_STACK_TRACE = "a stack trace"
_CONTAINERS = (
    dict,
    list,
    set,
    deque,
    MappingProxyType,
    UserDict,
    ChainMap,
    SimpleNamespace,
    partial,
    dataclasses.Field,
)
_WATCHED_SPECIALS = (".__kwdefaults__", ".__dataclass_fields__", ".__all__")
_PYTHONS_OWN = {
    "__loader__",
    "__spec__",
    "__builtins__",
    "__warningregistry__",
    "__slotnames__",
    "__annotations__",
    "_abc_impl",
}
_INNER = {classmethod: "__func__", staticmethod: "__func__", MethodType: "__func__", property: "fget"}
_INNER |= {cached_property: "func", partial: "func"}


class FrozenItems(tuple[object, ...]):
    """All of a list or a set, as it was at one time."""


def is_same(first: object, second: object) -> bool:
    if type(first) is FrozenItems and type(second) is FrozenItems:
        return len(first) == len(second) and all(map(is_, first, second))
    return first is second


def variables_of(holder: object) -> dict[str, Any]:
    """Without running any code of its own, which a lazy module or a proxy has."""
    try:
        return dict(object.__getattribute__(holder, "__dict__"))
    except (AttributeError, TypeError):
        return {}


def contents(holder: Any) -> dict[str, object]:
    """By what follows the holder's name in a target: `.name`, `[key]`, or nothing for a list or a set."""
    kind = type(holder)
    if issubclass(kind, dict):
        return {f"[{_key(key)}]": value for key, value in list(dict.items(holder))}
    if kind is MappingProxyType:
        return contents(gc.get_referents(holder)[0])
    if issubclass(kind, list | set | deque):
        return {"": FrozenItems(holder)}
    if kind is CellType:
        return dict(zip([".cell_contents"], gc.get_referents(holder), strict=False))  # It may be empty.
    own = ((name, value) for name, value in variables_of(holder).items() if name not in _PYTHONS_OWN)
    found = {f".{name}": value for name, value in own if not str(name).startswith("__mlu_patcher")}
    if kind is FunctionType:
        return found | {f".{name}": getattr(holder, name) for name in ("__code__", "__defaults__", "__kwdefaults__")}
    for slot in _slots_of(kind):  # type: ignore[arg-type]
        with suppress(AttributeError):  # It is empty.
            if (value := slot.__get__(holder)) is slot.__get__(holder):  # Compiled code may make it anew each time.
                found[f".{slot.__name__}"] = value
    return found | {".__bases__": holder.__bases__} if issubclass(kind, type) else found | {".__class__": kind}


@cache
def _slots_of(cls: type) -> list[MemberDescriptorType]:
    members = (one for base in cls.__mro__ for one in vars(base).values() if type(one) is MemberDescriptorType)
    return [one for one in members if not one.__name__.startswith("__")]


def _key(key: object) -> str:
    return json.dumps(key) if type(key) is str else name_of(key)


def joined(address: str, label: str) -> str:
    return address + label if ":" in address else f"{address}:{label[1:]}"


def holders(
    module: ModuleType, name: str, plugin: tuple[str, ...], deepest: int = DEEPEST
) -> Iterator[tuple[str, object, dict[str, object]]]:
    """The module and what it defines, each with its address and its contents. A plugin's closures are its own."""
    waiting: list[tuple[str, object, int]] = [(name, module, 0)]
    seen = set()
    for address, holder, depth in waiting:  # It grows as it goes.
        inside = contents(holder)
        yield address, holder, inside
        if type(holder) is FunctionType and not holder.__code__.co_filename.startswith(plugin):
            cells = enumerate(holder.__closure__ or ())
            waiting += [(f"{address}.__closure__[{index}]", cell, depth) for index, cell in cells]
        for label, value in inside.items() if depth < deepest else ():
            value = value.__func__ if type(value) in (classmethod, staticmethod) else value  # type: ignore[attr-defined]
            value = _beneath_ours(value)
            if id(value) not in seen and _is_a_holder(value, label, name):
                seen.add(id(value))
                waiting.append((joined(address, label), value, depth + 1))


def _is_a_holder(value: Any, label: str, module: str) -> bool:
    kind = type(value)
    if kind is FunctionType:  # A decorator's wrapper has the other name.
        return module in (value.__globals__.get("__name__"), value.__module__)
    if label.startswith(".__") and label not in _WATCHED_SPECIALS:
        return False
    if issubclass(kind, type):
        return variables_of(value).get("__module__") == module
    return (issubclass(kind, _CONTAINERS) and not _module_with(value)) or _is_in_package_of(kind, module)


def _module_with(variables: object) -> ModuleType | None:
    """The module whose variables these are. A lazy module keeps those of its importer."""
    name = variables.get("__name__") if type(variables) is dict else None
    module = sys.modules.get(name) if type(name) is str else None
    return module if type(module) is ModuleType and vars(module) is variables else None


def _beneath_ours(value: Any) -> Any:
    """A wrapper of the core set goes around a patch, and beneath an assignment, so it is not compared."""
    while type(value) is FunctionType and "mlu_patcher/_core/" in value.__code__.co_filename and inner_function(value):
        value = inner_function(value)
    return value


def _is_in_package_of(cls: type, module: str) -> bool:
    return str(cls.__module__).partition(".")[0] == module.partition(".")[0]


def inner_function(value: Any) -> Any:
    """What a descriptor, a cache or a kernel calls, or else None."""
    if type(value) in _INNER:
        return getattr(value, _INNER[type(value)])
    return variables_of(value).get("__wrapped__", variables_of(value).get("fn"))


def name_of(value: Any) -> str:
    """A function or class as `module:name`, and a literal as Python writes it."""
    kind = type(value)
    if kind in LITERALS:
        return repr(value)
    if kind in (FrozenItems, list, tuple, set):
        return f"[{', '.join(map(name_of, value))}]" if len(value) < 20 else f"[{len(value)} items]"
    if issubclass(kind, Enum):
        return f"{name_of(kind)}.{value._name_}"
    if kind is StandInObject:
        return "a stand-in"
    if issubclass(kind, ModuleType):
        return str(variables_of(value).get("__name__"))
    if issubclass(kind, type):
        return f"{value.__module__}:{value.__qualname__}"
    if kind is FunctionType and not (inner_function(value) and _is_a_librarys(value)):
        # Its own attributes may be those of a function that it wraps.
        return f"{value.__globals__.get('__name__')}:{getattr(value.__code__, 'co_qualname', value.__code__.co_name)}"
    if kind is CodeType:
        return f"the code of {value.co_name}"
    if (function := inner_function(value)) is not None and function is not value:
        return name_of(function)
    return "nothing" if value is ABSENT else f"an object of {name_of(kind)}"


def _is_a_librarys(function: FunctionType) -> bool:
    return str(function.__globals__.get("__name__")).partition(".")[0] in {"torch", *sys.stdlib_module_names}


class Fingerprints:
    """Describes values, so that those of two runs can be compared. A plugin's code is the same wherever it lies."""

    def __init__(self, plugin: tuple[str, ...]) -> None:
        self._plugin = plugin

    def of_packages(self, packages: Collection[str]) -> dict[str, dict[str, str]]:
        found = {"os:environ": {f'["{name}"]': str(crc32(os.fsencode(text))) for name, text in os.environ.items()}}
        for name, module in list(sys.modules.items()):
            for address, holder, inside in (
                holders(module, name, self._plugin) if name.partition(".")[0] in packages else ()
            ):
                # In a module, a static method is called as its function is.
                plain = {label: one for label, one in inside.items() if address == name and type(one) is staticmethod}
                inside |= {label: inner_function(one) for label, one in plain.items()}
                own = {label: self.of(value) for label, value in inside.items()}
                found[address] = {label: one for label, one in own.items() if one != self._inherited(holder, label)}
        return found

    def _inherited(self, holder: Any, label: str) -> str | None:
        """It makes no difference whether a class repeats what it would inherit."""
        bases = holder.__mro__[1:] if issubclass(type(holder), type) else ()
        return next((self.of(vars(base)[label[1:]]) for base in bases if label[1:] in vars(base)), None)

    def of(self, value: Any, depth: int = 2) -> str:
        value = _module_with(value) or _beneath_ours(value)
        kind = type(value)
        if kind in LITERALS or issubclass(kind, Enum):
            return _STACK_TRACE if kind is str and value.startswith('  File "') else name_of(value)
        if issubclass(kind, ModuleType):
            return f"module {name_of(value)}"
        if issubclass(kind, type):
            # One that is made on demand, as by ctypes, names the module that has asked first.
            found = variables_of(sys.modules.get(value.__module__)).get(value.__qualname__.partition(".")[0])
            is_vllms = str(value.__module__).startswith("vllm.") and found is not None
            return f"class {name_of(value) if is_vllms else value.__name__}"
        if kind is CodeType:
            return _outline(value) if value.co_filename.startswith(self._plugin) else str(value.co_name)
        if depth < 0:
            return kind.__name__
        if kind is FunctionType:
            return self._of_function(value, depth)
        if kind in (FrozenItems, list, tuple, set, frozenset, dict):
            parts = [self.of(item, depth - 1) for item in (value.items() if kind is dict else value)]
            if set(parts) == {_STACK_TRACE}:  # Its depth depends on who has imported the module.
                return _STACK_TRACE
            return f"[{', '.join(parts if kind in (list, tuple) else sorted(parts))}]"
        function = inner_function(value)
        return kind.__name__ if function is None else f"{kind.__name__}({self.of(function, depth - 1)})"

    def _of_function(self, function: FunctionType, depth: int) -> str:
        """One of the plugin's comes with the values that it reads, such as an original that it has saved."""
        code = function.__code__
        if not code.co_filename.startswith(self._plugin):
            wrapped = inner_function(function)
            own = f"{function.__globals__.get('__name__')}:{code.co_name}"
            return own if wrapped is None else f"{own}({self.of(wrapped, depth - 1)})"
        scope = {**function.__globals__, **cells_of(function)} if depth == 2 else {}
        read = {name: scope[name] for name in _names_in(code) if name in scope and not name.startswith("__")}
        plain = (f"{name}={self.of(one, 0)}" for name, one in read.items() if type(one) in (*LITERALS, FunctionType))
        return f"your {_outline(code)}({', '.join(plain)})"


def cells_of(function: FunctionType) -> dict[str, object]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It is empty.
            found[name] = cell.cell_contents
    return found


def _outline(code: CodeType) -> str:
    """Its name, and a sum of its words and literals. A move changes none, but for long strings and nested names."""
    literals = (
        repr(one) for one in code.co_consts if type(one) in LITERALS and not re.search(r"\n|<locals>", str(one))
    )
    words = sorted({*literals, *code.co_names, *_names_in(code), *code.co_varnames})
    return f"{code.co_name}#{crc32(ascii(words).encode()) & 0xFFFF:04x}"


def _names_in(code: CodeType) -> list[str]:
    """The variables from outside that it reads."""
    own = {one.argval for one in dis.get_instructions(code) if one.opname == "LOAD_GLOBAL"} | set(code.co_freevars)
    inner = (name for one in code.co_consts if type(one) is CodeType for name in _names_in(one))
    return sorted({*own, *inner} - set(code.co_cellvars))
