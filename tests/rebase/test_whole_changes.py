"""What upstream changed together is merged together, or not at all."""

from textwrap import dedent

import pytest

from tests.check.test_causes import Repository
from tests.rebase.cases import MY_POOL, PLAN, POOL, Batch, Case, before, edited, rebase

BASE = dedent("""\
    class Base:
        wants_bytes = False

        def size(self, count):
            return self.measure(count * 8 if self.wants_bytes else count, 4, [])
""")
SIZED = dedent("""\
    class Sized(Base):
        def measure(self, amount, block_size, log):
            if amount < 0:
                raise ValueError("the amount is negative")
            in_bytes = amount * 8
            log.append(("measured", amount))
            return (in_bytes + block_size - 1) // block_size
""")
WASTE = dedent("""\
    def waste(lengths, budget):
        notes = []
        fitting, unused = plan(lengths, budget, notes)
        share = unused / max(1, budget * len(fitting))
        return round(share, 2), len(notes)
""")
IN_BYTES = ("amount * 8", "amount")
FLAGGED = BASE + edited(SIZED, ("(Base):\n", "(Base):\n    wants_bytes = True\n"), IN_BYTES)
WATERMARK = ("// 10", "// 5")  # The plugin has changed this too.
AS_A_SET = ("list(range", "set(range"), ("extend(reversed(returned))", "update(returned)")
IN_ORDER = ("reversed(returned)", "returned")
MY_CONSTRUCTOR = "from vllm.m import Pool\n" + edited(
    MY_POOL.partition("    def allocate")[0], ("Pool:", "Chip(Pool):")
)
RELEASE = POOL[POOL.index("    def release") :]
NARROW = "class Narrow(Pool):\n" + edited(RELEASE, ("[:-1]", "[:-2]"), ("len(returned)", "len(returned), keep_last"))


def chip(base, *members):
    heading = "\n    ".join([f"Chip({base}):", *members])
    return f"from vllm.m import {base}\n" + edited(SIZED, ("Sized(Base):", heading), ('"measured"', '"mine"'))


CASES = {
    "a flag that the class lacks": Case(BASE + SIZED, FLAGGED, chip("Base"), left="sets the flag `wants_bytes`"),
    "a flag that the class turns off": Case(
        BASE + SIZED, FLAGGED, chip("Sized", "wants_bytes = False"), left="sets the flag `wants_bytes`"
    ),
    "a flag that the class inherits": Case(
        BASE + SIZED, FLAGGED, chip("Sized"), becomes=edited(chip("Sized"), IN_BYTES)
    ),
    "two methods": Case(POOL, edited(POOL, *AS_A_SET), MY_POOL, becomes=edited(MY_POOL, *AS_A_SET)),
    "two methods, of which one conflicts": Case(
        POOL, edited(POOL, *AS_A_SET, WATERMARK), MY_POOL, left="goes with that to `Pool.__init__`"
    ),
    "a base that conflicts, and a subclass in another file": Case(
        {"m": POOL.replace(RELEASE, ""), "n": "from vllm.m import Pool\n" + NARROW},
        {
            "m": edited(POOL.replace(RELEASE, ""), AS_A_SET[0], WATERMARK),
            "n": "from vllm.m import Pool\n" + edited(NARROW, AS_A_SET[1]),
        },
        {"a": MY_POOL.replace(RELEASE, ""), "b": "from plug.a import Pool\n" + NARROW},
        left="goes with that to `Pool.__init__` in plug/a.py",
    ),
    "a copied constructor, and an override of the plugin's own": Case(
        POOL,
        edited(POOL, *AS_A_SET),
        MY_CONSTRUCTOR + "    def release(self, request_id, keep_last):\n        self.free_blocks.append(3)\n",
        left="changed what `free_blocks` holds, and own lines of `release` read it",
    ),
    "a function that conflicts, and its caller": Case(
        PLAN + WASTE,
        edited(PLAN + WASTE, ("chosen, padding", "chosen, padding / budget"), ("budget * len", "len")),
        edited(PLAN + WASTE, ("chosen, padding", "chosen, padding + 1")),
        left="goes with that to `plan`",
    ),
}


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    return Batch(tmp_path_factory.mktemp("batch"), CASES)


@pytest.mark.parametrize("name", CASES)
def test_without_a_history(batch, name):
    batch.verify(name)


FREED = ("self.owners = {}", "self.owners = {}\n        self.freed = 0")
COUNTED = ("return len(returned)", "self.freed += 1\n        return len(returned)")


@pytest.mark.parametrize(
    ("commits", "merged", "reason"),
    [
        ([[WATERMARK], [IN_ORDER]], [IN_ORDER], "merged 1 of 2"),
        ([[WATERMARK, IN_ORDER]], [], "left with it in plug/a.py: `Pool.release`"),
        ([[WATERMARK], [*AS_A_SET]], [], "left with it in plug/a.py: `Pool.release`"),
        ([[WATERMARK, FREED], [COUNTED]], [], "`Pool.release`"),
    ],
    ids=["unrelated commits", "one commit", "a later commit to both", "a commit that needs an earlier one"],
)
def test_with_a_history(world, commits, merged, reason):
    repo = Repository(world, {"m": POOL})
    for changes in commits:
        repo.commit("Change the pool", m=edited(repo.modules["m"], *changes))
    world.write({"plug/__init__.py": "", "plug/a.py": MY_POOL})
    assert reason in rebase(world, f"git:{repo.start}", "git:main", "--repo", "repo", exits=1)
    assert world.read("plug/a.py") == edited(MY_POOL, *merged)


def test_a_commit_that_builds_on_an_unmerged_one_is_left(world):
    repo = Repository(world, {"m": POOL})
    repo.commit("Use a set", m=edited(POOL, WATERMARK, *AS_A_SET))
    repo.commit("Keep the first block", m=before("    return taken", "    self.free_blocks.discard(0)"))
    world.write({"plug/__init__.py": "", "plug/a.py": MY_POOL})
    rebase(world, f"git:{repo.start}", "git:main", "--repo", "repo", exits=1)
    assert world.read("plug/a.py") == MY_POOL
