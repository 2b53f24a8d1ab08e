import json
from textwrap import indent

import pytest

from tests.support.world import codes, entry

BODY = """
    total = sum(item.weight * item.count for item in items if item.enabled)
    if total > limit:
        raise OverflowError("too heavy for this carrier")
    return total // max(len(items), 1)
"""
METHOD_BODY = BODY.replace("\n    ", "\n        ")
WEIGH = f"def weigh(items, limit):{BODY}"
MINE = "def weigh(items, limit): ..."


def after_upgrade(world, new, *patches, old=None, code=MINE, **top):
    world.publish("0.11.2", old or {"a": WEIGH})
    world.publish("0.12.0", new)
    world.patch(*(patches or [entry("a:weigh", "weigh")]), code=code, based_on="0.11.2", **top)
    return world.check("--vllm", "0.12.0")[0]


@pytest.mark.parametrize(
    ("new", "suggestion"),
    [
        ({"a": "", "b": WEIGH}, "vllm.b:weigh"),
        ({"sub.b": WEIGH, "other": "def weigh(x): return x"}, "vllm.sub.b:weigh"),
        ({"a": WEIGH.replace("weigh(", "mass(")}, "vllm.a:mass"),
        ({"a": "", "b": WEIGH.replace("weigh(", "mass(").replace("1)", "2)")}, "vllm.b:mass"),
        ({"a": f"class Scale:\n    def weigh(self, items, limit):{METHOD_BODY}"}, "vllm.a:Scale.weigh"),
    ],
)
def test_where_a_missing_target_went(world, new, suggestion):
    (finding,) = after_upgrade(world, new)["findings"]
    assert (finding["code"], finding["suggestions"][0]) == ("target-missing", suggestion)


def test_layout_is_no_drift_and_neither_is_a_move(world):
    assert codes(after_upgrade(world, {"a": WEIGH.replace(":\n", ':\n    """Doc."""  # note\n', 1)})) == []
    world.publish("0.13.0", {"a": "from vllm.b import weigh", "b": WEIGH})
    assert codes(world.check("--vllm", "0.13.0")[0]) == ["re-exported"]
    world.patch(entry("b:weigh", "weigh"), code=MINE, based_on="0.11.2")
    assert codes(world.check("--vllm", "0.13.0")[0]) == []


def test_drift_is_an_error_for_a_copy_and_a_warning_otherwise(world):
    (finding,) = after_upgrade(world, {"a": WEIGH.replace("> limit", ">= limit")})["findings"]
    assert (finding["code"], finding["severity"]) == ("upstream-changed", "error")
    assert (
        "+    if total >= limit:" in finding["diff"]
        and finding["diff"] in world.cli("diff", "vllm.a:weigh", "--vllm", "0.12.0").stdout
    )
    watcher = entry("a:extra", "weigh", "add", watch=["vllm.a:weigh"])
    world.patch(entry("a:weigh", "keep", "wrap"), watcher, code=f"{MINE}\ndef keep(f): return f", based_on="0.11.2")
    assert [patch["status"] for patch in world.check("--vllm", "0.12.0")] == ["warning"] * 2
    world.cli("check", "--vllm", "0.12.0")
    world.cli("check", "--vllm", "0.12.0", "--strict", exits=1)


def test_a_thin_delegate_points_to_the_logic(world):
    new = {"a": "def weigh(items, limit):\n    return STORED", "b": WEIGH.replace("weigh(", "compute(")}
    assert after_upgrade(world, new)["findings"][0]["suggestions"] == ["vllm.b:compute"]


def test_a_baseline_that_cannot_be_had_is_never_ok(world):
    world.publish("0.12.0", {"a": WEIGH})
    world.patch(entry("a:weigh", "weigh"), code=MINE, based_on="0.11.2")
    assert codes(world.check("--vllm", "0.12.0")[0]) == ["unresolved"]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("from vllm.a import gone", ["import-missing"]),
        ("import vllm.gone", ["import-missing"]),
        ("import vllm.a\ndef helper(): return vllm.a.gone()", ["import-missing"]),
        ("from vllm import a as m\ndef helper(): return m.gone", ["import-missing"]),
        ("from vllm import a\ndef helper(a=1): return a.gone", []),
        ("from vllm import a\ndef unused(): return a.gone", []),
        ("from .helpers import fine as helper", []),
        ("from .helpers import broken as helper", ["import-missing"]),
        ("from . import helpers\ndef helper(): return helpers.broken()", ["import-missing"]),
        ("try:\n    from vllm.a import gone\nexcept ImportError:\n    from vllm.a import weigh", []),
        ("try:\n    from vllm.a import weigh\nexcept ImportError:\n    from vllm.a import gone", []),
        ("try:\n    from vllm.a import gone\nexcept ImportError:\n    from vllm.a import lost", ["import-missing"]),
        ("try:\n    from vllm.a import gone\nexcept KeyError:\n    pass", ["import-missing"]),
        ("import typing\nif typing.TYPE_CHECKING:\n    from vllm.a import gone", []),
        ("from vllm import a\nif hasattr(a, 'gone'):\n    a.gone()", []),
        ("import vllm\nNEW = V(vllm.__version__) >= V('0.12')\nif NEW:\n    from vllm.a import gone", []),
        ("from vllm import __version__ as v\nif V(v) < V('0.12'):\n    from vllm.a import gone", ["import-missing"]),
        ("if my_vllm_version() > 3:\n    from vllm.a import gone", ["unresolved"]),
        ("if driver_version() > 3:\n    from vllm.a import gone", ["import-missing"]),
        ("def helper():\n    if vllm_version_is('0.11.2'):\n        return 4\n    from vllm.a import gone", []),
        ("try:\n    import vllm.gone\nexcept ImportError:\n    pass\nelse:\n    from vllm.gone import x", []),
        ("from vllm import a\ndef unused(limit=a.gone): ...", ["import-missing"]),
        ("from vllm import a\nclass Unused:\n    limit = a.gone", ["import-missing"]),
        ("from __future__ import annotations\nfrom vllm import a\ndef helper(x: a.gone = 1): ...", []),
        ("if __name__ == '__main__':\n    from vllm.a import gone", []),
        ("from .helpers import *\ndef helper(): return broken()", ["import-missing"]),
        ("from .absent import helper", ["import-missing"]),
        ("try:\n    from .absent import helper\nexcept ImportError:\n    pass", []),
        ("def broken(:", ["replacement-missing"]),
    ],
)
def test_the_replacements_own_imports(world, code, expected):
    world.install({"a": WEIGH, "__init__": "__version__ = '0.11.2'"})
    world.patch(entry("a:weigh", "weigh"), code=f"{code}\ndef weigh(items, limit): return helper()")
    world.write({"patches/helpers.py": "def fine(): ...\ndef broken():\n    from vllm.a import gone"})
    assert codes(world.check()[0]) == expected


KINDS = """
    import contextlib, torch, triton
    @triton.jit
    def kernel(x, BLOCK): ...
    @contextlib.contextmanager
    def scope(): yield
    async def fetch(url): ...
    class Base:
        def __init__(self, size): ...
        def run(self): ...
    class Child(Base):
        def run(self): ...
    class Plain:
        def __init__(self, size): ...
        def run(self): ...
    class Layer(torch.nn.Module): ...
"""


@pytest.mark.parametrize(
    ("patch", "code", "expected"),
    [
        (entry("a:kernel", "f"), "import triton\n@triton.jit\ndef f(x): ...", ["signature-mismatch"]),
        (entry("a:scope", "f"), "def f(): ...", ["kind-mismatch"]),
        (entry("a:fetch", "f", "wrap"), "def f(g):\n    async def w(link): ...\n    return w", ["signature-mismatch"]),
        (entry("a:fetch", "f", "wrap"), "def f(g):\n    def w(url): return g(url)\n    return w", []),
        (
            entry("a:fetch", "f", "wrap"),
            "def f(g):\n    def w(url): return g(url) + 1\n    return w",
            ["kind-mismatch"],
        ),
        (entry("a:fetch", "f", "wrap"), "def f(g): return make(g)", ["unresolved"]),
        (entry("a:scope", "f", "wrap"), "def f(): ...", ["signature-mismatch"]),
        (entry("a:Plain", "C"), "from vllm.a import Plain as C\nclass C(C): ...", []),
        (entry("a:Plain", "C"), "class C:\n    def __init__(self, size): ...", ["kind-mismatch"]),
        (
            entry("a:Plain", "C"),
            "from vllm.a import Plain\nclass C(Plain):\n    def __init__(self): ...",
            ["signature-mismatch"],
        ),
        (entry("a:Base", "C"), "from vllm.a import Base\nclass C(Base): ...", ["stale-reference"]),
        (entry("a:Base.run", "f"), "def f(self): ...", ["overridden"]),
        (entry("a:Layer.eval", "f"), "def f(self): ...", ["unresolved"]),
        ({"target": "not_installed:f", "value": 1}, "", ["unresolved"]),
        ({"target": "colorsys:rgb_to_hls", "replacement": ".mine:f"}, "def f(r): ...", ["signature-mismatch"]),
    ],
)
def test_fit(world, patch, code, expected):
    world.install({"a": KINDS})
    world.patch(patch, code=code)
    assert codes(world.check()[0]) == expected


@pytest.mark.parametrize(
    ("first", "second", "status"),
    [
        ({}, {}, "error"),
        ({"requires": ["x"]}, {"requires": ["x"]}, "error"),
        ({"requires": ["x"]}, {"requires": ["y"]}, "warning"),
        ({"env": {"A": True}}, {"env": {"A": False}}, "ok"),
        ({"id": "first"}, {"overrides": "first"}, "ok"),
        ({"vllm": "<0.11"}, {}, "ok"),
    ],
)
def test_only_a_certain_conflict_is_an_error(world, first, second, status):
    world.install({"a": WEIGH, "b": "from vllm.a import weigh as mass"})
    world.patch(entry("a:weigh", "weigh", **first), entry("b:mass", "weigh", **second), code=MINE)
    assert world.check()[1]["status"] == status


def test_an_overridden_patch_is_skipped_as_at_run_time(world):
    world.install({"a": WEIGH})
    world.patch(entry("a:weigh", "gone", id="old"), entry("a:weigh", "weigh", overrides="old"), code=MINE)
    assert [patch["status"] for patch in world.check()] == ["skipped", "ok"]


def test_a_clash_with_a_discovered_set_is_a_warning(world):
    world.install({"a": WEIGH})
    world.patch(entry("a:weigh", "weigh"), code=MINE)
    world.write({"other/m.yaml": "patches: [{target: 'vllm.a:weigh', replacement: '.m:weigh'}]", "other/m.py": MINE})
    (patch,) = world.check("other")
    assert (patch["status"], codes(patch)) == ("warning", ["conflict"])
    assert "would not discover other" in world.cli("check", "other").stdout


def test_a_checkout_does_not_clash_with_its_installed_copy(world):
    world.install({"a": WEIGH})
    for folder in ("site-packages/plug/patches", "plug/patches"):
        manifest = "patches: [{target: 'vllm.a:weigh', replacement: '.m:weigh'}]"
        world.write({f"{folder}/m.yaml": manifest, f"{folder}/m.py": MINE})
    done = world.cli("check", "plug", MLU_PATCHER_PATH="site-packages/plug/patches")
    assert "0 errors, 0 warnings" in done.stdout and "the installed set `patches` is left out" in done.stderr


def test_holes_and_the_matrix(world):
    for version in ("0.11.0", "0.11.2", "0.12.0", "0.13.0", "0.14.0"):
        world.publish(version, {"a": WEIGH if version != "0.14.0" else "def weigh(items): ..."})
    variants = [entry("a:weigh", "weigh", id="w", vllm=guard) for guard in ("<0.12", ">=0.13")]
    world.patch(*variants, code=MINE)
    report = json.loads(world.cli("check", "--vllm", ">=0.11", "--format", "json", exits=1).stdout)
    assert [codes(result["patches"][0]) for result in report["results"]] == [[], [], ["guard-gap", "unported"], [], []]
    assert [row["guard"] for row in report["widest_guards"]] == [">=0.11.0,<=0.13.0"] * 2
    assert "0.11.0, 0.11.2  0.12.0   0.13.0   0.14.0" in world.cli("check", "--vllm", ">=0.11", exits=1).stdout
    assert [patch["status"] for patch in world.check("--vllm", "0.12.0", "--ignore-guards")] == ["ok", "ok"]


def test_no_patch_at_all_applies(world):
    world.install({"a": WEIGH})
    world.patch(entry("a:weigh", "weigh"), code=MINE, vllm="0.10")
    assert "no patch applies to vLLM 0.11.2" in world.cli("check", "--strict", exits=1).stdout


def test_nothing_is_run(world):
    world.install({"a": f"raise SystemExit\n{WEIGH}".replace("raise SystemExit", "open('ran', 'w')")})
    world.patch(entry("a:weigh", "weigh", when=".mine:weigh"), code=f"open('ran', 'w')\n{MINE}")
    assert world.check()[0]["status"] == "ok" and not (world.root / "ran").exists()


def test_a_file_beside_the_manifest_needs_its_dot(world):
    world.install({"a": WEIGH})
    world.patch({"target": "vllm.a:weigh", "replacement": "mine:weigh"}, code=MINE)
    assert "write `.mine:weigh`" in world.cli("check", exits=1).stdout


def test_what_the_runtime_refuses_is_never_ok(world):
    """Each replacement is tried with each action, and on a function that is defined and one that is computed."""
    values = {
        "chosen": "bare if os.sep else bare",
        "either": "bare or bare",
        "item": "[bare][0]",
        "number": "3",
        "nothing": "None",
        "module": "json",
        "made": "Made",
    }
    code = "import json, os\ndef bare(): ...\nclass Made: ...\n" + "".join(f"{k} = {v}\n" for k, v in values.items())
    defined, computed = "def f(x): ...", "import os\ndef g(x): ...\nf = g if os.sep else g"
    cases = [(name, action, defined) for name in values for action in ("replace", "wrap", "call")]
    cases.remove(("made", "replace", defined))  # The runtime does not compare a class with a function.
    cases.append(("bare", "replace", computed))
    world.install({f"m{number}": target for number, (_, _, target) in enumerate(cases)})
    world.patch(*(entry(f"m{number}:f", name, action) for number, (name, action, _) in enumerate(cases)), code=code)
    script = f"""
        for number in range({len(cases)}):
            __import__(f"vllm.m{{number}}")
        assert [one.state for one in mlu_patcher.status() if one.set == "patches"] == ["failed"] * {len(cases)}
    """
    world.run(script, MLU_PATCHER_ON_ERROR="warn")
    for (name, _, _), patch in zip(cases, world.check(), strict=True):
        assert codes(patch) == ["kind-mismatch" if name in ("number", "nothing", "module") else "unresolved"], patch


def test_a_replacement_that_a_function_sets_is_not_taken_for_its_first_value(world):
    world.install({"a": WEIGH})
    world.patch(entry("a:weigh", "later"), code="later = None\ndef load():\n    global later\n    later = print")
    assert codes(world.check()[0]) == ["unresolved"]


def test_check_and_the_runtime_agree_on_what_a_decorator_returns(world):
    a_class = "class T:\n    def __init__(self, a): ...\n    def go(self): ..."
    a_function, a_value = "def T(a): ...", "T = 3"
    subclass = "class New(t):\n    def __init__({}): ...\nreturn New".format
    cases = [  # The target, the decorator's body, the findings, and the state.
        (a_class, "t.extra = 1", ["kind-mismatch"], "failed"),
        (a_class, "t.extra = 1\nreturn t", [], "applied"),
        (a_class, "class New(t): ...\nreturn New", [], "applied"),
        (a_class, subclass("self, a, b=1"), [], "applied"),
        (a_class, subclass("self"), ["signature-mismatch"], "failed"),
        (a_class, "class New: ...\nreturn New", ["unresolved"], "failed"),
        (a_class, "class New(Bare, t): ...\nreturn New", ["unresolved"], "failed"),
        (a_class, "t = Bare\nreturn t", ["unresolved"], "failed"),
        (a_class, "if t.go: return\nreturn t", ["unresolved"], "failed"),
        (a_class, "if not t.go: return t", ["unresolved"], "failed"),
        (a_class, "try: return t\nexcept KeyError: raise", [], "applied"),
        (a_class, "@narrowed\nclass New(t): ...\nreturn New", ["unresolved"], "applied"),
        (a_class, "class New(t):\n    __init__ = lambda self: None\nreturn New", ["unresolved"], "failed"),
        (a_class, "class N(t):\n    if 0:\n        def __init__(self): ...\nreturn N", ["unresolved"], "applied"),
        (a_class, subclass("self): ...\n    def __init__(self, a"), [], "applied"),
        (a_value, "return None", ["kind-mismatch"], "failed"),
        (a_value, "yield t", [], "applied"),
        (a_function, "t = functools.cache(t)\nreturn t", [], "applied"),
        (a_function, "def new(a): ...\nnew: object = narrowed(new)\nreturn new", ["unresolved"], "failed"),
        (a_value, "print(t)", ["kind-mismatch"], "failed"),
        (a_value, "return 2 * t", [], "applied"),
        (a_function, "t = narrowed(t)\nreturn t", ["unresolved"], "failed"),
        (a_function, "def new(a): ...\nnew = narrowed(new)\nreturn new", ["unresolved"], "failed"),
        (a_function, "def new(a): ...\nnew = functools.wraps(t)(new)\nreturn new", [], "applied"),
        (a_function, "fitting = narrowed(t)\nreturn fitting", ["unresolved"], "failed"),
    ]
    code = """\
import functools
class Bare:
    def __init__(self): ...
def narrowed(function): return lambda: None
def fitting(a): ...
"""
    code += "".join(f"def d{number}(t):\n{indent(case[1], '    ')}\n" for number, case in enumerate(cases))
    world.install({f"m{number}": case[0] for number, case in enumerate(cases)})
    world.patch(*(entry(f"m{number}:T", f"d{number}", "wrap") for number in range(len(cases))), code=code)
    assert [codes(patch) for patch in world.check()] == [case[2] for case in cases]
    script = f"""
        for number in range({len(cases)}):
            __import__(f"vllm.m{{number}}")
        assert states() == {[case[3] for case in cases]}, states()
    """
    world.run(script, MLU_PATCHER_ON_ERROR="warn")


def test_a_decorator_beneath_a_decorator_may_return_something_all_the_same(world):
    world.install({"a": "class T: ..."})
    code = "def in_place(f): return lambda t: f(t) or t\n@in_place\ndef mark(t): t.marked = True"
    world.patch(entry("a:T", "mark", "wrap"), code=code)
    assert codes(world.check()[0]) == ["unresolved"]
    world.run("import vllm.a; assert vllm.a.T.marked and states() == ['applied']")


@pytest.mark.parametrize(
    ("user", "own", "expected"),
    [
        ("from vllm import k\ndef f(): return k.two()", "", ["kind-mismatch"]),
        ("from vllm import (\n    a,\n    k as ops,\n)\nops.two.x", "", ["kind-mismatch"]),
        ("from . import k\nk.two()", "", ["kind-mismatch"]),
        ("def f():\n    import vllm.k as ops\n    ops.two()", "", ["kind-mismatch"]),
        ("import vllm.k\nvllm.k.two()", "", ["kind-mismatch"]),
        ("from vllm import k\nk.two()", "def two(): ...", []),
        ("from vllm import k\nk.two()", "def __getattr__(name): return print", []),
        (
            "from vllm import k\nk.two()",
            "T = {'a': 1}\ndef __getattr__(name):\n    return T[name] if name in T else 0",
            [],
        ),
        ("from vllm import k\ndef f(k): return k.two()", "", []),
        ("from vllm import k\nif hasattr(k, 'two'): k.two()", "", []),
        ("from vllm import k\ntry: k.two()\nexcept AttributeError: pass", "", []),
        ("from vllm import k\nk.two = getattr(k, 'two', k.never_there)", "", []),
    ],
)
def test_a_replaced_module_needs_what_vllm_reads_from_it(world, user, own, expected):
    world.install({"a": "", "k": "def two(): ...", "user": user})
    world.patch({"target": "vllm.k", "replacement": ".own"})
    world.write({"patches/own.py": own})
    assert codes(world.check()[0]) == expected
