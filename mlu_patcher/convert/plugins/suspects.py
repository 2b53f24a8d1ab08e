"""Statements that may change something of vLLM's although they are no sites, since source does not name the owner."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mlu_patcher.convert.plugins.lookup import Lookup
from mlu_patcher.convert.plugins.plugin import SOME_MODULE, Module, UnconvertedSite
from mlu_patcher.convert.plugins.sites import MUTATORS, Site
from mlu_patcher.convert.plugins.statements import called_name, defaults_of
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.imports import origins_in

_STORING_METHODS = ("append", "add", "insert", "setdefault")
_MOST_STARRED = 3  # How many of the arguments in a `*args` are followed.
_ANY_NAME = "**"  # The place of the arguments in an unpacked table.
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
_REASON = "it changes `{}`, which may be a module, class or table of vLLM's"
_CHANGES_ITS_ARGUMENT = re.compile(
    rf"(operator\.)?(setitem|delitem)|(dict|list|set)\.(update|{'|'.join(sorted(MUTATORS))})"
)


class CodeScope(NamedTuple):
    """A function, or with None the top level of the module."""

    module: Module
    function: syntax.Function | None = None


@dataclass(frozen=True)
class ScopedExpression:
    node: ast.expr
    scope: CodeScope


@dataclass(frozen=True)
class Variable:
    """A variable or a parameter, with the scope that it belongs to."""

    name: str
    scope: CodeScope


@dataclass(frozen=True)
class Attribute:
    """The attributes of this name on all objects, as far as one module sets and reads them."""

    name: str
    module: Module


@dataclass(frozen=True)
class Argument:
    """What all calls of functions of this name pass at a position, or for a keyword."""

    function: str
    place: int | str | None  # None stands for any keyword, and `**` for those in an unpacked table.


@dataclass(frozen=True)
class Result:
    """What all functions of this name return."""

    function: str


@dataclass(frozen=True)
class Imported:
    full_name: str


@dataclass(frozen=True)
class OfVllm:
    """A module, class or table of vLLM's. Every search ends here."""

    full_name: str = SOME_MODULE


Holder = ScopedExpression | Variable | Attribute | Argument | Result | Imported | OfVllm


class HeldAt(NamedTuple):
    """A holder's own object at depth 0, the items of that at depth 1, and so on.

    A negative depth goes the other way: after `queue.append(x)`, `queue` is given `x` at depth -1, a list around it.
    """

    holder: Holder
    depth: int = 0

    def deeper(self, levels: int) -> "HeldAt":
        return HeldAt(self.holder, self.depth + levels)


def statements_of(module: Module) -> Iterator[tuple[ast.stmt, CodeScope]]:
    """Those of a class count as the scope's around it."""
    for function in [None, *module.functions]:
        waiting: list[ast.AST] = list((function or module.tree).body)
        while waiting:
            node = waiting.pop()
            if isinstance(node, ast.stmt):
                yield node, CodeScope(module, function)
            if not isinstance(node, syntax.Function):
                waiting += (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr))


def parts_of(statement: ast.stmt) -> Iterator[ast.AST]:
    """All of its expressions, but not those of the blocks in it."""
    for child in ast.iter_child_nodes(statement):
        if isinstance(child, ast.expr | ast.withitem):
            yield from ast.walk(child)


class Handovers:
    """`note` each statement and each of its parts, and then ask what may be `given_to` a holder."""

    def __init__(self) -> None:
        self._given: dict[Holder, list[HeldAt]] = defaultdict(list)
        self._subclasses: dict[str, list[str]] = defaultdict(
            list
        )  # The subclasses that have no constructor of their own.

    def given_to(self, holder: Holder) -> Sequence[HeldAt]:
        given = self._given.get(holder, [])
        if isinstance(holder, Argument):
            return given + [
                HeldAt(Argument(subclass, holder.place)) for subclass in self._subclasses.get(holder.function, ())
            ]
        return given

    def variable(self, name: str, scope: CodeScope) -> Variable:
        """What a name means in a scope: a variable of the innermost function that binds it, or of the module."""
        function = scope.function
        while function and name not in scope.module.scopes[function].local_names:
            function = scope.module.functions[function]
        return Variable(name, CodeScope(scope.module, function))

    def note(self, node: ast.AST, scope: CodeScope) -> None:
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.NamedExpr):
            self._note_assignment(node, scope)
        elif isinstance(node, ast.For | ast.comprehension):
            self._assign(node.target, HeldAt(ScopedExpression(node.iter, scope), 1), scope)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            self._note_import(node, scope)
        elif isinstance(node, ast.Return) and node.value and scope.function:
            self._given[Result(scope.function.name)].append(HeldAt(ScopedExpression(node.value, scope)))
        elif isinstance(node, ast.Yield | ast.YieldFrom) and node.value and scope.function:
            depth = -1 if isinstance(node, ast.Yield) else 0
            self._given[Result(scope.function.name)].append(HeldAt(ScopedExpression(node.value, scope), depth))
        elif isinstance(node, ast.Call):
            self._note_call(node, scope)
        elif isinstance(node, syntax.Function):
            self._note_parameters(node, node.name, scope.module)
        elif isinstance(node, ast.ClassDef):
            self._note_class(node, scope)

    def _note_assignment(
        self, node: ast.Assign | ast.AnnAssign | ast.AugAssign | ast.NamedExpr, scope: CodeScope
    ) -> None:
        if node.value is None:
            return
        value = HeldAt(ScopedExpression(node.value, scope))
        is_in_class = node in scope.module.methods
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            if is_in_class and isinstance(target, ast.Name):
                self._given[Attribute(target.id, scope.module)].append(value)
            else:
                self._assign(target, value, scope)
            if isinstance(node.value, ast.Lambda):  # Its parameters count as variables of the scope around it.
                for position, parameter in enumerate(node.value.args.args):
                    self._take_argument(self.variable(parameter.arg, scope), ast.unparse(target), position)

    def _assign(self, target: ast.expr, value: HeldAt, scope: CodeScope) -> None:
        if isinstance(target, ast.Name):
            self._given[self.variable(target.id, scope)].append(value)
        elif isinstance(target, ast.Attribute):
            self._given[Attribute(target.attr, scope.module)].append(value)
        elif isinstance(target, ast.Subscript):  # After `table[key] = x`, the table is a collection around `x`.
            self._assign(target.value, value.deeper(-1), scope)
        elif isinstance(target, ast.Tuple | ast.List):  # In `a, b = x`, each name may get any item of `x`.
            for part in target.elts:
                self._assign(part, value.deeper(1), scope)

    def _note_import(self, node: ast.Import | ast.ImportFrom, scope: CodeScope) -> None:
        for alias, origin in origins_in(node, scope.module.package):
            full_name = alias if alias == origin.package else origin.full_name  # `import a.b` binds `a`.
            self._given[self.variable(alias, scope)].append(HeldAt(Imported(full_name)))

    def _note_call(self, call: ast.Call, scope: CodeScope) -> None:
        for name in _callees_of(call, scope):
            for position, argument in enumerate(call.args):
                self._given[Argument(name, position)].append(HeldAt(ScopedExpression(argument, scope)))
            for keyword in call.keywords:
                value = HeldAt(ScopedExpression(keyword.value, scope), 0 if keyword.arg else 1)
                for place in {_place_of(keyword, scope), None}:
                    self._given[Argument(name, place)].append(value)
        if isinstance(call.func, ast.Attribute) and call.func.attr in _STORING_METHODS and call.args:
            self._assign(call.func.value, HeldAt(ScopedExpression(call.args[-1], scope), -1), scope)

    def _note_parameters(self, function: syntax.Function, called_as: str, module: Module) -> None:
        scope, parameters = CodeScope(module, function), function.args
        is_static = "staticmethod" in map(syntax.dotted, function.decorator_list)
        first = -1 if function in module.methods and not is_static else 0  # No call spells out `self`.
        named = [*parameters.posonlyargs, *parameters.args, *parameters.kwonlyargs]
        for position, parameter in enumerate(named, first):
            self._take_argument(Variable(parameter.arg, scope), called_as, position)
        for name, default in defaults_of(parameters).items():
            around = CodeScope(module, module.functions[function])
            self._given[Variable(name, scope)].append(HeldAt(ScopedExpression(default, around)))
        if parameters.kwarg:
            self._given[Variable(parameters.kwarg.arg, scope)].append(HeldAt(Argument(called_as, None), -1))
        if parameters.vararg:
            start = first + len(parameters.args)
            for position in range(start, start + _MOST_STARRED):
                self._given[Variable(parameters.vararg.arg, scope)].append(HeldAt(Argument(called_as, position), -1))

    def _note_class(self, node: ast.ClassDef, scope: CodeScope) -> None:
        """Its arguments go to its constructor, or to its fields. A metaclass's second argument is the bases."""
        methods = (member for member in node.body if isinstance(member, ast.FunctionDef))
        constructors = [method for method in methods if method.name in ("__init__", "__new__")]
        for constructor in constructors:
            self._note_parameters(constructor, node.name, scope.module)
        for base in () if constructors else _base_names(node):
            self._subclasses[base].append(node.name)
        fields = [member for member in node.body if isinstance(member, ast.AnnAssign)]
        for position, field in enumerate(fields):
            self._take_argument(Attribute(ast.unparse(field.target), scope.module), node.name, position)
        for keyword in node.keywords:
            if keyword.arg == "metaclass":
                bases = Argument(syntax.last_name(ast.unparse(keyword.value)), 1)
                self._given[bases] += [HeldAt(ScopedExpression(base, scope), -1) for base in node.bases]

    def _take_argument(self, taker: Variable | Attribute, function: str, position: int) -> None:
        """A call may pass it by its position or by its name."""
        for place in (position, taker.name, _ANY_NAME):
            self._given[taker].append(HeldAt(Argument(function, place)))


def _place_of(keyword: ast.keyword, scope: CodeScope) -> str | None:
    """A function's own `**kwargs` go to no named parameter here. So many are passed on that all would lead to all."""
    own = scope.function and scope.function.args.kwarg
    return keyword.arg or (None if own and syntax.dotted(keyword.value) == own.arg else _ANY_NAME)


def _callees_of(call: ast.Call, scope: CodeScope) -> list[str]:
    """By its name alone, `super().__init__()` would reach every constructor of the plugin."""
    name, methods = called_name(call), scope.module.methods
    return _base_names(methods[scope.function]) if name == "__init__" and scope.function in methods else [name]


def _base_names(node: ast.ClassDef) -> list[str]:
    return [syntax.last_name(ast.unparse(base).partition("[")[0]) for base in node.bases]


class Flows:
    """Whether an expression of a plugin's may be a module, class or table of vLLM's, however that got there.

        queue.append((vllm.config, "name", new))
        for owner, name, value in queue:
            setattr(owner, name, value)

    To learn what `owner` may be, the search asks where it comes from: it is an item of an item of `queue`, which is
    given a tuple, which holds `vllm.config`. Each of these steps is a `HeldAt`.

    The search ignores order and conditions, and knows functions and attributes by their names alone. So it only says
    "may", which is enough to list a statement and never enough to convert one.
    """

    def __init__(self, handovers: Handovers, lookup: Lookup) -> None:
        self._handovers, self._lookup = handovers, lookup

    def of_vllm(self, expressions: Iterable[ScopedExpression]) -> dict[ScopedExpression, set[str]]:
        """The full names of what each may be, for those that may be vLLM's."""
        starts = {HeldAt(expression): expression for expression in expressions}
        takers = self._takers_behind(list(starts))  # From all at once, so that no place is asked twice.
        found: dict[ScopedExpression, set[str]] = defaultdict(set)
        for end in takers:
            if isinstance(end.holder, OfVllm):
                for place in _reached_from(end, takers):
                    if place in starts:
                        found[starts[place]].add(end.holder.full_name)
        return found

    def _takers_behind(self, starts: list[HeldAt]) -> dict[HeldAt, list[HeldAt]]:
        """For each place that the starts may get their objects from, the places that take them from it."""
        takers: dict[HeldAt, list[HeldAt]] = defaultdict(list)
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

    def _sources(self, place: HeldAt) -> Iterator[HeldAt]:
        """One step back: where its object may have been before."""
        holder, depth = place
        if isinstance(holder, ScopedExpression):
            yield from self._sources_of_expression(holder.node, holder.scope, depth)
        elif isinstance(holder, Imported):
            yield from self._sources_of_import(holder.full_name, depth)
        else:
            for given in self._handovers.given_to(holder):
                yield given.deeper(depth)

    def _sources_of_import(self, full_name: str, depth: int) -> Iterator[HeldAt]:
        module_name, _, name = full_name.rpartition(".")
        if module_name in self._lookup.modules:
            yield HeldAt(Variable(name, CodeScope(self._lookup.modules[module_name])), depth)
        elif depth == 0 and self._can_be_patched(full_name):
            yield HeldAt(OfVllm(full_name))

    def _can_be_patched(self, full_name: str) -> bool:
        """A setting or an enum's member is passed around for its value, not to be changed."""
        symbol = self._lookup.symbol(full_name) if _is_in_vllm(full_name) else None
        if symbol is None:
            return False
        if symbol.kind == "value":
            module_name, _, name = full_name.rpartition(".")
            return len(symbol.path) == 1 and name.isupper() and module_name != "vllm.envs"
        return symbol.kind in ("module", "class")

    def _sources_of_expression(self, node: ast.expr, scope: CodeScope, depth: int) -> Iterator[HeldAt]:
        if isinstance(node, ast.Name):
            yield HeldAt(self._handovers.variable(node.id, scope), depth)
        elif isinstance(node, ast.Attribute):
            yield from self._sources_of_attribute(node, scope, depth)
        elif isinstance(node, ast.Call):
            yield from _sources_of_call(node, scope, depth)
        elif isinstance(node, ast.Starred):
            yield HeldAt(ScopedExpression(node.value, scope), depth + 1)
        elif isinstance(node, ast.BinOp) and depth > 0:  # Collections that are joined.
            yield from _places([node.left, node.right], scope, depth)
        elif isinstance(node, ast.Subscript):
            yield from _sources_of_subscript(node, scope, depth)
        else:
            yield from _places(_items_of(node), scope, depth - 1)
            yield from _places(_alternatives_of(node), scope, depth)

    def _sources_of_attribute(self, node: ast.Attribute, scope: CodeScope, depth: int) -> Iterator[HeldAt]:
        full_names = self._full_names_of(node, scope)
        for full_name in full_names:
            yield HeldAt(Imported(full_name), depth)
        if not any(map(_is_in_vllm, full_names)):
            yield HeldAt(Attribute(node.attr, scope.module), depth)
            if depth == 0:  # A part of something of vLLM's is vLLM's too.
                yield HeldAt(ScopedExpression(node.value, scope))
        elif node.attr == "__dict__":
            yield HeldAt(ScopedExpression(node.value, scope), depth)
        # Whichever class is asked, its base may be vLLM's.
        if (node.attr == "__base__" and depth == 0) or (node.attr == "__bases__" and depth == 1):
            yield HeldAt(OfVllm())

    def _full_names_of(self, node: ast.Attribute, scope: CodeScope) -> list[str]:
        """For `a.b.c`, one for each import that binds `a`."""
        root, _, rest = (syntax.dotted(node) or "").partition(".")
        given = self._handovers.given_to(self._handovers.variable(root, scope))
        return [f"{place.holder.full_name}.{rest}" for place in given if isinstance(place.holder, Imported)]


def _reached_from(start: HeldAt, takers: dict[HeldAt, list[HeldAt]]) -> set[HeldAt]:
    reached, waiting = set(), [start]
    while waiting:
        place = waiting.pop()
        if place not in reached:
            reached.add(place)
            waiting += takers.get(place, ())
    return reached


def _sources_of_subscript(node: ast.Subscript, scope: CodeScope, depth: int) -> Iterator[HeldAt]:
    if syntax.dotted(node.value) == "sys.modules":
        yield from _module_named_by(node.slice, depth)
    elif isinstance(node.slice, ast.Slice):
        yield HeldAt(ScopedExpression(node.value, scope), depth)
    else:
        yield HeldAt(ScopedExpression(node.value, scope), depth + 1)


def _sources_of_call(call: ast.Call, scope: CodeScope, depth: int) -> Iterator[HeldAt]:
    name, first = called_name(call), next(iter(call.args), None)
    subjects = [call.func.value] if isinstance(call.func, ast.Attribute) else call.args
    yield HeldAt(Result(name), depth)
    if first and (name in _IMPORTING or syntax.dotted(call.func) == "sys.modules.get"):
        yield from _module_named_by(first, depth)
    elif _GIVING_A_PART.get(name) == depth:
        yield from _places(subjects[:1], scope, 0)
    elif name in ("type", "getmodule") and depth == 0 and isinstance(first, ast.Attribute):
        yield HeldAt(ScopedExpression(first.value, scope))  # The class or the module of one of a module's objects.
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


def _module_named_by(name: ast.expr, depth: int) -> Iterator[HeldAt]:
    texts = (syntax.text_of(part) or "" for part in ast.walk(name))
    if depth == 0 and any(map(_is_in_vllm, texts)):
        yield HeldAt(OfVllm())


def _places(nodes: Iterable[ast.expr], scope: CodeScope, depth: int) -> list[HeldAt]:
    return [HeldAt(ScopedExpression(node, scope), depth) for node in nodes]


def _is_in_vllm(full_name: str) -> bool:
    return f"{full_name}.".startswith("vllm.")


class Suspect(NamedTuple):
    left: UnconvertedSite
    owners: set[str]  # The full names of what it may change.
    name: str | None  # The attribute that it sets, if source shows that.


class _Mutation(NamedTuple):
    owner: ast.expr
    name: str | None = None


def suspects(lookup: Lookup, sites: Sequence[Site]) -> list[Suspect]:
    """What a site hands to a helper is accounted for, so it is not followed."""
    handovers, accounted = Handovers(), {site.statement for site in sites}
    changes: dict[ScopedExpression, tuple[ast.stmt, str | None]] = {}
    for module in lookup.modules.values():
        for statement, scope in () if module.is_test else statements_of(module):
            handovers.note(statement, scope)
            for part in () if statement in accounted else [statement, *parts_of(statement)]:
                if part is not statement:
                    handovers.note(part, scope)
                for change in _changes_by(part, module):
                    changes[ScopedExpression(change.owner, scope)] = statement, change.name
    of_vllm = Flows(handovers, lookup).of_vllm(changes)
    found = {}
    for owner, (statement, name) in changes.items():
        if owner in of_vllm:
            left = UnconvertedSite(owner.scope.module.path, statement.lineno, _REASON.format(ast.unparse(owner.node)))
            found[statement] = Suspect(left, of_vllm[owner], name)
    return sorted(found.values(), key=lambda one: (one.left.file, one.left.line))


def _changes_by(node: ast.AST, module: Module) -> Iterator[_Mutation]:
    if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
        yield _Mutation(node.value, node.attr)
    elif isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
        yield _Mutation(node.value)
    elif isinstance(node, ast.AugAssign) and isinstance(node.value, ast.List | ast.Dict | ast.Set):
        yield _Mutation(node.target)
    elif isinstance(node, ast.Call):
        yield from _changes_by_call(node, module)


def _changes_by_call(call: ast.Call, module: Module) -> Iterator[_Mutation]:
    function = module.assigned.get(syntax.dotted(call.func) or "", call.func)  # As after `put = setattr`.
    callee, arguments = syntax.dotted(function) or "", call.args
    if arguments and syntax.dotted(arguments[0]) == "setattr":  # As with `partial` and `map`.
        for owner in arguments[1:2]:
            yield _Mutation(ast.Starred(owner, ast.Load()) if callee == "map" else owner)
    elif callee == "exec":
        yield from map(_Mutation, arguments[1:2])
    elif arguments and callee in ("setattr", "delattr"):
        yield _Mutation(arguments[0], syntax.text_of(arguments[1]) if len(arguments) > 1 else None)
    elif arguments and _CHANGES_ITS_ARGUMENT.fullmatch(callee):
        yield _Mutation(arguments[0])
    elif isinstance(function, ast.Attribute) and function.attr in ("update", *MUTATORS):
        yield _Mutation(function.value)
