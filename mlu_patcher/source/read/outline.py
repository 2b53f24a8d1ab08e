"""What a module binds, in a form that is small enough to cache."""

from typing import Any, Literal, NamedTuple

from mlu_patcher.manifest.fit import Parameter, Signature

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
