"""A statement as the merge sees it: what it says, where its text is, and the blocks beneath it."""

import ast
import re
from collections.abc import Hashable, Iterator
from difflib import SequenceMatcher
from functools import cached_property
from itertools import product
from typing import Any

from mlu_patcher import syntax
from mlu_patcher.authoring.upgrading.merge import brackets
from mlu_patcher.editing.text import Source, lines_inside_data

_EXITS = (ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom, ast.Raise, ast.Assert)
_ORDER_DOES_NOT_MATTER = ("logger",)  # What is called on these changes nothing.


class Side:
    """One of the three texts of a merge."""

    def __init__(self, text: str) -> None:
        self.source = Source(text)
        self._keys: dict[ast.AST, Hashable] = {}

    def key_of(self, node: object) -> Hashable:
        """Docstrings, marker strings and `pass` do not count."""
        if isinstance(node, list):
            return tuple(self.key_of(one) for one in node if not is_filler(one))
        if not isinstance(node, ast.AST):
            return repr(node)
        if node not in self._keys:
            fields = (getattr(node, name, None) for name in node._fields if name not in ("kind", "ctx"))
            self._keys[node] = (type(node).__name__, *map(self.key_of, fields))
        return self._keys[node]

    def definition_at(self, first_line: int) -> "Statement":
        waiting: list[ast.AST] = [self.source.tree]
        while True:
            node = waiting.pop()
            if isinstance(node, syntax.Defining) and syntax.first_line(node) == first_line:
                return Statement(self, node)
            inner = (one for one in ast.iter_child_nodes(node) if not isinstance(one, ast.expr))
            waiting += [one for one in inner if getattr(one, "end_lineno", first_line) >= first_line]

    def moved(self, start: int, end: int, old_indent: str, new_indent: str) -> str:
        """A part of the text, for another depth. Its first line is taken as it is."""
        lines = self.source.text[start:end].split("\n")
        for offset, number in enumerate(
            range(self.source.line_at(start) + 1, self.source.line_at(start) + len(lines)), 1
        ):
            if lines[offset].strip() and lines[offset].startswith(old_indent) and number not in self._inside_data:
                lines[offset] = new_indent + lines[offset].removeprefix(old_indent)
        return "\n".join(lines)

    @cached_property
    def _inside_data(self) -> set[int]:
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

    @cached_property
    def blocks(self) -> dict[Hashable, list[ast.stmt]]:
        """By a label that is the same in each side that has the block."""
        node = self.node
        found: dict[Hashable, list[ast.stmt]] = {
            part: getattr(node, part, []) for part in ("body", "orelse", "finalbody")
        }
        if isinstance(node, ast.If) and node.orelse and self.source.source(node.orelse[0]).startswith("elif"):
            found["elif"] = found.pop("orelse")
        for handler in getattr(node, "handlers", ()):
            found["except", self.side.key_of(handler.type), handler.name] = handler.body
        for case in getattr(node, "cases", ()):
            found["case", self.side.key_of(case.pattern), self.side.key_of(case.guard)] = case.body
        return {label: block for label, block in found.items() if block}

    @property
    def has_its_lines(self) -> bool:
        """As opposed to sharing one with a heading, or with another statement."""
        rest = self.source.text[self.end : self.source.end_of_line(self.end)].strip()
        return self.source.starts_line(self.start) and rest[:1] in ("", "#")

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


def likeness(first: Statement, second: Statement) -> float:
    if first.name or second.name or type(first.node) is not type(second.node):
        return 0
    if isinstance(first.node, syntax.Defining):
        return float(first.node.name == getattr(second.node, "name", ""))
    targets = [sorted(_assigned(one.node)) if not one.blocks else [] for one in (first, second)]
    of_headings = SequenceMatcher(None, first.heading_words, second.heading_words, autojunk=False).ratio()
    if targets[0] and targets[0] == targets[1]:
        return (1 + of_headings) / 2
    if targets[0] and targets[1] and not set(targets[0]) & set(targets[1]):
        return of_headings - 0.3  # Runs of like assignments are common, and each is another statement.
    if not first.blocks:
        return (1 + of_headings) / 2 if isinstance(first.node, ast.Return) else of_headings
    of_whole = SequenceMatcher(None, first.words, second.words, autojunk=False).quick_ratio()
    return (of_headings + of_whole) / 2


def can_swap(first: Statement, second: Statement) -> bool:
    """Whether it makes no difference which of them runs first, as far as their names tell."""
    if isinstance(first.node, syntax.Defining) or isinstance(second.node, syntax.Defining):
        return getattr(first.node, "name", "") != getattr(second.node, "name", "")
    nodes = [list(syntax.walk_scope([one.node])) for one in (first, second)]
    if any(isinstance(node, _EXITS) for node in [*nodes[0], *nodes[1]]):
        return False
    mentioned = [set(_whole_names(some)) for some in nodes]
    changed = [{*_assigned(one.node), *_receivers(some)} for one, some in zip((first, second), nodes, strict=True)]
    pairs = [*product(changed[0], mentioned[1]), *product(changed[1], mentioned[0])]
    return not any(f"{one}.".startswith(f"{other}.") or other.startswith(f"{one}.") for one, other in pairs)


def always_exits(node: ast.stmt) -> bool:
    if isinstance(node, ast.If):
        return bool(node.orelse) and always_exits(node.body[-1]) and always_exits(node.orelse[-1])
    return isinstance(node, ast.Return | ast.Raise | ast.Continue | ast.Break)


def _whole_names(nodes: list[ast.AST]) -> Iterator[str]:
    """`a.b`, and not the `a` in it."""
    inner = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    return filter(None, (syntax.dotted(node) for node in nodes if node not in inner))


def is_filler(node: object) -> bool:
    return isinstance(node, ast.AST) and (isinstance(node, ast.Pass) or syntax.is_text_statement(node))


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
