"""A module whose functions are edited each in an excerpt, so that an edit costs no pass over the whole text."""

import ast
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from mlu_patcher.edits.definitions import Path, all_definitions
from mlu_patcher.edits.places.base import above_comments
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.text import Mark, Source, Splice, spliced


class _FunctionExcerpt(NamedTuple):
    """A function with the comments above it, beneath a bare heading for each class that it is in."""

    splice: Splice  # What puts it back.
    headings: str
    source: Source


class _Base:
    def __init__(self, source: Source) -> None:
        self.source = source

    @cached_property
    def _definitions(self) -> dict[Path, list[ast.stmt]]:
        found = defaultdict(list)
        for path, node in all_definitions(self.source.tree):
            found[path].append(node)
        return found

    def excerpt(self, path: Path) -> _FunctionExcerpt | None:
        """Only of a function that is defined once, under no condition, and that no earlier edit has marked."""
        source, headings, start = self.source, "", 0
        node: ast.AST = source.tree
        for depth in range(len(path)):
            if isinstance(node, ast.ClassDef):
                headings += f"{source.indent_at(source.span(node)[0])}class {node.name}:\n"
            block, found = getattr(node, "body", []), self._definitions.get(path[: depth + 1], [])
            if len(found) != 1 or found[0] not in block:
                return None
            node, position = found[0], block.index(found[0])
            # The last line of the statement above may only look like a comment.
            start = source.line_span(block[position - 1])[1] if position else 0
        if not isinstance(node, syntax.Function):
            return None
        start, end = max(start, above_comments(source, source.statement_span(node)[0])), source.line_span(node)[1]
        if any(mark.start < end and start < mark.end for mark in source.marks):
            return None
        text = source.text[start:end]
        return _FunctionExcerpt(Splice(start, end, text), headings, Source(headings + text))


class EditedText:
    """It never changes, so it can be kept as the state before an edit."""

    def __init__(
        self, base: Source | _Base, excerpts: Mapping[Path, _FunctionExcerpt] | None = None, growth: int = 0
    ) -> None:
        """`growth` is that of all the excerpts."""
        self._base, self._excerpts = base if isinstance(base, _Base) else _Base(base), excerpts or {}
        self._growth = growth

    @property
    def text(self) -> str:
        return spliced(*self.parts)

    @property
    def parts(self) -> tuple[str, list[Splice]]:
        """What the text is spliced from. These hold no syntax tree, so they are cheap to keep."""
        return self._base.source.text, [one.splice for one in self._excerpts.values()]

    @property
    def length(self) -> int:
        return len(self._base.source.text) + self._growth

    @cached_property
    def whole(self) -> Source:
        """With the excerpts put back."""
        if not self._excerpts:
            return self._base.source
        excerpts, source, growth = sorted(self._excerpts.values(), key=lambda one: one.splice), Source(self.text), 0
        marks = [mark.after([one.splice for one in excerpts]) for mark in self._base.source.marks]
        for one in excerpts:
            shift = one.splice.start + growth - len(one.headings)
            marks += [Mark(mark.owner, mark.start + shift, mark.end + shift) for mark in one.source.marks]
            growth += one.splice.growth
        source.marks = marks
        return source

    def narrowed(self, path: Path) -> "Narrowed | None":
        excerpt = self._excerpts.get(path) or self._base.excerpt(path)
        return Narrowed(self._base, self._excerpts, self._growth, path, excerpt) if excerpt else None


class Narrowed(NamedTuple):
    """An edited text, seen through the excerpt of one function."""

    base: _Base
    others: Mapping[Path, _FunctionExcerpt]
    growth: int
    path: Path
    excerpt: _FunctionExcerpt

    def with_source(self, source: Source) -> EditedText | None:
        """None if the edit reaches beyond the function, as by renaming it or putting a statement beside it."""
        node: ast.AST = source.tree
        splice, headings, _ = self.excerpt
        for name in self.path:
            body = vars(node)["body"]
            if len(body) != 1 or getattr(node := body[0], "name", None) != name:
                return None
        if not isinstance(node, syntax.Function) or any(one.start < len(headings) for one in source.marks):
            return None
        excerpt = _FunctionExcerpt(splice._replace(text=source.text[len(headings) :]), headings, source)
        return EditedText(
            self.base, {**self.others, self.path: excerpt}, self.growth + excerpt.splice.growth - splice.growth
        )
