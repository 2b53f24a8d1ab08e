"""Which of the project's code each patch runs on one release: a walk over the files' facts."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.analysis.conditions import Conditions
from mlu_patcher.analysis.files.discovery import file_in
from mlu_patcher.analysis.files.facts import Import, Use, holds
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import PLAIN_DECORATORS
from mlu_patcher.analysis.names.symbols import Scope
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Release, is_vllm
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.pycode.syntax import last_name
from mlu_patcher.releases.trees import Folder

NamePath = tuple[str, ...]  # Of a definition in its file. An empty one stands for importing the file.
_Name = tuple[PythonFile, NamePath]


class Replacement(NamedTuple):
    """A function or class that a manifest puts in a target's place."""

    file: Path
    path: NamePath
    target: Target
    decorates: bool  # It is the functions inside it that take the place.


class Reach:
    """Importing a file runs its top level. Of its functions, only those count that something names or may register."""

    def __init__(self, project: Project, release: Release) -> None:
        self._project, self._release = project, release
        self._files = dict(project.by_path)  # These keep the module names that they have.
        self._roots = {file.top_package: file.root for file in project.by_path.values()}
        self._conditions = Conditions(self._module_file, release)
        self._file_at = cache(self._find_file_at)
        self._names_in = cache(self._find_names_in)
        self._next = cache(lambda name: list(self._find_next(*name)))
        self.of = cache(self._of)
        for patch in project.patches:  # An import is followed into every package that a manifest names.
            for reference in patch.references:
                self._note_root(release.module_of(reference, patch))

    def runs(self, patch: Patch, file: Path, definition: NamePath | None) -> bool:
        """Whether the patch loads the file, and uses the definition, a part of it or what holds it."""
        paths = self.of(patch).get(self._files[file]) if file in self._files else None
        if paths is None or definition is None:
            return False
        return not definition or any(_overlap(definition, path) for path in paths)

    def replacement_of(self, patch: Patch) -> Replacement | None:
        target = patch.target
        if not (patch.replacement and patch.action.installs and is_vllm(target.module)):
            return None
        is_a_name = not target.is_module and target.key is None
        symbol = self._release.own_code(patch.replacement, patch).symbol if is_a_name else None
        file = self._resolved_file(symbol.module) if symbol else None
        return Replacement(file.path, symbol.path, target, patch.action.decorates) if file and symbol else None

    def absent_siblings(self, patch: Patch) -> Iterator[tuple[PythonFile, Import]]:
        """The relative imports that a patch runs, of modules that are not there. No build adds to a plain folder."""
        for file in () if patch.patch_set.package else self.of(patch):
            for one in file.facts.imports if file.path.is_relative_to(patch.patch_set.folder) else ():
                stem = self._stem_of(file, one) if one.relative else None
                if stem and not self._exists(stem, file.root) and self._must_work(patch, file, one):
                    yield file, one

    def retired(self, skipped: Iterable[Patch], active: Iterable[Patch]) -> set[PythonFile]:
        """The files that only skipped patches load. They are kept for other releases."""
        # A package's `__init__.py` also runs for every other module in it.
        retired = {file for patch in skipped for file in self.of(patch) if file.module != file.package}
        retired -= {file for patch in active for file in self.of(patch)}
        while retired:
            others = (file for file in self._project.files.values() if file not in retired)
            imports = [one for file in others for one in file.facts.imports]
            imported = {name for one in imports for name in (one.module, f"{one.module}.{one.name}")}
            in_use = {file for file in retired if file.module in imported}
            if not in_use:
                break
            retired -= in_use
        return retired

    def _of(self, patch: Patch) -> dict[PythonFile, set[NamePath]]:
        """For each file that the patch loads, the paths of what it uses there."""
        queue = deque(self._starts(patch))
        seen = set(queue)
        while queue:
            fresh = [name for name in self._next(queue.popleft()) if name not in seen]
            seen.update(fresh)
            queue.extend(fresh)
        reached: dict[PythonFile, set[NamePath]] = {}
        for file, path in sorted(seen, key=lambda name: name[0].path):
            reached.setdefault(file, set()).update([path] if path else [])
        return reached

    def _starts(self, patch: Patch) -> Iterator[_Name]:
        for reference in patch.references:
            if file := self._resolved_file(self._release.module_of(reference, patch)):
                yield from _with_all_parts([(file, reference.path)])

    def _find_next(self, file: PythonFile, path: NamePath) -> Iterator[_Name]:
        """What using one name uses in turn."""
        if path:
            yield file, ()
            yield from _with_all_parts(self._imported_as(file, path, 0))
        elif file.path != file.root:
            folders = (folder for folder in file.path.parents if folder.is_relative_to(file.root))
            yield from ((package, ()) for folder in folders if (package := self._file_at(folder, file.root)))
        for function, names in self._names_in(file).items():
            if function == path or (function and path and _overlap(function, path)):
                yield from names

    def _find_names_in(self, file: PythonFile) -> dict[NamePath, set[_Name]]:
        """The project's names that each function of a file uses, and that its top level does."""
        found: dict[NamePath, set[_Name]] = defaultdict(set)
        facts: list[Import | Use] = [*file.facts.imports, *file.facts.uses, *file.facts.reads]
        for fact in facts:
            function = file.run_by(fact.line, fact.column)
            if function is None or not self._conditions.runs(file, fact.line, fact.column):
                continue
            if isinstance(fact, Import):
                stem = self._stem_of(file, fact)
                found[function].update((module, ()) for module, _ in self._below(stem, fact.path, file))
            elif fact.is_write:  # Setting a module's variable uses none of its code.
                path = tuple(fact.chain.split("."))[:-1]
                imported = list(self._imported_as(file, path, fact.scope))
                found[function].update(imported if imported or fact.scope else [(file, path)])
            else:
                path = tuple(fact.chain.split("."))
                imported = list(self._imported_as(file, path, fact.scope))
                found[function].update(_with_all_parts(imported) if fact.scope else [(file, path)])
        for one in file.facts.imports_by_name:
            function = file.run_by(one.line, one.column)
            if function is not None and self._conditions.runs(file, one.line, one.column):
                found[function].update(_with_all_parts(self._below(self._stem_of(file, one), (), file)))
        scope = Scope(file.facts.outline or {})
        for definition in (one for name in scope.names for one in scope.get(name)):
            may_be_registered = not PLAIN_DECORATORS.issuperset(map(last_name, definition.decorators))
            if may_be_registered and self._conditions.runs(file, definition.last_line, 0):
                found[()].add((file, (definition.name,)))
        return found

    def _imported_as(self, file: PythonFile, path: NamePath, scope: int) -> Iterator[_Name]:
        for one in file.facts.imports:
            is_the_name = (one.alias, one.scope) == (path[0], scope)
            if (is_the_name or one.name == "*") and self._conditions.runs(file, one.line, one.column):
                stem = self._roots.get(one.alias) if one.binds_root else self._stem_of(file, one)
                yield from self._below(stem, (*one.path, *path[1:]) if is_the_name else path, file)

    def _below(self, stem: Path | None, path: NamePath, user: PythonFile) -> list[_Name]:
        """The innermost module on the way from `stem` along the path, with the rest of the path."""
        root = next((root for root in (user.root, *self._roots.values()) if stem and stem.is_relative_to(root)), None)
        if stem is None or root is None:
            return []
        while path and self._exists(stem / path[0], root):
            stem, path = stem / path[0], path[1:]
        file = self._file_at(stem, root)
        return [(file, path)] if file else []

    def _stem_of(self, file: PythonFile, imported: Import) -> Path | None:
        """The path of an imported module of the project's, with no suffix."""
        if not imported.relative:
            package, *parts = imported.module.split(".")
            return self._roots[package].joinpath(*parts) if package in self._roots else None
        name = imported.relative.lstrip(".")
        folders = file.path.parents[len(imported.relative) - len(name) - 1 :]
        return folders[0].joinpath(*name.split(".")) if folders else None

    def _must_work(self, patch: Patch, file: PythonFile, imported: Import) -> bool:
        place = imported.line, imported.column
        is_tried = any(region.kind == "try" and holds(region.span, *place) for region in file.facts.regions)
        return not is_tried and self.runs(patch, file.path, file.run_by(*place)) and self._conditions.runs(file, *place)

    def _exists(self, stem: Path, root: Path) -> bool:
        if self._file_at(stem, root) or not stem.is_relative_to(root):
            return True
        tree, path = Folder(root, self._project.drafts), stem.relative_to(root).as_posix()
        return tree.has_folder(path) or tree.has_binary(path)

    def _find_file_at(self, stem: Path, root: Path) -> PythonFile | None:
        for path in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")):
            if path.is_relative_to(root) and (path in self._files or path in self._project.drafts or path.is_file()):
                return self._read(root, path, is_importable=self._roots.get(root.name) == root)
        return None

    def _module_file(self, module: str) -> PythonFile | None:
        package, *parts = module.split(".")
        root = self._roots.get(package)
        return self._file_at(root.joinpath(*parts), root) if root else None

    def _resolved_file(self, module: str) -> PythonFile | None:
        """The file of a module that a manifest names."""
        resolver = self._release.resolver
        tree, path = resolver.tree_of(module), resolver.file_of(module)
        if not isinstance(tree, Folder) or path is None or is_vllm(module):
            return None
        return self._read(tree.root, Path(tree.file(path)), is_importable=module.partition(".")[0].isidentifier())

    def _note_root(self, module: str) -> None:
        package, tree = module.partition(".")[0], self._release.resolver.tree_of(module)
        if isinstance(tree, Folder) and package.isidentifier() and package != "vllm":
            self._roots.setdefault(package, tree.root)

    def _read(self, root: Path, path: Path, *, is_importable: bool) -> PythonFile:
        if path not in self._files:
            file = self._files[path] = file_in(root, path, is_importable=is_importable).as_drafted(self._project.drafts)
            self._roots.setdefault(file.top_package, root)
        return self._files[path]


def _with_all_parts(names: Iterable[_Name]) -> Iterator[_Name]:
    """Of a module that is handed around as a whole, any part may be used."""
    for file, path in names:
        yield file, path
        yield from () if path else ((file, tuple(block.path[:1])) for block in file.facts.blocks)


def _overlap(one: NamePath, other: NamePath) -> bool:
    """Whether one definition is the other, or lies in it."""
    return one[: len(other)] == other[: len(one)]
