"""Code that keeps what a site replaces. With a manifest the patch is in first, so that code may get the patch."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from mlu_patcher.convert.plugins.context import Context, Unit
from mlu_patcher.convert.plugins.lookup import Lookup
from mlu_patcher.convert.plugins.sites import Site
from mlu_patcher.manifest.problems import short_path
from mlu_patcher.pycode import syntax

_KEEPING = ("append", "setdefault", "setattr")


class Saved(NamedTuple):
    """A statement that puts something of vLLM's in a place that outlasts it."""

    full_name: str
    statement: ast.stmt
    unit: Unit
    is_result: bool = False  # It keeps what a call of it returns, or what it computes from its value.

    @property
    def where(self) -> str:
        return f"{short_path(self.unit.module.path)}:{self.statement.lineno}"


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
    home = lookup.modules.get(symbol.module, site.module) if symbol else site.module
    imported = (module for name in home.sure_imports for module in lookup.run_by_import(name)[-1:])
    return saved.unit.module is home or saved.unit.module in imported
