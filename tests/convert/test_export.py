"""`export` and `show --diff`: git takes the diff, and vLLM then does what it does with the patches."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support.git import git
from tests.support.world import entry, toy_files, write_files

VLLM = {
    "m": '''
        """Scores."""

        import math
        from dataclasses import dataclass, field
        from functools import cache

        LIMIT = 4
        EARLY = 1
        LATER = EARLY + 1
        TABLE = {"a": 1}


        def score(x):
            """The score."""
            total = x + 1
            return total


        def short(x): return x + 1


        @cache
        def cached(x):
            return x


        def setting():
            return 1


        SETTING = setting()


        @dataclass
        class Config:
            block: int = 16
            hidden: int = field(default=1, repr=False)

            def size(self, scale=1):
                return self.block * scale

            @staticmethod
            def name():
                return "config"


        LAST = lambda: 0
    ''',
    "user": "from vllm.m import score\n\n\ndef twice(x):\n    return 2 * x\n",
}


@pytest.fixture
def toy(world):
    world.install(VLLM)
    return world


def edit(target, find, new, **keys):
    return {"target": f"vllm.{target}", "edits": [{"find": find, "replace": new}], **keys}


def value(target, literal, **keys):
    return {"target": f"vllm.{target}", "value": literal, **keys}


def applied(world, *command, exits=0, **variables):
    """Runs the command, and applies what it prints to a copy of vLLM in `checkout`. Returns what it says."""
    arguments = [sys.executable, "-m", "mlu_patcher", *(command or ["export"]), "--vllm", "site"]
    result = subprocess.run(arguments, env=world.env | variables, cwd=world.root, capture_output=True)
    assert result.returncode == exits and b"Traceback" not in result.stderr, result.stderr.decode()
    assert b"_using_" not in result.stdout
    shutil.rmtree(world.root / "checkout", ignore_errors=True)
    checkout = shutil.copytree(world.root / "site", world.root / "checkout", ignore=shutil.ignore_patterns("*.pyc"))
    (world.root / "out.diff").write_bytes(result.stdout)
    git(checkout, "init", "-q")
    git(checkout, "apply", "--allow-empty", "../out.diff")
    return result.stderr.decode()


def holds(world, condition):
    """Both with the patches, and in the checkout without them."""
    script = f"from vllm import m, user\nimport vllm\nassert {condition}"
    world.run(script)
    world.run(script, PYTHONPATH="checkout", MLU_PATCHER_PATH=None)


TWICE = {"twice": "vllm.user:twice"}
SAME = {
    "an edit": ([edit("m:score", "x + 1", "x + 2")], "", "m.score(1) == 3"),
    "the standard library": ([edit("m:score", "1", "neg(5)", using={"neg": "operator:neg"})], "", "m.score(1) == -4"),
    "a cycle": ([edit("m:score", "x + 1", "twice(x)", using=TWICE)], "", "m.score(4) == 8"),
    "one line": ([edit("m:short", "x + 1", "f'{twice(x)}'", using=TWICE)], "", "m.short(4) == '8'"),
    "a module's name": (
        [edit("m:score", "x + 1", "math.twice(x)", using={"math": "vllm.user"})],
        "",
        "m.score(4) == 8",
    ),
    "a local name": ([edit("m:score", "x + 1", "total(x)", using={"total": TWICE["twice"]})], "", "m.score(4) == 8"),
    "one name for two things": (
        [
            edit("m:score", "x + 1", "f(x)", using={"f": "operator:neg"}),
            edit("m:short", "x + 1", "f(x)", using={"f": "math:sqrt"}),
        ],
        "",
        "(m.score(4), m.short(4)) == (-4, 2)",
    ),
    "on import": ([edit("m:LIMIT", "4", "json.loads('5')", using={"json": "json"})], "", "m.LIMIT == 5"),
    "state in the set": (
        [
            edit("m:score", "x + 1", "mine.SEEN.append(x)", using={"mine": ".mine"}),
            edit("user:twice", "2 * x", "SEEN", using={"SEEN": ".mine:SEEN"}),
        ],
        "SEEN = []",
        "m.score(4) or user.twice(0) == [4]",
    ),
    "values": (
        [
            value("m:LIMIT", ["é", None]),
            value("m:Config.block", 8),
            value('m:TABLE["a"]', 2),
            value('m:TABLE["b"]', 3, action="add"),
            value("m:NEW", 1.5, action="add"),
        ],
        "",
        "(m.LIMIT, m.Config().block, m.TABLE, m.NEW) == (['é', None], 8, {'a': 2, 'b': 3}, 1.5)",
    ),
    "a function": (
        [entry("m:score", "mine")],
        "import cmath as math\nfrom vllm.user import twice\ndef mine(x):\n    return math.sqrt(twice(x))",
        "user.score(-2) == 2j",
    ),
    "an annotation that would be a cycle": (
        [entry("m:score", "mine")],
        "from vllm.user import twice\ndef mine(x: twice):\n    return 0",
        "m.score(1) == 0",
    ),
    "an edit that needs a skipped patch": (
        [
            value("m:ABSENT", 1, id="a", ignore=["target-missing"]),
            edit("m:short", "1", "2", needs=["a"]),
            value("m:LIMIT", 5),
        ],
        "",
        "(m.short(0), m.LIMIT) == (1, 5)",
    ),
    "methods": (
        [entry("m:Config.size", "size"), entry("m:Config.name", "name")],
        "from vllm.m import Config\ndef size(self: Config, scale=2):\n    return scale\ndef name():\n    return 'a'",
        "(m.Config().size(), m.Config().name()) == (2, 'a')",
    ),
    "a whole module": ([entry("user", replacement=".mine")], "def twice(x): return 0", "user.twice(1) == 0"),
    "a new package": (
        [entry("new.deep.leaf", action="add", replacement=".mine")],
        "X = 1",
        "__import__('vllm.new.deep.leaf').new.deep.leaf.X == 1",
    ),
    "variants and overrides": (
        [
            value("m:LIMIT", 5, id="limit", vllm="<0.11"),
            value("m:LIMIT", 6, id="limit", vllm=">=0.11"),
            value("m:LIMIT", 7, overrides="limit"),
            entry("m:score", "same", "wrap", has="vllm.absent"),
        ],
        "def same(f): return f",
        "m.LIMIT == 7",
    ),
}


@pytest.mark.parametrize("case", SAME)
def test_the_checkout_does_what_the_patches_do(toy, case):
    patches, code, condition = SAME[case]
    toy.patch(*patches, code=code)
    applied(toy)
    holds(toy, condition)


def test_imports_are_where_a_person_would_put_them(toy):
    using = {"math": "math", "neg": "operator:neg", "helper": ".mine:helper"}
    toy.patch(edit("m:score", "x + 1", "helper(neg(math.pi))", using=using), code="def helper(x): return x\n")
    applied(toy)
    assert re.findall(r"^\+(?!\+).*", toy.read("out.diff"), re.MULTILINE) == [
        "+from operator import neg",
        "+    from vllm.patch_mine import helper",
        "+    total = helper(neg(math.pi))",
        "+def helper(x): return x",
    ]


def test_a_replacement_brings_its_helpers_module(toy):
    toy.patch(entry("m:score", "mine"), code="from .helpers import half\ndef mine(x): return half(x)")
    toy.write({"patches/helpers.py": "def half(x): return x / 2"})
    applied(toy)
    holds(toy, "m.score(4) == 2")


PLAIN = "def mine(x): return 0\n"
LEFT = [
    (edit("m:score", "1", "2", env={"X": True}), "", "guard `env`"),
    (edit("m:score", "1", "2", requires=["pip"]), "", "guard `requires`"),
    (edit("m:score", "1", "2", when=".mine:yes"), "def yes(): return True", "guard `when`"),
    (entry("m:score", "mine", "wrap"), PLAIN, "a `wrap`"),
    (entry("m:TABLE", "mine", "call"), PLAIN, "a `call`"),
    (entry("user:score", "mine", scope="module"), PLAIN, "`scope: module`"),
    ({"target": "json:dumps", "value": 1}, "", "not in vLLM"),
    (edit("m:score", "absent", "2"), "", "edit-missing"),
    (edit("m:score", "1", "absent"), "", "import-missing"),
    (edit("m:LAST", "0", "twice(1)", using=TWICE), "", "not used at once"),
    (edit("m:score", "1", "X", using={"X": ".mine:X"}), "import mlu_patcher\nX = 1", "imports `mlu_patcher`"),
    (edit("m:score", "1", "N", using={"N": ".mine:N"}), "N = 1\ndef f():\n    global N\n    N = 2", "assigned anew"),
    (entry("m:score", "mine"), "def mine(x): return globals()", "other things"),
    (entry("m:score", "mine"), "import xml.dom\ndef mine(x): return xml.dom", "other things"),
    (value("m:EARLY", 2, ignore=["no-effect"]), "", "while its module is imported"),
    (value("m:Config.hidden", 2), "", "more there than give a plain value"),
    (value("m:LIMIT", float("inf")), "", "no literal"),
    (entry("m:setting", "mine", ignore=["no-effect"]), "def mine(): return 2", "while its module is imported"),
    (entry("m:cached", "mine"), PLAIN, "`@cache` would no longer run"),
    (entry("m:score", "mine"), "from vllm.m import score\ndef mine(x): return score(x)", "the original"),
    (entry("m:score", "mine"), "N = 1\ndef mine(x): return N", "replacement's module"),
    (entry("m:score", "mine"), f"abs(1)\n{PLAIN}", "also runs line 1"),
    (entry("m:score", "mine"), f"import atexit\nHOOK = atexit.register(int)\n{PLAIN}", "also runs line 2"),
    (entry("m:score", "mine"), "from vllm.m import Config\ndef mine(x, y=Config): return y", "not yet bound"),
    (entry("m:Config.size", "mine"), "from math import pi as name\ndef mine(self, scale=name): ...", "heading cannot"),
    (entry("m:score", "mine"), "from vllm.user import twice\ndef mine(x, y=twice): ...", "heading cannot"),
    (entry("m:Config", "Mine"), "from vllm.m import Config\nclass Mine(Config): ...", "a function of yours"),
    (entry("m:new", "mine", "add"), PLAIN, "write it as `edits`"),
    (entry("new", action="add", replacement=".mine"), "from . import helpers", "imports `helpers`"),
    (entry("user.leaf", action="add", replacement=".mine"), "", "is no package"),
]


@pytest.mark.parametrize(("patch", "code", "words"), LEFT)
def test_what_a_diff_cannot_say_is_named_and_the_rest_is_printed(toy, patch, code, words):
    toy.patch({**patch, "id": "odd"}, edit("m:short", "1", "5"), code=code)
    toy.write({"patches/helpers.py": ""})
    (said,) = applied(toy, exits=1).splitlines()
    assert "`patches/odd` is not in the diff" in said and words in said
    assert re.findall(r"^\+(?!\+).*", toy.read("out.diff"), re.MULTILINE) == ["+def short(x): return x + 5"]


@pytest.mark.parametrize(
    ("second", "top", "words"),
    [
        (edit("m:short", "1", "2", needs=["first"]), {}, "needs `first`"),
        (edit("m:score", "x + 2", "x + 3"), {}, "edit-missing"),
        (edit("m:short", "1", "2"), {"all_or_none": True}, "`all_or_none`"),
    ],
)
def test_a_patch_goes_with_one_that_it_depends_on(toy, second, top, words):
    toy.patch(edit("m:score", "1", "2", id="first", env={"X": True}), second, **top)
    assert words in applied(toy, exits=1) and not toy.read("out.diff")


def test_a_replacement_that_may_mean_another_ones_original_is_left(toy):
    code = "from vllm.m import short\ndef first(x): return short(x)\ndef second(x): return 0"
    toy.patch(entry("m:score", "first"), entry("m:short", "second"), code=code)
    assert "the original of `vllm.m:short`" in applied(toy, exits=1)


def test_a_patch_that_breaks_other_code_of_vllms_is_printed_with_a_warning(toy):
    toy.patch(entry("m", replacement=".mine"), code="X = 1\n")
    assert "warning: `patches/vllm.m`: the replacement module lacks" in applied(toy)
    assert toy.read("checkout/vllm/m.py") == "X = 1\n"


def test_ids_choose_patches_with_their_needs(toy):
    patches = [value("m:LIMIT", 5, id="a"), edit("m:score", "1", "2", id="b", needs=["a"]), edit("m:short", "1", "2")]
    toy.patch(*patches, all_or_none=True)
    assert "part of the same change" in applied(toy, "export", "--id", "b")
    script = "from vllm.m import *; assert (LIMIT, score(0), short(0)) == (5, 2, 1)"
    toy.run(script, PYTHONPATH="checkout", MLU_PATCHER_PATH=None)
    assert "no patch has the id" in toy.cli("export", "--vllm", "site", "--id", "c", exits=2).stderr


@pytest.mark.parametrize(
    "data",
    [
        b"X = 1",
        b"X = 1\nY = 0",
        b"Y = 0\r\nX = 1\r\n",
        b"Y = 0\nX = 1\r\nZ = 0\r\n",
        "\ufeffY = 'é\u2028\x1b'\n\x0c\nX = 1\n".encode(),
        "# coding: latin-1\nY = 'é'\nX = 1\n".encode("latin-1"),
    ],
)
def test_only_the_edited_bytes_change(toy, data):
    (toy.root / "site/vllm/é.py").write_bytes(data)
    toy.patch(edit("é:X", "1", "2"))
    for command in (["export"], ["show", "vllm.é", "--diff"]):
        applied(toy, *command, FORCE_COLOR="1", COLUMNS="10", PYTHONIOENCODING="ascii")
        assert (toy.root / "checkout/vllm/é.py").read_bytes() == data.replace(b"X = 1", b"X = 2")


def test_an_imported_diff_comes_back(toy):
    new = toy_files("0.11.2", VLLM) | {
        "vllm/empty/__init__.py": "",
        "vllm/user/__init__.py": "from . import leaf  # noqa\n",
        "vllm/user/leaf.py": "from ..m import (\n    score,\n)\nfrom vllm.m import short\n",
    }
    del new["vllm/user.py"]
    write_files(toy.root / "new", new)
    difference = subprocess.run(["git", "diff", "--no-index", "site", "new"], cwd=toy.root, capture_output=True)
    (toy.root / "fix.diff").write_bytes(difference.stdout)
    toy.cli("import", "fix.diff", "--out", "patches", "--vllm", "site")
    applied(toy)
    before, after = (
        {path.relative_to(toy.root / side): data for path, data in toy.snapshot(side).items()}
        for side in ("new", "checkout")
    )
    assert before == after
    toy.run("import vllm.empty, vllm.user; vllm.empty.__path__, vllm.user.leaf.score", MLU_PATCHER_PATH="patches")


def test_show_takes_an_id_and_its_diff_applies(toy):
    variants = [
        edit("gone:f", "1", "2", vllm="<0.11"),
        edit("m:score", "x + 1", "twice(x)", using=TWICE, vllm=">=0.11"),
    ]
    toy.patch(*({**patch, "id": "my-score", "env": {"X": False}} for patch in variants), edit("m:short", "1", "2"))
    assert toy.cli("show", "patches/my-score").stdout.startswith("def score(x):")
    assert "did you mean" in toy.cli("show", "my-scor", exits=2).stderr
    applied(toy, "show", "my-score", "--diff")
    holds(toy, "m.score(4) == 8")
    assert "+def short" not in toy.read("out.diff")


def test_show_has_a_diff_for_reading_where_git_must_not_take_it(toy):
    toy.patch(entry("m:score", "mine"), code="from vllm.m import score\ndef mine(x): return score(x)")
    shown = toy.cli("show", "vllm.m:score", "--diff")
    assert "+++ vllm.m:score (patched)" in shown.stdout and "only for reading" in shown.stderr


def test_a_module_that_becomes_a_package_has_the_names_of_its_new_modules(world):
    world.install({"m": "def f(): ...\ndef gone(): ...", "user": "from vllm.m import f, gone, part"})
    added = {"target": "vllm.m.part", "action": "add", "replacement": ".part"}
    world.patch({"target": "vllm.m", "replacement": ".mine"}, added, code="from vllm.m.part import f")
    world.write({"patches/part.py": "def f(): ..."})
    warning = world.cli("export", "patches", "--vllm", "installed").stderr
    assert "imports from it: `gone` (in `vllm.user`)\n" in warning
