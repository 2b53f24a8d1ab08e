"""A patch is obsolete if a release on the way contained it, and upstream has kept that."""

import json

import pytest

from tests.rebase.cases import PLAN, edited, publish
from tests.support.world import entry

FIXED = edited(PLAN, ("<= limit", "< limit"))
BUILT_ON = edited(FIXED, ("length <", "0 < length <"))
WEIGHT = "def weight(length):\n    return length\n"
WEIGHED = edited(PLAN, ("if length", "if weight(length)"))
# Each has the release on the way, the new one, the patch's code and its verdict.
HISTORIES = {
    "built_on": (FIXED, BUILT_ON, FIXED, "obsolete"),
    "reverted": (FIXED, edited(PLAN, ("<= limit", "<= limit + 1")), FIXED, "manual"),
    "never_contained": (PLAN, BUILT_ON, FIXED, "manual"),
    "partly_contained": (FIXED, BUILT_ON, edited(FIXED, ("planned", "mine")), "manual"),
    "with_its_own_helper": (
        WEIGHT + WEIGHED,
        WEIGHT + edited(WEIGHED, ("if weight", "if 0 < weight"), ("<= limit", "< limit")),
        edited(WEIGHT, ("return length", "return length * 2")) + WEIGHED,
        "manual",
    ),
}


@pytest.mark.parametrize("mode", ["--write", "--in-place"])
def test_only_a_change_that_was_taken_whole_and_kept_is_obsolete(world, mode):
    between, new, code, verdicts = (
        dict(zip(HISTORIES, one, strict=True)) for one in zip(*HISTORIES.values(), strict=True)
    )
    publish(world, dict.fromkeys(HISTORIES, PLAN), between, new)
    entries = (entry(f"{name}:plan", id=name, replacement=f".{name}:plan") for name in HISTORIES)
    world.patch(*entries, discovered=False, vllm="==0.1.0", based_on="0.1.0")
    world.write({f"patches/{name}.py": text for name, text in code.items()})
    done = world.cli("rebase", "patches", "--to", "0.3.0", mode, "--format", "json", exits=1)
    patches = json.loads(done.stdout)["patches"]
    assert {one["id"]: one["verdict"] for one in patches} == verdicts
    assert "vLLM 0.2.0 contained" in patches[0]["detail"]
