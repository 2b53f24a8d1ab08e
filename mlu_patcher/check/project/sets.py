"""The sets that the project declares as entry points, as they would be once it is installed."""

from collections.abc import Sequence
from pathlib import Path

from mlu_patcher.check.project.build_files import BuildFile, read_build_files
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.discovery import manifests_in
from mlu_patcher.manifest.patch import PatchSet
from mlu_patcher.manifest.problems import short_path

Layout = Sequence[tuple[str, Path]]  # A package, or "" for all of them, and its folder.


def declared_sets() -> list[PatchSet]:
    """Those of the nearest project, from the working directory up to the root of its repository."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        files = read_build_files(folder)
        if any(file.sets for file in files):
            layout = _layout_of(files, folder)
            named = {name: file for file in reversed(files) for name in file.sets}
            return [_set_named(name, file, layout) for name, file in sorted(named.items())]
        if (folder / "pyproject.toml").is_file() or (folder / ".git").exists():
            break
    return []


def root_of(package: str, layout: Layout) -> Path | None:
    """The folder of one of the project's top-level packages, or the file of such a module."""
    places = [place for folder in _places_of(package, layout) for place in (folder, Path(f"{folder}.py"))]
    is_regular = (place for place in places if place.is_file() or (place / "__init__.py").is_file())
    return next(is_regular, None) or next((place for place in places if any(place.rglob("*.py"))), None)


def _layout_of(files: list[BuildFile], root: Path) -> Layout:
    """The longest names first, as in a build."""
    folders = [(name.strip("./").replace("/", "."), folder) for file in files for name, folder in file.folders]
    if all(name for name, _ in folders):
        folders += [("", "."), ("", "src")]
    layout = dict.fromkeys((name, (root / folder).resolve()) for name, folder in folders)
    return tuple(sorted(layout, key=lambda pair: -len(pair[0])))


def _places_of(package: str, layout: Layout) -> list[Path]:
    """Where it may lie. The setting that names most of it hides the others."""
    fitting = [(name, folder) for name, folder in layout if not name or f"{package}.".startswith(f"{name}.")]
    return [folder.joinpath(*package[len(name) :].split(".")) for name, folder in fitting if name == fitting[0][0]]


def _set_named(name: str, file: BuildFile, layout: Layout) -> PatchSet:
    package = file.sets[name]
    subject = f"{short_path(file.path)} declares the set `{name}` in `{package}`"
    if not isinstance(package, str) or not all(map(str.isidentifier, package.strip().split("."))):
        raise PatchError(f"{subject}, which is not the name of a package")
    package = package.strip()
    places = _places_of(package, layout)
    found = {place: manifests for place in places if place.is_dir() and (manifests := manifests_in(place.resolve()))}
    if len(found) != 1:
        listed = (" and " if found else " or ").join(map(short_path, found or places))
        problem = f"there are manifests in both {listed}" if found else f"there is no manifest in {listed}"
        raise PatchError(f"{subject}, but {problem}: correct that, or give the set's folder as a PATH")
    ((place, manifests),) = found.items()
    top, *inner = package.split(".")
    # A build can also take the set from elsewhere than its package. It is then read as a folder by itself.
    root = next((root for root in _places_of(top, layout) if root.joinpath(*inner) == place), None)
    layout = ((top, root), *layout) if root else layout
    return PatchSet(name, place.resolve(), manifests, package if root else None, layout=tuple(layout))
