"""Taking statements out of one module, with the names and blocks that only they needed."""

import ast
import re
import sys
from collections.abc import Callable, Iterator

from mlu_patcher.analysis.import_edits import rewrite_imports
from mlu_patcher.convert.plugins import exits
from mlu_patcher.convert.plugins.idle import is_harmless, is_idle
from mlu_patcher.convert.plugins.plugin import Module
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import Editor
from mlu_patcher.pycode.imports import Origin, origins_in
from mlu_patcher.pycode.scopes import LexicalScope

Scope = ast.Module | syntax.Function
_LINTER_COMMENT = re.compile(r"\s*#\s*(noqa|type:|pylint:|isort:)[^\n]*\s*")


class Removal:
    """`gone` holds statements, single names of imports, decorators, base classes and tables."""

    def __init__(self, module: Module, is_needed_elsewhere: Callable[[str], bool]) -> None:
        self.module, self._is_needed_elsewhere = module, is_needed_elsewhere
        self.gone: set[ast.AST] = set()
        self._names_before: dict[Scope, set[str]] = {}

    def remaining(self, block: list[ast.stmt]) -> list[ast.stmt]:
        return [node for node in block if node not in self.gone]

    def is_emptied(self, function: syntax.Function) -> bool:
        was_changed = any(node in self.gone for node in function.body)
        return was_changed and all(map(_is_filler, self.remaining(function.body)))

    def names_used(self, scope: Scope) -> set[str]:
        return _names_needed(scope, self.gone)

    def tidy(self, may_drop: Callable[[Origin, bool], bool]) -> bool:
        """One round. `may_drop` is asked about each unused import, and whether it has only now become unused."""
        count = len(self.gone)
        scopes: list[Scope] = [self.module.tree, *self.module.functions]
        for scope in scopes:
            if scope not in self.gone:
                self._tidy_scope(scope, may_drop)
        return len(self.gone) > count

    def _tidy_scope(self, scope: Scope, may_drop: Callable[[Origin, bool], bool]) -> None:
        if scope not in self._names_before:
            self._names_before[scope] = _names_needed(scope, set())
        before = self._names_before[scope]
        used = self.names_used(scope) if self.gone else before

        def is_unused(name: str) -> bool:
            if scope is not self.module.tree and name not in self.module.scopes[scope].local_names:
                return False  # Other functions see what it assigns by `global` or `nonlocal`.
            return name not in used and not (scope is self.module.tree and self._is_needed_elsewhere(name))

        def unneeded(node: ast.stmt) -> Iterator[ast.AST]:
            for alias, (name, origin) in zip(
                getattr(node, "names", ()), origins_in(node, self.module.package), strict=False
            ):
                if name != "*" and is_unused(name) and may_drop(origin, name in before):
                    yield alias
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value and is_harmless(node.value):
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                if all(isinstance(one, ast.Name) and one.id in before and is_unused(one.id) for one in targets):
                    yield node

        self._tidy_block(scope.body, unneeded)
        if not isinstance(scope, ast.Module):
            self._drop_last_guard(scope)

    def _tidy_block(self, block: list[ast.stmt], unneeded: Callable[[ast.stmt], Iterator[ast.AST]]) -> None:
        for node in self.remaining(block):
            if attempt := syntax.try_parts(node):
                self._tidy_attempt(attempt, unneeded)
            elif isinstance(node, ast.If | ast.For):
                self._tidy_block(node.body, unneeded)
                self._tidy_block(node.orelse, unneeded)
                if self._is_hollow([*node.body, *node.orelse]) and not self._binds_what_is_used(node):
                    self.gone.add(node)
            else:
                self.gone.update(unneeded(node))
                if isinstance(node, ast.Import | ast.ImportFrom) and self.gone.issuperset(node.names):
                    self.gone.add(node)

    def _tidy_attempt(self, node: ast.Try, unneeded: Callable[[ast.stmt], Iterator[ast.AST]]) -> None:
        """An import that may fail is a condition of what follows it, so it goes only with the whole `try`."""
        self._tidy_block(node.orelse, unneeded)
        before = set(self.gone)
        self._tidy_block(node.body, unneeded)
        handlers_are_idle = all(is_idle(one) for handler in node.handlers for one in handler.body)
        if handlers_are_idle and not node.finalbody and self._is_hollow([*node.body, *node.orelse]):
            self.gone.add(node)
        else:
            self.gone.intersection_update(before)

    def _binds_what_is_used(self, node: ast.If | ast.For) -> bool:
        """A loop's variable, or the name of a `:=`, outlasts the statement."""
        names = set(syntax.bound_names([node.test if isinstance(node, ast.If) else node.target]))
        scope = self.module.editor.parent(node) if names else self.module.tree
        while not isinstance(scope, Scope):
            scope = self.module.editor.parent(scope)
        return bool(names) and not names.isdisjoint(_names_needed(scope, {*self.gone, node}))

    def _is_hollow(self, statements: list[ast.stmt]) -> bool:
        remaining = self.remaining(statements)
        return len(remaining) < len(statements) and all(map(_is_filler, remaining))

    def _drop_last_guard(self, function: syntax.Function) -> None:
        """An early return with nothing left after it."""
        remaining = self.remaining(function.body)
        if not remaining or function.body[-1] not in self.gone:
            return
        last = remaining[-1]
        attempt = syntax.try_parts(last)
        if isinstance(last, ast.If) and not last.orelse and _only_returns(last.body):
            self.gone.add(last)
        elif attempt and not attempt.orelse and not attempt.finalbody:
            origins = [origin for node in attempt.body for _, origin in origins_in(node, self.module.package)]
            only_imports = all(isinstance(node, ast.Import | ast.ImportFrom) for node in attempt.body)
            is_probe = only_imports and all(origin.package in ("vllm", *sys.stdlib_module_names) for origin in origins)
            is_used = self.names_used(function).intersection(syntax.bound_names([last]))
            if is_probe and not is_used and all(_only_returns(handler.body) for handler in attempt.handlers):
                self.gone.add(last)

    def text(self) -> str:
        editor = Editor(self.module.editor.text, self.module.tree)
        statements = [node for node in self.gone if isinstance(node, ast.stmt)]
        editor.remove(statements)
        names = (name for node in self.module.import_statements if node not in self.gone for name in node.names)
        if dropped := [(name.lineno, name.col_offset) for name in names if name in self.gone]:
            rewrite_imports(editor, self.module.file, dict.fromkeys(dropped, ()))
        for node in self.module.nodes:
            if isinstance(node, ast.stmt):
                self._edit(node, editor)
        text = editor.result()
        if "\n" * 4 not in editor.text:  # Then each longer gap is where a statement was, and none is in a string.
            text = re.sub(r"\n{4,}", "\n" * 3, text)
        return text.strip("\n") + "\n" if text.strip() else ""

    def _edit(self, node: ast.stmt, editor: Editor) -> None:
        if node in self.gone:
            self._drop_linter_comment(node, editor)
        elif isinstance(node, ast.If) and node.orelse:
            self._drop_empty_branch(node, editor)
        elif isinstance(node, syntax.Defining):
            self._trim_heading(node, editor)
        elif isinstance(table := getattr(node, "value", None), ast.Dict) and table in self.gone:
            editor.replace(table, "{}")

    def _drop_linter_comment(self, node: ast.stmt, editor: Editor) -> None:
        (start, end), (line_start, line_end) = editor.span(node), editor.line_span(node)
        if editor.starts_line(start) and _LINTER_COMMENT.fullmatch(editor.text[end:line_end]):
            parent = editor.parent(node)
            block = next(one for _, one in ast.iter_fields(parent) if isinstance(one, list) and node in one)
            is_needed = node is block[-1] and parent is not editor.tree and not self.remaining(block)
            editor.splice(line_start, line_end, editor.text[line_start:start] + "pass\n" if is_needed else "")

    def _drop_empty_branch(self, node: ast.If, editor: Editor) -> None:
        body_end = editor.line_span(node.body[-1])[1]
        if not self.remaining(node.orelse):
            editor.splice(body_end, editor.line_span(node.orelse[-1])[1], "")
        elif not self.remaining(node.body):
            between = editor.text[body_end : editor.span(node.orelse[0])[0]]
            if heading := re.search(r"^[ \t]*else[ \t]*:", between, re.MULTILINE):
                keyword = "elif" if editor.source(node).startswith("elif") else "if"
                opposite = ast.unparse(exits.negation(node.test))
                editor.splice(editor.span(node)[0], body_end + heading.end(), f"{keyword} {opposite}:")

    def _trim_heading(self, node: syntax.Defining, editor: Editor) -> None:
        for decorator in node.decorator_list:
            if decorator in self.gone:
                start, end = editor.decorator_span(decorator)
                start, end = editor.start_of_line(start), editor.end_of_line(end) + 1
                editor.splice(start, end, _comment_lines(editor, start, end))
        if isinstance(node, ast.ClassDef) and not self.gone.isdisjoint(node.bases):
            ends = [editor.span(part)[1] for part in [*node.bases, *node.keywords]]
            opening = editor.text.index("(", editor.span(node)[0])
            kept = ", ".join(editor.source(base) for base in node.bases if base not in self.gone)
            colon, line = editor.find_in_code(":", max(ends)), editor.start_of_line(opening)
            editor.splice(line, line, _comment_lines(editor, line, colon))
            editor.splice(opening, colon, f"({kept})" if kept else "")


def _comment_lines(editor: Editor, start: int, end: int) -> str:
    return "".join(f"{editor.indent_at(start)}{comment}\n" for _, comment in editor.comments_between(start, end))


def _is_filler(node: ast.stmt) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def _only_returns(block: list[ast.stmt]) -> bool:
    last = block[-1]
    return isinstance(last, ast.Return) and last.value is None and all(map(_is_filler, block[:-1]))


def _names_needed(scope: Scope, gone: set[ast.AST]) -> set[str]:
    """The names that a scope still needs once these nodes are gone. Those that `__all__` lists count."""
    names = LexicalScope(scope, without=gone).names_read
    for node in syntax.nodes_in_scope(scope.body, gone):
        if isinstance(node, ast.Assign | ast.AugAssign) and "__all__" in syntax.bound_names([node]):
            names.update(filter(None, map(syntax.text_of, ast.walk(node.value))))
    return names
