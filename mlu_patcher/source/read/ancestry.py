"""The classes in a method resolution order, and how Python puts them in order."""

from collections import namedtuple
from importlib import import_module
from typing import NamedTuple

from mlu_patcher.source.read.symbols import Symbol

# Bases from these are looked at for real. The list is fixed, so that no downloaded file chooses what we import.
_STANDARD = {
    *("abc", "argparse", "builtins", "collections", "collections.abc", "concurrent.futures", "contextlib", "enum"),
    *("json", "logging", "pydantic", "threading", "typing"),
}
_SPECIAL_BASES = {"NamedTuple": namedtuple("NamedTuple", ""), "TypedDict": dict}


class Ancestor(NamedTuple):
    """A class in source, a standard one, or one that cannot be read."""

    name: str
    symbol: Symbol | None = None
    standard: type | None = None

    @property
    def is_unknown(self) -> bool:
        return self.symbol is None and self.standard is None


def standard_class(symbol: Symbol) -> type | None:
    """The real class behind an external symbol, if it is in one of the modules that we may import."""
    module, _, name = str(symbol).replace(":", ".").replace("typing_extensions", "typing").rpartition(".")
    if module not in _STANDARD:
        return None
    value = _SPECIAL_BASES.get(name) or getattr(import_module(module), name, None)
    value = getattr(value, "__origin__", value)
    return value if isinstance(value, type) else None


def standard_line(cls: type) -> list[Ancestor]:
    """A real class and its ancestors, in order."""
    return [Ancestor(f"{base.__module__}.{base.__qualname__}", standard=base) for base in cls.__mro__]


def linearise(lines: list[list[Ancestor]]) -> list[Ancestor]:
    """C3. Where that fails, as for `Generic[T]` before a generic base, the first head goes first."""
    order: list[Ancestor] = []
    while lines := [line for line in lines if line]:
        head = _next_head(lines)
        order.append(head)
        lines = [_without(line, head) for line in lines]
    return order


def _next_head(lines: list[list[Ancestor]]) -> Ancestor:
    in_tails = {ancestor.name for line in lines for ancestor in line[1:]}
    for line in lines:
        if line[0].name not in in_tails:
            return line[0]
    return lines[0][0]


def _without(line: list[Ancestor], unwanted: Ancestor) -> list[Ancestor]:
    return [ancestor for ancestor in line if ancestor.name != unwanted.name]
