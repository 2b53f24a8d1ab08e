"""Unusual ways to patch: each is converted with no change in behaviour, or is listed."""

import re
from pathlib import Path

from tests.convert.test_import_idioms import HELPERS, MODULE, OBSERVE, assert_same_behaviour, convert, reasons

HEADING = "import os, sys, vllm.{0} as v\ndef new(x): return 'new'\n"
PATCHER = """
class P:
    def __init__(self): self.kept = []
    def put(self, o, n, x): self.kept.append((o, n, getattr(o, n))); setattr(o, n, x)
    def undo(self): setattr(*self.kept.pop())
p = P()
"""
ONTO = """
def onto(target):
    def decorate(donor):
        for name, member in vars(donor).items():
            if not name.startswith("__"):
                setattr(target, name, member)
    return decorate
"""
CAUGHT = "\ntry:\n    go()\nexcept RuntimeError:\n    pass"


def write_cases(world, cases):
    """Each is a module of one plugin, and patches its namesake in vLLM."""
    world.install(dict.fromkeys(cases, MODULE + "TABLE = {}\nSIZE = 1"))
    world.write({"site/plug/__init__.py": "".join(f"from . import {name}\n" for name in cases)})
    world.write({f"site/plug/{name}.py": HEADING.format(name) + code for name, code in cases.items()})
    return OBSERVE.format(start="import plug", names=list(cases))


def test_a_run_sees_a_patch_however_its_owner_gets_there(world):
    cases = {
        "queued": "Q = []\ndef later(*p): Q.append(p)\nlater(v, 'f', new)\nfor o, n, x in Q: setattr(o, n, x)",
        "held": "class P:\n    def __init__(self, t): self.t = t\n    def go(self): self.t.f = new\nP(v).go()",
        "member": "class Q:\n    target = v.C\n    @classmethod\n    def go(cls): cls.target.m = new\nQ.go()",
        "returned": "def find(): return v\nfind().f = new",
        "unpacked": "m, c = v, v.C\nm.f = new",
        "walrus": "if m := sys.modules.get('vllm.walrus'):\n    m.f = new",
        "either": "c = v.C if os.sep else v\nc.m = new",
        "listed": "[setattr(o, 'f', new) for o in (v, v.C)]",
        "renamed": "put = setattr\nput(v, 'f', new)",
        "executed": "exec('def f(x): ...', v.__dict__)",
        "entry": "def enter(t, k): t[k] = 1\nenter(v.TABLE, 'a')\nenter(v.TABLE, 'b')",
        "merged": "from vllm.merged import TABLE\nTABLE |= {'a': 1}",
        "based": "def extend(c): c.__bases__[0].m = c.m\n@extend\nclass D(v.C): m = new",
        "located": "from pydoc import locate\nlocate('vllm.located').f = new",
        "resolved": "from library import resolve_obj_by_qualname\nresolve_obj_by_qualname('vllm.resolved.C').m = new",
        "home": "import inspect\ninspect.getmodule(v.C).f = new",
        "starred": "some = [v]\nmore = [*some]\nmore[0].f = new",
        "joined": "some = [v] + []\nsome[0].f = new",
        "keyed": "some = {k: v for k in 'a'}\nsome['a'].f = new",
        "yielded": "def one(): yield v\ndef each(): yield from one()\nfor o in each(): o.f = new",
        "anonymous": "swap = lambda o: setattr(o, 'f', new)\nswap(v)",
        "keywords": "def take(**k): k['o'].f = new\ntake(o=v)",
        "table": "def fill(o): o.f = new\nfor row in [{'o': v}]: fill(**row)",
        "default": "def alter(o=v): o.f = new\nalter()",
        "mapped": "list(map(setattr, [v], ['f'], [new]))",
        "item": "import operator\noperator.setitem(v.TABLE, 'a', 1)",
        "unbound": "dict.update(v.TABLE, a=1)",
        "method": "drop = v.TABLE.pop\ndrop('a', 0)",
        "inherited": "class A:\n    def __init__(self, o): o.f = new\nclass B(A): ...\nB(v)",
        "passed": "class E:\n    def __init__(s, o): o.f = new\nclass F(E):\n    def __init__(s): super().__init__(v)",
    }
    innocent = "OURS = {'a': v.C}\nOURS['b'] = v\none = v.C()\none.x = v.SIZE\ndef g(v): v.f = 1"
    unrelated = "class U:\n    def __init__(self, o): o.f = new"
    world.write({"site/library.py": "from pydoc import locate as resolve_obj_by_qualname"})
    write_cases(world, {**cases, "innocent": innocent, "unrelated": unrelated})
    script = f"""
        import importlib, plug
        for v in (importlib.import_module("vllm." + name) for name in {list(cases)}):
            print(v.f(0), v.C.m.__name__, v.TABLE)
    """
    result, _ = assert_same_behaviour(world, script, flags=["--probe"])
    converted = {Path(site["file"]).stem for site in result["converted"]}
    assert converted | set(reasons(result)) >= set(cases) - {"method"} and "innocent" not in reasons(result)
    assert len(converted) >= 18, reasons(result)


def test_what_would_behave_differently_is_left(world):
    calls_old = "def f(x): return old(x) + '+'\n"
    cases = {
        "late": (calls_old + "def go():\n    global old\n    old = v.f\n    v.f = f\ngo()", "saves the original"),
        "tabled": ("O = {}\ndef f(x): return O[0](x)\ndef go():\n    O[0] = v.f\n    v.f = f\ngo()", "saves the"),
        "value": ("OLD = v.SIZE\nv.SIZE = 2", "saves the original"),
        "result": ("def f(x): return OLD\nOLD = v.f(1) + '+'\nv.f = f", "keeps a result"),
        "computed": ("OLD = max(v.SIZE, 0)\nv.SIZE = 2", "keeps a result"),
        "private": (
            ONTO + "@onto(v.C)\nclass D:\n    def __own(self): ...\n    def m(self, x): return self.__own()",
            "`onto`",
        ),
        "setting": ("ON = {0: False}\nif ON[0]:\n    v.f = new\nON[0] = True", "sets itself"),
        "getter": ("N = 0\ndef on(): return N\ndef up():\n    global N\n    N = 1\nif on(): v.f = new\nup()", "itself"),
        "variable": ("os.environ.update(Z='1')\nif os.getenv('Z') == '1':\n    v.f = new", "sets itself"),
        "checked": ("def need(): raise RuntimeError\ndef go():\n    need()\n    v.f = new" + CAUGHT, "no error"),
        "newer": ("try:\n    from vllm.newer import g\n    v.f = new\nexcept ImportError:\n    pass", "lacks"),
        "absent": ("try:\n    g = v.g\n    v.f = new\nexcept AttributeError:\n    pass", "no error"),
        "unbound": ("v.C.k = lambda: 'new'", "turns a classmethod"),
        "factory": ("def make(): return lambda: 'new'\nv.C.k = make()", "in place of a classmethod"),
        "bound": ("class D:\n    @classmethod\n    def k(cls): return cls.__name__\nv.C.k = D.k", "its own class"),
        "owner": ("class D(v.C): ...\nv.C = D\nv.C.m = lambda self, x: 'new'", "replaced its owner"),
        "named": ("def go():\n    def f(x): return __name__\n    v.f = f\ngo()", "`__name__`"),
        "undone": (PATCHER + "p.put(v, 'f', new)\np.undo()", "through `p.put`"),
        "beneath": ("def wrap(o): o.f = lambda x: 'old'\nwrap(v)\nwrap(v)\nv.f = new", "may patch the same"),
    }
    script = write_cases(world, {name: code for name, (code, _) in cases.items()})
    result, _ = assert_same_behaviour(world, script)
    assert result["converted"] == []
    assert [name for name, (_, words) in cases.items() if words not in reasons(result)[name]] == []


def test_what_is_converted_behaves_the_same(world):
    cases = {
        "part": "try:\n    from library import newer\n    v.f = new\nexcept ImportError:\n    pass",
        "whole": "try:\n    from library import older\n    v.f = new\nexcept ImportError:\n    pass",
        "cached": "N = None\ndef on():\n    global N\n    N = N or 1\n    return N\nif on():\n    v.f = new",
        "looped": "for name in ('f', 'g'):\n    setattr(v, name, new)\nprint(name)",
        "relative": "import importlib\nimportlib.import_module('.inner', 'plug.sub')",
        "chosen": "def few(*a): return 'few'\nv.f = few if os.sep else new",
        "made": "def make(): return lambda y: 'made'\nv.f = make()",
        "unless": "def few(*a): return 'few'\nv.f = few if os.sep else v.f",
        "surrogate": "v.SIZE = '\\ud800'",
        "spaced": "\n\nv.f = new\n\n\nLAST = 1",
    }
    script = write_cases(world, cases)
    inner = "import vllm.relative\nvllm.relative.f = lambda x: 'inner'"
    world.write({"site/library.py": "older = 1", "site/plug/sub/__init__.py": "", "site/plug/sub/inner.py": inner})
    result, _ = assert_same_behaviour(world, script)
    assert result["left"] == [] and world.read("site/plug/spaced.py").endswith("'new'\n\n\nLAST = 1\n")


def test_an_original_that_another_module_puts_back(world):
    cases = {"a": "old = v.f\nv.f = new", "b": "import vllm.a\nfrom .a import old\nvllm.a.f = old"}
    result, _ = assert_same_behaviour(world, write_cases(world, cases))
    assert "put back" in reasons(result)["b"]


def test_a_file_whose_import_is_switched_off_stays_off(world):
    write_cases(world, {"a": "v.f = new"})
    world.write({"site/plug/__init__.py": "if False:\n    from . import a"})
    assert convert(world)["converted"] == []


def test_a_linked_folder_is_read_once(world):
    write_cases(world, {"a": ""})
    world.write({"site/plug/a.py": "from .linked import b", "away/b.py": HEADING.format("a") + "v.f = new"})
    (world.root / "site/plug/linked").symlink_to(world.root / "away")
    (world.root / "site/plug/circle").symlink_to(world.root / "site/plug")
    assert [site["target"] for site in convert(world)["converted"]] == ["vllm.a:f"]
    assert "v.f" not in world.read("away/b.py")


def test_comments_stay_and_generated_modules_are_not_read_as_patches(world):
    world.install({"a": MODULE})
    code = """
        from vllm.a import (  # top
            C,  # the class
            f,  # the function
        )
        from .helpers import Eager, Graft, instead_of
        class Donor(  # first: this
            Eager, into=C  # then: that
        ):
            def extra(self): return f
        class Other(Graft[C]):
            _old = C.m
            def m(self, x): return self._old(x)
        Other.go()
        @instead_of("vllm.a.C.k")  # why
        def k(cls): ...
    """
    world.write({"site/plug/__init__.py": code, "site/plug/helpers.py": HELPERS})
    command = ("import", "site/plug", "--out", "site/plug/manifests", "--probe")
    assert "; 0 left" in world.cli(*command).stdout and "; 0 left" in world.cli(*command, "--write").stdout
    written = world.read("site/plug/__init__.py")
    assert re.findall("#.*", written) == re.findall("#.*", code)
    assert "    f,  # the function\n" in written and "class Donor:" in written


def test_many_files_that_stay_for_one_reason_share_a_line(world):
    write_cases(world, {f"m{number}": "v.SIZE += 1" for number in range(60)})
    lines = world.cli("import", "site/plug", "--out", "out").stdout.splitlines()
    assert len(lines) < 5 and "m0.py:3" in lines[1] and "and 50 more" in lines[1]


def test_a_condition_with_an_f_string_that_python_cannot_write_again(world):
    code = r"""
format = None
def go():
    gap = "\t"
    if f"{os.sep!s}{gap:>2}" == "/ \t":
        v.f = new
go()
"""
    result, seen = assert_same_behaviour(world, write_cases(world, {"a": code}))
    assert [site["target"] for site in result["converted"]] == ["vllm.a:f"] and "new" in seen
