"""`import --probe` converts what a run has seen, keeps its conditions, and writes only what a second run confirms."""

import pytest

from tests.convert.test_import import entries
from tests.convert.test_import_idioms import MODULE, OBSERVE, assert_same_behaviour, convert, reasons
from tests.convert.test_import_unusual import HEADING

PUT = "def put(o, n, x): setattr(o, n, x)\n"
QUEUE = "Q = []\ndef later(*one): Q.append(one)\ndef drain():\n    for o, n, x in Q: setattr(o, n, x)\n"
SETTINGS = [{"ON": "1"}, {}, {"ON": "1", "OTHER": "1"}]


def convert_cases(world, cases, files=None, vllm="", flags=()):
    """Each case is a module of one plugin, and patches its namesake in vLLM."""
    world.install(dict.fromkeys(cases, MODULE + vllm))
    world.write({"site/plug/__init__.py": "".join(f"from . import {name}\n" for name in cases)})
    world.write({f"site/plug/{name}.py": HEADING.format(name) + code for name, code in cases.items()})
    world.write(files or {})
    script = OBSERVE.format(start="import plug", names=list(cases))
    result, _ = assert_same_behaviour(world, script, SETTINGS, flags=["--probe", *flags])
    return {site["target"].split(".")[1].partition(":")[0] for site in result["converted"]}, reasons(result)


def test_a_site_under_a_condition_stays_conditional(world):
    lazy = "import os\nALL = {'ON': lambda: os.getenv('ON')}\ndef __getattr__(name): return ALL[name]()"
    cases = {
        "around": PUT + "if os.getenv('ON') == '1':\n    put(v, 'f', new)",
        "inside": "def put(o, x):\n    if os.getenv('ON'): setattr(o, 'f', x)\nput(v, new)",
        "early": PUT + "def go():\n    if not os.getenv('ON'): return\n    put(v, 'f', new)\ngo()",
        "variable": PUT + "ON = bool(os.getenv('ON'))\nif ON:\n    put(v, 'f', new)",
        "served": PUT + "from . import settings\nif settings.ON:\n    put(v, 'f', new)",
        "queued": QUEUE + "if os.getenv('ON'): later(v, 'f', new)\n"
        "if os.getenv('OTHER'): later(v.C, 'm', lambda s, x: 'other')\ndrain()",
    }
    converted, left = convert_cases(world, cases, {"site/plug/settings.py": lazy})
    assert converted == set(cases), left
    assert all("env" in entry or "when" in entry for entry in entries(world))


def test_a_condition_that_no_guard_can_keep_leaves_the_site(world):
    cases = {
        "argument": "def put(o, x, on):\n    if on: setattr(o, 'f', x)\nput(v, new, os.getenv('ON'))",
        "looped": PUT + "for _ in os.getenv('ON', ''): put(v, 'f', new)",
        "method": "class P:\n    def __init__(self): self.on = os.getenv('ON')\n"
        "    def go(self):\n        if self.on: v.f = new\nP().go()",
        "caught": PUT + "def need(): assert os.getenv('ON')\ndef go():\n    need()\n    put(v, 'f', new)\n"
        "try:\n    go()\nexcept AssertionError:\n    pass",
        "captured": "def make(o):\n    on = os.getenv('ON')\n    def f(x): return on\n    o.f = f\nmake(v)",
        "table": "T = {'f': new} if os.getenv('ON') else {}\nfor n, x in T.items(): setattr(v, n, x)",
        "twice": "def go(o): o.f = new\nif os.getenv('ON'): go(v)\nif os.getenv('OTHER'): go(v.C)",
    }
    converted, left = convert_cases(world, cases)
    assert (converted, set(left)) == (set(), set(cases))


def test_a_choice_that_another_run_could_make_otherwise_leaves_the_site(world):
    other, on = PUT + "def other(x): return 'other'\n", "os.getenv('ON')"
    cases = {
        "imported": f"if {on}: from .fast import impl\nelse: from .slow import impl\nput(v, 'f', impl)",
        "fallback": "try: from .fast import impl\nexcept ImportError: from .slow import impl\nput(v, 'f', impl)",
        "ternary": f"impl = new if {on} else other\nput(v, 'f', impl)",
        "returned": f"def choose(): return new if {on} else other\nput(v, 'f', choose())",
        "named": f"put(v, 'f' if {on} else 'g', new)",
        "owner": f"o = v if {on} else v.C\no.f = new",
        "short": f"{on} and put(v, 'f', new)",
        "dispatch": f"def go(): put(v, 'f', new)\n{{'1': go}}.get({on}, int)()",
        "wrapped": f"def set(o, x):\n    if not {on}: x = other\n    setattr(o, 'f', x)\nset(v, new)",
        "branch": f"def set(o, n, x):\n    if {on}: setattr(o, n, x)\n    else: o.g = x\nset(v, 'f', new)",
        "registers": "import atexit\ndef set(o, n, x): atexit.register(int); setattr(o, n, x)\nset(v, 'f', new)",
        "filled": "P = ['f']\nfor n in os.getenv('OTHER', ''): P.append(n)\nfor n in P: put(v, n, new)",
        "member": f"class D:\n    if {on}:\n        def m(self, x): return 'new'\n"
        "def graft(c, o):\n    for n in {'m'} & vars(c).keys(): setattr(o, n, vars(c)[n])\ngraft(D, v.C)",
        "counted": "def go():\n    n = 0\n    def k(): nonlocal n; n += 1\n    def f(x): return n\n    v.f = f\ngo()",
    }
    files = {f"site/plug/{name}.py": f"def impl(x): return {name!r}" for name in ("fast", "slow")}
    converted, left = convert_cases(world, {name: other + code for name, code in cases.items()}, files)
    assert (converted, set(left)) == (set(), set(cases))


def test_a_closure_moves_with_what_it_has_captured(world):
    code = """
class Patch:
    def __init__(self, tag): self.tag = tag
    def mark(self, function): function.marked = True
    def apply(self, module):
        cls, seen, patch = module.C, [], self
        original = cls.m
        def m(self, x):
            seen.append(x)
            return f"{original(self, x)}+{patch.tag}{len(seen)}{cls.__name__}"
        self.mark(m)
        cls.m = m
        def f(x): return len(seen)
        module.f = f
Patch("tag").apply(sys.modules["vllm.a"])
"""
    assert convert_cases(world, {"a": code}) == ({"a"}, {})
    assert [entry.get("action") for entry in entries(world)] == ["wrap", None]
    assert "def m(" not in world.read("site/plug/a.py")


def test_a_change_in_a_closure_of_vllms_is_listed_and_not_lost(world):
    closure = "\ndef make(size):\n    return lambda: size\ng = make(1)"
    cases = {
        "alone": "v.g.__closure__[0].cell_contents = 2",
        "beside": "def put(o, x):\n    o.f = x\n    o.g.__closure__[0].cell_contents = 2\nput(v, new)",
    }
    _, left = convert_cases(world, cases, vllm=closure)
    assert set(left) == set(cases)
    assert world.run("import plug, vllm; print(vllm.alone.g(), vllm.beside.g())").stdout.split() == ["2", "2"]


def test_a_loop_over_loaded_modules(world):
    code = "import vllm.user\nold = v.f\nfor module in list(sys.modules.values()):\n"
    code += "    if vars(module).get('f') is old and module.__name__.startswith('vllm'): module.f = new"
    assert convert_cases(world, {"a": code}, {"site/vllm/user.py": "from vllm.a import f"}) == ({"a"}, {})
    assert [entry["target"] for entry in entries(world)] == ["vllm.a:f"]


def test_an_original_that_is_kept_on_its_class(world):
    code = (
        "def go(c):\n    c.old_k = c.k\n    @classmethod\n    def k(cls): return c.old_k() + '+'\n    c.k = k\ngo(v.C)"
    )
    assert convert_cases(world, {"a": code}) == ({"a"}, {})


def test_what_would_leave_vllm_in_another_state_is_taken_back(world):
    cases = {
        "plain": PUT + "put(v, 'f', new)",
        "imported": PUT + "import vllm.user\nput(v, 'f', new)",
        "noted": "OLD = {}\ndef put(o, n, x): OLD[n] = getattr(o, n); setattr(o, n, x)\n"
        "def f(x): return OLD['f'](x) + '+'\nput(v, 'f', f)",
    }
    converted, left = convert_cases(world, cases, {"site/vllm/user.py": "from vllm.imported import f"})
    assert converted == {"plain"} and "`vllm.user:f` would be" in left["imported"] and "OLD" in left["noted"]


def patch_class(name, target):
    return f"class {name}:\n    old = v.{target}.m\n    def m(self, x): return {name}.old(self, x) + '{name}'\n"


def test_a_patch_class_whose_saved_original_would_change_is_taken_back(world):
    first = "def graft(patch, cls):\n    for name in ['m']: setattr(cls, name, vars(patch)[name])\n" + patch_class(
        "A", "C"
    )
    cases = {
        "inherited": first + patch_class("B", "Child") + "graft(A, v.C)\ngraft(B, v.Child)",
        "stacked": first + "graft(A, v.C)\n" + patch_class("B", "C") + "graft(B, v.C)",
    }
    _, left = convert_cases(world, cases, vllm="\nclass Child(C): pass")
    assert [entry["target"] for entry in entries(world)] == ["vllm.inherited:C.m"]
    assert "B.old" in left["inherited"] and "stacked" in left


def test_a_helper_that_changes_another_package_keeps_its_call(world):
    put = "def put(o, n, x):\n    setattr(o, n, x)\n    {}\nput(v, 'f', new)"
    cases = {
        "assigns": "import string\n" + put.format("string.NOTED = True"),
        "calls": "import logging\n" + put.format("logging.disable(30)"),
        "further": "from warnings import simplefilter\ndef quiet(): simplefilter('ignore')\n" + put.format("quiet()"),
    }
    converted, left = convert_cases(world, cases)
    assert converted == set() and all("which would be lost" in left[name] for name in cases if name != "assigns")


def test_a_change_in_another_package_keeps_the_call_however_it_is_reached(world):
    put = "import importlib, lib\ndef put(o, n, x):\n    setattr(o, n, x)\n    {}\nput(v, 'f', new)"
    cases = {
        "alias": put.format("t = lib; t.ALIAS = 1"),
        "by_name": put.format("m = importlib.import_module('lib.late'); m.X = 1"),
        "chained": put.format("importlib.import_module('string').CHAINED = 1"),
        "table": put.format("t = lib.TABLE; t.update(a=1)"),
        "member": put.format("c = lib.Tensor; setattr(c, 'chip', 1)"),
        "setter": put.format("c = lib.flags; c.fast = True"),
        "called": put.format("t = lib; t.set_threads(1)"),
        "standing_in": put.format("import chip; t = chip; t.X = 1"),
        "handed": "import lib\ndef put(x, *all):\n    for o in all: setattr(o, 'f', x)\nput(new, v, lib)",
        "private": put.format("notes = []; notes.append(n); import re; found = re.match(n, n)"),
    }
    library = "import os\nTABLE = {}\nclass Tensor: ...\ndef set_threads(n): os.umask(0o22)\n"
    library += "class Flags:\n    def __setattr__(self, name, value): set_threads(value)\nflags = Flags()"
    files = {"site/lib/__init__.py": library, "site/lib/late.py": "", "site/chip.py": ""}
    converted, left = convert_cases(world, cases, files, flags=["--stub", "chip"])
    assert converted == {"private"} and "it also changes `lib:f`" in left["handed"]


def test_a_site_that_has_not_run_reaches_no_further_than_it_would(world):
    world.install({"a": MODULE, "b": "from vllm.a import f"})
    world.write({"site/plug/__init__.py": "import vllm.b\n" + HEADING.format("a") + "if os.getenv('ON'): v.f = new"})
    assert "`vllm.b` has imported the original" in reasons(convert(world, "site/plug", "--probe"))["__init__"]


def test_a_module_of_vllms_that_could_no_longer_be_imported_is_a_difference(world):
    world.install({"a": "SIZE = 1", "b": "from vllm import a\nassert a.SIZE == 1"})
    world.write({"site/plug/__init__.py": "import vllm.a, vllm.b\nvllm.a.SIZE = 2"})
    refusal = world.cli("import", "site/plug", "--out", "out", "--probe", "--write", exits=1).stderr
    assert "`vllm.b` would fail with AssertionError" in refusal and not (world.root / "out").exists()


def test_a_lazy_module_that_keeps_its_importers_variables_makes_no_difference(world):
    lazy = "\nclass Lazy:\n    def __init__(self, scope): self.scope = scope\nlazy = Lazy(globals())"
    assert convert_cases(world, {"a": PUT + "put(v, 'f', new)"}, vllm=lazy) == ({"a"}, {})
    assert "scope" not in entries(world)[0]


def test_a_stack_that_vllm_records_makes_no_difference(world):
    recording = "\nimport traceback\nSTACK = traceback.format_stack()"
    assert convert_cases(world, {"a": PUT + "put(v, 'f', new)"}, vllm=recording) == ({"a"}, {})


def test_a_site_in_the_else_of_a_test_of_its_own_absence(world):
    assert convert_cases(world, {"a": "if not hasattr(v, 'f'):\n    pass\nelse:\n    v.f = new"}) == ({"a"}, {})
    assert entries(world)[0]["ignore"] == ["target-missing"]


def test_a_difference_that_no_site_explains_writes_nothing(world):
    world.install({"a": MODULE + "SIZE = 1", "b": "from vllm import a\nDOUBLE = a.SIZE * 2"})
    world.write({"site/plug/__init__.py": "import vllm.a, vllm.b\nvllm.a.SIZE = 2"})
    before = world.snapshot()
    refusal = world.cli("import", "site/plug", "--out", "out", "--probe", "--write", exits=1).stderr
    assert "`vllm.b:DOUBLE` would be 4, and not 2" in refusal and world.snapshot() == before


def test_a_plugin_that_does_not_start_is_not_converted(world):
    world.install({"a": MODULE})
    world.write({"site/plug/__init__.py": "import chip, vllm.a\nvllm.a.SIZE = 2"})
    command = ("import", "site/plug", "--out", "out", "--probe")
    assert "--stub chip" in world.cli(*command, exits=1).stderr and not (world.root / "out").exists()
    source = world.snapshot("site")
    assert "1 patch" in world.cli(*command, "--stub", "chip").stdout and world.snapshot("site") == source


def test_a_file_that_the_start_does_not_import_is_converted_once_it_is_named(world):
    world.install({"a": MODULE})
    world.write({"site/plug/__init__.py": "import vllm.a\nvllm.a.X = 1"})
    world.write({"site/plug/late.py": HEADING.format("a") + PUT + "put(v, 'f', new)"})
    assert "name it as a SOURCE" in world.cli("import", "site/plug", "--out", "one", "--probe").stdout
    assert "; 0 left" in world.cli("import", "site/plug", "site/plug/late.py", "--out", "two", "--probe").stdout


@pytest.mark.parametrize(
    ("flags", "words"),
    [(["--stub", "x"], "are for --probe"), (["--probe", "--vllm", "0.12.0"], "runs on the installed vLLM 0.11.2")],
)
def test_bad_arguments(world, flags, words):
    world.install({"a": MODULE})
    world.publish("0.12.0", {"a": MODULE})
    world.write({"site/plug/__init__.py": ""})
    assert words in world.cli("import", "site/plug", "--out", "out", *flags, exits=2).stderr
