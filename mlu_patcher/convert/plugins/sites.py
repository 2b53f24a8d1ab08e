"""The statements that patch something, and those that save what a patch replaces."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.convert.plugins.lookup import Lookup
from mlu_patcher.convert.plugins.plugin import COMPUTED, SOME_MODULE, Condition, Context, Module, Unit
from mlu_patcher.convert.probing.probe import SeenChange
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.syntax import dotted

MUTATORS = {
    *("append", "extend", "insert", "remove", "pop", "clear", "add", "discard", "setdefault"),
    *("sort", "reverse", "popitem", "__setitem__", "__delitem__"),
}
_HIJACK_PARAMETERS = ("obj", "org_func", "hijack_func")
_LIBRARY_PATCHER = re.compile(
    r"(^|\.)(patch(\.(object|dict|multiple))?|wrap_function_wrapper)$|\.(setattr|__setattr__)$"
)
USE_PROBE = ": use --probe"
NEEDS_A_RUN = "{}, and source does not show what that patches" + USE_PROBE
_KEEPING = ("append", "setdefault", "setattr")


@dataclass(frozen=True, eq=False)
class Site:
    """One assignment of `value` to the attribute `name`, or the entry `key`, of `owner`."""

    statement: ast.stmt
    context: Context
    owner: str
    name: str | None = None
    key: ast.expr | None = None
    value: ast.expr | None = None
    obstacle: str = ""
    stand_in: str = ""  # The module that is served in place of `owner`, which is then a whole module.
    part: ast.expr | None = None  # The decorator or base class that patches, if the statement does more.
    seen: Target | None = None  # What a run has seen it patch. Its context then has all of its conditions.
    change: SeenChange | None = None  # The facts of that run.
    helpers: frozenset[str] = frozenset()  # The modules whose code it ran for that.
    may_patch: tuple[str, ...] = ()  # The full names of what it may set, if it patches through a library.
    is_hijack: bool = False
    is_flag: bool = False  # It only notes that the patches are in.

    @property
    def module(self) -> Module:
        return self.context.unit.module

    @property
    def where(self) -> str:
        return self.module.where(self.statement)

    @property
    def lines(self) -> list[tuple[Path, int]]:
        """Those of its statement, or of a definition's heading."""
        node = self.statement
        last = node.lineno if isinstance(node, syntax.Defining) else node.end_lineno or node.lineno
        return [(self.module.path, line) for line in range(syntax.first_line(node), last + 1)]

    def is_target(self, node: ast.expr | None) -> bool:
        return node is not None and self.context.full_name(node) == f"{self.owner}.{self.name}"

    def tests_own_presence(self, condition: Condition) -> bool:
        """Whether the condition is `hasattr`, or `not hasattr`, of the site's own target."""
        probe = condition.parse() if condition.test else None
        while isinstance(probe, ast.UnaryOp) and isinstance(probe.op, ast.Not):
            probe = probe.operand
        if not isinstance(probe, ast.Call) or dotted(probe.func) != "hasattr" or len(probe.args) != 2:
            return False
        return self.context.full_name(probe.args[0]) == self.owner and syntax.text_of(probe.args[1]) == self.name

    @property
    def builds_on_original(self) -> bool:
        """Whether the plugin kept what was there, so that its replacement may call it."""
        if self.seen or f"{self.owner}.{self.name}" in self.context.aliases.values():
            return True
        parts = ast.walk(self.value) if self.value else ()
        defaults = self.module.defaults_at(self.value)
        return any(isinstance(part, ast.expr) and self.is_target(part) for part in [*parts, *defaults])

    @property
    def reads(self) -> list[str]:
        """The full names in vLLM that its value is computed from."""
        parts = syntax.walk_scope([self.value]) if self.value else ()
        names = (self.context.full_name(part) or "" for part in parts if isinstance(part, ast.expr))
        return [name for name in names if name.startswith("vllm.")]

    @property
    def has_computed_owner(self) -> bool:
        return COMPUTED in self.owner

    @property
    def restores_original(self) -> bool:
        return self.is_target(self.value)


def sites_in(node: ast.stmt, context: Context) -> Iterator[Site]:
    """Whatever one statement patches, whether or not it can be converted."""
    blank = Site(node, context, "")
    if isinstance(node, ast.AnnAssign) and node.value is None:
        return
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Delete):
        yield from _assignments(blank, node)
    for call in ast.walk(node):
        if not isinstance(call, ast.Call):
            continue
        if isinstance(node, ast.Expr) and node.value is call:
            yield from _call(blank, call)
        else:
            yield from _call(replace(blank, obstacle="it is part of a larger statement"), call)
        yield from _through_library(blank, call)


def _assignments(site: Site, node: ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Delete) -> Iterator[Site]:
    targets = node.targets if isinstance(node, ast.Assign | ast.Delete) else [node.target]
    site = replace(site, value=getattr(node, "value", None))
    if isinstance(node, ast.AugAssign | ast.Delete):
        site = replace(site, obstacle="it changes or deletes a value in place: write an `action: call` patch")
    elif not all(isinstance(target, ast.Attribute | ast.Subscript) for target in targets):
        site = replace(site, obstacle="it assigns to several things at once")
    elif len(targets) > 1 and not isinstance(site.value, ast.Name | ast.Attribute | ast.Constant | ast.Lambda):
        site = replace(site, obstacle="its targets share one new object: give that a name first")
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
    elif owner == "builtins" and getattr(target, "attr", "") == "__import__":
        yield replace(site, owner="vllm", obstacle=NEEDS_A_RUN.format("it installs an import hook"))
    elif owner == "sys.modules" and (context.full_name(target) or "").startswith("vllm."):
        yield _redirection(site, context.full_name(target) or "")
    elif owner:
        if isinstance(target, ast.Attribute):
            yield replace(site, owner=owner, name=target.attr)
        else:
            yield replace(site, owner=owner, key=target.slice)
    elif isinstance(target.value, ast.Attribute | ast.Subscript):
        yield from _assignment(replace(site, obstacle="it changes something inside a table's entry"), target.value)


def _redirection(site: Site, name: str) -> Site:
    """The site of `sys.modules[name] = module`."""
    stand_in = site.context.full_name(site.value) if site.value else None
    site = replace(site, owner=name, stand_in=stand_in or SOME_MODULE)
    if COMPUTED in name + site.stand_in:
        return replace(site, obstacle=site.obstacle or "it replaces a whole module, with one that is computed")
    return site


def changed_by(node: ast.AST) -> ast.expr | None:
    """The attribute that it sets or deletes, or the collection whose items it changes."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return node.func.value if node.func.attr in ("update", *MUTATORS) else None
    if not isinstance(node, ast.Attribute | ast.Subscript) or isinstance(node.ctx, ast.Load):
        return None
    return node.value if isinstance(node, ast.Subscript) else node


def _owner_of_dict(node: ast.expr) -> ast.expr | None:
    """The `x` of `vars(x)` or `x.__dict__`."""
    found = re.fullmatch(r"vars\(([\w.]+)\)|([\w.]+)\.__dict__", ast.unparse(node))
    return ast.parse(found[1] or found[2], mode="eval").body if found else None


def _call(site: Site, call: ast.Call) -> Iterator[Site]:
    callee = dotted(call.func) or ""
    if syntax.last_name(callee) == "apply_hijack":
        yield _hijack(site, call)
    elif callee in ("setattr", "delattr") and callee not in site.module.definitions:
        yield from _setattr(site, call)
    elif isinstance(call.func, ast.Attribute) and (receiver := site.context.full_name(call.func.value)):
        method = syntax.last_name(callee)
        if receiver == "sys.modules":
            if method in ("update", "setdefault", "pop") and _mentions_vllm(call, site.context):
                yield replace(site, owner="vllm", obstacle=f"it calls `sys.modules.{method}`: use a plain assignment")
        elif method == "update":
            yield from _update(replace(site, owner=receiver), call)
        elif receiver.startswith("vllm.") and method in MUTATORS:
            yield replace(site, owner=receiver, obstacle=f"it calls `{method}`: write an `action: call` patch")
    elif isinstance(call.func, ast.Attribute) and call.func.attr == "update":
        namespace = _owner_of_dict(call.func.value)
        if namespace and (holder := site.context.full_name(namespace)):
            yield replace(site, owner=holder, obstacle="it writes to a namespace's dict: use a plain assignment")


def _mentions_vllm(call: ast.Call, context: Context) -> bool:
    named = [context.constants.get(node.id) for node in call.args if isinstance(node, ast.Name)]
    nodes = (node for root in [call, *filter(None, named)] for node in ast.walk(root))
    return any(isinstance(node, ast.expr) and context.is_vllms(node) for node in nodes)


def _setattr(site: Site, call: ast.Call) -> Iterator[Site]:
    """The site of a `setattr` or `delattr`."""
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


def _through_library(site: Site, call: ast.Call) -> Iterator[Site]:
    """A call that hands something of vLLM's to another package's function that patches, such as `mock.patch`."""
    callee = dotted(call.func) or ""
    is_own = callee.partition(".")[0] in site.module.definitions
    origin = site.context.full_name(call.func) or callee
    if is_own or origin.partition(".")[0] == site.module.name.partition(".")[0] or not _LIBRARY_PATCHER.search(origin):
        return
    context, arguments = site.context, [*call.args, *(keyword.value for keyword in call.keywords)]
    if owners := [context.text(one) or context.full_name(one) or "" for one in arguments if context.is_vllms(one)]:
        names = [*filter(None, map(context.text, arguments)), *(one.arg for one in call.keywords if one.arg)]
        may_patch = (*owners, *(f"{owner}.{name}" for owner in owners for name in names))
        obstacle = f"it patches through `{callee}`: use a plain assignment"
        yield replace(site, owner="vllm", obstacle=obstacle, may_patch=may_patch)


def _hijack(site: Site, call: ast.Call) -> Site:
    """The site of vllm-mlu's `apply_hijack(obj, org_func, hijack_func)`."""
    site = replace(site, is_hijack=True)
    given = dict(zip(_HIJACK_PARAMETERS, call.args, strict=False))
    for keyword in call.keywords:
        given[keyword.arg or ""] = keyword.value
    if not given.keys() >= set(_HIJACK_PARAMETERS):
        return replace(site, obstacle="its arguments are computed")
    context, original = site.context, given["org_func"]
    owner = context.full_name(given["obj"]) or ""
    name = context.text(original) or (context.full_name(original) or COMPUTED).rpartition(".")[2]
    site = replace(site, owner=owner, name=name, value=given["hijack_func"])
    if site.obstacle:
        return site
    if not owner:
        return replace(site, obstacle="the owner is computed")
    if name == COMPUTED:
        return replace(site, obstacle="the name is computed")
    return site


def is_yaml_literal(node: ast.expr | None) -> bool:
    """Whether a manifest's `value` can hold it and give back the same types."""
    if isinstance(node, ast.List):
        return all(map(is_yaml_literal, node.elts))
    if isinstance(node, ast.Dict):
        has_plain_keys = all(isinstance(key, ast.Constant) for key in node.keys)
        return has_plain_keys and all(map(is_yaml_literal, [*node.keys, *node.values]))
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return isinstance(node.operand, ast.Constant) and isinstance(node.operand.value, int | float)
    if re.search("[\ud800-\udfff]", syntax.text_of(node) or ""):  # YAML has no lone surrogates.
        return False
    return isinstance(node, ast.Constant) and (node.value is None or isinstance(node.value, str | int | float))


class Saved(NamedTuple):
    """A statement that keeps something of vLLM's. With a manifest the patch is in first, so it may get the patch."""

    full_name: str
    statement: ast.stmt
    unit: Unit
    is_result: bool = False  # It keeps what a call of it returns, or what it computes from its value.

    @property
    def where(self) -> str:
        return self.unit.module.where(self.statement)


def saved_by(node: ast.stmt, context: Context, lookup: Lookup) -> Iterator[Saved]:
    value = getattr(node, "value", None)
    if isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        if all(isinstance(one, ast.Name) and one.id in context.local_names for one in targets):
            return
    elif isinstance(value, ast.Call) and syntax.last_name(syntax.dotted(value.func) or "") in _KEEPING:
        value = value.args[-1] if value.args else None
    else:
        return
    for part in _kept_in(value) if value else ():
        if (name := context.full_name(part)) and name.startswith("vllm."):
            yield Saved(name, node, context.unit)
        else:
            yield from (Saved(one, node, context.unit, is_result=True) for one in _used_up_in(part, context, lookup))


def _used_up_in(value: ast.expr, context: Context, lookup: Lookup) -> Iterator[str]:
    """vLLM's functions that an expression calls, and vLLM's data that it reads."""
    nodes = [node for node in syntax.walk_scope([value]) if isinstance(node, ast.expr)]
    callees = {node.func for node in nodes if isinstance(node, ast.Call)}
    for node in nodes:
        name = context.full_name(node) or ""
        symbol = lookup.symbol(name) if name.startswith("vllm.") else None
        if symbol and (node in callees or symbol.kind == "value"):
            yield name


def _kept_in(value: ast.expr) -> Iterator[ast.expr]:
    """The value, or the items and operands that it is made of."""
    if isinstance(value, ast.Dict):
        parts = value.values
    elif isinstance(value, ast.Tuple | ast.List | ast.Set):
        parts = value.elts
    elif isinstance(value, ast.BinOp):
        parts = [value.left, value.right]
    else:
        yield value
        return
    for part in parts:
        yield from _kept_in(part)


def stays_original(saved: Saved, site: Site, lookup: Lookup) -> bool:
    """The runtime sees to that for what the replacement's module, or one that it imports, saves on being imported."""
    if saved.is_result or saved.unit.function or site.value is None or isinstance(site.value, ast.Constant):
        return False
    full_name = site.context.full_name(site.value)
    symbol = lookup.symbol(full_name) if full_name else None
    defining = lookup.modules.get(symbol.module, site.module) if symbol else site.module
    imported = (module for name in defining.sure_imports for module in lookup.run_by_import(name)[-1:])
    return saved.unit.module is defining or saved.unit.module in imported
