"""Plain names and real imports in place of those that `using` gives to new code."""

import ast
import re
import sys
from itertools import chain, count

from mlu_patcher.edits.definitions import decorator_names
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import Editor
from mlu_patcher.pycode.imports import Origin, origins_in
from mlu_patcher.pycode.scopes import LexicalScope


class Inexpressible(Exception):
    """Why no diff has the meaning of a patch."""


def with_plain_name(text: str, package: str, dotted: str, origin: Origin) -> str:
    """`dotted` is how the edited module reads one name of `using`, which is to come from `origin`."""
    editor = Editor(text)
    body = editor.tree.body
    users = [node for node in body if _reads(node, dotted)]
    if not users:
        return text
    name = _free_name(editor.tree, package, dotted.partition(".")[2], origin)
    above = body[: body.index(users[0])]
    is_there = any(_imports(node, package, name, origin) for node in above)
    imported = [one for node in above for _, one in origins_in(node, package)]
    loaded = {one.package for one in imported} - {"vllm"}
    # Any other import may lead back to this module, so it comes no sooner than the runtime's: on first use.
    is_at_top = is_there or origin.package in sys.stdlib_module_names | loaded
    if is_at_top and not is_there:
        last = next((node for node in reversed(above) if isinstance(node, ast.Import | ast.ImportFrom)), None)
        position = editor.line_span(last)[1] if last else editor.line_span(users[0])[0]
        editor.splice(position, position, f"{origin.statement(name)}\n")
    has_lazy_annotations = any(one.full_name == "__future__.annotations" for one in imported)
    for user in users:
        for place in _places(user, dotted, name, is_at_top=is_at_top, has_lazy_annotations=has_lazy_annotations):
            start = editor.statement_span(place)[0]
            separator = f"\n{editor.indent_at(start)}" if editor.starts_line(start) else "; "
            editor.splice(start, start, origin.statement(name) + separator)
    return re.sub(rf"\b{re.escape(dotted)}\b", name, editor.result())


def _reads(node: ast.AST, dotted: str) -> bool:
    return any(isinstance(one, ast.Attribute) and syntax.dotted(one) == dotted for one in ast.walk(node))


def _imports(node: ast.AST, package: str, name: str, origin: Origin) -> bool:
    """Whether this statement binds the name to that very thing. `import a.b` binds `a`."""
    bound = (one for alias, one in origins_in(node, package) if alias == name)
    return any(origin.full_name == (name if name == one.package and not one.name else one.full_name) for one in bound)


def _free_name(tree: ast.Module, package: str, wanted: str, origin: Origin) -> str:
    """One that means nothing else anywhere in the module."""
    module = LexicalScope(tree)

    def is_free(name: str) -> bool:
        bindings = sum(len(scope.bindings.get(name, ())) for scope in module.walk())
        same = sum(_imports(node, package, name, origin) for node in ast.walk(tree))
        return bindings == same and (name in module.bindings or name not in module.names_read)

    longer = f"{origin.module.rpartition('.')[2]}_{wanted}"
    return next(filter(is_free, chain([wanted, longer], (f"{longer}_{number}" for number in count(2)))))


def _places(user: ast.stmt, dotted: str, name: str, *, is_at_top: bool, has_lazy_annotations: bool) -> set[ast.stmt]:
    """What needs the import in front: the first use in each function, and this statement for a use outside them."""
    places: set[ast.stmt] = set()
    waiting: list[tuple[ast.AST, bool]] = [(user, True)]  # Each with whether it surely runs when `user` does.
    while waiting:
        node, runs = waiting.pop()
        body = node.body if isinstance(node, syntax.Function) else []
        first = next((statement for statement in body if _reads(statement, dotted)), None)
        if first and not (is_at_top and all(name not in scope.local_names for scope in LexicalScope(node).walk())):
            if any("jit" in decorator for decorator in decorator_names(node)):
                raise Inexpressible(f"a kernel cannot import `{name}`, and at the top that may be an import cycle")
            places.add(first)
        elif isinstance(node, ast.Attribute) and syntax.dotted(node) == dotted and not is_at_top:
            if not runs:
                raise Inexpressible(f"`{name}` is not used at once, so importing it there may be an import cycle")
            places.add(user)
        lazy = [getattr(node, part, None) for part in ("annotation", "returns")] if has_lazy_annotations else []
        runs = runs and not isinstance(node, ast.Lambda) and not hasattr(node, "orelse")
        waiting += [(one, runs and one not in lazy) for one in ast.iter_child_nodes(node) if one not in body]
    return places
