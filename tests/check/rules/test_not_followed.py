"""Patches that source does not show are listed, and fail `--strict` until they are accepted."""

import json

import pytest

from tests.support.upgrade import NEW, OLD, RELEASES, check_as_marked

VLLM = "class Runner:\n    def shape(self): ...\ndef helper(): ..."
MARK = "# -> warning not-followed"
HIDDEN = {
    "a patch class with strings": f"""
        class Fix: ...
        class ShapeFix(Fix):  {MARK}
            module = "vllm.m"
            def apply(self, loaded):
                def shape(self): ...
                getattr(loaded, "Runner").shape = shape
    """,
    "a patch class with brackets": f"""
        from vllm.m import Runner
        class Patch:
            @classmethod
            def apply(cls):
                for name, value in vars(cls).items():
                    setattr(cls.target, name, value)
        class RunnerPatch(Patch[Runner]):  {MARK}
            def shape(self): ...
    """,
    "a helper": f"""
        from vllm.m import Runner
        def patch(owner, name):
            return lambda function: setattr(owner, name, function)
        @patch(Runner, "shape")  {MARK}
        def shape(self): ...
    """,
    "computed names": f"""
        import importlib, vllm.m
        for name in NAMES:
            setattr(vllm.m, name, None)  {MARK}
        def apply(module, name):
            setattr(importlib.import_module(module), name, None)  {MARK}
    """,
    "an object of no known class": f"""
        def shape(self): ...
        def adopt(runner):
            runner.shape = shape  {MARK}
    """,
    "a loop over classes": f"""
        from vllm.m import Runner
        for cls in [Runner]:
            cls.shape = lambda self: 1  {MARK}
    """,
    "a library's patch class and helper": f"""
        import wrapt
        from library import Patch
        from vllm.m import Runner
        class Own(Patch[Runner]): ...  {MARK}
        wrapt.wrap_function_wrapper("vllm.m", "helper", print)  {MARK}
    """,
    "a rewrite": f"""
        from importlib.util import find_spec
        from pathlib import Path
        def apply():
            file = Path(find_spec("vllm").origin)
            file.write_text(file.read_text().replace("a", "b"))  {MARK}
    """,
    "source for exec": f"""
        import inspect
        from vllm.m import Runner
        exec(inspect.getsource(Runner.shape).replace("a", "b"))  {MARK}
    """,
    "an import hook": f"""
        import sys
        sys.meta_path.insert(0, Finder("vllm"))  {MARK}
    """,
}


@pytest.mark.parametrize("kind", HIDDEN)
def test_it_has_a_place_and_is_counted_until_it_is_accepted(world, kind):
    check_as_marked(world, VLLM, VLLM, HIDDEN[kind])
    assert "not followed." in world.cli("check", "plug", *RELEASES, "--strict", exits=1).stdout
    world.cli("check", "plug", *RELEASES, "--accept")
    assert "not followed; " in world.cli("check", "plug", "--vllm", NEW, "--strict").stdout


@pytest.mark.parametrize("kind", ["a patch class with strings", "a rewrite"])
def test_import_lists_it_too(world, kind):
    check_as_marked(world, VLLM, VLLM, HIDDEN[kind])
    done = world.python("-m", "mlu_patcher", "import", "plug", "--out", "out", "--vllm", OLD, "--format", "json")
    assert {one["file"] for one in json.loads(done.stdout)["left"]} == {"plug/a.py"}


def test_ordinary_code_is_not_listed(world):
    plugin = """
        from pathlib import Path
        from vllm.m import Runner
        def convert(x): ...
        class Own:
            def shape(self): ...
        def work(layer, own: Own, values):
            layer.shape = convert(layer.shape)
            layer.callback = convert
            own.shape = convert
            for name, value in values.items():
                setattr(layer, name, value)
            Path("log").write_text("vllm")
    """
    check_as_marked(world, VLLM, VLLM, plugin)
