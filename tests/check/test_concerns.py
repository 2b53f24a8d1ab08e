"""Users' lock files hold digests of these subjects and states. If one changes, their accepted findings lapse."""

import json
from importlib import import_module

from mlu_patcher.analysis.concerns import Concern
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.check.rule import all_rules
from mlu_patcher.manifest.discovery import set_at
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.reader import read_sets
from mlu_patcher.pycode.signatures import Shape, Signature
from mlu_patcher.releases.trees import Empty, Overlay

VLLM = """
class Base:
    limit: int = 1
    def __init__(self, config: "Config | None" = None):
        assert config is not None
        self.size = 2
    def run(self, x, *, y: list[int] = ()) -> tuple[int, int]:
        self.first()
        self.second()
        return x, y
class Other: ...
def make(settings):
    if settings.other:
        return Other()
    return Base(config="key")
"""
BASE, INIT, RUN, MAKE = (
    Target("vllm.m", tuple(name.split("."))) for name in ("Base", "Base.__init__", "Base.run", "make")
)
# The arguments of each kind, its subject and its state.
PINNED = {
    "Presence": ([(RUN,)], "", True),
    "Code": ([(RUN,)], "", "a468766465ff"),
    "Kind": ([(RUN,)], "", "function"),
    "Declaration": ([(RUN,)], "", ["tuple[[int, int]]"]),
    "Mention": ([("m.py",), "key"], "key", True),
    "CallFit": ([(RUN,), ("a",), ("y",)], "1 y", [["x", "either", False], ["y", "keyword", True]]),
    "_Parameters": ([(BASE,), (), ()], "0", [["config", "either", True]]),
    "ArgumentType": ([(RUN,), "y"], "y", ["list[int]"]),
    "OverrideFit": (
        [(RUN,), Shape(Signature())],
        "",
        [[["self", "either", False], ["x", "either", False], ["y", "keyword", True]], "plain", None],
    ),
    "Passing": ([(INIT,), "config", ("m.py",), False, True], "config", True),
    "_Remainder": ([(BASE,), ("__init__", "run")], "", "35082e61e312"),
    "_Abstract": ([(RUN,)], "", False),
    "_SetByConstructor": ([(BASE,), "size"], "", True),
    "_Needed": ([(INIT,), "config"], "config is needed", True),
    "_Deprecation": ([RUN, "y"], "y", False),
    "_Order": ([RUN, "first", "second"], "first second", True),
    "_Behaviour": ([(RUN,)], "", ["3f287f7802b4", "7cb8d2fcf8f0"]),
    "_Returning": ([(RUN,)], "", [["tuple[[int, int]]"], 2]),
    "_Choosing": ([MAKE, BASE], "", "90349c8d7d15"),
    "_Calls": ([MAKE, INIT, "m.py"], "", [[0, "config"]]),
    "_Overriding": ([RUN], "", True),
    "_EditsMatch": (None, "", ["edit-missing", 0]),
}


def kinds_below(cls):
    return {kind.__name__: kind for child in cls.__subclasses__() for kind in [child, *kinds_below(child).values()]}


def test_every_kind_of_concern_keeps_its_form(world):
    import_module("mlu_patcher.check.report")
    all_rules()
    world.patch({"target": "vllm.m:make", "edits": [{"find": "absent", "replace": "1"}]})
    edit = ["", tuple(read_sets([set_at(world.root / "patches")]))]
    vllm = Resolver({"vllm": Overlay(Empty(), {"__init__.py": "", "m.py": VLLM})})
    kinds = kinds_below(Concern)
    assert kinds.keys() == PINNED.keys()
    for name, (arguments, *pinned) in PINNED.items():
        concern = kinds[name](*(arguments or edit))
        assert json.loads(json.dumps([concern.subject, concern.state(vllm)])) == pinned, name
