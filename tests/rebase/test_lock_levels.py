"""Each copy is merged from the release that it was last level with."""

from mlu_patcher.releases.toml import parse_toml
from tests.rebase.cases import MY_PLAN, MY_POOL, PLAN, POOL, edited, publish, rebase

RELABELLED = ('"planned"', '"fitted"')  # The plugin has changed this too.
BY_SIZE, STRICT = ("reverse=True", "key=abs"), ("<= limit", "< limit")
SECOND = edited(PLAN, RELABELLED, BY_SIZE)


def levels(world):
    lock = parse_toml((world.root / "plug/mlu-patcher.lock").read_bytes())
    return {one["within"]: one["level_with"] for one in lock["copies"]}


def test_a_copy_that_is_left_is_reported_until_it_merges_from_its_old_base(world):
    moved = {"m": "", "core.fit": SECOND}
    publish(world, PLAN, SECOND, moved, moved | {"core.fit": edited(PLAN, BY_SIZE, STRICT)}, a=MY_PLAN)
    rebase(world, "0.1.0", "0.2.0", exits=1)
    assert "plug/a.py:1: `plan`" in rebase(world, None, "0.3.0", exits=1)
    assert (world.read("plug/a.py"), levels(world)) == (MY_PLAN, {"plan": "0.1.0"})
    assert "copy-stale" in world.cli("check", "plug", "--vllm", "0.3.0", "--strict", exits=1).stdout
    rebase(world, None, "0.4.0")
    assert (world.read("plug/a.py"), levels(world)) == (edited(MY_PLAN, BY_SIZE, STRICT), {"plan": "0.4.0"})


def test_copies_keep_their_levels_when_they_are_held_back_renamed_or_orphaned(world):
    pool = edited(POOL, ("// 10", "// 5"), ("reversed(returned)", "returned"))
    publish(world, {"m": PLAN, "k": POOL}, {"m": SECOND, "k": pool}, {"m": "", "k": pool}, a=MY_PLAN, b=MY_POOL)
    rebase(world, "0.1.0", "0.2.0", exits=1)
    (world.root / "plug/b.py").rename(world.root / "plug/pool.py")
    report = rebase(world, None, "0.3.0", exits=1)
    assert "plug/a.py:1" in report and "left with it in plug/pool.py: `Pool.release`" in report
    left = {name for name, level in levels(world).items() if level == "0.1.0"}
    assert left == {"plan", "Pool.__init__", "Pool.release"}


def test_a_copy_from_before_the_baseline_gets_all_changes_since(world):
    last = ("<= limit", "< limit + 1")
    publish(world, PLAN, edited(PLAN, STRICT, BY_SIZE), edited(PLAN, last, BY_SIZE), a=MY_PLAN)
    rebase(world, "0.2.0", "0.3.0")
    assert (world.read("plug/a.py"), levels(world)) == (edited(MY_PLAN, last, BY_SIZE), {"plan": "0.3.0"})


def test_a_copy_from_after_the_baseline_gets_no_change_twice(world):
    logged = ("    limit =", "    log.append(budget)\n    limit =")
    publish(world, PLAN, edited(PLAN, logged), edited(PLAN, logged, STRICT), a=edited(MY_PLAN, logged))
    rebase(world, "0.1.0", "0.3.0")
    assert world.read("plug/a.py") == edited(MY_PLAN, logged, STRICT)


def test_an_earlier_copy_gets_the_earlier_change_too_though_the_later_would_merge_alone(world):
    scaled, unscaled = ("budget - len(ordered)", "(budget - len(ordered)) * 16"), ("n, padding", "n, padding // 16")
    publish(world, PLAN, edited(PLAN, scaled), edited(PLAN, scaled, unscaled), a=MY_PLAN)
    rebase(world, "0.2.0", "0.3.0")
    assert world.read("plug/a.py") == edited(MY_PLAN, scaled, unscaled)


def test_a_left_copy_keeps_the_earlier_release_that_it_was_taken_from(world):
    older, conflicting, later = ("<= limit", "< limit"), ('"planned"', '"fitted"'), ("reverse=True", "key=abs")
    publish(world, PLAN, edited(PLAN, older), edited(PLAN, older, conflicting), edited(PLAN, older, later), a=MY_PLAN)
    rebase(world, "0.2.0", "0.3.0", exits=1)
    rebase(world, None, "0.4.0")
    assert world.read("plug/a.py") == edited(MY_PLAN, older, later)


def test_a_later_change_is_not_merged_without_an_older_one_that_conflicts(world):
    older = edited(PLAN, ("budget - len(ordered)", "(budget - len(ordered)) * 16"), ('"planned"', '"fitted"'))
    publish(world, PLAN, older, edited(older, ("n, padding", "n, padding // 16")), a=MY_PLAN)
    rebase(world, "0.2.0", "0.3.0", exits=1)
    assert world.read("plug/a.py") == MY_PLAN


def test_two_copies_of_one_original_have_a_level_each(world):
    merging, conflicting = PLAN.replace("reverse=True", "reverse=False"), MY_PLAN.replace("def plan", "def plan_too")
    publish(world, PLAN, edited(PLAN, RELABELLED), a=merging, b=conflicting)
    rebase(world, "0.1.0", "0.2.0", exits=1)
    copies = parse_toml(world.read("plug/mlu-patcher.lock").encode())["copies"]
    assert {one["within"]: one["level_with"] for one in copies if "within" in one} == {
        "plan": "0.2.0",
        "plan_too": "0.1.0",
    }


def test_an_error_that_a_merge_by_hand_brings_to_light_is_reported(world):
    dropped = ("        self.device = device\n", "")
    constructor = edited(MY_POOL, ("Pool:", "Chip(Pool):")).partition("    def allocate")[0]
    plugin = f"from vllm.m import Pool\n{constructor}    def where(self):\n        return self.device\n"
    publish(world, POOL, edited(POOL, dropped, ("// 10", "// 5")), a=plugin)
    rebase(world, "0.1.0", "0.2.0", exits=1)
    world.write({"plug/a.py": edited(plugin, dropped)})
    assert "has no attribute `device`" in world.cli("check", "plug", "--vllm", "0.2.0", exits=1).stdout
