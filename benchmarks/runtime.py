"""What the runtime costs, beside wrapt. The method is in docs/benchmarks.md."""

import json
import random
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from tests.real_vllm.environment import real_vllm, uv_install
from tests.support.vllm_mlu import write_pass_throughs
from tests.support.world import ROOT, World, entry

START_UP = """
import site, sys, time
sys.path += [{packages!r}, {root!r}]
site.execsitecustomize()  # As in every start-up; it lists the folders on the path.
start = time.perf_counter()
{statement}
print(time.perf_counter() - start)
"""
CALLS = """
import timeit, wrapt
from vllm.a import Ours, ByHand, ByWrapt
def method(self): return 1
ByHand.method = method
wrapt.wrap_function_wrapper(ByWrapt, "method", lambda wrapped, instance, args, kwargs: 1)
assert Ours.method.__code__.co_filename.endswith("mine.py") and not hasattr(Ours.method, "__wrapped__")
best = {}
for _ in range(30):
    for cls in (ByHand, Ours, ByWrapt):
        seconds = timeit.timeit("it.method()", globals={"it": cls()}, number=200_000) / 200_000
        best[cls] = min(best.get(cls, 1), seconds)
for cls, label in ((ByHand, "setattr"), (Ours, "mlu-patcher"), (ByWrapt, "wrapt")):
    print(f"a call, {label}: {best[cls] * 1e9:.0f} ns, {best[cls] / best[ByHand]:.2f} times setattr's")
"""


def start_up():
    packages = sysconfig.get_path("purelib")
    statements = {
        "mlu-patcher": f"for _ in range(2): site.addpackage({packages!r}, 'mlu_patcher.pth', set())",
        "wrapt": "import wrapt; wrapt.register_post_import_hook(print, 'vllm')",
    }
    seconds = {}
    for tool, statement in statements.items():
        command = [sys.executable, "-S", "-c", START_UP.format(packages=packages, root=str(ROOT), statement=statement)]
        seconds[tool] = statistics.median(float(subprocess.check_output(command, cwd="/")) for _ in range(41))
    for tool, cost in seconds.items():
        print(f"start-up without vLLM, {tool}: {cost * 1e3:.2f} ms, {cost / seconds['wrapt']:.3f} times wrapt's")


def calls(scratch):
    world = World(scratch)
    world.install(
        {"a": "\n".join(f"class {name}:\n    def method(self): ..." for name in ("Ours", "ByHand", "ByWrapt"))}
    )
    world.patch(entry("a:Ours.method", "method"), code="def method(self): return 1")
    print(world.run(CALLS).stdout, end="")


def imports(scratch, version):
    vllm, script = real_vllm(version), Path(__file__).with_name("import_cost.py")
    uv_install(vllm.python, "wrapt")
    stock = json.loads(vllm.run(script, "list", "", VLLM_PLUGINS=""))
    own = [name for name in stock["modules"] if not name.startswith(("mlu_patcher", "wrapt"))]
    candidates = [name for name in stock["functions"] if not name.endswith(".get_head_size")]
    cost = {}
    for count in (125, 1250):
        targets = random.Random(0).sample(candidates, count)
        folder = scratch / f"set{count}"
        for part in range(25):
            write_pass_throughs(folder / f"part{part}", targets[part::25])
        (data := scratch / "targets.json").write_text(json.dumps({"targets": targets, "modules": own}))
        for tool, variables in (("mlu-patcher", {"MLU_PATCHER_PATH": folder}), ("wrapt", {"VLLM_PLUGINS": ""})):
            runs = [json.loads(vllm.run(script, tool, data, **variables)) for _ in range(8 if count == 125 else 4)][1:]
            cost[tool, count] = statistics.median(run["tool"] for run in runs)
            share = statistics.median(run["tool"] / run["vllm"] for run in runs)
            print(f"import on {version}, {count} patches, {tool}: {cost[tool, count] * 1e3:.0f} ms, adds {share:.2%}")
    print(f"ten times the patches: {cost['mlu-patcher', 1250] / cost['mlu-patcher', 125]:.1f} times the time")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        start_up()
        calls(Path(folder))
        imports(Path(folder), "0.11.2")
