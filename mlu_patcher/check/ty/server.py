"""Running ty: the folder that it sees, the stubs in that, and its language server.

Unlike ty's command line, the server can also say where a name is defined.
"""

import atexit
import json
import math
import os
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from mlu_patcher.cache_folder import SCRATCH_PREFIX, cache_folder

SECONDS_FOR_A_FILE = 120.0
_CAPABILITIES = {"general": {"positionEncodings": ["utf-8"]}, "textDocument": {"diagnostic": {}}}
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
"""
_IMPORTABLE = re.compile(r"(\w{1,80}/){0,30}\w{1,200}\.py")


class TyFailure(Exception):
    """ty crashed, took too long or refused. The message completes "ty ..."."""


class TyServer:
    """A running `ty server`. Lines count from 1 and columns in bytes from 0, as everywhere in this package."""

    def __init__(self, program: Path, home: Path, project: Path) -> None:
        self._log = home / "ty.log"
        self._requests, self._version = 0, 1
        self._has_timed_out = False
        self._deadline = math.inf  # For the answer that is awaited.
        self._closed = threading.Event()
        try:
            with self._log.open("wb") as log:
                self._process = subprocess.Popen(
                    [program, "server"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    cwd=project,
                    env=_environment(home),
                )
        except OSError as error:
            raise TyFailure(f"could not be started: {error.strerror}") from None
        self._project = project
        threading.Thread(target=self._watch, daemon=True).start()

    def start(self, texts: dict[Path, str]) -> None:
        """Open these files, which are the ones that can be asked about."""
        folders = [{"uri": self._project.as_uri(), "name": "plugin"}]
        self._ask("initialize", {"processId": None, "capabilities": _CAPABILITIES, "workspaceFolders": folders})
        self._send({"method": "initialized", "params": {}})
        for path, text in texts.items():
            document = {"uri": path.as_uri(), "languageId": "python", "version": 1, "text": text}
            self._send({"method": "textDocument/didOpen", "params": {"textDocument": document}})

    def change(self, path: Path, text: str) -> None:
        """Give an open file another text."""
        self._version += 1
        change = {"textDocument": {"uri": path.as_uri(), "version": self._version}, "contentChanges": [{"text": text}]}
        self._send({"method": "textDocument/didChange", "params": change})

    def diagnostics(self, path: Path) -> list[dict[str, Any]]:
        report = self._ask("textDocument/diagnostic", {"textDocument": {"uri": path.as_uri()}})
        if not isinstance(report, dict) or "items" not in report:
            raise TyFailure("gave no answer")
        return list(report["items"])

    def definitions(self, path: Path, line: int, column: int, *, of_type: bool = False) -> list[tuple[Path, int]]:
        """The file and line of what is named at this place, or of its type."""
        place = {"textDocument": {"uri": path.as_uri()}, "position": {"line": line - 1, "character": column}}
        found = self._ask("textDocument/typeDefinition" if of_type else "textDocument/definition", place) or []
        return [(Path(url2pathname(urlsplit(one["uri"]).path)), one["range"]["start"]["line"] + 1) for one in found]

    def close(self) -> None:
        self._closed.set()
        self._process.kill()
        with suppress(OSError):
            self._process.communicate()

    def _ask(self, method: str, parameters: object) -> Any:
        self._requests += 1
        self._send({"id": self._requests, "method": method, "params": parameters})
        while "method" in (message := self._receive()):
            if "id" in message:  # Its own requests, as for an editor's settings, get an empty answer.
                self._send({"id": message["id"], "result": None})
        self._deadline = math.inf
        if "error" in message:
            raise TyFailure(f"failed: {str(message['error'].get('message')).splitlines()[0]}")
        return message.get("result")

    def _watch(self) -> None:
        while not self._closed.wait(SECONDS_FOR_A_FILE / 10):
            if time.monotonic() > self._deadline:
                self._has_timed_out = True
                self._process.kill()

    def _send(self, message: dict[str, object]) -> None:
        assert self._process.stdin is not None
        self._deadline = time.monotonic() + SECONDS_FOR_A_FILE
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        try:
            self._process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
            self._process.stdin.flush()
        except OSError:
            raise self._failure() from None

    def _receive(self) -> dict[str, Any]:
        assert self._process.stdout is not None
        length = 0
        try:
            while header := self._process.stdout.readline().strip():
                name, _, value = header.partition(b":")
                length = int(value) if name.lower() == b"content-length" else length
            return dict(json.loads(self._process.stdout.read(length)))
        except ValueError:
            raise self._failure() from None

    def _failure(self) -> TyFailure:
        if self._has_timed_out:
            return TyFailure(f"gave no answer within {SECONDS_FOR_A_FILE:g} seconds")
        last_words = self._log.read_text("utf-8", "replace").strip().splitlines()[-1:]
        return TyFailure(": ".join(["crashed", *(line[:200] for line in last_words)]))


def _environment(home: Path) -> dict[str, str]:
    """None of the user's variables, so that no setting or virtual environment of theirs is found."""
    folder_variables = ("HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "APPDATA", "LOCALAPPDATA", "USERPROFILE", "TMPDIR")
    of_windows = {name: os.environ[name] for name in ("SYSTEMROOT",) if name in os.environ}
    # Files are asked for one at a time, so further threads would only wait.
    return {**dict.fromkeys(folder_variables, str(home)), **of_windows, "TY_MAX_PARALLELISM": "1"}


class TySandbox:
    """The folder in which ty finds one release, the plugin and its own settings, and nothing else.

    It is made when it is first filled. The next release then takes only the files in which it differs.
    """

    def __init__(self, rules: Iterable[str]) -> None:
        self._settings = _SETTINGS + "".join(f'{rule} = "error"\n' for rule in rules)
        self._root: tempfile.TemporaryDirectory[str] | None = None
        self._files: dict[str, bytes] = {}
        self._folders: set[str] = set()

    @property
    def is_filled(self) -> bool:
        return bool(self._files)

    def fill(self, files: Mapping[str, bytes]) -> Path:
        """The project's folder, with just these files in it. Its parent serves as ty's home."""
        if self._root and not os.path.exists(f"{self._root.name}/project/ty.toml"):  # As after `cache clear`.
            self.close()
        try:
            return self._write(files)
        except OSError as error:
            self.close()
            raise TyFailure(f"could not be given its files: {error.strerror}") from None

    def _write(self, files: Mapping[str, bytes]) -> Path:
        project = self._project()
        # Only what Python could import, so that no name from an archive can lead out of the folder.
        wanted = {path: text.encode() for path, text in _STUBS.items()}
        wanted.update((path, data) for path, data in files.items() if _IMPORTABLE.fullmatch(path))
        folders = {"/".join(path.split("/")[:depth]) for path in wanted for depth in range(1, path.count("/") + 1)}
        # Some file systems flush a file that is overwritten, so a changed one goes too.
        for path in [path for path, data in self._files.items() if wanted.get(path) != data]:
            os.unlink(f"{project}/{path}")
            del self._files[path]
        for folder in sorted(self._folders - folders, reverse=True):  # An empty one would pass for a package.
            os.rmdir(f"{project}/{folder}")
        for folder in sorted(folders - self._folders):
            os.makedirs(f"{project}/{folder}", exist_ok=True)
        self._folders = folders
        for path, data in wanted.items():
            if path not in self._files:
                with open(f"{project}/{path}", "wb") as stream:
                    stream.write(data)
                self._files[path] = data
        return project

    def close(self) -> None:
        if self._root:
            self._root.cleanup()
        self._root, self._files, self._folders = None, {}, set()

    def _project(self) -> Path:
        if self._root is None:
            self._root = tempfile.TemporaryDirectory("", SCRATCH_PREFIX, _scratch_folder(), ignore_cleanup_errors=True)
            for folder in ("project", "environment/lib/python3.13/site-packages", "environment/Lib/site-packages"):
                Path(self._root.name, folder).mkdir(parents=True, exist_ok=True)
            Path(self._root.name, "project", "ty.toml").write_text(self._settings, "utf-8")
        return Path(self._root.name, "project").resolve()


@cache
def kept_sandboxes(rules: tuple[str, ...]) -> tuple[TySandbox, TySandbox]:
    """Two that last until the process ends, since a range or a rebase fills them again and again."""
    sandboxes = TySandbox(rules), TySandbox(rules)
    for sandbox in sandboxes:
        atexit.register(sandbox.close)
    return sandboxes


def _scratch_folder() -> Path | None:
    """None stands for the system's own, if the cache cannot be written."""
    folder = Path(cache_folder())
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


# Just enough of torch, pydantic and msgspec for ty to see vLLM's classes through them. A class with an unknown base
# may have any attribute, and every layer and model has one in torch. All else in these packages is `Any`.
ANYTHING_ELSE = "\nfrom typing import Any\ndef __getattr__(name: str) -> Any: ...\n"

_MEMBERS_OF_MODULE = """
    T_destination add_module apply bfloat16 buffers call_super_init children compile cpu cuda double dump_patches
    eval extra_repr float forward get_buffer get_extra_state get_parameter get_submodule half ipu load_state_dict
    modules mtia named_buffers named_children named_modules named_parameters parameters register_backward_hook
    register_buffer register_forward_hook register_forward_pre_hook register_full_backward_hook
    register_full_backward_pre_hook register_load_state_dict_post_hook register_load_state_dict_pre_hook
    register_module register_parameter register_state_dict_post_hook register_state_dict_pre_hook requires_grad_
    set_extra_state set_submodule share_memory state_dict to to_empty train training type xpu zero_grad _apply
    _backward_hooks _buffers _call_impl _forward_hooks _forward_pre_hooks _get_name _load_from_state_dict _modules
    _non_persistent_buffers_set _parameters _save_to_state_dict
"""

_MEMBERS_OF_MODEL = """
    copy dict json model_config model_construct model_copy model_dump model_dump_json model_extra model_fields
    model_fields_set model_json_schema model_rebuild model_validate model_validate_json
"""

# Calling a module calls its `forward`.
_TORCH_NN = """
from typing import Protocol

class _HasForward[F](Protocol):
    @property
    def forward(self) -> F: ...

class _CallsForward:
    def __get__[F](self, instance: _HasForward[F], owner: Any = None) -> F: ...

class Module:
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...
    __call__: _CallsForward
""" + "".join(f"    {name}: Any\n" for name in _MEMBERS_OF_MODULE.split())

_TORCH = """
from collections.abc import Callable
from typing import overload
from torch import nn as nn

class _Decorator:
    def __call__[F](self, function: F) -> F: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *details: Any) -> None: ...

@overload
def no_grad[F: Callable[..., Any]](function: F, /, **options: Any) -> F: ...
@overload
def no_grad(mode: bool = ..., **options: Any) -> _Decorator: ...

inference_mode = no_grad
compile = no_grad
"""

_PYDANTIC = """
def Field(default: Any = ..., *, default_factory: Any = ..., init: bool = ..., **options: Any) -> Any: ...
"""

_PYDANTIC_DATACLASSES = """
import dataclasses
from collections.abc import Callable
from typing import dataclass_transform, overload
from pydantic import Field

@overload
@dataclass_transform(field_specifiers=(dataclasses.field, Field))
def dataclass[C](cls: type[C], /, **options: Any) -> type[C]: ...
@overload
def dataclass[C](*, kw_only: bool = ..., frozen: bool = ..., **options: Any) -> Callable[[type[C]], type[C]]: ...
"""

# Not a `dataclass_transform`, as it is in pydantic: vLLM's request models take any further field.
_BASE_MODEL = """
class BaseModel:
    def __init__(self, **fields: Any) -> None: ...
""" + "".join(f"    {name}: Any\n" for name in _MEMBERS_OF_MODEL.split())

_MSGSPEC = """
from typing import dataclass_transform

def field(*, default: Any = ..., default_factory: Any = ..., name: Any = ...) -> Any: ...

@dataclass_transform(field_specifiers=(field,))
class Struct:
    __struct_fields__: Any
    def __init_subclass__(cls, **options: Any) -> None: ...
"""

_STUBS = {
    "torch/__init__.pyi": _TORCH + ANYTHING_ELSE,
    "torch/nn/__init__.pyi": _TORCH_NN + ANYTHING_ELSE,
    "pydantic/__init__.pyi": _PYDANTIC + _BASE_MODEL + ANYTHING_ELSE,
    "pydantic/dataclasses.pyi": _PYDANTIC_DATACLASSES + ANYTHING_ELSE,
    "msgspec/__init__.pyi": _MSGSPEC + ANYTHING_ELSE,
}
