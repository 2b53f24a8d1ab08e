"""Talking to `ty server`. Unlike ty's command line, it can also say where a name is defined."""

import json
import math
import os
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

SECONDS_FOR_A_FILE = 120.0
_CAPABILITIES = {"general": {"positionEncodings": ["utf-8"]}, "textDocument": {"diagnostic": {}}}


class TyFailure(Exception):
    """ty crashed, took too long or refused. The message completes "ty ..."."""


class Server:
    """Lines count from 1 and columns in bytes from 0, as everywhere in this package."""

    def __init__(self, program: Path, home: Path, project: Path) -> None:
        self._log = home / "ty.log"
        self._requests = 0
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
    homes = ("HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "APPDATA", "LOCALAPPDATA", "USERPROFILE", "TMPDIR")
    of_windows = {name: os.environ[name] for name in ("SYSTEMROOT",) if name in os.environ}
    # Files are asked for one at a time, so further threads would only wait.
    return {**dict.fromkeys(homes, str(home)), **of_windows, "TY_MAX_PARALLELISM": "1"}
