"""Patches that stop mattering, or whose original has changed under them."""

import pytest

from tests.support.upgrade import NEW, OLD, check_as_marked, set_up
from tests.support.world import codes


def test_guards_that_turn_a_monkey_patch_off(world):
    old = {
        "m": "class Runner:\n    def shape(self): ...\n    def kept(self): ...",
        "wire": "class Link:\n    def attach(self): ...",
    }
    new = {"m": old["m"].replace("shape", "view") + "\n    def fresh(self): ...", "link": old["wire"]}
    plugin = """
        import vllm
        from vllm.m import Runner
        def after_an_exit():
            if not hasattr(Runner, "shape"):
                return
            Runner.shape = lambda self: 1  # -> warning guard-flipped
        def by_getattr():
            original = getattr(Runner, "shape", None)
            if original is not None:
                Runner.shape = lambda self: 1  # -> warning guard-flipped
        def backport():
            if not hasattr(Runner, "fresh"):
                Runner.fresh = lambda self: 1  # -> note guard-flipped
        def with_another_branch():
            if hasattr(Runner, "shape"):
                Runner.shape = lambda self: 1
            else:
                Runner.view = lambda self: 1
        def by_version():
            if vllm.__version__ == "0.1.0":
                Runner.kept = lambda self: 1  # -> note guard-flipped
        def after_a_try():
            try:
                from vllm.wire import Link
            except ImportError:
                return
            Link.attach = lambda self: 1  # -> warning guard-flipped
    """
    in_a_try = """
        try:
            from vllm.wire import Link
            Link.attach = lambda self: 1  # -> warning guard-flipped
        except ImportError:
            pass
    """
    check_as_marked(world, old, new, {"a.py": plugin, "b.py": in_a_try})


def test_an_import_with_a_fallback_turns_nothing_off(world):
    link = "class Link:\n    def attach(self): ..."
    plugin = """
        try:
            from vllm.wire import Link
        except ImportError:
            from vllm.link import Link
        Link.attach = lambda self: 1
    """
    check_as_marked(world, {"wire": link}, {"link": link}, plugin)


def test_has_and_lacks_that_turn_a_patch_off(world):
    set_up(world, "A = B = C = 1", "B = C = D = 1", "")
    world.patch(
        {"target": "vllm.m:A", "value": 2, "has": "vllm.m:A"},
        {"target": "vllm.m:B", "value": 2, "lacks": "vllm.m:D"},
        {"target": "vllm.m:C", "value": 2, "has": "vllm.m:A"},
        {"target": "vllm.m:C", "value": 3, "lacks": "vllm.m:A", "id": "later"},
        based_on=OLD,
    )
    found = [[(one["code"], one["severity"]) for one in patch["findings"]] for patch in world.check("--vllm", NEW)]
    assert found == [[("guard-flipped", "warning")], [("guard-flipped", "note")], [], []]


RUNNERS = {
    "first": "class Runner:\n    def execute(self): return 1",
    "second": "class Runner:\n    def execute(self): return 2",
    "envs": 'environment_variables = {"VLLM_SECOND": lambda: False}',
    "config": "from vllm import envs\nclass Config:\n    @property\n    def second(self): return envs.VLLM_SECOND",
    "worker": """
        class Worker:
            def __init__(self, config):
                self.is_second = config.second
            def start(self):
                if self.is_second:
                    from vllm.second import Runner as Second
                    self.runner = Second()
                else:
                    from vllm.first import Runner
                    self.runner = Runner()
    """,
}


@pytest.mark.parametrize(
    ("module", "change", "is_reported"),
    [
        ("envs", ("False", "True"), True),
        ("config", ("return envs", "return not envs"), True),
        ("worker", ("= config.second", "= config.second or config.large"), True),
        ("worker", ("Second()", "Second(1)"), False),
    ],
)
def test_a_change_in_what_chooses_the_patched_class(world, module, change, is_reported):
    mark = "  # -> warning choice-changed" * is_reported
    new = {**RUNNERS, module: RUNNERS[module].replace(*change)}
    check_as_marked(world, RUNNERS, new, f"from vllm.first import Runner\nRunner.execute = lambda self: 3{mark}")
    world.patch({"target": "vllm.first:Runner.execute", "edits": [{"find": "1", "replace": "3"}]}, based_on=OLD)
    assert codes(world.check("--vllm", NEW)[0]) == ["choice-changed"] * is_reported


def test_changed_originals(world):
    old = """
        class Layer:
            def __init__(self):
                self.size = 1
                self.other = 1
            def on_class(self): self.a = 1
            def on_object(self): self.a = 1
            def overridden(self): self.a = 1
            def extended(self): self.a = 1
            def turned_off(self): self.a = 1
            def reworded(self, x):
                logger.info("one")
                raise ValueError("one")
            def renamed(self, first):
                total = first + 3
                return total
    """
    new = old.replace("first", "second").replace("total", "whole")
    new = new.replace("= 1", "= 2").replace('"one"', '"two"').replace("self, x", "self, x: int")
    plugin = """
        from vllm.m import Layer
        before = Layer.on_class
        def wrapper(self): return before(self)
        Layer.on_class = wrapper  # -> warning original-changed
        Layer.reworded = lambda self, x: x
        Layer.renamed = lambda *given: given
        def adopt(layer: Layer):
            def both(): ...
            layer.on_object = both  # -> warning original-changed
        class Own(Layer):
            def __init__(self):
                super().__init__()
                self.size = 5  # -> warning original-changed
            def overridden(self): self.a = 5  # -> warning original-changed
            def extended(self): super().extended()
            def turned_off(self): pass
    """
    assert all("+" in one["diff"] and "= 2" in one["diff"] for one in check_as_marked(world, old, new, plugin))


LOAD = """
    def load(self, weights):
        known_parameters = dict(self.named_parameters())
        for weight_name, tensor in weights:
            if weight_name.startswith("rotary") or weight_name not in known_parameters:
                continue
            known_parameters[weight_name].copy_from(tensor, strict=True)
        return sorted(known_parameters, reverse=False)
"""


@pytest.mark.parametrize("is_assigned", [True, False])
def test_a_copy_among_many_twins_has_the_original_whose_place_it_takes(world, is_assigned):
    old = {f"m{n}": f"class Model{n}:\n    def named_parameters(self): ...{LOAD}" for n in range(20)}
    new = {**old, "m7": old["m7"].replace("rotary", "cached"), "m3": old["m3"].replace("rotary", "other")}
    ours = LOAD.replace("(tensor", "(tensor.mlu()").replace("weights):", "weights):  # -> warning copy-stale")
    use = f"if True:{ours}Model7.load = load" if is_assigned else f"class Own(Model7):{ours}"
    (finding,) = check_as_marked(world, old, new, f"from vllm.m7 import Model7\n{use}")
    assert finding["name"] == "vllm.m7:Model7.load"


def test_a_class_with_its_originals_name_and_bases_is_a_copy_at_any_length(world):
    headings = ("Base", "Small(Base)", "Config", "Other(Base)")
    old = "\n".join(f"class {heading}:\n    size = 1" for heading in headings)
    plugin = """
        from vllm.m import Base
        class Small(Base):  # -> warning copy-stale
            size = 1
        class Config:
            colour = 1
        class Other:
            size = 1
    """
    check_as_marked(world, old, old.replace("size = 1", "size = 1\n    flag = True"), plugin)


@pytest.mark.parametrize(
    ("compat", "mark"), [("from vllm.m import Base", "# -> warning copy-stale"), ("class Base: ...", "")]
)
def test_a_base_is_vllms_by_what_it_resolves_to(world, compat, mark):
    old = "class Base: ...\nclass Runner(Base):\n    def run(self, x):\n        return self.w2(silu(self.w1(x)))\n"
    runner = f"""
        from .compat import Base
        class Runner(Base):  {mark}
            def run(self, image, step):
                return [layer(image, step) for layer in self.layers]
    """
    plugin = {"a.py": runner, "compat.py": compat}
    check_as_marked(world, old, old + "    flag = True\n", plugin)


@pytest.mark.parametrize("base", ["from torch.nn import Module", "class Module: ...", "from .own import Module"])
def test_a_common_name_on_a_base_outside_vllm_makes_no_copy(world, base):
    old = """
        from torch.nn import Module
        class FeedForward(Module):
            def forward(self, x):
                return self.w2(silu(self.w1(x)) * self.w3(x))
        class Gate(Module):
            size = 1
    """
    plugin = f"""
        {base}
        class FeedForward(Module):
            def forward(self, image, step):
                return [layer(image, step) for layer in self.layers]
        class Gate(Module):  # -> warning copy-stale
            size = 1
    """
    check_as_marked(world, old, old.replace("silu", "gelu").replace("size = 1", "size = 2"), plugin)


@pytest.mark.parametrize(
    "patching", ['patch("vllm.m.Base.run", run)', "patch(PATH, new=run)", 'patch.object(Base, "run", run)']
)
def test_a_mock_is_a_monkey_patch(world, patching):
    old = "class Base:\n    def run(self): return 1"
    plugin = f"""
        from unittest.mock import patch
        from vllm.m import Base
        PATH = "vllm.m.Base.run"
        def run(self): return len(self)  # -> error override-mismatch
        {patching}.start()  # -> warning original-changed
    """
    check_as_marked(world, old, old.replace("self): return 1", "self, more): return more"), plugin)
