"""A copy in a file that does without vLLM serves the plugin's own code, which does not get upstream's other changes."""

import pytest

from tests.rebase.cases import edited, publish, rebase

LOAD = """\
def load_states(states, indices, scale):
    loaded = []
    for position, index in enumerate(indices):
        if index < 0:
            continue
        loaded.append((position, states[index] * scale))
    return sorted(loaded, reverse=True)
"""
MY_LOAD = edited(LOAD, ("reverse=True", "reverse=False"))
ZERO_IS_UNUSED = ("index < 0", "index <= 0")  # vLLM's own callers now start at 1.
IN_VLLM = "from vllm.slots import FIRST\n"


def upgrade(world, **plugin):
    old = {"m": IN_VLLM + LOAD, "slots": "class Slot: ...\nFIRST = 0\n"}
    new = {"m": IN_VLLM + edited(LOAD, ZERO_IS_UNUSED), "slots": "class Slot: ...\nFIRST = 1\n"}
    publish(world, old, new, **plugin)


def test_such_copies_are_left_under_one_heading(world):
    upgrade(world, a=MY_LOAD, b=MY_LOAD, engine="from .a import load_states\n")
    report = rebase(world, "0.1.0", "0.2.0", "--format", "markdown", exits=1)
    assert report.count("in a file that does without vLLM") == 1
    assert "plug/a.py:1" in report and "plug/b.py:1" in report
    world.run("from plug.engine import load_states\nassert load_states([7], [0], 1) == [(0, 7)]")


@pytest.mark.parametrize(
    "plugin",
    [
        {"a": IN_VLLM + MY_LOAD},
        {"a": MY_LOAD + "def first():\n    import vllm.slots\n    return vllm.slots.FIRST\n"},
        {"a": MY_LOAD, "patches": "import vllm.m\nfrom .a import load_states\nvllm.m.load_states = load_states\n"},
        {"a": "from .b import Slot\nclass Mine(Slot): ...\n" + MY_LOAD, "b": "from vllm.slots import Slot\n"},
    ],
    ids=["imports it", "imports it later", "is patched in", "subclasses it"],
)
def test_a_copy_that_works_with_vllm_is_merged(world, plugin):
    upgrade(world, **plugin)
    rebase(world, "0.1.0", "0.2.0")
    assert world.read("plug/a.py") == edited(plugin["a"], ZERO_IS_UNUSED)


def test_markers_offer_the_change(world):
    upgrade(world, a=MY_LOAD)
    rebase(world, "0.1.0", "0.2.0", "--markers", exits=1)
    mine, theirs = "        if index < 0:\n", "        if index <= 0:\n"
    conflict = f"<<<<<<< yours\n{mine}=======\n{theirs}>>>>>>> upstream\n"
    assert world.read("plug/a.py") == edited(MY_LOAD, (mine, conflict))
