"""`rebase` on 150 and 1,500 patches, and on a real plugin beside plain ty. The method is in docs/benchmarks.md."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import yaml

from benchmarks.check import NEW, OLD, command, plain_ty, show, write_sources
from mlu_patcher.cache_folder import ANALYSES, SETS
from tests.support.world import without_index_settings, write_files, write_wheel

FUNCTION = """\
def {name}(requests, budget):
    chosen_for_{name} = [request for request in requests if len(request) < budget]
    total = sum(map(len, chosen_for_{name})) + {number}
    if total > budget:
        return None
    return pad(chosen_for_{name}, total)
"""
PAD = "def pad(items, size):\n    return items + [None] * (size - len(items))\n"


def rebase(*arguments, cache):
    """As on a first run, with the sources downloaded."""
    for part in (ANALYSES, SETS):
        shutil.rmtree(cache / part, ignore_errors=True)
    return command("rebase", *arguments, cache=cache)


def write_toy(folder, count):
    """Ten patches to a module: eight copies and two edits. Upstream changes half, and moves a helper of them all."""
    old, new, files = {"utils": PAD}, {"padding": PAD}, {}
    for module in range(count // 10):
        names = [f"step_{module}_{number}" for number in range(10)]
        functions = [FUNCTION.format(name=name, number=number) for number, name in enumerate(names)]
        changed = [
            text.replace("return None", "return []") if number % 2 else text for number, text in enumerate(functions)
        ]
        old[f"m{module}"] = "from vllm.utils import pad\n" + "".join(functions)
        new[f"m{module}"] = "from vllm.padding import pad\n" + "".join(changed)
        files[f"m{module}.py"] = "from vllm.utils import pad\n" + "".join(functions[:8]).replace(
            ") < budget", ") <= budget"
        )
        patches = [{"target": f"vllm.m{module}:{name}", "replacement": f".m{module}:{name}"} for name in names[:8]]
        edits = [{"find": "total > budget", "replace": "total >= budget"}]
        patches += [{"target": f"vllm.m{module}:{name}", "edits": list(map(dict, edits))} for name in names[8:]]
        files[f"m{module}.yaml"] = yaml.safe_dump({"vllm": "==0.1.0", "based_on": "0.1.0", "patches": patches})
    for version, modules in (("0.1.0", old), ("0.2.0", new)):
        write_wheel(folder / f"wheels/vllm-{version}-py3-none-any.whl", version, modules)
    return write_files(folder / "patches", files)


def rebase_toy(folder, options):
    """On a copy of the patches, since variants are written among them."""
    shutil.rmtree(folder / "copy", ignore_errors=True)
    copy = shutil.copytree(folder / "patches", folder / "copy")
    variables = {**without_index_settings(os.environ), "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder / "wheels")}
    with mock.patch.dict(os.environ, variables, clear=True):
        return rebase(copy, "--to", "0.2.0", *options, cache=folder / "cache")


def patches(scratch):
    folders = {count: scratch / str(count) for count in (150, 1500)}
    for count, folder in folders.items():
        write_toy(folder, count)
        rebase_toy(folder, ())  # Downloads.
    for title, options in {"with variants": (), "in place": ("--in-place", "--dry-run")}.items():
        runs = {f"{count} {title}": [rebase_toy(one, options) for _ in range(3)] for count, one in folders.items()}
        show(runs, f"150 {title}")


def real_plugin(scratch):
    write_sources(scratch)
    arguments = (scratch / "one/vllm_ascend", "--in-place", "--dry-run", "--based-on", OLD, "--to", NEW)
    rebase(*arguments, cache=scratch / "cache")  # Downloads.
    runs = {"plain ty": [], "rebase --in-place": []}
    for _ in range(3):
        runs["plain ty"].append(plain_ty(scratch))
        runs["rebase --in-place"].append(rebase(*arguments, cache=scratch / "cache"))
    show(runs, "plain ty")


def share(scratch):
    """Takes a plugin's package, its baseline and the new vLLM from the variable UPGRADE."""
    folder, old, new = os.environ["UPGRADE"].split()
    plugin = shutil.copytree(folder, scratch / Path(folder).name)

    def run(*arguments):
        line = [sys.executable, "-m", "mlu_patcher", *arguments, plugin, "--format", "json"]
        return json.loads(subprocess.run(line, stdout=subprocess.PIPE, cwd=scratch).stdout)

    def counts(*options):
        findings = run("check", "--vllm", new, *options)["results"][0]["findings"]
        stale = [one for one in findings if one["code"] == "copy-stale" and one["severity"] != "note"]
        return sum(one["severity"] == "error" for one in findings), len(stale)

    before = counts("--based-on", old)
    fixes = run("rebase", "--in-place", "--based-on", old, "--to", new)["mended"]
    for title, was, left in zip(("errors", "stale copies"), before, counts(), strict=True):
        print(f"{title}: {was} before, {left} after, {1 - left / max(was, 1):.0%} cleared")
    print(f"merges: {sum(one['detail'] == 'merged' for one in fixes)}")


if __name__ == "__main__":
    for part in [globals()[name] for name in sys.argv[1:]] or [patches, real_plugin]:
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder))
