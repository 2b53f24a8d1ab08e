import contextlib
import json
from pathlib import Path
from textwrap import dedent

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from mlu_patcher.manifest.discovery import set_at, shipped_sets
from mlu_patcher.manifest.errors import ManifestError
from mlu_patcher.manifest.json_schema import json_schema
from mlu_patcher.manifest.names import parse_target
from mlu_patcher.manifest.patch import PatchSet
from mlu_patcher.manifest.reader import read_manifest, read_sets
from tests.support.world import ROOT

CLEAN = "vllm: 0.10\npatches:\n  - target: vllm.a:f\n    replacement: .m:f\n    reason: 寒武纪 é\n"


def read(text):
    return read_manifest(dedent(text), Path("set.yaml"), PatchSet("set", Path(), ()))


def problems(text):
    with pytest.raises(ManifestError) as caught:
        read(text)
    return caught.value.problems


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        b"\xfe\xff" + CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n").encode(),
        f"---\n{CLEAN}...\n".encode(),
        f"format: 1\n{CLEAN}    link:\n    needs:\n    value:\n    action:\n---\n".encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "set.yml").write_bytes(data)
    (patch,) = read_sets([set_at(tmp_path)])
    assert (str(patch.target), patch.file_guards.vllm, patch.reason) == ("vllm.a:f", "0.10", "寒武纪 é")


def test_anchors_and_merge_keys():
    _, second = read("""
        patches:
          - &base {target: "vllm.a:f", replacement: ".m:f", action: wrap}
          - <<: *base
            target: vllm.a:g
    """)
    assert (str(second.target), second.action, second.location.line) == ("vllm.a:g", "wrap", 4)


@pytest.mark.parametrize(
    ("text", "value"),
    [("1e-5", 1e-5), ("null", None), ("'1'", "1"), ("[1, {2: no}]", [1, {2: False}]), ("!!str 5", "5"), ("0", 0)],
)
def test_values_are_typed(text, value):
    assert read(f"patches:\n- target: vllm.a:X\n  value: {text}")[0].value == value


def test_all_mistakes_come_at_once_with_place_and_fix():
    found = problems("""\
        patches:
          - target: vllm.config.ModelConfig.get_head_size
            replacment: .m:f
            action: warp
            ignore: [target-exist]
          - target: vllm.a:f
            target: vllm.a:g
    """)
    assert [(*problem.location[1:], problem.help) for problem in found] == [
        (2, 13, "did you mean `vllm.config:ModelConfig.get_head_size`?"),
        (3, 5, "did you mean `replacement`?"),
        (4, 13, "did you mean `wrap`?"),
        (5, 14, "did you mean `target-exists`?"),
        (6, 5, "add `replacement: .module:name`"),
        (7, 5, "keep this one or the one on line 6"),
    ]


def alias_bomb():
    levels = "".join(f"- &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(25))
    return f"patches:\n- &a0 [x]\n{levels}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("vllm: >=0.11\npatches: []", "put quotes around >=0.11"),
        ("vllm: !=0.11\npatches: []", "put quotes around !=0.11"),
        ("patches:\n\t- target: a:b", "a tab"),
        ("patches:\n- target: a:b\n  reason: this: that", "put quotes around this: that"),
        ("format: 2\nunheard_of: 1", "upgrade mlu-patcher"),
        ("patches: !!python/object/apply:os.system [echo]", "tag `!!python/object/apply:os.system` is not allowed"),
        ("vllm:\xa01\npatches: []", "no-break"),
        ("", "empty"),
        ("- target: a:b", "not a mapping"),
        ("patches:\n  target: a:b", "must be a list"),
        ("patches: []\n---\npatches: []", "second YAML document"),
        ("target: a:b\npatches: []", "belongs in a patch"),
        ("patches:\n- {target: 'a:b', value: 1, replacement: 'a:c'}", "not both"),
        ("patches:\n- {target: 'a:b', needs: c}", "no `replacement` or `value`"),
        ("patches:\n- {target: 'a:b', value: 1, action: wrap}", "needs a function"),
        ("patches:\n- {target: 'a:b', replacement: 'mine.py:f'}", "write `.mine:f`"),
        ("patches:\n- {target: 'a:T[key]', value: 1}", "not a valid key"),
        ("patches:\n- {target: 'a:b', value: 2026-13-45}", "not a valid YAML timestamp"),
        ("requires: [torch_mlu>=1,<2]\npatches: []", "in quotes if it holds a comma"),
        ("based_on: latest\npatches: []", "not one vLLM release"),
        ("patches: &a [*a]", "no anchor"),
        ("patches: []\0", "control character"),
        pytest.param("patches: " + "[" * 1_000_000, "32 levels", id="deep"),
        pytest.param("a: &a " + "[" * 20 + "]" * 20 + "\nb: " + "[" * 20 + "*a" + "]" * 20, "32 levels", id="by-alias"),
        pytest.param(alias_bomb(), "aliases expanded", id="bomb"),
    ],
)
def test_a_mistake_is_named(text, words):
    assert words in "\n".join(map(str, problems(text)))


@pytest.mark.parametrize(("data", "words"), [(b"#" * (5 << 20), "4 MiB"), (b"# \xe9\n", "UTF-8")], ids=["big", "latin"])
def test_unreadable_bytes(tmp_path, data, words):
    (tmp_path / "set.yaml").write_bytes(data)
    with pytest.raises(ManifestError, match=words):
        read_sets([set_at(tmp_path)])


@given(st.integers(0, len(CLEAN)), st.text(":-[]{}&*!|>'\"#%\t\n ,?<a0\u2028", max_size=6))
def test_any_damage_gives_patches_or_a_manifest_error(position, damage):
    with contextlib.suppress(ManifestError):
        assert len(read(CLEAN[:position] + damage + CLEAN[position:])) <= 1


@pytest.mark.parametrize("text", ["a.b:C.__x", 'a:T["x]/\\"é"]', "a:C.T[b.c:D]", "a:T[3]"])
def test_targets_print_as_they_are_written(text):
    assert str(parse_target(text)) == text


def test_the_schema_file_is_current_and_accepts_the_shipped_manifests():
    assert (ROOT / "schema.json").read_text() == json_schema(), "run `make format`"
    validator = jsonschema.Draft202012Validator(json.loads(json_schema()))
    for path in (path for patch_set in shipped_sets() for path in patch_set.manifests):
        validator.validate(yaml.safe_load(path.read_text()))
    assert not validator.is_valid({"patches": [{"target": "a:b"}]})
