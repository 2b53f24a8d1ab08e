"""The rule for which references mean the original."""

import pytest

from tests.support.world import entry

TOY = {
    "a": """
        import functools
        def f(): return "old"
        def g(): return "g"
        TABLE = {"f": f}
        def through_table(): return TABLE["f"]()
        class Box:
            def size(self): return "old"
            @staticmethod
            def static(): return "old"
            @classmethod
            def make(cls): return "old"
            @property
            def prop(self): return "old"
            @functools.cached_property
            def cached(self): return "old"
        class Child(Box): ...
        @functools.cache
        def memo(): return "old"
    """
}
# How a helper keeps `a.f`, and how that is called.
KEPT = {
    "variable": ("KEPT = a.f", "KEPT()"),
    "renamed import": ("from vllm.a import f as KEPT", "KEPT()"),
    "nested tables": ("KEPT = {'x': [({'y': a.f},)]}", "KEPT['x'][0][0]['y']()"),
    "key": ("KEPT = {a.f: 1}", "next(iter(KEPT))()"),
    "deque": ("import collections\nKEPT = collections.deque([a.f])", "KEPT[0]()"),
    "copy of a vLLM table": ("KEPT = dict(a.TABLE)", "KEPT['f']()"),
    "closure": ("KEPT = (lambda f: lambda: f())(a.f)", "KEPT()"),
    "default": ("def KEPT(*, f=a.f): return f()", "KEPT()"),
    "class attribute": ("class KEPT:\n    f = staticmethod(a.f)", "KEPT.f()"),
    "slots": ("class S:\n    __slots__ = ['f']\nKEPT = S()\nKEPT.f = a.f", "KEPT.f()"),
    "frozen": (
        "import dataclasses\n@dataclasses.dataclass(frozen=True)\nclass D:\n    f: object\nKEPT = D(a.f)",
        "KEPT.f()",
    ),
    "namespace": ("import types\nKEPT = types.SimpleNamespace(f=a.f)", "KEPT.f()"),
    "partial": ("import functools\nKEPT = functools.partial(a.f)", "KEPT()"),
    "cache": ("import functools\nKEPT = functools.lru_cache(a.f)", "KEPT()"),
    "context decorator": ("import contextlib\nKEPT = contextlib.contextmanager(lambda: (yield))()(a.f)", "KEPT()"),
    "weak reference": ("import weakref\nKEPT = weakref.ref(a.f)", "KEPT()()"),
    "function attribute": ("def KEPT(): ...\nKEPT.original = a.f", "KEPT.original()"),
    "on vLLM's module": ("a.kept = a.f", "a.kept()"),
}
ORDERS = {
    "vLLM first": "import vllm.a",
    "helper first": "import plugin.keep",
    "replacement first": "import plugin.patch",
    "late": "import plugin.patch\nmlu_patcher.apply('patches')",
}


def with_plugin(world, files, *patches, discovered=True):
    world.install(TOY)
    world.write({"site/plugin/__init__.py": "", **{f"site/plugin/{name}.py": text for name, text in files.items()}})
    patches = patches or [entry("a:f", "f")]
    named = [{**patch, "replacement": patch["replacement"].replace(".mine", "plugin.patch")} for patch in patches]
    world.patch(*named, discovered=discovered)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("way", KEPT)
def test_what_a_helper_saved_is_the_original_wherever_it_is_called_from(world, way, order):
    keeping, call = KEPT[way]
    replacement = """
        from concurrent.futures import ThreadPoolExecutor
        from . import keep
        def f(): return ThreadPoolExecutor(1).submit(keep.call).result() + "+"
    """
    files = {"keep": f"from vllm import a\n{keeping}\ndef call(): return {call}", "patch": replacement}
    with_plugin(world, files, discovered=order != "late")
    world.run(f"""{ORDERS[order]}
import plugin.keep, vllm.a as a
assert (a.f(), a.through_table(), plugin.keep.call()) == ("old+", "old+", "old")
assert [record.detail for record in mlu_patcher.status() if "no-effect" in record.detail] == []
""")


@pytest.mark.parametrize(
    "derived", ["functools.partial(a.f)", "functools.lru_cache(a.f)", "functools.wraps(a.f)(lambda f=a.f: f())"]
)
def test_a_replacement_that_is_derived_from_the_original(world, derived):
    with_plugin(world, {"patch": f"import functools\nfrom vllm import a\nf = {derived}"})
    world.run("import vllm.a as a\nassert a.f() == a.through_table() == 'old' and states() == ['applied']")


@pytest.mark.parametrize(
    ("target", "saving", "calling", "use"),
    [
        ("Box.size", "Box.size", "KEPT(self)", "Box().size()"),
        ("Box.size", "vars(Box)['size']", "KEPT(self)", "Box().size()"),
        ("Box.static", "vars(Box)['static']", "KEPT()", "Box.static()"),
        ("Box.make", "Box.make", "KEPT()", "Box.make()"),
        ("Box.prop", "Box.prop", "KEPT.fget(self)", "Box().prop"),
        ("Box.prop", "Box.prop.fget", "KEPT(self)", "Box().prop"),
        ("Box.cached", "Box.cached", "KEPT.func(self)", "Box().cached"),
        ("Child.size", "Child.size", "KEPT(self)", "Child().size()"),
        ("memo", "a.memo", "KEPT()", "memo()"),
        ("memo", "a.memo.__wrapped__", "KEPT()", "memo()"),
        ('TABLE["f"]', "a.TABLE['f']", "KEPT()", "through_table()"),
    ],
)
def test_each_kind_can_be_saved(world, target, saving, calling, use):
    code = (
        f"from vllm import a\nfrom vllm.a import Box, Child\nKEPT = {saving}\ndef new(self=0): return {calling} + '+'"
    )
    with_plugin(world, {"patch": code}, entry(f"a:{target}", "new"))
    world.run(f"from vllm.a import *\nassert {use} == 'old+'")


@pytest.mark.parametrize("name", ["f", "f as f2"])
def test_a_helper_that_is_first_imported_by_a_call(world, name):
    replacement = f"def f():\n    from .keep import {name.split()[-1]} as original\n    return original() + '+'"
    with_plugin(world, {"keep": f"from vllm.a import {name}", "patch": replacement})
    world.run("import vllm.a as a\nassert a.f() == a.f() == a.through_table() == 'old+'")


@pytest.mark.parametrize("late", [False, True])
def test_what_is_not_saved_follows_the_patch(world, late):
    """A plain import, one of vLLM's own tables, and a module of the package that is no helper."""
    code = """
        from vllm.a import TABLE, Box, f
        OWN = vars(Box)
        def new_f(): return "new"
        def new_g(): return f() + TABLE["f"]()
        def size(self): return "new"
    """
    files = {"patch": code, "worker": "from vllm.a import f as g\nMINE = {'f': g}"}
    patches = entry("a:f", "new_f"), entry("a:g", "new_g"), entry("a:Box.size", "size")
    with_plugin(world, files, *patches, discovered=not late)
    world.run("""
        import plugin.worker, vllm.a as a
        mlu_patcher.apply("patches")
        assert (a.g(), a.Box().size()) == ("newnew", "new")
        assert plugin.worker.g() == plugin.worker.MINE["f"]() == "new"
    """)


def test_a_recursion_through_a_vllm_table_reaches_the_patch(world):
    world.install({"a": "def size(x): return 1\nSIZERS = {list: size, int: size}"})
    code = "from vllm.a import SIZERS\ndef size(x): return sum(SIZERS[type(i)](i) for i in x) if type(x) is list else 8"
    world.patch(entry("a:size", "size"), code=code)
    world.run("from vllm.a import size\nassert size([1, [2, 3]]) == 24")


def test_an_original_that_cannot_be_exchanged_is_refused(world):
    code = "import contextvars\nfrom vllm import a\nKEPT = contextvars.ContextVar('f', default=a.f)"
    with_plugin(world, {"patch": code + "\ndef f(): return KEPT.get()() + '+'"})
    world.run("""
        message = error_of(lambda: __import__("vllm.a"))
        assert "plugin.patch:KEPT" in message and "action: wrap" in message
    """)
    world.write({"patches/set.yaml": world.read("patches/set.yaml") + "  ignore: [no-effect]\n"})
    world.run("import vllm.a as a\nassert a.f() == a.through_table() == 'old+'")


def test_a_class_that_a_wrap_stashes_stays_the_original(world):
    world.install({"a": "class C:\n    def name(self): return 'old'"})
    code = """
        def extend(original):
            global Base
            Base = original
            return type("Mine", (original,), {"name": lambda self: Base.name(self) + "+"})
    """
    world.patch(entry("a:C", "extend", "wrap"), code=code)
    world.run("from vllm.a import C\nassert C().name() == 'old+'")


def test_users_functions_are_left_as_they_are(world):
    code = "def shared(*args): return 'new'\nBEFORE = shared.__name__, shared.__qualname__, shared.__module__"
    with_plugin(world, {"patch": code}, *(entry(f"a:{name}", "shared") for name in ("Box.size", "Box.make", "memo")))
    world.run("""
        import pickle
        from multiprocessing.reduction import ForkingPickler
        from vllm.a import Box
        from plugin.patch import BEFORE, shared
        assert (shared.__name__, shared.__qualname__, shared.__module__) == BEFORE and vars(shared) == {}
        assert Box.size is shared
        for dumps in (pickle.dumps, ForkingPickler.dumps):
            assert pickle.loads(dumps(Box().size))() == pickle.loads(dumps(Box.make))() == "new"
    """)


def test_a_module_that_cannot_run_twice_gets_the_cycle_named(world):
    world.install({"__init__": "import vllm.layers", "layers": "import vllm.base\nX = 1", "base": "class Norm: ..."})
    world.write({"site/ops.py": "NAMES = []\ndef define(name):\n    assert name not in NAMES\n    NAMES.append(name)"})
    world.patch(entry("base:Norm", "N"), code="import ops\nops.define('n')\nfrom vllm.layers import X\nclass N: ...")
    world.run("assert 'an import cycle broke off `.mine`' in error_of(lambda: __import__('vllm'))")
