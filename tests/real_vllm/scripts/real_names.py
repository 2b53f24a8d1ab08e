"""Prints what real imports find for names drawn from all over vLLM, present and absent."""

import functools
import importlib
import importlib.util
import inspect
import json
import random
import sys
from pathlib import Path

rng = random.Random(0)
root = Path(importlib.util.find_spec("vllm").origin).parent
# Modules that start Ray or a program when they are imported are left out.
files = [path for path in sorted(root.rglob("*.py")) if not {"third_party", "ray", "__main__.py"} & set(path.parts)]
modules = []
for path in rng.sample(files, 420):
    name = ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__")
    try:
        modules.append(importlib.import_module(name))
    except Exception as error:
        print("cannot import", name, type(error).__name__)


def is_vllms(value):
    return str(getattr(value, "__module__", "")).startswith("vllm")


def describe(raw):
    """Kind, parameters and home of a function that vLLM's source defines."""
    kinds = {staticmethod: "__func__", classmethod: "__func__", property: "fget", functools.cached_property: "func"}
    function = getattr(raw, kinds[type(raw)]) if type(raw) in kinds else raw
    function = inspect.unwrap(function) if inspect.isfunction(function) else None
    if (
        not inspect.isfunction(function)
        or "<" in function.__qualname__
        or str(root) not in function.__code__.co_filename
    ):
        return None
    parameters = [[p.name, p.default is not p.empty] for p in inspect.signature(function).parameters.values()]
    kind = type(raw).__name__ if type(raw) in kinds else "function"
    return [kind, parameters, inspect.iscoroutinefunction(function), function.__globals__["__name__"]]


def members(cls):
    return {name: raw for base in reversed(cls.__mro__) for name, raw in vars(base).items()}


def plain(names):
    """Without what Python and abc put in every namespace."""
    return sorted(name for name in names if not name.startswith(("__", "_abc_")) or name in ("__init__", "__call__"))


module_names = plain({name for module in modules for name in vars(module)})
rows = []
for module in modules:
    scope = vars(module)
    for name in [*rng.sample(plain(scope), min(4, len(plain(scope)))), rng.choice(module_names)]:
        is_submodule = name not in scope and (Path(module.__file__).with_name(name)).with_suffix(".py").exists()
        if not is_submodule:
            rows.append([module.__name__, [name], hasattr(module, name), describe(scope.get(name))])
    classes = [name for name in plain(scope) if isinstance(scope[name], type) and is_vllms(scope[name])]
    for name in rng.sample(classes, min(2, len(classes))):
        cls, found = scope[name], members(scope[name])
        written = plain({member for base in cls.__mro__ if is_vllms(base) for member in vars(base)})
        for member in rng.sample(written, min(3, len(written))):
            rows.append([module.__name__, [name, member], True, describe(found[member])])
        if rng.random() < 0.25:
            absent = rng.choice(module_names)
            rows.append([module.__name__, [name, absent], absent in found, None])
Path(sys.argv[1]).write_text(json.dumps(rows))
