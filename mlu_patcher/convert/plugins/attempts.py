"""What has to work for a `try` that forgives to get to its next statement."""

import ast
import sys
from dataclasses import replace

from mlu_patcher.convert.plugins import exits
from mlu_patcher.convert.plugins.context import Condition, Context
from mlu_patcher.convert.plugins.definitions import Definitions
from mlu_patcher.convert.plugins.lookup import Lookup
from mlu_patcher.convert.plugins.sites import sites_in
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.imports import origins_in


def past_what_may_fail(node: ast.stmt, context: Context, definitions: Definitions, lookup: Lookup) -> Context:
    """In a `try` that forgives, each statement is a condition of those after it."""
    module = context.unit.module
    if isinstance(node, ast.Import | ast.ImportFrom):
        packages = {origin.package for _, origin in origins_in(node, module.package)}
        optional = sorted(packages - {"", *lookup.own_packages, *sys.stdlib_module_names})
        needs = (Condition(module, imports=package) for package in optional)
        parts = (
            Condition(module, imports=origin.package, statement=origin.statement(alias))
            for alias, origin in origins_in(node, module.package)
            if origin.package in optional and origin.full_name != origin.package and alias != "*"
        )
        return replace(context, conditions=(*context.conditions, *needs, *parts))
    if _is_probe(node, context, definitions, lookup):
        return context.obstructed(f"it runs only if line {node.lineno} raises no error")
    return context


def _is_probe(node: ast.stmt, context: Context, definitions: Definitions, lookup: Lookup) -> bool:
    """Whether a statement may be there to find out if it fails."""
    if not isinstance(node, ast.Expr | ast.Assign) or any(sites_in(node, context)):
        return False
    if not isinstance(node.value, ast.Call):
        name = context.full_name(node.value) or ""
        is_absent = name.startswith("vllm.") and lookup.answer(name).state == "missing"
        return is_absent or (isinstance(node, ast.Expr) and not syntax.is_text_statement(node))
    if definitions.at(node.value.func, context):
        return False  # `Failures` reads the plugin's own functions.
    is_own_import = (context.full_name(node.value) or "").partition(".")[0] in ("vllm", *lookup.own_packages)
    return not is_own_import and "log" not in ast.unparse(node.value.func).lower()


def only_tries_imports(node: ast.Try) -> bool:
    if node.orelse or node.finalbody or not all(exits.always_leaves(handler.body) for handler in node.handlers):
        return False
    return all(isinstance(statement, ast.Import | ast.ImportFrom) for statement in node.body)
