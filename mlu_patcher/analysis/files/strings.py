"""The strings in a file that may name something of vLLM's, with what the code around each says of it."""

import ast
import re
from collections.abc import Iterator, Sequence

from mlu_patcher.analysis.files.facts import NameInString, StringUse
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.scopes import LexicalScope

_NAME = re.compile(r"[A-Za-z_]\w{1,100}[^\W_]", re.ASCII)  # One that ends in `_` is only the start of a name.
_FLAG = re.compile(r"(?<!\S)--[a-z][\w-]{1,100}", re.ASCII)
_COMMAND = re.compile(r"(?:\S*/)?vllm(?: serve\b|$)|.*\bvllm\.entrypoints\.")
_SETTING_A_VARIABLE = ("environ.setdefault", "putenv", "setenv")
_REMOTE_CALLS = ("collective_rpc", "collective_rpc_async", "call_utility", "call_utility_async")


class StringFinder:
    """Is shown each string of a file, after the call, list or assignment that holds it."""

    def __init__(self) -> None:
        self.found: list[NameInString] = []
        self._uses: dict[ast.AST, StringUse] = {}

    def add(self, node: ast.Constant, text: str) -> None:
        use = self._uses.get(node, "")
        if _NAME.fullmatch(text):
            self.found.append(NameInString(node.lineno, node.col_offset, text, "" if use == "flag" else use))
        elif "--" in text and (text.startswith("--") or _COMMAND.match(text)):
            use = "flag" if _COMMAND.match(text) else use
            self.found += [NameInString(node.lineno, node.col_offset, flag, use) for flag in _FLAG.findall(text)]

    def look_at_call(self, call: ast.Call, callee: str) -> None:
        name, given = syntax.last_name(callee), {keyword.arg: keyword.value for keyword in call.keywords}
        if callee.endswith(_SETTING_A_VARIABLE):
            self._mark(call.args[:1], "variable")
        elif callee.endswith(("getenv", "environ.get")):
            self._mark(call.args[:1], "read variable")
        elif callee.endswith("environ.update"):
            self._mark([key for one in call.args for key in getattr(one, "keys", ())], "variable")
        elif name in _REMOTE_CALLS:
            self._mark([given.get("method"), *call.args[:1]], "remote method")
        elif name == "register_oot":
            self._mark([given.get("name"), *call.args[1:2]], "operator")
        elif name == "add_argument":
            self._mark(call.args, "own flag")

    def look_at_list(self, items: list[ast.expr]) -> None:
        if any(_COMMAND.match(syntax.text_of(item) or "") for item in items[:3]):
            self._mark(items, "flag")

    def look_at_target(self, target: ast.Subscript) -> None:
        if (syntax.dotted(target.value) or "").endswith("environ"):
            self._mark([target.slice], "variable")

    def _mark(self, nodes: Sequence[ast.expr | None], use: StringUse) -> None:
        self._uses.update((node, use) for node in nodes if node)


def only_value(node: ast.expr, scope: LexicalScope, module: LexicalScope) -> ast.expr:
    """What a variable is given, if it is assigned just once. Otherwise the node itself."""
    if not isinstance(node, ast.Name):
        return node
    owner = scope.owner_of(node.id) or module
    bindings = owner.bindings.get(node.id, [])
    assignments = (one for one in syntax.walk(owner.node) if isinstance(one, ast.Assign)) if len(bindings) == 1 else ()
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
