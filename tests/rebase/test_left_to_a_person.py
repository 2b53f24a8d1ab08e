"""Patches that seem to fit a new release, and would fail or give other answers there."""

import pytest

from tests.support.world import entry

PAD = "def pad(n):\n    return (n + 7) // 8 * 8\n"
SIZE = "def size(n): return n"
ON_OLD = {"vllm": "==0.1.0", "based_on": "0.1.0"}
BROKEN = "def helper():\n    from vllm.maths import GONE\n    return GONE\n"


@pytest.fixture
def releases(world):
    world.publish("0.1.0", {"maths": PAD + "GONE = 1", "m": SIZE, "k": "class K:\n    def f(self): ..."})
    world.publish("0.2.0", {"maths": "", "sums": PAD, "m": SIZE, "k": "class K: ..."})
    return world


def is_left(world, mode="--write"):
    before = world.read("patches/mine.py")
    output = world.cli("rebase", "patches", "--to", "0.2.0", mode, exits=1).stdout
    listed = world.cli("list", "patches", "--vllm", "0.2.0").stdout
    return "manual" in output and "applies " not in listed and world.read("patches/mine.py") == before


@pytest.mark.parametrize(
    "code",
    [
        "from . import other\nm = other\ndef size(n): return m.helper()",
        "from importlib import import_module\ndef size(n): return import_module('.other', __package__).helper()",
        f"TABLE = []\n@TABLE.append\n{BROKEN}def size(n): return TABLE[0]()",
    ],
)
def test_broken_code_that_is_reached_by_no_name(releases, code):
    releases.patch(entry("m:size", "size", **ON_OLD), code=code)
    releases.write({"patches/other.py": BROKEN})
    assert is_left(releases)


@pytest.mark.parametrize(
    "code",
    [
        "K = 1\ndef size(n, k=K):\n    from vllm.maths import pad\n    return pad(n) + k\nK = 100",
        "L = []\ndef size(n, k=(*L,)):\n    from vllm.maths import pad\n    return pad(n) + len(k)\nL.append(1)",
        "def one(): return 1\ndef size(n):\n    from vllm.maths import pad\n    return pad(n) + globals()['one']()",
    ],
)
def test_code_that_would_mean_something_else_in_a_second_module(releases, code):
    releases.patch(entry("m:size", "size", **ON_OLD), code=code)
    assert is_left(releases)


@pytest.mark.parametrize("mode", ["--write", "--in-place"])
def test_a_patch_that_fits_only_beside_one_that_is_left(releases, mode):
    code = f"def size(n):\n    from vllm.k import K\n    return K.f(K())\n{BROKEN}def f(self): return helper()"
    releases.patch(entry("m:size", "size", **ON_OLD), entry("k:K.f", "f", "add", **ON_OLD), code=code)
    assert is_left(releases, mode)
