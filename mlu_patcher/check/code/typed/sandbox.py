"""The folder in which ty finds one release, the plugin and its own settings, and nothing else."""

import errno
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from mlu_patcher.cache_folder import SCRATCH, cache_folder
from mlu_patcher.check.code.typed.stubs import STUBS

_SETTINGS = """
[environment]
root = ["."]
python = "../environment"
python-version = "3.13"
python-platform = "linux"

[analysis]
respect-type-ignore-comments = false

[src]
respect-ignore-files = false
"""
_IMPORTABLE = re.compile(r"(\w+/)*\w+\.pyi?")


@contextmanager
def sandbox(files: Mapping[str, bytes]) -> Iterator[Path]:
    """The project's folder, with these files in it. Its parent serves as ty's home."""
    with tempfile.TemporaryDirectory(dir=_scratch_folder(), ignore_cleanup_errors=True) as name:
        home = Path(name).resolve()
        for packages in ("lib/python3.13/site-packages", "Lib/site-packages"):
            (home / "environment" / packages).mkdir(parents=True, exist_ok=True)
        project = home / "project"
        _write(project, {**{path: text.encode() for path, text in STUBS.items()}, **files})
        (project / "ty.toml").write_text(_SETTINGS, "utf-8")
        yield project


def _scratch_folder() -> Path | None:
    """None stands for the system's own, if the cache cannot be written."""
    folder = cache_folder() / SCRATCH
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


def _write(project: Path, files: Mapping[str, bytes]) -> None:
    """Only what Python could import, so that no name from an archive can lead out of the folder."""
    made = set()
    for path in filter(_IMPORTABLE.fullmatch, files):
        try:
            folder = path.rpartition("/")[0]
            if folder not in made:
                (project / folder).mkdir(parents=True, exist_ok=True)
                made.add(folder)
            with open(f"{project}/{path}", "wb", buffering=0) as stream:
                stream.write(files[path])
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:
                raise
