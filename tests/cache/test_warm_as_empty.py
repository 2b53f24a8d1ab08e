"""A warm cache gives what an empty one does, after every step of a seeded series of changes."""

import os
import random
import shutil
from importlib.util import cache_from_source

import pytest

from tests.support.world import ROOT, toy_files, write_files

SEEDS = range(int(os.environ.get("CACHE_TEST_SEEDS", "1")))
MODULE = """
    class A:
        x: int = 1
    class B:
        {}: int = 1
    KEY = 0
    def size(n):
        n *= 2
        return n + 1
"""
FILES = {
    "linked/__init__.py": "",
    "linked/n.py": "def f(a): return a\n",
    "one/__init__.py": "",
    "one/state.py": "from vllm.m import A, B\nV = None\ndef init():\n    global V\n    V = A()\n",
    "one/use.py": "from one.state import V\nfrom vllm.sub.n import f\ndef use():\n    return V.x, f(1)\n",
    "one/first/mine.py": "def double(n): return n * 2\n",
    "one/first/a.yaml": """
        patches:
          - {id: plus, target: "vllm.m:size", edits: [{find: "1", replace: "3"}]}
          - {id: helps, target: "vllm.m:size", using: {h: ".mine:double"}, edits: [{find: "n + 3", replace: "h(n)+3"}]}
          - {id: key, target: "vllm.m:KEY", value: 5, has: "vllm.sub.n:f"}
          - {id: gone, target: "vllm.m:size", edits: [{find: "1", replace: "9"}], ignore: [edit-missing]}
          - {id: linked, target: "vllm.sub.n", edits: [{append: "MORE = 1"}]}
    """,
}
# A file, and two texts of one length that take turns in it.
SWAPS = {
    "an edit": ("one/*/*.yaml", "h(n)+3", "h(n)+4"),
    "a value": ("one/*/*.yaml", "value: 5", "value: 6"),
    "an id": ("one/*/*.yaml", "id: plus", "id: more"),
    "the id of a patch with `using`": ("one/*/*.yaml", "id: helps", "id: helpz"),
    "a replacement": ("one/*/mine.py", "n * 2", "n * 7"),
    "an edited module": ("n*/vllm/m.py", "n *= 2", "n *= 3"),
    "a class of vLLM's": ("n*/vllm/m.py", "class A:\n    x", "class A:\n    z"),
    "a linked folder": ("linked/n.py", "def f", "def g"),
    "what a function assigns to a global": ("one/state.py", "V = A()", "V = B()"),
    "our editor": ("ours/mlu_patcher/pycode/__init__.py", '"_using_"', '"_usinx_"'),
    "our rules": ("ours/mlu_patcher/check/wording.py", "has no attribute", "has no ATTRIBUTE"),
}
RENAMES = {
    "the set": ("one/first", "one/other"),
    "a manifest": ("one/*/a.yaml", "one/*/b.yaml"),
    "a module of the user's": ("one/use.py", "one/usf.py"),
    "vLLM's folder": ("new", "now"),
    "the cache": ("cache", "moved"),
}
SCRIPT = """
import inspect, linecache, mlu_patcher
from vllm import m
from vllm.sub import n
linecache.clearcache()
print(m.size(10), m.KEY, n.MORE, inspect.getsource(m.size), open(m.size.__code__.co_filename).read())
print([(one.set, one.id, one.state, one.detail, one.called) for one in mlu_patcher.status()])
"""


def swap(root, pattern, *texts):
    """Keeps the file's size and modification time."""
    (file,) = root.glob(pattern)
    text, status = file.read_text(), file.stat()
    old, new = texts if texts[0] in text else reversed(texts)
    assert old in text
    file.write_text(text.replace(old, new))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    if os.path.exists(bytecode := cache_from_source(file)):  # Python's own cache would miss the change.
        os.unlink(bytecode)


def rename(root, *patterns):
    (path,) = (path for pattern in patterns for path in root.glob(pattern))
    path.rename(path.with_name(next(name for one in patterns if (name := os.path.basename(one)) != path.name)))


def move_lines(root):
    (file,) = root.glob("one/*/*.yaml")
    file.write_text("\n" + file.read_text())


def damage(root):
    for file in (path for name in ("cache", "moved") for path in (root / name).rglob("*") if path.is_file()):
        file.write_bytes(file.read_bytes()[:-2] + b"#\n")


CHANGES = {
    **{name: (swap, *how) for name, how in SWAPS.items()},
    **{name: (rename, *how) for name, how in RENAMES.items()},
    "a manifest's lines": (move_lines,),
    "the cache's content": (damage,),
}


def start(world, cache):
    (site,), (manifest,) = world.root.glob("n*/"), world.root.glob("one/*/*.yaml")
    variables = {"MLU_PATCHER_PATH": str(manifest.parent), "MLU_PATCHER_TRACK_CALLS": "1"}
    path = f"{world.root / 'ours'}{os.pathsep}{site}"
    return world.python("-c", SCRIPT, PYTHONPATH=path, MLU_PATCHER_CACHE_DIR=str(cache), **variables)


def check(world, cache):
    (site,) = world.root.glob("n*/")
    arguments = ("one", "--based-on", "old", "--vllm", site.name, "--format", "json")
    variables = {"PYTHONPATH": str(world.root / "ours"), "MLU_PATCHER_CACHE_DIR": str(cache)}
    return world.python("-m", "mlu_patcher", "check", *arguments, **variables)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("run", [start, check])
def test_a_warm_cache_gives_what_an_empty_one_does(world, run, seed):
    root = world.write(FILES)
    for folder, version, field in (("old", "0.12.0", "x"), ("new", "0.13.0", "y")):
        write_files(root / folder, toy_files(version, {"m": MODULE.format(field)}))
    shutil.copytree(root / "linked", root / "old/vllm/sub")
    (root / "new/vllm/sub").symlink_to(root / "linked")
    shutil.copytree(ROOT / "mlu_patcher", root / "ours/mlu_patcher")
    shutil.copytree(ROOT / "patches", root / "ours/patches")

    def outcome(cache):
        done = run(world, cache)
        assert done.stdout and "Traceback" not in done.stderr, done.stderr
        return done.returncode, done.stdout

    seen = {outcome(root / "cache")}
    order = random.Random(seed).sample(list(CHANGES), len(CHANGES))
    for step, name in enumerate(order):
        change, *how = CHANGES[name]
        change(root, *how)
        warm = outcome(root / "moved" if (root / "moved").exists() else root / "cache")
        assert warm == outcome(root / f"empty-{step}"), f"after changing {name}"
        seen.add(warm)
    assert len(seen) > 6, "the changes are meant to show"
