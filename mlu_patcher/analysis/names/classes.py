"""A class's ancestors and members, with what decorators and field machinery do to them."""

import re
from collections import namedtuple
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import NamedTuple, Protocol

from mlu_patcher.analysis.names.symbols import Answer, Definition, Scope, Symbol, missing, present, unresolved
from mlu_patcher.manifest.names import mangle
from mlu_patcher.pycode.syntax import last_name

# Bases from these are looked at for real. The list is fixed, so that no downloaded file chooses what we import.
_STANDARD = {
    *("abc", "argparse", "builtins", "collections", "collections.abc", "concurrent.futures", "contextlib", "enum"),
    *("json", "logging", "pydantic", "threading", "typing"),
}
_SPECIAL_BASES = {"NamedTuple": namedtuple("NamedTuple", ""), "TypedDict": dict}
_HARMLESS_DECORATORS = {"dataclass", "final", "runtime_checkable", "deprecated", "unique", "dataclass_transform"}
_GENERATED = {"__init__", "__repr__", "__eq__", "__match_args__", "__dataclass_fields__", "__dataclass_params__"}
_HARMLESS_METACLASSES = {"ABCMeta", "EnumMeta"}
_MADE_BY_ENUM_OR_TYPING = re.compile(r"_[a-z]\w*[a-z]_|_is(_runtime)?_protocol")
# Every class has these through `type`, though no class body defines them.
_OF_EVERY_CLASS = {
    *("__name__", "__qualname__", "__module__", "__dict__", "__annotations__"),
    *("__base__", "__bases__", "__mro__", "__subclasses__", "mro"),
}
MOST_GENERATIONS = 100
_SETS_ANY_NAME = r"\bsetattr\(|__getattr|__bases__|\btype\(\w+, "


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


class NameLookup(Protocol):
    """What reading a class needs from the resolver, which in turn asks `Classes` about members."""

    def resolve(self, module: str, path: Sequence[str]) -> Answer: ...

    def reference(self, module: str, reference: str) -> Answer: ...

    def alternatives(self, scope: Scope, name: str, module: str, owner: tuple[str, ...]) -> Answer: ...

    def lines_of(self, symbol: Symbol) -> list[str]: ...


class Classes:
    """Answers what attributes a class has once its definition has run."""

    def __init__(self, resolver: NameLookup) -> None:
        self.resolver = resolver
        self._orders: dict[tuple[str, int], list[Ancestor]] = {}
        self._generations = 0  # How far up the search for ancestors has got.

    def ancestors(self, cls: Symbol) -> list[Ancestor]:
        """The method resolution order, which starts with the class itself."""
        key = (str(cls), cls.definition.first_line)
        if key in self._orders:
            return self._orders[key]
        if self._generations >= MOST_GENERATIONS:
            return [Ancestor(f"{cls} (more than {MOST_GENERATIONS} classes up)"), *standard_line(object)]
        self._orders[key] = [Ancestor(f"{cls} (circular)")]  # What a class that inherits from itself finds.
        self._generations += 1
        try:
            lines = [self._base_line(cls, base) for base in cls.definition.bases] or [standard_line(object)]
        finally:
            self._generations -= 1
        bases = [line[0] for line in lines]
        self._orders[key] = [Ancestor(str(cls), cls), *linearise([*lines, bases])]
        return self._orders[key]

    def member(self, cls: Symbol, name: str) -> Answer:
        """What `getattr` on the class would find."""
        undecided = None
        for position, ancestor in enumerate(self.ancestors(cls)):
            answer = self._member_in(ancestor, name)
            if answer is None:
                continue
            if answer.state == "present":
                return _with_reason(answer, undecided)._replace(inherited=position > 0)
            if answer.state == "unresolved" and undecided is None:
                undecided = answer
        if name in _OF_EVERY_CLASS:
            return present(Symbol("builtins", ("type", name), Definition("value", name)))._replace(inherited=True)
        undecided = undecided or self._may_be_added(cls, name)
        if undecided:
            return undecided._replace(reason=f"`{cls.path[-1]}` may have `{name}`: {undecided.reason}")
        return self._absent(cls, name)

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

    def mentions(self, cls: Symbol, name: str) -> bool:
        """Whether the body of the class, or of an ancestor whose source is read, defines or declares the name."""
        return any(name in ancestor.definition.members["names"] for ancestor in self.source_ancestors(cls))

    def is_dataclass(self, cls: Symbol) -> bool:
        """Also through a decorator of vLLM's own that calls `dataclass`."""
        if any(last_name(decorator) == "dataclass" for decorator in cls.definition.decorators):
            return True
        return any(re.search(r"\bdataclass\(", code or "") for _, code in self._decorator_code(cls))

    def source_ancestors(self, cls: Symbol) -> list[Symbol]:
        return [ancestor.symbol for ancestor in self.ancestors(cls) if ancestor.symbol]

    def _member_in(self, ancestor: Ancestor, name: str) -> Answer | None:
        """None if this ancestor does not define it."""
        if ancestor.symbol:
            return self._own_member(ancestor.symbol, name)
        standard = ancestor.standard
        if standard is None:
            return unresolved(f"the source of its base `{ancestor.name}` is not read")
        if name not in vars(standard):
            return None
        is_constant = isinstance(vars(standard)[name], int | str | tuple)
        definition = Definition("value" if is_constant else "external", name)
        return present(Symbol(standard.__module__, (standard.__name__, name), definition))

    def _absent(self, cls: Symbol, name: str) -> Answer:
        reason = f"`{cls.path[-1]}` has no `{name}`"
        if self.mentions(cls, name):
            reason += ": it is a field, which only instances have"
        return missing(reason)

    def _own_member(self, cls: Symbol, name: str) -> Answer | None:
        scope = Scope(cls.definition.members)
        spelled = mangle(name, cls.path[-1])
        definitions = scope.get(spelled)
        if not definitions:
            if name in _GENERATED and self.is_dataclass(cls):
                return present(Symbol(cls.module, (*cls.path, name), Definition("external", name)))
            return None
        if "field" in definitions[0].flags or definitions[0].kind == "annotation":
            return self._field_member(cls, name, definitions[0])
        if spelled in scope.conditional:
            return unresolved(f"`{cls.path[-1]}` defines it only under a condition")
        return self.resolver.alternatives(scope, spelled, cls.module, cls.path)

    def _field_member(self, cls: Symbol, name: str, field: Definition) -> Answer | None:
        stays = self._stays_on_class(cls, field)
        if stays is None:
            return unresolved(f"the default of the field `{name}` is computed")
        if not stays:
            return None
        return present(Symbol(cls.module, (*cls.path, name), field._replace(kind="value")))

    def _stays_on_class(self, cls: Symbol, field: Definition) -> bool | None:
        """Whether an annotated name is an attribute of the class, and not only of its instances. None if unsure."""
        if "field" not in field.flags:
            return False
        bases = self._base_names(cls)
        if bases & {"Struct", "NamedTuple"} or "slots=True" in cls.definition.flags:
            return True
        if bases & {"BaseModel", "BaseSettings"}:  # Pydantic leaves a descriptor for a deprecated field.
            code = "".join(self.resolver.lines_of(cls._replace(definition=field)))
            return None if "deprecated" in code else False
        if field.kind == "annotation":
            return False
        if not self.is_dataclass(cls):
            return True
        if "borrowed default" in field.flags:
            return None
        return "no default" not in field.flags

    def _base_names(self, cls: Symbol) -> set[str]:
        """The last names of the direct bases, and of every ancestor from another package."""
        external = [ancestor.name for ancestor in self.ancestors(cls) if not ancestor.symbol]
        return {last_name(name) for name in [*cls.definition.bases, *external]}

    def _may_be_added(self, cls: Symbol, name: str) -> Answer | None:
        """Why a name that no class body defines may be there all the same."""
        has_bases = len(self.ancestors(cls)) > 2  # Besides itself and `object`.
        if has_bases and _MADE_BY_ENUM_OR_TYPING.fullmatch(name):
            return unresolved("enum and typing make such names")
        for ancestor in self.source_ancestors(cls):
            if undecided := self._may_gain(ancestor, name):
                return undecided
        return None

    def _may_gain(self, cls: Symbol, name: str) -> Answer | None:
        """Whether code that runs when the class is made could add the name."""
        scope = Scope(cls.definition.members)
        if scope.unknown:
            return unresolved(scope.unknown)
        suspects = list(self._decorator_code(cls))
        for hook in scope.get("__init_subclass__"):
            suspects.append(("__init_subclass__", self._code(Symbol(cls.module, cls.path, hook))))
        for suspect, code in suspects:
            if code is None or re.search(rf"\b{re.escape(name)}\b|{_SETS_ANY_NAME}", code):
                return unresolved(f"`{last_name(suspect)}` may add it")
        return None

    def _decorator_code(self, cls: Symbol) -> Iterator[tuple[str, str | None]]:
        """The code of each decorator and metaclass that may matter, or None where it cannot be read."""
        metaclasses = [flag.split()[1] for flag in cls.definition.flags if flag.startswith("metaclass ")]
        for reference in [*cls.definition.decorators, *metaclasses]:
            if last_name(reference) in _HARMLESS_DECORATORS | _HARMLESS_METACLASSES:
                continue
            symbol = self.resolver.reference(cls.module, reference).symbol
            if symbol and symbol.kind in ("function", "class"):
                yield reference, self._code(symbol)
            else:
                yield reference, None

    def _code(self, symbol: Symbol) -> str:
        """With the module's private helpers that it calls, where decorators tend to do their work."""
        code = "\n".join(self.resolver.lines_of(symbol))
        lines = [code]
        for name in set(re.findall(r"\b(_\w+)\(", code)):
            helper = self.resolver.resolve(symbol.module, [name]).symbol
            if helper and helper.kind == "function":
                lines += self.resolver.lines_of(helper)
        return "\n".join(lines)

    def _base_line(self, cls: Symbol, reference: str) -> list[Ancestor]:
        """One base of the class, with its own ancestors."""
        answer = self.resolver.reference(cls.module, reference)
        symbol = answer.symbol if answer.state == "present" and len(answer.symbols) == 1 else None
        if symbol and symbol.kind == "class":
            return self.ancestors(symbol)
        if symbol and symbol.kind == "external" and (standard := standard_class(symbol)):
            return standard_line(standard)
        return [Ancestor(str(symbol or reference).replace(":", ".")), *standard_line(object)]


def _with_reason(answer: Answer, undecided: Answer | None) -> Answer:
    """An unread base that comes earlier may define it too, which matters only where there is a signature."""
    if undecided and any(symbol.kind != "value" for symbol in answer.symbols):
        return answer._replace(reason=undecided.reason)
    return answer
