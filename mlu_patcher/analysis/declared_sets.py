"""The sets that a project declares in pyproject.toml or setup.cfg, as they would be once it is installed."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from mlu_patcher.analysis.entry_points import PYPROJECT_TABLES, value_at
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.decoding import encoding_of
from mlu_patcher.manifest.discovery import ENTRY_POINT_GROUP, manifests_in
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.manifest.patch import PatchSet
from mlu_patcher.releases.toml import parse_toml

# Settings that name folders with packages in them, and settings that name the packages' own folders.
_PARENTS = (
    "tool.setuptools.packages.find.where",
    "tool.pdm.build.package-dir",
    "tool.uv.build-backend.module-root",
    "tool.maturin.python-source",
)
_HATCH = ("tool.hatch.build.targets.wheel", "tool.hatch.build")
_PACKAGES = (*(f"{table}.packages" for table in _HATCH), "tool.scikit-build.wheel.packages")
Layout = Sequence[tuple[str, Path]]  # A package, or "" for all of them, and its folder.


class BuildFile(NamedTuple):
    path: Path
    sets: dict[str, Any]  # The package of each set, by the set's name.
    folders: list[tuple[str, str]]  # A package, or "" for all of them, and the folder that the build takes it from.


def read_build_files(folder: Path) -> list[BuildFile]:
    """Raises if a set may be declared in a way that only a build could tell."""
    _refuse_if_declared_in(folder / "setup.py")
    readers = ((folder / "pyproject.toml", _read_pyproject), (folder / "setup.cfg", _read_setup_cfg))
    return [read(path) for path, read in readers if path.is_file()]


def _read_pyproject(path: Path) -> BuildFile:
    try:
        settings = parse_toml(_text_of(path).encode())
    except (ValueError, RecursionError) as error:
        raise _unreadable(path, error) from None
    for name in _strings(value_at(settings, "tool.setuptools.dynamic.entry-points.file")):
        _refuse_if_declared_in(path.parent / name)
    sets: dict[str, Any] = {}
    for table in PYPROJECT_TABLES:
        declared = _table(settings, table).get(ENTRY_POINT_GROUP, {})
        if not isinstance(declared, dict) or value_at(settings, f"{table}.{ENTRY_POINT_GROUP}"):
            raise PatchError(f'{short_path(path)}: sets go in a table [{table}."{ENTRY_POINT_GROUP}"], with quotes')
        sets = declared | sets
    return BuildFile(path, sets, [pair for pair in _folders_in(settings) if all(isinstance(one, str) for one in pair)])


def _folders_in(settings: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield from _table(settings, "tool.setuptools.package-dir").items()
    yield from _table(settings, "tool.scikit-build.wheel.packages").items()
    for setting in (*_PARENTS, *(f"{table}.sources" for table in _HATCH)):
        yield from (("", folder) for folder in _strings(value_at(settings, setting)))
    for setting in _PACKAGES:
        yield from ((PurePosixPath(folder).name, folder) for folder in _strings(value_at(settings, setting)))
    for setting in (f"{table}.{key}" for table in _HATCH for key in ("sources", "force-include")):
        yield from ((package, folder) for folder, package in _table(settings, setting).items())
    packages = value_at(settings, "tool.poetry.packages")
    for one in packages if isinstance(packages, list) else ():
        if isinstance(one, dict):
            yield one.get("to", ""), one.get("from", "")


def _read_setup_cfg(path: Path) -> BuildFile:
    import configparser  # Few projects have the file.

    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(_text_of(path), path.name)
    except configparser.Error as error:
        raise _unreadable(path, error) from None

    def pairs(section: str, key: str) -> list[tuple[str, str]]:
        lines = parser.get(section, key, fallback="").replace(",", "\n").splitlines()
        return [(name.strip(), value.strip()) for name, _, value in (one.rpartition("=") for one in lines if one)]

    if (elsewhere := parser.get("options", "entry_points", fallback="")).startswith("file:"):
        _refuse_if_declared_in(path.parent / elsewhere.removeprefix("file:").strip())
    folders = pairs("options", "package_dir") + pairs("options.packages.find", "where")
    return BuildFile(path, dict(pairs("options.entry_points", ENTRY_POINT_GROUP)), folders)


def _refuse_if_declared_in(path: Path) -> None:
    if path.is_file() and ENTRY_POINT_GROUP in _text_of(path):
        problem = f"{short_path(path)} mentions `{ENTRY_POINT_GROUP}`, and only a build could tell for which sets"
        raise PatchError(f"{problem}: give each set's folder as a PATH, or declare it in pyproject.toml")


def _text_of(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise _unreadable(path, error.strerror) from None
    return data.decode(encoding_of(data), "replace")


def _unreadable(path: Path, cause: object) -> PatchError:
    return PatchError(f"cannot tell which sets {short_path(path)} declares: {cause}")


def _table(settings: dict[str, Any], dotted: str) -> dict[str, Any]:
    return value if isinstance(value := value_at(settings, dotted), dict) else {}


def _strings(value: object) -> list[str]:
    return [one for one in (value if isinstance(value, list) else [value]) if isinstance(one, str)]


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
    declaration = f"{short_path(file.path)} declares the set `{name}` in `{package}`"
    if not isinstance(package, str) or not all(map(str.isidentifier, package.strip().split("."))):
        raise PatchError(f"{declaration}, which is not the name of a package")
    package = package.strip()
    places = _places_of(package, layout)
    found = {place: manifests for place in places if place.is_dir() and (manifests := manifests_in(place.resolve()))}
    if len(found) != 1:
        listed = (" and " if found else " or ").join(map(short_path, found or places))
        problem = f"there are manifests in both {listed}" if found else f"there is no manifest in {listed}"
        raise PatchError(f"{declaration}, but {problem}: correct that, or give the set's folder as a PATH")
    ((place, manifests),) = found.items()
    top, *inner = package.split(".")
    # A build can also take the set from elsewhere than its package. It is then read as a folder by itself.
    root = next((root for root in _places_of(top, layout) if root.joinpath(*inner) == place), None)
    layout = ((top, root), *layout) if root else layout
    return PatchSet(name, place.resolve(), manifests, package if root else None, layout=tuple(layout))
