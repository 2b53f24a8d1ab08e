"""`check` beside griffe loading the same release. The method is in docs/benchmarks.md."""

import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

from mlu_patcher.check.workspace import Workspace
from mlu_patcher.manifest.names import parse_target
from mlu_patcher.source.read.catalog import Catalog
from mlu_patcher.source.read.modules import module_name
from mlu_patcher.source.releases import Releases
from tests.support.vllm_mlu import FUNCTIONS, write_copies

GRIFFE = "import griffe, sys; griffe.load('vllm', search_paths=[sys.argv[1]], allow_inspection=False)"
DOWNLOAD = """
from mlu_patcher.source.fetch.index import Index
from mlu_patcher.source.releases import Releases
get_range, spans = Index._get_range, []
Index._get_range = lambda *args: spans.append(get_range(*args)) or spans[-1]
Releases().one("0.35.0").open()
fetched, size = sum(len(data) for data, _ in spans), spans[0][1]
print(f"download: {fetched / 1e6:.1f} MB of a {size / 1e6:.0f} MB wheel, {fetched / size:.1%}")
"""
# A process's peak memory starts from its parent's, so a small parent does the measuring.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
sys.exit(status not in (0, 1))
"""


def measure(*arguments, cache):
    """Seconds and peak megabytes of one Python process."""
    command = [sys.executable, "-c", MEASURE, sys.executable, *map(str, arguments)]
    output = subprocess.check_output(command, env={**os.environ, "MLU_PATCHER_CACHE_DIR": str(cache)}, text=True)
    return tuple(map(float, output.split()))


def check(folder, spec, cache, *, cold=False):
    if cold:
        shutil.rmtree(cache, ignore_errors=True)
    return measure("-m", "mlu_patcher", "check", folder, "--vllm", spec, "--ignore-guards", cache=cache)


def more_functions(count):
    """Other methods of vLLM 0.11.2, drawn at random."""
    tree = Releases().one("0.11.2").open()
    catalog, files = Catalog(tree), [path for path in tree.paths if path.endswith(".py") and "-" not in path]
    found = {
        f"{module_name(file)}:{'.'.join(path)}"
        for file in files
        for path, _ in catalog.blocks(file)
        if len(path) == 2 and not path[1].startswith("_")
    }
    here = Workspace(Releases().one("0.11.2"))
    drawn = random.Random(0).sample(sorted(found - set(FUNCTIONS)), 2 * count)
    symbols = ((target, here.target(parse_target(target)).symbol) for target in drawn)
    return list(islice((target for target, symbol in symbols if str(symbol) == target), count))


def main(scratch):
    few, many, cache = write_copies(scratch / "few"), scratch / "many", scratch / "cache"
    write_copies(shutil.copytree(few, many), more_functions(9 * len(FUNCTIONS)))
    tree = Releases().one("0.35.0").open()
    for path in (path for path in tree.paths if path.endswith(".py")):
        (file := scratch / "source/vllm" / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(tree.read(path))

    runs = {name: [] for name in ("griffe", "cold", "repeat")}
    for _ in range(2):  # In turns, so that a slow spell of the machine hits all three.
        runs["griffe"].append(measure("-c", GRIFFE, scratch / "source", cache=cache))
        runs["cold"] += [check(few, "0.35.0", cache, cold=True) for _ in range(2)]
        runs["repeat"] += [check(few, "0.35.0", cache) for _ in range(3)]
    runs["cold, 770 patches"] = [check(many, "0.35.0", cache, cold=True)]
    runs["repeat, 770 patches"] = [check(many, "0.35.0", cache)]
    runs["first, every release"] = [check(few, ">=0.11.0,<0.36", cache)]
    runs["repeat, every release"] = [check(few, ">=0.11.0,<0.36", cache)]

    seconds = {name: statistics.median(time for time, _ in results) for name, results in runs.items()}
    for name, results in runs.items():
        ratio = f"griffe takes {seconds['griffe'] / seconds[name]:5.1f} times as long"
        print(f"{name:22} {seconds[name]:6.2f} s  {max(memory for _, memory in results):4.0f} MB  {ratio}")
    for name in ("cold", "repeat"):
        print(f"ten times the patches, {name}: {seconds[f'{name}, 770 patches'] / seconds[name]:.1f} times the time")
    subprocess.run(
        [sys.executable, "-c", DOWNLOAD],
        env={**os.environ, "MLU_PATCHER_CACHE_DIR": str(scratch / "empty")},
        check=True,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
