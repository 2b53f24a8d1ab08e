"""What pyproject.toml and setup.cfg say about a project's sets, and about where its packages lie."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.decoding import encoding_of
from mlu_patcher.manifest.discovery import ENTRY_POINT_GROUP
from mlu_patcher.manifest.problems import short_path
from mlu_patcher.source.toml import parse_toml

_ENTRY_POINT_TABLES = ("project.entry-points", "tool.poetry.plugins", "tool.flit.entrypoints")
# Settings that name folders with packages in them, and settings that name the packages' own folders.
_PARENTS = (
    "tool.setuptools.packages.find.where",
    "tool.pdm.build.package-dir",
    "tool.uv.build-backend.module-root",
    "tool.maturin.python-source",
)
_HATCH = ("tool.hatch.build.targets.wheel", "tool.hatch.build")
_PACKAGES = (*(f"{table}.packages" for table in _HATCH), "tool.scikit-build.wheel.packages")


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
    for name in _strings(_at(settings, "tool.setuptools.dynamic.entry-points.file")):
        _refuse_if_declared_in(path.parent / name)
    sets: dict[str, Any] = {}
    for table in _ENTRY_POINT_TABLES:
        declared = _table(settings, table).get(ENTRY_POINT_GROUP, {})
        if not isinstance(declared, dict) or _at(settings, f"{table}.{ENTRY_POINT_GROUP}"):
            raise PatchError(f'{short_path(path)}: sets go in a table [{table}."{ENTRY_POINT_GROUP}"], with quotes')
        sets = declared | sets
    return BuildFile(path, sets, [pair for pair in _folders_in(settings) if all(isinstance(one, str) for one in pair)])


def _folders_in(settings: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield from _table(settings, "tool.setuptools.package-dir").items()
    yield from _table(settings, "tool.scikit-build.wheel.packages").items()
    for setting in (*_PARENTS, *(f"{table}.sources" for table in _HATCH)):
        yield from (("", folder) for folder in _strings(_at(settings, setting)))
    for setting in _PACKAGES:
        yield from ((PurePosixPath(folder).name, folder) for folder in _strings(_at(settings, setting)))
    for setting in (f"{table}.{key}" for table in _HATCH for key in ("sources", "force-include")):
        yield from ((package, folder) for folder, package in _table(settings, setting).items())
    packages = _at(settings, "tool.poetry.packages")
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


def _at(value: Any, dotted: str) -> Any:
    for key in dotted.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _table(settings: dict[str, Any], dotted: str) -> dict[str, Any]:
    return value if isinstance(value := _at(settings, dotted), dict) else {}


def _strings(value: object) -> list[str]:
    return [one for one in (value if isinstance(value, list) else [value]) if isinstance(one, str)]
