"""`probe` starts a plugin as vLLM would, and reports what fails and what changes."""

import json

import pytest

PLATFORMS = """
from importlib import import_module, metadata
class Platform: ...
def __getattr__(name):
    if name != "current_platform":
        raise AttributeError(name)
    offered = [point.load()() for point in metadata.entry_points(group="vllm.platform_plugins")]
    module, _, cls = (offered[0] if offered else "vllm.platforms.Platform").rpartition(".")
    globals()[name] = getattr(import_module(module), cls)()
    return globals()[name]
"""
TOY = {
    "a": """
        from dataclasses import dataclass
        from functools import singledispatch
        from types import SimpleNamespace
        LIMIT, TABLE, ITEMS = 1, {"old": {"depth": 1}}, []
        def f(x=0): return "f"
        def register(name, value): TABLE[name] = value
        class C:
            def m(self): return "m"
        @dataclass
        class Config:
            size: int = 1
        shared = C()
        @dataclass(slots=True)
        class Slotted:
            size: int = 1
        slotted, options = Slotted(), SimpleNamespace(depth=1)
        @singledispatch
        def encode(x): ...
        def make(size, table): return lambda: (size, table)
        closed = make(1, {})
    """,
    "b": "from vllm import a\na.register('stock', 1)\na.LIMIT = 3",
    "platforms": PLATFORMS,
}
PROJECT = """
    [project.entry-points."vllm.platform_plugins"]
    chip = "plug:platform"
    [project.entry-points."vllm.general_plugins"]
    chip = "plug:register"
"""


@pytest.fixture
def toy(world):
    world.install(TOY)
    world.write({"plug/__init__.py": ""})
    return world


def probe(world, *flags, exits=0, path="plug"):
    return json.loads(world.cli("probe", path, "--format", "json", *flags, exits=exits).stdout)


def errors(result):
    return {one["name"]: one["error"] for one in result["modules"] if one["error"]}


def test_each_change_has_its_line_whatever_the_idiom(toy):
    lines = {
        "a.f = new": "vllm.a:f",
        "vars(a)['LIMIT'] = 2": "vllm.a:LIMIT",
        "mock.patch('vllm.a.C.m', new).start()": "vllm.a:C.m",
        "exec('def g(): ...', a.__dict__)": "vllm.a:g",
        "a.TABLE['old']['depth'] += 1": 'vllm.a:TABLE["old"]["depth"]',
        "a.TABLE[a.C] = 1": "vllm.a:TABLE[vllm.a:C]",
        "a.ITEMS.append(1)": "vllm.a:ITEMS",
        "a.register('ours', new)": 'vllm.a:TABLE["ours"]',
        "a.register.__defaults__ = (1,)": "vllm.a:register.__defaults__",
        "a.shared.m = new": "vllm.a:shared.m",
        "a.Config.__dataclass_fields__['size'].default = 2": 'vllm.a:Config.__dataclass_fields__["size"].default',
        "a.slotted.size = 2": "vllm.a:slotted.size",
        "a.options.depth = 2": "vllm.a:options.depth",
        "a.encode.register(int, new)": "vllm.a:encode.registry[builtins:int]",
        "a.closed.__closure__[0].cell_contents = 2": "vllm.a:closed.__closure__[0].cell_contents",
        "a.closed.__closure__[1].cell_contents[1] = 2": "vllm.a:closed.__closure__[1].cell_contents[1]",
        "del a.Config.size": "vllm.a:Config.size",
        "sys.modules['vllm.c'] = types.ModuleType('ours')": "vllm.c",
    }
    heading = "import sys, types\nfrom unittest import mock\nfrom vllm import a\ndef new(*x): ...\n"
    toy.write({"plug/patch.py": heading + "\n".join(lines)})
    changes = probe(toy)["changes"]
    assert [(one["line"], one["target"]) for one in changes] == list(enumerate(lines.values(), 5))
    assert (changes[0]["file"], changes[0]["replacement"]) == ("plug/patch.py", "plug.patch:new")
    assert [one["through"] for one in changes if one["through"]] == ["vllm.a:register"]


def test_what_vllm_does_itself_and_what_is_undone_are_no_changes(toy):
    toy.write({"plug/x.py": "import vllm.a as a, vllm.b\nold = a.f\na.f = print\na.f = old"})
    assert probe(toy)["changes"] == []


def test_a_helper_comes_with_its_callers(toy):
    toy.write({"plug/x.py": "from vllm import a\ndef put(o, n): setattr(o, n, 5)\nput(a, 'LIMIT')"})
    ((_, change),) = enumerate(probe(toy)["changes"])
    assert (change["line"], change["callers"], change["replacement"]) == (2, ["plug/x.py:3"], "5")


def test_the_order_is_vllms_and_then_the_calls_and_the_other_modules(toy):
    note = "from vllm import a; a.TABLE[{!r}] = 1\n".format
    start = f"def platform(): return 'plug.p.P'\ndef register(): {note('general')}def more(): {note('call')}"
    platform = f"{note('platform')}class P:\n    @classmethod\n    def pre_register_and_update(cls): {note('hook')}"
    toy.write({"pyproject.toml": PROJECT, "plug/__init__.py": start, "plug/p.py": platform, "plug/a.py": note("rest")})
    toy.write({"plug/__main__.py": "raise SystemExit", "plug/tests/test_it.py": "1 / 0", "script.py": "1 / 0"})
    for path in ("plug", "."):
        keys = [one["target"].split('"')[1] for one in probe(toy, "--call", "plug:more", path=path)["changes"]]
        assert keys == ["platform", "hook", "general", "call", "rest"]


def test_errors_of_entry_points_count_though_vllm_passes_over_them(toy):
    toy.write({"pyproject.toml": PROJECT, "plug/__init__.py": "def platform(): return 'plug.gone.P'"})
    assert errors(probe(toy, exits=1)).keys() == {"plug:platform", "plug:register"}


def test_failures_are_grouped_by_their_cause(toy):
    files = {
        "base": "from vllm import a\na.register('once', 1)\nfrom vllm.a import gone",
        "user": "from . import base",
        "other": "from vllm.a import gone",
        "sub/__init__": "import chip_sdk\nNAME = 1",
        "sub/fine": "",
        "sub/needs_name": "from . import NAME",
        "sub/own": "import vllm.removed",
        "exits": "import sys; sys.exit(3)",
        "unfinished": "def (",
        "whole": "",
    }
    toy.write({f"plug/{name}.py": code for name, code in files.items()})
    causes = {cause["error"].partition(":")[0] + str(cause["stub"]): cause for cause in probe(toy, exits=1)["causes"]}
    assert {key: sorted(name[5:] for name in cause["modules"]) for key, cause in causes.items()} == {
        "ImportErrorNone": ["base", "other", "user"],
        "ModuleNotFoundErrorchip_sdk": ["sub", "sub.fine", "sub.needs_name"],
        "ModuleNotFoundErrorNone": ["sub.own"],
        "SystemExitNone": ["exits"],
        "SyntaxErrorNone": ["unfinished"],
    }
    text = toy.cli("probe", "plug", exits=1).stdout
    assert "add: --stub chip_sdk\n" in text and "--> plug/base.py:3" in text and "9 of 11 modules failed" in text


def test_stand_ins_take_any_use(toy):
    code = """
        import abc, importlib.metadata, json, typing
        import chip, chip.ops.deep
        from chip.nn import Module, Other, ChipError
        from plug import _C
        from vllm import a

        class Layer(Module, Other, abc.ABC, flavour=1):
            def __init__(self):
                super().__init__(1, size=2)
                self.register_buffer("x")

        @chip.jit
        @chip.tune(configs=[chip.Config(1)])
        def kernel(x: chip.Tensor | None, y: typing.Optional[chip.Tensor[int]]): return "ran"

        major, minor = chip.capability()
        with chip.stream() as stream:
            assert chip.is_available() and chip.count() > 0 and 0 <= minor < 10 and not list(chip.devices())
        try:
            raise ChipError
        except chip.nn.ChipError:
            assert not isinstance(Layer(), chip.Tensor) and kernel(0, 0) == "ran" and _C.run() and json.chip.run()
        assert importlib.metadata.version("chip") == chip.__version__
        a.LIMIT = Layer
    """
    toy.write({"plug/x.py": code})
    result = probe(toy, "--stub", "chip", "--stub", "plug._C", "--stub", "json.chip")
    assert [one["replacement"] for one in result["changes"]] == ["plug.x:Layer"]


def test_a_crash_and_a_hang_are_results(toy):
    files = {"crashes": "import ctypes\nctypes.string_at(0)", "hangs": "import time\n\ntime.sleep(999)"}
    files |= {"leaves": "import os; os._exit(4)", "user": "from . import hangs", "z": "from vllm import a\na.LIMIT = 2"}
    toy.write({f"plug/{name}.py": code for name, code in files.items()})
    result = probe(toy, "--timeout", "3", exits=1)
    found = errors(result)
    assert "SIGSEGV" in found["plug.crashes"] and "exits with 4" in found["plug.leaves"]
    assert "hangs" in found["plug.hangs"] and found["plug.user"] == found["plug.hangs"]
    assert [cause["at"] for cause in result["causes"]][:2] == ["plug/crashes.py:2", "plug/hangs.py:3"]
    assert [one["target"] for one in result["changes"]] == ["vllm.a:LIMIT"]


def test_the_installed_vllm_and_the_plugin_stay_as_they_are(toy):
    code = f"""
        import pathlib, vllm.a
        path = pathlib.Path(vllm.a.__file__)
        path.write_text(path.read_text() + "MORE = 1")
        pathlib.Path(__file__).write_text("")
        open({str(toy.root / "site/vllm/b.py")!r}, "w")
    """
    toy.write({"plug/x.py": code})
    before = toy.snapshot()
    result = probe(toy, exits=1)
    assert [(one["target"], one["line"]) for one in result["changes"]] == [("vllm/a.py", 3)]
    assert "PermissionError" in errors(result)["plug.x"] and toy.snapshot() == before


def test_a_hook_gets_the_module_that_it_waits_for(toy):
    code = """
        import sys
        from importlib.machinery import PathFinder
        class Finder:
            def find_spec(self, name, path=None, target=None):
                if name == "vllm.a":
                    spec = PathFinder.find_spec(name, path)
                    run = spec.loader.exec_module
                    spec.loader.exec_module = lambda module: (run(module), setattr(module, "LIMIT", 9))
                    return spec
        sys.meta_path.insert(0, Finder())
    """
    toy.write({"plug/__init__.py": code})
    assert [(one["target"], one["line"]) for one in probe(toy)["changes"]] == [("vllm.a:LIMIT", 8)]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent"], "does not exist"),
        (["plug", "--stub", "a b"], "--stub takes"),
        (["plug", "--stub", "vllm"], "other than vLLM"),
        (["plug", "--call", "plug.register"], "`module:function`"),
        (["empty"], "no module here"),
    ],
)
def test_bad_arguments(toy, arguments, words):
    (toy.root / "empty").mkdir()
    assert words in toy.cli("probe", *arguments, exits=2).stderr


def test_it_needs_vllm(world):
    world.write({"plug/__init__.py": ""})
    assert "vLLM is not installed" in world.cli("probe", "plug", exits=2).stderr
