"""Stretches of source as an edit would have them: with no margin, and with their comments."""

import ast
import io
import tokenize
from collections.abc import Sequence

from mlu_patcher.editing.text import Source, lines_inside_data

_LONGEST_LINE = 100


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


def comments_in(text: str) -> list[str]:
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    return [token.string.rstrip() for token in tokens if token.type == tokenize.COMMENT]


def _may_have_long_string(text: str) -> bool:
    return '"""' in text or "'''" in text or "\\\n" in text
