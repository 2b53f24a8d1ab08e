"""Every command and start, on a small input and on ten times that in each direction. See docs/benchmarks.md."""

import difflib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.check import MEASURE
from mlu_patcher.cache_folder import ANALYSES, SETS
from tests.support.ascend import download_ascend
from tests.support.world import World

OLD, NEW = "0.11.2", "0.12.0"
FUNCTION = """\
def {name}(x):
    a = x + {number}
    b = [i * a for i in range(a) if i % 3]
    if b:
        a = max(b)
    return sum(b) - a


"""
Cost = tuple[float, float]  # CPU seconds and peak megabytes.


class Size(NamedTuple):
    patches: int = 10  # In each file.
    files: int = 1
    functions: int = 140  # In each file, of eight lines each.
    releases: int = 4


SIZES = {
    "Small": Size(),
    "Patches": Size(patches=100),
    "Files": Size(files=10),
    "Length": Size(functions=1400),
    "Patches and length": Size(patches=100, functions=1400),
    "Releases": Size(releases=40),
}


def function(module: str, number: int) -> str:
    """Each has a text of its own, so that nothing is learned once for all."""
    return FUNCTION.format(name=f"{module}_f{number}", number=number)


def edited(text: str, number: int) -> str:
    return text.replace(f"x + {number}\n", f"x - {number}\n")


def write_input(world: World, size: Size) -> None:
    """The same change four times: as edits, as copies, as a plugin's assignments, and as a diff."""
    modules = {
        f"m{file}": "".join(function(f"m{file}", n) for n in range(size.functions)) for file in range(size.files)
    }
    numbers = range(0, size.functions, size.functions // size.patches)[: size.patches]
    world.install(modules, OLD)
    world.publish(OLD, modules)
    for release in range(size.releases):  # Each changes every function, beside its edit.
        world.publish(
            f"0.{12 + release}.0", {name: one.replace("% 3", f"% {4 + release}") for name, one in modules.items()}
        )
    edits, copies, diff = [], [], ""
    for name, text in modules.items():
        code = "".join(edited(function(name, number), number) for number in numbers)
        sites = "".join(f"vllm.{name}.{name}_f{number} = {name}_f{number}\n" for number in numbers)
        world.write({f"copies/{name}.py": code, f"plug/{name}.py": f"import vllm.{name}\n{code}{sites}"})
        changed = text
        for number in numbers:
            target, changed = f"vllm.{name}:{name}_f{number}", edited(changed, number)
            edits.append({"target": target, "edits": [{"find": f"x + {number}", "replace": f"x - {number}"}]})
            copies.append({"target": target, "replacement": f".{name}:{name}_f{number}"})
        sides = (text.splitlines(True), changed.splitlines(True), f"a/vllm/{name}.py", f"b/vllm/{name}.py")
        diff += "".join(difflib.unified_diff(*sides))
    for folder, patches in (("edits", edits), ("copies", copies)):
        world.write({f"{folder}/set.yaml": json.dumps({"vllm": f"=={OLD}", "based_on": OLD, "patches": patches})})
    world.write({"plug/__init__.py": "".join(f"from . import {name}\n" for name in modules)})
    (world.root / "change.diff").write_text(diff)


def toy_commands(size: Size) -> dict[str, str]:
    of_releases = {"check of a range": f"check edits --ignore-guards --vllm >={NEW}"}
    if size.releases != Size().releases:
        return of_releases
    return {
        "list": "list edits",
        "check": f"check edits --ignore-guards --vllm {NEW}",
        "check, a repeat": f"check edits --ignore-guards --vllm {NEW}",
        **(of_releases if size == Size() else {}),
        "show": f"show vllm.m0:m0_f0 edits --vllm {OLD}",
        "diff": f"diff vllm.m0:m0_f0 edits --vllm {NEW}",
        "export": f"export edits --vllm {OLD}",
        "rebase": f"rebase edits --to {NEW}",
        "shrink": f"shrink copies --vllm {OLD}",
        "new": f"new vllm.m0:m0_f1 --in fresh --vllm {OLD}",
        "import of a diff": f"import change.diff --out backport --vllm {OLD}",
        "import of a plugin": f"import plug --out moved --vllm {OLD}",
        "probe": "probe plug",
    }


def run(world: World, *words: str, is_first: bool = True, **variables: str) -> Cost:
    cache = world.root / "cache"
    for part in (ANALYSES, SETS) if is_first else ():
        shutil.rmtree(cache / part, ignore_errors=True)
    command = [sys.executable, "-c", MEASURE, sys.executable, *words]
    seconds, megabytes = subprocess.check_output(command, env=world.env | variables, cwd=world.root).split()
    return float(seconds), float(megabytes)


def costs_of(world: World, commands: dict[str, str]) -> Iterator[tuple[str, Cost]]:
    for name, command in commands.items():
        yield name, run(world, "-m", "mlu_patcher", *command.split(), is_first="repeat" not in name)


def toy_costs(size: Size, folder: Path) -> Iterator[tuple[str, Cost]]:
    write_input(world := World(folder), size)
    world.write({"one/set.yaml": "patches: [{target: 'vllm.m0:X', action: add, value: 1}]"})
    world.cli("check", "one", "--vllm", f">={OLD}")  # Unpacks the releases.
    if size.releases == Size().releases:
        script = "".join(f"import vllm.m{file}\n" for file in range(size.files))
        for name in ("First start", "Later start"):
            yield name, run(world, "-c", script, is_first=False, MLU_PATCHER_PATH="edits")
        yield "status", run(world, "-m", "mlu_patcher", "status", is_first=False, MLU_PATCHER_PATH="edits")
    yield from costs_of(world, toy_commands(size))


def real_costs(folder: Path) -> Iterator[tuple[str, Cost]]:
    """vllm-ascend 0.13.0, whose patches are what `import` makes of it."""
    world, old, new = World(folder), "0.13.0", "0.14.0"
    world.env = {**os.environ, "MLU_PATCHER_CACHE_DIR": str(folder / "cache")}
    download_ascend(old, folder)
    target = "vllm.model_executor.models.bert:_decode_token_type_ids"
    for version in (old, new):  # Downloads.
        run(world, "-m", "mlu_patcher", "show", target, "--vllm", version)
    commands = {
        "import of a plugin": f"import vllm_ascend --out patches --vllm {old} --write",
        "list": "list patches",
        "check": f"check patches --ignore-guards --vllm {new}",
        "check, a repeat": f"check patches --ignore-guards --vllm {new}",
        "diff": f"diff {target} patches --vllm {new}",
        "rebase": f"rebase patches --to {new}",
        "shrink": "shrink patches --write",
        "show": f"show {target} patches --vllm {old}",
        "export": f"export patches --vllm {old}",
        "new": f"new vllm.utils:random_uuid --in fresh --vllm {old}",
    }
    return costs_of(world, commands)


def cell(cost: Cost | None, small: Cost | None) -> str:
    if cost is None:
        return ""
    seconds = f"{cost[0] / small[0]:.1f}×" if small else f"{cost[0]:.2f} s"  # noqa: RUF001
    return f"{seconds}, {cost[1]:.0f} MB"


def main(names: list[str]) -> None:
    columns: dict[str, dict[str, Cost]] = {}
    for name in names or [*SIZES, "Real"]:
        with tempfile.TemporaryDirectory() as folder:
            columns[name] = dict(toy_costs(SIZES[name], Path(folder)) if name in SIZES else real_costs(Path(folder)))
    small = columns.get("Small", {})
    print(f"| | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for row in dict.fromkeys(row for costs in columns.values() for row in costs):
        cells = (
            cell(costs.get(row), None if name in ("Small", "Real") else small.get(row))
            for name, costs in columns.items()
        )
        print(f"| {row} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(sys.argv[1:])
