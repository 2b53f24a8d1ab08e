"""Code that moves under other headers must move in one edit.

Were it deleted by one and written by another, both would still match after upstream has added to its block, and the
new statement would stay behind.
"""

import ast
from collections import Counter
from collections.abc import Hashable, Iterator

from mlu_patcher.edits.definitions import Path, definitions_of
from mlu_patcher.edits.places.headers import clauses_of
from mlu_patcher.edits.places.statements import is_elif
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.shapes import Shapes, is_filler
from mlu_patcher.pycode.text import Source

Nesting = Counter[tuple[Hashable, Hashable]]  # Each statement and header, with the headers above it.


def nesting_of(source: Source, path: Path, shapes: Shapes, unchanged: set[int]) -> Nesting:
    """Without the functions and classes whose shapes are `unchanged`, which are most of a module."""

    def walk(block: list[ast.stmt], scope: Path, above: Hashable) -> Iterator[tuple[Hashable, Hashable]]:
        for node in block:
            if isinstance(node, syntax.Defining):
                if shapes.of(node) not in unchanged:
                    yield from walk(node.body, (*scope, node.name), ())
            elif clauses := list(clauses_of(source, node)):
                for clause in clauses:
                    header = shapes.of_value(clause.parts)
                    yield from [((scope, header), above)] if header else []  # One `else:` is like any other.
                    yield from walk(clause.block, scope, (above, clause.keyword, header))
                yield from walk([one for one in getattr(node, "orelse", []) if is_elif(source, one)], scope, above)
            elif not is_filler(node):
                yield from (((scope, shapes.of_value(part)), above) for part in (node, *_subject_of(node)))

    roots = definitions_of(source.tree, path) if path else source.tree.body
    return Counter(walk([root for root in roots if isinstance(root, ast.stmt)], (), ()))


def splits_a_move(before: Nesting, after: Nesting, goal: Nesting) -> bool:
    """Whether an edit removes code that a later one must bring back elsewhere, or the reverse."""
    moving = {code for code, _ in before - goal} & {code for code, _ in goal - before}
    had, has, wanted = (Counter(code for code, _ in one.elements()) for one in (before, after, goal))
    return any(not min(had[code], wanted[code]) <= has[code] <= max(had[code], wanted[code]) for code in moving)


def _subject_of(node: ast.stmt) -> list[ast.expr]:
    """What it assigns or calls, by which it is known if it has changed on the way."""
    match node:
        case ast.Expr(ast.Call(subject)) | ast.Assign([subject]) | ast.AnnAssign(subject) | ast.AugAssign(subject):
            return [subject]
    return []
