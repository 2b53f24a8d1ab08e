"""Whether an edited text is the old syntax tree with exactly the changes that were meant.

Edits are made in the text, to keep comments and layout, and there a comment or a lost comma can change other code.
Only the statements around the changes are compared, so the cost does not grow with the module.
"""

import ast
import copy
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from mlu_patcher.edits.places import items
from mlu_patcher.edits.places.base import NewItems, NewLines, NewNodes, TextChange
from mlu_patcher.edits.places.headers import clauses_of
from mlu_patcher.edits.places.statements import is_elif
from mlu_patcher.pycode import snippets, syntax
from mlu_patcher.pycode.shapes import Shapes
from mlu_patcher.pycode.text import Source


class _Line(NamedTuple):
    """A simple statement, a header or a decorator. With their depths, these say all that the tree does."""

    start: int
    depth: int
    code: Any


class _ChangedShapes(Shapes):
    """Reads the old tree as if it had the new nodes."""

    def __init__(self, changes: Sequence[TextChange]) -> None:
        super().__init__()
        self._new: dict[ast.AST, Any] = {}
        by_container: dict[ast.AST, list[NewItems]] = defaultdict(list)
        for meaning in (change.meaning for change in changes):
            if isinstance(meaning, NewNodes):
                self._new.update(meaning.nodes)
            elif isinstance(meaning, NewItems):
                by_container[meaning.container].append(meaning)
        for node, meanings in by_container.items():
            members = list(meanings[0].old)
            for meaning in sorted(meanings, key=lambda one: one.first, reverse=True):
                members[meaning.first : meaning.end] = meaning.new
            if isinstance(node, syntax.Function):
                self._new[node.args] = tuple(members)
            else:
                self._new[node] = _with_items(node, members)

    def describe(self, node: ast.AST) -> Hashable:
        new = self._new.get(node, node)
        if isinstance(new, ast.arguments):
            new = items.parameters_of(new)
        if not isinstance(new, ast.AST):
            return self.of_value(new)
        if isinstance(new, ast.Subscript):  # A comma after a lone index is left to the text.
            index = self._new.get(new.slice, new.slice)
            return ast.Subscript, self.of(new.value), self.of_value(_unpacked(index))
        return super().describe(new)

    def of_value(self, value: object) -> Hashable:
        if isinstance(value, list) and value and isinstance(value[0], ast.withitem):
            value = [new for old in value for new in self._new.get(old, [old])]
        return super().of_value(value)


def is_as_intended(old: Source, new: Source, changes: Sequence[TextChange]) -> bool:
    meanings = dict.fromkeys(change.meaning for change in changes if isinstance(change.meaning, NewLines))
    splices = [splice for change in changes for splice in change.splices]
    spans = [(one.start, one.end) for one in meanings] + [(one.start, one.end) for one in splices]
    if not spans:
        return True
    start, end = old.start_of_line(min(spans)[0]), old.end_of_line(max(end for _, end in spans))
    shapes = _ChangedShapes(changes)
    intended = _lines_between(old, start, end, shapes)
    for meaning in sorted(meanings, reverse=True):
        _put_lines(intended, meaning, shapes)
    found = _lines_between(new, start, end + len(new.text) - len(old.text), shapes)
    return [line[1:] for line in intended] == [line[1:] for line in found]


def _put_lines(lines: list[_Line], meaning: NewLines, shapes: Shapes) -> None:
    first = sum(line.start < meaning.start for line in lines)
    end = sum(line.start < meaning.end for line in lines)
    depth = lines[first].depth if first < len(lines) else 0
    new = [_Line(meaning.end, depth + line.depth, shapes.of_value(line.code)) for line in _lines_in(meaning.code)]
    lines[end if meaning.operation == "after" else first : first if meaning.operation == "before" else end] = new


def _lines_in(code: str) -> list[_Line]:
    reading = snippets.reading(code, "statements") or snippets.reading(code, "clauses")
    if reading is None:
        return []
    source = Source(reading.text, reading.tree)
    return [line for line in _lines(source, source.tree.body, 0, 0) if reading.is_own_line(source.line_at(line.start))]


def _lines_between(source: Source, start: int, end: int, shapes: Shapes) -> list[_Line]:
    """With the next one, whose depth tells whether the code below still belongs where it did."""
    found: list[_Line] = []
    for line in _lines(source, source.tree.body, 0, start):
        if line.start > end:
            return [*found, line._replace(code=None)]
        found.append(line._replace(code=shapes.of_value(line.code)))
    return found


def _lines(source: Source, block: Sequence[ast.stmt], depth: int, start: int) -> Iterator[_Line]:
    """Those that end after `start`."""
    first_line = source.line_at(start)
    waiting = [node for node in reversed(block) if (node.end_lineno or 0) >= first_line]
    while waiting:
        node = waiting.pop()
        for decorator in getattr(node, "decorator_list", ()):
            if decorator.end_lineno >= first_line:
                yield _Line(source.decorator_span(decorator)[0], depth, ("@", decorator))
        clauses = list(clauses_of(source, node))
        if not clauses:
            yield _Line(source.span(node)[0], depth, node)
        for clause in clauses:
            if clause.header_end(source) > start:
                yield _Line(clause.start, depth, (clause.keyword, clause.parts))
            yield from _lines(source, clause.block, depth + 1, start)
        if isinstance(node, ast.If) and node.orelse and is_elif(source, node.orelse[0]):
            waiting.append(node.orelse[0])


def _with_items(container: ast.AST, members: list[items.ItemPlace]) -> ast.AST:
    new, nodes = copy.copy(container), [item.nodes[-1] for item in members]
    if isinstance(new, ast.Dict):
        new.keys, new.values = [item.nodes[0] for item in members], nodes
    elif isinstance(new, ast.Call):
        new.args = [node for node in nodes if not isinstance(node, ast.keyword)]
        new.keywords = [node for node in nodes if isinstance(node, ast.keyword)]
    elif isinstance(new, ast.Subscript):
        new.slice = nodes[0] if len(nodes) == 1 else ast.Tuple(nodes, ast.Load())
    else:
        vars(new)["elts"] = nodes
    return new


def _unpacked(index: ast.expr) -> list[ast.expr]:
    return index.elts if isinstance(index, ast.Tuple) else [index]
