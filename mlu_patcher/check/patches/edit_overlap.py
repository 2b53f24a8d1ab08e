"""Whether upstream has come to contain an edit, as it does a backported fix.

To call an edit obsolete by mistake loses a fix, and to keep one by mistake makes it twice. So the change must be there
with its neighbours, and the same code in another place is left for a person to settle.
"""

import ast
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import NamedTuple

from mlu_patcher.analysis import code
from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.release import Release
from mlu_patcher.edits import matching
from mlu_patcher.edits.engine import editor_for
from mlu_patcher.edits.places import statements
from mlu_patcher.edits.places.base import Search, Unfit
from mlu_patcher.edits.places.headers import clauses_of
from mlu_patcher.manifest.codes import PATCH_CODES
from mlu_patcher.manifest.names import Reference, Target
from mlu_patcher.manifest.patch import Edit, Patch
from mlu_patcher.pycode import snippets, syntax
from mlu_patcher.pycode.scopes import global_names
from mlu_patcher.pycode.shapes import Shapes
from mlu_patcher.pycode.text import Source


class Overlap(NamedTuple):
    """How upstream's changes since the baseline bear on a patch's edits."""

    contained: list[Edit]
    gained_elsewhere: list[Edit]  # Upstream has gained their new code, but not in their place.
    shared_variables: list[str]  # The new code assigns to them, and now upstream does too.


class _CodeLine(NamedTuple):
    """A simple statement, a header, or an item of a table."""

    depth: int
    code: Hashable
    is_in_function: bool = False  # Its header and decorators count.


def overlap_of(patch: Patch, target: Target, release: Release, baseline: Release) -> Overlap:
    """`target` is where the patch's own is in the workspace."""
    then, now = baseline.resolver.text(patch.target.module), release.resolver.text(target.module)
    # Only the names that are the patch's own stay in `using`.
    own = tuple(one for one in patch.using if not _means_the_same(*one, patch, target.module, release))
    edits = ascii([own, *(edit.meaning for edit in patch.edits)])
    key = ("overlap", then, now, str(patch.target), str(target), edits)
    contained, gained_elsewhere, variables = remember(
        key, lambda: _compare(replace(patch, using=own), target, then, now)
    )
    return Overlap(
        [patch.edits[index] for index in contained], [patch.edits[index] for index in gained_elsewhere], variables
    )


def _means_the_same(name: str, reference: Reference, patch: Patch, module: str, release: Release) -> bool:
    """Whether upstream's module has a `using` name for the same thing, or for a copy that reads the same things."""
    resolver = release.resolver
    ours = resolver.resolve(release.module_of(reference, patch), reference.path).symbol
    theirs = resolver.reference(module, name).symbol
    if not (ours and theirs) or str(ours) == str(theirs):
        return bool(ours and theirs)
    if not {ours.kind, theirs.kind} <= {"function", "class", "value"}:
        return False
    statement = code.statement_of(resolver.lines_of(ours))
    if statement is None or not code.same_code(resolver.lines_of(ours), resolver.lines_of(theirs)):
        return False
    return all(
        str(resolver.reference(ours.module, read).symbol) == str(resolver.reference(theirs.module, read).symbol)
        for read in global_names(statement)
    )


def _compare(patch: Patch, target: Target, then: str, now: str) -> object:
    try:
        comparison = _Comparison(patch, editor_for(then).source, editor_for(now).source, target)
    except syntax.UNPARSABLE:
        return [], [], []
    positions = list(range(len(patch.edits)))
    if comparison.contains(patch.edits):
        return positions, [], []
    contained = [index for index in positions if comparison.contains(patch.edits[index : index + 1])]
    others = [index for index in positions if index not in contained]
    gained_elsewhere = [index for index in others if comparison.has_gained(patch.edits[index])]
    return contained, gained_elsewhere, comparison.shared_variables([patch.edits[index] for index in others])


class _Comparison:
    def __init__(self, patch: Patch, then: Source, now: Source, target: Target) -> None:
        self._patch, self._shapes = patch, Shapes()
        self._then, self._now = matching.search_in(then, patch.target.path), matching.search_in(now, target.path)
        self._old, self._new = self._lines_of(self._then), self._lines_of(self._now)
        self._is_function = any(isinstance(root, syntax.Function) for root in self._then.roots)

    def contains(self, edits: Sequence[Edit]) -> bool:
        if any(re.search(rf"\b{name}\b", edit.code) for name, _ in self._patch.using for edit in edits):
            return False  # Upstream's line may look the same, and call something else.
        editor, path = editor_for(self._then.source.text), self._patch.target.path
        # With no `using`, the names stay as they are written.
        plain = replace(self._patch, edits=tuple(edits), using=(), ignore=frozenset(PATCH_CODES))
        if editor.apply(plain, compiling=False).refusal:
            return False
        edited = self._lines_of(matching.search_in(editor.source_around(path), path))
        steps = SequenceMatcher(None, self._old, edited, autojunk=False).get_opcodes()
        changes = [step[1:] for step in steps if step[0] != "equal"]
        return bool(changes) and all(self._has_change(edited, *change) for change in changes)

    def has_gained(self, edit: Edit) -> bool:
        """Whether it has more of the code that an edit adds than it had."""
        if edit.operation == "replace":  # One that upstream has made no longer matches, which is said already.
            return edit.find is not None and edit.find in edit.code and self._has_more(edit.code)
        return any(map(self._has_more, _statements_of(edit.code)))

    def shared_variables(self, edits: Sequence[Edit]) -> list[str]:
        readings = filter(None, (snippets.reading(edit.code, "statements") for edit in edits))
        assigned = {name for reading in readings for name in syntax.bound_names(reading.tree.body)}
        then, now = (
            {name for root in search.roots for name in syntax.bound_names(getattr(root, "body", ()))}
            for search in (self._then, self._now)
        )
        return sorted(assigned & (now - then))

    def _has_more(self, code: str) -> bool:
        return len(matching.places_of(self._now, code)) > len(matching.places_of(self._then, code))

    def _has_change(self, edited: list[_CodeLine], first: int, end: int, new_first: int, new_end: int) -> bool:
        """For one stretch of the old lines that the edits turn into a stretch of theirs."""
        gone, come = self._old[first:end], edited[new_first:new_end]
        if gone and self._is_still_around(gone, edited):
            return False
        if len(come) < len(gone) and self._may_be_reworded(gone, edited):
            return False
        if not come:
            wanted = [edited[new_first - 1 : new_end + 1]]
        elif not gone and not self._is_function and come[0].depth <= 1:  # A new member may stand anywhere.
            wanted = [come]
        else:
            if self._has_surplus(self._old[first - 1 : end + 1], edited):  # The place is still as it was.
                return False
            # A neighbour that upstream has repeated, as in a new branch, does not tell the place.
            sides = [(new_first - 1, edited[new_first - 1 : new_end]), (new_end, edited[new_first : new_end + 1])]
            wanted = [run for neighbour, run in sides if not self._has_surplus([edited[neighbour]], edited)]
        return any(_count(self._new, run) > _count(self._old, run) for run in wanted)

    def _may_be_reworded(self, gone: list[_CodeLine], edited: list[_CodeLine]) -> bool:
        """Any other new line may be the deleted code in other words. One in a function is no module's or class's."""
        anywhere = any(one.is_in_function for one in gone)
        new, ours = (
            Counter(one.code for one in some if anywhere or not one.is_in_function) for some in (self._new, edited)
        )
        return bool(new - ours)

    def _has_surplus(self, run: list[_CodeLine], edited: list[_CodeLine]) -> bool:
        return _count(self._new, run) > _count(edited, run)

    def _is_still_around(self, gone: list[_CodeLine], edited: list[_CodeLine]) -> bool:
        """In the target, or moved to another function of its module."""
        if any(self._has_surplus([line], edited) for line in gone):
            return True
        then, now = (self._lines_of(one._replace(roots=[one.source.tree])) for one in (self._then, self._now))
        elsewhere_then = _count(then, gone) - _count(self._old, gone)
        return _count(now, gone) - _count(self._new, gone) > elsewhere_then

    def _lines_of(self, search: Search) -> list[_CodeLine]:
        """Between a line for the start and one for the end, so that each has two neighbours."""
        lines = [_CodeLine(0, "start")]
        items = _items_of(search)
        if items is not None:
            lines += [_CodeLine(1, self._shapes.of_value(item)) for item in items]
        else:
            for root in search.roots:
                nodes = root.body if isinstance(root, ast.Module) else [root]
                lines += self._flattened(search.source, nodes, int(isinstance(root, ast.Module)))
        return [*lines, _CodeLine(0, "end")]

    def _flattened(
        self, source: Source, nodes: Sequence[ast.AST], depth: int, in_function: bool = False
    ) -> Iterator[_CodeLine]:
        for node in nodes:
            clauses, inside = list(clauses_of(source, node)), in_function or isinstance(node, syntax.Function)
            if not clauses:
                yield _CodeLine(depth, self._shapes.of(node), inside)
            yield from (
                _CodeLine(depth, ("@", self._shapes.of(one)), inside) for one in getattr(node, "decorator_list", ())
            )
            for clause in clauses:
                yield _CodeLine(depth, (clause.keyword, self._shapes.of_value(clause.parts)), inside)
                yield from self._flattened(source, clause.block, depth + 1, inside)
            if isinstance(node, ast.If) and node.orelse and clauses[-1].keyword != "else":
                yield from self._flattened(source, node.orelse, depth, inside)


def _items_of(search: Search) -> Sequence[object] | None:
    try:
        end = statements.end_of(search)
    except Unfit:
        return None
    return end.container.items if isinstance(end, statements.EndOfItems) else None


def _count(lines: list[_CodeLine], run: list[_CodeLine]) -> int:
    """How often a run of lines occurs, at any depth."""
    wanted = _relative(run)
    starts = (index for index, line in enumerate(lines) if line.code == run[0].code)
    return sum(_relative(lines[index : index + len(run)]) == wanted for index in starts)


def _relative(run: list[_CodeLine]) -> list[_CodeLine]:
    return [_CodeLine(line.depth - run[0].depth, line.code) for line in run]


def _statements_of(code: str) -> list[str]:
    """Or the code whole, if it is something else."""
    reading = snippets.reading(code, "statements")
    if reading is None or len(reading.tree.body) == 1:
        return [code]
    return [ast.unparse(node) for node in reading.tree.body if not syntax.is_text_statement(node)]
