"""What a variable holds, where one statement or annotation settles that."""

import ast
import re
from collections.abc import Iterator

from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.scopes import LexicalScope


class VariableTypes:
    def __init__(self) -> None:
        self._of_targets: dict[ast.AST, dict[ast.AST, str]] = {}  # For each function.

    def of(self, name: str, scope: LexicalScope) -> str:
        """The dotted name in its annotation, or that of the call which made it. Empty unless it is bound once."""
        owner = scope.owner_of(name)
        match owner.bindings.get(name, []) if owner else []:
            case [ast.arg(annotation=ast.expr() as annotation)]:
                return syntax.dotted(annotation) or "".join(re.findall(r"^[\w.]+$", syntax.text_of(annotation) or ""))
            case [ast.Name() as target] if owner:
                if owner.node not in self._of_targets:
                    self._of_targets[owner.node] = dict(_typed_targets(owner.node))
                return self._of_targets[owner.node].get(target, "")
        return ""


def _typed_targets(function: ast.AST) -> Iterator[tuple[ast.AST, str]]:
    for node in syntax.statements_in(function):
        if isinstance(node, ast.AnnAssign):
            yield node.target, syntax.dotted(node.annotation) or ""
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Call):
            yield node.targets[0], syntax.dotted(node.value.func) or ""


def only_value(node: ast.expr, scope: LexicalScope, module: LexicalScope) -> ast.expr:
    """What a variable is given, if it is assigned just once. Otherwise the node itself."""
    if not isinstance(node, ast.Name):
        return node
    owner = scope.owner_of(node.id) or module
    bindings = owner.bindings.get(node.id, [])
    if [type(one) for one in bindings] != [ast.Name]:
        return node
    assignments = (one for one in syntax.statements_in(owner.node) if isinstance(one, ast.Assign))
    return next((one.value for one in assignments if one.targets == bindings), node)


def unpacked_keys(call: ast.Call, scope: LexicalScope) -> Iterator[str]:
    """The keywords that `**options` surely gives: those of a dict that the function makes, and only ever adds to."""
    for unpacked in (keyword.value for keyword in call.keywords if keyword.arg is None):
        if isinstance(unpacked, ast.Name):
            for value in _unchanged_values(unpacked.id, scope):
                yield from _keys_of(value)


def _unchanged_values(name: str, scope: LexicalScope) -> list[ast.expr]:
    if len(scope.bindings.get(name, ())) != 1:
        return []
    values, harmless = [], set()
    for node in syntax.walk(scope.node):
        match node:
            case ast.Assign(targets=[target], value=value) | ast.AnnAssign(target=target, value=ast.expr() as value):
                values += [value] if target is scope.bindings[name][0] else []
            case ast.keyword(arg=None, value=ast.Name() as read):
                harmless.add(read)
            case ast.Subscript(value=ast.Name() as read, ctx=ast.Load() | ast.Store()):
                harmless.add(read)
            case ast.Attribute(value=ast.Name() as read, attr="update" | "setdefault" | "get"):
                harmless.add(read)
    return values if all(harmless.issuperset(inner.reads.get(name, ())) for inner in scope.walk()) else []


def _keys_of(value: ast.expr) -> Iterator[str]:
    if isinstance(value, ast.Dict):
        yield from filter(None, map(syntax.text_of, value.keys))
    elif isinstance(value, ast.Call) and syntax.dotted(value.func) == "dict":
        yield from (keyword.arg for keyword in value.keywords if keyword.arg)
