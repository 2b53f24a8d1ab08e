"""A compound statement as a list of its clauses, so that a branch is matched with its like and not by its place."""

import ast
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property

from mlu_patcher.merge import brackets
from mlu_patcher.merge.planning import THE_SAME_ITEM, MergeConflict, MergePlan
from mlu_patcher.merge.statements import Statement, elif_of
from mlu_patcher.pycode.text import Splice

_NOT_IN_A_HEADING = ("name", "body", "orelse", "finalbody", "handlers", "cases", "decorator_list")


@dataclass(eq=False)
class Clause:
    """A heading, such as `elif x` or `for a in b`, with the block beneath it."""

    statement: Statement
    index: int
    kind: str  # `test` for both `if` and `elif`, `head` for the first clause of any other statement, or the keyword.
    heading_key: Hashable
    keyword: str  # Of a test, since that depends on its place. Otherwise empty.
    start: int
    colon: int
    end: int
    body: list[ast.stmt]

    @cached_property
    def key(self) -> Hashable:
        return self.heading_key, self.statement.side.key_of(self.body)

    @property
    def heading(self) -> str:
        return self.statement.source.text[self.start : self.colon]

    @property
    def excerpt(self) -> str:
        return brackets.excerpt_of(self.heading)

    @property
    def after_keyword(self) -> int:
        return self.start + len(self.keyword)

    @property
    def end_of_lines(self) -> int:
        """Before the last line break."""
        return self.statement.source.end_of_line(self.end)


def clauses_of(statement: Statement) -> list[Clause]:
    source, clauses = statement.source, list[Clause]()
    position = statement.heading_span[0]
    for kind, fields, body in _parts(statement.node):
        if clauses:
            tokens = brackets.parse(source.text[position : source.statement_span(body[0])[0]]).parts
            keyword = next(token for token in tokens if token.text.isidentifier())
            start, colon = position + keyword.start, position + [one for one in tokens if one.text == ":"][-1].start
        else:
            start, colon = statement.heading_span
        position = source.span(body[-1])[1] if body else colon + 1
        heading_key = kind, statement.side.key_of(fields)
        word = "" if kind != "test" else "elif" if clauses else "if"
        clauses.append(Clause(statement, len(clauses), kind, heading_key, word, start, colon, position, body))
    return clauses


def _parts(node: ast.stmt) -> Iterator[tuple[str, list[object], list[ast.stmt]]]:
    """The kind of each clause, what its heading says, and its block. `match` has no block of its own."""
    if isinstance(node, ast.If):
        yield "test", [node.test], node.body
    else:
        fields = [getattr(node, name) for name in node._fields if name not in _NOT_IN_A_HEADING]
        yield "head", [type(node).__name__, *fields], getattr(node, "body", [])
    for handler in getattr(node, "handlers", ()):
        yield "except", [handler.type, handler.name], handler.body
    for case in getattr(node, "cases", ()):
        yield "case", [case.pattern, case.guard], case.body
    if following := elif_of(node):
        yield from _parts(following)
    elif orelse := getattr(node, "orelse", None):
        yield "else", [], orelse
    if finalbody := getattr(node, "finalbody", None):
        yield "finally", [], finalbody


def likeness(first: Clause, second: Clause) -> float:
    if first.kind != second.kind:
        return 0
    if first.kind == "head" or first.heading_key == second.heading_key:
        return 1
    of_headings = _ratio(_words(first, first.colon), _words(second, second.colon))
    of_wholes = _ratio(_words(first, first.end), _words(second, second.end))
    by_place = THE_SAME_ITEM if first.index == second.index else 0  # For those that nothing else is more like.
    return max(by_place, (of_headings + of_wholes) / 2)


def _words(clause: Clause, end: int) -> list[str]:
    return brackets.words_in(clause.statement.source.text[clause.after_keyword : end])


def _ratio(first: list[str], second: list[str]) -> float:
    return SequenceMatcher(None, first, second, autojunk=False).quick_ratio()


def require_the_same_cases(plan: MergePlan[Clause], old: list[Clause], mine: list[Clause]) -> None:
    """Which branch runs depends on all headings, so one comes or goes only where the copy has upstream's."""
    headings = [[clause.heading_key for clause in side] for side in (old, mine)]
    has_its_own = any(heading not in headings[0] for heading in headings[1])
    # The code of an `else` that the copy lacks may well follow the statement.
    is_unsure = plan.absent and (has_its_own or any(clause.kind == "else" for clause in plan.absent))
    if is_unsure or ((plan.inserted or plan.removed) and headings[0] != headings[1]):
        raise MergeConflict(f"you and upstream have both changed the branches of `{old[0].excerpt}`")


def rearranged(plan: MergePlan[Clause], mine: list[Clause]) -> Iterator[Splice]:
    """The splices that add and remove clauses. Whichever test ends up first says `if`, and the others `elif`."""
    ours, going = mine[0].statement, [clause for _, clause in plan.removed]
    result = list(mine)
    for insertion in reversed(plan.inserted):
        result[insertion.position : insertion.position] = insertion.items
    first = next(clause for clause in result if clause not in going)

    def keyword_of(clause: Clause) -> str:
        return clause.keyword and ("if" if clause is first else "elif")

    for clause in mine:
        if clause in going:
            end = min(clause.end_of_lines + 1, len(ours.source.text))
            yield Splice(ours.source.start_of_line(clause.start), end, "")
        elif keyword_of(clause) != clause.keyword:
            yield Splice(clause.start, clause.after_keyword, keyword_of(clause))
    for insertion in plan.inserted:
        for clause in insertion.items:
            text = keyword_of(clause) + clause.statement.text_for(ours, clause.after_keyword, clause.end_of_lines)
            yield _placed(text, clause, insertion.position, mine, going)


def _placed(text: str, new: Clause, position: int, mine: list[Clause], going: list[Clause]) -> Splice:
    ours = mine[0].statement
    indent = ours.source.indent_at(mine[-1].start) if new.kind == "case" else ours.indent
    if position == 0 and mine[0] not in going:
        return Splice(mine[0].start, mine[0].start, f"{text}\n{indent}")
    end = mine[max(position - 1, 0)].end_of_lines
    if end == len(ours.source.text):
        return Splice(end, end, f"\n{indent}{text}")
    return Splice(end + 1, end + 1, f"{indent}{text}\n")
