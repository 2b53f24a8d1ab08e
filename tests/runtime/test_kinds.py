"""Every kind of target, patched at import and by a late `apply`, and put back by `applied`."""

import pytest

from tests.support.world import entry

TOY = """
    import abc, contextlib, dataclasses, functools
    import pydantic

    class Base(abc.ABC):
        def inherited(self): return "old"
        @abc.abstractmethod
        def abstract(self): ...

    class Thing(Base):
        def method(self, x=1): return "old"
        @staticmethod
        def static(x): return "old"
        @classmethod
        def maker(cls): return "old"
        @property
        def prop(self): return "old"
        @prop.setter
        def prop(self, value): self.was_set = value
        @functools.cached_property
        def cached(self): return "old"
        def __hidden(self): return "old"
        def reveal(self): return self.__hidden()
        def __call__(self): return "old"
        def abstract(self): ...
        def uses_super(self): return super().inherited()

    async def coroutine(): return "old"
    async def stream(): yield "old"
    def generator(): yield "old"
    @contextlib.contextmanager
    def manager(): yield "old"
    @functools.cache
    def memoised(): return "old"

    class Kernel:
        def __init__(self, fn): self.fn = fn
        def __call__(self): raise RuntimeError("needs a grid")
        def __getitem__(self, grid): return self.fn
    @Kernel
    def kernel(x): return "old"

    class Spec:
        def name(self): return "old"

    LIMIT = "old"
    TABLE = {"key": "old", Spec: "old"}
    ROUTES = []
    CAPTURED = [coroutine, stream, generator, manager, memoised, kernel, Thing.static, Thing.maker]

    @dataclasses.dataclass
    class Arguments:
        mode: str = "old"

    @pydantic.dataclasses.dataclass
    class Inner:
        text: str = ""
        level: str = pydantic.Field(default="old", min_length=2)
        @pydantic.field_validator("text")
        @classmethod
        def tidy(cls, value): return "old"
        @pydantic.model_validator(mode="after")
        def finish(self):
            self.finished = "old"
            return self

    @pydantic.dataclasses.dataclass
    class Derived(Inner): ...

    @pydantic.dataclasses.dataclass
    class Outer:
        inner: Inner | None = None
        derived: Derived | None = None
"""
CODE = """
    import contextlib
    from vllm.toy import Kernel, Spec

    def method(self, x=1): return "new"
    def no_arguments(): return "new"
    def one_argument(x): return "new"
    def validator(cls, value): return "new"
    def finish(self):
        self.finished = "new"
        return self
    async def coroutine(): return "new"
    async def stream(): yield "new"
    def generator(): yield "new"
    @contextlib.contextmanager
    def manager(): yield "new"
    kernel = Kernel(one_argument)
    added_property = property(one_argument)
    def shout(original): return lambda *args, **kwargs: original(*args, **kwargs).replace("old", "new")
    class NewSpec(Spec):
        def name(self): return Spec.name(self).replace("old", "new")
    class Donor:
        @staticmethod
        def static(x): return "new"
"""
CASES = {
    "method": (entry("toy:Thing.method", "method"), "Thing().method()"),
    "static": (entry("toy:Thing.static", "one_argument"), "both(Thing().static(1), CAPTURED[6](1))"),
    "donor": (entry("toy:Thing.static", "Donor.static"), "Thing().static(1)"),
    "classmethod": (entry("toy:Thing.maker", "one_argument"), "both(Thing.maker(), CAPTURED[7]())"),
    "property": (entry("toy:Thing.prop", "one_argument"), "setattr(t := Thing(), 'prop', 1) or t.was_set and t.prop"),
    "wrapped property": (entry("toy:Thing.prop", "shout", "wrap"), "Thing().prop"),
    "cached property": (entry("toy:Thing.cached", "one_argument"), "(t := Thing()).cached and vars(t)['cached']"),
    "private": (entry("toy:Thing.__hidden", "one_argument"), "Thing().reveal()"),
    "dunder": (entry("toy:Thing.__call__", "one_argument"), "Thing()()"),
    "closure": (entry("toy:Thing.uses_super", "shout", "wrap"), "Thing().uses_super()"),
    "inherited": (entry("toy:Thing.inherited", "shout", "wrap"), "Base.inherited(0) == 'old' and Thing().inherited()"),
    "abstract": (
        entry("toy:Base.abstract", "one_argument"),
        "'old' if Base.__abstractmethods__ else Base().abstract()",
    ),
    "added": (entry("toy:Thing.extra", "added_property", "add"), "getattr(Thing(), 'extra', 'old')"),
    "async": (entry("toy:coroutine", "coroutine"), "both(asyncio.run(coroutine()), asyncio.run(CAPTURED[0]()))"),
    "async generator": (entry("toy:stream", "stream"), "asyncio.run(first(CAPTURED[1]()))"),
    "generator": (entry("toy:generator", "generator"), "next(CAPTURED[2]())"),
    "context manager": (entry("toy:manager", "manager"), "both(manager().__enter__(), CAPTURED[3]().__enter__())"),
    "cached function": (entry("toy:memoised", "no_arguments"), "both(memoised(), CAPTURED[4]())"),
    "kernel": (entry("toy:kernel", "kernel"), "both(kernel[1](0), CAPTURED[5][1](0))"),
    "class": (entry("toy:Spec", "NewSpec"), "TABLE[Spec] and type('Later', (Spec,), {})().name()"),
    "value": (entry("toy:LIMIT", value="new"), "LIMIT"),
    "entry": (entry('toy:TABLE["key"]', value="new"), "TABLE['key']"),
    "new entry": (entry('toy:TABLE["more"]', action="add", value="new"), "TABLE.get('more', 'old')"),
    "class key": (entry("toy:TABLE[vllm.toy:Spec]", value="new"), "TABLE[Spec]"),
    "field default": (entry("toy:Arguments.mode", value="new"), "Arguments().mode"),
    "pydantic default": (entry("toy:Inner.level", value="new"), "both(Inner().level, Outer(inner={}).inner.level)"),
    "field validator": (entry("toy:Inner.tidy", "validator"), "both(Inner('').text, Outer({'text': ''}).inner.text)"),
    "model validator": (entry("toy:Inner.finish", "finish"), "both(Derived().finished, Outer({}).inner.finished)"),
    "inherited validator": (
        entry("toy:Derived.tidy", "validator"),
        "Inner('').text == 'old' and Outer(derived={'text': ''}).derived.text",
    ),
}
HELPERS = """
import asyncio
def both(first, second): return first if first == second else f"{first} and {second}"
async def first(items): return [item async for item in items][0]
from vllm.toy import *
"""


@pytest.mark.parametrize("case", CASES)
def test_at_import(world, case):
    patch, expression = CASES[case]
    world.install({"toy": TOY})
    world.patch(patch, code=CODE)
    world.run(f"{HELPERS}\nassert (seen := ({expression})) == 'new', seen\nassert states() == ['applied']")


@pytest.mark.parametrize("case", CASES)
def test_late_and_back(world, case):
    patch, expression = CASES[case]
    world.install({"toy": TOY})
    world.patch(patch, code=CODE, discovered=False)
    world.run(f"""{HELPERS}
import gc, vllm.toy
owners = [vllm.toy, Thing, Base]
before = [dict(vars(owner)) for owner in owners], dict(TABLE), list(CAPTURED)
for _ in range(2):
    with mlu_patcher.applied("patches"):
        assert (seen := ({expression})) == "new", seen
        assert states() == ["applied"]
    assert (seen := ({expression})) == "old", seen
    assert before == ([dict(vars(owner)) for owner in owners], TABLE, CAPTURED)
""")


def test_call_gets_the_target_once(world):
    world.install({"toy": TOY})
    world.patch(entry("toy:ROUTES", "add", "call"), code="def add(routes): routes.append(1)")
    world.run("from vllm.toy import ROUTES\nmlu_patcher.apply()\nassert (ROUTES, states()) == ([1], ['applied'])")


def test_no_wrapper_is_left_and_everything_pickles(world):
    world.install({"toy": TOY})
    world.patch(entry("toy:Thing.method", "method"), entry("toy:Thing.static", "shout", "wrap"), code=CODE)
    world.run("""
        import pickle
        from vllm.toy import Thing
        assert Thing.method.__code__.co_filename.endswith("mine.py")
        assert pickle.loads(pickle.dumps(Thing.method)) is Thing.method
        assert pickle.loads(pickle.dumps(Thing.static)) is Thing.static
        assert pickle.loads(pickle.dumps(Thing().method))() == "new"
    """)


def test_any_package_can_be_patched(world):
    world.install({})
    world.patch({"target": "colorsys:rgb_to_hls", "replacement": ".mine:f"}, code="def f(r, g, b): return 'new'")
    world.run("import vllm, colorsys\nassert colorsys.rgb_to_hls(0, 0, 0) == 'new'")


@pytest.mark.parametrize("late", [False, True])
def test_single_dispatch_follows_a_replaced_class(world, late):
    source = """
        from functools import singledispatch, singledispatchmethod
        class Shape: pass
        @singledispatch
        def show(x): return "any"
        show.register(Shape, lambda x: "shape")
        class Printer:
            @singledispatchmethod
            def show(self, x): return "any"
            show.register(Shape, lambda self, x: "shape")
    """
    world.install({"a": source})
    world.patch(entry("a:Shape", "Shape"), code="class Shape: is_ours = True", discovered=not late)
    world.run("""
        from vllm import a
        mlu_patcher.apply("patches")
        assert a.Shape.is_ours
        assert a.show(a.Shape()) == a.Printer().show(a.Shape()) == "shape"
    """)


def test_a_class_is_replaced_while_a_type_in_c_is_still_unfinished(world):
    """Before Python 3.12, `_socket.socket` has no `__dict__` until something uses it."""
    world.install({"a": "import _socket\nclass Thing: ..."})
    world.patch(entry("a:Thing", "Mine"), code="class Mine: ...")
    for _ in range(2):  # Only the run that finds the manifest in the cache leaves `socket` alone.
        result = world.python("-c", "import vllm.a; print(vllm.a.Thing.__name__)")
        assert result.stdout == "Mine\n", result.stderr
