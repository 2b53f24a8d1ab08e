"""What `shrink` must keep: the imports that code needs, one version of each function, and the author's words."""

import json
from textwrap import indent

import pytest
import yaml

from tests.support.world import entry

BODY = "    a = x + 1\n    b = a * 2\n    c = b - 3\n    d = c + 4\n"


def function(name, result, heading="x"):
    return f"def {name}({heading}):\n{BODY}    return {result}\n"


def shrink(world, seen):
    """The verdicts, or for a patch that is kept, why. What runs must not change."""
    script = f"import vllm.m as m; print({seen})"
    before = world.run(script).stdout
    results = json.loads(world.cli("shrink", "--write", "--format", "json").stdout)["patches"]
    assert world.run(script).stdout == before
    return [result["detail"] or result["verdict"] for result in results]


LIBRARY = {
    "site/lib/__init__.py": "OPS = {}\ndef register(op): OPS[op.__name__] = 1",
    "site/lib/sub/__init__.py": "N = 1",
    "site/lib/sub/deep.py": "N = 2",
    "site/lib/ops.py": "import lib\nlib.OPS['n'] = 3",
    "patches/own_ops.py": "import lib\nlib.OPS['n'] = 4",
}


@pytest.mark.parametrize(
    ("upstreams", "ours", "result"),
    [
        ("import lib", "import lib.sub.deep", "lib.sub.deep.N"),
        ("import lib", "import lib.sub.deep", "lib.sub.N"),
        ("import lib", "import lib.sub.deep as unread\nimport lib", "lib.sub.deep.N"),
        ("import lib.sub as one", "import lib.sub.deep as one", "one.N"),
        ("import vllm", "import vllm.other", "vllm.other.N"),
        ("import lib", "import lib, lib.ops", "lib.OPS"),
        ("import lib", "import lib\nfrom lib import ops", "lib.OPS"),
        ("import lib", "import lib\nfrom . import own_ops", "lib.OPS"),
        ("import lib", "import lib\ntry:\n    import lib.ops\nexcept ImportError:\n    pass", "lib.OPS"),
        ("from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import lib", "import lib", "lib.OPS"),
        ("import os\nif os.getenv('UNSET'):\n    import lib", "import lib", "lib.OPS"),
        ("import os\nif os.getenv('UNSET'):\n    import lib\nelse:\n    lib = None", "import lib", "lib.OPS"),
        ("from lib.sub import N", "from lib.sub import N\nif N:\n    from lib.sub.deep import N", "N"),
        ("import lib", "import lib.sub.deep\nUNUSED = lib.sub.deep.N", "lib.sub.N"),
        ("import lib", "import lib\n@lib.register\ndef op(): ...", "lib.OPS"),
        ("import lib", "import lib\ndef op(): ...\nOP = lib.register(op)", "lib.OPS"),
        ("import lib", "import lib\ndef op(): ...\nlib.register(op)", "lib.OPS"),
        ("import lib", "import lib\n@lib.register\ndef op(): ...\ndef unused(): return op", "lib.OPS"),
        ("import lib", "import lib\nfrom lib import sub\ndef unused(): return sub", "lib.sub.N"),
        ("N = 0", "from lib.sub import *", "N"),
    ],
)
def test_the_imports_that_the_code_needs(world, upstreams, ours, result):
    world.install({"m": f"{upstreams}\n{function('f', 'd')}", "other": "N = 5"})
    world.patch(entry("m:f", "f"), code=f"{ours}\n{function('f', f'd, {result}')}")
    world.write(LIBRARY)
    assert shrink(world, "m.f(1)") == ["shrunk"]
    assert "def f" not in "".join(path.read_text() for path in (world.root / "patches").glob("*.py"))


def test_a_submodule_is_still_imported_when_upstream_stops_importing_it(world):
    world.install({"m": f"import lib.sub\n{function('f', 'd')}"})
    world.patch(entry("m:f", "f"), code=f"import lib.sub\n{function('f', 'd, lib.sub.N')}")
    world.write(LIBRARY)
    assert shrink(world, "m.f(1)") == ["shrunk"] and world.check()[0]["status"] == "ok"
    world.install({"m": f"import lib\n{function('f', 'd')}"})
    world.run("import vllm.m; assert vllm.m.f(1) == (5, 1)")


def test_check_reports_an_import_of_upstreams_that_a_later_release_drops(world):
    world.install({"m": f"import math\n{function('f', 'd')}"})
    world.patch(entry("m:f", "f"), code=f"import math\n{function('f', 'math.isqrt(d)')}")
    assert shrink(world, "m.f(1)") == ["shrunk"]
    world.install({"m": function("f", "d")})
    assert world.check()[0]["status"] == "error"


STATE = "WORLD = 1\ndef start():\n    global WORLD\n    WORLD = 4\n"
KERNELS = "def norm(x): return 'cuda'\n"


@pytest.mark.parametrize(
    ("upstreams", "ours", "verdict"),
    [
        (
            "from vllm.state import WORLD\n" + function("f", "d, WORLD"),
            "from vllm import state\n" + function("f", "d * 2, state.WORLD"),
            "shrunk",
        ),
        (
            "from vllm import state\n" + function("f", "d, state.WORLD"),
            "from vllm.state import WORLD\n" + function("f", "d * 2, WORLD"),
            "`vllm.state:WORLD` is assigned anew",
        ),
        (
            "from vllm.k import norm\n" + function("f", "d, norm(d)"),
            "from vllm import k\n" + function("f", "d * norm, k.norm(d)", "x, norm=2"),
            "shrunk",
        ),
        (
            "from vllm.k import norm\n"
            + function("f", "d, norm(d)").replace("    a =", "    from vllm.k import norm\n    a ="),
            "from builtins import repr as norm\n" + function("f", "d, norm(d)"),
            "shrunk",
        ),
        ("N = 1\n" + function("f", "d"), "N = 2\n" + function("f", "globals()['N']"), "`globals` may give it other"),
    ],
    ids=["a live read", "a first value", "a parameter's name", "an import inside", "globals"],
)
def test_a_name_keeps_its_meaning(world, upstreams, ours, verdict):
    world.install({"m": upstreams, "state": STATE, "k": KERNELS})
    world.patch(entry("m:f", "f"), code=ours)
    (result,) = shrink(world, "m.f(1), __import__('vllm.state').state.start(), m.f(1)")
    assert result.startswith(verdict)


def test_a_kernel_that_is_not_built_yet_is_not_taken_for_vllms(world):
    world.install({"m": "from vllm.k import norm\n" + function("f", "d, norm(d)"), "k": KERNELS})
    world.patch(entry("m:f", "f"), code="from ._C import norm\n" + function("f", "d * 2, norm(d)"))
    world.python("-m", "mlu_patcher", "shrink", "--write")
    world.write({"patches/_C.py": "def norm(x): return 'mlu'"})
    world.run("import vllm.m; assert vllm.m.f(1) == (10, 'mlu')")


def test_a_name_that_another_patch_replaces_only_in_vllms_module(world):
    world.install({"m": "from vllm.k import norm\n" + function("f", "d, norm(d)"), "k": KERNELS})
    code = "from vllm.k import norm\ndef mine(x): return 'mlu'\n" + function("f", "d * 2, norm(d)")
    world.patch(entry("m:f", "f"), entry("m:norm", "mine", scope="module"), code=code)
    assert "gives `norm` another meaning" in shrink(world, "m.f(1)")[0]


def test_a_method_of_a_registered_class_stays(world):
    method = indent(function("run", "d", "self, x"), "    ")
    world.install({"m": f"OPS = []\ndef register(cls): OPS.append(cls.__name__); return cls\nclass Op:\n{method}"})
    code = "from vllm.m import Op, register\n@register\nclass Mine(Op):\n" + method.replace("c + 4", "c + 5")
    world.patch(entry("m:Op.run", "Mine.run"), code=code)
    assert "may be registered" in shrink(world, "m.Op().run(1), m.OPS")[0]


CALLERS = function("f", "d if x < 1 else g(x - 1)") + function("g", "d if x < 1 else f(x - 1)")
OURS = CALLERS.replace("c + 4", "c + 40")
WOULD_STAY = "the copy would stay beside its edits, since patches/{} uses it"


@pytest.mark.parametrize("order", ["fg", "gf"])
@pytest.mark.parametrize("prefix", ["", "my_"])
def test_copies_that_call_each_other_both_go(world, order, prefix):
    world.install({"m": CALLERS})
    code = OURS.replace(" f(", f" {prefix}f(").replace(" g(", f" {prefix}g(")
    world.patch(*(entry(f"m:{name}", prefix + name) for name in order), code=code)
    assert shrink(world, "m.f(1), m.g(1)") == ["shrunk"] * 2
    assert not (world.root / "patches/mine.py").exists() and "using" not in world.read("patches/set.yaml")


def test_a_new_call_of_a_copy_in_another_file_goes_to_vllms_name(world):
    world.install({"m": "class C:\n" + indent(function("f", "d", "self, x"), "    "), "n": function("g", "d")})
    callee = {"target": "vllm.n:g", "replacement": ".callee:g"}
    world.patch(entry("m:C.f", "f"), callee, code="from .callee import g\n" + function("f", "g(d)", "self, x"))
    world.write({"patches/callee.py": function("g", "d * 7")})
    assert shrink(world, "m.C().f(1)") == ["shrunk"] * 2
    assert "vllm.n:g" in world.read("patches/set.yaml") and not list((world.root / "patches").glob("*.py"))


@pytest.mark.parametrize(
    ("code", "keys", "user"),
    [
        (function("f", "helper(x)") + function("g", "d * 7") + "def helper(x): return g(x)", {}, "mine.py"),
        (function("f", "g(x) + 1") + function("g", "d * 7"), {"env": {"UNSET": True}}, "set.yaml"),
    ],
)
def test_a_copy_that_cannot_be_called_by_vllms_name_is_no_edit(world, code, keys, user):
    world.install({"m": function("f", "g(x)") + function("g", "d")})
    world.patch(entry("m:f", "f"), entry("m:g", "g", **keys), code=code)
    assert shrink(world, "m.f(1), m.g(1)") == ["shrunk", WOULD_STAY.format(user)]
    assert "def f" not in world.read("patches/mine.py")


def test_a_copy_that_is_kept_keeps_those_that_it_calls(world):
    world.install({"m": CALLERS})
    world.patch(entry("m:f", "f"), entry("m:g", "g"), code=OURS)
    world.write({"patches/test_it.py": "from .mine import f"})
    assert shrink(world, "m.f(1)") == [WOULD_STAY.format("test_it.py"), WOULD_STAY.format("mine.py")]


def test_methods_that_call_each_other_both_go(world):
    methods = indent(function("f", "self.g(d)", "self, x") + function("g", "d", "self, x"), "    ")
    world.install({"m": f"class C:\n{methods}"})
    code = f"class Mine:\n{methods}".replace("c + 4", "c + 40")
    world.patch(entry("m:C.f", "Mine.f"), entry("m:C.g", "Mine.g"), code=code)
    assert shrink(world, "m.C().f(1)") == ["shrunk"] * 2 and not (world.root / "patches/mine.py").exists()


@pytest.mark.parametrize("saving", ["from vllm.m import g as old", "import vllm.m\nold = vllm.m.g"])
def test_an_original_that_a_helper_calls_stays_the_original(world, saving):
    world.install({"m": function("g", "d")})
    world.patch(entry("m:g", "g"), code=f"{saving}\ndef helper(x): return old(x)\n" + function("g", "helper(d)"))
    assert shrink(world, "m.g(1)") == ["its module uses the original, as `old`"]


def test_the_saved_original_of_another_copy_stays_the_original(world):
    world.install({"m": function("f", "g(d)") + function("g", "d")})
    code = "import vllm.m\nold = vllm.m.g\n" + function("f", "old(d) + 1") + function("g", "d * 7")
    world.patch(entry("m:f", "f"), entry("m:g", "g"), code=code)
    assert shrink(world, "m.f(1), m.g(1)") == ["shrunk", "its module uses the original, as `old`"]


def test_a_copy_is_not_called_through_a_wrap_that_it_did_not_go_through(world):
    world.install({"m": function("f", "g(d)") + function("g", "d")})
    code = function("f", "g(d) + 1") + function("g", "d * 7") + "def twice(one): return lambda x: 2 * one(x)"
    world.patch(entry("m:f", "f"), entry("m:g", "g"), entry("m:g", "twice", "wrap", id="twice"), code=code)
    assert shrink(world, "m.f(1), m.g(1)") == ["shrunk", WOULD_STAY.format("set.yaml")]


TWO_COPIES = function("one", "d").replace("x + 1", "x + 9") + function("two", "d * 7")


@pytest.mark.parametrize(
    "other",
    [
        entry("m:f", "two", id="two", env={"TWO": True}),
        entry("n:f", "two", id="two", env={"TWO": True}),
        {"target": "vllm.m:f", "id": "two", "env": {"TWO": True}, "edits": [{"find": "c + 4", "replace": "c + 5"}]},
    ],
)
def test_patches_that_conflict_do_not_come_to_combine(world, other):
    world.install({"m": function("f", "d"), "n": "from vllm.m import f"})
    world.patch(entry("m:f", "one", env={"ONE": True}), other, code=TWO_COPIES)
    before = world.snapshot("patches")
    assert all("conflicts with" in verdict for verdict in shrink(world, "m.f(1)"))
    assert world.snapshot("patches") == before


@pytest.mark.parametrize(
    "keys", [{"env": {"ONE": False}}, {"env": {"TWO": True}, "overrides": "one"}, {"vllm": "<0.1"}, {"lacks": "vllm.m"}]
)
def test_copies_of_one_function_that_never_conflict_shrink(world, keys):
    world.install({"m": function("f", "d")})
    world.patch(
        entry("m:f", "one", id="one", env={"ONE": True}), entry("m:f", "two", id="two", **keys), code=TWO_COPIES
    )
    script = "import vllm.m; print(vllm.m.f(1))"
    before = world.run(script, ONE="1", TWO="1").stdout
    assert shrink(world, "m.f(1)")[0] == "shrunk" and world.run(script, ONE="1", TWO="1").stdout == before


def test_a_class_copy_makes_the_edited_class(world):
    method = indent(function("f", "d", "self, x"), "    ")
    code = f"class A:\n{method}class B:\n{method.replace('return d', 'return A().f(d)')}"
    world.install({"m": code})
    world.patch(entry("m:B", "B"), entry("m:A", "A"), code=code.replace("c + 4", "c + 40"))
    assert shrink(world, "m.B().f(1)") == ["shrunk"] * 2


BRIEF = "'''\n=====\nModify by vllm_mlu\n=====\n@brief: two cores,\n    so twice as many.\n'''\n"
END = "'''\n=====\nEnd of MLU Hijack\n=====\n'''\n"
LABELS = ["Modify by vllm_mlu", "End of MLU Hijack"]
RULED = "# /------ Metax Modification ------\\\n# Two cores.\n# c, d = old(d)\n"


@pytest.mark.parametrize(
    ("above", "inside", "below", "reason", "expected", "comments"),
    [
        ("", BRIEF, END, None, "two cores, so twice as many.", LABELS),
        (BRIEF, "", END, None, "two cores, so twice as many.", LABELS),
        ("", BRIEF, "", "Slow", "Slow; two cores, so twice as many.", LABELS[:1]),
        (
            "# Above.\n",
            "# MetaX modification: a: b\n",
            "# Below.\n",
            None,
            "a: b",
            ["Above.", "MetaX modification", "Below."],
        ),
        ("", "# Modified by Acme: fast\n", "", "One,\ntwo\n", "One,\ntwo; fast", ["Modified by Acme"]),
        ("", RULED, "", None, "Two cores.", ["Metax Modification", "c, d = old(d)"]),
        ("", "# In-place modification is safe.\n", "", None, None, ["In-place modification is safe."]),
    ],
)
def test_a_marker_becomes_the_reason(world, above, inside, below, reason, expected, comments):
    world.install({"m": function("f", "d")})
    change = indent(f"{inside}d *= 2\nreturn d\n{below}", "    ")
    world.patch(entry("m:f", "f", **({"reason": reason} if reason else {})), code=f"{above}def f(x):\n{BODY}{change}")
    assert shrink(world, "m.f(1)") == ["shrunk"]
    manifest = world.read("patches/set.yaml")
    assert yaml.safe_load(manifest)["patches"][0].get("reason") == expected
    assert [line.partition("# ")[2] for line in manifest.splitlines() if "#" in line] == comments


def test_a_class_and_one_of_its_methods_stay_copies(world):
    method = "def f(self, x):\n    a = x + 1\n    b = a * 2\n    c = b - 3\n    return a, b, c\n"
    cls = "class C:\n" + indent(method, "    ")
    world.install({"m": cls})
    world.patch(entry("m:C", "C"), entry("m:C.f", "f"), code=cls.replace("+ 1", "+ 9") + method.replace("- 3", "- 9"))
    before = world.snapshot()
    assert world.cli("shrink", "patches", "--write").stdout.count("it overlaps with") == 2
    assert world.snapshot() == before
