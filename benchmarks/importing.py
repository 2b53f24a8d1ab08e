"""`import --write` on plugins of 150 and 1,500 sites. The method is in docs/benchmarks.md."""

import resource
import statistics
import tempfile
from pathlib import Path

from tests.support.world import World

SIZES, SITES_IN_A_MODULE, ROUNDS = (150, 1500), 10, 3
HELPER = """
import importlib
def instead_of(owner, name):
    def decorate(new):
        setattr(importlib.import_module(owner), name, new)
        return new
    return decorate
"""
# An assignment, a conditional one, a wrapper that is nested in a function, and a decorator, which needs a run.
IDIOMS = (
    "def f{n}(x): return x\nvllm.{owner}.f{n} = f{n}\n",
    "def f{n}(x): return x\nif os.getenv('MODE') == 'fast':\n    vllm.{owner}.f{n} = f{n}\n",
    "def go{n}():\n    old = vllm.{owner}.f{n}\n    def new(x): return old(x)\n    vllm.{owner}.f{n} = new\ngo{n}()\n",
    "@instead_of('vllm.{owner}', 'f{n}')\ndef f{n}(x): return x\n",
)


def write_plugin(world: World, sites: int, idioms: tuple[str, ...]) -> None:
    numbers = range(SITES_IN_A_MODULE)
    owners = [f"m{index}" for index in range(sites // SITES_IN_A_MODULE)]
    world.install(dict.fromkeys(owners, "".join(f"def f{n}(x): return {n}\n" for n in numbers)))
    files = {
        "plug/__init__.py": "".join(f"from . import {owner}\n" for owner in owners),
    }
    files["plug/helper.py"] = HELPER if idioms == IDIOMS else "instead_of = None"
    for owner in owners:
        heading = f"import os\nimport vllm.{owner}\nfrom .helper import instead_of\n"
        files[f"plug/{owner}.py"] = heading + "".join(idioms[n % len(idioms)].format(n=n, owner=owner) for n in numbers)
    world.write(files)


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cost(sites: int, flags: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        world = World(Path(folder))
        write_plugin(world, sites, IDIOMS if flags else IDIOMS[:-1])
        start = cpu_seconds_of_children()
        output = world.cli("import", "plug", "--out", "plug/manifests", "--write", *flags, MODE="fast").stdout
        assert output.startswith(f"Converted {sites} sites into {sites} patches; 0 left."), output
        return cpu_seconds_of_children() - start


def main() -> None:
    for flags in ([], ["--probe"]):
        rounds = [[cost(sites, flags) for sites in SIZES] for _ in range(ROUNDS)]
        small, large = map(statistics.median, zip(*rounds, strict=True))
        times = f"{SIZES[0]} sites {small:.1f} s, {SIZES[1]} sites {large:.1f} s, {large / small:.1f} times"
        print(f"{' '.join(['import', *flags])}: {times}")


if __name__ == "__main__":
    main()
