"""Making upstream's changes in a copied function, or in what a copied class or file has besides its definitions."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from mlu_patcher.edits.definitions import decorator_names
from mlu_patcher.merge import clauses
from mlu_patcher.merge.brackets import merged_inline, wrapped
from mlu_patcher.merge.clauses import Clause
from mlu_patcher.merge.moved import Moves
from mlu_patcher.merge.own_lines import kept_removals
from mlu_patcher.merge.planning import Insertion, MergeConflict, Planner
from mlu_patcher.merge.statements import Side, Statement, can_swap, plain_statements
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.shapes import is_filler
from mlu_patcher.pycode.snippets import comments_in
from mlu_patcher.pycode.text import Splice


class Merger:
    """Gathers the splices for the copy's text. Raises MergeConflict at the first change that needs a person."""

    def __init__(self, base: Statement, ours: Statement, theirs: Statement) -> None:
        self._roots = base, ours, theirs
        self._side, self._moves = ours.side, Moves(base, ours, theirs)
        self._code: list[Splice] = []
        self._comments: list[Splice] = []
        self.dropped_changes: list[str] = []  # Upstream's changes to parts that the copy has dropped.
        self._lacks_a_changed_part = False
        self._old_comments = set(comments_in(base.text))

    @property
    def splices(self) -> list[Splice]:
        """Comments alone are no reason to change a file."""
        return [*self._code, *self._comments] if self._code else []

    def function(self) -> None:
        """The copy keeps its name."""
        self._compound(*self._roots)
        if self._lacks_a_changed_part:  # The copy may only have changed it too much for the plan to know it.
            for was, own in kept_removals(*(root.node for root in self._roots)):
                if was.key != own.key:
                    raise MergeConflict(f"upstream removed `{was.excerpt}`, which you changed")

    def whole_text(self) -> None:
        """For texts that are each a module, with all that is in their definitions."""
        old, mine, new = (plain_statements(root.side, root.node.body) for root in self._roots)
        self._block(old, mine, new, self._roots[1].node.body)

    def remainder(self, renamed: Mapping[str, str]) -> None:
        """`renamed` gives upstream's name for each definition that has another in the copy."""
        base, ours, theirs = self._roots
        if isinstance(ours.node, ast.ClassDef):
            self._decorators(base, ours, theirs)
            self._heading(*(clauses.clauses_of(one)[0] for one in self._roots))
            self._comments += docstring_changes(base, ours, theirs)
        sides = members_of(base, {}), members_of(ours, renamed), members_of(theirs, {})
        self._block(*with_common_definitions(*sides), ours.node.body)

    def _block(self, old: list[Statement], mine: list[Statement], new: list[Statement], nodes: list[ast.stmt]) -> None:
        """`nodes` is all of the copy's block."""
        plan = Planner(old, mine, new, self._moves.likeness).plan()
        self._moves.require_absent(statement.node for statement in plan.absent)
        self._lacks_a_changed_part |= bool(plan.absent)
        self._moves.require_same_surroundings(plan, old, mine, new)
        self.dropped_changes += [statement.excerpt for statement in plan.dropped_changes]
        for statements in [*plan.revised, *plan.unchanged]:
            self._statement(*statements)
        for was, statement in plan.removed:
            self._remove(was, statement)
        as_upstreams = [ours for was, ours, _ in plan.revised if was.key == ours.key]
        touched = [*as_upstreams, *(ours for _, ours in plan.removed)]
        for insertion in plan.inserted:
            insertion.items = [item for item in insertion.items if not self._moves.stays_dropped(item)]
            for item in insertion.items:
                self._moves.require_new(item)
            if insertion.items:
                _require_room(insertion, mine, touched)
                self._insert(insertion, mine, nodes)

    def _statement(self, base: Statement, ours: Statement, theirs: Statement) -> None:
        if ours.name:
            return
        self._comments += comments_above(base, ours, theirs)
        if ours.is_written_like(base):
            self._take(base, ours, theirs)
        elif theirs.key == ours.key != base.key:
            return
        elif base.key != ours.key and isinstance(ours.node, ast.Import | ast.ImportFrom):
            _require_the_new_names(base, ours, theirs)
        else:
            self._piece_by_piece(base, ours, theirs)

    def _take(self, base: Statement, ours: Statement, theirs: Statement) -> None:
        """Upstream's text, for a statement in which the author has changed no code."""
        text = theirs.text_for(ours, theirs.start, theirs.end)
        if theirs.key != base.key:
            self._put(ours.start, ours.end, text)
        elif text != ours.text:
            self._comments.append(Splice(ours.start, ours.end, text))
        self._comments += comments_beside(base, ours, theirs)

    def _piece_by_piece(self, base: Statement, ours: Statement, theirs: Statement) -> None:
        code, remarked = len(self._code), len(self._comments)
        try:
            if not ours.is_compound:
                self._simple(base, ours, theirs)
            elif not theirs.is_written_like(base):
                self._compound(base, ours, theirs)
        except MergeConflict:
            if base.key != ours.key:
                raise
            del self._code[code:], self._comments[remarked:]
            self._take(base, ours, theirs)

    def _simple(self, base: Statement, ours: Statement, theirs: Statement) -> None:
        self._comments += comments_beside(base, ours, theirs)
        if theirs.key == base.key:
            return
        new = theirs.text_for(ours, theirs.start, theirs.end)
        try:
            text = merged_inline(base.text, ours.text, new, is_signature=False)
        except MergeConflict:  # It may only be about brackets, which a formatter adds and removes.
            old, mine, new = (ast.unparse(one.node) for one in (base, ours, theirs))
            if base.key == ours.key or "\n" in old + mine + new:
                raise
            text = wrapped(merged_inline(old, mine, new, is_signature=False), ours.indent)
        if base.key == ours.key and not _says(text, theirs):
            raise MergeConflict(f"`{base.excerpt}` cannot be merged piece by piece")
        if text == ours.text:
            raise MergeConflict(f"you and upstream have both changed `{base.excerpt}`")
        self._put(ours.start, ours.end, text)

    def _compound(self, base: Statement, ours: Statement, theirs: Statement) -> None:
        self._decorators(base, ours, theirs)
        self._comments += docstring_changes(base, ours, theirs)
        old, mine, new = map(clauses.clauses_of, (base, ours, theirs))
        plan = Planner(old, mine, new, clauses.likeness).plan()
        clauses.require_the_same_cases(plan, old, mine)
        self._moves.require_absent(node for clause in plan.absent for node in clause.body)
        self.dropped_changes += [clause.excerpt for clause in plan.dropped_changes]
        for matched in [*plan.revised, *plan.unchanged]:
            self._heading(*matched)
            self._body(*matched)
        for start, end, text in clauses.rearranged(plan, mine):
            self._put(start, end, text)

    def _body(self, base: Clause, ours: Clause, theirs: Clause) -> None:
        old, mine, new = (plain_statements(one.statement.side, one.body) for one in (base, ours, theirs))
        was, own, now = ([one.key for one in side] for side in (old, mine, new))
        if now == was or now != own:  # Else the copy has the change already.
            self._block(old, mine, new, ours.body)

    def _heading(self, base: Clause, ours: Clause, theirs: Clause) -> None:
        if theirs.heading_key in (base.heading_key, ours.heading_key):
            return
        old = _spelled_as(ours, base.heading[len(base.keyword) :], base)
        new = _spelled_as(ours, theirs.statement.text_for(ours.statement, theirs.after_keyword, theirs.colon), theirs)
        try:
            text = merged_inline(old, ours.heading, new, is_signature=isinstance(ours.statement.node, syntax.Function))
        except MergeConflict:
            if base.heading_key != ours.heading_key:
                raise
            text = new
        self._put(ours.after_keyword, ours.colon, text.removeprefix(ours.keyword))

    def _decorators(self, base: Statement, ours: Statement, theirs: Statement) -> None:
        old, mine, new = (getattr(one.node, "decorator_list", []) for one in (base, ours, theirs))
        if theirs.side.key_of(new) in (base.side.key_of(old), ours.side.key_of(mine)):
            return
        if base.side.key_of(old) != ours.side.key_of(mine):
            raise MergeConflict("you and upstream have both changed its decorators")
        texts = [theirs.text_for(ours, *theirs.source.decorator_span(one)) for one in new]
        self._put(ours.start, ours.heading_span[0], "".join(f"{text}\n{ours.indent}" for text in texts))

    def _remove(self, base: Statement, ours: Statement) -> None:
        if ours.name:
            return  # The plugin may call a definition that upstream no longer does.
        if not ours.has_its_lines:
            raise MergeConflict(f"upstream has removed `{base.excerpt}`, which shares its line")
        self._comments += comments_above_removed(base, ours)
        self._put(*ours.source.line_span(ours.node), "", indent=ours.indent)

    def _insert(self, insertion: Insertion[Statement], mine: list[Statement], block: list[ast.stmt]) -> None:
        if insertion.position:
            adjacent = _with_its_docstring(mine[insertion.position - 1], block)
        else:
            adjacent = mine[0] if mine else Statement(self._side, block[-1])
        if not adjacent.has_its_lines:
            raise MergeConflict(
                f"upstream has added `{insertion.items[0].excerpt}` where your copy has a one-line block"
            )
        start, end = adjacent.source.line_span(adjacent.node)
        goes_before = bool(mine) and not insertion.position
        place = start - len("".join(adjacent.lines_above())) if goes_before else end
        text = "".join(_lines_of(item, adjacent) for item in insertion.items)
        self._code.append(Splice(place, place, text if adjacent.source.text[:place][-1:] in "\n" else "\n" + text))

    def _put(self, start: int, end: int, text: str, indent: str | None = None) -> None:
        """The author's own comments in what goes are kept, above it."""
        source = self._side.source
        own = [one for one in comments_in(source.text[start:end]) if one not in self._old_comments]
        lost = [one for one in own if one not in text]
        line = source.start_of_line(start)
        margin = source.indent_at(start) if indent is None else indent
        self._code += [Splice(line, line, f"{margin}{comment}\n") for comment in lost]
        self._code.append(Splice(start, end, text))


def _require_room(insertion: Insertion[Statement], mine: list[Statement], touched: list[Statement]) -> None:
    """`touched` are those of the copy's statements that the merge removes, or makes as upstream has them."""
    before, after = mine[: insertion.position], mine[insertion.position :]
    if before and before[-1] not in touched and syntax.always_leaves([before[-1].node]):
        raise MergeConflict(f"upstream has added `{insertion.items[0].excerpt}` where your copy has already returned")
    defined = {own.node.name for own in mine if isinstance(own.node, syntax.Defining) and own not in touched}
    is_a_rewrite = bool(after) and after[0] in touched and any(own in after for own in insertion.beside)
    for item in insertion.items:
        may_enclose = is_a_rewrite and item.is_compound  # The copy's lines amid the old ones may belong beneath it.
        if clash := next((own for own in insertion.beside if may_enclose or not can_swap(item, own)), None):
            raise MergeConflict(f"upstream has added `{item.excerpt}` where you have `{clash.excerpt}`")
        if getattr(item.node, "name", None) in defined:
            raise MergeConflict(f"you and upstream have both added `{item.excerpt}`")
        fields = (own for own in (after if _is_field(item) and item.node.value else ()) if own not in touched)
        if required := next((own for own in fields if _is_field(own) and not own.node.value), None):
            raise MergeConflict(
                f"upstream's `{item.excerpt}` would come before your `{required.excerpt}`, with no default"
            )


def _require_the_new_names(base: Statement, ours: Statement, theirs: Statement) -> None:
    """The copy keeps an import that it has changed, since it may have its own source for the names."""
    old, mine, new = (
        {(alias.name, alias.asname) for alias in getattr(one.node, "names", ())} for one in (base, ours, theirs)
    )
    if isinstance(theirs.node, ast.ImportFrom) and new - old - mine:
        raise MergeConflict(f"you and upstream have both changed `{base.excerpt}`")


def _with_its_docstring(statement: Statement, block: Sequence[ast.stmt]) -> Statement:
    """A field's docstring follows it."""
    following = block[block.index(statement.node) + 1 :][:1]
    is_documented = isinstance(statement.node, ast.AnnAssign) and any(map(syntax.is_text_statement, following))
    return Statement(statement.side, following[0]) if is_documented else statement


def _lines_of(statement: Statement, place: Statement) -> str:
    """With the comments and blank lines above it, for another place."""
    source, indent = statement.source, place.indent
    if not statement.has_its_lines:
        return f"{indent}{statement.text_for(place, statement.start, statement.end)}\n"
    last = (
        _with_its_docstring(statement, getattr(source.parent(statement.node), "body", []))
        if _is_field(statement)
        else statement
    )
    above = "".join(indent + line.lstrip() if line.strip() else "\n" for line in statement.lines_above())
    text = statement.text_for(place, statement.start, source.end_of_line(last.end))
    return f"{above}{indent}{text}\n"


def _is_field(statement: Statement) -> bool:
    return isinstance(statement.node, ast.AnnAssign) and isinstance(
        statement.source.parent(statement.node), ast.ClassDef
    )


def _spelled_as(ours: Clause, after_keyword: str, upstreams: Clause) -> str:
    """Upstream's heading with the copy's keyword, `if` or `elif`, and with the copy's name for a definition."""
    old_name, name = (getattr(one.statement.node, "name", "") for one in (upstreams, ours))
    return ours.keyword + (re.sub(rf"\b{old_name}\b", name, after_keyword, count=1) if name else after_keyword)


def _says(text: str, statement: Statement) -> bool:
    with suppress(*syntax.UNPARSABLE):
        side = Side(text)
        return side.key_of(side.source.tree.body) == (statement.key,)
    return False


def members_of(holder: Statement, renamed: Mapping[str, str]) -> list[Statement]:
    nodes = [node for node in holder.node.body if not is_filler(node) and not _only_imports(node)]
    names = list(map(_own_name, nodes))
    return [Statement(holder.side, node, renamed.get(name, name)) for node, name in zip(nodes, names, strict=True)]


def _own_name(node: ast.stmt) -> str:
    """Empty for what is merged along with its class. A property is known by its getter, so a setter is."""
    is_an_accessor = {"setter", "deleter"}.intersection(decorator_names(node))
    return node.name if isinstance(node, syntax.Defining) and not is_an_accessor else ""


def with_common_definitions(
    old: list[Statement], mine: list[Statement], new: list[Statement]
) -> tuple[list[Statement], list[Statement], list[Statement]]:
    """The definitions that all have in one order stay as landmarks, and upstream's new ones to be inserted."""
    names = _defined(old), _defined(mine), _defined(new)
    in_all = set(names[0]).intersection(*names[1:])
    orders = [[name for name in order if name in in_all] for order in names]
    landmarks = {name for name, *others in zip(*orders, strict=True) if others == [name, name]}
    added = set(names[2]).difference(*names[:2])
    return _keeping(landmarks, old), _keeping(landmarks, mine), _keeping(landmarks | added, new)


def _defined(statements: list[Statement]) -> list[str]:
    return list(dict.fromkeys(one.name for one in statements if one.name))


def _keeping(names: set[str], statements: list[Statement]) -> list[Statement]:
    """Without any other definitions."""
    return [one for one in statements if not one.name or one.name in names]


def _only_imports(node: ast.stmt) -> bool:
    """Those are added afterwards, for the names that the merged code needs."""
    if isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test):
        return all(map(_only_imports, [*node.body, *node.orelse]))
    return isinstance(node, ast.Import | ast.ImportFrom)


def comments_above(base: Statement, ours: Statement, theirs: Statement) -> Iterator[Splice]:
    if not all(one.has_its_lines for one in (base, ours, theirs)):
        return
    old, mine, new = map(_lines_above, (base, ours, theirs))
    if old != mine:  # The author's spacing and own comments stay, and upstream's comments are looked for among them.
        old, new = _without_outer_blanks(old), _without_outer_blanks(new)
    has_the_new = len(new) >= len(old) and _last_place(new, mine) is not None
    if not has_the_new:
        yield from _exchanged(old, new, ours)


def comments_above_removed(base: Statement, ours: Statement) -> Iterator[Splice]:
    """For a statement that upstream has removed. The author's own comments stay."""
    old, mine = _lines_above(base), _lines_above(ours)
    upstreams = _without_outer_blanks(old)
    return _exchanged(mine if _without_outer_blanks(mine) == upstreams else upstreams, [], ours)


def comments_beside(base: Statement, ours: Statement, theirs: Statement) -> Iterator[Splice]:
    """The comment at the end of a statement's last line."""
    if all(one.has_its_lines for one in (base, ours, theirs)):
        old, mine, new = (one.rest_of_line for one in (base, ours, theirs))
        if old.strip() == mine.strip() != new.strip():
            yield Splice(ours.end, ours.end + len(mine), new)


def docstring_changes(base: Statement, ours: Statement, theirs: Statement) -> Iterator[Splice]:
    """Of a definition. One that the copy has left out stays out."""
    definitions = base, ours, theirs
    if all(isinstance(one.node, syntax.Defining) for one in definitions):
        old, mine, new = (ast.get_docstring(one.node) for one in definitions)
        if old and new and old == mine != new:
            own, upstreams = (Statement(one.side, one.node.body[0]) for one in (ours, theirs))
            yield Splice(own.start, own.end, upstreams.text_for(own, upstreams.start, upstreams.end))


def _exchanged(old: list[str], new: list[str], ours: Statement) -> Iterator[Splice]:
    """Among the lines above the copy's statement, if it has the old ones."""
    mine = _lines_above(ours)
    if (first := _last_place(old, mine)) is not None and old != new:
        line = syntax.first_line(ours.node) - 1 - len(mine) + first
        start, end = ours.source.line_starts[line], ours.source.line_starts[line + len(old)]
        yield Splice(start, end, "".join(f"{ours.indent}{text}\n" if text else "\n" for text in new))


def _lines_above(statement: Statement) -> list[str]:
    return [line.strip() for line in statement.lines_above()]


def _without_outer_blanks(lines: list[str]) -> list[str]:
    text = "\n".join(lines).strip("\n")
    return text.split("\n") if text else []


def _last_place(part: list[str], lines: list[str]) -> int | None:
    places = (first for first in range(len(lines) - len(part) + 1) if lines[first : first + len(part)] == part)
    return max(places, default=None)
