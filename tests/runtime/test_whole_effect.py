"""Ways in which vLLM reaches a target other than by its name."""

import sys

import pytest

from tests.support.world import entry


@pytest.mark.parametrize(("name", "action"), [("new", "replace"), ("cached", "replace"), ("around", "wrap")])
@pytest.mark.parametrize("target", ["kernel", "Layer.run"])
def test_a_functions_attributes_move_to_its_replacement(world, target, name, action):
    source = """
        def marked(function):
            function.takes_batches, function._torchdynamo_inline = True, function
            return function
        @marked
        def kernel(x): return 1
        class Layer:
            @marked
            def run(x): return 1
    """
    code = "import functools\ndef new(x): return 2\ncached = functools.cache(new)\ndef around(_): return lambda x: 2"
    world.install({"a": source})
    world.patch(entry(f"a:{target}", name, action), code=code)
    world.run(f"""
        import pickle, sys, vllm.a
        function = vllm.a.{target}
        assert function(0) == 2 and function.takes_batches and not hasattr(function, "_torchdynamo_inline")
        assert not hasattr(sys.modules["mlu_patcher._sets.patches.mine"].new, "takes_batches")
        assert {name == "cached"} or pickle.loads(pickle.dumps(function)) is function
    """)


def test_a_class_in_a_union_or_an_annotation_follows(world):
    source = """
        import typing
        class Text: pass
        class Image: pass
        Input = Text | Image
        Maybe = typing.Optional[Text]
        Batch = dict[str, typing.List[Text | None]]
        Noted = typing.Annotated[Text, "note"]
        class Message:
            part: Text
    """
    world.install({"a": source, "user": "from vllm.a import Input\nKINDS = {'any': (Input,)}"})
    world.patch(entry("a:Text", "Text"), code="class Text: pass", discovered=False)
    world.run("""
        import typing, vllm.a as a, vllm.user as user
        def follows():
            assert isinstance(a.Text(), a.Input) and isinstance(a.Text(), user.KINDS["any"]) and user.Input == a.Input
            assert (a.Maybe, a.Noted) == (typing.Optional[a.Text], typing.Annotated[a.Text, "note"])
            assert a.Batch == dict[str, typing.List[a.Text | None]]
            assert typing.get_type_hints(a.Message)["part"] is a.Text
        with mlu_patcher.applied("patches"):
            assert a.Text.__module__ != "vllm.a"
            follows()
        follows()
    """)


def test_a_wrap_of_an_inherited_static_method_is_refused_once_it_would_bypass_a_mixin(world):
    source = """
        class Base:
            @staticmethod
            def name(): return "base"
        class Child(Base): pass
        class Mixin(Base):
            @staticmethod
            def name(): return "mixin"
    """
    world.install({"a": source, "later": ""})
    world.patch(*[entry("a:Child.name", "more", "wrap")] * 2, code="def more(f): return lambda: f() + '+'")
    world.run("""
        from vllm.a import Base, Child, Mixin
        class MixinFirst(Mixin, Child): pass
        assert (Base.name(), Child.name(), MixinFirst.name(), states()) == ("base", "base++", "mixin", ["applied"] * 2)
        class Mixed(Child, Mixin): pass
        assert "for `Mixed` the original would not be `Mixin`'s" in error_of(lambda: __import__("vllm.later"))
    """)


def test_an_original_in_another_packages_table_names_the_patch_when_it_recurses(world):
    world.install({"a": "def f(x): return x + 1\ndef depth(): return depth()"})
    world.write({"site/operators.py": "TABLE = {}"})
    code = "import operators\nfrom vllm import a\noperators.TABLE['f'] = a.f\ndef f(x): return operators.TABLE['f'](x)"
    world.patch(entry("a:f", "f"), code=code)
    world.run("""
        import vllm.a
        message = error_of(lambda: vllm.a.f(1))
        assert "set.yaml:2" in message and "action: wrap" in message
    """)
    code = (
        "import operators\ndef wrap(f):\n    operators.TABLE['f'] = f\n    return lambda x: operators.TABLE['f'](x) * 2"
    )
    world.patch(entry("a:f", "wrap", "wrap"), code=code)
    world.run("import vllm.a\nassert vllm.a.f(1) == 4")


def test_a_replacements_own_recursion_error_stays_what_it_is(world):
    world.install({"a": "def f(): ...\nHELD = (lambda it: lambda: it())(f)"})
    world.patch(entry("a:f", "f"), code="def f(): return f()")
    assert world.python("-c", "import vllm.a; vllm.a.HELD()").stderr.splitlines()[-1].startswith("RecursionError")


@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports")
@pytest.mark.parametrize("module", ["a", "user"])
def test_an_original_that_is_imported_lazily(world, module):
    world.install({"a": "def f(x): return x", "user": "from vllm.a import f"})
    world.patch(
        entry("a:f", "f"), code=f"lazy from vllm.{module} import f as original\ndef f(x): return original(x) + 1"
    )
    world.run("import vllm.a\nassert vllm.a.f(1) == 2")


def test_a_late_value_reaches_an_installed_package_under_another_name(world):
    world.install({"a": "LIMIT = 1"})
    world.write({"site/plugin.py": "from vllm.a import LIMIT as MOST\nOWN = 1"})
    world.patch(entry("a:LIMIT", value=2), discovered=False)
    world.run("""
        import os, sys, plugin
        sys.prefix = os.path.abspath("site")
        mlu_patcher.apply("patches")
        assert (plugin.MOST, plugin.OWN) == (2, 1)
    """)


def test_a_fork_server_that_has_started_follows_its_parent(world):
    world.install({"a": "LIMIT = 1"})
    world.patch(entry("a:LIMIT", value=2), discovered=False)
    world.run("""
        import multiprocessing
        def limit():
            import vllm.a
            return vllm.a.LIMIT
        def in_child():
            with context.Pool(1) as pool:
                return pool.apply(limit)
        if __name__ == "__main__":
            context = multiprocessing.get_context("forkserver")
            context.set_forkserver_preload(["vllm.a"])
            with context.Pool(1) as earlier:
                with mlu_patcher.applied("patches"):
                    assert (in_child(), earlier.apply(limit)) == (2, 1)
                    with mlu_patcher.disabled():
                        assert in_child() == 1
                assert in_child() == 1
    """)
