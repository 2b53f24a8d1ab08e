"""A header such as `if x:` or `def f(a):`, decorators, or a clause such as `else:` with its whole block."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from mlu_patcher.edits.places import base, statements
from mlu_patcher.edits.places.base import Place, Search, TextChange, Unfit
from mlu_patcher.manifest.patch import Operation
from mlu_patcher.pycode import snippets, syntax
from mlu_patcher.pycode.snippets import Reading
from mlu_patcher.pycode.text import Source, Splice

_NOT_IN_HEADER = {"body", "orelse", "finalbody", "handlers", "cases", "decorator_list", "type_comment"}
# Between a header's last expression and its colon there are no strings.
_UP_TO_COLON = re.compile(r"(?:#[^\n]*\n|[^:#])*:")
_UP_TO_NEXT_CODE = re.compile(r"(?:#[^\n]*\n|[\s;\\])*")


class ClausePlace(NamedTuple):
    """A header and the block under it."""

    keyword: str  # Tells apart the headers that have the same parts.
    parts: list[Any]
    block: list[ast.stmt]  # Empty for `match`, which has clauses under it.
    start: int
    statement: ast.stmt

    def header_end(self, source: Source) -> int:
        ends = [source.span(node)[1] for node in _placed_nodes(self.parts)]
        colon = _UP_TO_COLON.match(source.text, max(ends, default=self.start))
        assert colon is not None
        return colon.end()


@dataclass
class Header(Place):
    clause: ClausePlace

    def change(self, operation: Operation, code: str, matches: Sequence[Place]) -> TextChange:
        source, clause = self.source, self.clause
        if operation == "after":
            return self._at_start_of_block(code)
        if operation == "replace" and snippets.is_blank(code):
            raise Unfit("a header cannot be deleted without its block", "let `find` have the block too")
        start = self.start
        if operation == "before" and isinstance(clause.statement, syntax.Defining) and not _are_decorators(code):
            start = source.statement_span(clause.statement)[0]
        return base.change(source, start, self.end, operation, code)

    def unfolding(self, operation: Operation) -> list[Splice]:
        return base.unfolding(self.source, self.clause.block) if self.clause.block else []

    def _at_start_of_block(self, code: str) -> TextChange:
        """A docstring stays first, unless the new code brings one."""
        source, block = self.source, self.clause.block
        reading = snippets.reading(code, "statements")
        brings_docstring = reading is not None and any(map(syntax.is_text_statement, reading.tree.body[:1]))
        if block and syntax.is_text_statement(block[0]) and not brings_docstring:
            return base.change(source, *source.span(block[0]), "after", code)
        return base.change(source, _next_code(source, self.end), self.end, "before", code)


@dataclass
class WholeLines(Place):
    """Decorators, or a clause with its block."""

    def change(self, operation: Operation, code: str, matches: Sequence[Place]) -> TextChange:
        return base.change(self.source, self.start, self.end, operation, code)


def find(search: Search, code: str) -> Iterator[Place]:
    reading = None if snippets.reading(code, "statements") else snippets.reading(code, "clauses")
    if reading is None or len(reading.tree.body) != 1:
        return
    decorators = getattr(reading.tree.body[0], "decorator_list", [])
    own = _own_clauses(reading)
    for statement in statements.all_statements(search.roots):
        if not own:
            yield from _decorators(search, statement, decorators)
        elif isinstance(statement, ast.stmt):
            yield from _headers(search, statement, own, decorators, reading)


def clauses_of(source: Source, node: Any) -> Iterator[ClausePlace]:
    """Those of one compound statement. An `elif` is a statement of its own."""
    if not hasattr(node, "body") and not isinstance(node, ast.Match):
        return
    keyword = "elif" if statements.is_elif(source, node) else type(node).__name__
    clause = ClausePlace(keyword, _parts(node), getattr(node, "body", []), source.span(node)[0], node)
    yield clause
    for keyword, parts, block in _later_clauses(source, node):
        previous_end = source.span(clause.block[-1])[1] if clause.block else clause.header_end(source)
        clause = ClausePlace(keyword, parts, block, _next_code(source, previous_end), node)
        yield clause


def _later_clauses(source: Source, node: Any) -> Iterator[tuple[str, list[Any], list[ast.stmt]]]:
    for inner in [*getattr(node, "handlers", ()), *getattr(node, "cases", ())]:
        yield type(inner).__name__, _parts(inner), inner.body
    if getattr(node, "orelse", None) and not statements.is_elif(source, node.orelse[0]):
        yield "else", [], node.orelse
    if getattr(node, "finalbody", None):
        yield "finally", [], node.finalbody


def _parts(node: ast.AST) -> list[Any]:
    return [value for name, value in ast.iter_fields(node) if name not in _NOT_IN_HEADER]


def _placed_nodes(value: object) -> Iterator[ast.AST]:
    """The outermost nodes that have a position."""
    if isinstance(value, list):
        for member in value:
            yield from _placed_nodes(member)
    elif isinstance(value, ast.AST):
        yield from [value] if hasattr(value, "lineno") else _placed_nodes(list(ast.iter_child_nodes(value)))


def _own_clauses(reading: Reading) -> list[ClausePlace]:
    """The piece's outermost clauses, without those of its scaffold."""
    source, node = Source(reading.text, reading.tree), reading.tree.body[0]
    clauses = list(clauses_of(source, node))
    for inner in getattr(node, "orelse", [])[:1]:
        if statements.is_elif(source, inner):
            clauses += clauses_of(source, inner)
    return [clause for clause in clauses if reading.is_own_line(source.line_at(clause.start))]


def _headers(
    search: Search, statement: ast.stmt, own: list[ClausePlace], decorators: list[ast.expr], reading: Reading
) -> Iterator[Place]:
    source, wanted = search.source, own[0]
    has_block = bool(wanted.block) and reading.is_own_line(wanted.block[0].lineno)
    theirs = getattr(statement, "decorator_list", [])[-len(decorators) :] if decorators else []
    if len(own) > 1 or not search.shapes.same(theirs, decorators):
        return
    for clause in clauses_of(source, statement):
        if clause.keyword != wanted.keyword or not search.shapes.same(clause.parts, wanted.parts):
            continue
        if not has_block:
            start = source.decorator_span(theirs[0])[0] if theirs else clause.start
            yield Header(source, start, clause.header_end(source), clause)
        elif search.shapes.same(clause.block, wanted.block):
            yield WholeLines(source, clause.start, source.span(clause.block[-1])[1])


def _decorators(search: Search, statement: ast.AST, wanted: list[ast.expr]) -> Iterator[Place]:
    source, theirs = search.source, getattr(statement, "decorator_list", [])
    for index in range(len(theirs) if wanted else 0):
        found = theirs[index : index + len(wanted)]
        if search.shapes.same(found, wanted):
            yield WholeLines(source, source.decorator_span(found[0])[0], source.decorator_span(found[-1])[1])


def _are_decorators(code: str) -> bool:
    reading = snippets.reading(code, "clauses")
    return reading is not None and reading.scaffold.after.startswith("\ndef") and len(reading.tree.body) == 1


def _next_code(source: Source, position: int) -> int:
    gap = _UP_TO_NEXT_CODE.match(source.text, position)
    assert gap is not None
    return gap.end()
