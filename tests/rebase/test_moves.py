"""Both modes of `rebase` rewrite code only for a move that is certain."""

import pytest

from tests.rebase.cases import PLAN, POOL, publish, rebase
from tests.support import upgrade

ROUND_UP = """
    def round_up(value, step):
        if step <= 0:
            raise ValueError("step must be positive")
        blocks = (value + step - 1) // step
        return blocks * step
"""
ROUND_DOWN = ROUND_UP.replace("round_up", "round_down").replace("(value + step - 1)", "value")
RENAMED = ROUND_UP.replace("round_up", "ceil_to")
SIZE = "def size(n): return n"
USER = "from vllm.maths import round_up\ndef size(n): return round_up(n, 8)\n"
MODES = pytest.mark.parametrize("mode", ["--write", "--in-place"])


def set_up(world, new_maths, target, code):
    world.publish("0.1.0", {"maths": ROUND_UP, "m": SIZE})
    world.publish("0.2.0", {"maths": new_maths, "m": SIZE})
    world.patch({"target": target, "replacement": ".mine:size", "vllm": "==0.1.0", "based_on": "0.1.0"}, code=code)


@MODES
@pytest.mark.parametrize(
    ("target", "code"), [("vllm.m:size", USER), ("vllm.maths:round_up", "def size(value, step): return 1")]
)
def test_a_lookalike_is_left_to_a_person(world, mode, target, code):
    set_up(world, ROUND_DOWN, target, code)
    before = world.snapshot("patches")
    assert "manual" in world.cli("rebase", "patches", "--to", "0.2.0", mode, exits=1).stdout
    assert world.snapshot("patches") == before


@MODES
def test_a_mere_rename_is_followed(world, mode):
    set_up(world, RENAMED, "vllm.m:size", USER)
    world.cli("rebase", "patches", "--to", "0.2.0", mode)
    world.install({"maths": RENAMED, "m": SIZE}, "0.2.0")
    world.run("import vllm.m; assert vllm.m.size(9) == 16")


def rebased(world, old, new, code):
    upgrade.set_up(world, old, new, code)
    world.python("-m", "mlu_patcher", "rebase", "plug", "--in-place", "--based-on", upgrade.OLD, "--to", upgrade.NEW)
    return world.read("plug/a.py")


OTHER_ROUNDING = ROUND_DOWN.replace("round_down", "round_up")
FOR_TPU = "import torch_xla\nBLOCK = 8\n"
BY_HELPER = "from math import {} as whole\ndef {}(value, step):\n    return whole(value / step) * step\n"


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ({"m": ROUND_UP, "b": OTHER_ROUNDING}, {"m": "", "b": OTHER_ROUNDING}, "round_up"),
        ({"m": ROUND_UP}, {"m": "", "b": "def round_up(text):\n    return text.title().ljust(4)"}, "round_up"),
        ({"m": "BLOCK = 8"}, {"m": "", "rocm": "BLOCK = 512"}, "BLOCK"),
        ({"m": "BLOCK = 8"}, {"m": "", "tpu": FOR_TPU}, "BLOCK"),
        ({"m": ROUND_UP, "b": ROUND_UP}, {"m": "", "b": ROUND_UP}, "round_up"),
        ({"m": "BLOCK = 8", "tpu": FOR_TPU}, {"m": "", "tpu": FOR_TPU}, "BLOCK"),
        ({"m": BY_HELPER.format("ceil", "up")}, {"m": BY_HELPER.format("floor", "down")}, "up"),
        ({"m": "def is_on():\n    return True"}, {"m": "def is_off():\n    return True"}, "is_on"),
    ],
)
def test_other_code_with_its_name_or_its_text_is_not_taken_for_it(world, old, new, name):
    code = f"from vllm.m import {name}\nprint({name})\n"
    assert rebased(world, old, new, code) == code


def test_a_module_with_another_name_is_followed_only_if_its_code_is_the_same(world):
    code = "from vllm import maths\nprint(maths)\n"
    assert rebased(world, {"maths": ROUND_UP}, {"sums": OTHER_ROUNDING}, code) == code


def test_a_module_that_is_only_renamed_is_followed(world):
    code = "from vllm import maths\nprint(maths)\n"
    assert rebased(world, {"maths": ROUND_UP}, {"sums": ROUND_UP}, code) == code.replace("maths", "sums")


@pytest.mark.parametrize(
    "choice",
    [
        "import sys\nif sys.flags.debug:\n    from vllm.cuda import up\nelse:\n    from vllm.xpu import up\n",
        "try:\n    from fastlib import up\nexcept ImportError:\n    from vllm.xpu import up\n",
    ],
)
def test_a_name_that_its_module_chooses_moves_with_that_module(world, choice):
    kernels = {"cuda": "def up(): return 1", "xpu": "def up(): return 2"}
    code = "from vllm.kernels import up\nprint(up)\n"
    written = rebased(world, {"kernels": choice, **kernels}, {"v1.kernels": choice, **kernels}, code)
    assert written == code.replace("vllm.", "vllm.v1.")


@pytest.mark.parametrize(("user", "is_followed"), [("from vllm.k import round_up", False), ("import vllm.k", True)])
def test_an_assignment_follows_a_move_unless_a_new_importer_would_miss_it(world, user, is_followed):
    code = "import vllm.m\nvllm.m.round_up = max\n"
    written = rebased(world, {"m": ROUND_UP}, {"m": "", "k": ROUND_UP, "user": user}, code)
    assert ("vllm.k.round_up = max" in written) == is_followed


def test_a_module_that_is_imported_only_for_its_effect_is_not_dropped(world):
    code = "from vllm import maths\n"
    assert rebased(world, {"maths": ROUND_UP}, {"m": ""}, code) == code


FIELD = "from dataclasses import dataclass\n@dataclass\nclass C:\n    first: int = 1\n    NAME: bool = False\n"
STUB = "class C:\n    def NAME(self):\n        '''DOCS'''\n        raise NotImplementedError\n"
USES = {
    FIELD: "from vllm.m import C\nC(sleep=True)\n",
    STUB: "from vllm.m import C\nclass Mine(C):\n    def sleep(self): ...\n",
}


@pytest.mark.parametrize(
    ("definition", "more", "user", "is_followed"),
    [
        (FIELD, "", "", False),
        (FIELD, "    '''DOCS'''\n", "", False),
        (FIELD, "    '''Whether to rest.'''\n", "", True),
        (FIELD, "    def f(self):\n        return self.NAME\n", "", True),
        (FIELD, "", "def f(config):\n    return config.NAME\n", True),
        (STUB, "", "", False),
        (STUB, "", "def f(worker):\n    worker.NAME()\n", True),
    ],
)
def test_a_member_is_renamed_only_if_more_than_its_place_says_so(world, definition, more, user, is_followed):
    old, new = (
        {"m": (definition + more).replace("NAME", name).replace("DOCS", docs), "user": user.replace("NAME", name)}
        for name, docs in (("sleep", "For a while."), ("halt", "For good."))
    )
    code = USES[definition]
    assert rebased(world, old, new, code) == (code.replace("sleep", "halt") if is_followed else code)


@pytest.mark.parametrize("use", ["not config.sleep", "config.sleep * 1024"])
def test_a_member_whose_use_has_changed_with_its_name_has_another_meaning(world, use):
    hashed = FIELD + "    def key(self):\n        return self.NAME\n"
    old, new = (
        {"m": hashed.replace("NAME", name), "user": f"def f(config):\n    return {result}\n"}
        for name, result in (("sleep", use), ("halt", "config.halt"))
    )
    assert rebased(world, old, new, USES[FIELD]) == USES[FIELD]


STORES = "class Table:\n    def __init__(self, rows, NAME):\n        self.NAME: int = NAME\n"


@pytest.mark.parametrize(
    ("more", "user", "is_followed"),
    [
        ("        self.inner = dict(NAME=NAME)\n", "", False),
        ("", "def make(self):\n    return Table(1, NAME=self.NAME)\n", False),
        ("        super().__init__(rows, NAME)\n", "", False),
        ("", "def make(rows, NAME: int):\n    return Table(rows, NAME=NAME)\n", False),
        ("        self.cells = rows * NAME\n", "", True),
        ("", "def make():\n    return Table(1, NAME=16)\n", True),
    ],
)
def test_a_parameter_that_is_only_handed_on_may_have_another_meaning(world, more, user, is_followed):
    old, new = (
        {"m": (STORES + more).replace("NAME", name), "user": user.replace("NAME", name)}
        for name in ("blocks", "tokens")
    )
    code = "from vllm.m import Table\nTable(1, blocks=4)\n"
    assert rebased(world, old, new, code) == (code.replace("blocks", "tokens") if is_followed else code)


def test_a_file_whose_lines_end_in_cr_keeps_its_last_ending(world):
    upgrade.set_up(world, {"m": ROUND_UP}, {"m": "", "maths": ROUND_UP}, "")
    (file := world.root / "plug/a.py").write_bytes(b"from vllm.m import round_up\rround_up(1, 2)\r")
    world.cli("rebase", "plug", "--in-place", "--based-on", upgrade.OLD, "--to", upgrade.NEW)
    assert file.read_bytes() == b"from vllm.maths import round_up\rround_up(1, 2)\r"


def test_a_function_with_its_modules_name_does_not_keep_that_modules_imports_in_use(world):
    files = {"a.py": "from vllm.m import GONE\ndef a(): ...\n", "b.py": "from plug.a import a\na()\n"}
    assert rebased(world, {"m": "GONE = 1"}, {"m": ""}, files) == "def a(): ...\n"


def test_a_rewritten_definition_is_followed_where_vllm_itself_follows_it(world):
    old = {"m": "BLOCK = 8", "user": "from vllm.m import BLOCK"}
    new = {"m": "", "sizes": "BLOCK = 512", "user": "from vllm.sizes import BLOCK"}
    code = "from vllm.m import BLOCK\nprint(BLOCK)\n"
    assert rebased(world, old, new, code) == code.replace("vllm.m", "vllm.sizes")


def test_a_class_that_only_shares_its_name_is_not_followed_though_vllm_has_changed_to_it(world):
    other = "class Pool:\n    def lease(self, *, ticket):\n        return hash(ticket) % 7 or None\n"
    old = {"m": POOL, "user": "from vllm.m import Pool"}
    new = {"m": "", "leases": other, "user": "from vllm.leases import Pool"}
    code = "from vllm.m import Pool\nclass Mine(Pool): ...\n"
    assert rebased(world, old, new, code) == code


def test_the_alias_of_a_split_module_goes_once_nothing_uses_it(world):
    plugin = "import vllm.m as m\nm.Pool.kept = m.Pool.release\nm.plan([], 1, [])\n"
    publish(world, PLAN + POOL, {"pools": POOL, "plans": PLAN}, a=plugin)
    rebase(world, "0.1.0", "0.2.0")
    assert "vllm.m " not in world.read("plug/a.py") and "vllm.pools.Pool.kept =" in world.read("plug/a.py")


def test_a_method_does_not_follow_its_name_into_another_class_when_its_own_is_gone(world):
    method = POOL[POOL.index("    def release") :]
    other = "class Lease:\n" + method.replace("reversed(returned)", "returned")
    other += "".join(f"    def part_{n}(self, x{n}):\n        return [y + {n} for y in x{n}]\n" for n in range(30))
    publish(world, {"m": POOL}, {"n": other}, a=POOL)
    rebase(world, "0.1.0", "0.2.0", exits=1)
    assert world.read("plug/a.py") == POOL


def test_a_twin_is_followed_where_vllm_itself_has_changed_to_it(world):
    old = {"m": ROUND_UP, "maths": ROUND_UP, "user": "from vllm.m import round_up"}
    new = {"m": "", "maths": ROUND_UP, "user": "from vllm.maths import round_up"}
    code = "from vllm.m import round_up\nprint(round_up)\n"
    assert rebased(world, old, new, code) == code.replace("vllm.m", "vllm.maths")


def test_a_patch_by_a_string_stays_on_the_module_that_imported_the_name(world):
    """On the definition it would miss those that have imported the name, and no error would say so."""
    definitions = {"plans": PLAN, "pools": POOL}
    old = {"m": "from vllm.plans import plan\nfrom vllm.pools import Pool", **definitions}
    code = 'from unittest.mock import patch\npatch("vllm.m.plan", print)\npatch("vllm.m.Pool.release", print)\n'
    code += 'print("vllm.m:Pool")\n'
    expected = code.replace("vllm.m.Pool", "vllm.pools.Pool").replace("vllm.m:", "vllm.pools:")
    assert rebased(world, old, definitions, code) == expected
