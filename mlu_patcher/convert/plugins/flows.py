"""Whether an expression of a plugin's may be a module, class or table of vLLM's, however that got there.

    queue.append((vllm.config, "name", new))
    for owner, name, value in queue:
        setattr(owner, name, value)

To learn what `owner` may be, the search asks where it comes from: it is an item of an item of `queue`, which is given
a tuple, which holds `vllm.config`. Each of these steps is a `Place`.

The search ignores order and conditions, and knows functions and attributes by their names alone. So it only says
"may", which is enough to list a statement and never enough to convert one.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator

from mlu_patcher.convert.plugins.handovers import Handovers
from mlu_patcher.convert.plugins.holders import (
    Attribute,
    HeldExpression,
    HolderPlace,
    HolderScope,
    Imported,
    OfVllm,
    Result,
    Variable,
    called_name,
)
from mlu_patcher.convert.plugins.lookup import Lookup
from mlu_patcher.pycode import syntax

_MOST_DEPTH = 3  # Without a limit, `x = x[0]` would lead deeper for ever.
_IMPORTING = ("import_module", "__import__", "resolve_name", "locate", "resolve_obj_by_qualname")
# Calls that give a part of their subject, each with the depth at which the result has it.
_GIVING_A_PART = {"getattr": 0, "vars": 0, "__subclasses__": 1}
# Calls that pass on a collection's items, each with how much deeper the collection has them than the result does.
_GIVING_ITEMS = {
    **dict.fromkeys(("list", "tuple", "set", "dict", "sorted", "reversed", "copy", "values", "keys"), 0),
    **dict.fromkeys(("items", "zip", "enumerate"), -1),
    **dict.fromkeys(("get", "pop", "popleft", "next"), 1),
}


class Flows:
    def __init__(self, handovers: Handovers, lookup: Lookup) -> None:
        self._handovers, self._lookup = handovers, lookup

    def of_vllm(self, expressions: Iterable[HeldExpression]) -> dict[HeldExpression, set[str]]:
        """The full names of what each may be, for those that may be vLLM's."""
        starts = {HolderPlace(expression): expression for expression in expressions}
        takers = self._takers_behind(list(starts))  # From all at once, so that no place is asked twice.
        found: dict[HeldExpression, set[str]] = defaultdict(set)
        for end in takers:
            if isinstance(end.holder, OfVllm):
                for place in _reached_from(end, takers):
                    if place in starts:
                        found[starts[place]].add(end.holder.full_name)
        return found

    def _takers_behind(self, starts: list[HolderPlace]) -> dict[HolderPlace, list[HolderPlace]]:
        """For each place that the starts may get their objects from, the places that take them from it."""
        takers: dict[HolderPlace, list[HolderPlace]] = defaultdict(list)
        seen, waiting = set(starts), list(starts)
        while waiting:
            taker = waiting.pop()
            for source in self._sources(taker):
                if not 0 <= source.depth <= _MOST_DEPTH:
                    continue
                takers[source].append(taker)
                if source not in seen:
                    seen.add(source)
                    waiting.append(source)
        return takers

    def _sources(self, place: HolderPlace) -> Iterator[HolderPlace]:
        """One step back: where its object may have been before."""
        holder, depth = place
        if isinstance(holder, HeldExpression):
            yield from self._sources_of_expression(holder.node, holder.scope, depth)
        elif isinstance(holder, Imported):
            yield from self._sources_of_import(holder.full_name, depth)
        else:
            for given in self._handovers.given_to(holder):
                yield given.deeper(depth)

    def _sources_of_import(self, full_name: str, depth: int) -> Iterator[HolderPlace]:
        home, _, name = full_name.rpartition(".")
        if home in self._lookup.modules:
            yield HolderPlace(Variable(name, HolderScope(self._lookup.modules[home])), depth)
        elif depth == 0 and self._can_be_patched(full_name):
            yield HolderPlace(OfVllm(full_name))

    def _can_be_patched(self, full_name: str) -> bool:
        """A setting or an enum's member is passed around for its value, not to be changed."""
        symbol = self._lookup.symbol(full_name) if _is_in_vllm(full_name) else None
        if symbol is None:
            return False
        if symbol.kind == "value":
            home, _, name = full_name.rpartition(".")
            return len(symbol.path) == 1 and name.isupper() and home != "vllm.envs"
        return symbol.kind in ("module", "class")

    def _sources_of_expression(self, node: ast.expr, scope: HolderScope, depth: int) -> Iterator[HolderPlace]:
        if isinstance(node, ast.Name):
            yield HolderPlace(self._handovers.variable(node.id, scope), depth)
        elif isinstance(node, ast.Attribute):
            yield from self._sources_of_attribute(node, scope, depth)
        elif isinstance(node, ast.Call):
            yield from _sources_of_call(node, scope, depth)
        elif isinstance(node, ast.Starred):
            yield HolderPlace(HeldExpression(node.value, scope), depth + 1)
        elif isinstance(node, ast.BinOp) and depth > 0:  # Collections that are joined.
            yield from _places([node.left, node.right], scope, depth)
        elif isinstance(node, ast.Subscript):
            yield from _sources_of_subscript(node, scope, depth)
        else:
            yield from _places(_items_of(node), scope, depth - 1)
            yield from _places(_alternatives_of(node), scope, depth)

    def _sources_of_attribute(self, node: ast.Attribute, scope: HolderScope, depth: int) -> Iterator[HolderPlace]:
        full_names = self._full_names_of(node, scope)
        for full_name in full_names:
            yield HolderPlace(Imported(full_name), depth)
        if not any(map(_is_in_vllm, full_names)):
            yield HolderPlace(Attribute(node.attr, scope.module), depth)
            if depth == 0:  # A part of something of vLLM's is vLLM's too.
                yield HolderPlace(HeldExpression(node.value, scope))
        elif node.attr == "__dict__":
            yield HolderPlace(HeldExpression(node.value, scope), depth)
        # Whichever class is asked, its base may be vLLM's.
        if (node.attr == "__base__" and depth == 0) or (node.attr == "__bases__" and depth == 1):
            yield HolderPlace(OfVllm())

    def _full_names_of(self, node: ast.Attribute, scope: HolderScope) -> list[str]:
        """For `a.b.c`, one for each import that binds `a`."""
        root, _, rest = (syntax.dotted(node) or "").partition(".")
        given = self._handovers.given_to(self._handovers.variable(root, scope))
        return [f"{place.holder.full_name}.{rest}" for place in given if isinstance(place.holder, Imported)]


def _reached_from(start: HolderPlace, takers: dict[HolderPlace, list[HolderPlace]]) -> set[HolderPlace]:
    reached, waiting = set(), [start]
    while waiting:
        place = waiting.pop()
        if place not in reached:
            reached.add(place)
            waiting += takers.get(place, ())
    return reached


def _sources_of_subscript(node: ast.Subscript, scope: HolderScope, depth: int) -> Iterator[HolderPlace]:
    if syntax.dotted(node.value) == "sys.modules":
        yield from _module_named_by(node.slice, depth)
    elif isinstance(node.slice, ast.Slice):
        yield HolderPlace(HeldExpression(node.value, scope), depth)
    else:
        yield HolderPlace(HeldExpression(node.value, scope), depth + 1)


def _sources_of_call(call: ast.Call, scope: HolderScope, depth: int) -> Iterator[HolderPlace]:
    name, first = called_name(call), next(iter(call.args), None)
    subjects = [call.func.value] if isinstance(call.func, ast.Attribute) else call.args
    yield HolderPlace(Result(name), depth)
    if first and (name in _IMPORTING or syntax.dotted(call.func) == "sys.modules.get"):
        yield from _module_named_by(first, depth)
    elif _GIVING_A_PART.get(name) == depth:
        yield from _places(subjects[:1], scope, 0)
    elif name in ("type", "getmodule") and depth == 0 and isinstance(first, ast.Attribute):
        yield HolderPlace(HeldExpression(first.value, scope))  # The class or the home of one of a module's objects.
    elif name in _GIVING_ITEMS:
        depth_in_subject = depth + _GIVING_ITEMS[name]
        if depth_in_subject > 0:  # The new collection is the plugin's own, even if the old one is vLLM's.
            yield from _places(subjects, scope, depth_in_subject)


def _items_of(node: ast.expr) -> list[ast.expr]:
    """What a collection that is written out holds. A table's keys count too."""
    if isinstance(node, ast.Tuple | ast.List | ast.Set):
        return node.elts
    if isinstance(node, ast.Dict):
        return [*filter(None, node.keys), *node.values]
    if isinstance(node, ast.ListComp | ast.SetComp | ast.GeneratorExp):
        return [node.elt]
    if isinstance(node, ast.DictComp):
        return [node.key, node.value]
    return []


def _alternatives_of(node: ast.expr) -> list[ast.expr]:
    """The parts of an expression whose value it may have."""
    if isinstance(node, ast.IfExp):
        return [node.body, node.orelse]
    if isinstance(node, ast.BoolOp):
        return node.values
    if isinstance(node, ast.NamedExpr):
        return [node.value]
    return []


def _module_named_by(name: ast.expr, depth: int) -> Iterator[HolderPlace]:
    texts = (syntax.text_of(part) or "" for part in ast.walk(name))
    if depth == 0 and any(map(_is_in_vllm, texts)):
        yield HolderPlace(OfVllm())


def _places(nodes: Iterable[ast.expr], scope: HolderScope, depth: int) -> list[HolderPlace]:
    return [HolderPlace(HeldExpression(node, scope), depth) for node in nodes]


def _is_in_vllm(full_name: str) -> bool:
    return f"{full_name}.".startswith("vllm.")
