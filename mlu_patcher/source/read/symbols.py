"""The answers that the resolver gives."""

from typing import Literal, NamedTuple

from mlu_patcher.manifest.fit import Binding, Flavour, Shape
from mlu_patcher.source.read.outline import Definition
from mlu_patcher.source.read.syntax import last_name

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
    names = [last_name(decorator) for decorator in definition.decorators]
    flavour: Flavour = "plain"
    if definition.flags[:1] in (["async"], ["async generator"]):
        flavour = "async" if definition.flags[0] == "async" else "async generator"
    is_validator = bool({"field_validator", "model_validator"} & set(names))
    names += ["classmethod"] * (is_validator and definition.parameters[:1] == [["cls", "either", False]])
    return Shape(
        definition.signature,
        next((_MANAGERS[name] for name in names if name in _MANAGERS), flavour),
        next((_BINDINGS[name] for name in names if name in _BINDINGS), _IMPLICIT.get(definition.name)),
    )
