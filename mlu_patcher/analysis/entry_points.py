"""The entry points that a project's files declare. None of the files is run."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from mlu_patcher.manifest.decoding import encoding_of
from mlu_patcher.pycode import syntax
from mlu_patcher.releases.toml import parse_toml

GROUPS = ("vllm.platform_plugins", "vllm.general_plugins")  # In the order in which vLLM loads them.
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
PYPROJECT_TABLES = ("project.entry-points", "tool.poetry.plugins", "tool.flit.entrypoints")


def project_files_above(folder: Path) -> list[Path]:
    """Those that may declare a package's entry points: its project's, or else those installed beside it."""
    files = (parent / name for parent in folder.parents[:2] for name in _PROJECT_FILES)
    return [path for path in files if path.is_file()] or sorted(folder.parent.glob("*-info/entry_points.txt"))


def declared_entry_points(roots: Collection[Path], group: str) -> list[str]:
    """Those that lie in these packages. The checkout counts before what is installed, which may be older."""
    paths = [path for root in roots for path in project_files_above(root)]
    packages = {root.stem for root in roots}

    def own(references: Iterable[str]) -> list[str]:
        return [one for one in dict.fromkeys(references) if re.split("[.:]", one)[0] in packages]

    declared = {name: own(one for path in paths for one in entry_points_in(path, name)) for name in GROUPS}
    return declared[group] if any(declared.values()) else own(one.value for one in metadata.entry_points(group=group))


def entry_points_in(path: Path, group: str) -> list[str]:
    """Each as `module:name`, from pyproject.toml, setup.cfg, setup.py or entry_points.txt. Empty if it is broken."""
    with suppress(OSError, *syntax.UNPARSABLE):
        data = path.read_bytes()
        read = {".toml": _of_pyproject, ".py": _of_setup_py}.get(path.suffix, _of_ini)
        values = read(data.decode(encoding_of(data), "replace"), group)
        return ["".join(value.partition("[")[0].split()) for value in values]  # Without its extras.
    return []


def value_at(settings: Any, dotted: str) -> Any:
    """What nested tables hold under these keys, or None."""
    for key in dotted.split("."):
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings


def _of_pyproject(text: str, group: str) -> Iterator[str]:
    for table in PYPROJECT_TABLES:
        groups = value_at(parse_toml(text.encode()), table)
        if isinstance(groups, dict) and isinstance(groups.get(group), dict):
            yield from map(str, groups[group].values())


def _of_ini(text: str, group: str) -> Iterator[str]:
    """The group is a section of its own, or in setup.cfg one key."""
    import configparser  # Few projects have such a file.

    parser = configparser.ConfigParser(interpolation=None, delimiters="=", inline_comment_prefixes="#")
    with suppress(configparser.Error):
        parser.read_string(text)
    yield from parser[group].values() if parser.has_section(group) else ()
    yield from _values(parser.get("options.entry_points", group, fallback=""))


def _of_setup_py(text: str, group: str) -> Iterator[str]:
    """The strings under the group's key in any mapping, and a string in the form of entry_points.txt."""
    for node in ast.walk(syntax.parse(text)):
        pairs: list[tuple[ast.expr | None, ast.expr]] = []
        if isinstance(node, ast.Dict):
            pairs = list(zip(node.keys, node.values, strict=True))
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript):
            pairs = [(node.targets[0].slice, node.value)]
        elif f"[{group}]" in (ini := syntax.text_of(node) or ""):
            yield from _of_ini("\n".join(map(str.strip, ini.splitlines())), group)
        for value in (value for key, value in pairs if syntax.text_of(key) == group):
            yield from _values("\n".join(filter(None, map(syntax.text_of, ast.walk(value)))))


def _values(lines: str) -> Iterator[str]:
    return (line.partition("=")[2] for line in lines.splitlines() if "=" in line)
