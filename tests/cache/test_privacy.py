"""The cache is no more readable than its sources, and still serves other users where they may read those."""

import os
import struct
import tempfile
from pathlib import Path

import pytest

from tests.support.world import World, write_wheel

SECRET = "made-up-private-key"
WHEEL = "wheels/vllm-0.12.0-py3-none-any.whl"
MANIFEST = f"""
    patches:
      - {{target: "vllm.m:KEY", value: {SECRET}, has: "vllm.m:f"}}
      - {{target: "vllm.m:f", edits: [{{find: "1", replace: "'{SECRET}'"}}]}}
"""


@pytest.fixture
def world():
    """In a folder that every user can enter, which pytest's own is not."""
    umask = os.umask(0o022)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        world = World(Path(folder))
        world.install({"m": "KEY = None\ndef f(): return 1"})
        world.write({"above/set/a.yaml": MANIFEST})
        world.env["MLU_PATCHER_PATH"] = f"{folder}/above/set"
        yield world
    os.umask(umask)


def open_parts(world):
    """The cache's folders in which others can read a file, but for what is cached of the shipped sets."""
    files = [path for path in (world.root / "cache").rglob("*") if path.is_file() and path.stat().st_mode & 0o044]
    parts = {path: path.relative_to(world.root / "cache").parts[0] for path in files}
    return {part for path, part in parts.items() if part != "sets" or SECRET.encode() in path.read_bytes()}


@pytest.mark.parametrize("was_open", [False, True])
@pytest.mark.parametrize(
    ("path", "mode", "still_open"),
    [
        ("above/set/a.yaml", 0o600, {"facts"}),
        ("above/set/a.yaml", 0o640, {"facts"}),
        ("above/set/a.yaml", 0o604, {"facts"}),
        ("above", 0o700, {"facts"}),
        ("site/vllm/m.py", 0o600, {"sets"}),
        ("site", 0o750, {"sets"}),
    ],
)
def test_what_is_made_from_a_private_file_is_private(world, path, mode, still_open, was_open):
    if was_open:
        world.run("import vllm.m")
        assert open_parts(world) == {"sets", "edits", "facts"}
    (world.root / path).chmod(mode)
    world.run(f"from vllm import m; assert m.KEY == m.f() == {SECRET!r}")
    assert open_parts(world) == still_open


@pytest.mark.parametrize(("edits", "still_open"), [("", {"facts"}), ("[{append: 'HIDDEN = N'}]", set())])
def test_what_is_learnt_from_a_module_is_private_once_a_private_manifest_edits_it(world, edits, still_open):
    world.install({"m": "N = 1\ndef f(): return N"})
    editing = f", {{target: vllm.m, edits: {edits}}}" if edits else ""
    world.write({"above/set/a.yaml": f"patches: [{{target: 'vllm.m:N', value: 2, ignore: [no-effect]}}{editing}]"})
    (world.root / "above").chmod(0o700)
    world.run("import vllm.m")
    assert any((world.root / "cache/facts").iterdir()) and open_parts(world) == still_open


def test_a_link_is_as_private_as_what_it_leads_to(world):
    (world.root / "above").chmod(0o700)
    (world.root / "links").mkdir()
    (world.root / "links/a.yaml").symlink_to(world.root / "above/set/a.yaml")
    world.run("import vllm.m", MLU_PATCHER_PATH="links")
    assert open_parts(world) == {"facts"}


def test_an_access_list_makes_a_file_private(world):
    owner, one_user, group, mask, others = (1, 6, -1), (2, 0, 12345), (4, 4, -1), (16, 4, -1), (32, 4, -1)
    rules = b"".join(struct.pack("<HHi", *rule) for rule in (owner, one_user, group, mask, others))
    try:
        os.setxattr(world.root / "above/set/a.yaml", "system.posix_acl_access", struct.pack("<I", 2) + rules)
    except (AttributeError, OSError):
        pytest.skip("this file system has no access lists")
    world.run("import vllm.m")
    assert open_parts(world) == {"facts"}


@pytest.mark.parametrize(("spec", "part"), [("0.12.0", "releases"), (WHEEL, "archives")])
def test_check_shares_only_a_wheel_that_all_can_read(world, spec, part):
    write_wheel(world.root / WHEEL, "0.12.0", {"m": "KEY = 0\ndef f(): return 1"})
    (world.root / "above").chmod(0o700)
    world.cli("check", "above/set", "--vllm", spec)
    assert open_parts(world) == {part} and any((world.root / "cache/analyses").iterdir())
    (world.root / "wheels").chmod(0o700)
    world.cli("check", "above/set", "--vllm", spec)
    assert open_parts(world) == set()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_roots_cache_serves_another_user_who_cannot_write_it(world):
    world.run("import vllm.m")
    script = f"""
        import os, sys
        from mlu_patcher.cache_entries import code_stamp
        code_stamp()  # The checkout may be closed to that user.
        import mlu_patcher.runtime.process
        from mlu_patcher.manifest import stock_source
        stock_source._outline_of_block = None
        os.seteuid(12345)
        from vllm import m
        assert m.KEY == m.f() == {SECRET!r} and {SECRET!r} in open(m.f.__code__.co_filename).read()
        assert m.f.__code__.co_filename.startswith(os.environ["MLU_PATCHER_CACHE_DIR"])
        assert not {{"mlu_patcher.edits.engine", "mlu_patcher.manifest.reader"}} & sys.modules.keys()
    """
    world.run(script)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_another_users_entry_for_a_set_is_not_believed(world):
    world.run("import vllm.m")
    for file in (world.root / "cache/sets").iterdir():
        os.chown(file, 12345, -1)
    world.run("import sys, vllm.m; assert 'mlu_patcher.manifest.reader' in sys.modules")
