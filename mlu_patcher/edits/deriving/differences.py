"""Finding the first difference between two syntax trees, and proposing edits for it from the inside out."""

import ast
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import product
from typing import Any

from mlu_patcher.edits.definitions import blocks_of, names_defined
from mlu_patcher.edits.deriving.proposals import Proposal, Proposer, Stretch
from mlu_patcher.edits.places import statements
from mlu_patcher.edits.places.headers import ClausePlace, clauses_of
from mlu_patcher.edits.places.items import Container, ItemPlace, container_of
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.shapes import Shapes, is_filler
from mlu_patcher.pycode.text import Source

_ALIKE = 0.5
_MOST_PAIRS = 2500
_OPAQUE = ast.JoinedStr | ast.pattern  # An edit would not match a part of one reliably.


class Differences:
    """Each method proposes edits for what differs first in its own nodes. Its caller adds wider ones."""

    def __init__(self, old: Source, new: Source, shapes: Shapes) -> None:
        self.old, self.new, self.shapes = old, new, shapes
        self.propose = Proposer(old, new)

    def in_definition(self, old: Any, new: Any) -> Iterator[Proposal]:
        if isinstance(old, ast.Module):
            yield from self._in_block(old.body, new.body, None)
        else:
            yield from self._in_statement(old, new)
            yield from self.propose.for_statements([old], Stretch(0, 1), [new], None)

    def _in_block(self, old: list[ast.stmt], new: list[ast.stmt], header: ClausePlace | None) -> Iterator[Proposal]:
        old, new = (list(filter(self.shapes.counts, block)) for block in (old, new))
        mismatches = _mismatches(list(map(self.shapes.of, old)), list(map(self.shapes.of, new)))
        gone, come, is_pair = self._first_step(old, mismatches[0][0], new, mismatches[0][1])
        if is_pair:
            yield from self._in_statement(old[gone.first], new[come.first])
        for old_part, new_part in dict.fromkeys([(gone, come), *mismatches]):
            code, rest = new[slice(*new_part)], [*old[: old_part.first], *old[old_part.end :]]
            if header and old_part.first < old_part.end and _headings(code) and all(map(is_filler, rest)):
                return  # Only with its header does a `find` say that this is all of the block.
            yield from self.propose.for_statements(old, old_part, code, header)

    def _first_step(
        self, old: list[ast.stmt], gone: Stretch, new: list[ast.stmt], come: Stretch
    ) -> tuple[Stretch, Stretch, bool]:
        """A statement that has only changed, if one comes first. Or else all that comes before such a one."""
        while (gone.end - gone.first) * (come.end - come.first) in range(1, _MOST_PAIRS):
            pairs = product(range(*gone), range(*come))
            likeness, first, second = max((self._likeness(old[one], new[other]), -one, -other) for one, other in pairs)
            if likeness < _ALIKE:
                break
            if (-first, -second) == (gone.first, come.first):
                return Stretch(gone.first, gone.first + 1), Stretch(come.first, come.first + 1), True
            gone, come = Stretch(gone.first, -first), Stretch(come.first, -second)
        return gone, come, False

    def _likeness(self, old: ast.stmt, new: ast.stmt) -> float:
        if type(old) is not type(new):
            return 0
        if not all(map(self._keeps_block, _chain(self.old, old)[:1], _chain(self.new, new))):
            return 0
        first, second = _words(self.old.source(old)), _words(self.new.source(new))
        shared = 2 * (first & second).total() / ((first.total() + second.total()) or 1)
        return shared + _ALIKE if self._have_same_role(old, new) else shared

    def _keeps_block(self, old: ClausePlace, new: ClausePlace) -> bool:
        """Whether what upstream later adds under the old header belongs under the new one."""
        if isinstance(old.statement, syntax.Defining) or self._key(old) == self._key(new):
            return True
        before, after = (Counter(map(self.shapes.of, filter(self.shapes.counts, one.block))) for one in (old, new))
        is_mostly_kept = before == after or (before & after).total() > (before - after).total()
        return is_mostly_kept and _headings(old.block) == _headings(new.block)

    def _have_same_role(self, old: ast.stmt, new: ast.stmt) -> bool:
        """For two statements of one type, however much their words differ."""
        if isinstance(old, ast.Return) or (syntax.is_text_statement(old) and syntax.is_text_statement(new)):
            return True
        if names_defined(old):
            return names_defined(old) == names_defined(new)
        before, after = next(clauses_of(self.old, old), None), next(clauses_of(self.new, new), None)
        return before is not None and after is not None and self._key(before) == self._key(after)

    def _in_statement(self, old: ast.stmt, new: ast.stmt) -> Iterator[Proposal]:
        if type(old) is not type(new):
            return
        if isinstance(old, syntax.Defining) and isinstance(new, syntax.Defining):
            before, after = (list(map(self.shapes.of, node.decorator_list)) for node in (old, new))
            if before != after:
                gone, come = _mismatches(before, after)[0]
                if gone.end - gone.first == come.end - come.first == 1:
                    yield from self._in_parts(old.decorator_list[gone.first], new.decorator_list[come.first])
                yield from self.propose.for_decorators(old, gone, new.decorator_list[slice(*come)])
                return
        chains = _chain(self.old, old), _chain(self.new, new)
        yield from self._in_clauses(*chains) if chains[0] else self._in_parts(old, new)

    def _in_clauses(self, old: list[ClausePlace], new: list[ClausePlace]) -> Iterator[Proposal]:
        position = 0
        for before, after in zip(old, new, strict=False):
            if self._key(before) != self._key(after):
                break
            if not self.shapes.same(before.block, after.block):
                yield from self._in_block(before.block, after.block, before)
                return
            position += 1
        if position:
            yield from self._in_later_clauses(old[position - 1], old[position:], new[position:])
        elif old[0].keyword == new[0].keyword:
            yield from self._in_header(old[0], new[0])

    def _in_later_clauses(
        self, previous: ClausePlace, old: list[ClausePlace], new: list[ClausePlace]
    ) -> Iterator[Proposal]:
        """The first of these have different headers: one has come, one has gone, or it has changed."""
        has_come = bool(new) and self._key(new[0]) not in map(self._key, old)
        has_gone = bool(old) and self._key(old[0]) not in map(self._key, new)
        if has_come and has_gone and old[0].keyword == new[0].keyword:
            yield from self._in_header(old[0], new[0])
        elif has_come:
            yield from self.propose.for_new_clause(previous, old[0] if old else None, new[0])
        elif old:
            yield from self.propose.for_lost_clause(old[0])

    def _in_header(self, old: ClausePlace, new: ClausePlace) -> Iterator[Proposal]:
        if not self._keeps_block(old, new):
            return
        if isinstance(old.statement, syntax.Function) and not self.shapes.same(
            old.statement.args, vars(new.statement)["args"]
        ):
            yield from self._in_containers(old.statement, new.statement)
        elif (pairs := self._differing(old.parts, new.parts)) and len(pairs) == 1:
            yield from self._in_node(*pairs[0])
        yield from self.propose.for_header(old, new)

    def _in_node(self, old: ast.AST, new: ast.AST) -> Iterator[Proposal]:
        yield from self._in_parts(old, new)
        if isinstance(old, ast.expr) and isinstance(new, ast.expr):
            yield from self.propose.for_expression(old, new)

    def _in_parts(self, old: ast.AST, new: ast.AST) -> Iterator[Proposal]:
        if type(old) is not type(new) or isinstance(old, _OPAQUE):
            return
        fields = self.shapes.fields(old)
        pairs = self._differing(*([getattr(node, name, None) for name in fields] for node in (old, new)))
        is_one_line = getattr(old, "lineno", 0) == getattr(old, "end_lineno", None)
        if pairs and len(pairs) > 1 and is_one_line:  # One edit of a short line reads better than several.
            return
        callee = getattr(old, "func", None) or getattr(old, "value", None)
        if container_of(self.old, old) and not (pairs and pairs[0][0] is callee):
            yield from self._in_containers(old, new)
        elif pairs:
            yield from self._in_node(*pairs[0])

    def _in_containers(self, old_node: ast.AST, new_node: ast.AST) -> Iterator[Proposal]:
        old, new = container_of(self.old, old_node), container_of(self.new, new_node)
        if old is None or new is None or self.shapes.same(old.items, new.items):
            return
        gone, come = _mismatches(*(list(map(self.shapes.of_value, one.items)) for one in (old, new)))[0]
        gone, come, is_pair = self._first_item_step(old, gone, new, come)
        if is_pair and (pairs := self._differing(old.items[gone.first], new.items[come.first])):
            yield from self._in_node(*pairs[0])
        yield from self.propose.for_items(old, gone, new, come)

    def _first_item_step(
        self, old: Container, gone: Stretch, new: Container, come: Stretch
    ) -> tuple[Stretch, Stretch, bool]:
        """As `_first_step`. Items correspond by their keyword, key or parameter, or else by their position."""
        labels = [self._label(item) for item in new.items[slice(*come)]]
        for position in range(*gone):
            label = self._label(old.items[position])
            if label in labels and (label is not None or len(labels) == gone.end - gone.first):
                other = come.first + labels.index(label)
                if (position, other) == (gone.first, come.first):
                    return Stretch(position, position + 1), Stretch(other, other + 1), True
                return Stretch(gone.first, position), Stretch(come.first, other), False
        return gone, come, False

    def _label(self, item: ItemPlace) -> Hashable:
        first = item.nodes[0]
        if isinstance(first, ast.keyword | ast.arg):
            return first.arg
        return self.shapes.of_value(first) if len(item.nodes) > 1 else None

    def _differing(self, old: object, new: object) -> list[tuple[ast.AST, ast.AST]] | None:
        """The nodes that differ in two fields or lists of fields. None if more than such nodes differs."""
        if self.shapes.same(old, new):
            return []
        if isinstance(old, ast.AST) and isinstance(new, ast.AST):
            return [(old, new)]
        if not (isinstance(old, list | tuple) and isinstance(new, list | tuple) and len(old) == len(new)):
            return None
        found = list(map(self._differing, old, new))
        return None if None in found else [pair for pairs in found for pair in pairs or ()]

    def _key(self, clause: ClausePlace) -> Hashable:
        statement = clause.statement
        if isinstance(statement, syntax.Defining):
            fields = [name for name in self.shapes.fields(statement) if name not in ("body", "decorator_list")]
            return clause.keyword, self.shapes.of_value([getattr(statement, name, None) for name in fields])
        return clause.keyword, self.shapes.of_value(clause.parts)


def _mismatches(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[Stretch, Stretch]]:
    """For two lists that differ: from the start of their first difference to the end of each."""
    steps = [step for step in SequenceMatcher(None, old, new, autojunk=False).get_opcodes() if step[0] != "equal"]
    return [(Stretch(steps[0][1], end), Stretch(steps[0][3], new_end)) for _, _, end, _, new_end in steps]


def _headings(block: list[ast.stmt]) -> list[type]:
    """The kinds of its statements that decide when others run."""
    return [type(node) for node in block if any(blocks_of(node)) and not isinstance(node, syntax.Defining)]


def _chain(source: Source, node: ast.stmt) -> list[ClausePlace]:
    """A statement's clauses, with those of its `elif`s."""
    clauses = list(clauses_of(source, node))
    while isinstance(node, ast.If) and node.orelse and statements.is_elif(source, node.orelse[0]):
        node = node.orelse[0]
        clauses += clauses_of(source, node)
    return clauses


def _words(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", text))
