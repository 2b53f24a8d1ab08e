"""What a person gets to review: the risky merges first, each cause once, and markers that resolve to running code."""

import re

import pytest

from tests.rebase.cases import MY_PLAN, MY_POOL, PLAN, POOL, before, edited, publish, rebase
from tests.support.upgrade import NEW, OLD

CONFLICT = re.compile(r"^<{7} yours\n(.*?)^={7}\n(.*?)^>{7} upstream\n", re.DOTALL | re.MULTILINE)


def test_a_merge_with_a_library_that_the_plugin_replaces_comes_first(world):
    plan = "import fastlib\n" + edited(PLAN, before("return", "log.append(fastlib.current_stream())"))
    pool = edited(POOL, before("    return taken", "    fastlib.synchronize()"))
    old = {"m": plan, "k": POOL, "gone": "class Packed: ...\n"}
    new = {"m": edited(plan, ("reverse=True", "key=abs")), "k": "import fastlib\n" + pool}
    own = "from vllm.gone import Packed\nKIND = Packed\n"
    publish(world, old, new, a=edited(plan, ("fastlib", "chiplib")), b=own, z=MY_POOL)
    for options, first_left in [(("--dry-run", "--format", "markdown"), "### Left to do"), ((), "error[")]:
        review, found, _ = rebase(world, OLD, NEW, *options, exits=1).partition(first_left)
        assert found and "plug/z.py: `Pool.allocate`: you have replaced or have your own `fastlib`" in review
        assert "+    fastlib.synchronize()" in review and "plug/a.py" not in review


def test_patches_that_share_a_broken_helper_are_one_cause(world):
    names = ["load", "warm", "step", "stop"]
    targets = "".join(f"def {name}():\n    return {name!r}\n" for name in names)
    publish(world, {"m": targets, "quant": "class Packed: ...\n"}, {"m": targets})
    entries = ({"target": f"vllm.m:{name}", "replacement": f".{name}:run"} for name in names)
    world.patch(*entries, discovered=False, vllm=f"=={OLD}", based_on=OLD)
    world.write({f"patches/{name}.py": "from .kinds import KIND\ndef run():\n    return KIND\n" for name in names})
    world.write({"patches/kinds.py": "from vllm.quant import Packed\nKIND = Packed\n"})
    report = world.cli("rebase", "patches", "--in-place", "--to", NEW, exits=1).stdout
    [cause] = [line for line in report.splitlines() if "needs a person" in line]
    assert "patches/kinds.py" in cause and "Left for you: 1 cause." in report
    assert all(f"vllm.m:{name}" in report for name in names)


@pytest.mark.parametrize(
    ("old", "new", "plugin", "expression", "values"),
    [
        (
            PLAN,
            "import math as maths\nRESERVE = 2\n"
            + edited(PLAN, ("budget -", "maths.ceil(budget) - RESERVE -"), ("planned", "fitted")),
            MY_PLAN,
            "plan([1], 5, log := []), log",
            ["([1], 1) [('mine', 1)]", "([1], 1) [('fitted', 1)]"],
        ),
        (
            PLAN,
            edited(PLAN, ("limit = budget - len(ordered)", "limit = count = 5"), ("n, padding", "n, padding + count")),
            edited(PLAN, ("budget - len(ordered)", "budget")),
            "plan([1], 2, [])",
            ["([1], 1)", "([1], 9)"],
        ),
        (
            POOL,
            edited(POOL, ("// 10)", "// 5)\n        self.freed = 7"), ("len(returned)", "self.freed")),
            MY_POOL,
            "Pool(20, 4, 'cpu').release(1, False)",
            ["0", "7"],
        ),
    ],
    ids=["new names", "a new variable", "a new attribute"],
)
def test_marked_code_runs_with_either_side(world, old, new, plugin, expression, values):
    publish(world, old, new, a=plugin)
    rebase(world, OLD, NEW, "--markers", exits=1)
    world.install({"m": new}, NEW)
    marked = world.read("plug/a.py")
    for side, value in enumerate(values, 1):
        assert world.run(CONFLICT.sub(rf"\{side}", marked) + f"print({expression})").stdout.strip() == value


def test_a_local_variable_is_no_reason_for_a_review(world):
    plugin = edited(POOL, ("len(returned)", "len(blocks)"))
    publish(world, POOL, edited(POOL, ("reversed(returned)", "returned")), a=plugin)
    assert "review these" not in rebase(world, OLD, NEW)


def test_nor_is_a_word_in_a_docstring(world):
    plan = edited(PLAN, before("ordered =", '"""Takes all lengths that fit."""'))
    new = {"m": plan, "k": edited(POOL, ("= device", "= device or 'all'"))}
    publish(world, {"m": plan, "k": POOL}, new, a=edited(plan, ("Takes all", "Takes the")), b=MY_POOL)
    assert "review these" not in rebase(world, OLD, NEW)


def test_a_device_name_in_a_string_is(world):
    plan = edited(PLAN, ("planned", "gpu"))
    new = {"m": plan, "k": edited(POOL, ("= device", "= device or 'gpu'"))}
    publish(world, {"m": plan, "k": POOL}, new, a=edited(plan, ("gpu", "mlu")), b=MY_POOL)
    assert "you have replaced or have your own `gpu`" in rebase(world, OLD, NEW)


def test_a_parameter_that_an_override_passes_over_is_pointed_out(world):
    old = "class Layer:\n    def run(self, tokens): ...\n"
    plugin = "from vllm.m import Layer\nclass Mine(Layer):\n    def run(self, tokens):\n        print(tokens)\n"
    publish(world, old, edited(old, ("tokens)", "tokens, dry_run=False)")), a=plugin)
    assert "`Mine.run`: it takes `dry_run`, and does nothing with that" in rebase(world, OLD, NEW)


def test_markers_hold_a_new_parameter_that_own_calls_do_not_pass(world):
    new = edited(PLAN, ("budget, log", "budget, step, log"), ("budget -", "budget * step -"), ("planned", "fitted"))
    plugin = MY_PLAN + "plan([1], 5, [])\n"
    publish(world, PLAN, new, a=plugin)
    rebase(world, OLD, NEW, "--markers", exits=1)
    assert CONFLICT.sub(r"\1", world.read("plug/a.py")) == plugin
