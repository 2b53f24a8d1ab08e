"""An expression, wherever it stands: as a statement, as an item, inside another or inside an f-string."""

import ast
import copy
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from mlu_patcher.edits.definitions import blocks_of
from mlu_patcher.edits.places import items, statements
from mlu_patcher.edits.places.base import NewNodes, Place, Search, TextChange, Unfit
from mlu_patcher.manifest.patch import Operation
from mlu_patcher.pycode import snippets, syntax
from mlu_patcher.pycode.shapes import Shapes, is_using_variable
from mlu_patcher.pycode.text import Source, Splice, indented

_NEEDS_NO_BRACKETS = ast.Name | ast.Attribute | ast.Call | ast.Subscript
_WHOLE_STATEMENT = "let `find` be the whole statement"


@dataclass
class Expression(Place):
    node: ast.expr
    f_string: ast.JoinedStr | None  # The outermost one around it, whose place this is.

    def change(self, operation: Operation, code: str, matches: Sequence[Place]) -> TextChange:
        if operation != "replace":
            return self._neighbour().change(operation, code, matches)
        new = expression_in(code)
        item = None if self.f_string else items.place_of(self.source, self.node)
        if item and (new is None or _is_list_of_items(new) or item.container.is_literal):
            return item.change(operation, code, matches)
        if new is None:
            raise Unfit("`find` is part of a statement here, and the new code is no expression", _WHOLE_STATEMENT)
        if self.f_string:
            nodes = dict.fromkeys((place.node for place in matches if isinstance(place, Expression)), new)
            return TextChange((Splice(self.start, self.end, rewritten(self.f_string, nodes)),), NewNodes(nodes))
        return self._as_several(code, new) or TextChange((self._replacement(code, new),), NewNodes({self.node: new}))

    def unfolding(self, operation: Operation) -> list[Splice]:
        return [] if operation == "replace" else self._neighbour().unfolding(operation)

    def _neighbour(self) -> Place:
        """What `before` and `after` go beside: the item that it is, or else the statement that it is in."""
        item = None if self.f_string else items.place_of(self.source, self.node)
        if item and item.container.lists_data:
            return item
        if item:
            advice = f"to add an argument, `replace` this one with both; to add a statement, {_WHOLE_STATEMENT}"
            raise Unfit("`find` is an argument here, so it is not clear where the new code goes", advice)
        statement: ast.AST = self.f_string or self.node
        while not isinstance(statement, ast.stmt):
            statement = self.source.parent(statement)
        if any(blocks_of(statement)):
            advice = "let `find` be the whole header, with its colon"
            raise Unfit("`find` is part of a header here, so it is not clear where the new code goes", advice)
        return statements.place_of(self.source, statements.block_of(self.source, statement), [statement])

    def _as_several(self, code: str, new: ast.expr) -> TextChange | None:
        """In an `assert` or a `with`, where a comma makes no tuple."""
        holder = self.source.parent(self.node)
        if not _is_list_of_items(new) or not isinstance(holder, ast.Assert | ast.withitem):
            return None
        *first, last = vars(new)["elts"]
        several: object = ast.Assert((first or [last])[0], last)
        if isinstance(holder, ast.withitem):
            several = [*(ast.withitem(one, None) for one in first), ast.withitem(last, holder.optional_vars)]
        text = indented(code, self.source.indent_at(self.start), "arguments")
        return TextChange((Splice(self.start, self.end, text),), NewNodes({holder: several}))

    def _replacement(self, code: str, new: ast.expr) -> Splice:
        """In brackets only where it would bind otherwise without them."""
        source, indent = self.source, self.source.indent_at(self.start)
        text = indented(code, indent, "arguments")
        bare = Splice(self.start, self.end, text)
        is_plain = isinstance(new, _NEEDS_NO_BRACKETS) and "\n" not in code and "#" not in code
        if is_plain and isinstance(self.node, _NEEDS_NO_BRACKETS) and source.text[self.start].isidentifier():
            return bare
        closing = f"\n{indent})" if "#" in code.rpartition("\n")[2] else ")"
        bracketed = Splice(self.start, self.end, f"({text}{closing}")
        shapes = Shapes()
        with suppress(*syntax.UNPARSABLE):
            without = self._statement_with(bare)
            with suppress(*syntax.UNPARSABLE):
                return bare if shapes.same(without, self._statement_with(bracketed)) else bracketed
            return bare
        return bracketed

    def _statement_with(self, splice: Splice) -> ast.Module:
        """Only the innermost statement that can stand alone is parsed, with the rest of its last line."""
        source, node = self.source, self.source.parent(self.node)
        while not isinstance(node, ast.stmt) or statements.is_elif(source, node):
            node = source.parent(node)
        start, end = source.statement_span(node)
        end = source.end_of_line(end)
        lead = f"if _:\n{source.indent_at(start)}" if source.indent_at(start) else ""
        return syntax.parse(lead + source.text[start : splice.start] + splice.text + source.text[splice.end : end])


def find(search: Search, code: str) -> Iterator[Place]:
    wanted = expression_in(code)
    if wanted is None:
        return
    source, shapes, as_statement = search.source, search.shapes, ast.Expr(wanted)
    for node, f_string in expressions_in(search.roots):
        if isinstance(node, ast.Expr):
            if _may_be(node.value, wanted) and shapes.same(node, as_statement):
                yield statements.place_of(source, statements.block_of(source, node), [node])
        elif isinstance(node, ast.expr) and _may_be(node, wanted) and shapes.same(node, wanted):
            yield Expression(source, *source.span(f_string or node), node, f_string)


def expression_in(code: str) -> ast.expr | None:
    reading = None if snippets.is_blank(code) else snippets.reading(code, "expression")
    statement = reading.tree.body[0] if reading else None
    return statement.value if isinstance(statement, ast.Expr) else None


def expressions_in(roots: Sequence[ast.AST]) -> Iterator[tuple[ast.AST, ast.JoinedStr | None]]:
    """Each node, with the outermost f-string around it. An expression that is a statement comes as that statement."""
    waiting: list[tuple[ast.AST, ast.JoinedStr | None]] = [(root, None) for root in roots]
    while waiting:
        node, f_string = waiting.pop()
        if is_using_variable(node):
            continue
        yield node, f_string
        inner = node.value if isinstance(node, ast.Expr) else node
        if isinstance(inner, ast.JoinedStr):
            waiting += [(field, f_string or inner) for field in _fields_of(inner)]
        else:
            waiting += [(child, f_string) for child in ast.iter_child_nodes(inner)]


def rewritten(f_string: ast.JoinedStr, changes: dict[ast.expr, ast.expr]) -> str:
    """Written anew, since before Python 3.12 the positions inside an f-string cannot be trusted."""
    try:
        return ast.unparse(copy.deepcopy(f_string, {id(old): new for old, new in changes.items()}))
    except ValueError as error:
        raise Unfit(f"the new code cannot stand in an f-string: {error}", _WHOLE_STATEMENT) from None


def qualified(code: str, names: Collection[str], variable: str) -> str:
    """New code in which each read of one of these names goes through `variable`."""
    reading = snippets.first_reading(code) if any(name in code for name in names) else None
    if reading is None:
        return code
    _require_unbound(names, snippets.reading(code, "arguments") or reading)
    source, splices = Source(reading.text, reading.tree), []
    in_f_strings: dict[ast.JoinedStr, dict[ast.expr, ast.expr]] = {}
    for found, f_string in expressions_in([reading.tree]):
        node = found.value if isinstance(found, ast.Expr) else found
        if not (isinstance(node, ast.Name) and node.id in names and isinstance(node.ctx, ast.Load)):
            continue
        if f_string:
            in_f_strings.setdefault(f_string, {})[node] = ast.Attribute(ast.Name(variable), node.id)
        elif reading.is_own_line(node.lineno):
            splices.append(Splice(*source.span(node), f"{variable}.{node.id}"))
    splices += [Splice(*source.span(whole), rewritten(whole, changes)) for whole, changes in in_f_strings.items()]
    return reading.scaffold.inside(source.spliced(splices))


def _require_unbound(names: Collection[str], reading: snippets.Reading) -> None:
    for node in ast.walk(reading.tree):
        is_binding = isinstance(node, ast.Name | ast.alias | ast.ExceptHandler | syntax.Defining)
        name = next(syntax.bound_names([node]), None) if is_binding else getattr(node, "arg", None)
        if name in names and not isinstance(node, ast.keyword):
            raise Unfit(f"the new code has a variable `{name}`, which is a name in `using` too", "rename one of them")


def _fields_of(f_string: ast.JoinedStr) -> Iterator[ast.expr]:
    for part in f_string.values:
        if isinstance(part, ast.FormattedValue):
            yield part.value
            if isinstance(part.format_spec, ast.JoinedStr):
                yield from _fields_of(part.format_spec)


def _may_be(node: ast.expr, wanted: ast.expr) -> bool:
    """A quick test, before the full comparison."""
    if isinstance(node, ast.Attribute) and is_using_variable(node.value):
        return isinstance(wanted, ast.Name)
    return type(node) is type(wanted)


def _is_list_of_items(new: ast.expr) -> bool:
    """`a, b` as opposed to `(a, b)`. The first takes the brackets of its scaffold, which are on the line above."""
    return isinstance(new, ast.Tuple) and new.lineno == 1
