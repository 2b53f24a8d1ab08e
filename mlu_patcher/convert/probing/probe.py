"""Running a plugin on the installed vLLM, and reading what the child process reports."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import mlu_patcher
from mlu_patcher.activity import announce
from mlu_patcher.analysis.entry_points import GROUPS, declared_entry_points
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.convert.probing.copies import ScratchCopies
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.locate import file_below, installed_vllm
from mlu_patcher.releases.trees import read_source

FileLine = tuple[Path, int]
_MOST_ENDINGS = 5
_TRACING_SLOWDOWN = 10
_NOT_TO_IMPORT = {"__main__", "setup", "conftest", "test", "tests"}
_QUIET = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "PYTHONHASHSEED": "0"}
_NOT_PASSED_ON = ("VLLM_PLUGINS", "MLU_PATCHER_REPORT_DIR", "MLU_PATCHER_TRACK_CALLS", "PYTHONDONTWRITEBYTECODE")
# It starts without `site`, since start-up files may run the plugin, and are watched too.
_CHILD = """
import sys
sys.path[:] = [*filter(None, sys.path), sys.argv[1]]
from mlu_patcher.convert.probing.child import main
sys.path.pop()
main(sys.argv[2])
"""


class ProbeOptions(NamedTuple):
    stubs: Sequence[str]
    calls: Sequence[str]
    timeout: float


class StartFailure(NamedTuple):
    message: str
    line: FileLine | None = None  # The plugin's last one on the way to the error.
    origin: FileLine | None = None  # Where it was raised, unless the message says enough.
    stub: str | None = None  # What `--stub` could supply.


class SeenChange(NamedTuple):
    target: str
    replacement: str
    stack: list[FileLine]  # The plugin's lines that led to it, innermost first.
    through: str = ""  # The function of vLLM's that made it, if any.
    step: str = ""  # The module whose import made it, unless it is a part of the plugin's start.
    is_new: bool = False  # Not even a base class had the target.
    recipe: int | None = None  # None for a file.
    is_in_place: bool = False  # The target is a list or a set that has other items now.
    keeps: str = ""  # The target whose original it keeps under another name.


@dataclass
class ProbeRun:
    failures: dict[str, StartFailure] = field(default_factory=dict)  # By module, entry point or call.
    remarks: list[str] = field(default_factory=list)
    changes: list[SeenChange] = field(default_factory=list)
    texts: dict[str, str] = field(default_factory=dict)  # Of vLLM's files that it has rewritten.
    data: dict[str, Any] = field(default_factory=dict)  # As the child has sent it.


class Probe:
    """`sources` are the paths that the user has named. `more` are the folders of sets that drafts may go to."""

    def __init__(
        self,
        files: Sequence[PythonFile],
        sources: Sequence[Path],
        options: ProbeOptions,
        scratch: Path,
        more: Sequence[Path] = (),
    ) -> None:
        _require_valid(options)
        self.options, self._scratch, self._ended = options, scratch.resolve(), dict[str, StartFailure]()
        if (vllm := installed_vllm()) is None:
            raise PatchError("vLLM is not installed here, and a plugin can only be run on an installed one")
        self.vllm, self._copies = vllm.resolve(), ScratchCopies(self._scratch / "copies")
        roots = dict.fromkeys(file.root for file in files)
        self._entry_points = {group: declared_entry_points(roots, group) for group in GROUPS}
        references = [*(one for group in self._entry_points.values() for one in group), *options.calls]
        named = {path for source in sources for path in (source.resolve(), source.resolve() / "__init__.py")}
        self._files = _files_to_run(files, references, named)
        self._starts = [file.module for file in self._files if file.path in named or file.module == file.root.name]
        self.steps_of_the_start = ["site", "vllm", *references, *self._starts]
        self.modules = sorted(file.module for file in self._files)
        self._roots = list(dict.fromkeys(file.root for file in self._files))
        self._drafted: list[Path] = []
        self._sets = [self.path_of(path) + os.sep for path in more]
        announce("Copying vLLM and the plugin")
        self._copies.add([self.vllm, *self._roots, *more])

    def trace(self, variables: Mapping[str, str] | None = None) -> tuple[ProbeRun, ProbeRun]:
        """A plain run, and one that has each change with its line. With `variables`, both have vLLM's state."""
        announce("Starting the plugin")
        first = self.run(variables)
        written = first.changes
        self._copies.restore(self.vllm)
        if "watched" not in first.data:
            return first, first
        announce("Tracing the plugin's changes")
        second = self.run(variables, watched=first.data["watched"], traces=True)
        self._copies.restore(self.vllm)
        second.failures = {**second.failures, **first.failures}
        second.changes = [change for change in second.changes if change.recipe is not None] + written
        return first, second

    def try_out(self, drafts: Mapping[Path, str], variables: Mapping[str, str], loaded: list[list[str]]) -> ProbeRun:
        """The state that a service has with these drafts, and so from its second start if that rewrites files."""
        self._copies.put(drafts, self._drafted)
        self._drafted = list(drafts)
        run = self.run(variables, loaded=loaded, watched=[])
        if run.texts:
            run.data = self.run(variables, loaded=loaded, watched=[]).data
        self._copies.restore(self.vllm)
        return run

    def path_of(self, path: Path) -> str:
        return str(self._copies.path_of(path))

    def run(self, variables: Mapping[str, str] | None, **more: object) -> ProbeRun:
        """After a crash or a hang it starts again without that part, so that the others are tried too."""
        while True:
            events, status = self._run_child(self._request(variables) | more, variables or {})
            if events and events[-1][0] == "result":
                return self._read(events)
            running: list[str] = []
            for kind, name in events:
                running[:] = [*running, name] if kind == "begin" else running[:-1] if kind == "end" else running
            if not running:
                raise PatchError(f"the probe itself has failed:\n{self._output()[-2000:]}")
            self._ended[running[-1]] = self._ending(status)
            if len(self._ended) >= _MOST_ENDINGS:
                return ProbeRun(dict(self._ended), [f"it has ended {_MOST_ENDINGS} times, so the rest was not tried"])

    def _request(self, variables: Mapping[str, str] | None) -> dict[str, object]:
        strings = {one for file in self._files for one in re.findall(r"""["'](vllm(?:\.\w+)+)""", file.text)}
        prefixes = {name.rsplit(".", cut)[0] for name in strings for cut in range(3)}
        return {
            "vllm": self.path_of(self.vllm) + os.sep,
            "installed": str(self.vllm) + os.sep,
            "plugin": [self.path_of(root) + os.sep * root.is_dir() for root in self._roots] + self._sets,
            "entry_points": self._entry_points,
            "calls": self.options.calls,
            "stubs": self.options.stubs,
            "starts": self._starts,
            "modules": self.modules,
            "ended": list(self._ended),
            "named": sorted(name for name in prefixes if file_below(self.vllm, name.split(".")[1:])),
            "watched": None,
            "traces": False,
            "loaded": [[], []],
            "wants_state": variables is not None,
            "log": str(self._scratch / "log"),
        }

    def _run_child(self, request: dict[str, Any], variables: Mapping[str, str]) -> tuple[list[Any], int | None]:
        """What it has told, and its exit status, or None if it has hung."""
        log, file = self._scratch / "log", self._scratch / "request.json"
        log.write_text("")
        file.write_text(json.dumps(request))
        folders = [self.path_of(root.parent) for root in [self.vllm, *self._roots]]
        path = os.pathsep.join(filter(None, [*dict.fromkeys(folders), os.environ.get("PYTHONPATH")]))
        env = {name: value for name, value in os.environ.items() if name not in _NOT_PASSED_ON}
        env |= {**_QUIET, **variables, "PYTHONPATH": path}
        command = [sys.executable, "-S", "-c", _CHILD, str(Path(mlu_patcher.__file__).parents[1]), str(file)]
        limit = self.options.timeout * (_TRACING_SLOWDOWN if request["traces"] else 1)
        with (self._scratch / "output").open("wb") as output:
            child = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
        try:
            status = _wait(child, log, limit)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        return [json.loads(line) for line in self._copies.as_real(log.read_text()).splitlines()], status

    def _output(self) -> str:
        return self._copies.as_real((self._scratch / "output").read_text("utf-8", "replace"))

    def _ending(self, status: int | None) -> StartFailure:
        """Python has printed the stack, innermost first."""
        if status is None:
            message = f"it hangs: it has imported nothing for {self.options.timeout:g} seconds (see --timeout)"
        else:
            message = f"it crashes with {signal.Signals(-status).name}" if status < 0 else f"it exits with {status}"
        frames = re.findall(r'File "(.*)", line (\d+) in', self._output().rpartition("Current thread")[2])
        own = ((Path(file), int(line)) for file, line in frames if any(map(Path(file).is_relative_to, self._roots)))
        line = next(own, None)
        return StartFailure(message, line, line)

    def _read(self, events: list[Any]) -> ProbeRun:
        data = events[-1][1]
        run = ProbeRun({name: self._failure(error) for name, error in data["errors"].items()}, data=data)
        run.remarks = [text for kind, text in events if kind == "remark"]
        run.failures |= {names[0]: run.failures[names[1]] for kind, names in events if kind == "hidden"}
        # A module that has failed may have run more than once.
        once = {str([*row[:2], row[2][:1]]): row for row in data.get("changes", ())} if run.failures else {}
        for target, replacement, stack, *rest in once.values() or data.get("changes", ()):
            run.changes.append(SeenChange(target, replacement, _lines(stack), *rest))
        for file in self._copies.changed_in(self.vllm):
            path, copy = file.relative_to(self.vllm).as_posix(), self._copies.path_of(file)
            if not copy.exists() or copy.stat().st_size or file.exists():  # An empty new one is a lock.
                run.texts[path] = read_source(copy)[0] if copy.exists() and file.suffix == ".py" else ""
                writes = [one for one in data["writes"] if one[0] == str(file)] or [
                    one for one in data["writes"] if not one[0] and one[1]
                ][-1:]
                what = "rewritten" if copy.exists() else "removed"
                run.changes += [SeenChange(f"vllm/{path}", what, _lines(one[1]), "", one[2]) for one in writes]
        return run

    def _failure(self, error: dict[str, Any]) -> StartFailure:
        if error["has_ended"]:
            return self._ended[error["message"]]
        line, origin = (_lines([one])[0] if one else None for one in (error["line"], error["origin"]))
        package, *rest = (error["missing"] or "vllm").split(".")
        # What vLLM lacks is a break, unless it is compiled. So is a name that one of the plugin's modules lacks.
        is_own = any(package == name.partition(".")[0] for name in self.modules)
        is_a_break = (origin or not rest or not rest[-1].startswith("_")) if package == "vllm" else is_own and origin
        return StartFailure(error["message"], line, origin, None if is_a_break else error["missing"])


def _require_valid(options: ProbeOptions) -> None:
    for name in options.stubs:
        if not re.fullmatch(r"[\w-]+(\.\w+)*", name) or name == "vllm":
            raise PatchError(f"--stub takes the name of a package other than vLLM, and not `{name}`")
    for name in options.calls:
        if not re.fullmatch(r"[\w.]+:[\w.]+", name):
            raise PatchError(f"--call takes `module:function`, and not `{name}`")


def _wait(child: "subprocess.Popen[bytes]", log: Path, limit: float) -> int | None:
    size, since = 0, time.monotonic()
    while time.monotonic() - since < limit:
        with suppress(subprocess.TimeoutExpired):
            return child.wait(0.1)
        if size != (size := log.stat().st_size):
            since = time.monotonic()
    child.send_signal(signal.SIGABRT)
    with suppress(subprocess.TimeoutExpired):
        child.wait(5)
    return None


def _lines(stack: list[Any]) -> list[FileLine]:
    return [(Path(file), line) for file, line in stack]


def _files_to_run(files: Sequence[PythonFile], references: Sequence[str], named: set[Path]) -> list[PythonFile]:
    """Of a checkout, the packages that the references lie in. Its scripts and examples could do anything."""
    importable = [
        file
        for file in files
        if file.path.suffix == ".py" and file.top_package == file.root.stem
        if file.path in named or _NOT_TO_IMPORT.isdisjoint(file.module.split("."))
        if all(part.isidentifier() for part in file.path.relative_to(file.root.parent).with_suffix("").parts)
    ]
    packages = {re.split("[.:]", one)[0] for one in references} & {file.top_package for file in importable}
    packages = packages or {file.top_package for file in importable if file.root != file.path}
    found = [file for file in importable if not packages or file.top_package in packages or file.path in named]
    if not found:
        raise PatchError("there is no module here that Python could import by its name")
    return found
