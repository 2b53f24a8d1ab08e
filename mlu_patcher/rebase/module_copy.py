"""The new module of a variant: the part of a replacement's module that the fixes have changed."""

import ast
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from functools import cache

from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.import_edits import without_orphans
from mlu_patcher.analysis.members import PLAIN_DECORATORS
from mlu_patcher.analysis.project import Project
from mlu_patcher.edits.definitions import decorator_names
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import Editor
from mlu_patcher.pycode.imports import Origin, origins_in, with_imports
from mlu_patcher.pycode.scopes import global_names

_WHOLE = ""  # Stands for the module itself, among its top-level names.


class ModuleCopy:
    """A module as it is on disk and as the fixes leave it. All names are those of its top level.

    A name is stale if its code has changed, or uses a stale name. The copy defines those, and imports all else from the
    old module, so that each object and each side effect exists once. One that `is_whole` never loads the old module.
    """

    def __init__(self, old: PythonFile, new: PythonFile, *, is_whole: bool) -> None:
        self.old, self.new, self.is_whole = old, new, is_whole
        self._body = syntax.parse(new.text).body
        self._statements = [node for node in self._body if not _only_imports(node) and not syntax.never_runs(node)]
        self._binds = {node: set(syntax.bound_names([node])) for node in self._body}
        self._reads = {node: global_names(node) for node in self._statements}
        self._uses: dict[str, set[str]] = defaultdict(set)
        for node, names in self._reads.items():
            for name in self._binds[node]:
                self._uses[name] |= names
        self._variables = self._find_variables()
        self.stale = {_WHOLE}.union(*self._binds.values()) if is_whole else self._find_stale()

    def used_by(self, path: tuple[str, ...]) -> set[str]:
        """The names that a definition uses, with its own."""
        return {_WHOLE, *_reached(path[:1] or self._uses, self._uses)}

    def obstacle(self, names: set[str], copied: set[str], set_elsewhere: set[str]) -> str | None:
        """Why these names cannot be defined a second time. `copied` are all that would be."""
        if frozen := set_elsewhere & names.union(*(self._uses.get(name, ()) for name in names)):
            return f"other code sets its `{min(frozen)}`, which a new module would not see"
        if self.is_whole:
            return None
        for node in self._statements:
            if shared := self._binds[node] & names:
                if _has_effect(node):
                    return f"a second `{min(shared)}` might repeat what line {self._line_of(min(shared))} does"
                if by_text := self._reads[node] & {"globals", "eval", "exec"}:
                    return f"`{min(shared)}` uses `{min(by_text)}`, which would see another module"
                if changed := self._changed_after(node, copied):
                    return f"`{min(shared)}` is made from `{min(changed)}`, which later lines may change"
            elif not self._binds[node] & copied:
                if shared := self._reads[node] & names & self._variables:
                    return f"other code there uses the variable `{min(shared)}` too, and a second one would differ"
                if (
                    (shared := self._reads[node] & names)
                    and not isinstance(node, syntax.Defining)
                    and _has_effect(node)
                ):
                    return f"its top level hands the old `{min(shared)}` to other code"
        return None

    def text(self, copied: set[str], project: Project) -> str:
        if self.is_whole:
            return self.new.text
        kept = [node for node in self._statements if self._binds[node] & copied]
        others = [node for node in self._statements if node not in kept and not syntax.is_text_statement(node)]
        editor, previous_end = Editor(self.new.text), 0
        for node in self._body:
            start, end = editor.line_span(node)
            if node in others or (syntax.never_runs(node) and not _only_imports(node)):
                editor.splice(previous_end or start, end, "")  # With the comments above it.
            previous_end = end
        used = {name for node in kept for name in self._reads[node]}
        shared = sorted(used & {name for node in others for name in self._binds[node]})
        stem, is_in_a_package = self.old.path.stem, self.old.path != self.old.root
        text, old_module = without_orphans(editor.result(), self.new, project), f".{stem}" if is_in_a_package else stem
        if shared or not any(map(_has_effect, others)):
            return with_imports(text, [(name, Origin(old_module, name)) for name in shared])
        alias, origin = f"_{stem}", Origin(".", stem) if is_in_a_package else Origin(stem)
        line = origin.statement(alias)
        return with_imports(text, [(alias, origin)]).replace(line, f"{line}  # noqa: F401, for its side effects", 1)

    def _changed_after(self, statement: ast.stmt, copied: set[str]) -> set[str]:
        """The names that it reads at once, and that the old module has changed by the time that they are imported."""
        own = {name for node in self._statements for name in self._binds[node]}
        wanted = (_read_at_once(statement) & own) - copied
        later = self._statements[self._statements.index(statement) + 1 :] if wanted else []
        acting = [node for node in later if not isinstance(node, syntax.Defining) and _has_effect(node)]
        return wanted & set().union(*(self._binds[node] for node in later), *(self._reads[node] for node in acting))

    def _find_variables(self) -> set[str]:
        """The names that cannot be imported from the old module, since their value changes or may be missing."""
        imported = {name for node in self._body if _only_imports(node) for name in self._binds[node]}
        found = {name for node in self._body for name in syntax.declared_global(node)}
        for node in self._statements:
            is_plain = isinstance(node, syntax.Defining | ast.Assign | ast.AnnAssign | ast.AugAssign)
            found |= self._binds[node] & imported if is_plain else self._binds[node]
        return found

    def _find_stale(self) -> set[str]:
        before, after = _definitions(syntax.parse(self.old.text).body), _definitions(self._body)
        spreads_to: dict[str, set[str]] = defaultdict(set)
        for user, names in self._uses.items():
            spreads_to[user] |= names & self._variables
            for name in names:
                spreads_to[name].add(user)
        return _reached((name for name in after if before.get(name) != after[name]), spreads_to)

    def _line_of(self, name: str) -> int:
        """In the file on disk, if that has the name."""
        nodes = (node for node in syntax.parse(self.old.text).body if name in syntax.bound_names([node]))
        return next(map(syntax.first_line, nodes), 1)


@cache
def defined_in(file: PythonFile) -> set[str]:
    """The top-level names that it does not just import."""
    body = [] if file.facts.problem else syntax.parse(file.text).body
    return set(syntax.bound_names(node for node in body if not _only_imports(node)))


def _definitions(body: list[ast.stmt]) -> dict[str, list[object]]:
    """What binds each name, in a form that can be compared."""
    found: dict[str, list[object]] = defaultdict(list)
    for statement in body:
        if _only_imports(statement):
            for alias, origin in (pair for node in ast.walk(statement) for pair in origins_in(node, "")):
                found[alias].append(origin)
        else:
            for name in syntax.bound_names([statement]):
                found[name].append(ast.dump(statement))
    return found


def _only_imports(statement: ast.stmt) -> bool:
    """Whether it is an import, or an `if` or `try` that chooses between imports and constants. It may run twice."""
    inner = [node for node in syntax.walk_scope([statement]) if isinstance(node, ast.stmt)]
    others = [node for node in inner if not isinstance(node, ast.Import | ast.ImportFrom)]
    return len(others) < len(inner) and all(
        isinstance(node, ast.If | ast.Try | ast.Pass | ast.Raise)
        or (isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant))
        for node in others
    )


def _has_effect(statement: ast.stmt) -> bool:
    """Whether running it may do more than bind names."""
    for node in syntax.walk_scope([statement]):
        if isinstance(node, syntax.Defining):
            if not PLAIN_DECORATORS.issuperset(decorator_names(node)):
                return True
        elif isinstance(node, ast.Call | ast.Delete | ast.AugAssign) or (
            isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load)
        ):
            return True
    return False


def _read_at_once(statement: ast.stmt) -> set[str]:
    """The names that running it looks up, without those in the bodies of its functions."""
    nodes = list(syntax.nodes_in_scope([statement]))
    bodies = (part for node in nodes if isinstance(node, ast.ClassDef) for part in node.body)
    names = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    names.update(*(global_names(node) for node in nodes if isinstance(node, syntax.Comprehension)))
    return names.union(*map(_read_at_once, bodies))


def _reached(start: Iterable[str], links: Mapping[str, set[str]]) -> set[str]:
    reached = set(start)
    queue = deque(reached)
    while queue:
        fresh = links.get(queue.popleft(), set()) - reached
        reached |= fresh
        queue.extend(fresh)
    return reached
