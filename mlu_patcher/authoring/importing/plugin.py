"""A plugin's modules, read but never run."""

import ast
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mlu_patcher import syntax
from mlu_patcher.authoring.changes import Changes
from mlu_patcher.authoring.import_text import Origin, origins_in
from mlu_patcher.authoring.python_text import Editor
from mlu_patcher.check.version_tests import meanings
from mlu_patcher.errors import PatchError
from mlu_patcher.source.trees import MAX_FILE_BYTES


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
    def meanings(self) -> dict[str, ast.expr]:
        return {name: value for name, value in meanings(self.tree).items() if name not in self.variables}

    @cached_property
    def variables(self) -> set[str]:
        """Names that functions rebind, so that they have no one value."""
        return syntax.declared_global(self.tree)

    @cached_property
    def bindings(self) -> Counter[str]:
        """How often the module binds each name."""
        return Counter(syntax.bound_names(self.tree.body))

    def is_rebound_after(self, name: str, statement: ast.stmt) -> bool:
        later = [node for node in self.tree.body if node.lineno > (statement.end_lineno or statement.lineno)]
        return self.bindings[name] > 1 and name in syntax.bound_names(later)

    def origins(self) -> list[tuple[str, Origin]]:
        return [pair for node in ast.walk(self.tree) for pair in origins_in(node, self.package)]


@dataclass(frozen=True)
class Left:
    """A site that stays as it is."""

    file: Path
    line: int
    reason: str


def read_plugin(sources: Sequence[Path], changes: Changes) -> tuple[dict[str, Module], list[Left]]:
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
                unread.append(Left(path, getattr(error, "lineno", None) or 1, f"the file cannot be read: {error}"))
            else:
                is_namesake = name in modules and modules[name].path != path
                modules[str(path) if is_namesake else name] = module
    return modules, unread


def _files_in(source: Path) -> list[Path]:
    if not source.exists():
        raise PatchError(f"{source} does not exist")
    resolved = source.resolve()
    found = sorted(resolved.rglob("*.py"), key=_packages_first) if resolved.is_dir() else [resolved]
    files = [path for path in found if _is_plugin_code(path, resolved)]
    if not files:
        raise PatchError(f"{source} holds no Python source")
    return files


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
