"""The answers that the resolver gives."""

from typing import Literal, NamedTuple

from mlu_patcher.manifest.fit import Binding, Flavour, Shape
from mlu_patcher.source.read.outline import Definition
from mlu_patcher.syntax import last_name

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
