"""Whole statements that follow one another in a block, and the end of a target, where `append` puts its code."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mlu_patcher.edits.definitions import blocks_of, is_overload, names_defined
from mlu_patcher.edits.places import base, items
from mlu_patcher.edits.places.base import NewLines, Place, Search, TextChange, Unfit
from mlu_patcher.manifest.patch import Operation
from mlu_patcher.pycode import snippets, syntax
from mlu_patcher.pycode.text import Source, Splice

_DISPLAYS = ast.List | ast.Tuple | ast.Set | ast.Dict


@dataclass
class Statements(Place):
    block: list[ast.stmt]
    found: list[ast.stmt]

    def change(self, operation: Operation, code: str, matches: Sequence[Place]) -> TextChange:
        if operation == "replace" and snippets.is_blank(code) and self._would_empty_block(matches):
            code = f"{code}\npass".lstrip()
        return base.change(self.source, self.start, self.end, operation, code)

    def unfolding(self, operation: Operation) -> list[Splice]:
        return base.unfolding(self.source, self.block)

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


@dataclass
class EndOfBody(Place):
    last: Statements | None  # None in an empty module.

    def change(self, operation: Operation, code: str, matches: Sequence[Place]) -> TextChange:
        if self.last is None:
            return TextChange((Splice(self.end, self.end, f"\n{code}\n"),), NewLines(self.end, self.end, "after", code))
        return self.last.change("after", code, matches)

    def unfolding(self, operation: Operation) -> list[Splice]:
        return self.last.unfolding("after") if self.last else []


@dataclass
class EndOfItems(Place):
    container: items.Container

    def change(self, operation: Operation, code: str, matches: Sequence[Place]) -> TextChange:
        return self.container.appending(code)


def end_of(search: Search) -> Place:
    source, roots = search.source, [root for root in search.roots if not _is_only_declared(root)]
    if len(roots) != 1:
        advice = "use `find` with `after` to say where"
        raise Unfit(f"the target is defined {len(roots)} times, so it has no one end to `append` to", advice)
    root = roots[0]
    if isinstance(root, ast.Module | syntax.Defining):
        last = place_of(source, root.body, root.body[-1:]) if root.body else None
        position = last.end if last else len(source.text)
        return EndOfBody(source, max(position - 1, 0), position, last)
    container = items.container_of(source, _unwrapped(vars(root)["value"]))
    is_unpacked = any(isinstance(one, _DISPLAYS) for one in getattr(root, "targets", ()))
    if container is None or not container.lists_data or is_unpacked:
        message = "the target's value is no list, tuple, set, dict or `Literal`, so it has no items to `append` to"
        raise Unfit(message, "use `find` and `replace`")
    return EndOfItems(source, *source.span(container.node), container)


def names_appended(place: Place, code: str) -> list[str]:
    """What the code defines in a class or module, or its keys in a dict. Of two such, only the later would count."""
    if isinstance(place, EndOfItems):
        new = items.items_in(code, "entries") if place.container.form == "entries" else None
        return [ast.unparse(item.nodes[0]) for item in new.items if item.nodes[0]] if new else []
    reading = snippets.reading(code, "statements")
    is_in_function = isinstance(place, EndOfBody) and place.last and _is_in_function(place.last)
    if reading is None or is_in_function:
        return []
    defining = (node for node in reading.tree.body if not isinstance(node, ast.AugAssign))
    return [name for node in defining for name in names_defined(node)]


def _is_in_function(last: Statements) -> bool:
    return isinstance(last.source.parent(last.found[0]), syntax.Function)


def _is_only_declared(node: ast.AST) -> bool:
    return is_overload(node) or (isinstance(node, ast.AnnAssign) and node.value is None)


def _unwrapped(value: ast.expr) -> ast.expr:
    """The display in `frozenset({...})` or the like."""
    while isinstance(value, ast.Call) and len(value.args) == 1 and isinstance(value.args[0], _DISPLAYS | ast.Call):
        value = value.args[0]
    return value
