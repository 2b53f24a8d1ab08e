"""A fix that breaks the plugin's own code is taken back, and a guard is widened only if the whole check passes."""

import json

import pytest

from tests.rebase.cases import MY_PLAN, MY_POOL, PLAN, POOL, Case, before, edited, publish
from tests.support.upgrade import NEW, OLD
from tests.support.world import entry

REQUIRED = ("budget, log", "budget, log, reserve"), ("budget -", "budget - reserve -")
OPTIONAL = ("budget, log", "budget, log, reserve=0"), REQUIRED[1]
WITH_A_CONSTANT = "RESERVE = 2\n" + edited(PLAN, ("budget, log", "budget, log, reserve=RESERVE"), REQUIRED[1])
CALLABLE = ("def allocate", "def __call__")
LOOKAHEAD = ("token_count):", "token_count, lookahead):"), ("-token_count", "-(token_count + lookahead)")
FUTURE = "from __future__ import annotations\n\n"
FOR_TYPES = FUTURE + "from typing import TYPE_CHECKING\n\nif TYPE_CHECKING:\n    from vllm.k import Log\n\n\n"
TYPED = ("log):", "log: Log):")
LOG = "class Log:\n    def append(self, item): ...\n"
LOG_WITH_FLUSH = LOG + "    def flush(self): ...\n"
MY_TYPED_PLAN = "from vllm.k import Log\n" + edited(MY_PLAN, TYPED)
FLUSHES = ("    return", "    log.flush()\n    return")
CALLS = {
    "through its module": "from plug import b\ndef go():\n    return b.plan([1], 20, [])\n",
    "through another module": "from plug.c import plan\ndef go():\n    return plan([1], 20, [])\n",
    "at import": "from .b import plan as fit\nFITTED = fit([1], 20, [])\n",
}
OBJECT_CALLS = {
    "a variable": "def go():\n    pool = Pool(20, 4, 'cpu')\n    return pool(1, 5)\n",
    "a parameter": "def go(pool: Pool):\n    return pool(1, 5)\n",
    "a new object": "def go():\n    return Pool(20, 4, 'cpu')(1, 5)\n",
    "an attribute": "class Runner:\n    def __init__(self):\n        self.pool = Pool(20, 4, 'cpu')\n"
    "    def go(self):\n        return self.pool(1, 5)\n",
}
READS = {
    "a subclass": "class Chip(Pool):\n    def go(self):\n        return self.device\n",
    "a function": "def go():\n    pool = Pool(20, 4, 'cpu')\n    return pool.device\n",
}


def beside_a_pool(code, pool=MY_POOL):
    return {"a": "from plug.b import Pool\n" + code, "b": pool}


CASES = {
    **{
        f"a call {how}": Case(
            PLAN,
            edited(PLAN, *REQUIRED),
            {"a": code, "b": MY_PLAN, "c": "from plug.b import plan\n"},
            left="a call does not fit your own `plan`: it requires `reserve`",
        )
        for how, code in CALLS.items()
    },
    "a call that still fits": Case(
        PLAN,
        edited(PLAN, *OPTIONAL),
        {"a": CALLS["at import"], "b": MY_PLAN},
        becomes={"b": edited(MY_PLAN, *OPTIONAL)},
    ),
    "a call that indexes the result": Case(
        PLAN,
        edited(PLAN, ("chosen, padding", "chosen, limit, padding")),
        {"a": CALLS["at import"] + "WASTE = FITTED[1]\n", "b": MY_PLAN},
        left="changed what it returns, and plug/a.py:2 has a call of your own",
    ),
    **{
        f"a call of {what}": Case(
            edited(POOL, CALLABLE),
            edited(POOL, CALLABLE, *LOOKAHEAD),
            beside_a_pool(code, edited(MY_POOL, CALLABLE)),
            left="your own `Pool.__call__`: it requires `lookahead`",
        )
        for what, code in OBJECT_CALLS.items()
    },
    "a subclass's call of the constructor": Case(
        POOL,
        edited(POOL, ("device):", "device, rank):"), ("= device", "= (device, rank)")),
        beside_a_pool("class Chip(Pool):\n    def __init__(self):\n        super().__init__(20, 4, 'cpu')\n"),
        left="your own `Pool.__init__`: it requires `rank`",
    ),
    **{
        f"an attribute that {who} reads": Case(
            POOL, edited(POOL, ("        self.device = device\n", "")), beside_a_pool(code), left="has no `device`"
        )
        for who, code in READS.items()
    },
    "an attribute that is read on an object of unknown class": Case(
        POOL,
        edited(POOL, ("        self.device = device\n", "")),
        beside_a_pool("def go(pool):\n    return pool.device\n"),
        left="reads `device`, which none of it sets any longer",
    ),
    "a default that is set below": Case(
        PLAN, WITH_A_CONSTANT, MY_PLAN + "RESERVE = 2\n", left="`RESERVE` is used before it is defined"
    ),
    "a decorator that is imported below": Case(
        {"m": POOL, "k": "def traced(function): ...\n"},
        {
            "m": "from vllm.k import traced\n" + edited(POOL, before("def release", "@traced")),
            "k": "def traced(function): ...\n",
        },
        MY_POOL + "from vllm.k import traced\n",
        left="`traced` is used before it is defined",
    ),
    "an annotation with its own class": Case(
        POOL,
        FUTURE + edited(POOL, ("keep_last):", "keep_last, into: Pool = None):"), ("self.free_blocks.e", "into.e")),
        MY_POOL,
        left="`Pool` is used before it is defined",
    ),
    "an attribute that only ty misses": Case(
        {"m": PLAN, "k": LOG_WITH_FLUSH},
        {"m": edited(PLAN, FLUSHES), "k": LOG},
        MY_TYPED_PLAN,
        left="after merging, ",
    ),
    "one that ty missed before the merge too": Case(
        {"m": PLAN, "k": LOG_WITH_FLUSH},
        {"m": edited(PLAN, *OPTIONAL), "k": LOG},
        edited(MY_TYPED_PLAN, FLUSHES),
        left="flush",
        becomes=edited(MY_TYPED_PLAN, FLUSHES, ("log: Log", "log: Log, reserve=0"), OPTIONAL[1]),
    ),
    "an annotation for type checkers": Case(
        {"m": PLAN, "k": "class Log: ...\n"},
        {"m": FOR_TYPES + edited(PLAN, TYPED), "k": "class Log: ...\n"},
        MY_PLAN,
        becomes=FOR_TYPES + edited(MY_PLAN, TYPED),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_in_place(batch, name):
    batch.verify(name)


def write_variants(world, *entries, **modules):
    """What became of each patch."""
    world.patch(*entries, discovered=False, vllm=f"=={OLD}", based_on=OLD)
    world.write({f"patches/{name}.py": text for name, text in modules.items()})
    done = world.cli("rebase", "patches", "--to", NEW, "--write", "--format", "json", exits=1)
    return json.loads(done.stdout)["patches"]


@pytest.mark.parametrize(
    ("target", "old", "new", "code", "reason"),
    [
        ("plan", PLAN, edited(PLAN, *REQUIRED), MY_PLAN + "plan([1], 2, [])\n", "it requires `reserve`"),
        ("plan", PLAN, WITH_A_CONSTANT, MY_PLAN + "RESERVE = 2\n", "`RESERVE` is used before it is defined"),
        ("Pool", POOL, edited(POOL, ("self.device = device", "pass")), MY_POOL + READS["a subclass"], "no `device`"),
    ],
    ids=["a call", "a name", "an attribute"],
)
def test_no_variant_is_written(world, target, old, new, code, reason):
    publish(world, old, new)
    [patch] = write_variants(world, entry(f"m:{target}", target), mine=code)
    assert patch["verdict"] == "manual" and reason in patch["detail"]
    assert [path.name for path in (world.root / "patches").glob("*.py")] == ["mine.py"]


def test_only_the_patch_whose_code_fits_is_widened(world):
    modules = {
        "fits": "from vllm.m import pick\ndef run():\n    return pick(1)\n",
        "at_import": "from vllm.m import pick\nPICKED = pick(1, 2)\ndef run():\n    return PICKED\n",
        "late_import": "def run():\n    from vllm.m import gone\n    return gone()\n",
        "by_a_helper": "from . import helper\ndef run():\n    return helper.go()\n",
        "by_a_late_helper": "def run():\n    from .helper import go\n    return go()\n",
    }
    targets = "".join(f"def {name}():\n    return {name!r}\n" for name in modules)
    publish(world, targets + "def pick(first, second=0): ...\ndef gone(): ...\n", targets + "def pick(first): ...\n")
    entries = [{"target": f"vllm.m:{name}", "replacement": f".{name}:run"} for name in modules]
    patches = write_variants(world, *entries, **modules, helper="import vllm.m\ndef go():\n    vllm.m.pick(1, 2)\n")
    assert [one["verdict"] for one in patches] == ["widened", *["manual"] * 4]
    assert all("in patches/helper.py, the call does not fit `pick`" in one["detail"] for one in patches[3:])
    assert [one["status"] for one in world.check("patches", "--vllm", NEW)] == ["ok", *["skipped"] * 4]
