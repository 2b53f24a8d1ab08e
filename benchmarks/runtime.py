"""What the runtime costs, beside wrapt. The method is in docs/benchmarks.md."""

import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from tests.real_vllm.environment import real_vllm, uv_install
from tests.support.vllm_mlu import write_pass_throughs
from tests.support.world import ROOT, World, entry

IMPORT_COST = Path(__file__).with_name("import_cost.py")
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
def measure():
    class Earlier:  # Local, so that nothing finds the reference and exchanges it.
        method = Ours.method
    mlu_patcher.apply("patches")
    ByHand.method = method
    wrapt.wrap_function_wrapper(ByWrapt, "method", lambda wrapped, instance, args, kwargs: 1)
    assert Ours.method.__code__.co_filename.endswith("mine.py") and not hasattr(Ours.method, "__wrapped__")
    assert Earlier.method is not Ours.method and Earlier().method() == 1
    labels = {ByHand: "setattr", Ours: "mlu-patcher", Earlier: "mlu-patcher, earlier reference", ByWrapt: "wrapt"}
    best = {}
    for _ in range(30):
        for cls in labels:
            seconds = timeit.timeit("it.method()", globals={"it": cls()}, number=200_000) / 200_000
            best[cls] = min(best.get(cls, 1), seconds)
    for cls, label in labels.items():
        print(f"a call, {label}: {best[cls] * 1e9:.0f} ns, {best[cls] / best[ByHand]:.2f} times setattr's")
measure()
"""
REFUSED = """
import mlu_patcher, vllm.entrypoints.llm
print("RESULT", *(record.target for record in mlu_patcher.status() if record.state == "failed"))
"""
SCALE = """
import importlib, time
start = time.process_time()
for name in {names}:
    importlib.import_module(name)
{apply}
print(time.process_time() - start)
assert states() == ["applied"] * {count}
"""
# How the modules are imported: the script's own imports, and whether the patches come after them.
SCALE_ORDERS = {
    "in one import": (lambda modules: ["vllm.everything"], False),
    "module by module": (lambda modules: [f"vllm.user{number}" for number in range(modules)], False),
    "applied late": (lambda modules: ["vllm.everything"], True),
}


def start_up(vllm):
    packages = str(vllm.site_packages)
    start_up_file = f"for _ in range(2): site.addpackage({packages!r}, 'mlu_patcher.pth', set())"
    statements = {
        "mlu-patcher": start_up_file,
        "mlu-patcher, with an installed package imported": f"{start_up_file}\nsys.meta_path[0].find_spec('numpy')",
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
    world.patch(entry("a:Ours.method", "method"), code="def method(self): return 1", discovered=False)
    print(world.run(CALLS).stdout, end="")


def toy_with_patches(folder, count):
    """Ten patches for each module: on functions that a table and another module hold, methods and values."""
    world, modules, patches, code = World(folder), {}, [], []
    for number in range(count // 10):
        functions = [f"def f{n}(x): return x" for n in range(5)]
        methods = [f"    def m{n}(self): ..." for n in range(4)]
        modules[f"m{number}"] = "\n".join([*functions, "class C:", *methods, "TABLE = {f0: f1}", "LIMIT = 1"])
        modules[f"user{number}"] = f"from vllm.m{number} import f1, f2, C, LIMIT"
        patches += [entry(f"m{number}:f{n}", f"f{number}_{n}") for n in range(5)]
        patches += [entry(f"m{number}:C.m{n}", "through", "wrap") for n in range(4)]
        patches.append(entry(f"m{number}:LIMIT", value=2))
        code += [f"def f{number}_{n}(x): return -x" for n in range(5)]
    modules["everything"] = "\n".join(f"import vllm.user{number}" for number in range(count // 10))
    world.install(modules)
    code.append("def through(original): return lambda self: original(self)")
    world.write({"patches/mine.py": "\n".join(code)})
    for start in range(0, count, 500):
        world.write({f"patches/{start:05}.yaml": yaml.safe_dump({"patches": patches[start : start + 500]})})
    return world


def scale(scratch):
    worlds = {count: toy_with_patches(scratch / f"toy{count}", count) for count in (1500, 15000)}
    for order, (names, is_late) in SCALE_ORDERS.items():
        seconds = {count: [] for count in worlds}
        for _ in range(4):
            for count, world in worlds.items():
                apply = "mlu_patcher.apply('patches')" if is_late else ""
                script = SCALE.format(names=names(count // 10), apply=apply, count=count)
                seconds[count].append(float(world.run(script, MLU_PATCHER_PATH=None if is_late else "patches").stdout))
        few, many = (statistics.median(runs[1:]) for runs in seconds.values())
        print(f"1,500 and 15,000 patches, {order}: {few:.2f} s and {many:.2f} s, {many / few:.1f} times as long")


def stock_import(vllm):
    """The modules that vLLM imports by itself, and the functions in them that no shipped patch has."""
    stock = json.loads(vllm.run(IMPORT_COST, "list", ""))
    own = [name for name in stock["modules"] if not name.startswith(("mlu_patcher", "wrapt"))]
    return own, [name for name in stock["functions"] if not name.endswith(".get_head_size")]


def imports(scratch, version):
    vllm, script = real_vllm(version), IMPORT_COST
    own, candidates = stock_import(vllm)
    cost = {}
    for count in (125, 1250):
        targets = random.Random(0).sample(candidates, count)
        folder = scratch / f"set{count}"
        write_pass_throughs(folder, targets)
        refused = vllm.run(REFUSED, MLU_PATCHER_PATH=folder, MLU_PATCHER_ON_ERROR="warn").split()
        print(f"{len(refused)} of {count} targets are called by their own modules, and get `ignore: [no-effect]`")
        shutil.rmtree(folder)
        for part in range(25):
            write_pass_throughs(folder / f"part{part}", targets[part::25], refused)
        (data := scratch / "targets.json").write_text(json.dumps({"targets": targets, "modules": own}))
        for tool, variables in (
            ("mlu-patcher", {"MLU_PATCHER_PATH": folder}),
            ("wrapt", {}),
        ):
            runs = [json.loads(vllm.run(script, tool, data, **variables)) for _ in range(8 if count == 125 else 4)][1:]
            cost[tool, count] = statistics.median(run["tool"] for run in runs)
            share = statistics.median(run["tool"] / run["vllm"] for run in runs)
            print(f"import on {version}, {count} patches, {tool}: {cost[tool, count] * 1e3:.0f} ms, adds {share:.2%}")
    print(f"ten times the patches: {cost['mlu-patcher', 1250] / cost['mlu-patcher', 125]:.1f} times the time")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        uv_install(real_vllm("0.11.2").python, "wrapt")
        start_up(real_vllm("0.11.2"))
        calls(Path(folder))
        scale(Path(folder))
        imports(Path(folder), "0.11.2")
