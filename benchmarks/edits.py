"""What edits cost: in a call, and in importing vLLM. The method is in docs/benchmarks.md."""

import json
import random
import statistics
import tempfile
from pathlib import Path

from benchmarks.runtime import IMPORT_COST, stock_import
from mlu_patcher.analysis.release import Release
from mlu_patcher.convert.new import starting_edit
from mlu_patcher.manifest.names import parse_target
from mlu_patcher.releases.specs import Releases
from mlu_patcher.writing.yaml_writing import new_manifest
from tests.real_vllm.environment import real_vllm
from tests.support.edits import edit
from tests.support.world import World, write_files

TOY = """
    def helper(x): return x
    def by_hand(x): return x // 3
    def edited(x): return x // 2
    def by_hand_with_helper(x): return helper(x) // 3
    def edited_with_using(x): return x // 2
"""
CALLS = """
import timeit
from vllm import a
assert a.edited(9) == a.edited_with_using(9) == 3
pairs = {"edited": "by_hand", "edited_with_using": "by_hand_with_helper"}
best = dict.fromkeys([*pairs, *pairs.values()], 1)
for _ in range(60):
    for name in best:
        best[name] = min(best[name], timeit.timeit("f(9)", globals={"f": getattr(a, name)}, number=200_000) / 200_000)
for ours, theirs in pairs.items():
    print(f"a call, {ours}: {best[ours] * 1e9:.0f} ns, {best[ours] / best[theirs]:.2f} times the same code by hand")
"""
COUNT, MANIFESTS = 125, 25


def calls(scratch):
    world = World(scratch / "toy")
    world.install({"a": TOY})
    with_using = edit("a:edited_with_using", ("x // 2", "helper(x) // 3"), using={"helper": ".mine:helper"})
    world.patch(edit("a:edited", ("2", "3")), with_using, code="def helper(x): return x")
    print(world.run(CALLS).stdout, end="")


def write_edits(folder, targets, version):
    """Each adds a statement, and one in each manifest calls a helper of that manifest's own."""
    release = Release(Releases().one(version))
    for part in range(MANIFESTS):
        entries = []
        for target in targets[part::MANIFESTS]:
            using = None if entries else {"helper": ".mine:helper"}
            start = starting_edit(parse_target(target), release)
            change = start._replace(operation="before", code="helper()" if using else "_edited = True")
            entries.append({"target": target, "using": using, "edits": [change]})
        write_files(folder / f"part{part}", {"all.yaml": new_manifest(entries), "mine.py": "def helper(): ..."})


def imports(scratch, version):
    vllm = real_vllm(version)
    own, candidates = stock_import(vllm)
    targets = random.Random(0).sample(candidates, COUNT)
    write_edits(scratch / "set", targets, version)
    (data := scratch / "targets.json").write_text(json.dumps({"targets": targets, "modules": own}))

    def share(cache):
        variables = {"MLU_PATCHER_PATH": scratch / "set", "MLU_PATCHER_CACHE_DIR": scratch / cache}
        spent = json.loads(vllm.run(IMPORT_COST, "mlu-patcher", data, **variables))
        return spent["tool"] / spent["vllm"]

    modules = len({target.partition(":")[0] for target in targets})
    for start, shares in (
        ("first", [share(f"cache{n}") for n in range(3)]),
        ("second", [share("cache0") for _ in range(7)]),
    ):
        cost = f"{statistics.median(shares):.2%} ({min(shares):.2%} to {max(shares):.2%})"
        print(f"{COUNT} edits in {modules} modules of {version}, {start} start: {cost}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        calls(Path(folder))
        imports(Path(folder), "0.11.2")
