"""Cutting a module down to what one replacement needs."""

import ast
from collections import deque
from collections.abc import Iterable

from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import Editor, global_names
from mlu_patcher.pycode.imports import Origin, with_imports


def only_what_is_needed(text: str, name: str, old_module: str | None, also: Iterable[str] = ()) -> str:
    """Drop the other patches' code. With `old_module`, helpers are imported from it, so their state stays shared."""
    editor = Editor(text)
    statements = _Statements(editor.tree.body)
    own = [node for wanted in (name, *also) for node in statements.binding(wanted)]
    kept, used = statements.needed_by(own, through_helpers=False)
    helpers = sorted(used & statements.bound_outside(kept))
    shared = []
    if old_module and helpers:
        shared = [(helper, Origin(old_module, helper)) for helper in helpers]
    else:
        kept, _ = statements.needed_by([*own, *statements.run_for_effect()], through_helpers=True)
    _drop_all_but(kept | statements.imports, editor)
    return with_imports(editor.result(), shared)


class _Statements:
    """A module's top-level statements, and which of them need which."""

    def __init__(self, body: list[ast.stmt]) -> None:
        self.binds = {node: set(syntax.bound_names([node])) for node in body}
        self.imports = {node for node in body if _has_import(node)}

    def binding(self, name: str) -> list[ast.stmt]:
        return [node for node, names in self.binds.items() if name in names]

    def run_for_effect(self) -> list[ast.stmt]:
        return [node for node, names in self.binds.items() if not names]

    def bound_outside(self, kept: set[ast.stmt]) -> set[str]:
        bound: set[str] = set()
        for node in self.binds.keys() - kept:
            bound |= self.binds[node]
        return bound

    def needed_by(self, start: list[ast.stmt], *, through_helpers: bool) -> tuple[set[ast.stmt], set[str]]:
        """These statements with the imports, and if asked the helpers, that they need; and the names that all use."""
        kept, queue = set(start), deque(start)
        used: set[str] = set()
        while queue:
            used |= global_names(ast.unparse(queue.popleft()))
            for node, names in self.binds.items():
                if node not in kept and names & used and (through_helpers or node in self.imports):
                    kept.add(node)
                    queue.append(node)
        return kept, used


def _has_import(statement: ast.stmt) -> bool:
    """Also true of a `try` or an `if` around an import."""
    return any(isinstance(node, ast.alias) for node in syntax.walk_scope([statement]))


def _drop_all_but(kept: set[ast.stmt], editor: Editor) -> None:
    previous_end = 0
    for node in editor.tree.body:
        start, end = editor.line_span(node)
        if node not in kept and not syntax.is_text_statement(node):
            editor.splice(previous_end or start, end, "")  # With the comments above it.
        previous_end = end
