"""Starting a plugin as vLLM would, step by step, and reporting what fails and what changes."""

import faulthandler
import json
import os
import resource
import site
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module, metadata
from importlib.machinery import ExtensionFileLoader, SourceFileLoader
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import mlu_patcher
from mlu_patcher.convert.probing.recipes import Recipes
from mlu_patcher.convert.probing.stand_ins import StandIns
from mlu_patcher.convert.probing.state import Fingerprints, FrozenItems, is_same, name_of
from mlu_patcher.convert.probing.tracing import Line, Tracer, Watch, plugin_stack

PLATFORMS, GENERAL = "vllm.platform_plugins", "vllm.general_plugins"
_WRITING = os.O_WRONLY | os.O_RDWR


class EndedEarlier(Exception):
    """In place of code that has crashed or hung in an earlier run."""


class Child:
    def __init__(self, request: dict[str, Any]) -> None:
        self.request, self.vllm, self.plugin = request, request["vllm"], tuple(request["plugin"])
        self._packages = {name.partition(".")[0] for name in request["modules"]}
        self.stand_ins = StandIns(request["stubs"], {"vllm", *self._packages})
        self.watch = Watch(self.plugin, None if request["watched"] is None else dict.fromkeys(request["watched"]))
        self.tracer = Tracer(self.watch, self.vllm, self.plugin)
        self.errors: dict[str, BaseException] = {}  # By step or module.
        self.writes: list[tuple[str, list[Line], str]] = []  # The file is empty for a new process.
        self._loading: list[ModuleType] = []
        self._failed: dict[str, tuple[ModuleType, BaseException]] = {}
        self._log = os.open(request["log"], os.O_WRONLY | os.O_APPEND)

    def tell(self, kind: str, data: object) -> None:
        """The parent takes silence for a hang, and the last lines for the place of a crash."""
        os.write(self._log, json.dumps([kind, data]).encode() + b"\n")

    def run(self) -> None:
        request = self.request
        for loader in (SourceFileLoader, ExtensionFileLoader, StandIns):
            loader.exec_module = self._watching(loader.exec_module)  # type: ignore[method-assign]
        for name in sys.stdlib_module_names & sys.modules.keys():
            self.watch.add(sys.modules[name], name)
        metadata.entry_points = partial(self._entry_points, metadata.entry_points)
        sys.addaudithook(self._audit)
        self.stand_ins.install()
        if request["traces"]:
            sys.settrace(self.tracer.on_call)
        self.step("site", site.main)
        if not self.step("vllm", lambda: import_module("vllm")):
            return self.tell("result", {"errors": self._errors()})
        self._start()
        states = [self._state(request["loaded"][0])]
        for name in request["modules"]:
            self.step(name, partial(self._import_alone, name), is_start=False)
        states.append(self._state(request["loaded"][1]))
        sys.settrace(None)
        result = {"errors": self._errors(), "states": states, "writes": self.writes, "refused": self._refused()}
        self.tell("result", result | self._changes())

    def _start(self) -> None:
        """vLLM passes over errors of entry points, so they are called here too."""
        for reference in self.request["entry_points"][PLATFORMS]:
            self.step(reference, partial(self._start_platform, reference))
        for reference in [*self.request["entry_points"][GENERAL], *self.request["calls"]]:
            self.step(reference, partial(_call, reference))
        for name in self.request["starts"]:
            self.step(name, partial(import_module, name))

    def _start_platform(self, reference: str) -> None:
        with suppress(ImportError, AttributeError):
            resolve_name("vllm.platforms:current_platform")
        if (name := _call(reference)) is None:
            return self.tell("remark", f"`{reference}` offers no platform here: does it need a --stub?")
        getattr(resolve_name(":".join(name.rsplit(".", 1))), "pre_register_and_update", lambda: None)()

    def _entry_points(self, installed: Callable[..., Any], **selection: str) -> Any:
        """Other plugins stay off. So do the general ones of this, which are called in steps of their own."""
        own, group = self.request["entry_points"][PLATFORMS], selection.get("group")
        if group == GENERAL or (group == PLATFORMS and own):
            references = own if group == PLATFORMS else []
            return metadata.EntryPoints(metadata.EntryPoint(one, one, group) for one in references)
        return installed(**selection)

    def step(self, name: str, action: Callable[[], object], *, is_start: bool = True) -> bool:
        self.tell("begin", name)
        self.tracer.step = "" if is_start else name
        try:
            self._refuse_if_known(name)
            action()
        except BaseException as error:  # Also `sys.exit`.
            self.errors[name] = self._root_of(error)
            self.errors.update((module, self.errors[name]) for module, (_, one) in self._failed.items() if one is error)
        self.tell("end", name)
        return name not in self.errors

    def _refuse_if_known(self, name: str) -> None:
        """A second try could fail in another way, such as by registering something twice."""
        if name in self.request["ended"]:
            raise EndedEarlier(name)
        if name in self.errors:
            raise self.errors[name]

    def _root_of(self, error: BaseException) -> BaseException:
        """What is missing from a package that has failed is missing for that reason."""
        owner = getattr(getattr(error, "obj", None), "__name__", None) or getattr(error, "name", None)
        return self.errors.get(owner, error) if isinstance(owner, str) else error

    def _import_alone(self, name: str) -> None:
        """A package that has failed is put back as far as it got, so that it hides no errors of its modules."""
        parts = name.split(".")
        packages = [".".join(parts[:length]) for length in range(1, len(parts))]
        failed = [package for package in packages if package in self.errors and package in self._failed]
        sys.modules.update((package, self._failed[package][0]) for package in failed)
        try:
            import_module(name)
        finally:
            for package in failed:
                sys.modules.pop(package, None)
        if failed:
            self.tell("hidden", [name, failed[0]])

    def _watching(self, run: Callable[[Any, ModuleType], None]) -> Any:
        return lambda loader, module: self._execute(partial(run, loader), module)

    def _execute(self, run: Callable[[ModuleType], None], module: ModuleType) -> None:
        name, file = module.__name__, str(vars(module).get("__file__"))
        is_plugins, is_vllms = file.startswith(self.plugin), file.startswith(self.vllm)
        self.tell("begin" if is_plugins else "alive", name)
        for half_loaded in self._loading if is_plugins else ():
            self.watch.add(half_loaded, half_loaded.__name__)
        self._loading += [module] * is_vllms
        try:
            if is_plugins:
                self._refuse_if_known(name)
            run(module)
        except BaseException as error:
            if is_plugins and name not in self.errors:
                self._failed[name] = module, error
            raise
        finally:
            del self._loading[len(self._loading) - is_vllms :]
            self.tell("end" if is_plugins else "alive", name)
        self.stand_ins.add_to(name)
        if is_vllms or (self.request["wants_state"] and not is_plugins and not name.startswith("mlu_patcher.")):
            self.watch.add(module, name)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """The plugin runs on a copy of vLLM. It may write to that, and not to the installed one."""
        if event in ("subprocess.Popen", "os.system"):
            path = ""
        elif event == "os.rename" or (event == "open" and arguments[2] & _WRITING):
            written = arguments[event == "os.rename"]
            path = "/" if isinstance(written, int) else os.path.realpath(os.fsdecode(written))
        else:
            return
        if path.startswith(self.request["installed"]):
            raise PermissionError(f"probe lets no plugin write to the installed {path}")
        if not path or (path.startswith(self.vllm) and "__pycache__" not in path):
            self.writes.append((path, plugin_stack(sys._getframe(), self.plugin), self.tracer.step))

    def _state(self, loaded: list[str]) -> dict[str, dict[str, str]]:
        """Once the modules are there that a hook may wait for, and those of the run that this one is compared with."""
        hooks = [getattr(type(finder), "__module__", "") for finder in sys.meta_path] + [__import__.__module__]
        has_a_hook = any(str(module).partition(".")[0] in {"wrapt", *self._packages} for module in hooks)
        errors = {}
        for name in [*(self.request["named"] if has_a_hook else ()), *loaded]:
            try:
                __import__(name)
            except Exception as error:
                errors[name] = error
        self.errors |= {name: errors[name] for name in loaded if name in errors and name not in sys.modules}
        tracing = sys.gettrace()
        sys.settrace(None)
        state = Fingerprints(self.plugin).of_packages({"vllm", *self._packages}) if self.request["wants_state"] else {}
        sys.settrace(tracing)
        return state

    def _refused(self) -> list[tuple[str, str]]:
        """The patches of manifests that have failed."""
        records = mlu_patcher.status() if self.request["wants_state"] else []
        return [(one.target, one.detail) for one in records if one.state in ("failed", "displaced") and not one.ignored]

    def _errors(self) -> dict[str, object]:
        return {name: _described(error, self.plugin) for name, error in self.errors.items()}

    def _changes(self) -> dict[str, object]:
        tracer = self.tracer
        if not self.request["traces"]:
            return {"watched": sorted({address for address, *_ in self.watch.changes()})}
        first = {change.target: change.before for change in reversed(tracer.changes)}
        last = {change.target: change.after for change in tracer.changes}
        lasting = [change for change in tracer.changes if not is_same(first[change.target], last[change.target])]
        recipes = Recipes(self.plugin, lasting, tracer.activations)
        changes = [[one.target, name_of(one.after), *one[3:], recipes.of(one.after)] for one in lasting]
        for row, one in zip(changes, lasting, strict=True):
            row += [type(one.after) is FrozenItems, recipes.original_of(one.after)]
        callers = [[callee, sorted(lines)] for callee, lines in tracer.callers.items()]
        lines = {
            "elsewhere": tracer.elsewhere,
            "executed": sorted(tracer.executed),
            "reading_settings": list(tracer.reading_settings & tracer.executed),
        }
        return {"changes": changes, "recipes": recipes.table, "callers": callers, **lines}


def _call(reference: str) -> Any:
    return resolve_name(reference)()


def _described(error: BaseException, plugin: tuple[str, ...]) -> dict[str, object]:
    """With the plugin's last line on the way to it, and the module that is missing or lacks the name."""
    lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    lines += [(error.filename or "", error.lineno or 1)] if isinstance(error, SyntaxError) else []
    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    if isinstance(error, AttributeError) and isinstance(error.obj, ModuleType):
        owner = error.obj.__name__  # A vendor's operators come as a whole namespace.
        missing = owner if owner.startswith("torch.ops.") else f"{owner}.{error.name}"
    return {
        "message": str(error) if isinstance(error, EndedEarlier) else f"{type(error).__name__}: {error}",
        "has_ended": isinstance(error, EndedEarlier),
        "line": next((line for line in reversed(lines) if line[0].startswith(plugin)), None),
        "origin": None if isinstance(error, ImportError) else lines[-1],
        "missing": missing,
    }


def main(request: str) -> None:
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with open(request, encoding="utf-8") as stream:
        Child(json.load(stream)).run()
    os._exit(0)  # The plugin's threads may never end.
