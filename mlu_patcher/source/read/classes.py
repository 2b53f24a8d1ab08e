"""A class's members: the method resolution order, and what decorators and field machinery do to them."""

import re
from collections import namedtuple
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import NamedTuple, Protocol

from mlu_patcher.manifest.names import mangle
from mlu_patcher.source.read.outline import Definition, Scope
from mlu_patcher.source.read.symbols import Answer, Symbol, missing, present, unresolved
from mlu_patcher.source.read.syntax import last_name

# Bases from these are looked at for real. The list is fixed, so that no downloaded file chooses what we import.
_STANDARD = {
    *("abc", "argparse", "builtins", "collections", "collections.abc", "concurrent.futures", "contextlib", "enum"),
    *("json", "logging", "pydantic", "threading", "typing"),
}
_SPECIAL_BASES = {"NamedTuple": namedtuple("NamedTuple", ""), "TypedDict": dict}
_HARMLESS_DECORATORS = {"dataclass", "final", "runtime_checkable", "deprecated", "unique", "dataclass_transform"}
_GENERATED = {"__init__", "__repr__", "__eq__", "__match_args__", "__dataclass_fields__", "__dataclass_params__"}


class Ancestor(NamedTuple):
    """A class in source, a standard one, or one that cannot be read."""

    name: str
    symbol: Symbol | None = None
    standard: type | None = None

    @property
    def is_unknown(self) -> bool:
        return self.symbol is None and self.standard is None


class NameLookup(Protocol):
    """What reading a class needs from the resolver, which in turn asks `Classes` about members."""

    def resolve(self, module: str, path: Sequence[str]) -> Answer: ...

    def reference(self, module: str, reference: str) -> Answer: ...

    def alternatives(self, scope: Scope, name: str, module: str, owner: tuple[str, ...]) -> Answer: ...

    def lines_of(self, symbol: Symbol) -> list[str]: ...


class Classes:
    def __init__(self, resolver: NameLookup) -> None:
        self.resolver = resolver
        self._orders: dict[tuple[str, int], list[Ancestor]] = {}

    def ancestors(self, cls: Symbol) -> list[Ancestor]:
        key = (str(cls), cls.definition.first_line)
        if key not in self._orders:
            self._orders[key] = [Ancestor(f"{cls} (circular)")]
            lines = [self._base_line(cls, base) for base in cls.definition.bases] or [_standard_line(object)]
            self._orders[key] = [Ancestor(str(cls), cls), *_linearise([*lines, [line[0] for line in lines]])]
        return self._orders[key]

    def member(self, cls: Symbol, name: str) -> Answer:
        doubt = None
        ancestors = self.ancestors(cls)
        for ancestor in ancestors:
            if ancestor.symbol:
                answer = self._own_member(ancestor.symbol, name)
            elif ancestor.standard and name in vars(ancestor.standard):
                is_constant = isinstance(vars(ancestor.standard)[name], int | str | tuple)
                answer = present(
                    Symbol(
                        ancestor.standard.__module__,
                        (ancestor.standard.__name__, name),
                        Definition("value" if is_constant else "external", name),
                    )
                )
            else:
                answer = (
                    unresolved(f"the source of its base `{ancestor.name}` is not read") if ancestor.is_unknown else None
                )
            if answer and answer.state == "unresolved":
                doubt = doubt or answer
            elif answer and answer.state == "present":
                # An unread base before it may define it too, which matters only where there is a signature.
                may_differ = doubt and any(symbol.kind != "value" for symbol in answer.symbols)
                reason = doubt.reason if doubt and may_differ else answer.reason
                return answer._replace(inherited=ancestor is not ancestors[0], reason=reason)
        if re.fullmatch(r"_[a-z]\w*[a-z]_|_is(_runtime)?_protocol", name) and len(ancestors) > 2:
            doubt = doubt or unresolved("enum and typing make such names")
        doubt = doubt or next(filter(None, (self._may_gain(a.symbol, name) for a in ancestors if a.symbol)), None)
        if doubt:
            return doubt._replace(reason=f"`{cls.path[-1]}` may have `{name}`: {doubt.reason}")
        is_field = any(name in a.symbol.definition.members["names"] for a in ancestors if a.symbol)
        return missing(f"`{cls.path[-1]}` has no `{name}`" + ": it is a field, which only instances have" * is_field)

    def names(self, cls: Symbol) -> set[str]:
        """The members that source shows."""
        found: set[str] = set()
        for ancestor in self.ancestors(cls):
            if ancestor.symbol:
                listed = ancestor.symbol.definition.members["names"]
                found |= {name for name in listed if self._own_member(ancestor.symbol, name)}
            elif ancestor.standard:
                found |= set(vars(ancestor.standard))
        return found

    def _own_member(self, cls: Symbol, name: str) -> Answer | None:
        scope = Scope(cls.definition.members)
        spelled = mangle(name, cls.path[-1])
        definitions = scope.get(spelled)
        if not definitions:
            if name in _GENERATED and self.is_dataclass(cls):
                return present(Symbol(cls.module, (*cls.path, name), Definition("external", name)))
            return None
        if "field" in definitions[0].flags or definitions[0].kind == "annotation":
            stays = self._stays_on_class(cls, definitions[0])
            if stays is None:
                return unresolved(f"the default of the field `{name}` is computed")
            if not stays:
                return None
            return present(Symbol(cls.module, (*cls.path, name), definitions[0]._replace(kind="value")))
        answer = self.resolver.alternatives(scope, spelled, cls.module, cls.path)
        return (
            unresolved(f"`{cls.path[-1]}` defines it only under a condition")
            if spelled in scope.conditional
            else answer
        )

    def _stays_on_class(self, cls: Symbol, field: Definition) -> bool | None:
        """Whether an annotated name is an attribute of the class, and not only of its instances."""
        if "field" not in field.flags:
            return False
        bases = {last_name(a.name) for a in self.ancestors(cls) if not a.symbol} | set(
            map(last_name, cls.definition.bases)
        )
        if bases & {"Struct", "NamedTuple"} or "slots=True" in cls.definition.flags:
            return True
        if bases & {"BaseModel", "BaseSettings"}:  # Pydantic leaves a descriptor for a deprecated field.
            return None if "deprecated" in "".join(self.resolver.lines_of(cls._replace(definition=field))) else False
        if field.kind == "annotation":
            return False
        if not self.is_dataclass(cls):
            return True
        return None if "borrowed default" in field.flags else "no default" not in field.flags

    def is_dataclass(self, cls: Symbol) -> bool:
        if any(last_name(decorator) == "dataclass" for decorator in cls.definition.decorators):
            return True
        return any(re.search(r"\bdataclass\(", code or "") for _, code in self._decorator_code(cls))

    def _may_gain(self, cls: Symbol, name: str) -> Answer | None:
        """Whether code that runs when the class is made could add the name."""
        scope = Scope(cls.definition.members)
        if scope.unknown:
            return unresolved(scope.unknown)
        hooks = [Symbol(cls.module, cls.path, hook) for hook in scope.get("__init_subclass__")]
        suspects = [*self._decorator_code(cls), *(("__init_subclass__", self._code(hook)) for hook in hooks)]
        for suspect, code in suspects:
            if code is None or re.search(rf"\b{re.escape(name)}\b|\bsetattr\(|__getattr|__bases__|\btype\(\w+, ", code):
                return unresolved(f"`{last_name(suspect)}` may add it")
        return None

    def _decorator_code(self, cls: Symbol) -> Iterator[tuple[str, str | None]]:
        """The code of each decorator and metaclass that may matter, or None where it cannot be read."""
        metaclasses = [flag.split()[1] for flag in cls.definition.flags if flag.startswith("metaclass ")]
        for reference in [*cls.definition.decorators, *metaclasses]:
            if last_name(reference) not in (*_HARMLESS_DECORATORS, "ABCMeta", "EnumMeta"):
                symbol = self.resolver.reference(cls.module, reference).symbol
                yield reference, self._code(symbol) if symbol and symbol.kind in ("function", "class") else None

    def _code(self, symbol: Symbol) -> str:
        """With the module's private helpers that it calls, where decorators tend to do their work."""
        code = "\n".join(self.resolver.lines_of(symbol))
        helpers = (self.resolver.resolve(symbol.module, [name]).symbol for name in set(re.findall(r"\b(_\w+)\(", code)))
        return "\n".join(
            [code, *(line for h in helpers if h and h.kind == "function" for line in self.resolver.lines_of(h))]
        )

    def _base_line(self, cls: Symbol, reference: str) -> list[Ancestor]:
        answer = self.resolver.reference(cls.module, reference)
        symbol = answer.symbol if answer.state == "present" and len(answer.symbols) == 1 else None
        if symbol and symbol.kind == "class":
            return self.ancestors(symbol)
        if symbol and symbol.kind == "external" and (standard := _standard_class(symbol)):
            return _standard_line(standard)
        return [Ancestor(str(symbol or reference).replace(":", ".")), *_standard_line(object)]


def _standard_class(symbol: Symbol) -> type | None:
    module, _, name = str(symbol).replace(":", ".").replace("typing_extensions", "typing").rpartition(".")
    if module not in _STANDARD:
        return None
    value = _SPECIAL_BASES.get(name) or getattr(import_module(module), name, None)
    value = getattr(value, "__origin__", value)
    return value if isinstance(value, type) else None


def _standard_line(cls: type) -> list[Ancestor]:
    return [Ancestor(f"{base.__module__}.{base.__qualname__}", standard=base) for base in cls.__mro__]


def _linearise(lines: list[list[Ancestor]]) -> list[Ancestor]:
    """C3. Where that fails, as for `Generic[T]` before a generic base, the first head goes first."""
    order: list[Ancestor] = []
    while lines := [line for line in lines if line]:
        in_tails = {ancestor.name for line in lines for ancestor in line[1:]}
        head = next((line[0] for line in lines if line[0].name not in in_tails), lines[0][0])
        order.append(head)
        lines = [[ancestor for ancestor in line if ancestor.name != head.name] for line in lines]
    return order
