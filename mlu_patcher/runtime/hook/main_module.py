"""Patching a module that `python -m` runs. No import ends, so the patches must go in from inside its code."""

import ast
import sys
from collections.abc import Collection
from types import CodeType
from typing import Any

from mlu_patcher.pycode import syntax


def code_with_hook(
    tree: ast.Module, filename: str, patched_names: Collection[str], opening: str, hook: str, closing: str
) -> CodeType:
    """The module's code, with three statements added.

    `opening` runs first. `hook` runs before `if __name__ == "__main__"`, or else after the last patched name.
    `closing` runs last, but before such an `if` that ends the module.
    """
    last = len(tree.body) - any(map(_is_main_guard, tree.body[-1:]))
    tree.body[last:last] = ast.parse(closing).body
    position = next((index for index, node in enumerate(tree.body) if _is_main_guard(node)), None)
    if position is None:
        defining = [index for index, node in enumerate(tree.body) if not _names_bound(node).isdisjoint(patched_names)]
        position = defining[-1] + 1 if defining else len(tree.body)
    tree.body[position:position] = ast.parse(hook).body
    first = next(index for index, node in enumerate(tree.body) if not _must_come_first(node))
    tree.body[first:first] = ast.parse(opening).body
    return compile(tree, filename, "exec", dont_inherit=True)


def module_with(variables: dict[str, Any]) -> object:
    module = sys.modules.get(variables["__name__"])
    if module is not None and vars(module) is variables:
        return module
    stand_in = _Variables()
    stand_in.__dict__ = variables
    return stand_in


class _Variables:
    """Stands for a module that `runpy` runs without making one."""


def _must_come_first(node: ast.stmt) -> bool:
    return syntax.is_text_statement(node) or (isinstance(node, ast.ImportFrom) and node.module == "__future__")


def _names_bound(node: ast.stmt) -> set[object]:
    stored = (inner for inner in ast.walk(node) if isinstance(getattr(inner, "ctx", None), ast.Store))
    return {getattr(node, "name", None), *(getattr(inner, "id", None) for inner in stored)}


def _is_main_guard(node: ast.stmt) -> bool:
    if not isinstance(node, ast.If):
        return False
    test = ast.unparse(node.test)
    return "__name__" in test and "'__main__'" in test
