"""Upstream's new code is merged only if its names mean the same in the plugin's file."""

import json
import re
from textwrap import indent

import pytest

from tests.rebase.test_in_place import assert_reads, rebased
from tests.support.upgrade import NEW, OLD, set_up

PLAN = """
def plan(items, limit=3):
    out, total = [], 0
    for index, item in enumerate(items):
        if item < 0:
            continue
        total += item * limit
        out.append(pair(item, index))
    out.append(("total", total, limit))
    out.append("cuda")
    return out
"""
PAIR = "def pair(item, index):\n    return item, index\n"
# With these the plugin's file is too small a part of vLLM's to be a fork of it.
OTHERS = "".join(f"def other{n}(a{n}, b{n}):\n    return [a{n} * b{n}, 'k{n}', a{n} + {n}]\n" for n in range(20))
forked_or_not = pytest.mark.parametrize("rest", ["", OTHERS], ids=["fork", "function"])


def upgrade_of(top, added, own, rest):
    """Upstream gains `top` in its module and `added` in the function. The plugin has `own` below its copy."""
    changed = PLAN.replace("    return out", f"    {added}\n    return out")
    copy = PLAN.replace("total += item * limit", "total += item * limit * 2")
    return PAIR + PLAN + rest, top + PAIR + changed + rest, "from vllm.m import pair\n" + copy + own


clashes = pytest.mark.parametrize(
    ("top", "added", "own", "reason"),
    [
        ("LIMIT = 9\n", "out.append(LIMIT)", "LIMIT = 'mine'\n", "something else"),
        ("def clamp(x): return min(x, 1)\n", "out.append(clamp(5))", "def clamp(x): ...\n", "something else"),
        ("import time\n", "out.append(time.time())", "from time import time\n", "something else"),
        ("", "out.append(max(items))", "max = 3\n", "something else"),
        ("import math\n", "out.append(math.pi)", "if pair(1, 2):\n    import math\n", "only under a condition"),
        ("", "from .n import X", "", "relative import|`.n:X`, which does not exist"),
    ],
    ids=["constant", "function", "import", "builtin", "conditional", "relative"],
)


@forked_or_not
@clashes
def test_a_name_that_means_something_else_stops_the_merge(world, top, added, own, reason, rest):
    old, new, plugin = upgrade_of(top, added, own, rest)
    outcome = rebased(world, old, new, plugin, exits=1)
    assert any(re.search(reason, finding["help"]) for finding in outcome["findings"])
    assert_reads(world, "a.py", plugin)


@forked_or_not
@pytest.mark.parametrize(
    ("top", "added", "own", "value"),
    [
        ("import math\n", "out.append(math.floor(2.5))", "import math\n", 2),
        ("import xml.dom as dom\n", "out.append(dom.Node.TEXT_NODE)", "from xml import dom\n", 3),
        ("LIMIT = 9\n", "out.append(LIMIT)", "LIMIT = 9\n", 9),
        ("def round(x): return 'vllm'\n", "out.append(round(2.5))", "", "vllm"),
    ],
    ids=["import", "respelled", "constant", "builtin"],
)
def test_a_name_that_means_the_same_does_not(world, top, added, own, value, rest):
    old, new, plugin = upgrade_of(top, added, own, rest)
    rebased(world, old, new, plugin)
    world.install({"m": new}, NEW)
    world.run(f"from plug.a import plan\nassert plan([1]) == [(1, 0), ('total', 6, 3), 'cuda', {value!r}]")


def test_the_plugins_own_version_of_a_helper_is_used(world):
    helper = "def clamp(x): return min(x, 1)\n"
    old, new, plugin = upgrade_of("", "out.append(clamp(5))", "def clamp(x): return 'mine'\n", OTHERS + helper)
    rebased(world, old, new, plugin)
    world.install({"m": new}, NEW)
    world.run("from plug.a import plan\nassert plan([1])[-1] == 'mine'")


def test_arguments_are_not_swapped_for_a_helper_that_keeps_its_order(world):
    old = PAIR + PLAN + OTHERS
    plugin = PAIR + PLAN.replace("cuda", "mlu")
    (finding,) = rebased(world, old, old.replace("(item, index)", "(index, item)"), plugin, exits=1)["findings"]
    assert "you have your own `pair`" in finding["help"]
    assert_reads(world, "a.py", plugin)


def test_a_new_call_does_not_cross_the_parameters_of_an_own_helper(world):
    own = PAIR.replace("(item, index)", "(index, item)")
    old, new, plugin = upgrade_of("", "pair(item, index)", own, OTHERS + PAIR)
    (finding,) = rebased(world, old, new, plugin.replace("pair(item, index)", "pair(index, item)"), exits=1)["findings"]
    assert "your own `pair`: `item` lands on `index`" in finding["help"]


def with_a_variant(world, old, new, code, exits):
    set_up(world, old, new, "")
    world.patch({"target": "vllm.m:plan", "replacement": ".mine:plan"}, code=code, vllm=f"=={OLD}", based_on=OLD)
    done = world.cli("rebase", "patches", "--to", NEW, "--write", "--format", "json", exits=exits)
    return json.loads(done.stdout)["patches"][0]


@clashes
def test_such_a_name_stops_a_variant_too(world, top, added, own, reason):
    outcome = with_a_variant(world, *upgrade_of(top, added, own, ""), exits=1)
    assert outcome["verdict"] == "manual" and re.search(reason, outcome["detail"])


def test_a_variant_does_not_swap_arguments_either(world):
    old, code = PAIR + PLAN + OTHERS, PAIR + PLAN.replace("cuda", "mlu")
    outcome = with_a_variant(world, old, old.replace("(item, index)", "(index, item)"), code, 1)
    assert "you have your own `pair`" in outcome["detail"]


def test_a_variant_imports_what_the_copy_had_only_for_type_checkers(world):
    own = "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import math\n"
    old, new, code = upgrade_of("import math\n", "out.append(math.floor(2.5))", own, "")
    assert with_a_variant(world, old, new, code, exits=0)["verdict"] == "variant"
    world.install({"m": new}, NEW)
    world.run("from vllm.m import plan\nassert plan([1])[-3:] == [('total', 6, 3), 'cuda', 2]")


METHOD = indent(PLAN.replace("(items, limit", "(self, items, limit"), "    ")
ROOT = PAIR + "class Root:\n    def plan(self, items): return []\n    def note(self): return 'root'\nclass Job(Root):"


def upgrade_of_a_method(added, members, own):
    changed = METHOD.replace("        return out", f"        {added}\n        return out")
    plugin = "from vllm.m import Job, pair\nclass Mine(Job):" + METHOD.replace("cuda", "mlu") + own
    return ROOT + METHOD + OTHERS, ROOT + changed + members + OTHERS, plugin


@pytest.mark.parametrize(
    ("added", "members", "own", "reason"),
    [
        ("out.extend(super().plan(items))", "", "", "`super().plan` would mean something else"),
        ("out.append(super().note())", "", "Job.plan = Mine.plan\n", "`super().note` would mean something else"),
        ("out.append(self.__last())", "    def __last(self): ...\n", "", "private to its class"),
        ("out.append(self.last())", "    def last(self): return 1\n", "    def last(self): ...\n", "one of its own"),
    ],
    ids=["super", "assigned", "private", "member"],
)
def test_code_that_means_something_else_in_a_subclass_is_not_merged(world, added, members, own, reason):
    old, new, plugin = upgrade_of_a_method(added, members, own)
    outcome = rebased(world, old, new, plugin, exits=1)
    assert any(reason in finding["help"] for finding in outcome["findings"])
    assert_reads(world, "a.py", plugin)


def test_a_super_that_reaches_the_same_method_is_merged(world):
    old, new, plugin = upgrade_of_a_method("out.append(super().note())", "", "")
    rebased(world, old, new, plugin)
    world.install({"m": new}, NEW)
    world.run("from plug.a import Mine\nassert Mine().plan([])[-2:] == ['mlu', 'root']")
