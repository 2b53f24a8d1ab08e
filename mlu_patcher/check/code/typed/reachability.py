"""Keeping ty from passing over code that some Python runs.

ty reports nothing in code that it finds unreachable. It takes `sys.version_info` to be that of one Python and
`TYPE_CHECKING` to be true, also through variables and imports, and it skips a function with `@no_type_check`. So it is
given a text in which these names are unknown. The platform needs no such care, since a setting leaves it open.
"""

import ast
import sys
from collections.abc import Iterator

from mlu_patcher import syntax
from mlu_patcher.check.code import rewriting
from mlu_patcher.check.code.reading.regions import span_of
from mlu_patcher.source.cache import remember

VERSION_INFO, _TYPE_CHECKING, _NO_TYPE_CHECK = "version_info", "TYPE_CHECKING", "no_type_check"
_BACKPORTS_AND_STANDARD_LIBRARY = {"typing_extensions", *sys.stdlib_module_names}
_NAMES = (VERSION_INFO, _TYPE_CHECKING, _NO_TYPE_CHECK)
_UNKNOWN_LETTER = "Q"  # Nothing defines a name that only repeats it.
UNKNOWN_NAMES = {_UNKNOWN_LETTER * len(name) for name in _NAMES}
_LEAVING = (ast.Return, ast.Raise, ast.Continue, ast.Break, ast.Assert)


def all_reachable(text: str, names: tuple[str, ...] = _NAMES) -> str:
    """The text with these names unknown to ty. Every line keeps its number, and every expression its column."""
    if not any(name in text for name in names):
        return text
    found = remember(("reachable", text, *names), lambda: list(_splices(text, names)))
    return rewriting.spliced(text, [rewriting.Splice(*one) for one in found])


def _splices(text: str, names: tuple[str, ...]) -> Iterator[rewriting.Splice]:
    try:
        nodes = list(ast.walk(syntax.parse(text)))
    except syntax.UNPARSABLE:  # Whoever reads the file reports that.
        return
    aliases = [node for node in nodes if isinstance(node, ast.alias)]
    imported_as = {alias.asname: alias.name for alias in aliases}
    kept = {part for node in nodes if isinstance(node, ast.If) and _hides_nothing(node) for part in ast.walk(node.test)}
    for node in nodes:
        if not isinstance(node, ast.Name | ast.Attribute) or not isinstance(node.ctx, ast.Load) or node in kept:
            continue
        written = node.id if isinstance(node, ast.Name) else node.attr
        name = imported_as.get(written, written)
        if name in names and (name != VERSION_INFO or _may_be_from_sys(node, aliases)):
            _, _, line, end = span_of(node)
            width = len(written.encode())
            yield rewriting.Splice([line, end - width, line, end], _UNKNOWN_LETTER * width)


def _may_be_from_sys(node: ast.Name | ast.Attribute, aliases: list[ast.alias]) -> bool:
    """Not an object's own attribute or a function's own variable, which is to be checked like any other."""
    imported = {alias.asname or alias.name for alias in aliases}
    if isinstance(node, ast.Name):
        return node.id in imported or "*" in imported
    owner = syntax.dotted(node.value)
    return isinstance(node.value, ast.Call) or (owner or "").partition(".")[0] in {"sys", *imported}


def _hides_nothing(node: ast.If) -> bool:
    """Whether the branches only choose types. ty has nothing to check there, and would infer less from both at once."""
    if syntax.last_name(syntax.dotted(node.test) or "") == _TYPE_CHECKING:
        leaves = any(isinstance(part, _LEAVING) for part in syntax.walk_scope(node.body))
        return not leaves and all(map(_is_placeholder, node.orelse))
    return all(map(_imports_standard_names, [*node.body, *node.orelse]))


def _is_placeholder(statement: ast.stmt) -> bool:
    """As `Config = None` or `Config = Any`, which stands in for a type at run time."""
    if isinstance(statement, ast.Assign):
        is_plain = isinstance(statement.value, ast.Name | ast.Constant)
        return is_plain and all(isinstance(target, ast.Name) for target in statement.targets)
    return isinstance(statement, ast.Import | ast.ImportFrom | ast.Pass)


def _imports_standard_names(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.ImportFrom):
        return False
    return syntax.absolute_module(statement, "").partition(".")[0] in _BACKPORTS_AND_STANDARD_LIBRARY
