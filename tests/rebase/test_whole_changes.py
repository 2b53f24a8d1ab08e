"""What upstream changed together is merged together, or not at all."""

from textwrap import dedent, indent

import pytest

from tests.check.test_causes import Repository
from tests.rebase.cases import MY_PLAN, MY_POOL, PLAN, POOL, Case, before, edited, publish, rebase
from tests.support.world import entry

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
        {"a": MY_POOL.replace(RELEASE, ""), "b": "import vllm\nfrom plug.a import Pool\n" + NARROW},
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
WAYS_TO_A_COPY = {  # What stands above the copy, what below it, and what the caller calls.
    "an alias": ("", "fast = plan\n", "fast"),
    "a function": ("", "def fast(*arguments):\n    return plan(*arguments)\n", "fast"),
    "an operator": ("import torch\n", "torch.library.impl('chip::fast', 'cpu', plan)\n", "torch.ops.chip.fast"),
    "a namespace": ("import torch\n@torch.library.custom_op('chip::fast')\n", "space = torch.ops.chip\n", "space.fast"),
    "a decorator": ("import torch\n@torch.library.custom_op('chip::fast')\n", "", "torch.ops.chip.fast"),
    "a class": ("", "class Fast:\n    def go(self, *arguments):\n        return plan(*arguments)\n", "Fast().go"),
    "an operator that a function registers": (
        "import torch\n",
        "def register():\n    torch.library.impl('chip::fast', 'cpu', plan)\n",
        "torch.ops.chip.fast",
    ),
}
MY_RESULT = edited(PLAN, ("chosen, padding", "chosen, padding + 1"))
AS_A_SHARE = ("chosen, padding", "chosen, padding / budget"), ("round(share, 2)", "round(share, 3)")
for way, (above, below, callee) in WAYS_TO_A_COPY.items():
    caller = "def fast(*arguments): ...\n" + edited(WASTE, ("plan(", "fast("))
    own_caller = edited(WASTE, ("plan(", f"{callee}("))
    root = callee.partition(".")[0].removesuffix("()")
    head = {"torch": "import torch\n", "space": "import torch\nspace = torch.ops.chip\n"}.get(root)
    plugins = {
        "its file": above + MY_RESULT + below + own_caller,
        "another file": {"a": above + MY_RESULT + below, "b": (head or f"from plug.a import {root}\n") + own_caller},
    }
    for where, plugin in plugins.items():
        CASES[f"a caller in {where} that reaches it through {way}"] = Case(
            PLAN + caller, edited(PLAN + caller, *AS_A_SHARE), plugin, left="goes with that to `plan`"
        )
WASTES = "class Meter:\n    def __init__(self):\n        self.run = plan\n" + indent(
    edited(WASTE, ("(lengths, budget):", "(self, lengths, budget):"), ("plan(", "self.run(")), "    "
)
CASES["a method that reaches it through an attribute"] = Case(
    PLAN + WASTES,
    edited(PLAN + WASTES, *AS_A_SHARE),
    {"a": MY_RESULT, "b": "from plug.a import plan\n" + WASTES},
    left="goes with that to `plan`",
)
STACK = dedent("""\
    def stack(kind, memory, layers, devices):
        count = sum(memory // layer.page_bytes for layer in layers if layer.has_cache)
        pools = [kind(block_count=count, block_size=16, device=one) for one in sorted(devices, key=str)]
        return dict(zip(devices, pools, strict=True))
""")
BY_SIZES = ("block_count, block_size, device):", "sizes, device):\n        block_count, block_size = sizes")
CASES["a constructor, and a copy that calls it through a parameter"] = Case(
    {"m": POOL, "k": STACK},
    {
        "m": edited(POOL, BY_SIZES),
        "k": edited(STACK, ("block_count=count, block_size=16", "sizes=(count, 16)"), ("sum(", "max(")),
    },
    {"a": MY_POOL, "b": edited(STACK, ("sum(", "min("))},
    left="goes with that to `stack`",
)
CASES["a constructor, and own code that calls it through a table"] = Case(
    POOL,
    edited(POOL, BY_SIZES),
    {"a": MY_POOL, "b": "def make(kinds):\n    return kinds[0](1, 2, device='chip')\n"},
    left="plug/b.py:2 may call it",
)
BINDS = edited(PLAN, before("return", "log[0].cache = [chosen]"))
READS = edited(STACK, before("return", "print(layers[0].cache[0])"))
CASES["an attribute that gets another form, and a reader in another file"] = Case(
    {"m": BINDS, "k": READS},
    {"m": edited(BINDS, ("= [chosen]", "= chosen")), "k": edited(READS, ("cache[0]", "cache"), ("sum(", "max("))},
    {"a": BINDS, "b": edited(READS, ("sum(", "min("))},
    left="goes with that to `stack`",
)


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


@pytest.mark.parametrize("is_one_commit", [True, False])
def test_one_commit_ties_copies_that_share_no_name(world, is_one_commit):
    repo = Repository(world, {"m": POOL, "n": PLAN})
    pool, plan = {"m": edited(POOL, WATERMARK)}, {"n": edited(PLAN, ("<= limit", "< limit"))}
    for modules in [pool | plan] if is_one_commit else [pool, plan]:
        repo.commit("Keep a block free", **modules)
    world.write({"plug/__init__.py": "", "plug/a.py": MY_POOL, "plug/b.py": MY_PLAN})
    rebase(world, f"git:{repo.start}", "git:main", "--repo", "repo", exits=1)
    assert (world.read("plug/b.py") == MY_PLAN) is is_one_commit


def test_a_commit_that_builds_on_an_unmerged_one_is_left(world):
    repo = Repository(world, {"m": POOL})
    repo.commit("Use a set", m=edited(POOL, WATERMARK, *AS_A_SET))
    repo.commit("Keep the first block", m=before("    return taken", "    self.free_blocks.discard(0)"))
    world.write({"plug/__init__.py": "", "plug/a.py": MY_POOL})
    rebase(world, f"git:{repo.start}", "git:main", "--repo", "repo", exits=1)
    assert world.read("plug/a.py") == MY_POOL


def test_a_variant_is_not_made_without_the_change_to_a_helper_module(world):
    publish(world, PLAN + WASTE, edited(PLAN + WASTE, ("n, padding", "n, padding / budget"), ("budget * len", "len")))
    world.patch(entry("m:waste", "waste"), discovered=False, vllm="==0.1.0", based_on="0.1.0")
    mine = "from .helper import plan\n" + WASTE.replace(", 2)", ", 3)")
    world.write({"patches/mine.py": mine, "patches/helper.py": MY_PLAN})
    output = world.cli("rebase", "patches", "--to", "0.2.0", "--write", exits=1).stdout
    assert "goes with that to `plan` in patches/helper.py" in output


@pytest.mark.parametrize(
    ("baseline", "constructor", "changes", "mode", "reason"),
    [
        ("0.2.0", ".mine:init", [WATERMARK], "--in-place", "it would lack the change to `init`"),
        ("0.1.0", ".sub:init", [], "--write", "which stays on its old code"),
    ],
    ids=["two baselines", "one that can have no variant"],
)
def test_patches_on_one_class_are_left_together(world, baseline, constructor, changes, mode, reason):
    publish(world, POOL, POOL + "SPARE = 1\n", edited(POOL, *AS_A_SET, *changes))
    init = dedent(MY_POOL[MY_POOL.index("    def __init__") : MY_POOL.index("    def allocate")]).replace(
        "__init__", "init"
    )
    release = dedent(RELEASE).replace("len(returned)", "len(blocks)")
    first = {"target": "vllm.m:Pool.__init__", "replacement": constructor, "based_on": "0.1.0"}
    world.patch(first, entry("m:Pool.release", "release", based_on=baseline), discovered=False, vllm=">=0.1.0")
    world.write({"patches/mine.py": init * (".mine" in constructor) + release, "patches/sub/__init__.py": init})
    output = world.cli("rebase", "patches", "--to", "0.3.0", mode, exits=1).stdout
    assert "2 manual" in output and reason in output


def test_the_report_names_all_that_a_copy_waits_for(world):
    plugin = edited(MY_POOL, ("reversed(returned)", "sorted(returned)"))
    publish(world, POOL, edited(POOL, WATERMARK, *AS_A_SET, ("return taken", "return set(taken)")), a=plugin)
    assert "`Pool.allocate`; those also wait for `Pool.release`" in rebase(world, "0.1.0", "0.2.0", exits=1)
