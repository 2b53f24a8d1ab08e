"""`schema.json` against the loader, on seeded manifests of which about half are wrong."""

import json
import random
import re
from itertools import product
from pathlib import Path

import jsonschema
import pytest
import yaml

from mlu_patcher.manifest.errors import ManifestError
from mlu_patcher.manifest.patch import PatchSet
from mlu_patcher.manifest.reader import read_manifest
from mlu_patcher.manifest.schema import ManifestFile, PatchEntry
from tests.support.world import ROOT

SCHEMA = json.loads((ROOT / "schema.json").read_text())
VALIDATOR = jsonschema.Draft202012Validator(SCHEMA)
ROUNDS = 1000
# Any key may get one of these.
ODD = ["", "null", "7", "-1", "0.5", "true", "word", "''", "' '", "[]", "[word]", "[1, true]", "[~]", "[[a]]", "{}"]
GUARDS = {
    "vllm": ["0.10", "'>=0.11,<0.14'", "0.11.2", "'==0.11.*'", "'=>0.11'"],
    "requires": ["torch_mlu", "[torch_mlu>=1.29, b]", "'a[x]>=1,<2; os_name==\"posix\"'", "[a>=1, <2]"],
    "env": ["{A: true, B: 1, C: text}", "{A: }", "{A: [1]}"],
    "has": ["vllm.a", "['vllm.a:C.f', vllm]", "torch.nn", "vllmx", "'.m:f'", "'vllm.a:T[1]'"],
    "lacks": ["'vllm:LLM'", "[vllm.a, b]", "'vllm/a.py'"],
    "when": ["'.m:holds'", "m.holds"],
    "based_on": ["0.11.2", "0.12", "'git:main'", "latest", "'git:'"],
}
OF_A_FILE = {**GUARDS, "format": ["1", "'1'", "2"], "on_mismatch": ["skip", "error"], "target": ["'a:b'"]}
OF_A_FILE["all_or_none"] = ["true", "false", "'true'"]
OF_A_PATCH = {
    **GUARDS,
    "target": ["'a.b:C.d'", "a.b", "'a:T[\"k\"]'", "'a:T[b:C]'", "'a.py:f'", "'.a:f'", f"'a:{'b' * 999}'"],
    "replacement": ["'.m:f'", "'m:C.f'", ".m", "'m.py:f'"],
    "value": ["1", "[1, {a: b}]"],
    "edits": ["[{append: x}]"],
    "using": ["{a: '.m:f', b: math}", "{class: math}", "{__a: math}", "{a b: math}", "{a: }", "{a: 1}"],
    "action": ["replace", "add", "wrap", "call", "edit"],
    "id": ["name"],
    "needs": ["[a, b]"],
    "overrides": ["a"],
    "scope": ["everywhere", "module"],
    "ignore": ["conflict", "[displaced, no-effect]"],
    "watch": ["'a:b'", "['a:b', 'a:T[1]']", "a.b"],
    "reason": ["Because"],
    "link": ["'#1'"],
    "valu": ["1"],
}
CODE = ["", "x", "x", "1", "[1]", "{a: b}", "''", "' '", "true"]
OF_AN_EDIT = {
    **dict.fromkeys(["find", "replace", "before", "after", "append"], CODE),
    "count": ["", "2", "'2'", "10000", "'10000'", "10001", "'10001'", "0", "'02'", "1.5", "x", "true", "[1]"],
    "fnd": ["x"],
}
NULL_OF_TWO_MEANINGS = re.compile(
    r"(?:(?<=value: )|(?<=find: )|(?<=replace: )|(?<=before: )|(?<=after: )|(?<=append: ))(?:null)?(?=[,}])"
)


def loads(text):
    try:
        read_manifest(text, Path("set.yaml"), PatchSet("set", Path(), ()))
    except ManifestError:
        return False
    return True


def loads_in_some_spelling(text):
    """An empty key and a written `null` are the same to a schema."""
    first, *parts = NULL_OF_TWO_MEANINGS.split(text)
    spellings = product(["", "null"], repeat=len(parts))
    return any(loads(first + "".join(map(str.__add__, nulls, parts))) for nulls in spellings)


def mapping(keys):
    return "{" + ", ".join(f"{key}: {value}" for key, value in keys.items()) + "}"


def some(chance, choices, most, odd=ODD):
    keys = chance.sample(sorted(choices), chance.randint(0, most))
    return {key: chance.choice(odd if chance.random() < 0.3 else choices[key]) for key in keys}


def random_manifest(chance):
    edit = {**chance.choice([{"find": "x", "replace": "y"}, {"append": "x"}]), **some(chance, OF_AN_EDIT, 2, [""])}
    usual = [
        {"target": "'a:b'", "replacement": "'.m:f'"},
        {"target": "a.b", "replacement": ".m"},
        {"target": "'a:b'", "value": "1"},
        {"target": "'a:b'", "edits": f"[{mapping(edit)}]"},
    ]
    patch = {**chance.choice(usual), **some(chance, OF_A_PATCH, 2)}
    if chance.random() < 0.05:
        del patch[chance.choice(sorted(patch))]
    patches = f"[{mapping(patch)}]" if chance.random() < 0.95 else chance.choice(ODD)
    return mapping({**some(chance, OF_A_FILE, chance.randint(0, 1)), "patches": patches})


def test_the_schema_is_one_and_every_key_is_tried():
    VALIDATOR.check_schema(SCHEMA)
    assert PatchEntry.model_fields.keys() <= OF_A_PATCH.keys()
    assert ManifestFile.model_fields.keys() <= {"patches", *OF_A_FILE}


def test_both_accept_and_refuse_the_same_manifests():
    chance = random.Random(2)
    verdicts = {text: loads_in_some_spelling(text) for text in (random_manifest(chance) for _ in range(ROUNDS))}
    assert [text for text, is_valid in verdicts.items() if VALIDATOR.is_valid(yaml.safe_load(text)) != is_valid] == []
    assert 0.25 < sum(verdicts.values()) / len(verdicts) < 0.75


@pytest.mark.parametrize(
    ("key", "texts"),
    [
        ("target", ["a.b:C.d", 'a:T["k"]', "a:T['k']", "a:T[b.c:D]", "a:T[-10]", "é.py2:名"]),
        ("replacement", ["..a.b:C.d", "a.p:f"]),
        ("when", [".a.b:f"]),
        ("watch", ["a.b:C.d", "a:T[1]"]),
        ("vllm", [">=0.11, <0.14", "v0.11.2", "0.11.*,!=0.11.1", "~=0.11.0rc1", "==1.0.post1+cpu", ">1.dev0"]),
        ("based_on", ["0.11.2", "v1!2.0RC1+a.b", "git:a"]),
        ("requires", ["torch_mlu>=1.29,<2", "a-b[c, d] (==1.*)", "a"]),
    ],
)
def test_both_accept_and_refuse_the_same_texts(key, texts):
    chance, verdicts = random.Random(key), set()
    for _ in range(ROUNDS // 8):
        text = chance.choice(texts)
        position = chance.randint(0, len(text))
        text = (
            text[:position] + chance.choice(["", *" .:,*-_/[]'\"<=!+01ayv"]) + text[position + chance.randint(0, 1) :]
        )
        manifest = {"patches": [{"target": "a:b", "replacement": "m:f", key: text}]}
        is_valid = loads(json.dumps(manifest, ensure_ascii=False))
        assert VALIDATOR.is_valid(manifest) == is_valid, text
        verdicts.add(is_valid)
    assert verdicts == {True, False}
