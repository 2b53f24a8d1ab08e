"""`cache clear` removes what we wrote, and nothing else."""

import marshal
import pickle
import zlib

from mlu_patcher.manifest.patch import PatchSet

HASH = "0123456789abcdef" * 2


def contents(folder):
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


def fill(world):
    modules = {"m": "def f(): return 1"}
    world.install(modules)
    wheel = world.publish("0.11.2", modules)
    world.patch({"target": "vllm.m:f", "has": "vllm.m:f", "edits": [{"find": "1", "replace": "2"}]})
    world.run("import vllm.m")
    world.cli("check", "--vllm", "0.11.2", "--vllm", wheel)
    return world.root / "cache"


def test_all_that_we_wrote_goes(world):
    cache = fill(world)
    assert {path.name for path in cache.iterdir()} == {"analyses", "archives", "edits", "facts", "releases", "sets"}
    killed = "cache/mlu-patcher-scratch-abcd1234"
    world.write({f"{killed}/project/ty.toml": "", f"{killed}/environment/Lib/site-packages/a": ""})
    world.write({f"cache/sets/.{HASH}.0123456789ab.tmp": ""})
    world.cli("cache", "clear")
    assert contents(cache) == {}


def test_the_users_files_stay_whatever_their_names_and_places(world):
    mine = ["scratch/tmpabcd1234/a.txt", "releases/0123456789ab/1.0.pack", f"archives/{HASH}.pack", f"sets/{HASH}"]
    mine += [f"edits/{HASH}/compiled", f"edits/{HASH}/vllm/m.py", f"analyses/0/{HASH}"]
    mine += ["mlu-patcher-scratch-abcd1234/a"]
    world.write({f"cache/{name}": "mine" for name in mine})
    (world.root / "cache/releases/empty").mkdir()
    before, cache = contents(world.root / "cache"), fill(world)
    for folder in [path for path in cache.rglob("*") if path.is_dir() and path.name != "empty"]:
        (folder / "notes.py").write_text("mine")
        before |= {folder: None, folder / "notes.py": b"mine"}
    pack = next(cache.glob("releases/*/0.11.2.pack"))
    (copy := cache / "archives/kept.pack").write_bytes(pack.read_bytes())
    before[copy] = pack.read_bytes()
    world.cli("cache", "clear")
    assert contents(cache) == before


def test_a_file_with_a_folders_name_only_costs_time_and_stays(world):
    world.write({f"cache/{name}": "mine" for name in ("analyses", "archives", "edits", "facts", "releases", "sets")})
    before, cache = contents(world.root / "cache"), fill(world)
    world.cli("cache")
    world.cli("cache", "clear")
    assert contents(cache) == before


def test_what_the_first_release_wrote_goes_too(world):
    cache, edited = world.root / "cache", f"edits/{HASH[:24]}"
    edition = marshal.dumps((f"{cache}/{edited}/vllm/m.py", b"x = 2", b"", [], []))
    files = {
        f"analyses/0/{HASH}": zlib.compress(b"[]", 1),
        f"sets/{HASH}": bytes(32) + pickle.dumps([PatchSet("a", cache, ())]),
        f"{edited}/compiled": zlib.crc32(edition).to_bytes(4, "big") + edition,
        f"{edited}/vllm/m.py": b"x = 2",
        "scratch/tmpabcd1234/project/ty.toml": b"",
        "scratch/tmpabcd1234/environment/Lib/site-packages/a": b"",
    }
    for name, data in files.items():
        (cache / name).parent.mkdir(parents=True, exist_ok=True)
        (cache / name).write_bytes(data)
    world.cli("cache", "clear")
    assert contents(cache) == {}
