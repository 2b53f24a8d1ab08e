"""Runs in real vLLM's environment: `import vllm.entrypoints.llm`, with the time inside a patching tool counted apart.

Two whole imports differ by more than the cost in question, so the tool's own time is measured directly.
"""

import gc
import json
import sys
import time
from importlib.machinery import SourceFileLoader

tool, targets = sys.argv[1], sys.argv[2]
owners, spent, since = ["vllm"], {"vllm": 0.0, "tool": 0.0}, time.perf_counter()


def charge():
    global since
    now = time.perf_counter()
    spent[owners[-1]] += now - since
    since = now


def charged_to(owner, function):
    def counted(*args, **kwargs):
        charge()
        owners.append(owner(*args) if callable(owner) else owner)
        try:
            return function(*args, **kwargs)
        finally:
            charge()
            owners.pop()

    return counted


def on_collection(phase, info):
    """A full collection walks torch's heap, and lands on whoever happens to allocate."""
    if info["generation"] == 2:
        charge()
        owners.append("vllm") if phase == "start" else owners.pop()


def owner_of_module(loader, module):
    """A library counts as the tool's only if vLLM does not import it anyway."""
    return "tool" if module.__name__ not in stock_modules else "vllm"


def list_functions():
    import inspect

    # Not `sys.modules`, which lacks the optional ones whose import fails.
    executed, execute = [], SourceFileLoader.exec_module
    SourceFileLoader.exec_module = lambda loader, module: executed.append(module.__name__) or execute(loader, module)
    import vllm.entrypoints.llm  # noqa: F401

    found = [
        f"{name}:{function.__qualname__}"
        for name, module in list(sys.modules.items())
        if name.startswith("vllm.")
        for owner in [module, *(value for value in vars(module).values() if type(value) is type)]
        for key, function in vars(owner).items()
        if inspect.isfunction(function) and function.__globals__ is vars(module) and key[0] != "_"
        if function.__qualname__ == (key if owner is module else f"{owner.__name__}.{key}")
    ]
    print("RESULT", json.dumps({"functions": sorted(set(found)), "modules": [*sys.modules, *executed]}))


def hook_mlu_patcher():
    from mlu_patcher.runtime.hook import finder
    from mlu_patcher.runtime.process import PROCESS
    from mlu_patcher.runtime.slots import slot

    find_spec, counted = finder.Watcher.find_spec, charged_to("tool", finder.Watcher.find_spec)
    # Timing each of the thousands of look-ups that are not vLLM's would cost more than they do: time them in bulk.
    for name in (name for name in stock_modules if not name.startswith("vllm")):
        find_spec(PROCESS.watcher, name)
    watched = ("vllm", "mlu_patcher")
    finder.Watcher.find_spec = lambda self, name, *rest: (
        counted(self, name, *rest) if name.startswith(watched) else None
    )
    finder.ask_finders = charged_to("vllm", finder.ask_finders)
    finder.WatchingLoader.exec_module = charged_to("tool", finder.WatchingLoader.exec_module)
    slot.TargetSlot.load_patches = charged_to("tool", slot.TargetSlot.load_patches)


def hook_wrapt():
    import wrapt

    def through(wrapped, instance, args, kwargs):
        return wrapped(*args, **kwargs)

    for module, _, name in (target.partition(":") for target in data["targets"]):
        hook = charged_to("tool", lambda loaded, name=name: wrapt.wrap_function_wrapper(loaded, name, through))
        wrapt.register_post_import_hook(hook, module)


if tool != "mlu-patcher":
    sys.meta_path[:] = [finder for finder in sys.meta_path if not hasattr(finder, "mlu_patcher_role")]
if tool == "list":
    list_functions()
else:
    with open(targets) as stream:
        data = json.load(stream)
    gc.callbacks.append(on_collection)
    stock_modules = set(data["modules"])
    SourceFileLoader.exec_module = charged_to(owner_of_module, SourceFileLoader.exec_module)
    __import__("pydantic").TypeAdapter(int)  # Its first use looks for plugins, which stock vLLM pays for too.
    charged_to("tool", {"mlu-patcher": hook_mlu_patcher, "wrapt": hook_wrapt}[tool])()
    import vllm.entrypoints.llm  # noqa: F401

    charge()
    if tool == "mlu-patcher":
        import mlu_patcher

        states = [record.state for record in mlu_patcher.status() if record.set.startswith("set")]
        assert states == ["applied"] * len(data["targets"]), states
    print("RESULT", json.dumps(spent))
