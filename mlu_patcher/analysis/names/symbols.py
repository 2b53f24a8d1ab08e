"""What a module binds, in a form that is small enough to cache, and the answers that the resolver gives."""

from typing import Any, Literal, NamedTuple

from mlu_patcher.pycode.signatures import Binding, Flavour, Parameter, Shape, Signature
from mlu_patcher.pycode.syntax import last_name

Kind = Literal[
    "function",
    "class",
    "value",
    "annotation",  # Annotated, with no value.
    "alias",  # `name = other.name`
    "import",  # `from module import name`
    "module",  # `import module`
    "external",  # Only from the resolver: it is there, in a package whose source is not read.
]
_BINDINGS: dict[str, Binding] = {
    "staticmethod": "staticmethod",
    "classmethod": "classmethod",
    "property": "property",
    "getter": "property",
    "cached_property": "cached_property",
}
_MANAGERS: dict[str, Flavour] = {"contextmanager": "context manager", "asynccontextmanager": "async context manager"}
_IMPLICIT: dict[str, Binding] = {
    "__new__": "staticmethod",
    "__init_subclass__": "classmethod",
    "__class_getitem__": "classmethod",
}


class Definition(NamedTuple):
    """One way in which a name is bound. A reference is `module:dotted.name` if it was imported, else `dotted.name`."""

    kind: Kind
    name: str
    first_line: int = 1
    last_line: int = 1
    refers: str = ""  # What an alias or import stands for; what is called to make a value.
    decorators: list[str] = []  # noqa: RUF012 - never mutated
    parameters: list[Any] = []  # noqa: RUF012
    flags: list[str] = []  # noqa: RUF012
    bases: list[str] = []  # noqa: RUF012
    members: Any = None  # A class's scope, as plain data.
    items: Any = None  # A dict's keys with their text values, or a list's texts.

    @property
    def signature(self) -> Signature:
        return Signature(Parameter(*parameter) for parameter in self.parameters)


class Scope:
    """A module's or a class's names, over plain data that is converted only when asked for."""

    def __init__(self, data: dict[str, Any]) -> None:
        self.names: dict[str, list[Any]] = data.get("names", {})
        self.conditional: list[str] = data.get("conditional", [])  # Not bound on every path.
        self.stars: list[tuple[str, int, bool]] = data.get("stars", [])  # Module, line, and whether it always runs.
        self.unknown: str | None = data.get("unknown")  # Why there may be names that are not listed.
        self.is_unread: bool = data.get("is_unread", False)  # Then `unknown` says why.
        self.lazy: dict[str, str | None] = data.get("lazy", {})  # What a module's `__getattr__` serves.
        self.lazy_tables: list[str] = data.get("lazy_tables", [])

    def get(self, name: str) -> list[Definition]:
        return [Definition(*fields) for fields in self.names.get(name, ())]


class Symbol(NamedTuple):
    """A definition and where it is. A module itself has an empty path."""

    module: str
    path: tuple[str, ...]
    definition: Definition

    def __str__(self) -> str:
        return f"{self.module}:{'.'.join(self.path)}" if self.path else self.module

    @property
    def kind(self) -> str:
        return self.definition.kind


class Answer(NamedTuple):
    """Whether a name exists and what it is, or why source cannot tell."""

    state: Literal["present", "missing", "unresolved"]
    symbols: tuple[Symbol, ...] = ()  # Several when it depends on a condition.
    reason: str = ""  # For a name that is present: why it may be something else than `symbols`.
    inherited: bool = False
    lacks_only_key: bool = False  # For an entry that is missing: its table is there, so it could be added.

    @property
    def symbol(self) -> Symbol | None:
        return self.symbols[0] if self.symbols else None


def present(*symbols: Symbol) -> Answer:
    return Answer("present", symbols)


def missing(reason: str) -> Answer:
    return Answer("missing", reason=reason)


def unresolved(reason: str) -> Answer:
    return Answer("unresolved", reason=reason)


def shape_of(definition: Definition) -> Shape:
    """How a function is called, given its decorators."""
    decorators = [last_name(decorator) for decorator in definition.decorators]
    return Shape(definition.signature, _flavour(definition, decorators), _binding(definition, decorators))


def _flavour(definition: Definition, decorators: list[str]) -> Flavour:
    for decorator in decorators:
        if decorator in _MANAGERS:
            return _MANAGERS[decorator]
    if "async generator" in definition.flags:
        return "async generator"
    return "async" if "async" in definition.flags else "plain"


def _binding(definition: Definition, decorators: list[str]) -> Binding | None:
    for decorator in decorators:
        if decorator in _BINDINGS:
            return _BINDINGS[decorator]
    is_validator = "field_validator" in decorators or "model_validator" in decorators
    if is_validator and definition.parameters[:1] == [["cls", "either", False]]:
        return "classmethod"  # Pydantic makes it one.
    return _IMPLICIT.get(definition.name)
