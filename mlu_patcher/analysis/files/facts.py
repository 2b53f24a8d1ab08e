"""What one pass over a file learns, in a form that can be cached.

Lines count from 1. Columns count UTF-8 bytes from 0, as `ast` does. A `scope` is the line of the function whose own
import binds a name, or 0 for a name of the module. A `chain` is a dotted name. It starts with a word such as `/vllm/a`
where the code gets that module by its name.
"""

import ast
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from mlu_patcher.pycode.syntax import dotted, last_name

Span = Sequence[int]  # The first line and column, and the last line and the column after the end.


class Import(NamedTuple):
    """One name that an import statement binds."""

    line: int
    column: int
    module: str
    name: str  # Empty for `import module`.
    alias: str
    scope: int
    statement: Span
    binds_root: bool = False  # `import a.b` binds `a`.
    relative: str = ""  # The module as it is written, if that starts with a dot.

    @property
    def full_name(self) -> str:
        return f"{self.module}.{self.name}" if self.name else self.module

    @property
    def path(self) -> tuple[str, ...]:
        """What it needs to find in the module."""
        return (self.name,) if self.name not in ("", "*") else ()


class Use(NamedTuple):
    """A dotted name that is read, or assigned to."""

    line: int
    column: int
    chain: str
    scope: int
    is_write: bool = False
    value: str = ""  # What is assigned, if that is a dotted name too.
    has_default: bool = False  # It is read by a `getattr` that does not fail.


class Quote(NamedTuple):
    """A string that is a dotted name in vLLM, or such a name in a quoted annotation."""

    line: int
    column: int
    text: str


StringUse = Literal["variable", "read variable", "flag", "own flag", "operator", "remote method", ""]


class NameInString(NamedTuple):
    """A string that is one word, or a flag in a string."""

    line: int
    column: int
    text: str
    use: StringUse  # What the code sets, passes, defines, registers or calls by it, if it shows that.


class Assignment(NamedTuple):
    """A function that is assigned to an attribute of a variable's object, or any `setattr` with a computed name."""

    line: int
    column: int
    owner: str  # A chain, or empty for another expression.
    name: str  # Empty if it is computed.
    owner_type: str  # The chain in the variable's annotation, or that of the call which made it.
    scope: int  # Of `owner_type` for a variable, else of `owner`.
    is_variable: bool  # Else `owner` starts with a name of the module's, or with an import.


class Call(NamedTuple):
    """A call of a dotted name. In a method, that may start with `self` or `super()`."""

    line: int
    column: int
    chain: str
    scope: int
    class_line: int  # The first line of the class that `self` or `super()` refers to, else 0.
    positional: list[str]  # The last name of each argument, "" for other expressions, and "*" where it unpacks.
    keywords: list[str]  # "**" where it unpacks.
    unpacked: Sequence[str] = ()  # Keywords that a `**` is known to give.

    @classmethod
    def of(cls, node: ast.Call, chain: str = "", scope: int = 0, class_line: int = 0) -> "Call":
        positional = ["*" if isinstance(one, ast.Starred) else last_name(dotted(one) or "") for one in node.args]
        keywords = [keyword.arg or "**" for keyword in node.keywords]
        return cls(node.lineno, node.col_offset, chain, scope, class_line, positional, keywords)


class Block(NamedTuple):
    """A function or a class."""

    kind: Literal["function", "class"]
    path: list[str]  # With the functions and classes around it.
    first_line: int  # Counting decorators.
    line: int
    body_line: int  # 0 if the body starts on a line of the heading.
    last_line: int
    is_local: bool  # Somewhere inside a function.
    receiver_end: Span  # For a function outside a class: where its first parameter ends, if that has no annotation.
    body: Span

    def holds_any(self, lines: Iterable[int]) -> bool:
        return any(self.first_line <= line <= self.last_line for line in lines)


class Region(NamedTuple):
    """Code that runs only under a condition."""

    kind: Literal["if", "unless", "try", "except", "else"]  # An `else` is that of a `try`.
    span: Span
    text: str  # The test, with the module's constants written out; or the exceptions that are caught.
    about: Span  # Where the test is; or the body of the `try`.

    @property
    def caught(self) -> set[str]:
        return set(re.findall(r"\w+", self.text))


@dataclass
class Facts:
    imports: list[Import] = field(default_factory=list)
    imports_by_name: list[Import] = field(default_factory=list)  # What `import_module` is given as a literal.
    uses: list[Use] = field(default_factory=list)
    reads: list[Use] = field(default_factory=list)  # The bare names that may lead to more of the project's code.
    mocks: list[Use] = field(default_factory=list)  # What `mock.patch` and its kin put a given object in place of.
    tested_types: list[Use] = field(default_factory=list)  # By `isinstance` and `issubclass`.
    quotes: list[Quote] = field(default_factory=list)
    strings: list[NameInString] = field(default_factory=list)
    assignments: list[Assignment] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    method_calls: list[Call] = field(default_factory=list)  # On a variable of a stated class, as if on that class.
    blocks: list[Block] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    unevaluated: list[Span] = field(default_factory=list)  # For type checkers, or for running the file as a script.
    attributes: list[tuple[str, str]] = field(default_factory=list)  # Read, each after its object's last name.
    stored: list[str] = field(default_factory=list)  # The attributes that it sets, on anything.
    supplied_modules: list[str] = field(default_factory=list)  # What it puts into `sys.modules`.
    constants: dict[str, str] = field(default_factory=dict)  # What `name` or `name()` is, if a test could use it.
    names: list[str] = field(default_factory=list)  # Those that the module binds.
    outline: dict[str, Any] | None = None  # The data of its `Scope`.
    problem: tuple[int, str] | None = None  # The line and the reason, if it could not be read.

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Facts":
        return cls(**{**data, **{name: [kind(*row) for row in data[name]] for name, kind in _ROWS.items()}})


_ROWS: dict[str, Any] = {
    "imports": Import,
    "imports_by_name": Import,
    "uses": Use,
    "reads": Use,
    "mocks": Use,
    "tested_types": Use,
    "quotes": Quote,
    "strings": NameInString,
    "assignments": Assignment,
    "calls": Call,
    "method_calls": Call,
    "blocks": Block,
    "regions": Region,
}


def word_for_module(module: str) -> str:
    return "/" + module.replace(".", "/")


def module_in_word(word: str) -> str | None:
    return word[1:].replace("/", ".") if word.startswith("/") else None


def holds(span: Span, line: int, column: int) -> bool:
    return (span[0], span[1]) <= (line, column) < (span[2], span[3])
