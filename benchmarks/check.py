"""`check` on a whole plugin beside plain ty on both releases, and on patches. The method is in docs/benchmarks.md."""

import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

from ty import find_ty_bin

from mlu_patcher.analysis.names.resolver import module_name
from mlu_patcher.analysis.release import Release
from mlu_patcher.analysis.search import Catalog
from mlu_patcher.cache_folder import ANALYSES, SETS
from mlu_patcher.manifest.names import parse_target
from mlu_patcher.releases.specs import Releases
from tests.support.ascend import download_ascend
from tests.support.vllm_mlu import FUNCTIONS, write_copies

OLD, NEW, ROUNDS = "0.13.0", "0.14.0", 5
CHANGED_FILES = ("worker/model_runner_v1.py", "utils.py", "attention/mla_v1.py", "ops/linear.py", "platform.py")
DOWNLOAD = """
from mlu_patcher.releases.downloads import WheelSource
from mlu_patcher.releases.specs import Releases
get_range, spans = WheelSource._get_range, []
WheelSource._get_range = lambda *args: spans.append(get_range(*args)) or spans[-1]
Releases().one("0.35.0").open()
fetched, size = sum(len(data) for data, _ in spans), spans[0][1]
print(f"download: {fetched / 1e6:.1f} MB of a {size / 1e6:.0f} MB wheel, {fetched / size:.1%}")
"""
WITHOUT_CAUSES = """
from mlu_patcher.cli import check_command, main
check_command.add_causes = lambda *_: None
main.main()
"""
# ty runs beside Python, so the memory of all processes is added up, fifty times a second.
MEASURE = """
import psutil, resource, subprocess, sys, tempfile, time
errors = tempfile.TemporaryFile()
process, peak = psutil.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=errors), 0
while process.poll() is None:
    try:
        peak = max(peak, sum(one.memory_info().rss for one in [process, *process.children()]))
    except psutil.Error:
        pass
    time.sleep(0.02)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, max(peak / 2**20, usage.ru_maxrss / 1024))
errors.seek(0)
said = errors.read().decode()
sys.exit(said if process.returncode not in (0, 1) or "Traceback" in said else 0)
"""


def measure(*words, cache, cwd=None):
    """CPU seconds and peak megabytes of a command, with the processes that it starts."""
    env = {**os.environ, "MLU_PATCHER_CACHE_DIR": str(cache)}
    output = subprocess.check_output([sys.executable, "-c", MEASURE, *map(str, words)], env=env, cwd=cwd, text=True)
    return tuple(map(float, output.split()))


def check(*arguments, cache, first=False):
    for part in (ANALYSES, SETS) if first else ():
        shutil.rmtree(cache / part, ignore_errors=True)
    return command("check", *arguments, cache=cache)


def command(*arguments, cache):
    return measure(sys.executable, "-m", "mlu_patcher", *arguments, cache=cache)


def plain_ty(scratch, versions=(OLD, NEW)):
    (scratch / "empty/lib/python3.11/site-packages").mkdir(parents=True, exist_ok=True)
    options = ("--python", scratch / "empty", "-c", "analysis.respect-type-ignore-comments=false")
    runs = [
        measure(
            find_ty_bin(),
            "check",
            ".",
            "--extra-search-path",
            scratch / version,
            *options,
            cache=scratch,
            cwd=scratch / "one",
        )
        for version in versions
    ]
    return sum(seconds for seconds, _ in runs), max(memory for _, memory in runs)


def write_release(source, folder):
    tree = source.open()
    for path in (path for path in tree.paths if path.endswith(".py")):
        (file := folder / "vllm" / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(tree.read(path))


def write_sources(scratch):
    download_ascend(OLD, scratch / "one")
    for version in (OLD, NEW):
        write_release(Releases().one(version), scratch / version)
    # Each copy has a name and a text of its own, so that nothing is learned once for all ten.
    for number in range(10):
        for file in shutil.copytree(scratch / "one/vllm_ascend", scratch / f"ten/plugin_{number}").rglob("*.py"):
            file.write_text(
                re.sub(r"\bvllm_ascend\b", f"plugin_{number}", file.read_text("utf-8")) + f"\n# {number}\n", "utf-8"
            )


def show(runs, yardstick):
    seconds = {name: statistics.median(time for time, _ in results) for name, results in runs.items()}
    for name, results in runs.items():
        ratio = f"{seconds[name] / seconds[yardstick]:5.2f} times `{yardstick}`"
        print(f"{name:26} {seconds[name]:6.2f} s  {max(memory for _, memory in results):4.0f} MB  {ratio}")
    return seconds


def whole_plugin(scratch):
    write_sources(scratch)
    cache, releases = scratch / "cache", ("--based-on", OLD, "--vllm", NEW)
    plugin = scratch / "one/vllm_ascend"
    check(plugin, *releases, cache=cache)  # Downloads.
    runs = {name: [] for name in ("plain ty", "first run", "one file changed", "repeat")}
    for changed in CHANGED_FILES:  # In turns, so that a slow spell of the machine hits all of them.
        runs["plain ty"].append(plain_ty(scratch))
        runs["first run"].append(check(plugin, *releases, cache=cache, first=True))
        with (plugin / changed).open("a") as file:
            file.write("\n\ndef one_more_function():\n    return 1\n")
        runs["one file changed"].append(check(plugin, *releases, cache=cache))
        runs["repeat"].append(check(plugin, *releases, cache=cache))
    runs["ten times the code"] = [check(scratch / "ten", *releases, cache=cache, first=True)]
    seconds = show(runs, "plain ty")
    print(f"ten times the code: {seconds['ten times the code'] / seconds['first run']:.1f} times the time\n")


def causes(scratch):
    """Takes a plugin, a clone of vLLM and two of its revisions from the variable STEP."""
    plugin, repo, old, new = os.environ["STEP"].split()
    arguments = (plugin, "--based-on", f"git:{old}", "--vllm", f"git:{new}", "--repo", repo)
    cache = scratch / "cache"
    check(*arguments, cache=cache)  # Packs the two revisions.
    runs = {"without causes": [], "with causes": [], "repeat": []}
    for _ in range(3):
        shutil.rmtree(cache / ANALYSES)
        runs["without causes"].append(measure(sys.executable, "-c", WITHOUT_CAUSES, "check", *arguments, cache=cache))
        runs["with causes"].append(check(*arguments, cache=cache, first=True))
        runs["repeat"].append(check(*arguments, cache=cache))
    show(runs, "without causes")


def next_commit(scratch):
    """Takes a plugin, a clone of vLLM, a baseline and two commits that follow each other from the variable COMMITS."""
    plugin, repo, old, *commits = os.environ["COMMITS"].split()
    shutil.copytree(plugin, scratch / "one" / Path(plugin).name)
    for revision in (old, commits[1]):
        write_release(Releases(repo=Path(repo)).one(f"git:{revision}"), scratch / revision)
    before, after = ((plugin, "--based-on", f"git:{old}", "--vllm", f"git:{one}", "--repo", repo) for one in commits)
    runs = {"plain ty": [], "first commit": [], "next commit": []}
    for number in range(3):
        runs["plain ty"].append(plain_ty(scratch, (old, commits[1])))
        runs["first commit"].append(check(*before, cache=scratch / f"cache-{number}"))
        runs["next commit"].append(check(*after, cache=scratch / f"cache-{number}"))
    show(runs, "plain ty")


def ranges(scratch):
    """Ten patches on 40 releases, and on the first four of those from the patches' own."""
    folder, cache = write_copies(scratch / "patches", FUNCTIONS[::8]), scratch / "cache"
    specs = {"4 releases": ">=0.11.2,<=0.14.0", "40 releases": ">=0.10.1.1,<=0.36.0"}
    check(folder, "--vllm", specs["40 releases"], cache=cache)  # Downloads.
    runs = {
        name: [check(folder, "--vllm", spec, "--ignore-guards", cache=cache, first=True)]
        for name, spec in specs.items()
    }
    show(runs, "4 releases")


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
    here = Release(Releases().one("0.11.2"))
    drawn = random.Random(0).sample(sorted(found - set(FUNCTIONS)), 2 * count)
    symbols = ((target, here.target(parse_target(target)).symbol) for target in drawn)
    return list(islice((target for target, symbol in symbols if str(symbol) == target), count))


def patches(scratch):
    few, many, cache = write_copies(scratch / "few"), scratch / "many", scratch / "cache"
    write_copies(shutil.copytree(few, many), more_functions(9 * len(FUNCTIONS)))
    release = ("--vllm", "0.35.0", "--ignore-guards")
    check(few, *release, cache=cache)  # Downloads.
    runs = {"--help": [], "77 patches, repeat": [], "77 patches, first run": []}
    for _ in range(ROUNDS):
        runs["--help"].append(command("--help", cache=cache))
        runs["77 patches, first run"].append(check(few, *release, cache=cache, first=True))
        runs["77 patches, repeat"].append(check(few, *release, cache=cache))
    runs["770 patches, first run"] = [check(many, *release, cache=cache, first=True)]
    runs["770 patches, repeat"] = [check(many, *release, cache=cache)]
    show(runs, "77 patches, first run")
    empty = {**os.environ, "MLU_PATCHER_CACHE_DIR": str(scratch / "no-cache")}
    subprocess.run([sys.executable, "-c", DOWNLOAD], env=empty, check=True)


if __name__ == "__main__":
    for part in [globals()[name] for name in sys.argv[1:]] or [whole_plugin, patches]:
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder))
