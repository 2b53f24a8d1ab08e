import json
import re

import pytest

from docs import rule_table
from mlu_patcher.manifest.codes import PATCH_CODES
from tests.support.world import ROOT, entry

HOSTILE = "a|b `x` <img src=x> [l](u) \x1b[31m\n::error::injected 100%"


@pytest.fixture
def broken(world):
    world.install({"a": "def size(x): ..."})
    world.patch(entry("a:sise", "f"), code="def f(x): ...")
    return world


def test_text_shows_the_line_and_the_fix(broken):
    assert broken.cli("check", exits=1).stdout.splitlines()[:5] == [
        "error[target-missing]: `vllm.a:sise` does not exist: `vllm.a` has no `sise`",
        " --> patches/set.yaml:2:11",
        "2 | - target: vllm.a:sise",
        "  |           ^^^^^^^^^^^",
        "  = help: did you mean `vllm.a:size`?",
    ]


def test_colour_only_where_it_is_wanted(broken):
    assert "\x1b[" in broken.cli("check", exits=1, FORCE_COLOR="1").stdout
    assert "\x1b[" not in broken.cli("check", exits=1, FORCE_COLOR="1", NO_COLOR="1").stdout


def test_github_annotations(broken):
    first = broken.cli("check", "--format", "github", exits=1).stdout.splitlines()[0]
    assert first.startswith("::error file=patches/set.yaml,line=2,col=11,title=target-missing")


@pytest.mark.parametrize("output", ["text", "markdown", "github", "json"])
def test_users_text_stays_text(broken, output):
    broken.patch(*[entry("a:size", "f", id=HOSTILE)] * 2, code="def f(x): ...")
    text = broken.cli("check", "--format", output, exits=1).stdout
    assert "\x1b" not in text and not re.search("^::error::injected", text, re.MULTILINE)
    if output == "markdown":
        assert "<img" not in text and "[l](u)" not in text and "a|b" not in text
    if output == "json":
        assert json.loads(text)["results"][0]["patches"][0]["id"] == HOSTILE


def test_list(broken):
    broken.patch(entry("a:size", "f"), entry("a:other", "f", requires=["torch_mlu"]))
    patches = json.loads(broken.cli("list", "--format", "json").stdout)["patches"]
    assert [(patch["state"], "torch_mlu" in patch["detail"]) for patch in patches] == [
        ("applies", False),
        ("skipped", True),
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["check", "nowhere"], "does not exist"),
        (["check", "site"], "holds no manifest"),
        (["check", "patches/mine.py"], "is not a manifest"),
        (["check", "--vllm", ">=x"], "not a version specifier"),
        (["list", "--vllm", ">=0.11"], "is a range"),
        (["diff", "vllm.a:sis", "--vllm", "installed"], "did you mean"),
        (["diff", "vllm.a:sise", "--vllm", "installed"], "no `based_on`"),
        (["check", "--format", "xml"], "Invalid value"),
    ],
)
def test_a_job_that_cannot_be_done_exits_2(broken, arguments, words):
    result = broken.cli(*arguments, exits=2)
    assert words in result.stderr and not result.stdout


def test_schema(world):
    assert world.cli("schema").stdout == (ROOT / "schema.json").read_text()


def test_every_code_is_documented():
    page = (ROOT / "docs/findings.md").read_text("utf-8")
    assert set(re.findall(r"^### `(.*)`", page, re.MULTILINE)) == set(PATCH_CODES)
    assert page == rule_table.page(), "run `make format`"
