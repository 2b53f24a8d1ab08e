"""Draws a kind of target, a way of holding it, an action and an import order.

The holder sees the patch or the patch is reported, and `check --strict` passes nothing that the import refuses.
"""

import json
import random
from typing import NamedTuple

import pytest

from tests.support.world import entry

PRELUDE = """\
import dataclasses, enum, functools, typing
def polite(function): return functools.wraps(function)(lambda *args: function(*args))
def silent(function): return lambda *args, **kwargs: function(*args, **kwargs)
class Kernel:
    def __init__(self, fn): self.fn = fn
    def __call__(self): return self.fn()
"""


class Kind(NamedTuple):
    source: str
    target: str
    reference: str  # What a holder takes.
    use: str  # What gives "old" or "new", with the held object as `it`.
    replace: str | None  # Code that defines `new`. None for a `value`.
    wrap: str | None = "def new(original): return lambda *args: original(*args).replace('old', 'new')"


def function(decorator):
    return Kind(f"{decorator}\ndef T(): return 'old'", "T", "T", "it()", "def new(): return 'new'")


def method(decorator, parameters, reference, use):
    source = f"class C:\n    {decorator}\n    def T({parameters}): return 'old'"
    return Kind(source, "C.T", reference, use, f"def new({parameters}): return 'new'")


def field(heading):
    return Kind(f"{heading}:\n    T: str = 'old'", "C.T", "C", "it().T", None, "def new(original): return 'new'")


KINDS = {
    "function": function(""),
    "decorated": function("@polite"),
    "silently decorated": function("@silent"),
    "cached": function("@functools.cache"),
    "kernel": function("@Kernel")._replace(replace="from vllm.home import Kernel\nnew = Kernel(lambda: 'new')"),
    "method": method("", "self", "C.T", "it(None)"),
    "bound method": method("", "self", "C().T", "it()"),
    "classmethod": method("@classmethod", "cls", "C.T", "it()"),
    "staticmethod": method("@staticmethod", "", "C.T", "it()"),
    "property": method("@property", "self", "C.T", "it.fget(None)"),
    "inherited": Kind(
        "class B:\n    def T(self): return 'old'\nclass C(B): ...",
        "C.T",
        "C",
        "it().T()",
        "def new(self): return 'new'",
    ),
    "class": Kind(
        "class T:\n    word = 'old'",
        "T",
        "T",
        "it().word",
        "from vllm.home import T\nclass new(T): word = 'new'",
        "def new(original): return type('T', (original,), {'word': 'new'})",
    ),
    "value": Kind("T = 'old'", "T", "T", "it", None, "def new(original): return 'new'"),
    "entry": Kind("T = {'k': 'old'}", 'T["k"]', "T", "it['k']", None, "def new(original): return 'new'"),
    "function entry": Kind("T = {'k': lambda: 'old'}", 'T["k"]', "T", "it['k']()", "def new(): return 'new'"),
    "dataclass": field("@dataclasses.dataclass\nclass C"),
    "slots": field("@dataclasses.dataclass(slots=True)\nclass C"),
    "named tuple": field("class C(typing.NamedTuple)"),
    "struct": field("import msgspec\nclass C(msgspec.Struct)"),
    "member": Kind("class C(enum.Enum):\n    T = 'old'", "C.T", "C", "it.T.value", None, None),
}
# How `{}` is kept, and how it is got back.
HOLDERS = {
    "variable": ("HELD = {}", "HELD"),
    "table": ("HELD = dict(k=[{}])", "HELD['k'][0]"),
    "tuple": ("HELD = (0, {})", "HELD[1]"),
    "default": ("def HELD(it={}): return it", "HELD()"),
    "decorated default": ("@silent\ndef HELD(*, it={}): return it", "HELD()"),
    "closure": ("HELD = (lambda it: lambda: it)({})", "HELD()"),
    "partial": ("HELD = functools.partial(lambda it: it, {})", "HELD()"),
    "class attribute": ("class HELD:\n    it = [{}]", "HELD.it[0]"),
    "object": ("class Box: ...\nHELD = Box()\nHELD.it = {}", "HELD.it"),
}
PLACES = ["home", "user"]  # The target's own module, or one that imports it.
ORDERS = [
    ["vllm.home", "vllm.user"],
    ["vllm.user"],
    ["plugin", "vllm.user"],
    ["vllm.user", "apply"],
    ["vllm.home", "apply", "vllm.user"],
    ["plugin", "vllm.user", "apply"],
]
SCRIPT = """
import importlib, json
try:
    for step in {order}:
        mlu_patcher.apply("patches") if step == "apply" else importlib.import_module(step)
except mlu_patcher.PatchError as error:
    print(json.dumps({{"state": "refused", "detail": str(error)}}))
else:
    def look():
        it = eval({get!r}, vars(importlib.import_module("vllm.{place}")))
        return {use}
    record, seen = mlu_patcher.status()[-1], look()
    with mlu_patcher.disabled():
        off = look()
    print(json.dumps({{"state": record.state, "detail": record.detail, "seen": [seen, off, look()]}}))
"""


@pytest.mark.parametrize("seed", range(160))
def test_the_holder_sees_the_patch_or_it_is_reported(world, seed):
    rng = random.Random(seed)
    name = list(KINDS)[seed % len(KINDS)]
    kind, (keep, get) = KINDS[name], HOLDERS[rng.choice(list(HOLDERS))]
    place, order = rng.choice(PLACES), rng.choice(ORDERS)
    action, code = ("wrap", kind.wrap) if kind.wrap and rng.random() < 0.5 else ("replace", kind.replace)
    modules = {"home": PRELUDE + kind.source, "user": "from vllm.home import *"}
    modules[place] += "\n" + keep.format(kind.reference)
    world.install(modules)
    world.write({"site/plugin.py": f"import vllm.home\n{code or ''}"})
    supply = {"replacement": "plugin:new"} if code else {"value": "new"}
    world.patch({**entry(f"home:{kind.target}", action=action), **supply}, discovered="apply" not in order)

    outcome = json.loads(world.run(SCRIPT.format(order=order, get=get, place=place, use=kind.use)).stdout)
    if outcome["state"] == "refused":
        assert name in ("struct", "member") or (name, place) == ("value", "home"), outcome
        world.cli("check", "patches", "--strict", exits=1)
    elif name != "value":
        assert (outcome["state"], outcome["seen"]) == ("applied", ["new", "old", "new"]), outcome
    elif outcome["seen"][0] != "new":  # Only a copy of a value can be left behind, and then that is said.
        assert place != "home" and "applied late" in outcome["detail"], outcome
