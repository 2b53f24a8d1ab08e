"""The folder in which ty finds one release, the plugin and its own settings, and nothing else."""

import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from mlu_patcher.cache_folder import SCRATCH_PREFIX, cache_folder
from mlu_patcher.check.code.typed.complaints import ENABLED_RULES
from mlu_patcher.check.code.typed.server import TyFailure
from mlu_patcher.check.code.typed.stubs import STUBS

_SETTINGS = """
[environment]
root = ["."]
python = "../environment"
python-version = "3.13"
python-platform = "all"

[analysis]
respect-type-ignore-comments = false

[src]
respect-ignore-files = false
# ty leaves out folders with these names, and a package may have one.
exclude = ["!**/dist/", "!**/venv/", "!**/_build/", "!**/node_modules/", "!**/__pypackages__/"]

[rules]
all = "ignore"
""" + "".join(f'{rule} = "error"\n' for rule in ENABLED_RULES)
_IMPORTABLE = re.compile(r"(\w{1,80}/){0,30}\w{1,200}\.py")


class Sandbox:
    """Made when it is first filled. The second release then takes only the files in which it differs."""

    def __init__(self) -> None:
        self._home: tempfile.TemporaryDirectory[str] | None = None
        self._files: dict[str, bytes] = {}
        self._folders: set[str] = set()

    def fill(self, files: Mapping[str, bytes]) -> Path:
        """The project's folder, with just these files in it. Its parent serves as ty's home."""
        try:
            return self._write(files)
        except OSError as error:
            raise TyFailure(f"could not be given its files: {error.strerror}") from None

    def _write(self, files: Mapping[str, bytes]) -> Path:
        project = self._project()
        # Only what Python could import, so that no name from an archive can lead out of the folder.
        wanted = {path: text.encode() for path, text in STUBS.items()}
        wanted.update((path, data) for path, data in files.items() if _IMPORTABLE.fullmatch(path))
        folders = {"/".join(path.split("/")[:depth]) for path in wanted for depth in range(1, path.count("/") + 1)}
        for path in self._files.keys() - wanted.keys():
            os.unlink(f"{project}/{path}")
            del self._files[path]
        for folder in sorted(self._folders - folders, reverse=True):  # An empty one would pass for a package.
            os.rmdir(f"{project}/{folder}")
        for folder in sorted(folders - self._folders):
            os.makedirs(f"{project}/{folder}", exist_ok=True)
        self._folders = folders
        for path, data in wanted.items():
            if self._files.get(path) != data:
                with open(f"{project}/{path}", "wb") as stream:
                    stream.write(data)
                self._files[path] = data
        return project

    def close(self) -> None:
        if self._home:
            self._home.cleanup()

    def _project(self) -> Path:
        if self._home is None:
            self._home = tempfile.TemporaryDirectory("", SCRATCH_PREFIX, _scratch_folder(), ignore_cleanup_errors=True)
            for folder in ("project", "environment/lib/python3.13/site-packages", "environment/Lib/site-packages"):
                Path(self._home.name, folder).mkdir(parents=True, exist_ok=True)
            Path(self._home.name, "project", "ty.toml").write_text(_SETTINGS, "utf-8")
        return Path(self._home.name, "project").resolve()


def _scratch_folder() -> Path | None:
    """None stands for the system's own, if the cache cannot be written."""
    folder = Path(cache_folder())
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder
