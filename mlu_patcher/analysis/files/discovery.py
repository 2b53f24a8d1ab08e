"""Which Python lies under a PATH, and which package each file belongs to."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from mlu_patcher.analysis.entry_points import GROUPS, entry_points_in, project_files_above
from mlu_patcher.analysis.files.python_file import PythonFile, as_identifier
from mlu_patcher.cache_entries import fingerprint
from mlu_patcher.errors import PatchError
from mlu_patcher.releases.trees import read_source

_IMPORTED_PACKAGE = re.compile(r"^[ \t]*(?:from|import) +(\w+(?:\.\w+)?)", re.MULTILINE)
_BUILD_PRODUCTS = ("build", "dist", "site-packages", "node_modules")


def files_around(path: Path, *, as_on_path: bool = False) -> list[PythonFile]:
    """All Python under a path, with the rest of the package if the path lies inside one.

    Files that no import gives a name are modules of their folder, so that relative imports work. With `as_on_path`
    they are named as if the folder of each loose file or outermost package were on Python's path.
    """
    top = path if path.is_dir() else path.parent
    while top.parent != top and (_is_package(top.parent) or _is_in_a_namespace(top)):
        top = top.parent
    is_in_a_package = _is_package(top) or top != (path if path.is_dir() else path.parent)
    found = sorted(files_below(top, (".py",))) if path.is_dir() or is_in_a_package else []
    if path.is_file() and path not in found:
        found.append(path)
    if is_in_a_package and (top.name.isidentifier() or not as_on_path):
        return [file_in(top, file) for file in found]
    # On the path, a folder that is no package needs more evidence than its name, which a library may have too.
    imported, files = {name for name in _imported_by(found) if "." in name or not as_on_path}, []
    imported |= _named_by_the_project(top) if as_on_path else set()
    for file in found:
        fallback = _outermost_package(file, top) if as_on_path else top
        files.append(file_in(_imported_root(file, top, imported) or fallback, file))
    return files


def file_in(root: Path, path: Path, *, is_importable: bool = True) -> PythonFile:
    """`root` is the folder of a top-level package, or a lone module's file."""
    name = root.stem if root == path else root.name
    if not is_importable or not name.isidentifier() or name == "vllm" or name in sys.stdlib_module_names:
        name = f"_plugin_{fingerprint(str(root))[:6]}"
    parts = path.with_suffix("").relative_to(root).parts if root != path else ("__init__",)
    return PythonFile(path, name, "/".join(map(as_identifier, parts)) + ".py")


def files_below(folder: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """Leaves out what is hidden, built or installed, and copies of vLLM."""
    start = os.path.realpath(folder)
    visited = {start}
    for parent, folders, files in os.walk(folder, followlinks=True, onerror=_refuse_unreadable):
        # Keyed by real path, so that a link can neither repeat a folder nor make a loop.
        in_package = any(
            _is_package(above) for above in [Path(parent), *Path(parent).parents] if above.is_relative_to(folder)
        )
        names = _own_folders(Path(parent), folders, in_package=in_package)
        own = {os.path.realpath(os.path.join(parent, name)): name for name in names}
        folders[:] = [
            name for real, name in own.items() if real not in visited and not Path(start).is_relative_to(real)
        ]
        visited.update(own)
        for name in files:
            path = Path(parent, name)
            if name[0] != "." and name.lower().endswith(suffixes) and (path.is_file() or not path.exists()):
                yield path


def _own_folders(parent: Path, names: Iterable[str], *, in_package: bool) -> Iterator[str]:
    # Of a folder and a link to it, the later one counts, so links come first.
    for name in sorted(names, key=lambda name: (not (parent / name).is_symlink(), name)):
        folder = parent / name
        is_environment = (folder / "pyvenv.cfg").is_file() or (folder / "conda-meta").is_dir()
        is_built = name in _BUILD_PRODUCTS and not _is_package(folder) and not in_package
        is_vllm = name == "vllm" and _is_package(folder) and not in_package
        if not (name[0] == "." or name == "__pycache__" or is_environment or is_built or is_vllm):
            yield name


def _outermost_package(file: Path, top: Path) -> Path:
    """The folder at or below `top`, or the file itself if it is in no package."""
    folders = (folder for folder in reversed(file.parents) if folder.is_relative_to(top))
    return next((folder for folder in folders if _is_package(folder) and folder.name.isidentifier()), file)


def _imported_root(file: Path, top: Path, imported: set[str]) -> Path | None:
    """The outermost folder that is imported by its name."""
    folders = [folder for folder in reversed(file.parents) if folder == top or top in folder.parents]
    for folder in folders:
        is_checkout = _is_package(folder / folder.name) and not _is_package(folder)
        if folder.name in imported and not is_checkout and (folder == top or _is_package(folder)):
            return folder
        if not is_checkout and f"{folder.name}.{file.relative_to(folder).parts[0].removesuffix('.py')}" in imported:
            return folder
        if _is_package(folder):
            break
    return None


def _is_in_a_namespace(folder: Path) -> bool:
    """Whether its own files import it through a parent that has no `__init__.py`."""
    if folder.parent.name in (folder.name, "vllm") or not folder.parent.name.isidentifier():
        return False
    return f"{folder.parent.name}.{folder.name}" in _imported_by(filter(Path.is_file, folder.glob("*.py")))


def _imported_by(files: Iterable[Path]) -> set[str]:
    """The first name of each imported module, and its first two."""
    dotted = {name for file in files for name in _IMPORTED_PACKAGE.findall(read_source(file)[0])}
    return dotted | {name.partition(".")[0] for name in dotted}


def _named_by_the_project(folder: Path) -> set[str]:
    """The modules in the packages that have its entry points or lie in `src`. Those need no `__init__.py`."""
    paths = [*project_files_above(folder), *project_files_above(folder / "package")]
    references = (one for path in paths for group in GROUPS for one in entry_points_in(path, group))
    packages = {re.split("[.:]", one)[0] for one in references}
    roots = [one for one in [folder, *folder.glob("*/"), *folder.glob("src/*/")] if one.is_dir()]
    own = (root for root in roots if root.name in packages or root.parent.name == "src")
    return {f"{root.name}.{part.stem}" for root in own for part in root.iterdir()}


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()


def _refuse_unreadable(error: OSError) -> None:
    raise PatchError(f"cannot read the folder {error.filename}: {error.strerror}")
