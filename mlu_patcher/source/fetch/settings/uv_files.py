"""Finding uv's configuration files, and reading them as one."""

import os
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from mlu_patcher.errors import PatchError
from mlu_patcher.source.fetch.settings.values import first_variable, is_true, is_vllm
from mlu_patcher.source.toml import parse_toml

_T = TypeVar("_T")


class Table(NamedTuple):
    """A TOML table with its file, from whose folder its relative paths start."""

    file: Path
    content: dict[str, Any]

    def get(self, key: str, kind: type[_T]) -> _T | None:
        value = self.content.get(key)
        if value is not None and not isinstance(value, kind):
            raise self._wrong(key)
        return value

    def items(self, key: str, kind: type[_T]) -> list[_T]:
        values = self.get(key, list) or []
        if not all(isinstance(value, kind) for value in values):
            raise self._wrong(key)
        return values

    def table(self, key: str) -> "Table":
        return Table(self.file, self.get(key, dict) or {})

    def tables(self, key: str) -> "list[Table]":
        return [Table(self.file, content) for content in self.items(key, dict)]

    def vllm_key(self) -> str:
        """As it is spelt in this table of packages."""
        return next(filter(is_vllm, self.content), "vllm")

    def _wrong(self, key: str) -> PatchError:
        return PatchError(f"uv's configuration file {self.file} has the wrong kind of value for `{key}`")


class UvFiles:
    """The strongest value of a setting wins, lists are joined, and `[pip]` is stronger than the top level."""

    def __init__(self) -> None:
        self.working_folder = Path(first_variable("UV_WORKING_DIR", "UV_WORKING_DIRECTORY") or "").absolute()
        start = Path(os.path.normpath(self.working_folder / os.environ.get("UV_PROJECT", "")))
        self.projects = _projects(start)  # The `tool.uv` of the project, and of its workspace.
        self.nearest: list[Table] = []
        machine: list[Table] = []
        if chosen := os.environ.get("UV_CONFIG_FILE"):
            self.nearest = [read_toml(self.working_folder / os.path.expanduser(chosen))]
        elif not is_true(os.environ.get("UV_NO_CONFIG")):
            self.nearest = _nearest(self.projects[-1].file.parent if self.projects else start)
            machine = [read_toml(path) for path in _machine_paths()]
        self.tops = [*self.nearest, *machine]
        self.pip_tables = [top.table("pip") for top in self.tops]
        self.tables = [*self.pip_tables, *self.tops]

    def get(self, key: str, kind: type[_T]) -> _T | None:
        return first_value(self.tables, key, kind)

    def strings(self, key: str) -> list[str]:
        return [value for table in self.tables for value in table.items(key, str)]


def first_value(tables: list[Table], key: str, kind: type[_T]) -> _T | None:
    return next((table.get(key, kind) for table in tables if key in table.content), None)


def variable_for(key: str) -> str:
    """Most settings have a variable of the same name."""
    return os.environ.get("UV_" + key.upper().replace("-", "_"), "")


def read_toml(path: Path) -> Table:
    """Empty if there is no such file."""
    try:
        return Table(path, parse_toml(path.read_bytes()))
    except OSError:
        return Table(path, {})
    except (ValueError, RecursionError):
        if path.name == "pyproject.toml":  # uv passes over these too.
            return Table(path, {})
        raise PatchError(f"uv's configuration file {path} cannot be parsed") from None


def _tool_table(folder: Path) -> Table:
    return read_toml(folder / "pyproject.toml").table("tool").table("uv")


def _projects(start: Path) -> list[Table]:
    folders = [folder for folder in (start, *start.parents) if os.path.isfile(folder / "pyproject.toml")]
    if not folders:
        return []
    project = _tool_table(folders[0])
    is_a_project = "project" in read_toml(project.file).content or "workspace" in project.content
    if not is_a_project or project.get("managed", bool) is False:
        return []
    if len(folders) == 1 or "workspace" in project.content:
        return [project]
    outer = _tool_table(folders[1])
    member = folders[0].relative_to(folders[1]).as_posix()

    def matching(key: str) -> list[str]:
        globs = map(os.path.normpath, outer.table("workspace").items(key, str))
        return [glob for glob in globs if fnmatch(member, glob)]

    # Among the members, a single `*` stands for one folder.
    is_member = any("**" in glob or len(Path(glob).parts) == len(Path(member).parts) for glob in matching("members"))
    return [project, outer] if is_member and not matching("exclude") else [project]


def _nearest(start: Path) -> list[Table]:
    for folder in (start, *start.parents):
        if os.path.isfile(folder / "uv.toml"):
            return [read_toml(folder / "uv.toml")]
        if "uv" in (tools := read_toml(folder / "pyproject.toml").table("tool")).content:
            return [tools.table("uv")]
    return []


def _machine_paths() -> Iterator[Path]:
    """The user's file, and the first of the system's."""
    named = first_variable("XDG_CONFIG_HOME", "APPDATA") or ""
    yield Path(named if os.path.isabs(named) else Path.home() / ".config", "uv/uv.toml")
    if not is_true(os.environ.get("UV_NO_SYSTEM_CONFIG")):
        folders = (first_variable("XDG_CONFIG_DIRS", "PROGRAMDATA") or "/etc/xdg").split(os.pathsep)
        candidates = [Path(folder, "uv/uv.toml") for folder in [*folders, "/etc"] if folder]
        yield from [path for path in candidates if os.path.isfile(path)][:1]
