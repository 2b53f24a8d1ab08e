"""An edit changes what it is meant to and nothing else, however the manifest is laid out."""

import random
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.patch import Edit, PatchSet
from mlu_patcher.manifest.reader import read_manifest
from mlu_patcher.writing.yaml_text import ManifestText, Uneditable
from mlu_patcher.writing.yaml_writing import new_manifest
from tests.support.yaml_layouts import KEYS, Generator, loaded

PATH = Path("set/a.yaml")
NEW_VALUES = [">=0.11,<0.13", "a, b", "x: y", "0.10", "yes", "🚀\n", "plain", "{", ["a", "b c"]]


def edit_at_random(manifest, expected, chance):
    """Makes one edit, and the same in `expected`."""
    patches, key, value = expected["patches"], chance.choice(KEYS), chance.choice(NEW_VALUES)
    kind = chance.choice(["entry", "entries", "file", "insert", "append"]) if patches else "append"
    index, entry = chance.randrange(len(patches) or 1), {"target": 'a:T["k"]', key: value}
    if kind == "entry":
        manifest.set_in_patch(index, key, value)
        patches[index][key] = value
    elif kind == "entries":
        manifest.set_in_patches({index: {key: value, "when": "a:b"} for index in range(len(patches))})
        expected["patches"] = [{**patch, key: value, "when": "a:b"} for patch in patches]
    elif kind == "file":
        key = chance.choice(["vllm", "based_on"])
        manifest.set_in_file(key, value)
        expected[key] = value
    elif kind == "insert":
        manifest.insert_after(index, entry)
        patches.insert(index + 1, entry)
    else:
        manifest.append(entry)
        patches.append(entry)


def check_layout(seed):
    chance = random.Random(seed)
    text = Generator(chance).manifest()
    manifest, expected = ManifestText(text, PATH), loaded(text)
    for _ in range(3):
        before = manifest.text
        edit_at_random(manifest, expected, chance)
        assert loaded(manifest.text) == expected, (seed, before, manifest.text)
        assert [note for note in re.findall(r"# \w+ n\d+x", before) if note not in manifest.text] == []


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_edits_of_random_layouts(first_seed):
    for seed in range(first_seed, first_seed + 100):
        check_layout(seed)


SHARED = """\
patches:
  - &base
    target: vllm.a:f
    vllm: "==1"  # tested
  - <<: *base
    target: vllm.a:g
"""


def test_what_all_entries_change_they_go_on_sharing():
    manifest = ManifestText(SHARED, PATH)
    manifest.set_in_patches({0: {"vllm": "<2"}, 1: {"vllm": "<2"}})
    assert manifest.text == SHARED.replace("==1", "<2")


def test_an_heir_keeps_what_it_had():
    manifest = ManifestText(SHARED, PATH)
    manifest.set_in_patches({0: {"vllm": "<2", "id": "f"}})
    assert manifest.text.endswith('    target: vllm.a:g\n    vllm: "==1"\n    id: null\n')


def test_text_that_ends_the_file_gains_no_line_break():
    manifest = ManifestText("patches:\n- value: |\n    x", PATH)
    manifest.append({"id": "b"})
    assert manifest.text == "patches:\n- value: |-\n    x\n\n- id: b\n"


@pytest.mark.parametrize("code", ["['a']", "a = 1\n      b = 2"])
def test_code_that_is_read_by_its_layout_is_never_written_out_in_another(code):
    text = f"patches:\n- edits: &shared\n  - append: {code}\n- edits: *shared\n"
    manifest = ManifestText(text, PATH)
    with pytest.raises(Uneditable, match=r"set/a\.yaml cannot be edited"):
        manifest.set_in_patch(0, "edits", None)
    assert manifest.text == text


def test_an_edit_that_the_reader_would_reject_is_refused():
    manifest = ManifestText("patches:\n- ? vllm\n", PATH)
    with pytest.raises(Uneditable, match="would not be a valid manifest"):
        manifest.set_in_patch(0, "vllm", "<2")
    assert manifest.text == "patches:\n- ? vllm\n"


def test_an_exchange_keeps_comments_and_never_reaches_an_heir():
    entry = {"edits": [Edit("a", 1, "replace", "b\nc")]}
    manifest = ManifestText("patches:\n- id: a\n  replacement:  # one\n    .m:f  # two\n", PATH)
    manifest.exchange_in_patches("replacement", {0: (entry, ["# three"])})
    assert "  # one\n  # two\n  # three\n  edits:\n" in manifest.text
    with pytest.raises(Uneditable, match="through an anchor"):
        ManifestText(SHARED, PATH).exchange_in_patches("vllm", {0: (entry, [])})


TEXTS = st.text(st.sampled_from("ae1:,#-'\"\\ \t\n\r\x00\x7f\x85\xa0\u2028\ufeffé🚀\U000e0001[{*"), max_size=6)
SCALARS = TEXTS | st.sampled_from([None, True, 1, 1e20, 0.5, "null", "1e3", "on", "<<", "=", "2020-01-01"])


@given(st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3)))
def test_any_value_is_read_back_as_it_was_given(value):
    text = new_manifest([{"target": "vllm.a:X", "value": value}])
    assert repr(read_manifest(text, PATH, PatchSet("set", PATH.parent, ()))[0].value) == repr(value)


def test_a_value_that_yaml_cannot_hold_is_refused():
    with pytest.raises(PatchError, match=r"the entry for `vllm\.a:X` holds a value"):
        new_manifest([{"target": "vllm.a:X", "value": {"a set"}}])
