"""The edits that could undo one difference, smallest first. Whether each is unambiguous is for the caller to try."""

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mlu_patcher.edits.places.headers import ClausePlace, clauses_of
from mlu_patcher.edits.places.items import Container
from mlu_patcher.manifest.patch import Edit, Operation
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.text import Source, lines_inside_data

_LONGEST_LINE = 100
_MOST_NEIGHBOURS = 4
_SHORTEST_TEXT = 4


def excerpt(source: Source, start: int, end: int) -> str:
    """The reverse of `text.indented`."""
    first, *rest = source.text[start:end].split("\n")
    indent, line = source.indent_at(start), source.line_at(start)
    frozen = lines_inside_data(source) if rest and _may_have_long_string(source.text[start:end]) else ()
    kept = (text if number in frozen else text.removeprefix(indent) for number, text in enumerate(rest, line + 1))
    return "\n".join([first, *kept])


def of_statements(source: Source, nodes: Sequence[ast.stmt]) -> str:
    return excerpt(source, source.statement_span(nodes[0])[0], source.span(nodes[-1])[1])


def to_find(source: Source, node: ast.stmt | ast.expr) -> str:
    """In one line where that is short, since layout does not count."""
    if node.lineno != node.end_lineno and not hasattr(node, "body"):
        line = ast.unparse(node)
        if len(line) <= _LONGEST_LINE and "\n" not in line:
            return line
    return of_statements(source, [node]) if isinstance(node, ast.stmt) else excerpt(source, *source.span(node))


def with_new_comments(source: Source, nodes: Sequence[ast.stmt], old_text: str) -> str:
    """Statements with the comments above and beside them, unless the old text has those already."""
    start, end = source.statement_span(nodes[0])[0], source.span(nodes[-1])[1]
    above: list[str] = []
    for line in reversed(source.lines[: source.line_at(start) - 1] if source.starts_line(start) else []):
        if not line.lstrip().startswith("#") or '"""' in line or line.strip() in old_text:
            break
        above.insert(0, line.strip())
    beside = source.text[end : source.end_of_line(end)].rstrip()
    is_new = beside.lstrip().startswith("#") and beside.strip() not in old_text
    return "\n".join([*above, excerpt(source, start, end) + (beside if is_new else "")])


def _may_have_long_string(text: str) -> bool:
    return '"""' in text or "'''" in text or "\\\n" in text


class Proposal(NamedTuple):
    edit: Edit
    span: tuple[int, int] = (0, 0)  # The code that its `find` must match.
    end_of: ast.AST | None = None  # For `append`: the container, or a statement of the block, that must be the end.


class Stretch(NamedTuple):
    """The members from `first` up to `end`, of a block or of a container's items."""

    first: int
    end: int


class Proposer:
    def __init__(self, old: Source, new: Source) -> None:
        self.old, self.new = old, new

    def for_expression(self, old: ast.expr, new: ast.expr) -> Iterator[Proposal]:
        if not _is_slight(old) and not isinstance(old, ast.Slice) and not isinstance(new, ast.Slice):
            code = excerpt(self.new, *self.new.span(new))
            yield _proposal(to_find(self.old, old), "replace", code, self.old.span(old))

    def for_statements(
        self, block: Sequence[ast.stmt], gone: Stretch, new: Sequence[ast.stmt], header: ClausePlace | None
    ) -> Iterator[Proposal]:
        code = with_new_comments(self.new, new, self.old.text) if new else ""
        if gone.first == gone.end:
            yield from sorted(self._insertions(block, gone.first, code, header), key=_length_of_find)
        else:
            yield self._replacing(block[gone.first : gone.end], code)
        if len(new) == 1 and syntax.is_text_statement(new[0]) and gone.end - gone.first == 1:
            # Indenting a docstring anew does not always give the same text.
            yield self._replacing(block[gone.first : gone.end], repr(syntax.text_of(vars(new[0])["value"])))
        yield from sorted(self._with_neighbours(block, gone, code), key=_length_of_find)

    def for_items(self, old: Container, gone: Stretch, new: Container, come: Stretch) -> Iterator[Proposal]:
        code = _items_text(new, come)
        if _is_telling(old, gone):
            yield _proposal(_items_text(old, gone), "replace", code, _items_span(old, gone))
        elif gone.first == len(old.items) and old.form != "parameters":  # A function ends in its body.
            yield Proposal(Edit(None, 1, "append", code), end_of=old.node)
        for before, after in _neighbourhoods(gone, len(old.items)):
            wider = Stretch(before.first, after.end)
            if not _is_telling(old, wider):
                continue
            find, span = _items_text(old, wider), _items_span(old, wider)
            if wider in (before, after):
                yield _proposal(find, "after" if wider == before else "before", code, span)
            parts = (_items_text(old, before), code, _items_text(old, after))
            yield _proposal(find, "replace", ", ".join(filter(None, parts)), span)

    def for_header(self, old: ClausePlace, new: ClausePlace) -> Iterator[Proposal]:
        yield self._at_header(old, "replace", excerpt(self.new, new.start, new.header_end(self.new)))

    def for_new_clause(
        self, previous: ClausePlace, following: ClausePlace | None, new: ClausePlace
    ) -> Iterator[Proposal]:
        code = excerpt(self.new, *_clause_span(self.new, new))
        if following:
            yield self._at_header(following, "before", code)
        span = _clause_span(self.old, previous)
        yield _proposal(excerpt(self.old, *span), "after", code, span)

    def for_lost_clause(self, old: ClausePlace) -> Iterator[Proposal]:
        span = _clause_span(self.old, old)
        yield _proposal(excerpt(self.old, *span), "replace", "", span)

    def for_decorators(self, old: syntax.Defining, gone: Stretch, new: Sequence[ast.expr]) -> Iterator[Proposal]:
        code = "\n".join(excerpt(self.new, *self.new.decorator_span(one)) for one in new)
        spans = list(map(self.old.decorator_span, old.decorator_list))
        header = next(clauses_of(self.old, old))
        if gone.first < gone.end:
            span = (spans[gone.first][0], spans[gone.end - 1][1])
            yield _proposal(excerpt(self.old, *span), "replace", code, span)
        elif gone.first == len(spans):
            yield self._at_header(header, "before", code)
        # With all that lies below them, down to the colon.
        starts = [*(start for start, _ in spans), header.start]
        span = (starts[gone.first], header.header_end(self.old))
        below = excerpt(self.old, starts[gone.end], span[1])
        yield _proposal(excerpt(self.old, *span), "replace", f"{code}\n{below}".lstrip(), span)

    def _insertions(
        self, block: Sequence[ast.stmt], position: int, code: str, header: ClausePlace | None
    ) -> Iterator[Proposal]:
        if position == len(block):
            yield Proposal(Edit(None, 1, "append", code), end_of=block[0] if block else None)
        else:
            yield self._beside(block[position : position + 1], "before", code)
            yield from (self._at_header(one, "before", code) for one in list(clauses_of(self.old, block[position]))[:1])
        if position:
            yield self._beside(block[position - 1 : position], "after", code)
        elif header:
            yield self._at_header(header, "after", code)

    def _with_neighbours(self, block: Sequence[ast.stmt], gone: Stretch, code: str) -> Iterator[Proposal]:
        for before, after in _neighbourhoods(gone, len(block)):
            wider = Stretch(before.first, after.end)
            if wider in (before, after):
                yield self._beside(block[slice(*wider)], "after" if wider == before else "before", code)
            else:
                kept = [
                    of_statements(self.old, nodes) if nodes else ""
                    for nodes in (block[slice(*before)], block[slice(*after)])
                ]
                yield self._replacing(block[slice(*wider)], "\n".join(filter(None, [kept[0], code, kept[1]])))

    def _replacing(self, nodes: Sequence[ast.stmt], code: str) -> Proposal:
        return self._beside(nodes, "replace", code)

    def _beside(self, nodes: Sequence[ast.stmt], operation: Operation, code: str) -> Proposal:
        find = to_find(self.old, nodes[0]) if len(nodes) == 1 else of_statements(self.old, nodes)
        return _proposal(find, operation, code, self._span(nodes))

    def _at_header(self, clause: ClausePlace, operation: Operation, code: str) -> Proposal:
        span = (clause.start, clause.header_end(self.old))
        return _proposal(excerpt(self.old, *span), operation, code, span)

    def _span(self, nodes: Sequence[ast.stmt]) -> tuple[int, int]:
        return self.old.statement_span(nodes[0])[0], self.old.span(nodes[-1])[1]


def _proposal(find: str, operation: Operation, code: str, span: tuple[int, int]) -> Proposal:
    return Proposal(Edit(find, 1, operation, code), span)


def _is_slight(node: object) -> bool:
    """A lone name or number would match something else too easily in the next release."""
    is_short_text = isinstance(node, ast.Constant) and len(syntax.text_of(node) or "") < _SHORTEST_TEXT
    return is_short_text or isinstance(node, ast.Name)


def _is_telling(container: Container, stretch: Stretch) -> bool:
    nodes = [node for item in container.items[slice(*stretch)] for node in item.nodes]
    return len(nodes) > 1 or not all(map(_is_slight, nodes))


def _length_of_find(proposal: Proposal) -> int:
    return len(proposal.edit.find or "")


def _neighbourhoods(gone: Stretch, length: int) -> Iterator[tuple[Stretch, Stretch]]:
    """The members just before and just after a stretch, fewest first."""
    for size in range(1, _MOST_NEIGHBOURS + 1):
        for before in range(size, -1, -1):
            first, end = gone.first - before, gone.end + size - before
            if first >= 0 and end <= length:
                yield Stretch(first, gone.first), Stretch(gone.end, end)


def _items_span(container: Container, stretch: Stretch) -> tuple[int, int]:
    return container.span(stretch.first)[0], container.span(stretch.end - 1)[1]


def _items_text(container: Container, stretch: Stretch) -> str:
    return excerpt(container.source, *_items_span(container, stretch)) if stretch.first < stretch.end else ""


def _clause_span(source: Source, clause: ClausePlace) -> tuple[int, int]:
    return clause.start, source.span(clause.block[-1])[1] if clause.block else clause.header_end(source)
