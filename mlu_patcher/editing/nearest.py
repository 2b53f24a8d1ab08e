"""The code in a target that is most like a `find` which matches nothing."""

import ast
import re
import textwrap
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from mlu_patcher.editing.definitions import blocks_of
from mlu_patcher.editing.places import expressions, headers, items, statements
from mlu_patcher.editing.places.base import Search
from mlu_patcher.manifest import snippets

_WORD = re.compile(r"#[^\n]*|([A-Za-z0-9]+|[^\s_\"'])")
_MOST_WORDS = 600  # Comparing takes the square of this.
_MOST_COMPARED = 200
_ALIKE = 0.3


class Nearest(NamedTuple):
    line: int
    text: str


def nearest(search: Search, find: str) -> Nearest | None:
    source, matcher = search.source, SequenceMatcher(None, b=_words(find), autojunk=False)

    def roughly(span: tuple[int, int]) -> float:
        matcher.set_seq1(_words(source.text[slice(*span)]))
        return matcher.quick_ratio()

    def closely(span: tuple[int, int]) -> float:
        matcher.set_seq1(_words(source.text[slice(*span)]))
        return matcher.ratio()

    spans = sorted(span for span in set(_candidates(search, find)) if span[1] - span[0] < 10 * len(find) + 200)
    best = max(sorted(spans, key=roughly, reverse=True)[:_MOST_COMPARED], key=closely, default=None)
    if best is None or closely(best) < _ALIKE:
        return None
    return Nearest(source.line_at(best[0]), textwrap.dedent(source.indent_at(best[0]) + source.text[slice(*best)]))


def _words(text: str) -> list[str]:
    """Split at underscores too, so that a renamed variable is still like its old self."""
    return list(filter(None, _WORD.findall(text)))[:_MOST_WORDS]


def _candidates(search: Search, find: str) -> Iterator[tuple[int, int]]:
    source, reading = search.source, snippets.reading(find, "statements")
    length = len(reading.tree.body) if reading else 1
    for node in statements.all_statements(search.roots):
        if isinstance(node, ast.stmt):
            yield source.statement_span(node)
            yield from ((clause.start, clause.header_end(source)) for clause in headers.clauses_of(source, node))
            yield from map(source.decorator_span, getattr(node, "decorator_list", ()))
        for block in blocks_of(node) if length > 1 else ():
            for index, first in enumerate(block):
                yield source.statement_span(first)[0], source.span(block[index : index + length][-1])[1]
    is_expression = expressions.expression_in(find) is not None
    for node in items.outside_f_strings(search.roots):
        if isinstance(node, ast.keyword) or (is_expression and isinstance(node, ast.expr)):
            yield source.span(node)
