"""The end of a target, where `append` puts its code."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass

from mlu_patcher import syntax
from mlu_patcher.editing.definitions import is_overload, names_defined
from mlu_patcher.editing.places import items, statements
from mlu_patcher.editing.places.base import Change, NewLines, Place, Search, Unfit
from mlu_patcher.editing.text import Splice
from mlu_patcher.manifest import snippets
from mlu_patcher.manifest.patch import Operation

_DISPLAYS = ast.List | ast.Tuple | ast.Set | ast.Dict


@dataclass
class EndOfBody(Place):
    last: statements.Statements | None  # None in an empty module.

    def change(self, operation: Operation, code: str, matches: Sequence[Place]) -> Change:
        if self.last is None:
            return Change((Splice(self.end, self.end, f"\n{code}\n"),), NewLines(self.end, self.end, "after", code))
        return self.last.change("after", code, matches)

    def unfolding(self, operation: Operation) -> list[Splice]:
        return self.last.unfolding("after") if self.last else []


@dataclass
class EndOfItems(Place):
    container: items.Container

    def change(self, operation: Operation, code: str, matches: Sequence[Place]) -> Change:
        return self.container.appending(code)


def end_of(search: Search) -> Place:
    source, roots = search.source, [root for root in search.roots if not _is_only_declared(root)]
    if len(roots) != 1:
        advice = "use `find` with `after` to say where"
        raise Unfit(f"the target is defined {len(roots)} times, so it has no one end to `append` to", advice)
    root = roots[0]
    if isinstance(root, ast.Module | syntax.Defining):
        last = statements.place_of(source, root.body, root.body[-1:]) if root.body else None
        position = last.end if last else len(source.text)
        return EndOfBody(source, max(position - 1, 0), position, last)
    container = items.container_of(source, _unwrapped(vars(root)["value"]))
    is_unpacked = any(isinstance(one, _DISPLAYS) for one in getattr(root, "targets", ()))
    if container is None or not container.lists_data or is_unpacked:
        message = "the target's value is no list, tuple, set, dict or `Literal`, so it has no items to `append` to"
        raise Unfit(message, "use `find` and `replace`")
    return EndOfItems(source, *source.span(container.node), container)


def names_appended(place: Place, code: str) -> list[str]:
    """What the code defines in a class or module, or its keys in a dict. Of two such, only the later would count."""
    if isinstance(place, EndOfItems):
        new = items.items_in(code, "entries") if place.container.form == "entries" else None
        return [ast.unparse(item.nodes[0]) for item in new.items if item.nodes[0]] if new else []
    reading = snippets.reading(code, "statements")
    is_in_function = isinstance(place, EndOfBody) and place.last and _is_in_function(place.last)
    if reading is None or is_in_function:
        return []
    defining = (node for node in reading.tree.body if not isinstance(node, ast.AugAssign))
    return [name for node in defining for name in names_defined(node)]


def _is_in_function(last: statements.Statements) -> bool:
    return isinstance(last.source.parent(last.found[0]), syntax.Function)


def _is_only_declared(node: ast.AST) -> bool:
    return is_overload(node) or (isinstance(node, ast.AnnAssign) and node.value is None)


def _unwrapped(value: ast.expr) -> ast.expr:
    """The display in `frozenset({...})` or the like."""
    while isinstance(value, ast.Call) and len(value.args) == 1 and isinstance(value.args[0], _DISPLAYS | ast.Call):
        value = value.args[0]
    return value
