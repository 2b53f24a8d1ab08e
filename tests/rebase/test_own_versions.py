"""Of several things with one name or one text, `rebase` takes the one that the plugin means."""

import pytest

from tests.rebase.cases import MY_PLAN, MY_POOL, PLAN, POOL, Case, before, edited

STUB = "def plan(lengths, budget, log):\n    raise NotImplementedError\n"
CALLER = "from vllm.m import plan\n\nplan([1], 5, [])\n"
NEIGHBOUR = "from plug.b import SPARE\n"
USER = edited(MY_PLAN, ('"mine"', "SPARE"))
RELEASE = POOL[POOL.index("    def release") :]
TWIN = "class Cache:\n" + edited(RELEASE, ("[:-1]", "[:-2]"))


def uses(name):
    return before("return", f"log.append({name}(budget, 1, 'cpu'))")


def starts_using_the_pool(plugin, pool=MY_POOL, name="Pool", **expected):
    imported = "Pool" if name == "Pool" else f"Pool as {name}"
    new = {"m": f"from vllm.k import {imported}\n" + edited(PLAN, uses(name)), "k": POOL}
    return Case({"m": PLAN, "k": POOL}, new, {"a": plugin, "b": "SPARE = 1\n" + pool}, **expected)


CASES = {
    "an own class beside what the file imports": starts_using_the_pool(
        NEIGHBOUR + USER, becomes=NEIGHBOUR + "from plug.b import Pool\n" + edited(USER, uses("Pool"))
    ),
    "an own class under upstream's alias": starts_using_the_pool(
        NEIGHBOUR + USER,
        name="Blocks",
        becomes=NEIGHBOUR + "from plug.b import Pool as Blocks\n" + edited(USER, uses("Blocks")),
    ),
    "an own class that the file does not import": starts_using_the_pool(
        MY_PLAN, left="you have your own `Pool` in plug/b.py"
    ),
    "an own class with another name": starts_using_the_pool(
        NEIGHBOUR + USER, edited(MY_POOL, ("Pool", "Chip")), left="you have your own `Chip` in plug/b.py"
    ),
    "a closer twin of the method that is overridden": Case(
        {"m": POOL, "k": TWIN},
        {"m": POOL, "k": edited(TWIN, ("reversed(returned)", "returned"))},
        "from vllm.m import Pool\n" + edited(TWIN, ("Cache:", "Chip(Pool):")),
    ),
    "a function that has moved, and a stub with its name": Case(
        PLAN, {"m": "", "stubs": STUB, "greedy": PLAN}, CALLER, becomes=edited(CALLER, ("vllm.m", "vllm.greedy"))
    ),
    "a function that is renamed, and a stub with its name": Case(
        PLAN, {"m": "", "stubs": STUB, "greedy": edited(PLAN, ("def plan", "def fit"))}, CALLER, left="does not exist"
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_which_one_is_meant(batch, name):
    batch.verify(name)
