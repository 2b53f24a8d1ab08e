"""The statements that patch something."""

import ast
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from mlu_patcher.authoring.importing.plugin import Module
from mlu_patcher.source.read import syntax
from mlu_patcher.source.read.syntax import dotted, text_of

_MUTATORS = {"append", "extend", "insert", "remove", "pop", "clear", "add", "discard", "setdefault"}
_HIJACK_PARAMETERS = ("obj", "org_func", "hijack_func")
SOME_MODULE = "vllm.?"


class Condition(NamedTuple):
    """A test that must be true, or with `imports` a package that a `try` needs."""

    module: Module
    test: str = ""
    imports: str = ""


@dataclass(frozen=True)
class Context:
    aliases: dict[str, str]  # What each name stands for, as a full dotted name.
    conditions: tuple[Condition, ...] = ()
    obstacle: str = ""  # Why nothing here can be converted.
    local_names: frozenset[str] = frozenset()
    is_deferred: bool = False  # In a function that runs at some later time.
    constants: dict[str, ast.expr] = field(default_factory=dict)

    def full_name(self, node: ast.expr) -> str | None:
        if isinstance(node, ast.Name):
            return self.aliases.get(node.id)
        if isinstance(node, ast.Attribute):
            return (owner := self.full_name(node.value)) and f"{owner}.{node.attr}"
        if isinstance(node, ast.Subscript) and self.full_name(node.value) == "sys.modules":
            return self.text(node.slice) or SOME_MODULE
        if (
            isinstance(node, ast.Call)
            and node.args
            and self.full_name(node.func) in ("importlib.import_module", "sys.modules.get")
        ):
            return self.text(node.args[0]) or SOME_MODULE
        if isinstance(node, ast.Call) and dotted(node.func) == "getattr" and len(node.args) > 1:
            return (owner := self.full_name(node.args[0])) and f"{owner}.{self.text(node.args[1]) or '?'}"
        return None

    def text(self, node: ast.expr) -> str | None:
        return text_of(self.constants.get(node.id) if isinstance(node, ast.Name) else node)


@dataclass(frozen=True, eq=False)
class Site:
    module: Module
    statement: ast.stmt
    context: Context
    owner: str
    name: str | None = None
    key: ast.expr | None = None
    value: ast.expr | None = None
    obstacle: str = ""

    def is_target(self, node: ast.expr | None) -> bool:
        return node is not None and self.context.full_name(node) == f"{self.owner}.{self.name}"

    @property
    def restores_original(self) -> bool:
        return self.is_target(self.value)


def sites_in(module: Module, node: ast.stmt, context: Context, helpers: Container[str]) -> Iterator[Site]:
    blank = Site(module, node, context, "")
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Delete):
        targets = node.targets if isinstance(node, ast.Assign | ast.Delete) else [node.target]
        if isinstance(node, ast.AugAssign | ast.Delete):
            blank = replace(blank, obstacle="it changes or deletes a value in place: write an `action: call` patch")
        elif not all(isinstance(target, ast.Attribute | ast.Subscript) for target in targets):
            blank = replace(blank, obstacle="it assigns to several things at once")
        for target in (inner for t in targets for inner in (t.elts if isinstance(t, ast.Tuple | ast.List) else [t])):
            yield from _assignment(replace(blank, value=getattr(node, "value", None)), target)
    for call in (inner for inner in ast.walk(node) if isinstance(inner, ast.Call)):
        is_whole = isinstance(node, ast.Expr) and node.value is call
        yield from _call(blank if is_whole else replace(blank, obstacle="it is part of a larger statement"), call)
        yield from _indirect(blank, call, helpers)


def _assignment(site: Site, target: ast.expr) -> Iterator[Site]:
    context = site.context
    if not isinstance(target, ast.Attribute | ast.Subscript):
        return
    owner = context.full_name(target.value)
    if through := re.fullmatch(r"vars\(([\w.]+)\)|([\w.]+)\.__dict__", ast.unparse(target.value)):
        if holder := context.full_name(ast.parse(through[1] or through[2], mode="eval").body):
            yield replace(site, owner=holder, obstacle="it writes to a namespace's dict: use a plain assignment")
    elif owner == "sys.modules" and (context.full_name(target) or "").startswith("vllm."):
        yield replace(site, owner="vllm", obstacle="it replaces a whole module")
    elif owner and isinstance(target, ast.Attribute):
        yield replace(site, owner=owner, name=target.attr)
    elif owner and isinstance(target, ast.Subscript):
        yield replace(site, owner=owner, key=target.slice)
    elif isinstance(target.value, ast.Attribute | ast.Subscript):
        yield from _assignment(replace(site, obstacle="it changes something inside a table's entry"), target.value)


def _call(site: Site, call: ast.Call) -> Iterator[Site]:
    context, callee = site.context, syntax.last_name(dotted(call.func) or "")
    receiver = context.full_name(call.func.value) if isinstance(call.func, ast.Attribute) else None
    if callee == "apply_hijack":
        yield _hijack(site, call)
    elif dotted(call.func) in ("setattr", "delattr") and call.args and (owner := context.full_name(call.args[0])):
        name = context.text(call.args[1]) if len(call.args) == 3 else None
        obstacle = "" if name else "the name is computed" if callee == "setattr" else "it deletes a name"
        yield replace(site, owner=owner, name=name, value=call.args[-1], obstacle=site.obstacle or obstacle)
    elif receiver and callee == "update":
        table = call.args[0] if call.args else ast.Dict([], [])
        keywords = [(ast.Constant(k.arg) if k.arg else None, k.value) for k in call.keywords]
        pairs = [*zip(table.keys, table.values, strict=True), *keywords] if isinstance(table, ast.Dict) else []
        if not pairs or any(key is None for key, _ in pairs):
            yield replace(site, owner=receiver, obstacle="the entries are computed: write an `action: call` patch")
        else:
            yield from (replace(site, owner=receiver, key=key, value=value) for key, value in pairs)
    elif receiver and receiver.startswith("vllm.") and callee in _MUTATORS:
        yield replace(site, owner=receiver, obstacle=f"it calls `{callee}`: write an `action: call` patch")


def _indirect(site: Site, call: ast.Call, helpers: Container[str]) -> Iterator[Site]:
    """A call that hands something of vLLM's to a function that patches, such as `mock.patch`."""
    callee = dotted(call.func) or ""
    is_library = re.search(r"(^|\.)(patch(\.(object|dict|multiple))?|wrap_function_wrapper)$|\.setattr$", callee)
    if (is_library or syntax.last_name(callee) in helpers) and not callee.endswith("apply_hijack"):
        for argument in [*call.args, *(keyword.value for keyword in call.keywords)]:
            if (site.context.full_name(argument) or site.context.text(argument) or "").startswith("vllm."):
                yield replace(site, owner="vllm", obstacle=f"it patches through `{callee}`: use a plain assignment")
                return


def patching_helpers(module: Module) -> Iterator[str]:
    """The functions that call `setattr` on something other than `self`."""
    for node in ast.walk(module.tree) if "setattr(" in module.editor.text else ():
        calls = (inner for inner in ast.walk(node) if isinstance(inner, ast.Call) and dotted(inner.func) == "setattr")
        if isinstance(node, ast.FunctionDef) and any(call.args and dotted(call.args[0]) != "self" for call in calls):
            yield node.name


def _hijack(site: Site, call: ast.Call) -> Site:
    given = dict(zip(_HIJACK_PARAMETERS, call.args, strict=False)) | {k.arg or "": k.value for k in call.keywords}
    if not given.keys() >= set(_HIJACK_PARAMETERS):
        return replace(site, obstacle="its arguments are computed")
    context, original = site.context, given["org_func"]
    owner = context.full_name(given["obj"])
    name = context.text(original) or (context.full_name(original) or "?").rpartition(".")[2]
    obstacle = "the owner is computed" if not owner else "the name is computed" if name == "?" else ""
    return replace(site, owner=owner or "", name=name, value=given["hijack_func"], obstacle=site.obstacle or obstacle)
