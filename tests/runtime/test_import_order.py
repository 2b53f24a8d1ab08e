import pytest

from tests.support.world import entry

TOY = {
    "config.__init__": "from vllm.config.model import size, Model\nfrom vllm.config.top import Top",
    "config.model": """
        LIMIT = 1
        def size(): return "old"
        def other(): return "other"
        class Model:
            def run(self): return "old"
    """,
    "config.top": "from vllm.config.model import size as measure\nclass Top: ...\nHELD = {'size': measure}",
    "user": """
        from vllm.config import size
        from vllm.config.model import LIMIT as CAP, Model
        ONE = 1
        def default(function=size): return function()
    """,
}
HALF_LOADED = "from vllm.config import Top\nimport vllm.config.model\n"
FIRST_IMPORTS = ["vllm.user", "vllm.config.top", "vllm.config.model", "plugin"]


def with_plugin(world, code, *patches, **options):
    """The replacement module has an ordinary name, so that it can be imported first."""
    world.install(TOY)
    world.write({"site/plugin.py": code})
    world.patch(
        *({**patch, "replacement": patch["replacement"].replace(".mine", "plugin")} for patch in patches), **options
    )


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("first", FIRST_IMPORTS)
@pytest.mark.parametrize(
    "saving",
    [
        "_saved = vllm.config.model.size\ndef new(): return _saved() + '+'",
        "from vllm.config.model import size\ndef new(): return size() + '+'",
        "SAVED = {'it': vllm.config.model.size}\ndef helper(): return SAVED['it']()\ndef new(): return helper() + '+'",
        "def new(saved=vllm.config.model.size): return ''.join(saved() for _ in '1') + '+'",
        "def make(saved): return lambda: saved() + '+'\nnew = make(vllm.config.model.size)",
    ],
)
def test_every_copy_follows_and_the_saved_original_does_not(world, saving, first, late):
    with_plugin(world, HALF_LOADED + saving, entry("config.model:size", "new"), discovered=not late)
    world.run(f"""
        import {first}
        mlu_patcher.apply("patches") if {late} else None
        import plugin, vllm.user, vllm.config.top as top
        assert vllm.user.size is top.measure is vllm.config.size is vllm.config.model.size is plugin.new
        assert [plugin.new(), top.HELD["size"](), vllm.user.default()] == ["old+"] * 3
    """)


@pytest.mark.parametrize("first", FIRST_IMPORTS)
def test_a_class_whose_replacement_must_wait(world, first):
    code = HALF_LOADED + "class New(vllm.config.model.Model):\n    def run(self): return 'new'"
    with_plugin(world, code, entry("config.model:Model", "New"))
    world.run(f"""
        import {first}
        import vllm.user
        assert vllm.user.Model is vllm.config.Model and vllm.user.Model().run() == "new"
    """)


def test_a_call_during_the_import_gets_the_patch(world):
    world.install({**TOY, "config.top": "from vllm.config.model import *\nTop = size(), Model().extra()"})
    code = "def new(): return 'new'\ndef extra(self): return 'added'"
    world.patch(entry("config.model:size", "new"), entry("config.model:Model.extra", "extra", "add"), code=code)
    world.run("from vllm.config import Top\nassert Top == ('new', 'added')")


def test_a_real_cycle_is_named(world):
    world.install({**TOY, "config.top": "from vllm.config.model import size\nTop = size()"})
    world.patch(entry("config.model:size", "new"), code=HALF_LOADED + "def new(): return 'new'")
    world.run("""
        message = error_of(lambda: __import__("vllm.config"))
        assert "import cycle" in message and "set.yaml:2" in message and "vllm.config.top" in message, message
    """)


def test_a_class_replaced_after_it_was_subclassed_is_reported(world):
    world.install({**TOY, "child": "from vllm.config import Model\nclass Child(Model): ..."})
    code = "from vllm.config import Model\nclass New(Model): ..."
    world.patch(entry("config.model:Model", "New"), code=code, discovered=False)
    world.run("""
        import vllm.child
        assert "vllm.child:Child" in error_of(lambda: mlu_patcher.apply("patches"))
        assert states() == ["failed"] and vllm.config.Model.__name__ == "Model"
    """)


def test_a_late_value_follows_imports_but_never_identity(world):
    world.install(TOY)
    world.patch(entry("config.model:LIMIT", value=2), discovered=False)
    world.run("""
        import vllm.user
        with mlu_patcher.applied("patches"):
            assert (vllm.user.CAP, vllm.user.ONE) == (2, 1)
        assert vllm.user.CAP == 1
    """)


def test_scope_module_changes_one_binding(world):
    world.install(TOY)
    world.patch(entry("user:size", "new", scope="module"), code="def new(): return 'new'")
    world.run("""
        import vllm.user
        assert (vllm.user.size(), vllm.config.size(), vllm.user.default()) == ("new", "old", "old")
    """)


@pytest.mark.parametrize("first", FIRST_IMPORTS[:3])
def test_wraps_stack_in_declared_order_under_any_name(world, first):
    world.install(TOY)
    code = "\n".join(f"def {name}(original): return lambda: original() + '{name}'" for name in "abc")
    targets = ["user:size", "config.model:size", "config.top:measure"]
    world.patch(*(entry(target, name, "wrap") for target, name in zip(targets, "abc", strict=True)), code=code)
    world.run(f"""
        import {first}, vllm.user, vllm.config.top as top
        assert [vllm.user.size(), vllm.config.model.size(), top.HELD["size"]()] == ["oldabc"] * 3
    """)


def test_one_replacement_for_two_targets_comes_off_cleanly(world):
    with_plugin(
        world,
        "def new(): return 'new'",
        entry("config.model:size", "new"),
        entry("config.model:other", "new"),
        discovered=False,
    )
    world.run("""
        from plugin import new
        with mlu_patcher.applied("patches"):
            from vllm.config.model import size, other
            assert size is other is new
        assert (size(), other(), new()) == ("old", "other", "new")
    """)


def test_reload_patches_exactly_once_and_leaves_the_real_loader(world):
    world.install(TOY)
    code = "def plus(original): return lambda *args: original(*args) + '+'\ndef extra(): return 1"
    patches = [entry("config.model:size", "plus", "wrap"), entry("config:Model.run", "plus", "wrap")]
    world.patch(*patches, entry("config.model:extra", "extra", "add"), code=code)
    world.run("""
        import importlib, vllm.config.model as model, vllm.config
        for module in (vllm.config, model, vllm.config, model, vllm.config):
            importlib.reload(module)
        assert (model.size(), model.Model().run(), model.extra()) == ("old+", "old+", 1)
        assert type(model.__loader__) is type(model.__spec__.loader) is importlib.machinery.SourceFileLoader
        assert states() == ["applied"] * 3
    """)


def test_python_dash_m_on_a_target(world):
    world.install({"tool": "def main(): print('old')\nif __name__ == '__main__':\n    main()"})
    world.patch(entry("tool:main", "main"), code="import vllm.tool\ndef main(): print('new')")
    assert world.python("-m", "vllm.tool").stdout == "new\n"


def test_threads_that_import_at_once(world):
    slow = "import time\nfrom vllm.base import f\ntime.sleep(0.02)\ndef g(): return 'old'\nHELD = [f]"
    world.install({"base": "def f(): return 'old'", **{f"m{n}": slow for n in range(6)}})
    code = "import vllm.m0, vllm.m3, vllm.m5\ndef plus(original): return lambda: original() + '+'"
    world.patch(entry("base:f", "plus", "wrap"), *(entry(f"m{n}:g", "plus", "wrap") for n in range(6)), code=code)
    for _ in range(3):
        world.run("""
            import importlib
            from concurrent.futures import ThreadPoolExecutor
            def use(n):
                module = importlib.import_module(f"vllm.m{n}")
                return module.g(), module.HELD[0]()
            assert (seen := list(ThreadPoolExecutor(6).map(use, range(6)))) == [("old+", "old+")] * 6, seen
            assert states() == ["applied"] * 7
        """)


def test_a_replacement_is_only_imported_with_its_target(world):
    world.install(TOY)
    world.patch(entry("user:default", "new"), code="import not_installed")
    world.run("import vllm.config\nassert states() == ['pending']")


def test_modules_in_subfolders_with_any_name(world):
    world.install(TOY)
    world.write(
        {
            "my-set/v0.11/a.yaml": "patches: [{target: 'vllm.config.model:size', replacement: '.layers.size:size'}]",
            "my-set/v0.11/layers/size.py": "from ...words import WORD\ndef size(): return WORD",
            "my-set/words.py": "WORD = 'new'",
        }
    )
    world.run("from vllm.config import size\nassert size() == 'new'", MLU_PATCHER_PATH="my-set")
    assert world.check("my-set")[0]["status"] == "ok"


def test_an_original_saved_on_the_class_and_awaited_in_a_task(world):
    world.install({"a": "class Engine:\n    async def step(self): return 1"})
    code = """
        import asyncio
        from vllm.a import Engine
        Engine.old_step = Engine.step
        async def step(self): return await asyncio.create_task(self.old_step()) + 1
    """
    world.patch(entry("a:Engine.step", "step"), code=code)
    world.run("import asyncio, vllm.a\nassert asyncio.run(asyncio.wait_for(vllm.a.Engine().step(), 2)) == 2")


def test_a_class_method_saved_on_its_class(world):
    world.install({"a": "class Engine:\n    @classmethod\n    def size(cls): return 1"})
    code = "from vllm.a import Engine\nEngine.old_size = Engine.size\ndef size(cls): return cls.old_size() + 1"
    world.patch(entry("a:Engine.size", "size"), code=code)
    world.run("import vllm.a\nassert vllm.a.Engine.size() == 2")


def test_a_wrap_on_what_a_base_gains_in_the_same_import(world):
    world.install({"a": "class Base: ...", "b": "from vllm.a import Base\nclass Child(Base): ..."})
    code = "def m(self): return 1\ndef plus(original): return lambda self: original(self) + 1"
    world.patch(entry("a:Base.m", "m", "add"), entry("b:Child.m", "plus", "wrap"), code=code)
    world.run("from vllm.b import Base, Child\nassert (Base().m(), Child().m()) == (1, 2)")


def test_copies_made_while_the_target_was_imported(world):
    cached = "import functools\nclass P:\n    @classmethod\n    @functools.cache\n    def name(cls): ...\nNAME = P.name"
    world.install({"a": f"X = 1\nimport vllm.b\n{cached}", "b": "from vllm.a import X as Y"})
    world.patch(entry("a:X", value=2), entry("a:P.name", "name"), code="def name(cls): return 'new'")
    world.run("import vllm.a\nassert (vllm.b.Y, vllm.a.NAME()) == (2, 'new')")


STARS = {
    "a": "def f(): return 1",
    "b": "from vllm.a import *",
    "c": "from vllm.b import *",
    "listed": "from vllm.a import *\n__all__ = ['f']",
    "behind_list": "from vllm.listed import *",
    "own": "from vllm.a import *\ndef g(): return 'own'",
    "named": "from vllm.a import f",
}


@pytest.mark.parametrize("late", [False, True])
def test_an_added_name_reaches_star_imports_as_python_would_export_it(world, late):
    world.install(STARS)
    world.patch(entry("a:g", "g", "add"), entry("a:_g", "g", "add"), code="def g(): return 2", discovered=not late)
    world.run("""
        from vllm import a, b, behind_list, c, listed, named, own
        mlu_patcher.apply("patches")
        assert [module.g() for module in (a, b, c, listed, own)] == [2, 2, 2, 2, "own"]
        assert not hasattr(behind_list, "g") and not hasattr(named, "g") and not hasattr(b, "_g")
    """)


def test_an_added_name_is_taken_back_from_star_imports(world):
    world.install(STARS)
    world.patch(entry("a:g", "g", "add"), code="def g(): return 2", discovered=False)
    world.run("""
        from vllm import a, b, own
        with mlu_patcher.applied("patches"):
            from vllm import c
            assert b.g() == c.g() == 2
        assert not any(hasattr(module, "g") for module in (a, b, c))
        assert own.g() == "own"
    """)
