"""Overrides, abstract methods and constructors."""

import pytest

from tests.support.upgrade import check_as_marked


def test_overrides_are_compared_in_both_releases(world):
    old = """
        import torch
        class Layer(torch.nn.Module):
            def apply_to(self, x): ...
            def misfitted(self, x, y): ...
            def same(self, x, y): ...
            def takes_all(self, x): ...
            def warm_up(self): ...
    """
    new = """
        import torch
        class Layer(torch.nn.Module):
            def apply_to(self, x, bias): ...
            def misfitted(self, x, y, z): ...
            def same(self, x, y): ...
            def takes_all(self, x, more): ...
    """
    plugin = """
        from vllm.m import Layer

        class Mine(Layer):
            def apply_to(self, x): ...  # -> error override-mismatch
            def misfitted(self, x): ...  # -> error override-mismatch
            def same(self, x): ...
            def takes_all(self, *args, **kwargs): ...
            def warm_up(self): ...  # -> warning override-orphaned
            def our_own(self): ...
    """
    findings = check_as_marked(world, old, new, plugin)
    assert "`z`" in findings[1]["message"]
    assert "`y`" not in findings[1]["message"]


def test_a_method_whose_original_only_hands_its_arguments_on_is_called_like_the_one_that_takes_them(world):
    old = """
        class CustomOp:
            def forward_oot(self, *args, **kwargs):
                # By default, as on any device.
                return self.forward_native(*args, **kwargs)
        class Moe(CustomOp):
            def forward_cuda(self, x, router): ...
            forward_native = forward_cuda
        class Norm(CustomOp):
            def forward_native(self, x, residual=None): ...
    """
    plugin = """
        from vllm.m import Moe, Norm

        class OurMoe(Moe):
            def forward_oot(self, x, router): ...  # -> error override-mismatch

        class OurNorm(Norm):
            def forward_oot(self, x): ...

        def by_hand(self, x, router): ...  # -> error override-mismatch

        Moe.forward_oot = by_hand
    """
    findings = check_as_marked(world, old, old.replace("router", "weights"), plugin)
    assert "`Moe.forward_cuda`: it does not accept `weights`" in findings[0]["message"]


def test_a_call_that_had_too_many_arguments_before_is_no_news_on_another_line(world):
    plugin = "from vllm.m import Drafter\ndef run(drafter: Drafter):\n    drafter.propose(1, 2,\n        3)\n"
    old = "class Drafter:\n    def propose(self, a, b): ...\n"
    check_as_marked(world, old, old.replace(", b", ""), plugin)


def test_a_new_abstract_method_of_a_class_that_the_plugin_never_makes(world):
    old = "from abc import ABC, abstractmethod\nclass Backend(ABC):\n    @abstractmethod\n    def name(self): ...\n"
    plugin = """
        from vllm.m import Backend

        class Mine(Backend):  # -> error abstract-missing
            def name(self): ...

        class Ready(Backend):
            def name(self): ...
            def shape(self): ...

        class StillAbstract(Backend): ...

        class Concrete(StillAbstract):  # -> error abstract-missing
            def name(self): ...
    """
    findings = check_as_marked(world, old, old + "    @abstractmethod\n    def shape(self): ...\n", plugin)
    assert {finding["name"] for finding in findings} == {"vllm.m:Backend.shape"}


def test_an_attribute_that_the_bases_constructor_now_sets(world):
    old = """
        class Runner:
            def __init__(self):
                self.model = 1
    """
    new = """
        class Runner:
            def __init__(self):
                self.model = 1
                self.steps = 0
            def step(self):
                return self.steps + 1
    """
    plugin = """
        from vllm.m import Runner

        class Forgets(Runner):
            def __init__(self):  # -> error attribute-missing
                self.model = 2

        class Calls(Runner):
            def __init__(self):
                super().__init__()

        class Sets(Runner):
            def __init__(self):
                self.model, self.steps = 2, 0

        def init(self):  # -> error attribute-missing
            self.model = 3

        Runner.__init__ = init  # -> warning original-changed
    """
    findings = check_as_marked(world, old, new, plugin)
    assert {finding["name"] for finding in findings} == {"vllm.m:Runner.steps", "vllm.m:Runner.__init__"}


def test_a_base_that_has_become_a_function(world):
    plugin = """
        from vllm.m import Moe

        class Mine(Moe): ...  # -> error kind-mismatch
    """
    check_as_marked(world, "class Moe: ...", "def Moe(): ...", plugin)


def test_a_base_whose_name_has_gone_to_a_new_base(world):
    old = """
        class Gate:
            def __init__(self, config):
                self.width = config["heads"] * config["head_size"]
            def split(self, values):
                return values[: len(values) // 2], values[len(values) // 2 :]
            def forward(self, values):
                left, right = self.split(values)
                return [a * b for a, b in zip(left, right)]
    """
    new = "\n        class Gate: ..." + old.replace("class Gate:", "class PairGate(Gate):")
    plugin = """
        from vllm.m import Gate

        class Mine(Gate): ...  # -> warning kind-mismatch
    """
    (finding,) = check_as_marked(world, old, new, plugin)
    assert finding["suggestions"] == ["vllm.m:PairGate"]


def test_a_function_that_is_assigned_to_a_class_is_its_method(world):
    plugin = """
        from vllm.m import Runner

        def run(self, batch):  # -> error override-mismatch
            self.sync()  # -> error attribute-missing

        Runner.run = run
    """
    old = "class Runner:\n    def run(self, batch): ...\n    def sync(self): ...\n"
    check_as_marked(world, old, "class Runner:\n    def run(self, batch, step): ...\n", plugin)


def test_an_optional_parameter_that_an_override_lacks_is_an_error_only_if_vllm_passes_it(world):
    old = {
        "m": "class Base:\n    def a(self): ...\n    def b(self): ...\ndef build(): ...",
        "user": "from vllm.m import build",
    }
    new = {
        "m": """
            class Base:
                def a(self, passed: int = 0): ...
                def b(self, idle: int = 0): ...
            def build(passed: int = 0):
                Base().a(passed=1)
        """,
        "user": old["user"],
    }
    plugin = """
        import vllm.user
        from vllm.m import Base

        class Mine(Base):
            def a(self): ...  # -> error override-mismatch
            def b(self): ...  # -> warning override-mismatch

        def build(): ...  # -> warning override-mismatch

        vllm.user.build = build
    """
    check_as_marked(world, old, new, plugin)


def test_a_new_attribute_that_only_a_replaced_method_reads_is_a_warning(world):
    old = "class Runner:\n    def __init__(self):\n        self.a = 1\n    def step(self): ...\n"
    new = old.replace("self.a = 1", "self.a = self.steps = 1").replace("...", "return self.steps")
    plugin = """
        from vllm.m import Runner

        def init(self):  # -> warning attribute-missing
            self.a = 2

        def step(self): ...

        Runner.__init__ = init  # -> warning original-changed
        Runner.step = step
    """
    check_as_marked(world, old, new, plugin)


def test_an_attribute_that_is_set_for_vllm_to_read(world):
    old = """
        class Root:
            inherited = 1
        class Base(Root):
            flag = False
            moves_up = 1
            stays = 1
            def __init__(self):
                self.limit = self.optional = self.unread = 1
            def read(self):
                return self.limit, self.optional
    """
    new = """
        class Root:
            moves_up = 1
        class Base(Root):
            stays = 2
            def read(self):
                return getattr(self, "optional", 1)
    """
    plugin = """
        from vllm.m import Base

        class Mine(Base):
            flag = True  # -> warning override-orphaned
            inherited: int = 2  # -> warning override-orphaned
            moves_up = stays = own = 2

            def reset(self):
                self.optional = self.unread = 2
                self.limit = 2  # -> warning override-orphaned
    """
    findings = check_as_marked(world, old, new, plugin)
    assert {one["name"] for one in findings} == {"vllm.m:Base.flag", "vllm.m:Root.inherited", "vllm.m:Base.limit"}


def test_a_keyword_that_is_handed_on_to_a_base_still_fits(world):
    base = "class Base:\n    def __init__(self, a=1): ...\nclass Sub(Base):\n"
    old, new = (f"{base}    def __init__(self, {parameters}): ..." for parameters in ("a=1, b=2", "**more"))
    check_as_marked(world, old, new, "from vllm.m import Sub\nSub(a=3)\nSub(b=3)  # -> warning call-mismatch")


def test_an_override_takes_by_position_what_its_base_now_does(world):
    old = """
        class Base:
            def run(self, x, *, scale): ...
            def optional(self, x, *, scale=1): ...
            def named(self, x, scale): ...
            def absorbed(self, x): ...
    """
    new = old.replace("*, ", "").replace("absorbed(self, x)", "absorbed(self, x, scale)")
    plugin = """
        from vllm.m import Base

        class Mine(Base):
            # With code of its own, so that it is no copy.
            def run(self, x, *, scale): return x.t().sum(1).item() or 1  # -> error override-mismatch
            def optional(self, x, *, scale=1): return x.t().sum(1).item() or 1  # -> warning override-mismatch
            def named(self, x, scale): return sorted(x.values())[scale].weight.t().contiguous().float().mean(0)
            def absorbed(self, x, **others): return x.t().sum(1).item() or 1  # -> warning override-mismatch
    """
    findings = check_as_marked(world, old, new, plugin)
    assert findings[0]["message"].endswith("`scale` can be passed by position")


CHANGED = "# -> warning original-changed"
SETS_MORE = (
    "class B:\n    def __init__(self):\n        self.a = 1\n",
    "class B:\n    def __init__(self):\n        self.a = self.b = 1\n    def f(self):\n        return self.b\n",
)


def test_a_comment_or_a_string_is_no_call_of_the_base(world):
    plugin = """
        from vllm.m import B
        class Skips(B):
            def __init__(self):  # Does not call super().__init__() -> error attribute-missing
                self.a = "super().__init__()"
        class Calls(B):
            def __init__(self):
                super(Calls,
                      self).__init__()
    """
    check_as_marked(world, *SETS_MORE, plugin)


@pytest.mark.parametrize(
    ("saving", "call", "mark"),
    [
        ("kept = B.__init__", "kept(this)", ""),
        ("B.kept = B.__init__", "this.kept()", ""),
        ("kept = {0: B.__init__}", "kept[0](this)", ""),
        ("def log_init(one): ...", "log_init(this)", "# -> error attribute-missing"),
        ("kept = B.__init__", "print(this)  # kept(this)", "# -> error attribute-missing"),
    ],
)
def test_a_saved_constructor_is_known_by_what_it_is_and_not_by_its_name(world, saving, call, mark):
    plugin = f"from vllm.m import B\n{saving}\ndef mine(this):  {mark}\n    {call}\nB.__init__ = mine  {CHANGED}\n"
    check_as_marked(world, *SETS_MORE, plugin)


@pytest.mark.parametrize("rest", ["pass", "pass  # self.size = 1", "log('self.size = 1')"])
def test_only_an_assignment_sets_an_attribute(world, rest):
    old = "class B:\n    def __init__(self):\n        self.size = 1\n"
    plugin = """
        from vllm.m import B
        class Adds(B):
            def __init__(self):
                super().__init__()
                self.size += 1  # -> error attribute-missing
        class Doubles(B):
            def __init__(self):
                super().__init__()
                self.size = (
                    2 * self.size  # -> error attribute-missing
                )
    """
    check_as_marked(world, old, old.replace("self.size = 1", rest), plugin)


@pytest.mark.parametrize(("before", "after"), [("b, a", "a, /, **more"), ("x", "x, **more"), ("x, *, y", "x, *ys")])
def test_a_base_that_begins_to_take_anything_may_be_called_otherwise(world, before, after):
    old, new = (f"class B:\n    def run(self, {one}): ...\n    def any(self, **more): ...\n" for one in (before, after))
    plugin = f"""
        from vllm.m import B
        class Mine(B):
            def run(self, {before}): ...  # -> warning override-mismatch
            def any(self, own): ...
    """
    check_as_marked(world, old, new, plugin)
