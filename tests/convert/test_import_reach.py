"""Without a run, a patch reaches no further than its assignment did, and no site that stays runs at another time."""

import json

import pytest

from tests.convert.test_import import entries
from tests.convert.test_import_idioms import MODULE, assert_same_behaviour, convert, reasons

F = "def f(x): return 'stock'\n"
NEW = "from vllm import a\ndef new(*x): return 'new'\n"
PROJECT = '[project.entry-points."vllm.general_plugins"]\nplug = "plug:register"'


@pytest.mark.parametrize(
    ("vllm", "site", "observed"),
    [
        (F + "g = f", "a.f = new", "a.g(0)"),
        (F + "TABLE = {'f': f}", "a.f = new", "a.TABLE['f'](0)"),
        (F + "def g(h=f): return h(0)", "a.f = new", "a.g()"),
        ("ALL = []\ndef noted(f): ALL.append(f); return f\n@noted\n" + F, "a.f = new", "a.ALL[0](0)"),
        ("class C:\n    def m(self): return 'stock'\n    n = m", "a.C.m = new", "a.C().n()"),
    ],
)
def test_other_holders_in_the_module_keep_the_original(world, vllm, site, observed):
    world.install({"a": vllm})
    world.write({"site/plug/__init__.py": NEW + site})
    result, seen = assert_same_behaviour(world, f"import plug\nfrom vllm import a\nprint({observed})")
    assert (seen, result["left"], entries(world)[0]["scope"]) == ("stock\n", [], "module")


@pytest.mark.parametrize("importing", ["import vllm.b", "import vllm.c", "from . import helper"])
def test_a_module_that_has_imported_the_original_keeps_it(world, importing):
    world.install({"a": F, "b": "from .a import f", "c": "import vllm.b"})
    world.write({"site/plug/__init__.py": f"{importing}\n{NEW}a.f = new", "site/plug/helper.py": "import vllm.b"})
    assert "`vllm.b` has imported the original" in reasons(convert(world))["__init__"]


def test_a_module_that_may_import_it_later_is_named(world):
    world.install({"a": F, "b": "from vllm.a import f"})
    world.write({"site/plug/__init__.py": NEW + "a.f = new"})
    result, _ = assert_same_behaviour(world, "import plug, vllm.b\nprint(vllm.b.f(0))")
    assert "`vllm.b` gets it too" in result["converted"][0]["remarks"][0]


def test_a_field_keeps_its_default(world):
    world.install({"a": "import dataclasses\n@dataclasses.dataclass\nclass C:\n    n: int = 1\nclass D(C): ..."})
    world.write({"site/plug/__init__.py": "from vllm import a\na.C.n = 5\na.D.n = 6"})
    assert [("field's default" in site["reason"]) for site in convert(world)["left"]] == [True, True]


@pytest.mark.parametrize(("more", "converted"), [("", 1), ("def also(): return SIZE\n", 0), ("KEPT = [size]\n", 0)])
def test_a_replacement_leaves_a_package_with_a_site_that_stays(world, more, converted):
    world.install({"a": F + "def size(): return 1"})
    files = {
        "__init__": "import os\ndef register():\n    os.environ['READY'] = '1'\n    import plug.patch",
        "patch/__init__": "from . import blocks, sizes",
        "patch/blocks": NEW + "import os\nif os.environ.get('READY'):\n    a.f = new",
        "patch/sizes": "import logging, vllm.a\nlog = logging.getLogger(__name__)\nSIZE = 2\n"
        f"def size(): return SIZE, log.name\n{more}vllm.a.size = size",
    }
    world.write({"pyproject.toml": PROJECT, **{f"site/plug/{name}.py": code for name, code in files.items()}})
    script = "import vllm.a as a, plug\nplug.register()\nprint(a.size(), a.f(0))"
    result, _ = assert_same_behaviour(world, script)
    assert len(result["converted"]) == converted and (converted or "ahead of its turn" in reasons(result)["sizes"])


@pytest.mark.parametrize("saving", ["import vllm.a\nold = vllm.a.f\n", "import vllm.a\nfrom vllm.a import f as old\n"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_function_around_the_original_becomes_a_wrap_that_rebase_carries(world, saving, is_nested):
    world.install({"a": F})
    for version, body in (("0.11.2", F), ("0.12.0", F.replace("stock", "later")), ("0.13.0", F.replace("x", "x, y=1"))):
        world.publish(version, {"a": body})
    code = saving + "def f(x): return old(x) + MARK\nvllm.a.f = f\n"
    code = "def go():\n" + "".join(f"    {line}\n" for line in code.splitlines()) + "go()" if is_nested else code
    world.write({"site/plug/__init__.py": "MARK = '!'\n" + code})
    assert assert_same_behaviour(world, "import plug, vllm.a\nprint(vllm.a.f(0))")[1] == "stock!\n"
    assert entries(world)[0]["action"] == "wrap" and "def f" not in world.read("site/plug/__init__.py")
    for version, verdict, exits in (("0.12.0", "widened", 0), ("0.13.0", "manual", 1)):
        outcome = json.loads(world.cli("rebase", "out", "--to", version, "--format", "json", exits=exits).stdout)
        assert outcome["patches"][0]["verdict"] == verdict


def test_a_function_whose_original_is_used_elsewhere_stays_a_replacement(world):
    world.install({"a": F})
    code = "import vllm.a\nold = vllm.a.f\ndef f(x): return old(x) + '!'\ndef plain(): return old(0)\nvllm.a.f = f"
    world.write({"site/plug/__init__.py": code})
    assert_same_behaviour(world, "import plug, vllm.a\nprint(vllm.a.f(0), plug.plain())")
    assert "action" not in entries(world)[0]


def test_a_doubtful_last_line_of_a_function_does_not_run_with_its_module(world):
    world.install({"a": F + "class C:\n    def step(self): ..."})
    code = NEW + "def later(layer):\n    layer.method.step = new\na.f = new"
    world.write({"site/plug/__init__.py": "", "site/plug/patch.py": code})
    assert [one["target"] for one in convert(world, "site/plug", "site/plug/patch.py")["converted"]] == ["vllm.a:f"]
    assert entries(world)[0]["replacement"] == "plug.patch:new"


def test_a_second_run_adds_the_same_replacement_under_another_condition(world):
    world.install({"a": F})
    for name in "AB":
        world.write({"site/plug/__init__.py": f"{NEW}import os\nif os.getenv('{name}') == '1':\n    a.f = new"})
        convert(world)
    for name in "AB":
        assert world.run("import vllm.a\nprint(vllm.a.f(0))", MLU_PATCHER_PATH="out", **{name: "1"}).stdout == "new\n"


@pytest.mark.parametrize("source", ["src/shop", "src", "."])
def test_packages_need_no_init_file(world, source):
    world.install({"a": MODULE})
    code = "from shop.serving.ours import new\ndef install():\n    import vllm.a\n    vllm.a.f = new"
    files = {"src/shop/serving/fixes.py": code, "src/shop/serving/ours.py": "def new(x): ..."}
    files["pyproject.toml"] = PROJECT.replace("plug:register", "shop.serving.fixes:install")
    world.write({f"project/{name}": text for name, text in files.items()})
    assert convert(world, f"project/{source}")["left"] == []
    assert entries(world)[0]["replacement"] == "shop.serving.ours:new"
