"""`check` and `show` on edits."""

import re
import sys

import pytest
import yaml

from tests.support.edits import edit
from tests.support.world import codes, entry

MODEL = """
    import enum
    from dataclasses import dataclass
    from typing import TYPE_CHECKING, Literal, get_args
    import msgspec
    from vllm import envs
    if TYPE_CHECKING:
        from vllm.other import Hinted

    Kind = Literal["auto"]
    KINDS = get_args(Kind)
    NAMES = ["a"]
    MODELS = {"a": 1}
    ALL = {**MODELS}

    class Backend(enum.Enum):
        A = 1

    class Params(msgspec.Struct):
        stop: int | None = None

    @dataclass
    class Config:
        block: int = 16

        def size(self, scale=1):
            total = self.block * scale
            half = total // 2
            return half

    class Child(Config): ...
    LATE = 1
"""


@pytest.fixture(autouse=True)
def toy(world):
    world.install({"model": MODEL, "envs": "FAST = 1", "other": "from vllm.model import Config\nclass Hinted: ..."})


def before_half(code):
    return {"find": "half = total // 2", "before": code}


CASES = [
    (edit("model:Config.size", ("2", "third(envs.FAST)"), using={"third": ".mine:third"}), None, ""),
    (edit("model:Config.size", before_half("import math\nx: Hinted = [math.pi for y in NAMES if y]")), None, ""),
    (edit("model:Config.size", before_half("for i in NAMES:\n  if i: print(last)\n  last = i")), None, ""),
    (edit("model:Config.size", ("2", "sqrt(len(os.sep))"), using={"sqrt": "math:sqrt", "os": "os"}), None, ""),
    (edit("model:Config.size", ("2", "sqrt(4)"), using={"sqrt": "math:sqtr"}), "replacement-missing", "sqtr"),
    (edit("model:Config.size", ("2", "mlu.cores"), using={"mlu": "torch_mlu"}), "unresolved", "not installed here"),
    (edit("model:Config.size", ("total // 3", "1")), "edit-missing", "the nearest code, on line 27, is `total // 2`"),
    (edit("model:Config.size", ("2", "third")), "import-missing", "`size` reads `third`, which is not defined"),
    (edit("model:Config.size", ("2", "Hinted()")), "import-missing", "`Hinted`, which is not defined"),
    (edit("model:Config.size", ("total = self.block * scale", "")), "import-missing", "`total`, which is not defined"),
    (edit("model:Config.size", before_half("print(half)")), "import-missing", "`half` before it is assigned"),
    (edit("model:Config.size", ("2", "envs.SLOW")), "import-missing", "`vllm.envs:SLOW`, which does not exist"),
    (edit("model:Config.size", before_half("from vllm.gone import x")), "import-missing", "`vllm.gone:x`"),
    (edit("model", ("import enum", "")), "import-missing", "`enum`, which is not defined"),
    (edit("model:NAMES", {"append": "int8"}), "import-missing", """write '"int8"'"""),
    (edit("model:NAMES", {"append": "LATE"}), "import-missing", "`LATE` before it is assigned"),
    (edit("model:Config.size", ("2", "f()"), using={"f": ".mine:absent"}), "replacement-missing", "`.mine:absent`"),
    (edit("model:Config.size", ("scale=1", "scale=1, *, by")), "signature-mismatch", "it requires `by`"),
    (edit("model:Config.size", {"append": "print()"}), "no-effect", "never runs"),
    (edit("other:Config.size", ("2", "3")), "target-missing", "it is defined at `vllm.model:Config.size`"),
    (edit("model:Child.size", ("2", "3")), "target-missing", "it is defined at `vllm.model:Config.size`"),
    (edit("model:Config.sizes", ("2", "3")), "target-missing", "did you mean `vllm.model:Config.size`?"),
]


def test_each_finding(world):
    # Each has a guard of its own, so that none is checked on top of another.
    world.patch(
        *({**patch, "env": {"CASE": str(index)}} for index, (patch, _, _) in enumerate(CASES)), code="def third(x): ..."
    )
    for result, (_, code, words) in zip(world.check(), CASES, strict=True):
        said = " ".join(f"{finding['message']} {finding['help']}" for finding in result["findings"])
        assert codes(result) == ([code] if code else []) and words in said, said


def test_a_miss_points_at_its_own_line(world):
    world.patch(edit("model:Config.size", ("2", "3"), ("half = total // 4\nreturn half", "return 1")))
    output = world.cli("check", exits=1).stdout
    assert "set.yaml:6:11" in output and "+half = total // 3" in output


def test_other_patches_see_what_edits_add(world):
    world.patch(
        edit("model:Config.size", ("2", "math.floor(EXTRA)")),
        edit("model", {"find": "import enum", "after": "import math"}),
        edit("model:Config", {"append": "def more(self, by): ..."}),
        entry("model:EXTRA", action="add", value=2),
        entry("model:Config.more", "more"),
        entry("model:Config.more", "misfit", "wrap"),
        code="from vllm.model import math\ndef more(self, by): ...\ndef misfit(original): return lambda self: 0",
    )
    assert list(map(codes, world.check())) == [[]] * 5 + [["signature-mismatch"]]


def test_beyond_their_guards_edits_still_see_their_own_additions(world):
    world.patch(edit("model:Config", {"append": "CORES = 2"}, ("total // 2", "Config.CORES")), vllm=">=0.12")
    assert list(map(codes, world.check("--ignore-guards"))) == [[]]


def test_an_edit_that_is_skipped_takes_out_those_that_need_it(world):
    first = edit("model:Config.size", ("absent", "1"), id="first", ignore=["edit-missing"])
    world.patch(first, edit("model:Config.size", ("2", "3"), needs=["first"]), edit("model:Config.size", ("3", "4")))
    assert [patch["status"] for patch in world.check()] == ["skipped", "skipped", "error"]
    assert "total // 2" in world.cli("show", "vllm.model:Config.size", exits=1).stdout


def test_a_fight_is_an_error_and_a_possible_one_a_warning(world):
    for guard, status in (({}, "error"), ({"env": {"FAST": True}}, "warning")):
        world.patch(
            edit("model:Config.size", ("total // 2", "0"), **guard), edit("model:Config.size", ("total // 2", "1"))
        )
        assert [patch["status"] for patch in world.check()] == ["ok", status]


@pytest.mark.parametrize(
    ("old", "severity"),
    [
        (MODEL.replace("* scale", "+ scale").replace("total // 2", "total // 2 "), "note"),
        (MODEL.replace("total = self.block * scale", "pass"), "warning"),
    ],
)
def test_drift_is_a_note_unless_upstream_now_has_the_edit(world, old, severity):
    world.publish("0.11.0", {"model": old, "envs": ""})
    world.patch(
        edit("model:Config.size", before_half("total = self.block * scale" if severity == "warning" else "pass")),
        based_on="0.11.0",
    )
    assert [(finding["code"], finding["severity"]) for finding in world.check()[0]["findings"]] == [
        ("upstream-changed", severity)
    ]


@pytest.mark.parametrize(
    ("patch", "holds"),
    [
        (entry("model:Kind", "Kind"), "KINDS == ('auto', 'int8')"),
        (entry("model:Backend.B", action="add", value="b"), "Backend('b').name == 'B'"),
        (entry("model:Backend.A", value=2), "Backend(2).name == 'A'"),
        (entry("model:Params.stop", value=3), "Params().stop == 3"),
        (entry("model:Config.level", action="add", value=2), "Config(level=3).level == 3"),
        (entry('model:MODELS["b"]', "Kind", "add"), "'b' in ALL"),
        (entry("model:Config.__post_init__", "post_init", "add"), "Config().block == 0"),
    ],
)
def test_the_edit_in_the_advice_does_the_job(world, patch, holds):
    code = "from typing import Literal\nKind = Literal['auto', 'int8']\ndef post_init(self): self.block = 0"
    world.patch(patch, code=code)
    (finding,) = world.check()[0]["findings"]
    world.patch(yaml.safe_load(re.search(r"instead: (\{.*\})", finding["help"])[1]), code=code)
    assert world.check()[0]["findings"] == []
    world.run(f"from vllm.model import *; assert {holds}")


def test_show(world):
    code = "def zero(self, scale=1):\n    return 0\ndef same(original): return original\n"
    world.patch(edit("model:Config.size", ("2", "3")), entry("model:Config.size", "same", "wrap"), code=code)
    shown = world.cli("show", "vllm.other:Config.size")
    assert (
        shown.stdout
        == "def size(self, scale=1):\n    total = self.block * scale\n    half = total // 3\n    return half\n"
    )
    assert "also applies: wrap" in shown.stderr
    assert world.cli("show", "vllm.model").stdout == world.read("site/vllm/model.py").replace("// 2", "// 3")
    diff = world.cli("show", "vllm.model:Config", "--diff").stdout
    assert re.findall(r"^[-+] .*", diff, re.MULTILINE) == ["-        half = total // 2", "+        half = total // 3"]
    assert world.cli("show", "vllm.model:Params", "--diff").stdout == ""
    assert "did you mean `vllm.model:Config`" in world.cli("show", "vllm.model.Config", exits=2).stderr
    world.patch(entry("model:Config.size", "zero"), edit("model:NAMES", ("'b'", "'c'")), code=code)
    assert world.cli("show", "vllm.model:Config.size").stdout == "def zero(self, scale=1):\n    return 0\n"
    assert "edit-missing" in world.cli("show", "vllm.model:NAMES", exits=1).stderr


def test_each_patch_that_reads_an_undefined_name_is_told(world):
    world.install({"m": "def f(x): ...\ndef g(x): ..."})
    more = {"find": "x", "after": "y: Optional = None"}
    world.patch(*({"target": f"vllm.m:{name}", "edits": [more]} for name in "fg"))
    assert [patch["status"] for patch in world.check()] == ["error", "error"]


def test_a_field_of_a_pydantic_model_can_be_shown_and_an_edit_of_it_started(world):
    modules = {"m": "import pydantic\nclass Request(pydantic.BaseModel):\n    limit: int = 16"}
    world.install(modules)
    world.publish("0.11.2", modules)
    world.cli("new", "vllm.m:Request.limit", "--action", "edit")
    assert world.cli("show", "vllm.m:Request.limit").stdout == "limit: int = 16\n"
    assert world.check()[0]["status"] == "ok"


def test_each_of_many_edits_that_lacks_a_name_is_named_and_no_other(world):
    world.install({"many": "".join(f"def f{n}():\n    return {n}\n" for n in range(9))})
    code = {2: "unknown", 3: "unknown", 7: "(lambda: other)()", 8: "from vllm.envs import SLOW"}
    world.patch(*(edit(f"many:f{n}", {"find": f"return {n}", "before": code.get(n, "print()")}) for n in range(9)))
    assert [n for n, patch in enumerate(world.check()) if codes(patch) == ["import-missing"]] == list(code)


def test_a_module_past_a_limit_is_never_ok(world):
    function, line = "def f(): return 1\n", f"# {'x' * 1021}\n"
    world.install({"long": function + line * 1025, "longer": function + line * 2049})
    world.patch(edit("long:f", ("1", "2")), entry("longer:f", "f"), code=function)
    for patch, limit in zip(world.check(), ("1 MiB", "2 MiB"), strict=True):
        assert patch["status"] != "ok" and limit in patch["findings"][0]["message"]
    world.run("assert '1 MiB' in error_of(lambda: __import__('vllm.long'))")


@pytest.mark.skipif(sys.version_info < (3, 11), reason="compiled code does not name its class")
def test_a_name_that_one_method_has_lacked_is_no_excuse_for_its_namesake(world):
    world.install({"m": "class A:\n    def go(self): return pi\nclass B:\n    def go(self): return 1"})
    world.patch(edit("m:A.go", ("pi", "3")), edit("m:B.go", ("1", "pi")))
    assert list(map(codes, world.check())) == [[], ["import-missing"]]


@pytest.mark.parametrize("is_overridden", [False, True])
def test_an_edit_that_runs_only_thanks_to_a_later_one_which_may_be_off(world, is_overridden):
    world.install({"m": "def f():\n    x = 1\n    return x"})
    later = edit("m:f", ("return x", "x += 1"), id="later", **({} if is_overridden else {"env": {"X": True}}))
    rival = edit("m:f", ("x = 1", "x = 5"), id="rival", env={"X": True}, overrides="later")
    world.patch(edit("m:f", {"append": "return 3"}, id="first"), later, *[rival] * is_overridden)
    first = world.check()[0]
    assert (first["status"], codes(first)) == ("warning", ["no-effect"])
