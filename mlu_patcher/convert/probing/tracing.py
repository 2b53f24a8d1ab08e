"""Which line of a plugin makes each change in vLLM.

To compare all of vLLM after each line would take too long. So a first run finds what changes at all, and a second one
watches only that.
"""

import gc
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection
from operator import is_
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

from mlu_patcher.convert.probing.state import ABSENT, DEEPEST, contents, holders, is_same, joined, variables_of

Line = tuple[str, int]
_Trace = Callable[[FrameType, str, Any], Any]
_IMPORTING = "<frozen importlib._bootstrap>"
_PYTHONS_CACHE = re.compile(r":_|cache|^sys:modules")


class TracedChange(NamedTuple):
    target: str
    before: object
    after: object
    stack: list[Line]  # The plugin's lines that led to it, innermost first.
    through: str  # The function of vLLM's that made it, if any.
    step: str
    is_new: bool = False  # Not even a base class had it.


class Activation(NamedTuple):
    """The variables of one call of a plugin's function."""

    code: CodeType
    variables: dict[str, object]


def is_vllms(address: str) -> bool:
    return re.split("[.:]", address, maxsplit=1)[0] == "vllm"


def plugin_stack(frame: FrameType | None, plugin: tuple[str, ...]) -> list[Line]:
    """It ends at an import hook, since it is chance which import sets that off."""
    stack, is_in_function = [], False
    while frame and not (is_in_function and frame.f_code.co_filename == _IMPORTING):
        if frame.f_code.co_filename.startswith(plugin):
            stack.append((frame.f_code.co_filename, frame.f_lineno))
            is_in_function = frame.f_code.co_name != "<module>"
        frame = frame.f_back
    return stack


class Watch:
    """What modules held when they had run. With `only`, just the holders at those addresses."""

    def __init__(self, plugin: tuple[str, ...], only: Collection[str] | None) -> None:
        self._plugin, self._only = plugin, only
        self._wanted = {address.partition(":")[0] for address in only or ()}
        self._known: set[int] = set()
        self._held: list[tuple[str, object, dict[str, object]]] = []
        self._roots: list[object] = []
        self._referents: list[object] = []
        self._modules: dict[str, object] = {}

    def add(self, module: ModuleType, name: str) -> None:
        """Of another package, it looks only into the module and what that defines."""
        if self._only is not None and name not in self._wanted:
            return
        for address, holder, inside in holders(module, name, self._plugin, DEEPEST if is_vllms(name) else 1):
            if name.partition(".")[0] in sys.stdlib_module_names and _PYTHONS_CACHE.search(address):
                continue
            if id(holder) not in self._known and (self._only is None or address in self._only):
                self._known.add(id(holder))
                self._held.append((address, holder, inside))
                self._roots += [holder, *(one for one in gc.get_referents(holder) if type(one) is dict)]

    def may_have_changed(self) -> bool:
        """A quick test, since the collector lists what objects hold faster than Python can."""
        before = self._referents
        self._referents = [*gc.get_referents(*self._roots), *map(sys.modules.get, self._only or ())]
        return len(before) != len(self._referents) or not all(map(is_, before, self._referents))

    def changes(self) -> list[tuple[str, str, object, object, bool]]:
        """Since it was last asked: the holder's address, the target, both values, and whether it is new."""
        found = []
        for address, holder, before in self._held:
            after = contents(holder)
            for label in {**before, **after}:
                if not is_same(old := before.get(label, ABSENT), new := after.get(label, ABSENT)):
                    bases = holder.__mro__[1:] if issubclass(type(holder), type) else ()  # type: ignore[attr-defined]
                    is_new = old is ABSENT and not any(label[1:] in vars(base) for base in bases)
                    found.append((address, joined(address, label), old, new, is_new))
            before.clear()
            before.update(after)
        for name in [name for name in self._only or sys.modules if name.startswith("vllm.")]:
            module = sys.modules.get(name)
            if module is not self._modules.get(name) and self._stands_in(module):
                found.append((name, name, self._modules.get(name, ABSENT), module, False))
            self._modules[name] = module
        return found

    def _stands_in(self, module: object) -> bool:
        """Whether it is the plugin's, or was made by hand."""
        variables = variables_of(module)
        return module is not None and (
            variables.get("__spec__") is None or str(variables.get("__file__")).startswith(self._plugin)
        )


class Tracer:
    """Follows the plugin's lines. What changes during an import, or in our runtime, is not laid to the line."""

    def __init__(self, watch: Watch, vllm: str, plugin: tuple[str, ...]) -> None:
        self._watch, self._vllm, self._plugin = watch, vllm, plugin
        self._frame: FrameType | None = None
        self._line: Line = ("", 0)
        self._through = ""
        self._outer: list[tuple[FrameType | None, Line, str]] = []
        self._last_stack: list[Line] = []
        self.step = ""
        self.changes: list[TracedChange] = []
        self.elsewhere: list[tuple[str, list[Line]]] = []  # Changes in other packages, each with its stack.
        self.executed: set[Line] = set()
        self.reading_settings: set[Line] = set()
        self.callers: dict[Line, set[Line]] = defaultdict(set)  # By a function's first line, or 0 for a module.
        self.activations: list[Activation] = []

    def on_call(self, frame: FrameType, event: str, argument: object) -> _Trace | None:
        code = frame.f_code
        file = code.co_filename
        if file.startswith(self._plugin):
            first_line = 0 if code.co_name == "<module>" else code.co_firstlineno
            self.callers[file, first_line].update(plugin_stack(frame, self._plugin)[1:2])
            self._enter(frame, (file, frame.f_lineno), "")
            return self._in_plugin
        if self._frame is None:
            return None
        if code.co_name == "__getitem__" and frame.f_globals.get("__name__") == "os":
            self._note_setting(self._frame)
        if code.co_name == "__setattr__" and frame.f_back is self._frame and not file.startswith(self._vllm):
            module = str(frame.f_globals.get("__name__"))  # It may keep the value where no comparison finds it.
            if module.partition(".")[0] not in sys.stdlib_module_names:
                self.elsewhere.append((module, plugin_stack(frame, self._plugin)))
        if code.co_name == "_find_and_load" or ("mlu_patcher/runtime/" in file and "/objects/" not in file):
            self._enter(None, self._line, "")
        elif file.startswith(self._vllm) and not self._through:
            name = getattr(code, "co_qualname", code.co_name).partition(".<locals>")[0]
            self._enter(self._frame, self._line, f"{frame.f_globals.get('__name__')}:{name}")
        else:
            return None
        frame.f_trace_lines = False
        return self._elsewhere

    def _note_setting(self, frame: FrameType | None) -> None:
        """An environment variable is read for each line that waits for this one, up to an import."""
        while frame and frame.f_code.co_filename != _IMPORTING:
            self.reading_settings.add((frame.f_code.co_filename, frame.f_lineno))
            frame = frame.f_back

    def _enter(self, frame: FrameType | None, line: Line, through: str) -> None:
        self.settle()
        self._outer.append((self._frame, self._line, self._through))
        self._frame, self._line, self._through = frame, line, through

    def _in_plugin(self, frame: FrameType, event: str, argument: object) -> _Trace:
        if event == "line":
            self.settle()
            self._line = frame.f_code.co_filename, frame.f_lineno
            self.executed.add(self._line)
        elif event == "return":
            self._keep_variables(frame)
            self._last_stack = [self._line]
            self._elsewhere(frame, event, argument)
        return self._in_plugin

    def _elsewhere(self, frame: FrameType, event: str, argument: object) -> _Trace:
        if event == "return":
            self.settle()
            self._frame, self._line, self._through = self._outer.pop()
        return self._elsewhere

    def _keep_variables(self, frame: FrameType) -> None:
        """Of a function that defines others, whose code may need them."""
        code = frame.f_code
        if frame.f_locals is not frame.f_globals and any(type(one) is CodeType for one in code.co_consts):
            self.activations.append(Activation(code, dict(frame.f_locals)))

    def settle(self) -> None:
        """Lay what has changed to the line that has just run."""
        for address, target, before, after, is_new in self._watch.changes() if self._watch.may_have_changed() else ():
            if self._frame:
                self._keep_variables(self._frame)
                stack = [self._line, *plugin_stack(self._frame, self._plugin)[1:]]
                if is_vllms(address):
                    self.changes.append(TracedChange(target, before, after, stack, self._through, self.step, is_new))
                else:
                    self.elsewhere.append((target, stack))
            elif target == address and ":" not in address and self._last_stack:  # A finder has supplied the module.
                self.changes.append(TracedChange(target, before, after, self._last_stack, "", self.step))
