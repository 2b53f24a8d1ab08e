"""The edits from one text of a module to another: each as small as is unambiguous, and on the innermost definition.

Each edit is tried by the code that will apply it, and the search goes on from the result, until the trees are equal.
"""

import ast
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache

from mlu_patcher.edits import matching
from mlu_patcher.edits.definitions import Path, blocks_of, definitions_of, names_defined, statements_in
from mlu_patcher.edits.deriving.differences import Differences
from mlu_patcher.edits.deriving.nesting import nesting_of, splits_a_move
from mlu_patcher.edits.deriving.proposals import Proposal
from mlu_patcher.edits.places import statements
from mlu_patcher.edits.places.base import Place, Search, Unfit
from mlu_patcher.manifest.patch import Edit
from mlu_patcher.pycode import snippets
from mlu_patcher.pycode.shapes import Shapes
from mlu_patcher.pycode.text import Source, Splice

Edits = dict[Path, list[Edit]]  # By target, in the order in which they must apply.


class Underivable(Exception):
    """No edits were found that give the new text."""


class ExactShapes(Shapes):
    """A docstring counts to the letter, since vLLM makes help texts of some."""

    def of_prose(self, text: str) -> Hashable:
        return text


def edits_by_definition(old: str, new: str) -> Edits:
    """Raises Underivable, or what the parser does."""
    found: Edits = {}
    _derive_inside_out(Source(old), Source(new), (), (), found)
    return found


def edits_of_target(old: Source, new: Source, path: Path, make_shapes: Callable[[], Shapes]) -> list[Edit]:
    """All on this one target. Nothing outside it is compared."""
    alone = [_alone(source, definitions_of(source.tree, path)) if path else source for source in (old, new)]
    return _Descent(alone[0], alone[1], path[-1:], make_shapes()).run()


def _derive_inside_out(old: Source, new: Source, path: Path, full_path: Path, found: Edits) -> Source:
    """`path` leads to the target in these sources, which may hold only that. Returns the edited source."""
    shapes, splices = ExactShapes(), []
    for name, before, after in _changed_members(old, new, path, shapes):
        inner: Edits = {}
        try:
            edited = _derive_inside_out(_alone(old, before), _alone(new, after), (name,), (*full_path, name), inner)
        except Underivable:
            continue  # It is replaced whole, by an edit of what holds it.
        found.update(inner)
        for node, result in zip(before, definitions_of(edited.tree, (name,)), strict=True):
            splices.append(Splice(*old.line_span(node), edited.text[slice(*edited.line_span(result))]))  # type: ignore[arg-type]
    descent = _Descent(Source(old.spliced(splices, drops_inner=True)) if splices else old, new, path, shapes)
    if edits := descent.run():
        found[full_path] = edits
    return descent.source


def _changed_members(
    old: Source, new: Source, path: Path, shapes: Shapes
) -> Iterator[tuple[str, list[ast.stmt], list[ast.stmt]]]:
    """The names that both define, in as many statements of the same kinds."""
    theirs = _members(new, path)
    for name, before in _members(old, path).items():
        after = theirs.get(name, [])
        if list(map(type, before)) != list(map(type, after)) or shapes.same(before, after):
            continue
        if all(_stands_alone(old, node) for node in before) and all(_stands_alone(new, node) for node in after):
            yield name, before, after


def _members(source: Source, path: Path) -> dict[str, list[ast.stmt]]:
    members: dict[str, list[ast.stmt]] = {}
    for root in definitions_of(source.tree, path):
        for node in statements_in(root.body if isinstance(root, ast.Module | ast.ClassDef) else []):
            for name in names_defined(node):
                members.setdefault(name, []).append(node)
    return members


def _stands_alone(source: Source, node: ast.stmt) -> bool:
    start, end = source.statement_span(node)
    rest = source.text[end : source.end_of_line(end)]
    return len(names_defined(node)) == 1 and source.starts_line(start) and snippets.is_blank(rest)


def _alone(source: Source, nodes: list[ast.stmt] | list[ast.AST]) -> Source:
    """A module with only these definitions, as they are indented. It is quick to parse again after each edit."""
    parts = []
    for node in nodes:
        assert isinstance(node, ast.stmt)
        text = source.text[slice(*source.line_span(node))].removesuffix("\n") + "\n"
        parts.append(f"if True:\n{text}" if text[0] in " \t" else text)
    return Source("".join(parts))


class _Descent:
    """Edits one target until it is as in the goal."""

    def __init__(self, source: Source, goal: Source, path: Path, shapes: Shapes) -> None:
        self.source, self._goal, self._path, self._shapes = source, goal, path, shapes
        self._by_text: dict[str, int] = {}
        self._wanted = definitions_of(goal.tree, path)
        self._seen = {self._shape_of(source)}
        unchanged = set(self._by_text.values()) & set(map(shapes.of, statements.all_statements(self._wanted)))
        self._nesting_of = lru_cache(maxsize=4)(lambda one: nesting_of(one, path, shapes, unchanged))

    def run(self) -> list[Edit]:
        edits: list[Edit] = []
        most_steps = 20 + len(self.source.lines) + len(self._goal.lines)
        while not self._is_goal(self.source):
            edit, self.source = self._step()
            if len(edits) > most_steps or edit in edits[-1:]:  # It is getting nowhere.
                raise Underivable
            self._seen.add(self._shape_of(self.source))
            edits.append(edit)
        return edits

    def _step(self) -> tuple[Edit, Source]:
        search = matching.search_in(self.source, self._path)
        if len(search.roots) != len(self._wanted):
            raise Underivable
        pairs = zip(search.roots, self._wanted, strict=True)
        old, new = next(pair for pair in pairs if not self._shapes.same(*pair))
        now = self._nesting_of(self.source)
        for proposal in Differences(self.source, self._goal, self._shapes).in_definition(old, new):
            try:
                step = self._attempt(proposal, search)
                if step and not splits_a_move(now, self._nesting_of(step[1]), self._nesting_of(self._goal)):
                    return step
            except (Unfit, SyntaxError):
                continue
        raise Underivable

    def _attempt(self, proposal: Proposal, search: Search) -> tuple[Edit, Source] | None:
        places = matching.places_for(search, proposal.edit)
        if not any(_is_meant(place, proposal) for place in places):
            return None
        edit = proposal.edit._replace(matches=len(places))
        result = matching.edited(search, self._path, edit, places)
        # The same change in several places is one edit, if that is all there is to do.
        is_good = self._is_goal(result) if len(places) > 1 else self._shape_of(result) not in self._seen
        return (edit, result) if is_good else None

    def _shape_of(self, source: Source) -> Hashable:
        roots = definitions_of(source.tree, self._path)
        for root in roots:
            self._recognise_statements(source, root)
        return self._shapes.of_value(roots)

    def _recognise_statements(self, source: Source, owner: ast.AST) -> None:
        """Each edit makes a new tree, nearly all of whose statements have been seen."""
        for node in (node for block in blocks_of(owner) for node in block):
            text = source.text[slice(*source.statement_span(node))]
            if text not in self._by_text:
                self._recognise_statements(source, node)
                self._by_text[text] = self._shapes.of(node)
            self._shapes.assume(node, self._by_text[text])

    def _is_goal(self, source: Source) -> bool:
        return self._shape_of(source) == self._shapes.of_value(self._wanted)


def _is_meant(place: Place, proposal: Proposal) -> bool:
    if isinstance(place, statements.EndOfBody):
        return place.last is None or proposal.end_of in place.last.block
    if isinstance(place, statements.EndOfItems):
        return place.container.node is proposal.end_of
    return place.start < proposal.span[1] and proposal.span[0] < place.end
