"""Statements that may change something of vLLM's although they are no sites, since source does not name the owner."""

import ast
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mlu_patcher.convert.plugins.flows import Flows
from mlu_patcher.convert.plugins.handovers import Handovers
from mlu_patcher.convert.plugins.holders import HeldExpression, parts_of, statements_of
from mlu_patcher.convert.plugins.lookup import Lookup
from mlu_patcher.convert.plugins.plugin import LeftSite, Module
from mlu_patcher.convert.plugins.sites import MUTATORS, Site
from mlu_patcher.pycode import syntax

_REASON = "it changes `{}`, which may be a module, class or table of vLLM's"
_CHANGES_ITS_ARGUMENT = re.compile(
    rf"(operator\.)?(setitem|delitem)|(dict|list|set)\.(update|{'|'.join(sorted(MUTATORS))})"
)


class Suspect(NamedTuple):
    left: LeftSite
    owners: set[str]  # The full names of what it may change.
    name: str | None  # The attribute that it sets, if source shows that.


class _Change(NamedTuple):
    owner: ast.expr
    name: str | None = None


def suspects(lookup: Lookup, sites: Sequence[Site]) -> list[Suspect]:
    """What a site hands to a helper is accounted for, so it is not followed."""
    handovers, accounted = Handovers(), {site.statement for site in sites}
    changes: dict[HeldExpression, tuple[ast.stmt, str | None]] = {}
    for module in lookup.modules.values():
        for statement, scope in () if module.is_test else statements_of(module):
            handovers.note(statement, scope)
            for part in () if statement in accounted else [statement, *parts_of(statement)]:
                if part is not statement:
                    handovers.note(part, scope)
                for change in _changes_by(part, module):
                    changes[HeldExpression(change.owner, scope)] = statement, change.name
    of_vllm = Flows(handovers, lookup).of_vllm(changes)
    found = {}
    for owner, (statement, name) in changes.items():
        if owner in of_vllm:
            left = LeftSite(owner.scope.module.path, statement.lineno, _REASON.format(ast.unparse(owner.node)))
            found[statement] = Suspect(left, of_vllm[owner], name)
    return sorted(found.values(), key=lambda one: (one.left.file, one.left.line))


def _changes_by(node: ast.AST, module: Module) -> Iterator[_Change]:
    if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
        yield _Change(node.value, node.attr)
    elif isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
        yield _Change(node.value)
    elif isinstance(node, ast.AugAssign) and isinstance(node.value, ast.List | ast.Dict | ast.Set):
        yield _Change(node.target)
    elif isinstance(node, ast.Call):
        yield from _changes_by_call(node, module)


def _changes_by_call(call: ast.Call, module: Module) -> Iterator[_Change]:
    function = module.assigned.get(syntax.dotted(call.func) or "", call.func)  # As after `put = setattr`.
    callee, arguments = syntax.dotted(function) or "", call.args
    if arguments and syntax.dotted(arguments[0]) == "setattr":  # As with `partial` and `map`.
        for owner in arguments[1:2]:
            yield _Change(ast.Starred(owner, ast.Load()) if callee == "map" else owner)
    elif callee == "exec":
        yield from map(_Change, arguments[1:2])
    elif arguments and callee in ("setattr", "delattr"):
        yield _Change(arguments[0], syntax.text_of(arguments[1]) if len(arguments) > 1 else None)
    elif arguments and _CHANGES_ITS_ARGUMENT.fullmatch(callee):
        yield _Change(arguments[0])
    elif isinstance(function, ast.Attribute) and function.attr in ("update", *MUTATORS):
        yield _Change(function.value)
