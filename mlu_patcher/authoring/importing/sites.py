"""The statements that patch something."""

import ast
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from mlu_patcher import syntax
from mlu_patcher.authoring.importing.plugin import Module
from mlu_patcher.syntax import dotted, text_of

_MUTATORS = {"append", "extend", "insert", "remove", "pop", "clear", "add", "discard", "setdefault"}
_HIJACK_PARAMETERS = ("obj", "org_func", "hijack_func")
_COMPUTED = "?"  # In a dotted name, a part that only running the plugin would tell.
SOME_MODULE = f"vllm.{_COMPUTED}"


class Condition(NamedTuple):
    """A test that must be true, or with `imports` a package that a `try` needs."""

    module: Module
    test: str = ""
    imports: str = ""

    def parse(self) -> ast.expr:
        return ast.parse(self.test, mode="eval").body


@dataclass(frozen=True)
class Context:
    """What is known at one point of a module: the meaning of its names, and what it takes to get there."""

    aliases: dict[str, str]  # What each name stands for, as a full dotted name.
    conditions: tuple[Condition, ...] = ()
    obstacle: str = ""  # Why nothing here can be converted.
    local_names: frozenset[str] = frozenset()
    is_deferred: bool = False  # In a function that runs at some later time.
    constants: dict[str, ast.expr] = field(default_factory=dict)

    @property
    def unknown_locals(self) -> frozenset[str]:
        """The local names whose meaning is not known."""
        return self.local_names.difference(self.aliases)

    def obstructed(self, obstacle: str) -> "Context":
        """The same context with an obstacle. The outermost one is the one to report."""
        return replace(self, obstacle=self.obstacle or obstacle)

    def full_name(self, node: ast.expr) -> str | None:
        """The dotted name of what an expression stands for, if that came from an import."""
        if isinstance(node, ast.Name):
            return self.aliases.get(node.id)
        if isinstance(node, ast.Attribute):
            return self._member(node.value, node.attr)
        if isinstance(node, ast.Subscript) and self.full_name(node.value) == "sys.modules":
            return self.text(node.slice) or SOME_MODULE
        if isinstance(node, ast.Call) and node.args:
            return self._full_name_of_call(node)
        return None

    def _full_name_of_call(self, call: ast.Call) -> str | None:
        if self.full_name(call.func) in ("importlib.import_module", "sys.modules.get"):
            return self.text(call.args[0]) or SOME_MODULE
        if dotted(call.func) == "getattr" and len(call.args) > 1:
            return self._member(call.args[0], self.text(call.args[1]) or _COMPUTED)
        return None

    def _member(self, owner: ast.expr, name: str) -> str | None:
        owner_name = self.full_name(owner)
        return f"{owner_name}.{name}" if owner_name else None

    def text(self, node: ast.expr) -> str | None:
        """The string that an expression is, directly or through a name."""
        return text_of(self.constants.get(node.id) if isinstance(node, ast.Name) else node)


@dataclass(frozen=True, eq=False)
class Site:
    """One assignment of `value` to the attribute `name`, or the entry `key`, of `owner`."""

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
    def has_computed_owner(self) -> bool:
        return _COMPUTED in self.owner

    @property
    def restores_original(self) -> bool:
        return self.is_target(self.value)


def sites_in(module: Module, node: ast.stmt, context: Context, helpers: Container[str]) -> Iterator[Site]:
    """Whatever one statement patches, whether or not it can be converted."""
    blank = Site(module, node, context, "")
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Delete):
        yield from _assignments(blank, node)
    for call in ast.walk(node):
        if not isinstance(call, ast.Call):
            continue
        if isinstance(node, ast.Expr) and node.value is call:
            yield from _call(blank, call)
        else:
            yield from _call(replace(blank, obstacle="it is part of a larger statement"), call)
        yield from _indirect(blank, call, helpers)


def _assignments(site: Site, node: ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Delete) -> Iterator[Site]:
    targets = node.targets if isinstance(node, ast.Assign | ast.Delete) else [node.target]
    site = replace(site, value=getattr(node, "value", None))
    if isinstance(node, ast.AugAssign | ast.Delete):
        site = replace(site, obstacle="it changes or deletes a value in place: write an `action: call` patch")
    elif not all(isinstance(target, ast.Attribute | ast.Subscript) for target in targets):
        site = replace(site, obstacle="it assigns to several things at once")
    for target in targets:
        parts = target.elts if isinstance(target, ast.Tuple | ast.List) else [target]
        for part in parts:
            if isinstance(part, ast.Attribute | ast.Subscript):
                yield from _assignment(site, part)


def _assignment(site: Site, target: ast.Attribute | ast.Subscript) -> Iterator[Site]:
    context = site.context
    owner = context.full_name(target.value)
    if namespace := _owner_of_dict(target.value):
        if holder := context.full_name(namespace):
            yield replace(site, owner=holder, obstacle="it writes to a namespace's dict: use a plain assignment")
    elif owner == "sys.modules" and (context.full_name(target) or "").startswith("vllm."):
        yield replace(site, owner="vllm", obstacle="it replaces a whole module")
    elif owner:
        if isinstance(target, ast.Attribute):
            yield replace(site, owner=owner, name=target.attr)
        else:
            yield replace(site, owner=owner, key=target.slice)
    elif isinstance(target.value, ast.Attribute | ast.Subscript):
        yield from _assignment(replace(site, obstacle="it changes something inside a table's entry"), target.value)


def _owner_of_dict(node: ast.expr) -> ast.expr | None:
    """The `x` of `vars(x)` or `x.__dict__`."""
    found = re.fullmatch(r"vars\(([\w.]+)\)|([\w.]+)\.__dict__", ast.unparse(node))
    return ast.parse(found[1] or found[2], mode="eval").body if found else None


def _call(site: Site, call: ast.Call) -> Iterator[Site]:
    callee = dotted(call.func) or ""
    if syntax.last_name(callee) == "apply_hijack":
        yield _hijack(site, call)
    elif callee in ("setattr", "delattr"):
        yield from _setattr(site, call)
    elif isinstance(call.func, ast.Attribute) and (receiver := site.context.full_name(call.func.value)):
        method = syntax.last_name(callee)
        if method == "update":
            yield from _update(replace(site, owner=receiver), call)
        elif receiver.startswith("vllm.") and method in _MUTATORS:
            yield replace(site, owner=receiver, obstacle=f"it calls `{method}`: write an `action: call` patch")


def _setattr(site: Site, call: ast.Call) -> Iterator[Site]:
    """For `setattr` and `delattr`."""
    owner = site.context.full_name(call.args[0]) if call.args else None
    if not owner:
        return
    name = site.context.text(call.args[1]) if len(call.args) == 3 else None
    obstacle = site.obstacle
    if not name and not obstacle:
        obstacle = "the name is computed" if dotted(call.func) == "setattr" else "it deletes a name"
    yield replace(site, owner=owner, name=name, value=call.args[-1], obstacle=obstacle)


def _update(site: Site, call: ast.Call) -> Iterator[Site]:
    """`table.update(...)` is a site for each entry, if all are written out."""
    table = call.args[0] if call.args else ast.Dict([], [])
    entries: list[tuple[ast.expr | None, ast.expr]] = []  # The key is None for a `**`.
    if isinstance(table, ast.Dict):
        entries += zip(table.keys, table.values, strict=True)
        for keyword in call.keywords:
            entries.append((ast.Constant(keyword.arg) if keyword.arg else None, keyword.value))
    if not entries or any(key is None for key, _ in entries):
        yield replace(site, obstacle="the entries are computed: write an `action: call` patch")
        return
    for key, value in entries:
        yield replace(site, key=key, value=value)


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
    if "setattr(" not in module.editor.text:  # Most modules have none, and need no walk.
        return
    for node in ast.walk(module.tree):
        if isinstance(node, ast.FunctionDef) and any(map(_is_setattr_on_another, ast.walk(node))):
            yield node.name


def _is_setattr_on_another(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call) or dotted(node.func) != "setattr":
        return False
    return bool(node.args) and dotted(node.args[0]) != "self"


def _hijack(site: Site, call: ast.Call) -> Site:
    """For vllm-mlu's `apply_hijack(obj, org_func, hijack_func)`."""
    given = dict(zip(_HIJACK_PARAMETERS, call.args, strict=False))
    for keyword in call.keywords:
        given[keyword.arg or ""] = keyword.value
    if not given.keys() >= set(_HIJACK_PARAMETERS):
        return replace(site, obstacle="its arguments are computed")
    context, original = site.context, given["org_func"]
    owner = context.full_name(given["obj"]) or ""
    name = context.text(original) or (context.full_name(original) or _COMPUTED).rpartition(".")[2]
    site = replace(site, owner=owner, name=name, value=given["hijack_func"])
    if site.obstacle:
        return site
    if not owner:
        return replace(site, obstacle="the owner is computed")
    if name == _COMPUTED:
        return replace(site, obstacle="the name is computed")
    return site
