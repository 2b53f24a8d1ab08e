"""A manifest's patch goes in at another time than its site did. Where that would show, the site is left."""

from textwrap import indent

import pytest

from tests.convert.test_import_idioms import MODULE, assert_same_behaviour, reasons
from tests.convert.test_import_unusual import HEADING

MORE = """
TABLE, ITEMS, SIZE, OTHER = {}, [], 1, 1
def h(x): return "other"
class Base:
    heirs = []
    def __init_subclass__(cls): Base.heirs.append(cls.__name__)
class D(C):
    def __p(self): return "stock"
    def p(self): return self.__p()
"""
OBSERVE = """
import importlib, os
names = ["vllm." + name for name in {names}]
for name in names if os.getenv("VLLM_FIRST") else ():
    importlib.import_module(name)
import plug
{start}
for v in map(importlib.import_module, names):
    print(v.f(0), v.h(0), v.C().m(0), v.D().p(), v.D.__base__.__name__, v.Base.heirs)
    print(v.TABLE, v.ITEMS, v.SIZE, v.OTHER, v.SIZE is v.OTHER)
"""
SETTINGS = [{}, {"VLLM_FIRST": "1"}]
LIBRARY = "def probe(): raise RuntimeError\ndef g(x): return 'library'"
FIRST = "def first(x): return 'first'\n"


def convert_cases(world, cases, files=None, start=""):
    """Each case is a module of one plugin, and patches its namesake in vLLM. `files` come on top."""
    world.install(dict.fromkeys(cases, MODULE + MORE))
    world.write({"site/library.py": LIBRARY, "site/plug/__init__.py": "".join(f"from . import {n}\n" for n in cases)})
    world.write({f"site/plug/{name}.py": HEADING.format(name) + code for name, code in cases.items()})
    world.write({f"site/plug/{name}.py": code for name, code in (files or {}).items()})
    return assert_same_behaviour(world, OBSERVE.format(names=list(cases), start=start), SETTINGS)[0]


def assert_all_left(world, cases, files=None):
    """Each case is its code, and words from the reason of one of its sites."""
    result = convert_cases(world, {name: code for name, (code, _) in cases.items()}, files)
    assert result["converted"] == []
    for name, (_, words) in cases.items():
        said = [site["reason"] for site in result["left"] if site["file"].endswith(f"/{name}.py")]
        assert any(words in reason for reason in said), (name, said)


def tried(code, error="Exception", fallback="pass"):
    return f"try:\n{indent(code, '    ')}\nexcept {error}:\n    {fallback}\n"


def called_and_caught(code):
    return f"def go():\n{indent(code, '    ')}\n    v.f = new\n" + tried("go()")


def test_a_site_after_an_error_that_is_caught(world):
    raises, unsure = "def no(): raise RuntimeError\n", "raises no error"
    cases = {
        "deep": (raises + "def need(): no()\n" + called_and_caught("need()"), unsure),
        "probed": (called_and_caught("import library\nlibrary.probe()"), unsure),
        "variable": (called_and_caught("os.environ['ABSENT']"), unsure),
        "looped": (called_and_caught("for _ in 'a': raise RuntimeError"), unsure),
        "returning": (raises + called_and_caught("if no(): return"), unsure),
        "tested": (raises + tried("if no():\n    v.f = new"), unsure),
        "computed": ("import library\n" + tried("v.f = library.probe()"), unsure),
        "lacking": (tried("v.f = v.gone", "AttributeError"), "this vLLM lacks"),
    }
    assert_all_left(world, cases)


def test_a_site_after_an_import_that_fails_and_is_caught(world):
    cases = {
        "raising": ("from . import raises", "raises no error"),
        "branch": ("if os.sep:\n    import absent", "raises no error"),
        "inner": ("from . import imports_in_branch", "raises no error"),
        "called": ("def need(): import absent\nneed()", "raises no error"),
        "newer": ("def need(): from vllm.newer import gone\nneed()", "raises no error"),
        "behind": ("from . import imports_gone", "this vLLM lacks"),
        "compiled": ("from . import _C", "the plugin's source lacks"),
        "standard": ("import winreg", "this Python lacks"),
    }
    files = {
        "raises": "raise ImportError",
        "imports_in_branch": "import os\nif os.sep:\n    import absent",
        "imports_gone": "from vllm.behind import gone",
    }
    cases = {name: (tried(f"{code}\nv.f = new", "ImportError"), words) for name, (code, words) in cases.items()}
    assert_all_left(world, cases, files)


def test_a_site_before_an_import_that_fails_and_is_caught(world):
    files = {"__init__": tried("from . import a", "ImportError")}
    assert_all_left(world, {"a": ("v.f = new\nimport absent", "goes on to import `absent`")}, files)


def test_what_cannot_fail_keeps_no_site_back(world):
    cases = {
        "logged": "import logging\nlog = logging.getLogger()\n" + called_and_caught("log.debug('Patching')"),
        "otherwise": tried("import library", "ImportError") + "else:\n    v.f = new",
        "uncaught": "def need(): assert os.sep\nneed()\nv.f = new",
    }
    result = convert_cases(world, cases)
    assert (len(result["converted"]), result["left"]) == (3, [])


def test_a_replacement_whose_name_is_bound_in_two_ways(world):
    own = "def g(x): return 'own'"
    cases = {
        "branch": f"if not os.sep:\n    from library import g\nelse:\n    {own}\nv.f = g",
        "fallback": tried("from absent import g", "ImportError", own) + "v.f = g",
        "second": tried("from .broken import g", "ImportError", "from .whole import g") + "v.f = g",
        "moved": tried("from vllm.gone import C", "ImportError", "from vllm.moved import C") + "C.m = lambda s, x: 1",
    }
    result = convert_cases(world, cases, {"broken": "import absent\ndef g(x): ...", "whole": own})
    assert (len(result["converted"]), result["left"]) == (4, [])


@pytest.mark.parametrize(
    "code",
    [
        "if not os.sep:\n    from vllm.a import C\nelse:\n    class C: ...\nC.m = new",
        "if not os.sep:\n    from vllm.a import C\nelse:\n    C = type('C', (), {})\nC.m = new",
        "import library as w\ndef go(): w.f = new\ngo()\nimport vllm.a as w",
    ],
)
def test_an_owner_whose_name_is_bound_in_two_ways(world, code):
    assert_all_left(world, {"a": (code, "the owner is computed")})


def test_a_function_whose_name_is_bound_in_two_ways(world):
    either = "import os\nif not os.sep:\n    from .a import go\nelse:\n    from .b import go\ngo()"
    cases = {"a": ("def go(): v.f = new", "use --probe"), "b": ("def go(): v.f = new", "use --probe")}
    assert_all_left(world, cases, {"__init__": either})


def test_a_value_or_a_condition_that_depends_on_the_moment(world):
    nested = "def go():\n    n = O[0]\n    def f(x): return n\n    v.f = f\ngo()"
    cases = {
        "after": ("for _ in range(1): v.SIZE = 5\nv.OTHER = v.SIZE + 1", "patches what this one reads"),
        "table": ("O = [2]\nv.SIZE = O[0]\nO[0] = 3", "sets itself"),
        "nested": (f"O = [2]\n{nested}\nO[0] = 3", "sets itself"),
        "variable": ("v.SIZE = os.getenv('X')\nos.environ['X'] = '1'", "sets itself"),
        "named": ("from .flags import on\nos.environ['Y'] = '1'\nif on(): v.f = new", "sets itself"),
        "looped": ("for k in ['ZZ']: os.environ[k] = '1'\nif os.getenv('ZZ') == '1': v.f = new", "sets itself"),
        "anew": ("from library import g\nv.SIZE = [g(0)]\nfrom .flags import g", "means something else"),
    }
    assert_all_left(world, cases, {"flags": "import os\nK = 'Y'\ndef on(): return os.getenv(K)\ndef g(x): ..."})


def test_what_is_saved_around_a_site(world):
    cases = {
        "operand": ("OLD = v.SIZE + 1\nv.SIZE = 5", "saves the original"),
        "inside": ("OLD = {0: [v.SIZE]}\nv.SIZE = 5", "saves the original"),
        "moved": ("v.h = v.f\nv.f = new", "saves the original"),
        "after": ("v.f = new\nkept = v.f", "saves the patch"),
    }
    assert_all_left(world, cases)


def test_what_a_manifest_would_read_in_another_way(world):
    module = "class M(type(v)):\n    SIZE = property(lambda self: 7)\nv.__class__ = M"
    hook = "import importlib.machinery as m\nrun = m.SourceFileLoader.exec_module\nm.SourceFileLoader.exec_module = "
    cases = {
        "named": ("v.f = lambda x: __name__", "`__name__`"),
        "tested": ("if __name__.endswith('.tested'): v.f = new", "`__name__`"),
        "shared": ("v.SIZE = v.OTHER = []", "share one new object"),
        "bases": ("v.D.__bases__ = (v.Base,)", "`__bases__`"),
        "kind": (module, "`__class__`"),
        "private": ("v.D.__p = lambda self: 'new'", "private name"),
        "hook": (hook + "lambda self, module: run(self, module)", "how Python imports"),
    }
    assert_all_left(world, cases)


def test_an_annotation_is_no_site(world):
    assert convert_cases(world, {"a": "v.SIZE: int"})["converted"] == []


def test_a_site_that_had_the_last_word_over_code_that_stays(world):
    earlier = {
        "returned": "def find(): return v\nfind().f = first",
        "computed": "for n in 'f'.split(): setattr(v, n, first)",
        "namespace": "vars(v)['f'] = first",
        "mocked": "from unittest import mock\nmock.patch('vllm.mocked.f', first).start()",
        "handed": "from unittest import mock\nmock.patch.object(v, 'f', first).start()",
        "callback": "def go(): v.f = first\nfor one in list([go]): one()",
        "decorated": "def now(f): f()\n@now\ndef go(): v.f = first",
    }
    cases = {name: f"{FIRST}{code}\nv.f = new" for name, code in earlier.items()}
    cases |= {"items": "v.ITEMS.append(1)\nv.ITEMS = [5]", "table": "v.TABLE.update(dict(a=1))\nv.TABLE['a'] = 2"}
    apart = "def locate(): return v\nlocate().h = new\nv.SIZE = 2"
    result = convert_cases(world, {**cases, "apart": apart})
    assert [site["target"] for site in result["converted"]] == ["vllm.apart:SIZE"]


@pytest.mark.parametrize(
    "earlier",
    [
        "for name in 'vllm.a'.split(): sys.modules[name].f = first",
        "for name, member in zip('vllm.a'.split(), 'f'): setattr(sys.modules[name], member, first)",
    ],
)
def test_a_site_that_had_the_last_word_over_a_computed_owner(world, earlier):
    assert_all_left(world, {"a": (f"{FIRST}{earlier}\nv.f = new", "may patch the same target first")})


@pytest.mark.parametrize(("test", "converted"), [("os.getenv('VLLM_FIRST') == '1'", 1), ("'absent' in sys.modules", 0)])
def test_a_platform_patches_only_if_its_entry_point_offers_it(world, test, converted):
    world.install({"platforms.interface": "class Platform: ..."})
    world.write({"pyproject.toml": '[project.entry-points."vllm.platform_plugins"]\nplug = "plug:register"'})
    platform = "from vllm.platforms.interface import Platform\nclass P(Platform): ...\nv.f = new"
    files = {"__init__": f"import os, sys\ndef register(): return 'plug.a.P' if {test} else None"}
    result = convert_cases(world, {"a": platform}, files, start="if plug.register(): import plug.a")
    assert (len(result["converted"]), len(result["left"])) == (converted, 1 - converted)


def test_files_that_the_plugin_picks_as_it_runs_stay_off(world):
    picking = (
        "import importlib, os\nfor name in os.getenv('PARTS', '').split(): importlib.import_module(f'plug.{name}')"
    )
    result = convert_cases(world, {"a": "v.f = new"}, {"__init__": picking, "part": "from . import a"})
    assert result["converted"] == [] and "a" in reasons(result)


def test_an_import_stays_if_vllm_notices_a_subclass_in_it(world):
    assert len(convert_cases(world, {"a": "class Ours(v.Base): ...\nv.SIZE = 2"})["converted"]) == 1


def test_an_import_stays_if_a_base_further_up_notices_a_subclass_in_it(world):
    world.write({"site/vllm/middle.py": "from vllm.a import Base\nclass Middle(Base): ..."})
    ours = "from vllm.middle import Middle\nclass Ours(Middle): ...\nv.SIZE = 2"
    assert len(convert_cases(world, {"a": ours})["converted"]) == 1


def test_a_patch_that_a_subclass_is_exempted_from_is_left(world):
    code = FIRST + "from vllm.exempt import C, D\nsaved = D.m\nC.m = lambda self, x: 'mine'\nD.m = saved\n"
    assert_all_left(world, {"exempt": (code, "puts the original back in a subclass")})


def test_a_file_that_an_unreached_one_imports_too_is_not_called_unreached(world):
    start = "import os\nif os.environ.get('ON'):\n    from . import some\n"
    result = convert_cases(world, {"some": FIRST + "v.f = first"}, {"__init__": start, "idle": "from . import some"})
    assert [site["reason"].partition(", ")[0] for site in result["left"]] == ["it runs by way of site/plug/idle.py:1"]


def test_a_name_that_vllm_has_is_no_flag(world):
    assert_all_left(world, {"a": ("if not hasattr(v, 'SIZE'):\n    v.SIZE = 2\n    v.f = new", "looks at what")})


def test_a_test_that_may_have_an_effect_stays(world):
    load = "def load(): return True\n"
    cases = {
        "early": load + "def go():\n    if not load(): return\n    v.f = new\ngo()",
        "around": load + "if load():\n    v.f = new",
        "branches": load + "if load():\n    v.f = new\nelse:\n    v.h = new",
    }
    assert convert_cases(world, {**cases, "harmless": "if os.getenv('A') == '1':\n    v.f = new"})["left"] == []
    assert all("load():" in world.read(f"site/plug/{name}.py").replace("def load", "") for name in cases)
    assert "getenv" not in world.read("site/plug/harmless.py")


@pytest.mark.parametrize("setting", ["a.SCALE = 4", "setattr(a, 'SCALE', 4)"])
def test_a_function_does_not_move_away_from_a_variable_that_another_module_sets(world, setting):
    code = "SCALE = 1\nold = v.f\ndef f(x): return old(x) * SCALE\nv.f = f"
    convert_cases(world, {"a": code}, {"__init__": f"from . import a\n{setting}"})


def test_a_package_is_asked_for_as_the_plugin_did(world):
    world.write(
        {
            "site/broken/__init__.py": "raise ImportError",
            "site/broken-1.dist-info/METADATA": "Name: broken\nVersion: 1",
            "site/broken-1.dist-info/top_level.txt": "broken",
        }
    )
    cases = {
        "imported": tried("import broken\nv.f = new", "ImportError"),
        "found": "from importlib.util import find_spec\nif find_spec('library') is not None:\n    v.f = new",
    }
    assert len(convert_cases(world, cases)["converted"]) == 2


VENDOR = "N = 0\ndef init():\n    global N\n    N = 8\ndef cores(): return N"


def test_what_a_patch_would_ask_before_the_set_up(world):
    world.write({"site/vendor.py": VENDOR})
    config = "class Config:\n    fast = False\n    def load(self): self.fast = True\nconfig = Config()\n"
    cases = {
        "value": ("import vendor\nvendor.init()\nv.SIZE = vendor.cores()", "its value uses `vendor.cores`"),
        "read": ("import vendor\nv.SIZE = vendor.N", "its value uses `vendor.N`"),
        "tested": ("import vendor\nif vendor.cores() > 1:\n    v.f = new", "its condition uses `vendor.cores`"),
        "object": (config + "config.load()\nif config.fast:\n    v.f = new", "its condition uses `config.fast`"),
    }
    assert_all_left(world, cases)


@pytest.mark.parametrize(
    ("set_up", "value", "used"),
    [
        ("os.environ.setdefault('BLOCK', '64')", "os.getenv('BLOCK')", "BLOCK"),
        ("vendor.init()", "vendor.cores()", "vendor.cores"),
    ],
)
def test_a_module_whose_top_level_relies_on_the_set_up(world, set_up, value, used):
    world.write({"site/vendor.py": VENDOR})
    start = f"import os, vendor\ndef register():\n    {set_up}\n    from . import a"
    code = f"import vendor\nN = {value}\ndef f(x): return N\nv.f = f"
    result = convert_cases(world, {"a": code}, {"__init__": start}, start="plug.register()")
    assert result["converted"] == [] and f"`{used}`" in reasons(result)["a"]


def test_a_set_up_keeps_back_no_site_that_cannot_depend_on_it(world):
    world.write({"site/vendor.py": VENDOR})
    cases = {
        "under": "import library, vendor\nif library.g(0):\n    vendor.init()\n    v.SIZE = 2",
        "plain": "v.f = new",
    }
    result = convert_cases(world, cases)
    assert (len(result["converted"]), result["left"]) == (2, [])
