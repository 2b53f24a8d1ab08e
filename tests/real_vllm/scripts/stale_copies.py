"""Imports one module first and every target after it; prints the targets that would not import, and stale copies."""

import importlib
import json
import sys
import types

import mlu_patcher

importlib.import_module(sys.argv[1])
unimportable = []
for record in mlu_patcher.status():
    try:
        importlib.import_module(record.target.partition(":")[0]) if record.state == "pending" else None
    except ImportError:
        unimportable.append(record.target)

records = [r for r in mlu_patcher.status() if r.set == "through" and r.target not in unimportable]
names = {tuple(record.target.split(":")) for record in records}
stale = [
    f"{module.__name__}:{name}"
    for module in list(sys.modules.values())
    if type(module) is types.ModuleType
    for name, value in vars(module).items()
    if type(value) is types.FunctionType and (value.__module__, value.__qualname__) in names
    if not hasattr(value, "passes_through")
]
print("RESULT", json.dumps({"states": [r.state for r in records], "unimportable": unimportable, "stale": stale}))
