"""One or more whole statements that follow one another in a block."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mlu_patcher.editing.definitions import blocks_of
from mlu_patcher.editing.places import lines
from mlu_patcher.editing.places.base import Change, Place, Search
from mlu_patcher.editing.text import Source, Splice
from mlu_patcher.manifest import snippets
from mlu_patcher.manifest.patch import Operation


@dataclass
class Statements(Place):
    block: list[ast.stmt]
    found: list[ast.stmt]

    def change(self, operation: Operation, code: str, matches: Sequence[Place]) -> Change:
        if operation == "replace" and snippets.is_blank(code) and self._would_empty_block(matches):
            code = f"{code}\npass".lstrip()
        return lines.change(self.source, self.start, self.end, operation, code)

    def unfolding(self, operation: Operation) -> list[Splice]:
        return lines.unfolding(self.source, self.block)

    def _would_empty_block(self, matches: Sequence[Place]) -> bool:
        if self.found[-1] is not self.block[-1] or self.block is self.source.tree.body:
            return False
        found = {node for place in matches if isinstance(place, Statements) for node in place.found}
        return found.issuperset(self.block)


def find(search: Search, code: str) -> Iterator[Place]:
    """A lone expression is left to `expressions`, which finds it as a statement too."""
    reading = snippets.reading(code, "statements")
    wanted = reading.tree.body if reading else []
    if not wanted or (len(wanted) == 1 and isinstance(wanted[0], ast.Expr)):
        return
    for block, candidates in _runs(search):
        for index, first in enumerate(candidates):
            if type(first) is type(wanted[0]) and search.shapes.same(first, wanted[0]):
                found = candidates[index : index + len(wanted)]
                if search.shapes.same(found, wanted):
                    yield place_of(search.source, block, found)


def place_of(source: Source, block: list[ast.stmt], found: list[ast.stmt]) -> Statements:
    return Statements(source, source.statement_span(found[0])[0], source.span(found[-1])[1], block, found)


def block_of(source: Source, statement: ast.stmt) -> list[ast.stmt]:
    return next(block for block in blocks_of(source.parent(statement)) if statement in block)


def is_elif(source: Source, node: ast.AST) -> bool:
    return isinstance(node, ast.If) and source.text.startswith("elif", source.span(node)[0])


def all_statements(roots: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """These, and the statements in them at any depth."""
    waiting = list(roots)
    while waiting:
        node = waiting.pop()
        yield node
        waiting += [inner for block in blocks_of(node) for inner in block]


def _runs(search: Search) -> Iterator[tuple[list[ast.stmt], list[ast.stmt]]]:
    """Each block, with those of its statements that are the target's."""
    for root in search.roots:
        if isinstance(root, ast.stmt):
            yield block_of(search.source, root), [root]
    for node in all_statements(search.roots):
        for block in blocks_of(node):
            if not is_elif(search.source, block[0]):
                yield block, block
