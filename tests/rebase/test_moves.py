"""Both modes of `rebase` rewrite code only for a move that is certain."""

import pytest

ROUND_UP = """
    def round_up(value, step):
        if step <= 0:
            raise ValueError("step must be positive")
        blocks = (value + step - 1) // step
        return blocks * step
"""
ROUND_DOWN = ROUND_UP.replace("round_up", "round_down").replace("(value + step - 1)", "value")
RENAMED = ROUND_UP.replace("round_up", "ceil_to")
SIZE = "def size(n): return n"
USER = "from vllm.maths import round_up\ndef size(n): return round_up(n, 8)\n"
MODES = pytest.mark.parametrize("mode", ["--write", "--in-place"])


def set_up(world, new_maths, target, code):
    world.publish("0.1.0", {"maths": ROUND_UP, "m": SIZE})
    world.publish("0.2.0", {"maths": new_maths, "m": SIZE})
    world.patch({"target": target, "replacement": ".mine:size", "vllm": "==0.1.0", "based_on": "0.1.0"}, code=code)


@MODES
@pytest.mark.parametrize(
    ("target", "code"), [("vllm.m:size", USER), ("vllm.maths:round_up", "def size(value, step): return 1")]
)
def test_a_lookalike_is_left_to_a_person(world, mode, target, code):
    set_up(world, ROUND_DOWN, target, code)
    before = world.snapshot("patches")
    assert "manual" in world.cli("rebase", "patches", "--to", "0.2.0", mode, exits=1).stdout
    assert world.snapshot("patches") == before


@MODES
def test_a_mere_rename_is_followed(world, mode):
    set_up(world, RENAMED, "vllm.m:size", USER)
    world.cli("rebase", "patches", "--to", "0.2.0", mode)
    world.install({"maths": RENAMED, "m": SIZE}, "0.2.0")
    world.run("import vllm.m; assert vllm.m.size(9) == 16")
