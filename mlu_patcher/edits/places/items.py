"""Items between commas: of a list, tuple, set, dict or subscript, a call's arguments, or a function's parameters."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from mlu_patcher.edits.places.base import NO_CHANGE, NewItems, Place, Search, TextChange, Unfit
from mlu_patcher.manifest.patch import Operation
from mlu_patcher.pycode import USING_PREFIX, snippets, syntax
from mlu_patcher.pycode.snippets import Form
from mlu_patcher.pycode.text import Source, Splice, indented

# Between items there are only brackets, commas, stars, slashes and comments.
_MARK = re.compile(r"#[^\n]*|[^\s\\]")
_REST_OF_LINE = re.compile(r"\s*,[ \t]*(#[^\n]*)?(?=\n)")
_COMMA = re.compile(r"(?:\s|#[^\n]*\n)*,[ \t]*")
_FORMS: tuple[Form, ...] = ("arguments", "entries", "parameters")


class ItemPlace(NamedTuple):
    """An expression, a keyword argument, a key with its value, or a parameter with its default."""

    nodes: tuple[Any, ...]  # The key of `**more` is None.
    stars: str = ""  # Of a parameter.


class Container:
    def __init__(self, source: Source, node: Any, form: Form, items: list[ItemPlace]) -> None:
        self.source, self.node, self.form, self.items = source, node, form, items

    def span(self, index: int) -> tuple[int, int]:
        """An item with the brackets and stars that belong to it."""
        inner_start, inner_end = self._inner_span(index)
        before, after = self._gap(index), self._gap(index + 1)
        commas = [position for position, (mark, _) in enumerate(before) if mark == ","]
        leading = before[commas[-1] + 1 :] if commas else before
        trailing = after[: next((position for position, (mark, _) in enumerate(after) if mark == ","), len(after))]
        return leading[0][1] if leading else inner_start, trailing[-1][1] + 1 if trailing else inner_end

    def appending(self, code: str) -> TextChange:
        if snippets.is_blank(code):
            return NO_CHANGE
        if self.items:
            return self.place(len(self.items) - 1, 1).change("after", code, ())
        text, new = self.read(code)
        closing, comma = self._inside[1], "," if isinstance(self.node, ast.Tuple) else ""
        splice = Splice(closing, closing, indented(text, self.source.indent_at(closing), self.form) + comma)
        return TextChange((splice,), NewItems(self.node, [], 0, 0, new))

    def place(self, first: int, count: int) -> "Items":
        return Items(self.source, self.span(first)[0], self.span(first + count - 1)[1], self, first, first + count)

    def read(self, code: str) -> tuple[str, list[ItemPlace]]:
        """New items, and their text without a comma or comment at its end."""
        new = items_in(code, self.form)
        if new is None:
            advice = {"entries": "write `key: value`", "parameters": "write `name=default`"}.get(self.form, "")
            raise Unfit(f"the new code is not items that could stand between these commas: `{code}`", advice)
        if any(mark == "/" for mark, _ in new.marks_at_end):
            raise Unfit("new parameters cannot end with `/`", "let `find` be the whole header")
        if self.is_literal:
            _require_choices(new, self.source)
        return new.source.text[new.source.text.index("\n") + 1 : new.span(len(new.items) - 1)[1]].strip(), new.items

    @property
    def marks_at_end(self) -> list[tuple[str, int]]:
        return self._gap(len(self.items))

    @property
    def is_literal(self) -> bool:
        node = self.node
        return isinstance(node, ast.Subscript) and syntax.last_name(syntax.dotted(node.value) or "") == "Literal"

    @property
    def lists_data(self) -> bool:
        """As opposed to a call or an index, where `before` and `after` may as well mean the statement."""
        return not isinstance(self.node, ast.Call | ast.Subscript) or self.is_literal

    @cached_property
    def _inside(self) -> tuple[int, int]:
        """What lies between its own brackets."""
        node, source = self.node, self.source
        start, end = source.span(node)
        if isinstance(node, ast.Call | ast.Subscript):
            callee = node.func if isinstance(node, ast.Call) else node.value
            return self._first_mark("([", source.span(callee)[1]) + 1, end - 1
        if isinstance(node, syntax.Function):
            after_name = max([start, *(source.span(one)[1] for one in getattr(node, "type_params", ()))])
            opening = self._first_mark("(", after_name) + 1
            return opening, self._closing_of_parameters(opening)
        return (start + 1, end - 1) if _has_own_brackets(source, node) else (start, end)

    def _closing_of_parameters(self, opening: int) -> int:
        """The last default may have brackets of its own."""
        last = [self.source.span(node) for item in self.items[-1:] for node in item.nodes if node]
        position = last[-1][1] if last else opening
        for mark, _ in _marks(self.source, last[0][1], last[-1][0]) if last else ():
            if mark == "(":
                position = self._first_mark(")", position) + 1
        return self._first_mark(")", position)

    def _first_mark(self, wanted: str, start: int) -> int:
        return next(mark.start() for mark in _MARK.finditer(self.source.text, start) if mark[0] in wanted)

    def _inner_span(self, index: int) -> tuple[int, int]:
        nodes = [node for node in self.items[index].nodes if node]
        return self.source.span(nodes[0])[0], self.source.span(nodes[-1])[1]

    def _gap(self, index: int) -> list[tuple[str, int]]:
        """The marks before the item with this index, or after the last."""
        start = self._inner_span(index - 1)[1] if index else self._inside[0]
        end = self._inner_span(index)[0] if index < len(self.items) else self._inside[1]
        return _marks(self.source, start, end)


@dataclass
class Items(Place):
    container: Container
    first: int
    past_last: int

    def change(self, operation: Operation, code: str, matches: Sequence[Place]) -> TextChange:
        container, is_blank = self.container, snippets.is_blank(code)
        if is_blank and operation != "replace":
            return NO_CHANGE
        text, new = ("", []) if is_blank else container.read(code)
        splices = (self._removal(), *self._to_keep_its_type()) if is_blank else (self._splice(operation, text),)
        first = self.past_last if operation == "after" else self.first
        end = self.first if operation == "before" else self.past_last
        return TextChange(splices, NewItems(container.node, container.items, first, end, new))

    def _splice(self, operation: Operation, text: str) -> Splice:
        source, start, end = self.source, self.start, self.end
        indent = source.indent_at(start)
        new = indented(text, indent, self.container.form)
        has_own_line = source.starts_line(start) and _has_own_brackets(source, self.container.node)
        separator = f",\n{indent}" if has_own_line else ", "
        if operation == "replace":
            return Splice(start, end, new)
        if operation == "before":
            return Splice(start, start, new + separator)
        if has_own_line and (rest := _REST_OF_LINE.match(source.text, end)):
            return Splice(rest.end(), rest.end(), f"\n{indent}{new},")
        return Splice(end, end, separator + new)

    def _to_keep_its_type(self) -> list[Splice]:
        """What the container needs once these items are gone."""
        container = self.container
        left = len(container.items) - (self.past_last - self.first)
        if isinstance(container.node, ast.Set) and not left:
            raise Unfit("with no items, the set would be a dict", "replace the whole set with `set()`")
        has_comma = self.first or any(mark == "," for mark, _ in container.marks_at_end)
        if isinstance(container.node, ast.Tuple) and left == 1 and not has_comma:
            end = container.span(self.past_last)[1]
            return [Splice(end, end, ",")]
        return []

    def _removal(self) -> Splice:
        """With the comma that follows. The one before stays, so that a tuple of one is still a tuple."""
        source = self.source
        if source.starts_line(self.start) and (rest := _REST_OF_LINE.match(source.text, self.end)):
            return Splice(source.start_of_line(self.start), rest.end() + 1, "")
        comma = _COMMA.match(source.text, self.end)
        return Splice(self.start, comma.end() if comma else self.end, "")


def find(search: Search, code: str) -> Iterator[Place]:
    wanted = {form: new.items for form in _FORMS if (new := items_in(code, form))}
    for node in outside_f_strings(search.roots) if wanted else ():
        container = container_of(search.source, node)
        if container is None or container.form not in wanted:
            continue
        items = wanted[container.form]
        for index in range(len(container.items)):
            if search.shapes.same(container.items[index : index + len(items)], items):
                yield container.place(index, len(items))


def container_of(source: Source, node: ast.AST) -> Container | None:
    if isinstance(node, ast.Dict):
        return Container(
            source, node, "entries", [ItemPlace(pair) for pair in zip(node.keys, node.values, strict=True)]
        )
    if isinstance(node, syntax.Function):
        return Container(source, node, "parameters", parameters_of(node.args))
    members = _members(source, node)
    return None if members is None else Container(source, node, "arguments", [ItemPlace((one,)) for one in members])


def place_of(source: Source, node: ast.expr) -> Items | None:
    """An expression as an item, if it is one."""
    holder = source.parent(node)
    container = container_of(source, holder)
    if container is None and isinstance(holder, ast.Tuple):
        container = container_of(source, source.parent(holder))
    if container is None or ItemPlace((node,)) not in container.items:
        return None
    return container.place(container.items.index(ItemPlace((node,))), 1)


def items_in(code: str, form: Form) -> Container | None:
    """A piece of code as items, in a container of its own. A dict's entries may have their braces."""
    if form == "entries" and (whole := snippets.reading(code, "expression")) and code.startswith("{"):
        is_dict = isinstance(vars(whole.tree.body[0])["value"], ast.Dict)
        code = code[1 : code.rindex("}")].strip() if is_dict else code
    reading = snippets.reading(code, form)
    if reading is None:
        return None
    statement = reading.tree.body[0]
    container = container_of(Source(reading.text, reading.tree), getattr(statement, "value", statement))
    return container if container and container.items and container.form == form else None


def outside_f_strings(roots: Sequence[ast.AST]) -> Iterator[ast.AST]:
    waiting = list(roots)
    while waiting:
        node = waiting.pop()
        yield node
        if not isinstance(node, ast.JoinedStr):
            waiting += ast.iter_child_nodes(node)


def _members(source: Source, node: ast.AST) -> Sequence[ast.AST] | None:
    if isinstance(node, ast.Call):
        is_bare_generator = any(source.span(one)[1] == source.span(node)[1] for one in node.args)
        return None if is_bare_generator else sorted([*node.args, *node.keywords], key=source.span)
    if isinstance(node, ast.Subscript):
        is_bare_tuple = isinstance(node.slice, ast.Tuple) and not _has_own_brackets(source, node.slice)
        return vars(node.slice)["elts"] if is_bare_tuple else [node.slice]
    if isinstance(node, ast.Tuple) and not _has_own_brackets(source, node):
        return None if isinstance(source.parent(node), ast.Subscript) else node.elts
    return node.elts if isinstance(node, ast.List | ast.Tuple | ast.Set) else None


def parameters_of(arguments: ast.arguments) -> list[ItemPlace]:
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    items = [ItemPlace(pair) for pair in zip(positional, defaults, strict=True)]
    if arguments.vararg:
        items.append(ItemPlace((arguments.vararg,), "*"))
    items += [ItemPlace(pair) for pair in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)]
    if arguments.kwarg:
        items.append(ItemPlace((arguments.kwarg,), "**"))
    return items


def _has_own_brackets(source: Source, node: ast.AST) -> bool:
    """Only a tuple may lack them, and `(a), (b)` starts and ends as if it had them."""
    if not isinstance(node, ast.Tuple) or not node.elts:
        return True
    start, end = source.span(node)
    first_start, first_end = source.span(node.elts[0])
    closed = "".join(mark for mark, _ in _marks(source, first_end, end)).partition(",")[0]
    return len(_marks(source, start, first_start)) > len(closed)


def _marks(source: Source, start: int, end: int) -> list[tuple[str, int]]:
    return [(mark[0], mark.start()) for mark in _MARK.finditer(source.text, start, end) if mark[0][0] != "#"]


def _require_choices(new: Container, source: Source) -> None:
    for node in (item.nodes[0] for item in new.items):
        written = new.source.source(node)
        if isinstance(node, ast.List | ast.Set | ast.Dict):
            raise Unfit(f"`{written}` cannot be a choice of a `Literal`", "leave out the brackets")
        names = [inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)]
        if not source.bound_names.issuperset(name for name in names if not name.startswith(USING_PREFIX)):
            advice = f"a text needs Python's quotes inside YAML's: write '\"{written}\"'"
            raise Unfit(f"`{written}` is read as code, not as a text", advice)
