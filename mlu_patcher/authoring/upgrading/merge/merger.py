"""Making upstream's changes in a copied function, or in what a copied class or file has besides its definitions."""

import ast
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

from mlu_patcher import syntax
from mlu_patcher.authoring.upgrading.merge import brackets
from mlu_patcher.authoring.upgrading.merge.inline import merged_inline
from mlu_patcher.authoring.upgrading.merge.planning import Conflict, Insertion, Planner
from mlu_patcher.authoring.upgrading.merge.statements import (
    Side,
    Statement,
    always_exits,
    can_swap,
    is_filler,
    likeness,
)
from mlu_patcher.editing.text import Splice


class Merger:
    """Gathers the splices for the copy's text. Raises Conflict at the first change that needs a person."""

    def __init__(self, base: Statement, ours: Statement, theirs: Statement) -> None:
        self._roots = base, ours, theirs
        self._side = ours.side
        self.splices: list[Splice] = []
        self.moot: list[str] = []  # Upstream's changes to parts that the copy has dropped.
        self._old_comments = set(brackets.comments_in(base.text))

    def function(self) -> None:
        """The copy keeps its name."""
        self._compound(*self._roots)

    def remainder(self, renamed: Mapping[str, str]) -> None:
        """`renamed` gives upstream's name for each definition that has another in the copy."""
        base, ours, theirs = self._roots
        if isinstance(ours.node, ast.ClassDef):
            self._decorators(base, ours, theirs)
            self._heading(base, ours, theirs)
        old, mine, new = _with_common_definitions(_members(base, {}), _members(ours, renamed), _members(theirs, {}))
        self._block(old, mine, new, ours.node.body)

    def _block(self, old: list[Statement], mine: list[Statement], new: list[Statement], nodes: list[ast.stmt]) -> None:
        """`nodes` is all of the copy's block."""
        plan = Planner(old, mine, new, likeness).plan()
        for statement in plan.absent:
            self._require_absent(statement)
        self.moot += [statement.excerpt for statement in plan.moot]
        for statements in plan.revised:
            self._statement(*statements)
        for was, statement in plan.removed:
            self._remove(was, statement)
        dropped = {one.key for one in old} - {one.key for one in mine}
        counts = [Counter(one.key for one in side) for side in (old, new)]
        as_upstreams = [ours for was, ours, _ in plan.revised if was.key == ours.key]
        touched = [*as_upstreams, *(ours for _, ours in plan.removed)]
        for insertion in plan.inserted:
            # What upstream has only moved stays dropped.
            moved = [one for one in insertion.items if one.key in dropped and counts[1][one.key] <= counts[0][one.key]]
            insertion.items = [item for item in insertion.items if item not in moved]
            if insertion.items:
                _require_room(insertion, mine, touched)
                self._insert(insertion, mine, nodes)

    def _require_absent(self, statement: Statement) -> None:
        """The copy may have moved it, such as into an `if` of its own, where upstream's change would be missing."""
        base, ours, _ = self._roots
        counts = [
            sum(
                root.side.key_of(node) == statement.key
                for node in ast.walk(root.node)
                if type(node) is type(statement.node)
            )
            for root in (base, ours)
        ]
        if counts[1] >= max(1, counts[0]):
            raise Conflict(f"upstream has changed `{statement.excerpt}`, which your copy has in another place")

    def _statement(self, base: Statement, ours: Statement, theirs: Statement) -> None:
        if theirs.key in (base.key, ours.key):
            return
        if base.key != ours.key and isinstance(ours.node, ast.Import | ast.ImportFrom):
            return  # The copy has its own source for the names. Any that it then lacks are noticed afterwards.
        done = len(self.splices)
        try:
            if ours.blocks:
                self._compound(base, ours, theirs)
            else:
                self._simple(base, ours, theirs)
        except Conflict:
            if base.key != ours.key:
                raise
            del self.splices[done:]
            self._put(ours.start, ours.end, theirs.side.moved(theirs.start, theirs.end, theirs.indent, ours.indent))

    def _simple(self, base: Statement, ours: Statement, theirs: Statement) -> None:
        new = theirs.side.moved(theirs.start, theirs.end, theirs.indent, ours.indent)
        text = merged_inline(base.text, ours.text, new, is_signature=False)
        if base.key == ours.key and not _says(text, theirs):
            raise Conflict(f"`{base.excerpt}` cannot be merged piece by piece")
        if text == ours.text:
            raise Conflict(f"you and upstream have both changed `{base.excerpt}`")
        self._put(ours.start, ours.end, text)

    def _compound(self, base: Statement, ours: Statement, theirs: Statement) -> None:
        self._decorators(base, ours, theirs)
        self._heading(base, ours, theirs)
        for label in dict.fromkeys([*base.blocks, *theirs.blocks]):
            old, mine, new = (one.blocks.get(label, []) for one in (base, ours, theirs))
            if theirs.side.key_of(new) in (base.side.key_of(old), ours.side.key_of(mine)):
                continue
            if not (old and mine and new):
                raise Conflict(f"upstream has changed the branches of `{base.excerpt}`, and you have changed it too")
            if label == "elif":
                self._statement(*(Statement(one.side, one.blocks[label][0]) for one in (base, ours, theirs)))
            else:
                self._block(_plain(base.side, old), _plain(ours.side, mine), _plain(theirs.side, new), mine)

    def _heading(self, base: Statement, ours: Statement, theirs: Statement) -> None:
        name = getattr(ours.node, "name", "")
        old, mine = (one.source.text[slice(*one.heading_span)] for one in (base, ours))
        new = theirs.side.moved(*theirs.heading_span, theirs.indent, ours.indent)
        if name:
            old, new = (_renamed(text, one, name) for text, one in ((old, base), (new, theirs)))
        if _heading_key(theirs) in (_heading_key(base), _heading_key(ours)):
            return
        is_signature = isinstance(ours.node, syntax.Function)
        try:
            text = merged_inline(old, mine, new, is_signature=is_signature)
        except Conflict:
            if _heading_key(base) != _heading_key(ours):
                raise
            text = new
        self._put(*ours.heading_span, text)

    def _decorators(self, base: Statement, ours: Statement, theirs: Statement) -> None:
        old, mine, new = (getattr(one.node, "decorator_list", []) for one in (base, ours, theirs))
        if theirs.side.key_of(new) in (base.side.key_of(old), ours.side.key_of(mine)):
            return
        if base.side.key_of(old) != ours.side.key_of(mine):
            raise Conflict("you and upstream have both changed its decorators")
        texts = [theirs.side.moved(*theirs.source.decorator_span(one), theirs.indent, ours.indent) for one in new]
        self._put(ours.start, ours.heading_span[0], "".join(f"{text}\n{ours.indent}" for text in texts))

    def _remove(self, base: Statement, ours: Statement) -> None:
        if ours.name:
            return  # The plugin may call a definition that upstream no longer does.
        if not ours.has_its_lines:
            raise Conflict(f"upstream has removed `{base.excerpt}`, which shares its line")
        start, end = ours.source.line_span(ours.node)
        still_there = set(brackets.comments_in(self._roots[2].text))
        for line in reversed(ours.lines_above()):
            if line.strip() not in self._old_comments - still_there:
                break
            start -= len(line)
        follows_a_gap = ours.source.text[:start].endswith(("\n\n", ":\n"))
        self._put(start, end + (follows_a_gap and ours.source.text[end : end + 1] == "\n"), "", indent=ours.indent)

    def _insert(self, insertion: Insertion[Statement], mine: list[Statement], block: list[ast.stmt]) -> None:
        if insertion.position:
            neighbour = _with_its_docstring(mine[insertion.position - 1], block)
        else:
            neighbour = mine[0] if mine else Statement(self._side, block[-1])
        if not neighbour.has_its_lines:
            raise Conflict(f"upstream has added `{insertion.items[0].excerpt}` where your copy has a one-line block")
        start, end = neighbour.source.line_span(neighbour.node)
        goes_before = bool(mine) and not insertion.position
        place = start - len("".join(neighbour.lines_above())) if goes_before else end
        text = "".join(_lines_of(item, neighbour.indent) for item in insertion.items)
        if goes_before and text.startswith(neighbour.source.text[place:start]):  # The comments head the block.
            place, text = start, text[start - place :]
        self.splices.append(Splice(place, place, text if neighbour.source.text[:place][-1:] in "\n" else "\n" + text))

    def _put(self, start: int, end: int, text: str, indent: str | None = None) -> None:
        """The author's own comments in what goes are kept, above it."""
        source = self._side.source
        own = [one for one in brackets.comments_in(source.text[start:end]) if one not in self._old_comments]
        lost = [one for one in own if one not in text]
        line = source.start_of_line(start)
        margin = source.indent_at(start) if indent is None else indent
        self.splices += [Splice(line, line, f"{margin}{comment}\n") for comment in lost]
        self.splices.append(Splice(start, end, text))


def _require_room(insertion: Insertion[Statement], mine: list[Statement], touched: list[Statement]) -> None:
    """`touched` are those of the copy's statements that the merge removes, or makes as upstream has them."""
    before, after = mine[: insertion.position], mine[insertion.position :]
    if before and before[-1] not in touched and always_exits(before[-1].node):
        raise Conflict(f"upstream has added `{insertion.items[0].excerpt}` where your copy has already returned")
    defined = {own.node.name for own in mine if isinstance(own.node, syntax.Defining) and own not in touched}
    for item in insertion.items:
        if clash := next((own for own in insertion.beside if not can_swap(item, own)), None):
            raise Conflict(f"upstream has added `{item.excerpt}` where you have `{clash.excerpt}`")
        if getattr(item.node, "name", None) in defined:
            raise Conflict(f"you and upstream have both added `{item.excerpt}`")
        fields = (own for own in (after if _is_field(item) and item.node.value else ()) if own not in touched)
        if required := next((own for own in fields if _is_field(own) and not own.node.value), None):
            raise Conflict(f"upstream's `{item.excerpt}` would come before your `{required.excerpt}`, with no default")


def _plain(side: Side, nodes: Sequence[ast.stmt]) -> list[Statement]:
    return [Statement(side, node) for node in nodes if not is_filler(node)]


def _members(holder: Statement, renamed: Mapping[str, str]) -> list[Statement]:
    nodes = [node for node in holder.node.body if not is_filler(node) and not _only_imports(node)]
    names = [node.name if isinstance(node, syntax.Defining) else "" for node in nodes]
    return [Statement(holder.side, node, renamed.get(name, name)) for node, name in zip(nodes, names, strict=True)]


def _with_common_definitions(
    old: list[Statement], mine: list[Statement], new: list[Statement]
) -> tuple[list[Statement], list[Statement], list[Statement]]:
    """The definitions that all have in one order stay as landmarks, and upstream's new ones to be inserted."""
    had, has = ({one.name for one in side if one.name} for side in (old, mine))
    orders = [list(dict.fromkeys(one.name for one in side if one.name in had & has)) for side in (old, mine, new)]
    common = [[name for name in order if name in orders[2]] for order in orders]
    landmarks = {name for name, *others in zip(*common, strict=True) if others == [name, name]}
    return (
        [one for one in old if not one.name or one.name in landmarks],
        [one for one in mine if not one.name or one.name in landmarks],
        [one for one in new if not one.name or one.name in landmarks or one.name not in had | has],
    )


def _only_imports(node: ast.stmt) -> bool:
    """Those are added afterwards, for the names that the merged code needs."""
    if isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test):
        return all(map(_only_imports, [*node.body, *node.orelse]))
    return isinstance(node, ast.Import | ast.ImportFrom)


def _with_its_docstring(statement: Statement, block: Sequence[ast.stmt]) -> Statement:
    """A field's docstring follows it."""
    following = block[block.index(statement.node) + 1 :][:1]
    is_documented = isinstance(statement.node, ast.AnnAssign) and any(map(syntax.is_text_statement, following))
    return Statement(statement.side, following[0]) if is_documented else statement


def _lines_of(statement: Statement, indent: str) -> str:
    """With the comments and blank lines above it, for another place."""
    source = statement.source
    if not statement.has_its_lines:
        return f"{indent}{statement.side.moved(statement.start, statement.end, statement.indent, indent)}\n"
    last = (
        _with_its_docstring(statement, getattr(source.parent(statement.node), "body", []))
        if _is_field(statement)
        else statement
    )
    above = "".join(indent + line.lstrip() if line.strip() else "\n" for line in statement.lines_above())
    text = statement.side.moved(statement.start, source.end_of_line(last.end), statement.indent, indent)
    return f"{above}{indent}{text}\n"


def _is_field(statement: Statement) -> bool:
    return isinstance(statement.node, ast.AnnAssign) and isinstance(
        statement.source.parent(statement.node), ast.ClassDef
    )


def _heading_key(statement: Statement) -> object:
    skipped = ("name", "body", "orelse", "finalbody", "handlers", "cases", "decorator_list")
    node = statement.node
    return type(node), [
        statement.side.key_of(getattr(node, name, None)) for name in node._fields if name not in skipped
    ]


def _renamed(heading: str, statement: Statement, name: str) -> str:
    keyword = "class" if isinstance(statement.node, ast.ClassDef) else "def"
    before, _, after = heading.partition(keyword)
    return f"{before}{keyword}{after.replace(getattr(statement.node, 'name', ''), name, 1)}"


def _says(text: str, statement: Statement) -> bool:
    with suppress(*syntax.UNPARSABLE):
        side = Side(text)
        return side.key_of(side.source.tree.body) == (statement.key,)
    return False
