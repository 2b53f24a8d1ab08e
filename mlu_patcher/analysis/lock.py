"""`mlu-patcher.lock`: what is recorded about a plugin, and its text. It is TOML with one record on each line."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mlu_patcher.analysis.files.discovery import files_below
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.decoding import encoding_of
from mlu_patcher.manifest.errors import did_you_mean, short_path
from mlu_patcher.manifest.names import Mistake, Target, parse_target
from mlu_patcher.manifest.versions import parse_version
from mlu_patcher.releases.toml import parse_toml

LOCK_NAME = "mlu-patcher.lock"
FORMAT = 1
MAX_BYTES = 16 << 20
_HEADING = (
    "# Written by `mlu-patcher check --accept` and `rebase --in-place`. Commit it, and correct it where it is wrong."
)
_AT_A_PROJECTS_TOP = (".git", "pyproject.toml", "setup.py")
_KEYS = {  # The required ones, and the optional ones.
    "copies": (("file", "original"), ("within", "level_with")),
    "left": (("file", "code", "since"), ("within", "name")),
    "accepted": (("file", "code", "digest"), ("within", "name", "severity")),
}


class CopyRecord(NamedTuple):
    file: Path
    within: str  # The dotted path of the function or class. Empty for the whole file.
    original: Target | None  # As `level_with` has it. None says that this is no copy.
    level_with: str  # A vLLM, as `--based-on` names one.


class FindingKey(NamedTuple):
    """What stays the same about a finding when lines shift."""

    file: Path
    within: str  # For a patch, its id.
    code: str
    name: str


class Acceptance(NamedTuple):
    key: FindingKey
    digest: str  # Of what the finding rests on.
    is_error: bool  # An accepted warning lapses if it becomes an error.


@dataclass(frozen=True)
class Lock:
    """The records of all the checked folders. Paths are absolute, also in the names of vLLMs."""

    folders: tuple[Path, ...] = ()  # Where the files are, or would be written.
    based_on: tuple[str, ...] = ()  # Several if the folders disagree.
    copies: tuple[CopyRecord, ...] = ()
    left: tuple[tuple[FindingKey, str], ...] = ()  # What `rebase` has left, with the vLLM from before it.
    accepted: tuple[Acceptance, ...] = ()

    @property
    def unchecked(self) -> dict[Path, str]:
        """The files that `rebase` could not check, each with the vLLM that it is still based on."""
        return {key.file: since for key, since in self.left if key.code == "unresolved"}

    def folder_of(self, file: Path) -> Path:
        """The one whose lock has the file's records."""
        around = (folder for folder in self.folders if file.is_relative_to(folder))
        return max(around, key=lambda folder: len(folder.parts), default=self.folders[0])


def read_lock(paths: Iterable[Path]) -> Lock:
    """For these checked folders and files: the nearest lock at or above each within its project, and all below it."""
    real = [path.expanduser().resolve() for path in paths]
    below = (file.parent for path in real if path.is_dir() for file in files_below(path, (LOCK_NAME,)))
    folders = tuple(dict.fromkeys([*map(_lock_folder, real), *sorted(below)]))
    locks = [_read(folder) for folder in folders if (folder / LOCK_NAME).exists()]
    return Lock(
        folders,
        tuple(dict.fromkeys(spec for lock in locks for spec in lock.based_on)),
        tuple(record for lock in locks for record in lock.copies),
        tuple(record for lock in locks for record in lock.left),
        tuple(record for lock in locks for record in lock.accepted),
    )


def _lock_folder(path: Path) -> Path:
    own = path if path.is_dir() else path.parent
    tops = [folder for folder in (own, *own.parents) if any((folder / name).exists() for name in _AT_A_PROJECTS_TOP)]
    packages = [folder for folder in own.parents if (folder / "__init__.py").is_file()]
    top = next(iter([*tops, *reversed(packages)]), own)
    around = (folder for folder in (own, *own.parents) if folder.is_relative_to(top))
    return next((folder for folder in around if (folder / LOCK_NAME).is_file()), own)


def _read(folder: Path) -> Lock:
    path = folder / LOCK_NAME
    with path.open("rb") as stream:
        data = stream.read(MAX_BYTES + 1)
    try:
        if len(data) > MAX_BYTES:
            raise ValueError("it is larger than 16 MiB")
        text = data.decode(encoding_of(data))
        if marker := re.search(r"^<{7} ", text, re.MULTILINE):
            line = text.count("\n", 0, marker.start()) + 1
            raise ValueError(
                f"it has conflict markers on line {line}; keep one `based_on`, and the records of both sides"
            )
        if len(re.findall(r"^based_on\b", text, re.MULTILINE)) > 1:
            raise ValueError("it has two `based_on` lines; keep one")
        return _from_table(parse_toml(text.encode()), folder)
    except (ValueError, RecursionError) as error:
        raise PatchError(f"cannot read {short_path(path)}: {error}") from None


def _from_table(table: dict[str, Any], folder: Path) -> Lock:
    found = table.get("format")
    if type(found) is not int or found < FORMAT:
        raise ValueError(f"it needs the line `format = {FORMAT}`")
    if found > FORMAT:
        raise ValueError(f"it has format {found}, which needs a later mlu-patcher")
    _require_keys(table, ("format",), ("based_on", *_KEYS), "it")
    based_on = _absolute(_text(table, "based_on", "it"), folder)
    copies = (_copy(row, folder, based_on) for row in _rows(table, "copies"))
    left = ((_key(row, folder), _absolute(row["since"], folder)) for row in _rows(table, "left"))
    accepted = (
        Acceptance(_key(row, folder), row["digest"], row["severity"] == "error") for row in _rows(table, "accepted")
    )
    return Lock((folder,), tuple(filter(None, [based_on])), _without_clashes(copies), tuple(left), tuple(accepted))


def _rows(table: dict[str, Any], section: str) -> Iterator[dict[str, Any]]:
    rows, (required, optional) = table.get(section, []), _KEYS[section]
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise ValueError(f"`{section}` must be a list of records, each in braces")
    for number, row in enumerate(rows, 1):
        subject = f"record {number} of `{section}`"
        _require_keys(row, required, optional, subject)
        is_no_copy = row.get("original") is False
        yield {
            key: "" if key == "original" and is_no_copy else _text(row, key, subject) for key in (*required, *optional)
        }


def _require_keys(table: dict[str, Any], required: Sequence[str], optional: Sequence[str], subject: str) -> None:
    for key in table.keys() - {*required, *optional}:
        advice = did_you_mean(key, [*required, *optional])
        raise ValueError(f"{subject} has the unknown key `{key}`" + (f"; {advice}" if advice else ""))
    for key in (key for key in required if key not in table):
        raise ValueError(f"{subject} lacks `{key}`")


def _text(table: dict[str, Any], key: str, subject: str) -> str:
    value = table.get(key, "")
    if not isinstance(value, str):
        raise ValueError(f"`{key}` in {subject} must be a text in quotes")
    return value


def _copy(row: dict[str, str], folder: Path, based_on: str) -> CopyRecord:
    try:
        original = parse_target(row["original"], may_be_module=True) if row["original"] else None
    except Mistake as mistake:
        raise ValueError(f"the original `{row['original']}` is no name: {mistake}") from None
    level = _absolute(row["level_with"], folder) or based_on
    if original and (original.package != "vllm" or not level):
        raise ValueError(f"the copy of `{original}` needs an original in `vllm`, and `level_with`")
    return CopyRecord(_file(row, folder), row["within"], original, level if original else "")


def _without_clashes(copies: Iterable[CopyRecord]) -> tuple[CopyRecord, ...]:
    """A merge may leave two records of one copy."""
    known: dict[tuple[Path, str], CopyRecord] = {}
    for copy in copies:
        if known.setdefault(copy[:2], copy) != copy:
            raise ValueError(
                f"it has two records of `{copy.within or copy.file.name}` in {short_path(copy.file)}; keep one"
            )
    return tuple(known.values())


def _key(row: dict[str, str], folder: Path) -> FindingKey:
    return FindingKey(_file(row, folder), row["within"], row["code"], row["name"])


def _file(row: dict[str, str], folder: Path) -> Path:
    return Path(os.path.normpath(folder / row["file"].replace("\\", "/")))


def _is_a_path(spec: str) -> bool:
    return bool(spec) and not spec.startswith("git:") and not parse_version(spec)


def _absolute(spec: str, folder: Path) -> str:
    return os.path.normpath(folder / spec) if _is_a_path(spec) else spec


def _relative(path: str | Path, folder: Path) -> str:
    return Path(os.path.relpath(path, folder)).as_posix()


def lock_texts(lock: Lock) -> dict[Path, str]:
    """Each lock file, as it is to be written. None is begun above another just to hold no record."""
    files = [
        *(one.file for one in lock.copies),
        *(key.file for key, _ in lock.left),
        *(one.key.file for one in lock.accepted),
    ]
    in_use = {*map(lock.folder_of, files), *(folder for folder in lock.folders if (folder / LOCK_NAME).exists())}
    wanted = (one for one in lock.folders if one in in_use or not any(one in other.parents for other in in_use))
    return {folder / LOCK_NAME: "\n".join(_lines(lock, folder)) + "\n" for folder in wanted}


def _lines(lock: Lock, folder: Path) -> Iterator[str]:
    def spec(name: str) -> str:
        return _relative(name, folder) if _is_a_path(name) else name

    def row(file: Path, **values: str | bool) -> str:
        pairs = {"file": _relative(file, folder), **values}.items()
        fields = ", ".join(f"{key} = {_as_toml(value)}" for key, value in pairs if value != "")
        return f"  {{ {fields} }}," if lock.folder_of(file) == folder else ""

    sections = {
        "copies": [
            row(file, within=within, original=str(original) if original else False, level_with=spec(level))
            for file, within, original, level in lock.copies
        ],
        "left": [row(**key._asdict(), since=spec(since)) for key, since in lock.left],
        "accepted": [
            row(**key._asdict(), severity="error" * is_error, digest=digest) for key, digest, is_error in lock.accepted
        ],
    }
    yield from (_HEADING, f"format = {FORMAT}")
    yield from (f"based_on = {_as_toml(spec(name))}" for name in lock.based_on[:1])
    for section, rows in sections.items():  # Also an empty one, so that two branches can each add a first record.
        yield from ("", f"{section} = [", *sorted(set(filter(None, rows))), "]")


def _as_toml(value: str | bool) -> str:
    """JSON's escapes are TOML's too, but JSON leaves DEL as it is."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
