"""A plugin's modules, read but never run."""

import ast
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mlu_patcher.analysis.files.version_tests import meanings
from mlu_patcher.errors import PatchError
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import Editor
from mlu_patcher.pycode.imports import Origin, origins_in
from mlu_patcher.pycode.scopes import LexicalScope
from mlu_patcher.source.trees import MAX_FILE_BYTES
from mlu_patcher.writing.changes import Changes


@dataclass(eq=False)
class Module:
    """One file of the plugin. `editor` holds its text, its tree and the edits to it."""

    name: str
    path: Path
    root: Path  # Its top-level package's folder, or its own file.
    editor: Editor
    is_test: bool

    @property
    def tree(self) -> ast.Module:
        return self.editor.tree

    @property
    def package(self) -> str:
        return self.name if self.path.name == "__init__.py" else self.name.rpartition(".")[0]

    @cached_property
    def scopes(self) -> dict[ast.AST, LexicalScope]:
        """Its own scope and those inside it, by their nodes."""
        return {scope.node: scope for scope in LexicalScope(self.tree).walk()}

    @cached_property
    def meanings(self) -> dict[str, ast.expr]:
        return {name: value for name, value in meanings(self.scopes[self.tree]).items() if name not in self.variables}

    @property
    def variables(self) -> set[str]:
        """Names that functions rebind, so that they have no one value."""
        return self.scopes[self.tree].assigned_globals

    @cached_property
    def bindings(self) -> Counter[str]:
        """How often the module binds each name."""
        return Counter({name: len(nodes) for name, nodes in self.scopes[self.tree].bindings.items()})

    def is_rebound_after(self, name: str, line: int) -> bool:
        return self.bindings[name] > 1 and getattr(self.scopes[self.tree].bindings[name][-1], "lineno", 0) > line

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return list(ast.walk(self.tree))

    @cached_property
    def mentions(self) -> Counter[str]:
        return _words(self.nodes)

    @cached_property
    def top_level_imports(self) -> list[tuple[str, Origin]]:
        return [pair for node in self.top_level_import_statements for pair in origins_in(node, self.package)]

    @cached_property
    def top_level_import_statements(self) -> list[ast.Import | ast.ImportFrom]:
        return [node for node in syntax.walk_scope(self.tree.body) if isinstance(node, ast.Import | ast.ImportFrom)]

    @cached_property
    def import_statements(self) -> list[ast.Import | ast.ImportFrom]:
        return [node for node in self.nodes if isinstance(node, ast.Import | ast.ImportFrom)]

    @cached_property
    def dotted_uses(self) -> set[str]:
        """The full names that it reaches as attributes of what it imports from its own package."""
        origins = dict(pair for node in self.import_statements for pair in origins_in(node, self.package))
        uses = set()
        for node in self.nodes:
            root, _, rest = (syntax.dotted(node) or "" if isinstance(node, ast.Attribute) else "").partition(".")
            if root in origins and origins[root].package != "vllm":
                uses.add(f"{root if root == origins[root].package else origins[root].full_name}.{rest}")
        return uses

    @cached_property
    def for_types_only(self) -> set[str]:
        """The names that it imports only for type checkers."""
        branches = [node for node in self.tree.body if isinstance(node, ast.If)]
        hidden = [node.body for node in branches if syntax.fixed_truth(node.test) is False]
        return {name for body in hidden for name in syntax.bound_names(body) if self.bindings[name] == 1}

    @cached_property
    def sure_imports(self) -> list[str]:
        """The full names of the imports that are under no condition."""
        return [origin.full_name for node in self.tree.body for _, origin in origins_in(node, self.package)]

    @cached_property
    def origins(self) -> dict[str, Origin]:
        """Where each imported name comes from. Of several imports, the first."""
        return dict(reversed(self.top_level_imports))

    @cached_property
    def imported_anew(self) -> set[str]:
        """The names that one import binds and a later one binds to something else, under no condition."""
        pairs = {pair for node in self.tree.body for pair in origins_in(node, self.package)}
        counts = Counter(name for name, origin in pairs if name not in ("*", origin.package))
        return {name for name, count in counts.items() if count > 1}

    @cached_property
    def with_rivals(self) -> set[str]:
        """The imported names that another import, or a definition, may bind to something else."""
        counts = Counter(name for name, _ in set(self.top_level_imports))
        counts.update(node.name for node in syntax.walk_scope(self.tree.body) if isinstance(node, syntax.Defining))
        return {name for name, count in counts.items() if count > 1}

    @cached_property
    def stars(self) -> list[str]:
        """The modules that it imports everything from."""
        return [origin.module for alias, origin in self.top_level_imports if alias == "*"]

    @cached_property
    def definitions(self) -> dict[str, syntax.Defining]:
        """Its functions and classes whose name has one meaning."""
        nodes = (node for node in syntax.walk_scope(self.tree.body) if isinstance(node, syntax.Defining))
        return {node.name: node for node in nodes if self.bindings[node.name] == 1}

    @cached_property
    def assigned(self) -> dict[str, ast.expr]:
        """The values of its variables that the top level assigns once."""
        values = {}
        for node in self.tree.body:
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                if isinstance(target, ast.Name) and self.bindings[target.id] == 1:
                    values[target.id] = node.value
        return values

    @cached_property
    def functions(self) -> dict[syntax.Function, syntax.Function | None]:
        """Every function and method, with the function that it is nested in."""
        return {node: _function_around(one) for node, one in self.scopes.items() if isinstance(node, syntax.Function)}

    def defaults_at(self, name: ast.expr | None) -> list[ast.expr]:
        """The defaults of the function that an expression names."""
        function = self.definitions.get(getattr(name, "id", ""))
        if not isinstance(function, syntax.Function):
            return []
        return [*function.args.defaults, *filter(None, function.args.kw_defaults)]

    @cached_property
    def methods(self) -> dict[ast.stmt, ast.ClassDef]:
        return {member: node for node in self.scopes if isinstance(node, ast.ClassDef) for member in node.body}

    @cached_property
    def generators(self) -> set[syntax.Function]:
        yields = ast.Yield | ast.YieldFrom
        candidates = self.functions if "yield" in self.editor.text else ()
        return {one for one in candidates if any(isinstance(node, yields) for node in syntax.walk_scope(one.body))}


def _function_around(scope: LexicalScope) -> syntax.Function | None:
    if scope.parent is None:
        return None
    return scope.parent.node if isinstance(scope.parent.node, syntax.Function) else _function_around(scope.parent)


def words_in(node: ast.AST) -> Counter[str]:
    """How often code reads each name, and uses each attribute and each string that could be a name."""
    return _words(ast.walk(node))


def _words(nodes: Iterable[ast.AST]) -> Counter[str]:
    words = []
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            words.append(node.id)
        elif isinstance(node, ast.Attribute):
            words.append(node.attr)
        elif (text := syntax.text_of(node)) and " " not in text:
            words.append(text)
    return Counter(words)


@dataclass(frozen=True)
class LeftSite:
    """A site that stays as it is."""

    file: Path
    line: int
    reason: str


def read_plugin(sources: Sequence[Path], changes: Changes) -> tuple[dict[str, Module], list[LeftSite]]:
    """The modules by name, and the files that cannot be read. A second file of one name goes by its path."""
    modules: dict[str, Module] = {}
    unread = []
    for source in sources:
        for path in _files_in(source):
            root = _root_of(path, source.resolve())
            parts = path.relative_to(root.parent).with_suffix("").parts
            name = ".".join(parts).removesuffix(".__init__")
            is_test = source.is_dir() and bool({"test", "tests"} & set(path.relative_to(source.resolve()).parts))
            try:
                if path.stat().st_size > MAX_FILE_BYTES:
                    raise PatchError("it is larger than 16 MiB")
                module = Module(name, path, root, Editor(changes.read(path)), is_test)
            except (PatchError, *syntax.UNPARSABLE) as error:
                unread.append(LeftSite(path, getattr(error, "lineno", None) or 1, f"the file cannot be read: {error}"))
            else:
                is_namesake = name in modules and modules[name].path != path
                modules[str(path) if is_namesake else name] = module
    return modules, unread


def _files_in(source: Path) -> list[Path]:
    if not source.exists():
        raise PatchError(f"{source} does not exist")
    resolved = source.resolve()
    found = sorted(_walk(resolved), key=_packages_first) if resolved.is_dir() else [resolved]
    files = [path for path in found if _is_plugin_code(path, resolved)]
    if not files:
        raise PatchError(f"{source} holds no Python source")
    return files


def _walk(source: Path) -> Iterator[Path]:
    """A link to a folder is followed if Python can import it from a package, unless it leads to code already read."""
    followed = [source]
    for parent, folders, files in os.walk(source, followlinks=True):
        folders.sort()
        for link in [path for path in (Path(parent, name) for name in folders) if path.is_symlink()]:
            real = link.resolve()
            is_new = not any(real.is_relative_to(one) or one.is_relative_to(real) for one in followed)
            if is_new and "__init__.py" in files and link.name.isidentifier():
                followed.append(real)
            else:
                folders.remove(link.name)
        yield from (Path(parent, name) for name in files if name.endswith(".py"))


def _packages_first(path: Path) -> tuple[str, ...]:
    """Sorts an `__init__.py` before the other files of its package."""
    return path.parent.parts if path.name == "__init__.py" else path.parts


def _is_plugin_code(path: Path, source: Path) -> bool:
    """Hidden folders and virtual environments hold other people's code."""
    if any(part.startswith(".") or part == "site-packages" for part in path.relative_to(source).parts):
        return False
    return path.suffix == ".py" and path.is_file()


def _root_of(path: Path, source: Path) -> Path:
    """Inside the source, a folder without `__init__.py` can still be part of the package above it."""
    root = path
    for folder in path.parents:
        if (folder / "__init__.py").is_file() and folder.name.isidentifier():
            root = folder
        elif source not in folder.parents:
            break
    return root
