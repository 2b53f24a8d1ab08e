import json

import pytest
import yaml

TOY = {
    "a": """
        LIMIT = 1
        TABLE = {"old": 0}
        def f(x): return "f"
        def g(): return "g"
        class C:
            def m(self): return "m"
            def n(self): return "n"
            @staticmethod
            def s(): return "s"
            @property
            def p(self): return "p"
    """,
    "b": "from vllm.a import f",
}
OBSERVE = """
import vllm.a as a, vllm.b as b
c = a.C()
print(a.f(0), b.f(0), a.g(), c.m(), c.n(), c.s(), c.p, c.added(), a.LIMIT, sorted(a.TABLE), a.TABLE["lazy"]())
"""
PLUGIN = {
    "site/plug/__init__.py": "from . import second\nfrom . import first",
    "site/plug/first.py": """
        from vllm.a import C
        _before = C.m
        def m(self): return _before(self) + "1"
        C.m = m  # on top of the other
    """,
    "site/plug/second.py": """
        import vllm.a, vllm.b as other
        from vllm import a as module
        from vllm.a import C as Config, TABLE
        from mlu_patcher.compat import MluHijackObject

        _saved = module.f
        def f(x): return _saved(x) + "!"
        for owner in (vllm.a, other):
            setattr(owner, "f", f)
        def loud(original): return lambda: original().upper()
        module.g = loud(module.g)
        _m = Config.m
        def m(self): return _m(self) + "2"
        class Donor:
            def n(self): return "donated"
        def s(): return "static"
        MluHijackObject.apply_hijack(Config, Config.m, m)
        MluHijackObject.apply_hijack(Config, "added", Donor.n)
        Config.n = Donor.n
        Config.s = staticmethod(s)
        _p = Config.p
        Config.p = property(lambda self: _p.fget(self) + "roperty")
        vllm.a.LIMIT = [1, "two: 2"]
        TABLE["lazy"] = lambda: s()
        TABLE.update({"old": 1}, new=None)
    """,
}


def convert(world, *more, source="site/plug"):
    return json.loads(world.cli("import", source, "--out", "out", "--format", "json", *more).stdout)


def entries(world):
    return [
        patch
        for path in sorted((world.root / "out").glob("*.yaml"))
        for patch in yaml.safe_load(path.read_text())["patches"]
    ]


@pytest.fixture
def toy(world):
    world.install(TOY)
    world.publish("0.11.2", TOY)
    return world


def test_the_plugin_behaves_as_before(toy):
    toy.write(PLUGIN)
    by_hand = toy.run(f"import plug{OBSERVE}").stdout
    source = toy.snapshot("site")
    result = convert(toy)
    assert (len(result["converted"]), result["left"], toy.snapshot("site")) == (13, [], source)
    assert [patch["target"] for patch in entries(toy)].count("vllm.a:f") == 1
    convert(toy, "--write")
    assert "# on top of the other" in toy.read("site/plug/first.py") and "apply_hijack" not in toy.read(
        "site/plug/second.py"
    )
    for first in ("", "import plug"):
        script = f"{first}{OBSERVE}assert set(states()) == {{'applied'}}, mlu_patcher.status()"
        assert toy.run(script, MLU_PATCHER_PATH="out").stdout == by_hand
    toy.cli("check", "out")
    written = toy.snapshot()
    assert convert(toy, "--write")["converted"] == [] and toy.snapshot() == written


@pytest.mark.parametrize(
    ("condition", "guard"),
    [
        ("os.getenv('A') == 'x'", {"env": {"A": "x"}}),
        ("os.environ.get('A', '0').lower() in ('1', 'true')", {"env": {"A": True}}),
        ("not int(os.getenv('A', '0'))", {"env": {"A": False}}),
        ("os.getenv('A') == 'x' and ready()", {"env": {"A": "x"}, "when": "plug:ready"}),
        ("find_spec('chip')", {"when": ".when_find_spec_chip:holds"}),
        ("Version(vllm.__version__) >= Version('0.12')", {"vllm": ">=0.12"}),
        ("os.getenv('A', 'on') == 'on'", {"when": ".when_os_getenv_a_on_on:holds"}),
    ],
)
def test_conditions_become_guards_also_through_imports(toy, condition, guard):
    heading = "import os, vllm\nfrom importlib.util import find_spec\ndef ready(): return True\n"
    toy.write(
        {
            "site/plug/__init__.py": f"{heading}def register():\n    if {condition}:\n        import plug.patch",
            "site/plug/patch.py": "import vllm.a\nvllm.a.LIMIT = 2",
        }
    )
    convert(toy)
    assert entries(toy)[0].items() >= guard.items()


def test_a_generated_predicate_means_the_same(toy):
    toy.write({"site/plug/__init__.py": "import os, vllm.a\nif os.getenv('A', 'on') == 'on':\n    vllm.a.LIMIT = 2"})
    convert(toy, "--write")
    for value, limit in ((None, 2), ("off", 1)):
        toy.run(f"import plug, vllm.a\nassert vllm.a.LIMIT == {limit}", MLU_PATCHER_PATH="out", A=value)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("def later(): a.f = print", "function `later`"),
        ("setattr(a, name(), print)", "name is computed"),
        ("for key in keys(): a.TABLE[key] = 1", "loop"),
        ("a.TABLE.update(more())", "entries are computed"),
        ("a.LIMIT += 1", "in place"),
        ("a.Gone.m = print", "cannot be found"),
        ("a.C.saved = a.C.m", "under another name"),
        ("def h(x): ...\na.f = h\ndef h(): ...", "means something else"),
        ("import torch\ntorch.cuda = None", "not installed"),
        ("def put(o, n, f): setattr(o, n(), f)\nput(a.C, input, print)", "through `put`"),
        ("def on(o): return lambda f: setattr(o, 'm', f)\n@on(a.C)\ndef m(self): ...\nm", "through `on`"),
        ("from unittest import mock\nmock.patch('vllm.a.f', print).start()", "through `mock.patch`"),
        ("vars(a)['f'] = print", "namespace's dict"),
        ("def (", "cannot be read"),
    ],
)
def test_what_cannot_be_converted_is_listed_and_kept(toy, code, words):
    toy.write({"site/plug/__init__.py": f"from vllm import a\n{code}\n"})
    source = toy.snapshot("site")
    result = convert(toy, "--write")
    (left,) = result["left"]
    assert words in left["reason"] and left["file"] == "site/plug/__init__.py" and left["line"] >= 2
    assert (result["converted"], toy.snapshot("site")) == ([], source)


def test_clashes_and_mismatches_keep_working_and_are_pointed_out(toy):
    toy.patch({"target": "vllm.a:f", "id": "theirs", "replacement": ".mine:f"}, code="def f(x): ...")
    (toy.root / "site/loose.py").write_bytes("\ufeffimport vllm.a\r\ndef f(y): return 'é'\r\nvllm.a.f = f\r\n".encode())
    assert "ignore: signature-mismatch" in toy.cli("import", "site/loose.py", "--out", "out", "--write").stdout
    assert entries(toy)[0]["overrides"] == "patches/theirs"
    assert (toy.root / "site/loose.py").read_bytes() == "\ufeffdef f(y): return 'é'\r\n".encode()
    toy.run("import vllm.a\nassert vllm.a.f(0) == 'é'", MLU_PATCHER_PATH="patches:out")


def test_an_already_patched_flag_is_no_condition_and_a_temporary_patch_stays(toy):
    code = """
        from vllm import a
        if not getattr(a.C, "_patched", False):
            def m(self): return "new"
            a.C.m = m
            a.C._patched = True
        old = a.g
        a.g = print
        a.g = old
    """
    toy.write({"site/plug/__init__.py": code})
    assert [site["line"] for site in convert(toy, "--write")["left"]] == [5, 7, 8]
    for first in ("plug", "vllm.a"):
        toy.run(f"import {first}, vllm.a as a\nassert (a.C().m(), a.g()) == ('new', 'g')", MLU_PATCHER_PATH="out")


def test_a_second_run_for_another_vllm_covers_that_one_too(toy):
    toy.publish("0.12.0", TOY)
    toy.write({"site/plug/__init__.py": "import vllm.a\nvllm.a.LIMIT = 2"})
    convert(toy, "--vllm", "0.12.0")
    convert(toy, "--vllm", "0.11.2", "--write")
    assert [patch["vllm"] for patch in entries(toy)] == ["==0.12.0", "==0.11.2"]
