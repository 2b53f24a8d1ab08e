"""What is known at one point of a plugin: the meaning of its names, and what it takes to get there."""

import ast
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import NamedTuple

from mlu_patcher.convert.plugins.plugin import Module
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.imports import Origin
from mlu_patcher.pycode.syntax import dotted, text_of

COMPUTED = "?"  # In a dotted name, a part that only running the plugin would tell.
SOME_MODULE = f"vllm.{COMPUTED}"


class Unconvertible(Exception):
    """A site that has to stay as it is. The message says why."""


class Failure(Enum):
    """Why a statement may end in an error."""

    RAISED = auto()  # By a `raise` or an `assert` of the plugin's.
    PROBE = auto()  # It asks the machine or another package for something that may not be there.


class Condition(NamedTuple):
    """A test that must be true, or with `imports` a package that a `try` needs."""

    module: Module
    test: str = ""
    imports: str = ""
    local_imports: tuple[tuple[str, Origin], ...] = ()  # Those of the function that the test is in.
    statement: str = ""  # An import of a part of that package, which some of its releases may lack.

    def parse(self) -> ast.expr:
        return ast.parse(self.test, mode="eval").body


class Unit(NamedTuple):
    """Code that runs as one: a module's top level, or a function with what is known of its arguments."""

    module: Module
    function: syntax.Function | None = None
    literals: tuple[tuple[str, str], ...] = ()  # Parameters, each with the source of its value.
    objects: tuple[tuple[str, str], ...] = ()  # Parameters, each with the full name of something of vLLM's.


@dataclass(frozen=True)
class Context:
    unit: Unit
    aliases: dict[str, str] = field(default_factory=dict)  # What each name stands for, as a full dotted name.
    constants: dict[str, ast.expr] = field(default_factory=dict)  # What each name was last assigned.
    local_names: frozenset[str] = frozenset()
    local_imports: dict[str, Origin] = field(default_factory=dict)
    defined: set[str] = field(default_factory=set)  # What a `def` or a `class` has bound, in any branch.
    conditions: tuple[Condition, ...] = ()
    obstacle: str = ""  # Why source does not show when this point is reached.
    is_dead: bool = False  # It is never reached.
    is_forgiving: bool = False  # An import that fails here is caught.
    caught: frozenset[Failure] = frozenset()  # By the `try` blocks around this point.
    may_fail: tuple[tuple[Failure, int], ...] = ()  # Earlier lines, whose errors code further out may catch.
    imported: tuple[str, ...] = ()  # The imports that must have worked for this point to be reached.

    @classmethod
    def at_top_of(cls, module: Module) -> "Context":
        """With no more than the module's imports."""
        origins = module.origins.items()
        return cls(Unit(module), {name: name if name == one.package else one.full_name for name, one in origins})

    @property
    def unknown_locals(self) -> frozenset[str]:
        """The local names whose meaning is not known."""
        return self.local_names.difference(self.aliases)

    def obstructed(self, obstacle: str) -> "Context":
        """The same context with an obstacle. The outermost one is the one to report."""
        return replace(self, obstacle=self.obstacle or obstacle)

    def past(self, failures: set[Failure], line: int) -> "Context":
        """The context after a line that may fail in these ways."""
        if failures & self.caught:
            return self.obstructed(f"it runs only if line {line} raises no error")
        new = failures.difference(failure for failure, _ in self.may_fail)
        return replace(self, may_fail=(*self.may_fail, *((failure, line) for failure in new))) if new else self

    def has_other_value(self, name: str) -> bool:
        """Whether a name holds something that came from no import. None only stands for an import that is absent."""
        if name in self.aliases:
            return False
        if value := self.constants.get(name):
            return not isinstance(value, ast.Constant) or value.value is not None
        return name in self.defined

    def forget(self, name: str) -> None:
        self.aliases.pop(name, None)
        self.constants.pop(name, None)

    def snapshot(self) -> "Context":
        """With the names as they are now, since later statements go on to change them."""
        return replace(
            self, aliases=dict(self.aliases), constants=dict(self.constants), local_imports=dict(self.local_imports)
        )

    def full_name(self, node: ast.expr) -> str | None:
        """The dotted name of what an expression stands for, if that came from an import."""
        if isinstance(node, ast.Name):
            return self.aliases.get(node.id)
        if isinstance(node, ast.Attribute):
            return self._member(node.value, node.attr)
        if isinstance(node, ast.Subscript) and self.full_name(node.value) == "sys.modules":
            return self.text(node.slice) or SOME_MODULE
        if isinstance(node, ast.Call) and node.args:
            return self._full_name_of_call(node)
        return None

    def _full_name_of_call(self, call: ast.Call) -> str | None:
        if self.full_name(call.func) in ("importlib.import_module", "sys.modules.get"):
            name = self.text(call.args[0]) or SOME_MODULE
            return self._absolute(name, call) if name.startswith(".") else name
        if dotted(call.func) == "__import__":
            name = self.text(call.args[0]) or SOME_MODULE
            return name if len(call.args) > 3 or call.keywords or name == SOME_MODULE else name.partition(".")[0]
        if dotted(call.func) == "getattr" and len(call.args) > 1:
            return self._member(call.args[0], self.text(call.args[1]) or COMPUTED)
        return None

    def _absolute(self, name: str, call: ast.Call) -> str:
        given = next(iter([*call.args[1:], *(keyword.value for keyword in call.keywords)]), None)
        package = (self.text(given) if given else None) or self.unit.module.package
        rest = name.lstrip(".")
        return syntax.absolute_module(ast.ImportFrom(rest, [], len(name) - len(rest)), package)

    def _member(self, owner: ast.expr, name: str) -> str | None:
        owner_name = self.full_name(owner)
        return f"{owner_name}.{name}" if owner_name else None

    def text(self, node: ast.expr) -> str | None:
        """The string that an expression is: a literal, a name for one, or such strings put together."""
        if isinstance(node, ast.Name):
            own_names = {"__name__": self.unit.module.name, "__package__": self.unit.module.package}
            return own_names.get(node.id) or text_of(self.constants.get(node.id))
        if isinstance(node, ast.FormattedValue) and node.conversion == -1 and not node.format_spec:
            return self.text(node.value)
        if isinstance(node, ast.JoinedStr):
            return self._joined(node.values)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            return self._joined([node.left, node.right])
        return text_of(node)

    def _joined(self, parts: list[ast.expr]) -> str | None:
        texts = [self.text(part) for part in parts]
        return None if None in texts else "".join(filter(None, texts))

    def is_vllms(self, node: ast.expr) -> bool:
        """Whether the expression is something of vLLM's, or the dotted name of that."""
        return f"{self.full_name(node)}.".startswith("vllm.") or (self.text(node) or "").startswith("vllm.")


def names_in(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
