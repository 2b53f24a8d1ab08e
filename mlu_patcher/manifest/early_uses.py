"""How a module uses its own names while it is being imported.

A patch goes in when that import has ended, so whatever was made from the old value by then stays as it
is. `check` and the runtime both read this from the module's source.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.scopes import LexicalScope

How = Literal[
    "refers",  # Keeps or passes on the object itself.
    "annotates",  # Makes it the type of a field.
    "calls",
    "copies",  # Reads all that a table or list holds.
    "looks up",  # Reads one entry.
]

_FILLING_METHODS = {"add", "append", "extend", "insert", "setdefault", "update"}
_COPYING_METHODS = {"copy", "items", "keys", "union", "values"}
# What reads the whole of its argument, as a function or as a method.
_COPYING_CALLEES = {
    *("OrderedDict", "all", "any", "chain", "copy", "deepcopy", "dict", "enumerate", "extend", "fromkeys"),
    *("frozenset", "join", "len", "list", "max", "min", "set", "sorted", "sum", "tuple", "union", "update", "zip"),
}


class EarlyUse(NamedTuple):
    line: int
    how: How
    key: str | None = None  # The repr of a literal key that is looked up.
    within: str = ""  # The class whose body it is in.


Uses = Mapping[str, Sequence[EarlyUse]]  # By dotted name from the top of the module.


def early_uses(module: ast.Module) -> Uses:
    reader = _Reader(module)
    reader.read(module.body, _Surroundings())
    return reader.uses


def early_uses_in(source: bytes) -> Uses:
    """For source in UTF-8. What does not parse uses nothing."""
    try:
        return early_uses(syntax.parse(source.decode()))
    except syntax.UNPARSABLE:
        return {}


def first_use_of_value(uses: Uses, name: str) -> EarlyUse | None:
    return next(iter(uses.get(name, ())), None)


def first_call(uses: Uses, name: str) -> EarlyUse | None:
    return next((use for use in uses.get(name, ()) if use.how == "calls"), None)


def first_use_of_contents(uses: Uses, table: str, key: object = None) -> EarlyUse | None:
    """A mere reference to a table sees its new entries, so that does not count."""
    for use in uses.get(table, ()):
        if use.how == "copies" or (use.how == "looks up" and use.key == repr(key)):
            return use
    return None


class _Surroundings(NamedTuple):
    """Where the code stands: at the top of the module, in a class, or in a function that is being called."""

    class_name: str = ""
    own_names: frozenset[str] = frozenset()

    def resolve(self, dotted: str) -> str | None:
        """The name from the top of the module, or None for a function's local variable."""
        if dotted.partition(".")[0] not in self.own_names:
            return dotted
        return f"{self.class_name}.{dotted}" if self.class_name else None


class _Reader:
    def __init__(self, module: ast.Module) -> None:
        self.uses: dict[str, list[EarlyUse]] = defaultdict(list)
        self._uncalled = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
        self._aliases: dict[str, tuple[int, str]] = {}  # For `A = B`: from which line on `A` means `B`.
        for node in (node for node in module.body if isinstance(node, ast.Assign | ast.AnnAssign)):
            if node.value and (meant := syntax.dotted(node.value)):
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                self._aliases.update({one.id: (node.lineno, meant) for one in targets if isinstance(one, ast.Name)})

    def read(self, nodes: Iterable[ast.AST], scope: _Surroundings, how: How = "refers") -> None:
        # A stack, since a generated table can be nested too deeply for recursion.
        waiting = [(node, how) for node in nodes][::-1]
        while waiting:
            node, how = waiting.pop()
            if isinstance(node, ast.ClassDef):
                self._read_class(node, scope)
            elif isinstance(node, syntax.Comprehension):
                self._read_comprehension(node, scope)
            elif not self._read_name(node, how, scope):
                waiting += reversed(list(_parts_that_run(node, how, scope)))

    def _read_class(self, node: ast.ClassDef, scope: _Surroundings) -> None:
        self.read(node.decorator_list, scope, "calls")
        self.read([*node.bases, *node.keywords], scope)
        class_name = f"{scope.class_name}.{node.name}".lstrip(".")
        bound: set[str] = set()
        for statement in node.body:
            self.read([statement], _Surroundings(class_name, frozenset(bound)))
            if isinstance(statement, ast.Assign | ast.AnnAssign):
                bound |= set(syntax.bound_names([statement]))

    def _read_comprehension(self, node: syntax.Comprehension, scope: _Surroundings) -> None:
        """Its first iterable is read outside it, and the rest with its own variables."""
        first, variables = node.generators[0], set(syntax.bound_names(node.generators))
        self.read([first.iter], scope, "copies")
        rest = [child for child in ast.iter_child_nodes(node) if child is not first]
        self.read([*first.ifs, *rest], _Surroundings(own_names=scope.own_names | variables))

    def _read_name(self, node: ast.AST, how: How, scope: _Surroundings) -> bool:
        """Record the node if it is a name, or an entry of a named table. Returns whether it was."""
        key = None
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant) and syntax.dotted(node.value):
            if _is_assigned_entry(node):
                return True
            how, key = "looks up", repr(node.slice.value)
            node = node.value
        elif isinstance(node, ast.Call) and (looked_up := _table_and_key_of_get(node)) and syntax.dotted(looked_up[0]):
            how, (node, key) = "looks up", looked_up
        if not isinstance(node, ast.Name | ast.Attribute) or (written := syntax.dotted(node)) is None:
            return False
        name = scope.resolve(written)
        if name is not None and isinstance(node.ctx, ast.Load):
            self._record(name, EarlyUse(node.lineno, how, key, scope.class_name))
        return True

    def _record(self, name: str, use: EarlyUse) -> None:
        if use in self.uses[name]:  # Aliases can lead in a circle.
            return
        self.uses[name].append(use)
        if name in self._aliases and self._aliases[name][0] < use.line:
            self._record(self._aliases[name][1], use)
        if use.how == "calls" and (function := self._uncalled.pop(name, None)):
            self.read(function.body, _Surroundings(own_names=frozenset(LexicalScope(function).local_names)))
        owner, _, attribute = name.rpartition(".")
        is_method_call = use.how == "calls"
        if not owner or (is_method_call and attribute in _FILLING_METHODS):
            return
        copies = is_method_call and attribute in _COPYING_METHODS
        self._record(owner, use._replace(how="copies" if copies else "refers", key=None))


def _parts_that_run(node: ast.AST, how: How, scope: _Surroundings) -> Iterator[tuple[ast.AST, How]]:
    """The children that are evaluated along with the node, each with what is done to it."""
    if isinstance(node, syntax.Function | ast.Lambda):
        yield from _parts_of_heading(node)
    elif isinstance(node, ast.If) and syntax.fixed_truth(node.test) is False:
        yield from ((statement, "refers") for statement in node.orelse)
    elif isinstance(node, ast.AnnAssign):
        yield from _parts_of_annotated(node, is_field=bool(scope.class_name))
    elif isinstance(node, ast.Dict):
        yield from _parts_of_dict(node)
    elif not _is_assigned_entry(node) and not isinstance(node, ast.Assert):  # An assertion makes nothing.
        for child in ast.iter_child_nodes(node):
            yield child, "annotates" if how == "annotates" else _role_of(child, node)


def _parts_of_heading(function: syntax.Function | ast.Lambda) -> Iterator[tuple[ast.AST, How]]:
    for decorator in getattr(function, "decorator_list", ()):
        yield decorator, "calls"
    for default in filter(None, [*function.args.defaults, *function.args.kw_defaults]):
        yield default, "refers"


def _parts_of_annotated(node: ast.AnnAssign, *, is_field: bool) -> Iterator[tuple[ast.AST, How]]:
    """Only a field's annotation has any effect."""
    if is_field:
        yield node.annotation, "annotates"
    if node.value:
        yield node.value, "refers"


def _parts_of_dict(node: ast.Dict) -> Iterator[tuple[ast.AST, How]]:
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:  # `**other`
            yield value, "copies"
        else:
            yield key, "refers"
            yield value, "refers"


def _table_and_key_of_get(call: ast.Call) -> tuple[ast.expr, str] | None:
    """For `TABLE.get("key")`."""
    constants = [argument.value for argument in call.args if isinstance(argument, ast.Constant)]
    if isinstance(call.func, ast.Attribute) and call.func.attr == "get" and 0 < len(constants) == len(call.args):
        return call.func.value, repr(constants[0])
    return None


def _is_assigned_entry(node: ast.AST) -> bool:
    return isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load)


def _role_of(child: ast.AST, parent: ast.AST) -> How:
    if isinstance(parent, ast.Call):
        if child is parent.func:
            return "calls"
        callee = getattr(parent.func, "attr", None) or getattr(parent.func, "id", None)
        return "copies" if callee in _COPYING_CALLEES else "refers"
    return "copies" if _is_unpacked(child, parent) else "refers"


def _is_unpacked(child: ast.AST, parent: ast.AST) -> bool:
    if isinstance(parent, ast.keyword):
        return parent.arg is None
    if isinstance(parent, ast.For | ast.comprehension):
        return child is parent.iter
    return isinstance(parent, ast.Starred | ast.BinOp | ast.AugAssign)
