"""What the new vLLM asks of a plugin: results, duties, arguments, and names that it has deprecated."""

import pytest

from tests.support.upgrade import NEW, OLD, check_as_marked, set_up


def test_results(world):
    old = """
        class Wide: ...
        class Narrow(Wide): ...
        class Base:
            def record(self) -> float: raise NotImplementedError
            def ported(self) -> float: raise NotImplementedError
            def hands_on(self) -> float: raise NotImplementedError
            def wider(self) -> float: raise NotImplementedError
            def respelled(self) -> "Optional[List[int]]": raise NotImplementedError
            def to_base(self) -> Narrow: raise NotImplementedError
            def something(self) -> None: raise NotImplementedError
            def pair(self) -> tuple[int, int]: raise NotImplementedError
        def free() -> float: ...
    """
    new = """
        class Wide: ...
        class Narrow(Wide): ...
        class Base:
            def record(self) -> Wide: raise NotImplementedError
            def ported(self) -> Wide: raise NotImplementedError
            def hands_on(self) -> Wide: raise NotImplementedError
            def wider(self) -> float | Wide: raise NotImplementedError
            def respelled(self) -> list[int] | None: raise NotImplementedError
            def to_base(self) -> Wide: raise NotImplementedError
            def something(self) -> float: raise NotImplementedError
            def pair(self) -> tuple[int, int, int]: raise NotImplementedError
        def free() -> Wide: ...
    """
    plugin = """
        import vllm.m
        class Mine(vllm.m.Base):
            def record(self): return 1.0  # -> warning return-mismatch
            def ported(self) -> vllm.m.Wide: return vllm.m.Wide()
            def hands_on(self): return super().hands_on()
            def wider(self) -> float: return 1.0
            def respelled(self): return [1]
            def to_base(self): return vllm.m.Narrow()
            def something(self): print()  # -> error return-mismatch
            def pair(self): return 1, 2  # -> error return-mismatch
        def free() -> float: return 1.0  # -> warning return-mismatch
        vllm.m.free = free
    """
    check_as_marked(world, old, new, plugin)


def test_duties(world):
    old = "class Base:\n    def old(self): ...\nclass A(Base): ...\nclass B(Base): ...\nclass C(Base): ..."
    new = """
        class Base:
            reader: object
            unread: object
            def old(self): ...
            def needed(self): raise NotImplementedError
            def optional(self): raise NotImplementedError
        class A(Base):
            def needed(self): ...
            def optional(self): ...
        class B(Base):
            def needed(self): ...
        class C(Base): ...
        def use(base): return base.reader, base.needed(), base.optional()
    """
    plugin = """
        from vllm.m import Base
        class Lacking(Base): ...  # -> warning duty-missing
        class Below(Lacking): ...
    """
    assert {one["name"] for one in check_as_marked(world, old, new, plugin)} == {
        "vllm.m:Base.reader",
        "vllm.m:Base.needed",
    }
    ready = plugin.replace(
        "...  # -> warning duty-missing", "\n            reader = 1\n            def needed(self): ..."
    )
    check_as_marked(world, old, new, ready)


def test_a_method_that_vllm_calls_on_workers_by_its_name(world):
    old = "class WorkerBase: ...\nclass Worker(WorkerBase): ..."
    new = 'class WorkerBase: ...\nclass Worker(WorkerBase):\n    def nap(self): ...\ndef f(e): e.collective_rpc("nap")'
    plugin = """
        from vllm.m import Worker, WorkerBase
        class Own(WorkerBase): ...  # -> warning duty-missing
        class Inheriting(Worker): ...
    """
    check_as_marked(world, old, new, plugin)


def test_constructors_that_are_passed_over(world):
    old = """
        from dataclasses import dataclass
        class Top:
            def __init__(self): self.a = 1
        class Shared(Top):
            def __init__(self): super().__init__()
        @dataclass
        class Record:
            x: int = 0
            def __post_init__(self): self.y = 1
    """
    new = old.replace(
        "super().__init__()", "super().__init__(); self.gate = 1\n            def read(self): return self.gate"
    )
    new = new.replace("self.y = 1", "self.y = 1; self.z = 2\n            def read(self): return self.z")
    plugin = """
        from vllm.m import Record, Shared, Top
        class OwnTop(Top):
            def __init__(self): Top.__init__(self)
        class Skips(Shared, OwnTop):
            def __init__(self): OwnTop.__init__(self)  # -> error attribute-missing
        class Calls(Shared, OwnTop):
            def __init__(self): super().__init__()
        class OwnRecord(Record):
            def __post_init__(self): self.y = 1  # -> error attribute-missing
        class Calling(Record):
            def __post_init__(self): super().__post_init__()
    """
    check_as_marked(world, old, new, plugin)


def test_arguments_that_vllm_has_begun_to_pass_or_to_need(world):
    old = """
        def always(x): ...
        def sometimes(x): ...
        def needed(x, config=None): ...
        class Norm:
            def __init__(self, size, kind=0): ...
        def use(): return always(1), always(2), sometimes(1), sometimes(2), Norm(1)
    """
    new = """
        def always(x, kind=0): ...
        def sometimes(x, kind=0): ...
        def needed(x, config=None):
            assert config is not None
        class Norm:
            def __init__(self, size, kind=0): ...
        def use(): return always(1, kind=1), always(2, 3), sometimes(1, kind=1), sometimes(2), Norm(1, kind=2)
    """
    plugin = """
        from vllm.m import Norm, always, needed, sometimes
        always(1)  # -> warning argument-omitted
        always(1, 2), sometimes(1), needed(1, config=2)
        needed(1)  # -> error argument-omitted
        class Own(Norm):
            def __init__(self, size): ...  # -> warning override-mismatch
    """
    check_as_marked(world, old, new, plugin)


def test_an_argument_that_a_call_on_a_typed_object_leaves_out(world):
    old = "class Layer:\n    def size(self, x, kind=0): ...\n    def use(self): return self.size(1)"
    plugin = """
        from vllm.m import Layer
        def own(layer: Layer):
            return layer.size(1)  # -> warning argument-omitted
    """
    check_as_marked(world, old, old.replace("self.size(1)", "self.size(1, 2)"), plugin)


def test_a_step_that_moves_past_a_hook(world):
    old = """
        class Platform:
            def update(self, config): ...
            def other(self): ...
        class Config:
            def finish(self, platform):
                self.set_ranges()
                platform.update(self)
                platform.other()
    """
    ranges = "                self.set_ranges()\n"
    new = old.replace(ranges, "").replace("update(self)\n", f"update(self)\n{ranges}")
    plugin = """
        from vllm.m import Platform
        class Own(Platform):
            def update(self, config): print(config)  # -> warning order-changed
            def other(self): print()
    """
    (finding,) = check_as_marked(world, old, new, plugin)
    assert "now calls `update` before `set_ranges`" in finding["message"]


def test_certain_crashes_are_errors(world):
    old = "class Experts: ...\nclass Layer:\n    def __init__(self): self.table = 1"
    new = "def Experts(): ...\nclass Layer:\n    @property\n    def table(self): return 1"
    plugin = """
        from vllm.m import Experts, Layer
        def test(x):
            isinstance(x, Experts)  # -> error kind-mismatch
            match x:
                case Experts(): ...  # -> error kind-mismatch
            issubclass(x, (int, Experts))  # -> error kind-mismatch
        class Own(Layer):
            def set(self):
                self.table = 2  # -> error kind-mismatch
    """
    check_as_marked(world, old, new, plugin)


READER = "class {}:\n    def prepare(self, text{}): ...\n"
SHIMS = {
    "a test": """
        import warnings
        def __getattr__(name):
            if name == "Reader":
                from .new import InputReader
                warnings.warn("Use InputReader.", DeprecationWarning)
                return InputReader
            raise AttributeError(name)
    """,
    "a table": """
        import warnings
        _MOVED = {"Reader": "new"}
        def __getattr__(name):
            if name in _MOVED:
                warnings.warn(f"{name} is deprecated")
                return getattr(__import__(f"vllm.{_MOVED[name]}", fromlist=[name]), name)
            raise AttributeError(name)
    """,
    "any name": """
        import warnings
        def __getattr__(name):
            from vllm import new
            warnings.warn("It has moved.", DeprecationWarning)
            return getattr(new, name)
    """,
    "a subclass": """
        from typing_extensions import deprecated
        from .new import InputReader
        @deprecated("Use InputReader.")
        class Reader(InputReader): ...
    """,
    "a module": 'import warnings\nfrom .new import Reader\nwarnings.warn("It has moved.", DeprecationWarning)',
}


@pytest.mark.parametrize("shim", SHIMS)
def test_a_shim_is_followed_and_warned_of(world, shim):
    new = {"m": SHIMS[shim], "new": READER.format("InputReader", ", priority") + READER.format("Reader", ", priority")}
    plugin = """
        from vllm.m import Reader  # -> warning deprecated
        class Own(Reader):
            def prepare(self, text): ...  # -> error override-mismatch
    """
    check_as_marked(world, READER.format("Reader", ""), new, plugin)


def test_deprecated_functions_and_arguments(world):
    old = 'def whole(): ...\ndef part(x, y=None): ...\ndef known():\n    logger.warning("deprecated")'
    new = """
        def whole():
            logger.warning_once("This is deprecated; call `other`.")
        def part(x, y=None):
            if y is not None:
                logger.warning_once("`y` is deprecated")
        def known():
            logger.warning("deprecated")
    """
    plugin = """
        import vllm.m
        vllm.m.whole()  # -> warning deprecated
        vllm.m.part(1), vllm.m.known()
        vllm.m.part(1, y=2)  # -> warning deprecated
    """
    assert check_as_marked(world, old, new, plugin)[0]["help"] == "This is deprecated; call `other`."


RUNNER = """
class Runner:
    def refresh(self, batch):
        return len(batch)
    def step(self, batch):
        return self.refresh(batch)
"""
WARM_UP = "    def warm_up(self):\n        return self.refresh([])\n"


def test_a_new_caller_of_a_signature_that_an_edit_has_changed(world):
    set_up(world, RUNNER, RUNNER + WARM_UP, "")
    edits = [{"find": "self.refresh(batch)", "replace": "self.refresh(batch, 1)"}]
    edits.append({"find": "def refresh(self, batch):", "replace": "def refresh(self, batch, loaded):"})
    world.patch({"target": "vllm.m:Runner", "edits": edits, "ignore": ["signature-mismatch"]})
    assert world.check("--vllm", OLD)[0]["status"] == "ok"
    (error,) = [one for one in world.check("--vllm", NEW)[0]["findings"] if one["severity"] == "error"]
    assert error["code"] == "call-mismatch" and "`Runner.warm_up`" in error["message"]


@pytest.mark.parametrize(("baseline", "severity"), [(OLD, "error"), (NEW, "note")])
def test_ignoring_a_signature_accepts_the_callers_of_the_baseline(world, baseline, severity):
    set_up(world, RUNNER, RUNNER + WARM_UP, "")
    edits = [{"find": "self.refresh(batch)", "replace": "self.refresh(batch, 1)"}]
    edits.append({"find": "def refresh(self, batch):", "replace": "def refresh(self, batch, loaded):"})
    world.patch({"target": "vllm.m:Runner", "edits": edits, "ignore": ["signature-mismatch"], "based_on": baseline})
    findings = world.check("--vllm", NEW)[0]["findings"]
    assert [one["severity"] for one in findings if one["code"] == "call-mismatch"] == [severity]


def test_a_new_caller_of_a_signature_that_a_monkey_patch_has_changed(world):
    plugin = """
        from vllm.m import Runner
        def refresh(self, batch, loaded): ...  # -> error call-mismatch
        def step(self, batch): return refresh(self, batch, 1)
        Runner.refresh = refresh
        Runner.step = step
    """
    (finding,) = check_as_marked(world, RUNNER, RUNNER + WARM_UP, plugin)
    assert finding["name"] == "vllm.m:Runner.warm_up"


def test_a_renamed_parameter_is_an_error_only_if_vllm_names_it(world):
    old = "class Base:\n    def a(self, x): ...\n    def b(self, x): ...\ndef use(one): return one.a(1), one.b(x=1)"
    plugin = """
        from vllm.m import Base
        class Own(Base):
            def a(self, x): ...  # -> warning override-mismatch
            def b(self, x): ...  # -> error override-mismatch
    """
    check_as_marked(world, old, old.replace("x", "y"), plugin)


def test_a_call_of_a_layer_is_laid_to_its_forward(world):
    old = """
        from torch import nn
        class Experts(nn.Module):
            def forward(self, x): ...
        class Block(nn.Module):
            def __init__(self):
                self.experts = Experts()
    """
    plugin = """
        from vllm.m import Block
        class Own(Block):
            def run(self):
                return self.experts(1)  # -> error call-mismatch
    """
    (finding,) = check_as_marked(world, old, old.replace("self, x", "self, x, y"), plugin)
    assert finding["name"] == "vllm.m:Experts.forward"
