"""A statement as the merge sees it: what it says, and where its text is."""

import ast
import re
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import cached_property
from itertools import product
from typing import Any

from mlu_patcher.merge import brackets
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.scopes import all_statements
from mlu_patcher.pycode.shapes import Shapes, is_filler
from mlu_patcher.pycode.text import Source, Splice, indent_of, lines_inside_data

_EXITS = (ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom, ast.Raise)
_MAY_PASS_AN_ASSERT = (ast.Assert, ast.Assign, ast.AnnAssign)
_SHARED_NUMBERS = Shapes()  # So that the keys of any two sides can be compared.
_SHARING_A_TEST = 0.8  # How alike that makes two headings.
_ORDER_DOES_NOT_MATTER = ("logger",)  # What is called on these changes nothing.


class Side:
    """One of the three texts of a merge."""

    def __init__(self, text: str, tree: ast.Module | None = None) -> None:
        self.source = Source(text, tree)
        self._shapes = Shapes(with_filler=False, like=_SHARED_NUMBERS)

    def key_of(self, node: object) -> Hashable:
        """Docstrings, marker strings and `pass` do not count."""
        return self._shapes.of_value(node)

    def definition_at(self, first_line: int) -> "Statement":
        holders: list[ast.AST] = [self.source.tree]
        for node in (node for holder in holders for node in syntax.statements_in(holder)):
            if isinstance(node, syntax.Defining) and syntax.first_line(node) <= first_line <= (node.end_lineno or 0):
                if syntax.first_line(node) == first_line:
                    return Statement(self, node)
                holders.append(node)
        raise SyntaxError(f"no definition starts in line {first_line}")

    @cached_property
    def step(self) -> str:
        """One level of its indentation."""
        indented = (node.body[0] for node in all_statements(self.source.tree) if isinstance(node, syntax.Function))
        for statement in indented:
            start = self.source.statement_span(statement)[0]
            if self.source.starts_line(start):
                outer = self.source.indent_at(self.source.span(self.source.parent(statement))[0])
                return self.source.indent_at(start).removeprefix(outer)
        return "    "

    @cached_property
    def inside_data(self) -> set[int]:
        return lines_inside_data(self.source)


class Statement:
    """With a `name`, it is a definition that is merged by itself, and only marks a place here."""

    def __init__(self, side: Side, node: Any, name: str = "") -> None:
        """The node may also be the whole module."""
        self.side, self.source, self.node, self.name = side, side.source, node, name
        is_module = isinstance(node, ast.Module)
        self.start, self.end = (0, len(self.source.text)) if is_module else self.source.statement_span(node)
        self.indent = "" if is_module else self.source.indent_at(self.start)

    @property
    def key(self) -> Hashable:
        return self.name or self.side.key_of(self.node)

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def excerpt(self) -> str:
        return brackets.excerpt_of(self.source.text[slice(*self.heading_span)])

    @cached_property
    def heading_span(self) -> tuple[int, int]:
        """All of a simple statement. Of another, what lies between its decorators and its colon."""
        inner = getattr(self.node, "body", None) or [case.pattern for case in getattr(self.node, "cases", ())]
        if not inner:
            return self.start, self.end
        start = self.source.span(self.node)[0]
        end = (self.source.statement_span if isinstance(inner[0], ast.stmt) else self.source.span)(inner[0])[0]
        colons = [part for part in brackets.parse(self.source.text[start:end]).parts if part.text == ":"]
        return start, start + colons[-1].start

    @property
    def is_compound(self) -> bool:
        return self.heading_span != (self.start, self.end)

    @property
    def rest_of_line(self) -> str:
        return self.source.text[self.end : self.source.end_of_line(self.end)]

    @property
    def has_its_lines(self) -> bool:
        """As opposed to sharing one with a heading, or with another statement."""
        return self.source.starts_line(self.start) and self.rest_of_line.strip()[:1] in ("", "#")

    def is_written_like(self, other: "Statement") -> bool:
        """With the same layout and comments, however far it is indented."""
        return self.key == other.key and self.text == other.text_for(self, other.start, other.end)

    def text_for(self, place: "Statement", start: int, end: int) -> str:
        """A part of its text, indented to stand where `place` does. The first line is taken as it is."""
        first, *others = self.source.text[start:end].split("\n")
        lines = [first]
        for number, line in enumerate(others, self.source.line_at(start) + 1):
            if line.strip() and line.startswith(self.indent) and number not in self.side.inside_data:
                deeper = indent_of(line).removeprefix(self.indent).replace(self.side.step, place.side.step)
                line = place.indent + deeper + line.lstrip()
            lines.append(line)
        return "\n".join(lines)

    @property
    def lines(self) -> str:
        """With its margin, and the comment on its last line."""
        return self.source.text[self.source.start_of_line(self.start) : self.source.end_of_line(self.end)]

    def spliced(self, splices: Sequence[Splice]) -> "Statement":
        """A module or a definition with these changes. The definition then stands alone."""
        if not splices:
            return self
        text = self.source.spliced(splices)
        if isinstance(self.node, ast.Module):
            return whole_module(text)
        after_it = len(self.source.text) - min(self.source.end_of_line(self.end) + 1, len(self.source.text))
        return standing_alone(text[self.source.start_of_line(self.start) : len(text) - after_it].rstrip("\n"))

    def lines_above(self) -> list[str]:
        """The comments and blank lines, top first."""
        above = self.source.lines[: syntax.first_line(self.node) - 1]
        count = next((n for n, line in enumerate(reversed(above)) if not _is_comment_or_blank(line)), len(above))
        return above[len(above) - count :] if count < len(above) else []

    @cached_property
    def words(self) -> list[str]:
        return brackets.words_in(self.text)

    @cached_property
    def heading_words(self) -> list[str]:
        return brackets.words_in(self.source.text[slice(*self.heading_span)])


def standing_alone(text: str) -> Statement:
    """A definition with its margin, and nothing around it."""
    if text[:1] in " \t":
        return Side(f"if True:\n{text}\n").definition_at(2)
    return Side(f"{text}\n").definition_at(1)


def whole_module(text: str) -> Statement:
    side = Side(text)
    return Statement(side, side.source.tree)


def plain_statements(side: Side, nodes: Sequence[ast.stmt]) -> list[Statement]:
    """Without docstrings and `pass`."""
    return [Statement(side, node) for node in nodes if not is_filler(node)]


def likeness(first: Statement, second: Statement) -> float:
    if first.name or second.name or type(first.node) is not type(second.node):
        return 0
    if isinstance(first.node, syntax.Defining):
        return float(first.node.name == getattr(second.node, "name", ""))
    targets = [sorted(_assigned(one.node)) if not one.is_compound else [] for one in (first, second)]
    of_headings = SequenceMatcher(None, first.heading_words, second.heading_words, autojunk=False).ratio()
    if targets[0] and targets[0] == targets[1]:
        return (1 + of_headings) / 2
    if targets[0] and targets[1] and not set(targets[0]) & set(targets[1]):
        return of_headings - 0.3  # Runs of like assignments are common, and each is another statement.
    if not first.is_compound:
        return (1 + of_headings) / 2 if isinstance(first.node, ast.Return) else of_headings
    if _tests(first) & _tests(second):  # A branch may have come or gone before it.
        of_headings = max(of_headings, _SHARING_A_TEST)
    of_whole = SequenceMatcher(None, first.words, second.words, autojunk=False).quick_ratio()
    return (of_headings + of_whole) / 2


def _tests(statement: Statement) -> set[Hashable]:
    """Those of an `if` and of its `elif`s."""
    tests, node = set(), statement.node
    while isinstance(node, ast.If):
        tests.add(statement.side.key_of(node.test))
        node = elif_of(node)
    return tests


def elif_of(node: ast.AST) -> ast.If | None:
    """The tree has it as an `if` beneath `else`, and only its column tells the two apart."""
    first = node.orelse[0] if isinstance(node, ast.If) and node.orelse else None
    return first if isinstance(first, ast.If) and first.col_offset == getattr(node, "col_offset", 0) else None


def can_swap(first: Statement, second: Statement) -> bool:
    """Whether it makes no difference which of them runs first, as far as their names tell."""
    if isinstance(first.node, syntax.Defining) or isinstance(second.node, syntax.Defining):
        return getattr(first.node, "name", "") != getattr(second.node, "name", "")
    nodes = [list(syntax.walk_scope([one.node])) for one in (first, second)]
    if any(isinstance(node, _EXITS) for node in [*nodes[0], *nodes[1]]):
        return False
    asserts = any(isinstance(node, ast.Assert) for node in [*nodes[0], *nodes[1]])
    if asserts and not all(isinstance(one.node, _MAY_PASS_AN_ASSERT) for one in (first, second)):
        return False
    mentioned = [set(_whole_names(some)) for some in nodes]
    changed = [{*_assigned(one.node), *_receivers(some)} for one, some in zip((first, second), nodes, strict=True)]
    pairs = [*product(changed[0], mentioned[1]), *product(changed[1], mentioned[0])]
    return not any(f"{one}.".startswith(f"{other}.") or other.startswith(f"{one}.") for one, other in pairs)


def _whole_names(nodes: list[ast.AST]) -> Iterator[str]:
    """`a.b`, and not the `a` in it."""
    inner = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    return filter(None, (syntax.dotted(node) for node in nodes if node not in inner))


def _assigned(statement: ast.stmt) -> Iterator[str]:
    for node in syntax.walk_scope([statement]):
        if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            yield from filter(None, [syntax.dotted(node.value if isinstance(node, ast.Subscript) else node)])
        elif isinstance(node, ast.alias):
            yield node.asname or node.name


def _receivers(nodes: list[ast.AST]) -> Iterator[str]:
    """The objects on which a method is called for its effect."""
    for node in nodes:
        match node:
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=receiver))):
                if (name := syntax.dotted(receiver)) and name not in _ORDER_DOES_NOT_MATTER:
                    yield name


def _is_comment_or_blank(line: str) -> bool:
    return bool(re.fullmatch(r"\s*(#(?!.*(\"\"\"|''')).*)?\n", line))
