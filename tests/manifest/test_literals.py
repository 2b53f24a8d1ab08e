"""A `value` is YAML 1.1, and `check` notes what YAML 1.2 reads otherwise."""

from pathlib import Path

import pytest

from mlu_patcher.manifest.patch import PatchSet
from mlu_patcher.manifest.reader import read_manifest


def patch_with(value):
    text = f"patches:\n- target: a:b\n  value: {value}\n"
    return read_manifest(text, Path("set.yaml"), PatchSet("set", Path(), ()))[0]


@pytest.mark.parametrize(
    ("written", "value", "advice"),
    [
        ("off", False, 'write `false` or `"off"`'),
        ("010", 8, "write `8` or `10`"),
        ("1:30", 90, 'write `90` or `"1:30"`'),
        ("1_000", 1000, 'write `1000` or `"1_000"`'),
        ("0o10", "0o10", 'write `"0o10"` or `8`'),
        ("[1, {on: 2}]", [1, {True: 2}], 'write `true` or `"on"`'),
    ],
)
def test_a_value_keeps_its_meaning_and_is_noted(written, value, advice):
    patch = patch_with(written)
    assert patch.value == value
    assert [problem.help for problem in patch.ambiguities] == [advice]


@pytest.mark.parametrize("written", ["'off'", "!!int 010", "true", "null", "10", "0x10", "1e-5", ".nan", "y", "a b"])
def test_what_both_read_alike_is_not_noted(written):
    assert patch_with(written).ambiguities == ()


def test_check_notes_the_place_and_passes(world):
    world.install({"a": "MODES = []"})
    world.write({"patches/set.yaml": "patches:\n- target: vllm.a:MODES\n  value:\n  - auto\n  - off\n"})
    for _ in ("read", "remembered"):
        assert world.cli("check", "--strict").stdout.splitlines()[:2] == [
            "note[ambiguous-value]: `off` is false here, as in YAML 1.1, and text in YAML 1.2",
            " --> patches/set.yaml:5:5",
        ]
