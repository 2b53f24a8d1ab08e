"""What a class or a file has besides its definitions, which are merged one by one and only mark places here."""

import ast
from collections.abc import Mapping

from mlu_patcher.edits.definitions import decorator_names
from mlu_patcher.merge.statements import Statement
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.shapes import is_filler


def members_of(holder: Statement, renamed: Mapping[str, str]) -> list[Statement]:
    nodes = [node for node in holder.node.body if not is_filler(node) and not _only_imports(node)]
    names = list(map(_own_name, nodes))
    return [Statement(holder.side, node, renamed.get(name, name)) for node, name in zip(nodes, names, strict=True)]


def _own_name(node: ast.stmt) -> str:
    """Empty for what is merged along with its class. A property is known by its getter, so a setter is."""
    is_an_accessor = {"setter", "deleter"}.intersection(decorator_names(node))
    return node.name if isinstance(node, syntax.Defining) and not is_an_accessor else ""


def with_common_definitions(
    old: list[Statement], mine: list[Statement], new: list[Statement]
) -> tuple[list[Statement], list[Statement], list[Statement]]:
    """The definitions that all have in one order stay as landmarks, and upstream's new ones to be inserted."""
    names = _defined(old), _defined(mine), _defined(new)
    in_all = set(names[0]).intersection(*names[1:])
    orders = [[name for name in order if name in in_all] for order in names]
    landmarks = {name for name, *others in zip(*orders, strict=True) if others == [name, name]}
    added = set(names[2]).difference(*names[:2])
    return _keeping(landmarks, old), _keeping(landmarks, mine), _keeping(landmarks | added, new)


def _defined(statements: list[Statement]) -> list[str]:
    return list(dict.fromkeys(one.name for one in statements if one.name))


def _keeping(names: set[str], statements: list[Statement]) -> list[Statement]:
    """Without any other definitions."""
    return [one for one in statements if not one.name or one.name in names]


def _only_imports(node: ast.stmt) -> bool:
    """Those are added afterwards, for the names that the merged code needs."""
    if isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test):
        return all(map(_only_imports, [*node.body, *node.orelse]))
    return isinstance(node, ast.Import | ast.ImportFrom)
