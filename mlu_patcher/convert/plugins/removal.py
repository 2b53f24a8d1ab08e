"""What `--write` takes out of a plugin: the converted sites, and the names, imports and calls that only they needed."""

import ast
import re
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from mlu_patcher.analysis.files.discovery import file_in
from mlu_patcher.analysis.files.version_tests import as_guard, expand
from mlu_patcher.analysis.import_edits import rewrite_imports
from mlu_patcher.analysis.import_effects import (
    called_name,
    chains_in,
    first_effect,
    has_no_effect,
    is_harmless,
    is_harmless_function,
    is_reached_by_dots,
)
from mlu_patcher.analysis.project import Project
from mlu_patcher.convert.plugins.lookup import Definitions, Lookup
from mlu_patcher.convert.plugins.order import Order
from mlu_patcher.convert.plugins.plugin import Module, Unit
from mlu_patcher.convert.plugins.statements import negation
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import Editor
from mlu_patcher.pycode.imports import Origin, origins_in
from mlu_patcher.pycode.scopes import LexicalScope

Scope = ast.Module | syntax.Function
_LINTER_COMMENT = re.compile(r"\s*#\s*(noqa|type:|pylint:|isort:)[^\n]*\s*")
_ASKING = {"find_spec", "isinstance", "issubclass", "callable", "startswith", "endswith", "exists"}
_WITHOUT_EFFECT = {"vllm", "mlu_patcher", *sys.stdlib_module_names}


class ModuleCleanup:
    """What goes from one module: statements, single names of imports, decorators and base classes."""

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

    def drop_unneeded(self, may_drop: Callable[[Origin, bool], bool]) -> bool:
        """One round. `may_drop` is asked about each unused import, and whether it has only now become unused."""
        count = len(self.gone)
        scopes: list[Scope] = [self.module.tree, *self.module.functions]
        for scope in scopes:
            if scope not in self.gone:
                self._clean_scope(scope, may_drop)
        return len(self.gone) > count

    def _clean_scope(self, scope: Scope, may_drop: Callable[[Origin, bool], bool]) -> None:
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
                names = [getattr(one, "id", "") for one in targets]
                is_offered = scope is self.module.tree and self.module.path.name == "__init__.py"
                if all(name in before and is_unused(name) and (name[0] == "_" or not is_offered) for name in names):
                    yield node

        self._clean_block(scope.body, unneeded)
        if not isinstance(scope, ast.Module):
            self._drop_last_guard(scope)

    def _clean_block(self, block: list[ast.stmt], unneeded: Callable[[ast.stmt], Iterator[ast.AST]]) -> None:
        for node in self.remaining(block):
            if attempt := syntax.try_parts(node):
                self._clean_try(attempt, unneeded)
            elif isinstance(node, ast.If | ast.For):
                self._clean_block(node.body, unneeded)
                self._clean_block(node.orelse, unneeded)
                is_emptied = self._is_emptied_block([*node.body, *node.orelse])
                if is_emptied and not self._binds_what_is_used(node) and not self._test_may_act(node):
                    self.gone.add(node)
            else:
                self.gone.update(unneeded(node))
                if isinstance(node, ast.Import | ast.ImportFrom) and self.gone.issuperset(node.names):
                    self.gone.add(node)

    def _clean_try(self, node: ast.Try, unneeded: Callable[[ast.stmt], Iterator[ast.AST]]) -> None:
        """An import that may fail is a condition of what follows it, so it goes only with the whole `try`."""
        self._clean_block(node.orelse, unneeded)
        before = set(self.gone)
        self._clean_block(node.body, unneeded)
        handlers_do_nothing = all(has_no_effect(one) for handler in node.handlers for one in handler.body)
        if handlers_do_nothing and not node.finalbody and self._is_emptied_block([*node.body, *node.orelse]):
            self.gone.add(node)
        else:
            self.gone.intersection_update(before)

    def _test_may_act(self, node: ast.If | ast.For) -> bool:
        """Whether the plugin may rely on what the test does. A guard is asked only once its target is imported."""
        if isinstance(node, ast.For) or as_guard(expand(node.test, self.module.meanings)):
            return False
        calls = (one for one in syntax.walk_scope([node.test]) if isinstance(one, ast.Call))
        return not all(is_harmless_function(call.func) or called_name(call) in _ASKING for call in calls)

    def _binds_what_is_used(self, node: ast.If | ast.For) -> bool:
        """Whether other code uses the loop's variable, or the name of a `:=` in the test."""
        names = set(syntax.bound_names([node.test if isinstance(node, ast.If) else node.target]))
        scope = self.module.editor.parent(node) if names else self.module.tree
        while not isinstance(scope, Scope):
            scope = self.module.editor.parent(scope)
        return bool(names) and not names.isdisjoint(_names_needed(scope, {*self.gone, node}))

    def _is_emptied_block(self, statements: list[ast.stmt]) -> bool:
        remaining = self.remaining(statements)
        return len(remaining) < len(statements) and all(map(_is_filler, remaining))

    def _drop_last_guard(self, function: syntax.Function) -> None:
        """Drop an early return that has nothing left after it."""
        remaining = self.remaining(function.body)
        if not remaining or function.body[-1] not in self.gone:
            return
        last = remaining[-1]
        attempt = syntax.try_parts(last)
        if isinstance(last, ast.If) and not last.orelse and _only_returns(last.body) and not self._test_may_act(last):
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
                opposite = ast.unparse(negation(node.test))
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


class PluginCleanup:
    """Removes sites, and then what only they needed. `project` has the new manifests and generated modules."""

    def __init__(self, definitions: Definitions, lookup: Lookup, order: Order, project: Project) -> None:
        self._definitions, self._lookup, self._order, self._project = definitions, lookup, order, project
        modules = [module for module in definitions.modules.values() if not module.is_test]
        self._cleanups = {
            module: ModuleCleanup(module, partial(self._is_needed_elsewhere, module)) for module in modules
        }
        self._starts = {start.unit.function for start in order.starts}
        self._emptied: set[Module] = set()  # Importing these applied patches, and now does nothing.
        self._without_effect: set[Module] = set()
        self._importers: dict[Module, set[Module]] = defaultdict(set)
        for edge in order.edges():
            self._importers[edge.unit.module].add(edge.context.unit.module)

    def remove(self, module: Module, nodes: Iterable[ast.AST]) -> None:
        self._cleanups[module].gone.update(nodes)

    def texts(self) -> Iterator[tuple[Module, str]]:
        changed = {module for module, cleanup in self._cleanups.items() if cleanup.gone}
        always_imported = self._order.always_imported(avoiding=changed)
        while changed:
            texts = {module.path: self._cleanups[module].text() for module in changed}
            self._project = self._project.with_drafts({**self._project.drafts, **texts})
            self._find_modules_without_effect(always_imported)
            touched = {module for module, cleanup in self._cleanups.items() if cleanup.gone}
            touched |= {importer for module in touched for importer in self._importers[module]}
            changed = self._drop_empty_calls()
            changed |= {
                module for module in touched if self._cleanups[module].drop_unneeded(partial(self._may_drop, module))
            }
        for module, cleanup in self._cleanups.items():
            if cleanup.gone:
                yield module, self._project.drafts[module.path]

    def _is_needed_elsewhere(self, module: Module, name: str) -> bool:
        return any(self._project.users_of(module.file, name))

    def _may_drop(self, importer: Module, origin: Origin, is_orphaned: bool) -> bool:
        if origin.package not in self._lookup.own_packages:
            return is_orphaned and origin.package in _WITHOUT_EFFECT and not self._is_reached_by_dots(origin, importer)
        run = self._lookup.run_by_import(origin.full_name, importer)
        if is_orphaned:
            return self._without_effect.issuperset(run)
        module = self._definitions.modules.get(origin.full_name)
        return (
            module in self._emptied
            and self._without_effect.issuperset(run)
            and not self._is_attribute_somewhere(module)
        )

    def _is_attribute_somewhere(self, module: Module) -> bool:
        """Whether code gets it as an attribute of its package, which works only once something has imported it."""
        folder = module.path.parent.parent if module.path.name == "__init__.py" else module.path.parent
        if not folder.is_relative_to(module.root):
            return False
        package = self._project.by_path.get(folder / "__init__.py") or file_in(module.root, folder / "__init__.py")
        return any(self._project.users_of(package, module.file.stem))

    def _is_reached_by_dots(self, origin: Origin, importer: Module) -> bool:
        used = self._cleanups[importer].names_used(importer.tree)
        imports = (one for one in importer.top_level_imports if one[0] in used)
        return bool(origin.name) and is_reached_by_dots(origin, chains_in(importer.tree), imports)

    def _find_modules_without_effect(self, always_imported: set[Module]) -> None:
        """Find the modules of which nobody would notice that they were not imported here."""
        with_effect = deque(
            module for module in self._cleanups if module not in always_imported and not self._only_defines(module)
        )
        self._without_effect = self._cleanups.keys() - set(with_effect)
        needing: dict[Module, list[Module]] = defaultdict(list)
        for module in self._without_effect - always_imported:
            for name in self._remaining_imports(module):
                for other in self._lookup.run_by_import(name, module):
                    needing[other].append(module)
        while with_effect:
            for module in needing[with_effect.popleft()]:
                if module in self._without_effect:
                    self._without_effect.remove(module)
                    with_effect.append(module)
        self._emptied = {module for module in self._without_effect - always_imported if self._cleanups[module].gone}

    def _remaining_imports(self, module: Module) -> Iterator[str]:
        gone = self._cleanups[module].gone
        for node in module.top_level_import_statements:
            for alias, (_, origin) in zip(node.names, origins_in(node, module.package), strict=True):
                if alias not in gone:
                    yield origin.full_name

    def _only_defines(self, module: Module) -> bool:
        gone, lookup = self._cleanups[module].gone, self._lookup
        derives = any(not gone.issuperset(getattr(node, "bases", ())) for node in module.scopes)
        if derives and self._definitions.mentions["__subclasses__"]:  # Any of its modules may look for them.
            return False
        return not first_effect(module.tree, module.name, lookup.release.resolver, gone, lookup.own_packages)

    def _drop_empty_calls(self) -> set[Module]:
        """Drop the calls of functions that are now empty, those functions, and `import_module` of emptied modules."""
        changed, with_effect = set(), set()
        empty_calls: dict[ast.stmt, Module] = {}
        for edge in self._order.edges():
            node, caller = edge.node, edge.context.unit.module
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
                is_plain = all(map(is_harmless, [*node.value.args, *(one.value for one in node.value.keywords)]))
                if is_plain and self._does_nothing(edge.unit):
                    empty_calls[node] = caller
                elif edge.unit.function or edge.unit.module not in self._without_effect:
                    with_effect.add(node)
        for node, caller in empty_calls.items():
            if node not in with_effect and node not in self._cleanups[caller].gone:
                self._cleanups[caller].gone.add(node)
                changed.add(caller)
        return changed | {module for module in self._cleanups if self._drop_empty_functions(module)}

    def _does_nothing(self, unit: Unit) -> bool:
        if unit.function is None:
            return unit.module in self._emptied
        return unit.module in self._cleanups and self._cleanups[unit.module].is_emptied(unit.function)

    def _drop_empty_functions(self, module: Module) -> bool:
        """Drop those that nothing uses. An entry point stays, and so does what a package offers its users."""
        cleanup = self._cleanups[module]
        functions = [node for node in cleanup.remaining(module.tree.body) if isinstance(node, ast.FunctionDef)]
        empty = [node for node in functions if cleanup.is_emptied(node) and node not in self._starts]
        used = cleanup.names_used(module.tree) if empty else set()
        count = len(cleanup.gone)
        for node in empty:
            is_offered = module.path.name == "__init__.py" and not node.name.startswith("_")
            if node.name not in used and not is_offered and not self._is_needed_elsewhere(module, node.name):
                cleanup.gone.add(node)
        return len(cleanup.gone) > count
